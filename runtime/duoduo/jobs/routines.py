"""The folder of job files: reading it, changing it, and working out when each job is due."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import structs

from duoduo import zones
from duoduo.events import Json
from duoduo.jobs import job as jobs
from duoduo.jobs import schedule as schedules
from duoduo.jobs import timing
from duoduo.jobs.job import Job, JobSettings, JobState, JobStatus
from duoduo.jobs.schedule import Schedule
from duoduo.jobs.timing import DAY_SECONDS
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.session_kinds import JOB
from duoduo.sessions.notify import PostOffice
from duoduo.sessions.owner import owners_conversation
from duoduo.store import descriptors, files, keys
from duoduo.store.keys import Key
from duoduo.store.state_files import StateFile
from duoduo.store.store import Store
from duoduo.tools import folders
from duoduo_base import atomic

MAX_REMINDERS = 1000


class Routines:
    def __init__(self, store: Store, post_office: PostOffice) -> None:
        self.store = store
        self._post_office = post_office
        self._folder = store.home.kernel / "jobs"
        self._states = store.home.var / "jobs"
        self._parse = functools.lru_cache(maxsize=2 * MAX_REMINDERS)(jobs.parse)

    def limit(self, key: Key[int]) -> int:
        return self.store.config.host(JOB.name)[key]

    def load(self) -> tuple[list[tuple[Job, JobState]], dict[str, str]]:
        """Every readable job with its state brought up to date, and what ails each other one."""
        found = []
        broken = {}
        for path in self._paths():
            try:
                job = self._parse(files.read(path), path)
                found.append((job, self._current(job)))
            except Failure as failure:
                prefix = "" if str(path) in failure.message else f"{path}: "
                broken[path.stem] = prefix + failure.message
        self._switch_all(found, broken)
        return sorted(found, key=lambda pair: pair[0].name), broken

    def names(self) -> list[str]:
        return [path.stem for path in self._paths()]

    def all(self) -> list[tuple[Job, JobState]]:
        return self.load()[0]

    def find(self, name: str) -> tuple[Job, JobState]:
        found, broken = self.load()
        for job, state in found:
            if job.name.casefold() == name.removeprefix(JOB.key("")).casefold():
                return job, state
        if name in broken:
            raise Refusal("bad_job", broken[name])
        raise unknown("unknown_job", "job", name, [job.name for job, _ in found])

    def problems(self) -> list[str]:
        _, broken = self.load()
        found = list(broken.values())
        for path in sorted(self._states.glob("*.json")):
            if path.stem not in broken:
                found += self._state_file(path.stem).problems()
        return found

    def schedule(self, job: Job, state: JobState) -> Schedule:
        zone = zones.zone_named(job.settings.timezone or state.zone)
        written = job.settings.schedule
        return schedules.parse(written, zone, state.anchor, at_means_once=state.at_means_once)

    def has_expired(self, job: Job) -> bool:
        return bool(job.settings.expires) and self.expiry(job) <= self.store.clock.time()

    def check_expiry(self, job: Job, schedule: Schedule, first_run: float | None) -> None:
        if self._expires_before(job, first_run):
            raise Refusal("bad_job", _never_runs(job, schedule, first_run))

    def destination(self, job: Job) -> str:
        if job.settings.to:
            return self.resolve(job.settings.to)
        return owners_conversation(self.store)

    def workspace(self, job: Job) -> Path:
        home = self.store.home
        return folders.check(home.workspace / Path(job.settings.workspace).expanduser(), home)

    def resolve(self, target: str) -> str:
        """A conversation by key, name or alias. One given by its whole key need not exist yet."""
        if self.store.kinds.of(target).is_mailbox:
            return self._post_office.mailbox(target)
        sessions = self.store.sessions
        session = sessions.open(target) if ":" in target else sessions.resolve(target)
        if self.store.kinds.of(session.key).works_for_another:
            raise Refusal("bad_job", "Results go to a conversation, not to another job.")
        return session.key

    def draft(
        self, name: str, settings: JobSettings, mission: str, *, replacing: bool = False
    ) -> tuple[Job, Schedule]:
        """Check a new job, and fix its zone and any relative time. Nothing is written."""
        if not jobs.NAME.fullmatch(name):
            raise Refusal("bad_job", f"A job's {jobs.NAME_RULE}.")
        now = self.store.clock.time()
        schedule = self._drafted_schedule(settings, self.state(name) if replacing else JobState())
        schedules.check_ahead(schedule, now)
        settings = structs.replace(settings, timezone=schedule.zone.key)
        if schedule.once:
            settings = structs.replace(settings, schedule=schedule.local(schedule.once))
        if settings.to:
            settings = structs.replace(settings, to=self.resolve(settings.to))
        text = descriptors.render(settings.written(), mission)
        job = jobs.parse(text, self._folder / f"{name}.md")
        self.check_expiry(job, schedule, schedule.after(now, now))
        self.check_room(job, replacing)
        return job, schedule

    def check_room(self, job: Job, replacing: bool) -> None:
        names = self.names()
        others = [name for name in names if name.casefold() != job.name.casefold()]
        if not replacing and len(others) < len(names):
            raise Refusal(
                "job_exists", f"There is already a job called {job.name}. Edit or remove that one."
            )
        if not job.is_reminder:
            self._check_room_for_routine(job, len(others))
        elif len(others) >= MAX_REMINDERS and self._other_reminders(job) >= MAX_REMINDERS:
            cause = f"There are already {MAX_REMINDERS:,} reminders. Remove one."
            raise Refusal("too_many_jobs", cause)

    def write(self, job: Job) -> None:
        """Save a job on the owner's word, which also grants what it needs."""
        self.store.git.require_ready()
        if job.path.exists():
            edited = descriptors.edited(job.path, _changes(job))
            atomic.write(job.path, descriptors.with_body(edited, job.mission))
        else:
            self.save(job.name, JobState(passed_on=self.store.spine.seq))
            atomic.write(job.path, job.text())
        self.grant(job.name)
        self._commit(f"Save the job {job.name}", job.path)

    def grant(self, name: str) -> Job:
        job, state = self.find(name)
        state.granted = job.digest
        self.save(job.name, state)
        return job

    def keep(self, name: str) -> Job:
        """Take a routine's expiry away. That ends no grant, and makes none."""
        job, state = self.find(name)
        self.check_room(job, replacing=True)
        self.store.config.change(job.path, {"expires": None})
        if state.granted == job.digest:
            self.grant(job.name)
        return job

    def set_enabled(self, job: Job, enabled: bool) -> None:
        if enabled:
            resumed = structs.replace(job, settings=structs.replace(job.settings, enabled=True))
            self.check_room(resumed, replacing=True)
        self.store.config.change(job.path, {"enabled": None if enabled else False})

    def remove(self, name: str) -> None:
        """This works on an unreadable file too. The state goes once a run has been passed on."""
        paths = {path.stem.casefold(): path for path in self._paths()}
        path = paths.get(name.casefold())
        if path is None:
            raise unknown("unknown_job", "job", name, paths)
        self.store.git.require_ready()
        atomic.remove(path)
        with suppress(Failure):  # With no timing, a new file of this name starts afresh.
            self.save(path.stem, structs.replace(self.state(path.stem), timing=""))
        self._commit(f"Remove the job {name}", path)

    def state(self, name: str) -> JobState:
        return self._state_file(name).load()

    def states(self) -> Iterator[tuple[str, JobState]]:
        for path in sorted(self._states.glob("*.json")):
            with suppress(Failure):  # `problems` names it.
                yield path.stem, self.state(path.stem)

    def save(self, name: str, state: JobState) -> None:
        file = self._state_file(name)
        if not file.path.exists() or file.problems() or file.load() != state:
            file.save(state)

    def discard_state(self, name: str) -> None:
        for suffix in ("seen", "memo", "json"):  # The first two are a watcher's.
            atomic.remove(self._states / f"{name}.{suffix}")

    def _state_file(self, name: str) -> StateFile[JobState]:
        return StateFile(self._states / f"{name}.json", JobState)

    def _paths(self) -> list[Path]:
        found = self._folder.glob("*.[mM][dD]")
        return sorted(path for path in found if not path.name.startswith((".", "#")))

    def _zone(self, settings: JobSettings) -> ZoneInfo:
        if settings.timezone:
            return zones.zone_named(settings.timezone)
        return zones.local_zone(self.store.environment.process.get("TZ", ""))

    def _check_room_for_routine(self, job: Job, other_files: int) -> None:
        active = sum(
            state.active
            for other, state in self.all()
            if other.name != job.name and not other.is_reminder
        )
        if self._is_full(active if job.enabled else 0, other_files - self._other_reminders(job)):
            raise Refusal(
                "too_many_jobs", f"There is no room for {job.name}: {self._limits_in_words()}"
            )

    def _other_reminders(self, job: Job) -> int:
        return sum(other.is_reminder for other, _ in self.all() if other.name != job.name)

    def _drafted_schedule(self, settings: JobSettings, stored: JobState) -> Schedule:
        """An edit that leaves the schedule's words alone keeps their meaning."""
        zone = self._zone(settings)
        written = settings.schedule or (jobs.WATCH_SCHEDULE if settings.when else "")
        if stored.timing and _schedule_in(stored) == written:
            return schedules.parse(written, zone, stored.anchor, at_means_once=stored.at_means_once)
        return schedules.parse(written, zone, self.store.clock.time())

    def _is_full(self, active: int, total: int) -> bool:
        return active >= self.limit(keys.JOB_MAX_ACTIVE) or total >= self.limit(keys.JOB_MAX_TOTAL)

    def _limits_in_words(self) -> str:
        active = self.limit(keys.JOB_MAX_ACTIVE)
        total = self.limit(keys.JOB_MAX_TOTAL)
        return f"the limits are {active} active jobs and {total} in all. Pause or remove one."

    def _current(self, job: Job) -> JobState:
        stored = self.state(job.name)
        now = self.store.clock.time()
        if stored.timing:
            state = structs.replace(stored)
        else:
            state = JobState(passed_on=self.store.spine.seq, born=self.store.spine.seq)
        if not job.settings.timezone and not state.zone:
            state.zone = self._zone(job.settings).key
        if state.timing != _timing_of(job, state):
            self._plan(job, state, now)
        elif timing.has_gone_back(state, now):
            timing.plan_again(state, self.schedule(job, state), now)
        else:
            timing.undo_set_back(state, now)
        self.has_expired(job)  # This refuses a date that cannot be read.
        if state != stored:
            self.save(job.name, state)
        return state

    def _plan(self, job: Job, state: JobState, now: float) -> None:
        if _schedule_in(state) != job.settings.schedule:
            state.at_means_once = True
        state.timing = _timing_of(job, state)
        state.anchor = now
        state.planned = now
        state.snoozed = 0
        state.set_back = None
        schedule = self.schedule(job, state)
        if schedule.once > now:
            schedules.check_ahead(schedule, now)
        # A one-off whose time has passed is still delivered, late.
        state.next = schedule.once or schedule.after(now, now)
        if job.names_an_account and schedule.seconds:  # Mail counts as new from the first look on.
            state.next = now

    def _switch_all(self, found: list[tuple[Job, JobState]], broken: dict[str, str]) -> None:
        """Past a limit, the routines that were there first keep running."""
        active = 0
        total = 0
        for job, state in sorted(found, key=lambda pair: (not pair[1].active, pair[1].anchor)):
            wanted = job.enabled and state.next is not None and not self.has_expired(job)
            if wanted and not state.last_run and self._expires_before(job, state.next):
                cause = _never_runs(job, self.schedule(job, state), state.next)
                broken[job.name] = f"{job.path}: {cause}"
            if not job.is_reminder:
                if wanted and self._is_full(active, total):
                    broken[job.name] = f"{job.path} does not run: {self._limits_in_words()}"
                    wanted = False
                total += 1
                if wanted:
                    active += 1
            if wanted != state.active:
                self._switch(job, state, wanted)

    def _expires_before(self, job: Job, run: float | None) -> bool:
        return bool(job.settings.expires) and self.expiry(job) <= (run or 0)

    def _switch(self, job: Job, state: JobState, active: bool) -> None:
        state.active = active
        if active and state.status in (JobStatus.PAUSED, JobStatus.EXPIRED):
            schedule = self.schedule(job, state)
            if state.status == JobStatus.EXPIRED:
                state.round += 1
            if not schedule.once:  # What came due while it was off is neither run nor missed.
                since = max(self.store.clock.time(), state.last_run)
                state.next = schedule.after(since, state.anchor)
                state.planned = since
            state.failures = 0
            state.status = JobStatus.NOT_RUN
            state.detail = ""
        elif not job.enabled:
            state.status = JobStatus.PAUSED
        self.save(job.name, state)

    def expiry(self, job: Job) -> float:
        written = job.settings.expires.replace("/", "-")
        try:
            moment = datetime.fromisoformat(written)
        except ValueError:
            cause = f"{job.path}: write `expires` as a date, such as 2027-01-31."
            raise Refusal("bad_job", cause) from None
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone(job.settings))
        if len(written) <= len("2027-01-31"):  # A date with no time lasts through that day.
            return moment.timestamp() + DAY_SECONDS
        return moment.timestamp()

    def _commit(self, message: str, path: Path) -> None:
        with suppress(Failure):  # The change holds either way, and the next tick commits it.
            self.store.git.commit(message, "owner", {path})


def _timing_of(job: Job, state: JobState) -> str:
    return f"{job.settings.schedule} {job.settings.timezone or state.zone}"


def _schedule_in(state: JobState) -> str:
    return state.timing.rpartition(" ")[0]


def _never_runs(job: Job, schedule: Schedule, first_run: float | None) -> str:
    return (
        f"{job.name} would expire before its first run, on {schedule.spoken(first_run or 0)}. "
        "Let it last longer or until it is stopped, or make it a reminder."
    )


def _changes(job: Job) -> Json:
    """How a job's settings differ from those in its file. None removes a key."""
    stored = descriptors.load(job.path).values
    wanted = job.settings.written()
    return {key: wanted.get(key) for key in stored | wanted if stored.get(key) != wanted.get(key)}
