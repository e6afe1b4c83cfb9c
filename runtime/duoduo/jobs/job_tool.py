"""The Job tool. A routine is only ever proposed; a background task starts at once."""

import json
from datetime import timedelta

from duoduo.home import kind_of
from duoduo.jobs.job import Job
from duoduo.jobs.scheduler import Scheduler
from duoduo.refusal import Refusal
from duoduo.store import descriptors
from duoduo.store.events import EVERYONE
from duoduo.tool import Call, Outcome, Reach, Tool, schema
from duoduo.tools.approvals import Approvals

MAX_PROPOSALS = 10
MAX_MISSION_CHARS = 20_000
_DESCRIPTION = (
    "Routines, reminders and background work. `add`, `edit` and `remove` propose a routine, which the owner then "
    "confirms. `background` starts long work now and reports back here; `cancel` stops it. A job works in this "
    "workspace but cannot see this conversation, so its mission must say everything."
)
_SCHEDULE = 'Such as "daily 9:00", "weekdays 9am", "@every 2h", "@in 20m", "2027-01-05 09:00", or cron.'
_NEEDS = 'What it may use unasked: host names for WebFetch, "network" for Shell, "write", or MCP tool names.'


class JobTool:
    def __init__(self, scheduler: Scheduler, approvals: Approvals, reach: Reach) -> None:
        self._scheduler = scheduler
        self._routines = scheduler.routines
        self._approvals = approvals
        self._reach = reach

    def tool(self) -> Tool:
        action = {"type": "string", "enum": ["list", "add", "edit", "remove", "background", "cancel"]}
        optional = {
            "name": "string",
            "mission": "string",
            "schedule": {"type": "string", "description": _SCHEDULE},
            "timezone": {"type": "string", "description": "An IANA name. Default: the owner's machine's."},
            "needs": {"type": "array", "items": {"type": "string"}, "description": _NEEDS},
            "days": {
                "type": "integer",
                "description": "How long a recurring routine lasts: by default 7, at most 30. `edit` renews it.",
            },
            "to": {"type": "string", "description": "Another conversation for the results."},
        }
        return Tool(
            "Job", _DESCRIPTION, schema({"action": action}, optional) | {"additionalProperties": False}, self._run
        )

    async def _run(self, call: Call) -> Outcome:
        action, session = call["action"], self._reach.session
        if len(call.get("mission", "")) > MAX_MISSION_CHARS:
            raise Refusal("bad_arguments", f"A mission may have {MAX_MISSION_CHARS:,} characters.")
        tasks = [task for task in self._scheduler.tasks() if task["to"] == session]
        if action == "list":
            shown = ("name", "schedule", "next_run", "status", "mission")
            rows = [self._scheduler.describe(*pair) for pair in self._routines.load()[0] if self._is_visible(pair[0])]
            text = json.dumps(
                [{key: row[key] for key in shown if key in row} for row in rows + tasks], ensure_ascii=False
            )
        elif action == "cancel":
            if call.get("name") not in [task["name"] for task in tasks]:
                raise Refusal("unknown_job", "Name one of this conversation's background tasks; `list` shows them.")
            text = await self._scheduler.cancel(call["name"])
        elif action == "background":
            if kind_of(session) == "job":
                raise Refusal("job_in_job", "A job cannot hand its work to another. Do it here.")
            name = self._scheduler.delegate(self._reach, _needed(call, "mission"))
            text = f"Started {name}. Its result will arrive in this conversation; do not wait for it."
        else:
            text = self._propose(call)
        return Outcome(text, origin="internal")

    def _is_visible(self, job: Job) -> bool:
        private = self._reach.trusted and EVERYONE in self._reach.audiences
        return private or job.get("to") == self._reach.session

    def _propose(self, call: Call) -> str:
        name, old = _needed(call, "name"), None
        if sum(request.payload.get("action") == "job" for request in self._approvals.pending()) >= MAX_PROPOSALS:
            raise Refusal("too_many_jobs", f"{MAX_PROPOSALS} proposals are already waiting for the owner.")
        if call["action"] != "add":
            old = next((job for job, _ in self._routines.load()[0] if job.name == name and self._is_visible(job)), None)
            if old is None:
                raise Refusal("unknown_job", f"There is no routine {name!r}; `list` shows them.")
        if old and call["action"] == "remove":
            summary, text = f"Delete the routine {name}?\nTask: {old.mission or old.get('task')}", ""
        else:
            summary, text = self._draft(call, name, old)
        data = {"name": name, "text": text, "base": old.digest if old else ""}
        request = self._approvals.propose(self._reach.session, summary, "job", data)
        return f"Proposed as {request.id}; nothing changes until the owner confirms. They have been shown:\n{summary}"

    def _draft(self, call: Call, name: str, old: Job | None) -> tuple[str, str]:
        limits, session, clock = self._routines.limits(), self._reach.session, self._routines.store.clock
        if old and (old.get("task") or old.get("when")):
            raise Refusal("owner_only", f"{name} runs the owner's own code, so only the owner can change it.")
        if not 1 <= (days := call.get("days", limits["expiry_days"])) <= limits["max_expiry_days"]:
            raise Refusal("bad_value", f"A routine from chat lasts 1 to {limits['max_expiry_days']} days.")
        if call.get("to", session) != session and not self._reach.connected:
            raise Refusal("out_of_scope", "A routine that is proposed here reports here.")
        here = {} if kind_of(session) == "job" else {"to": session}
        if self._reach.connected and self._reach.workspace != self._routines.store.home.workspace:
            here["workspace"] = str(self._reach.workspace)
        values = dict(old.values) if old else {"schedule": _needed(call, "schedule"), "proposed_in": session, **here}
        values |= {key: call[key] for key in ("schedule", "timezone", "needs", "to") if key in call.arguments}
        mission = call.get("mission") or (old.mission if old else _needed(call, "mission"))
        job, schedule = self._routines.draft(name, values, mission, replacing=bool(old))
        if not schedule.once and (job.get("proposed_in") or "days" in call.arguments):
            job.values["expires"] = schedule.local((clock.now() + timedelta(days=days)).timestamp())
        rows = [
            f"{'Change' if old else 'Create'} the routine {name}?",
            f"Schedule: {schedule.in_words()}",
            f"Next run: {schedule.local(schedule.after(clock.time(), clock.time()) or 0)}",
            f"Results go to: {job.get('to') or 'where you last wrote'}{' (here)' * (job.get('to') == session)}",
            *([f"Works in: {job.get('workspace')}"] if job.get("workspace") else []),
            f"May use without asking: {', '.join(job.get('needs', ())) or 'nothing more than a conversation may'}",
            *([f"Expires: {job.get('expires')}"] if job.get("expires") else []),
            f"Task: {job.mission}",  # Last, so that its text cannot pose as one of the rows above.
        ]
        return "\n".join(rows), descriptors.render(job.values, job.mission)


def _needed(call: Call, name: str) -> str:
    if not call.get(name, "").strip():
        raise Refusal("bad_arguments", f"`{call['action']}` needs a {name}.")
    return str(call[name]).strip()
