"""Deciding what is due. Each poll looks at the wall clock, so sleep and a changed clock need no special case."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from duoduo.clock import Cancel
from duoduo.home import kind_of
from duoduo.jobs import job as jobs
from duoduo.jobs.job import Job, State
from duoduo.jobs.results import Results
from duoduo.jobs.routines import Routines
from duoduo.jobs.runs import Runs
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.conversations import Conversations
from duoduo.store import events
from duoduo.store.events import Event
from duoduo.tool import Reach

MISSED = "job.missed"
KEEP_FINISHED_SECONDS = 7 * 86_400


class Scheduler:
    def __init__(self, routines: Routines, conversations: Conversations) -> None:
        self.routines = routines
        self.runs = Runs(routines, conversations)
        self._results = Results(routines, self.runs)
        self._conversations = conversations
        self._store = routines.store
        self._running = False
        self._cancel_timer: Cancel = lambda: None

    def start(self) -> None:
        self._running = True
        self._store.door.listeners.append(self._on_event)

    async def stop(self) -> None:
        self._running = False
        self._cancel_timer()
        helpers = list(self.runs.helpers.values())
        for helper in helpers:
            helper.cancel()
        await asyncio.gather(*helpers, return_exceptions=True)

    def poll(self) -> None:
        """Pass on results, start what is due, and set a timer for what comes next."""
        if not self._running:
            return
        now = self._store.clock.time()
        for name, state in self.routines.states():
            self._results.settle(name, state)
            if not self.runs.is_running(name) and (not state.task or now - state.last_run > KEEP_FINISHED_SECONDS):
                self.routines.discard_state(name)
        upcoming = []
        for job, state in self.routines.load()[0]:
            self._retire(job, state, now)
            if state.active and state.next is not None and state.next <= now:
                self._fire(job, state, state.next, now)
            upcoming += [state.next] if state.active and state.next else []
        self._cancel_timer()
        if upcoming:
            self._cancel_timer = self._store.clock.later(max(0.01, min(upcoming) - now), self.poll)

    def run_now(self, job: Job) -> None:
        if self.runs.is_running(job.name):
            raise Refusal("job_running", f"{job.name} is already running.")
        self.runs.start(job, f"by hand {os.urandom(6).hex()}", by_hand=True)

    async def finished(self, name: str) -> State:
        if helper := self.runs.helpers.get(name):
            await asyncio.wait([helper])
        await self._conversations.idle(f"job:{name}")
        self.poll()
        return self.routines.state(name)

    def delegate(self, parent: Reach, mission: str) -> str:
        if sum(task["running"] for task in self.tasks()) >= (limit := self.routines.limits()["max_background"]):
            raise Refusal("too_many_tasks", f"{limit} background tasks are already running. Wait, or cancel one.")
        name = f"task-{os.urandom(3).hex()}"
        self.runs.hand_over(name, parent, mission)
        return name

    def tasks(self) -> list[dict[str, Any]]:
        """Background tasks: those running, and those that finished in the last week."""
        return [
            {"name": name, "to": state.task["parent"], "mission": state.task["mission"], "started": state.last_run}
            | {"running": (running := self.runs.is_running(name)), "status": "running" if running else state.status}
            for name, state in self.routines.states()
            if state.task
        ]

    async def cancel(self, name: str) -> str:
        if helper := self.runs.helpers.get(name):
            helper.cancel()
            await asyncio.wait([helper])
            self.runs.answer(f"job:{name}", events.ERROR, "It was cancelled.", None, "cancelled")
        elif not await self._conversations.cancel(f"job:{name}"):
            raise Refusal("unknown_job", f"{name} is not running.")
        return f"Cancelled {name}."

    def apply(self, data: dict[str, Any]) -> str:
        """Carry out a proposal that the owner has confirmed."""
        path, current = self._store.home.kernel / "jobs" / f"{data['name']}.md", ""
        with suppress(Refusal):
            job = self.routines.find(data["name"])[0]
            path, current = job.path, job.digest
        wanted = jobs.parse(data["text"], path) if data["text"] else None
        if current != data["base"] and current != (wanted.digest if wanted else ""):
            raise Refusal("stale_diff", f"{data['name']} has changed since this was proposed.")
        if wanted:
            self.routines.check_room(wanted, replacing=bool(current))
            self.routines.write(wanted)
        elif current:
            self.routines.remove(data["name"])
        self.poll()
        return f"{'Saved' if wanted else 'Removed'} the routine {data['name']}."

    def describe(self, job: Job, state: State) -> dict[str, Any]:
        schedule = self.routines.schedule(job, state)
        expired, enabled = self.routines.has_expired(job), job.get("enabled", True)
        return {
            "name": job.name,
            "schedule": schedule.in_words(),
            "timezone": schedule.zone.key,
            "enabled": enabled,
            "next_run": schedule.local(state.next) if state.active and state.next else None,
            "last_run": schedule.local(state.last_run) if state.last_run else None,
            "status": "paused" if not enabled else "expired" if expired else state.status or None,
            "running": self.runs.is_running(job.name),
            "detail": state.detail,
            **{key: job.get(key, None) for key in ("to", "expires", "needs", "task", "when")},
            "granted": state.granted == job.digest,
            "mission": job.mission,
            "file": str(job.path),
        }

    def _fire(self, job: Job, state: State, due: float, now: float) -> None:
        schedule, grace = self.routines.schedule(job, state), 60 * self.routines.limits()["grace_minutes"]
        late, occasion, busy = now - due > grace, f"due {due:.0f}", self.runs.is_running(job.name)
        if self.runs.has_started(job.name, occasion):
            pass
        elif schedule.once and busy:
            return
        elif not schedule.once and (late or busy):
            why = "the last run had not finished" if busy else "duoduo was not running then"
            state.status, state.detail = "missed", f"The run of {schedule.local(due)} was missed: {why}."
            self._store.door.record(job.session, MISSED, {"due": schedule.local(due)}, source="job")
        else:
            try:
                self.runs.start(job, occasion, f"late; it was due at {schedule.local(due)}" if late else "")
            except Refusal as refusal:
                self.runs.answer(job.session, events.ERROR, refusal.message, None)
        state.last_run = now
        state.next = schedule.after(max(due, now - grace), state.anchor)
        self.routines.save(job.name, state)

    def _retire(self, job: Job, state: State, now: float) -> None:
        if self.routines.has_expired(job) and state.status != "expired" and not self.runs.is_running(job.name):
            text = f"Routine {job.name} has expired and no longer runs. Ask for it again to renew it."
            reader = self._results.person(self._results.reader(job))
            self._store.door.notice(reader, text, once=f"expired {job.name} {job.get('expires')}")
            state.status = "expired"
            self.routines.save(job.name, state)
        # Reminders from chat would otherwise fill the folder. Git keeps them.
        elif job.get("proposed_in") and state.next is None and now - state.last_run > KEEP_FINISHED_SECONDS:
            with suppress(Failure):
                self.routines.remove(job.name)

    def _on_event(self, event: Event) -> None:
        if kind_of(event.session_key) == "job" and event.type in events.OUTGOING:
            asyncio.get_running_loop().call_soon(self.poll)
