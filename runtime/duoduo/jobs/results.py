"""Passing on what a job says to the conversation that it works for, and keeping its status."""

from typing import Any

from duoduo.home import kind_of
from duoduo.jobs.job import Job, State
from duoduo.jobs.routines import Routines
from duoduo.jobs.runs import STARTED, Runs
from duoduo.refusal import Refusal
from duoduo.sessions import assistants
from duoduo.sessions.notify import owners_conversation
from duoduo.store import attachments, events
from duoduo.store.events import Event

_HELD = ("cap_reached", "background_paused")


class Results:
    def __init__(self, routines: Routines, runs: Runs) -> None:
        self._routines = routines
        self._runs = runs
        self._store = routines.store

    def settle(self, name: str, state: State) -> None:
        """Pass on what the job's session has said since last time. Doing this twice delivers nothing twice."""
        session, passed, open_task = f"job:{name}", [], None
        for event in self._store.boxes.since(session, state.settled):
            open_task = event if event.type == STARTED else None if event.type in events.ANSWERS else open_task
            if event.type in events.OUTGOING and "command" not in event.payload:
                self._pass_on(name, state, event)
            passed += (
                [event.seq]
                if self._store.boxes.holds(session, "outbox", event.seq) and event.type != events.ASKED
                else []
            )
            state.settled = event.seq if event.type in events.OUTGOING else state.settled
        if passed:
            self._store.door.record(session, events.DELIVERED, {"events": passed})
        self._routines.save(name, state)
        if open_task and name not in self._runs.helpers:
            self._runs.answer(session, events.ERROR, "A restart cut the task short. It was not run again.", open_task)

    def _pass_on(self, name: str, state: State, event: Event) -> None:
        try:
            job = None if state.task else self._routines.find(name)[0]
        except Refusal:  # It was removed or broken during the run, whose result is still owed.
            job = None
        cause = next(filter(None, map(self._store.spine.find, event.payload.get("in_reply_to", ())[:1])), None)
        to = (cause.payload.get("to") if cause else None) or state.task.get("parent") or self.reader(job)
        title, text = f"{'Task' if state.task else 'Routine'} {name}", event.text
        details: dict[str, Any] = {}
        if event.type == events.ASKED:
            text = f"{title} is waiting for approval:\n{text}\nAnswer with `/allow {event.id}` or `/deny {event.id}`."
            details = {"approval": event.id, "rule": event.payload["rule"]}
        elif event.type == events.ERROR:
            text = self._failed(title, job, state, event)
        elif event.type == events.RESULT:
            late = cause.payload.get("late", "") if cause else ""
            details = {"job": name, "footer": event.payload.get("footer"), "attachments": self._copied(event, to)}
            text = (text or "(attached)" * bool(details["attachments"]) or "It finished." * bool(state.task)).strip()
            text = f"{title}{f' ({late})' if late else ''}:\n\n{text}" if text else ""
            state.status, state.detail, state.failures = "sent" if text else "silent", late, 0
        if text:
            self._store.door.notice(
                to if event.type == events.RESULT else self.person(to), text, once=f"job {event.id}", **details
            )

    def person(self, reader: str) -> str:
        """Questions and failures are for a person, so those of a job that reports to an assistant go to the owner."""
        return owners_conversation(self._store) if kind_of(reader) == assistants.KIND else reader

    def reader(self, job: Job | None) -> str:
        try:
            return self._routines.destination(job) if job else owners_conversation(self._store)
        except Refusal:
            return owners_conversation(self._store)

    def _failed(self, title: str, job: Job | None, state: State, error: Event) -> str:
        code, state.detail = error.payload["code"], error.text
        once = bool(job and self._routines.schedule(job, state).once)
        # A reminder must arrive even when no model can word it.
        mission = f"\nIt was to do this: {job.mission}" if job and once and job.mission else ""
        if code == "cancelled" or (code in _HELD and job and not once):  # The owner has already been told of a cap.
            state.status = "cancelled" if code == "cancelled" else "missed"
            return ""
        state.status, state.failures = "failed", state.failures + 1
        if job and not once and state.failures >= self._routines.limits()["max_failures"]:
            self._routines.set_enabled(job, False)
            state.status, state.active = "paused", False
            resume = f"Resume it with `duoduo job resume {job.name}`."
            return f"{title} is paused after {state.failures} failures in a row: {error.text}\n{resume}"
        return f"{title} failed: {error.text}{mission}"

    def _copied(self, result: Event, to: str) -> list[dict[str, Any]]:
        door = self._store.door
        if door.noticed(f"job {result.id}"):
            return []
        stored = (
            (each["name"], door.files(result.session_key) / each["file"])
            for each in result.payload.get("attachments", ())
        )
        return [
            kept
            for name, path in stored
            for kept in attachments.store(door.files(to), [(name, path.read_bytes())], door.mask())
        ]
