"""The folder of job files: reading it, changing it, and working out when each job is due."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from duoduo.home import kind_of
from duoduo.jobs import job as jobs
from duoduo.jobs import schedule as schedules
from duoduo.jobs.job import Job, State
from duoduo.jobs.schedule import Schedule
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.sessions import assistants
from duoduo.sessions.notify import owners_conversation
from duoduo.store import descriptors, files
from duoduo.store.store import Store

CLOCK_FAULT_SECONDS = 86_400


class Routines:
    def __init__(self, store: Store, connected: assistants.Assistants) -> None:
        self.store = store
        self._assistants = connected
        self._folder = store.home.kernel / "jobs"
        self._states = store.home.var / "jobs"

    def limits(self) -> dict[str, int]:
        return self.store.config.host("job").table("job")

    def load(self) -> tuple[list[tuple[Job, State]], dict[str, str]]:
        """Every readable job with its state brought up to date, and what is wrong with each of the others."""
        found, broken = [], {}
        for path in self._paths():
            try:
                job = jobs.parse(files.read(path), path)
                found.append((job, self._current(job)))
            except Failure as failure:
                broken[path.stem] = failure.message if str(path) in failure.message else f"{path}: {failure.message}"
        limits = self.limits() if found else {}
        # Past a limit, the jobs that were there first keep running.
        found.sort(key=lambda pair: (not pair[1].active, pair[1].anchor))
        active = 0
        for count, (job, state) in enumerate(found):
            wanted = job.get("enabled", True) and state.next is not None and not self.has_expired(job)
            if wanted and (active >= limits["max_active"] or count >= limits["max_total"]):
                broken[job.name], wanted = f"{job.path} does not run: {_limit_text(limits)}", False
            active += wanted
            if wanted != state.active:
                self._switch(job, state, wanted)
        return sorted(found, key=lambda pair: pair[0].name), broken

    def find(self, name: str) -> tuple[Job, State]:
        found, broken = self.load()
        for job, state in found:
            if job.name.casefold() == name.removeprefix("job:").casefold():
                return job, state
        if name in broken:
            raise Refusal("bad_job", broken[name])
        raise unknown("unknown_job", "job", name, [job.name for job, _ in found])

    def problems(self) -> list[str]:
        return list(self.load()[1].values())

    def schedule(self, job: Job, state: State) -> Schedule:
        zone = schedules.zone_named(job.get("timezone") or state.zone)
        return schedules.parse(job.get("schedule"), zone, state.anchor)

    def has_expired(self, job: Job) -> bool:
        return bool(job.get("expires")) and self._expiry(job) <= self.store.clock.time()

    def destination(self, job: Job) -> str:
        return self.resolve(job.get("to")) if job.get("to") else owners_conversation(self.store)

    def resolve(self, target: str) -> str:
        """A conversation by key, name or alias. One that is given by its whole key need not exist yet."""
        if kind_of(target) == assistants.KIND:
            return self._assistants.named(target).mailbox
        key = self.store.roster.open(target).key if ":" in target else self.store.roster.resolve(target).key
        if kind_of(key) == "job":
            raise Refusal("bad_job", "Results go to a conversation, not to another job.")
        return key

    def draft(
        self, name: str, values: dict[str, Any], mission: str, *, replacing: bool = False
    ) -> tuple[Job, Schedule]:
        """Check a new job, and fix its zone and any relative time. Nothing is written."""
        now, path = self.store.clock.time(), self._folder / f"{name}.md"
        if not jobs.NAME.fullmatch(name):
            raise Refusal("bad_job", "A job's name is up to 60 letters, digits, spaces, dots and hyphens.")
        values = {key: value for key, value in values.items() if value}
        zone = schedules.zone_named(values["timezone"]) if "timezone" in values else self._local_zone()
        schedule = schedules.parse(values.get("schedule", "@every 5m" if "when" in values else ""), zone, now)
        schedules.check_ahead(schedule, now)
        values |= {"timezone": zone.key} | ({"schedule": schedule.local(schedule.once)} if schedule.once else {})
        values |= {"to": self.resolve(values["to"])} if "to" in values else {}
        job = jobs.parse(descriptors.render(values, mission), path)
        self.has_expired(job)
        self.check_room(job, replacing)
        return job, schedule

    def check_room(self, job: Job, replacing: bool) -> None:
        limits, others = self.limits(), [path for path in self._paths() if path.stem.casefold() != job.name.casefold()]
        if not replacing and len(others) < len(self._paths()):
            raise Refusal("job_exists", f"There is already a job called {job.name}. Edit or remove that one.")
        active = sum(state.active for other, state in self.load()[0] if other.name != job.name)
        if len(others) >= limits["max_total"] or (job.get("enabled", True) and active >= limits["max_active"]):
            raise Refusal("too_many_jobs", f"There is no room for {job.name}: {_limit_text(limits)}")

    def write(self, job: Job) -> None:
        """Save a job on the owner's word, which also grants what it needs."""
        if job.path.exists():
            files.write(job.path, descriptors.with_body(descriptors.edited(job.path, self._changes(job)), job.mission))
        else:
            self.save(job.name, State(settled=self.store.spine.seq))
            files.write(job.path, descriptors.render(job.values, job.mission))
        self.grant(job.name)
        self._commit(f"Save the job {job.name}", job.path)

    def grant(self, name: str) -> Job:
        job, state = self.find(name)
        self.save(job.name, replace(state, granted=job.digest))
        return job

    def set_enabled(self, job: Job, enabled: bool) -> None:
        if enabled:
            self.check_room(replace(job, values=job.values | {"enabled": True}), replacing=True)
        self.store.config.change(job.path, {"enabled": None if enabled else False})

    def remove(self, name: str) -> None:
        """This also works on a file that cannot be read. The state goes once a run in flight has been passed on."""
        paths = {path.stem.casefold(): path for path in self._paths()}
        if name.casefold() not in paths:
            raise unknown("unknown_job", "job", name, paths)
        files.remove(paths[name.casefold()])
        self._commit(f"Remove the job {name}", paths[name.casefold()])

    def state(self, name: str) -> State:
        return State(**files.read_state(self._states / f"{name}.json"))

    def states(self) -> Iterator[tuple[str, State]]:
        for path in sorted(self._states.glob("*.json")):
            with suppress(Failure):  # `load` names it.
                yield path.stem, self.state(path.stem)

    def save(self, name: str, state: State) -> None:
        if asdict(state) != files.read_state(self._states / f"{name}.json"):
            files.write_state(self._states / f"{name}.json", asdict(state))

    def discard_state(self, name: str) -> None:
        if name not in {path.stem for path in self._paths()}:
            files.remove(self._states / f"{name}.json")

    def _paths(self) -> list[Path]:
        return sorted(path for path in self._folder.glob("*.[mM][dD]") if not path.name.startswith((".", "#")))

    def _local_zone(self) -> ZoneInfo:
        return schedules.local_zone(self.store.environment.process.get("TZ", ""))

    def _changes(self, job: Job) -> dict[str, Any]:
        stored = descriptors.load(job.path).values
        return {key: job.values.get(key) for key in {**stored, **job.values} if stored.get(key) != job.values.get(key)}

    def _current(self, job: Job) -> State:
        state, now = self.state(job.name), self.store.clock.time()
        if not state.timing:
            state.settled = self.store.spine.seq
        if not job.get("timezone") and not state.zone:
            state.zone = self._local_zone().key
        timing = f"{job.get('schedule')} {job.get('timezone') or state.zone}"
        if timing != state.timing:
            state.timing, state.anchor = timing, now
            schedule = self.schedule(job, state)
            if schedule.once > now:
                schedules.check_ahead(schedule, now)
            # A one-off whose time has passed is still delivered, late.
            state.next = schedule.once or schedule.after(now, now)
        elif state.next and state.last_run - now > CLOCK_FAULT_SECONDS:  # The clock was far ahead and has been mended.
            state.anchor, state.last_run = min(state.anchor, now), now
            state.next = self.schedule(job, state).after(now, state.anchor)
        self.has_expired(job)
        self.save(job.name, state)
        return state

    def _switch(self, job: Job, state: State, active: bool) -> None:
        state.active = active
        if active and not (schedule := self.schedule(job, state)).once and state.status in ("paused", "expired"):
            # What came due while it was off is neither run nor missed.
            state.next = schedule.after(max(self.store.clock.time(), state.last_run), state.anchor)
        if active and state.status in ("paused", "expired"):
            state.failures, state.status, state.detail = 0, "", ""
        elif not job.get("enabled", True):
            state.status = "paused"
        self.save(job.name, state)

    def _expiry(self, job: Job) -> float:
        """A date with no time lasts through that day."""
        written = job.get("expires").replace("/", "-")
        try:
            moment = datetime.fromisoformat(written)
        except ValueError:
            raise Refusal("bad_job", f"{job.path}: write `expires` as a date, such as 2027-01-31.") from None
        zone = schedules.zone_named(job.get("timezone")) if job.get("timezone") else self._local_zone()
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() + 86_400 * (len(written) <= 10)

    def _commit(self, message: str, path: Path) -> None:
        with suppress(Failure):  # The change holds either way, and the next tick commits it.
            self.store.audit.commit(message, "owner", {path})


def _limit_text(limits: dict[str, int]) -> str:
    return f"the limits are {limits['max_active']} active jobs and {limits['max_total']} in all. Pause or remove one."
