"""The Job tool. A routine is only ever proposed; the owner's reminder is set at once."""

import json
from datetime import timedelta

from msgspec import structs

from duoduo.events import EVERYONE, ChangeJob, Input, Json, Message, is_a
from duoduo.jobs.job import Job, JobSettings, JobState
from duoduo.jobs.schedule import Schedule
from duoduo.jobs.scheduler import Scheduler
from duoduo.jobs.summaries import TaskSummary
from duoduo.refusal import Refusal
from duoduo.sessions.owner import private_conversations
from duoduo.store import keys
from duoduo.tool import Call, Outcome, Permissions, Tool, schema
from duoduo.tools.approvals import Approvals

MAX_PROPOSALS = 10
MAX_MISSION_CHARS = 20_000

_LISTED = ("name", "reminder", "schedule", "next_run", "status", "mission")
_DESCRIPTION = (
    "`remind` sends `mission` word for word at a time; `snooze` puts it off. `add`, `edit` and "
    "`remove` propose a routine to the owner. `background` starts long work now and reports here; "
    "`cancel` stops it. A job cannot see this conversation, so its mission must say everything."
)
_SCHEDULE = 'Such as "weekdays 9am", "every 2h", "in 20m", "5pm tomorrow", "every 14 June", cron.'
_NEEDS = (
    'What it may use unasked: host names for WebFetch, "network" for Shell, "write", or tool names.'
)
_DAYS = "How long a routine lasts: default 7, up to 30, or 0 for until stopped."
UNTIL_STOPPED = 0


class JobTool:
    def __init__(
        self, scheduler: Scheduler, approvals: Approvals, permissions: Permissions
    ) -> None:
        self._scheduler = scheduler
        self._routines = scheduler.routines
        self._approvals = approvals
        self._permissions = permissions

    def tool(self) -> Tool:
        action = {
            "type": "string",
            "enum": ["list", "remind", "snooze", "add", "edit", "remove", "background", "cancel"],
        }
        optional = {
            "name": "string",
            "mission": "string",
            "schedule": {"type": "string", "description": _SCHEDULE},
            "timezone": {
                "type": "string",
                "description": "IANA name, if not the owner's.",
            },
            "needs": {"type": "array", "items": {"type": "string"}, "description": _NEEDS},
            "days": {"type": "integer", "description": _DAYS},
            "to": {"type": "string", "description": "Another conversation for the results."},
        }
        return Tool(
            "Job",
            _DESCRIPTION,
            schema({"action": action}, optional) | {"additionalProperties": False},
            self._run,
        )

    async def _run(self, call: Call) -> Outcome:
        if len(call.get("mission", "")) > MAX_MISSION_CHARS:
            raise Refusal("bad_arguments", f"A mission may have {MAX_MISSION_CHARS:,} characters.")
        match call["action"]:
            case "list":
                text = self._list()
            case "cancel":
                text = await self._cancel(call.get("name", ""))
            case "remind":
                text = self._remind(call)
            case "snooze":
                text = self._snooze(call)
            case "background":
                text = self._start_in_background(call)
            case _:
                text = self._propose(call)
        return Outcome(text, origin="internal")

    def _list(self) -> str:
        rows: list[Json] = []
        for job, state in self._visible_jobs():
            summary = structs.asdict(self._scheduler.describe(job, state))
            rows.append({name: summary[name] for name in _LISTED})
        for task in self._own_tasks():
            rows.append({"name": task.name, "status": task.status, "mission": task.mission})
        return json.dumps(rows, ensure_ascii=False)

    async def _cancel(self, name: str) -> str:
        if name not in [task.name for task in self._own_tasks()]:
            cause = "Name one of this conversation's background tasks; `list` shows them."
            raise Refusal("unknown_job", cause)
        return await self._scheduler.cancel(name)

    def _start_in_background(self, call: Call) -> str:
        if self._is_job():
            raise Refusal("job_in_job", "A job cannot hand its work to another. Do it here.")
        name = self._scheduler.delegate(self._permissions, _needed(call, "mission"))
        return f"Started {name}. Its result will arrive in this conversation; do not wait for it."

    def _remind(self, call: Call) -> str:
        session = self._permissions.session
        self._check_destination(call)
        base = self._new_settings(_needed(call, "schedule"))
        settings = structs.replace(
            base, timezone=call.get("timezone", ""), to=call.get("to", base.to), workspace=""
        )
        job = self._scheduler.reminders.draft(
            _needed(call, "mission"), settings, call.get("name", "").strip()
        )
        if not self._owner_asks() or not self._stays_with_owner(job.settings.to):
            summary = self._summary("Create", job, self._schedule_of(job))
            return self._put_to_owner(summary, ChangeJob(job.name, job.text(), base=""))
        confirmation = self._scheduler.remind(job)
        self._routines.store.door.notice(session, confirmation)
        return f"Done. The owner has been shown:\n{confirmation}"

    def _snooze(self, call: Call) -> str:
        if not self._owner_asks():
            raise Refusal("owner_only", "Only the owner's own message can snooze a reminder.")
        job = self._existing(_needed(call, "name"))
        report = self._scheduler.snooze(job.name, call.get("schedule", ""))
        self._routines.store.door.notice(self._permissions.session, report)
        return f"Done. The owner has been shown:\n{report}"

    def _schedule_of(self, job: Job) -> Schedule:
        now = self._routines.store.clock.time()
        return self._routines.schedule(job, JobState(anchor=now, at_means_once=True))

    def _owner_asks(self) -> bool:
        store = self._routines.store
        inputs = store.timeline.open_turn(self._permissions.session, Input)
        said = [store.spine.find(name) for shown in inputs for name in shown.body.messages]
        has_written = any(is_a(each, Message) and each.origin == "owner" for each in said)
        return has_written and self._permissions.trusted

    def _stays_with_owner(self, destination: str) -> bool:
        private = private_conversations(self._routines.store)
        return destination == self._permissions.session or destination in private

    def _check_destination(self, call: Call) -> None:
        session = self._permissions.session
        if call.get("to", session) != session and not self._permissions.connected:
            raise Refusal("out_of_scope", "A routine that is proposed here reports here.")

    def _is_job(self) -> bool:
        return self._routines.store.kinds.of(self._permissions.session).works_for_another

    def _own_tasks(self) -> list[TaskSummary]:
        return [task for task in self._scheduler.tasks() if task.to == self._permissions.session]

    def _visible_jobs(self) -> list[tuple[Job, JobState]]:
        private = self._permissions.trusted and EVERYONE in self._permissions.audiences
        return [
            (job, state)
            for job, state in self._routines.all()
            if private or job.settings.to == self._permissions.session
        ]

    def _propose(self, call: Call) -> str:
        name = _needed(call, "name")
        old = None if call["action"] == "add" else self._existing(name)
        if old and call["action"] == "remove":
            summary = f"Delete the {_kind(old)} {name}?\nTask: {old.mission or old.settings.task}"
            text = ""
        else:
            job, schedule = self._draft(call, name, old)
            summary = self._summary("Change" if old else "Create", job, schedule)
            text = job.text()
        return self._put_to_owner(summary, ChangeJob(name, text, base=old.digest if old else ""))

    def _put_to_owner(self, summary: str, change: ChangeJob) -> str:
        waiting = [each.body.action for each in self._approvals.pending()]
        if sum(isinstance(action, ChangeJob) for action in waiting) >= MAX_PROPOSALS:
            cause = f"{MAX_PROPOSALS} proposals are already waiting for the owner."
            raise Refusal("too_many_jobs", cause)
        request = self._approvals.propose(self._permissions.session, summary, change)
        return (
            f"Proposed as {request.id}; nothing changes until the owner confirms. "
            f"They have been shown:\n{summary}"
        )

    def _existing(self, name: str) -> Job:
        for job, _ in self._visible_jobs():
            if job.name == name:
                return job
        raise Refusal("unknown_job", f"There is no routine {name!r}; `list` shows them.")

    def _draft(self, call: Call, name: str, old: Job | None) -> tuple[Job, Schedule]:
        if old and (old.settings.task or old.settings.when):
            cause = f"{name} runs the owner's own code, so only the owner can change it."
            raise Refusal("owner_only", cause)
        self._check_destination(call)
        base = old.settings if old else self._new_settings(_needed(call, "schedule"))
        settings = structs.replace(
            base,
            schedule=call.get("schedule", base.schedule),
            timezone=call.get("timezone", base.timezone),
            needs=call.get("needs", base.needs) or None,
            to=call.get("to", base.to),
            expires="",
        )
        mission = call.get("mission") or (old.mission if old else _needed(call, "mission"))
        job, schedule = self._routines.draft(name, settings, mission, replacing=old is not None)
        if not schedule.once and not job.is_reminder:
            expires = self._expiry(call, old, schedule)
            job = structs.replace(job, settings=structs.replace(job.settings, expires=expires))
            now = self._routines.store.clock.time()
            self._routines.check_expiry(job, schedule, schedule.after(now, now))
        return job, schedule

    def _expiry(self, call: Call, old: Job | None, schedule: Schedule) -> str:
        """An edit renews a routine from chat, and leaves any other's end as it is."""
        if old and "days" not in call.arguments:
            was_once = self._routines.schedule(old, self._routines.state(old.name)).once
            is_renewed = old.settings.proposed_in and (old.settings.expires or was_once)
            if not is_renewed:
                return old.settings.expires
        days = call.get("days", self._routines.limit(keys.JOB_EXPIRY_DAYS))
        if days == UNTIL_STOPPED:
            return ""
        most = self._routines.limit(keys.JOB_MAX_EXPIRY_DAYS)
        if not 1 <= days <= most:
            raise Refusal("bad_value", f"Give 1 to {most} days, or 0 for until it is stopped.")
        end = self._routines.store.clock.now() + timedelta(days=days)
        return schedule.local(end.timestamp())

    def _new_settings(self, schedule: str) -> JobSettings:
        """A new routine works where this conversation does, and reports to it."""
        permissions = self._permissions
        in_project = permissions.workspace != self._routines.store.home.workspace
        return JobSettings(
            schedule=schedule,
            proposed_in=permissions.session,
            to="" if self._is_job() else permissions.session,
            workspace=str(permissions.workspace) if permissions.connected and in_project else "",
        )

    def _summary(self, verb: str, job: Job, schedule: Schedule) -> str:
        settings = job.settings
        now = self._routines.store.clock.time()
        destination = settings.to or "where you last wrote"
        if settings.to == self._permissions.session:
            destination += " (here)"
        needs = ", ".join(settings.needs or ()) or "nothing more than a conversation may"
        rows = [
            f"{verb} the {_kind(job)} {job.name}?",
            f"Schedule: {schedule.in_words()}",
            f"Next run: {schedule.local(schedule.after(now, now) or 0)}",
            f"Results go to: {destination}",
        ]
        if settings.workspace:
            rows.append(f"Works in: {settings.workspace}")
        rows.append(f"May use without asking: {needs}")
        if settings.expires:
            rows.append(f"Expires: {settings.expires}")
        elif not schedule.once:
            rows.append("Expires: never; it runs until you stop it")
        # The mission comes last, so that its text cannot pose as one of the rows above.
        rows.append(f"Task: {job.mission}")
        return "\n".join(rows)


def _kind(job: Job) -> str:
    return "reminder" if job.is_reminder else "routine"


def _needed(call: Call, name: str) -> str:
    if not call.get(name, "").strip():
        raise Refusal("bad_arguments", f"`{call['action']}` needs a {name}.")
    return str(call[name]).strip()
