"""Passing on what a job says to the conversation that it works for, and keeping its status."""

from contextlib import suppress
from pathlib import Path

from duoduo.backends.backend import OUTAGES
from duoduo.events import (
    Answer,
    ApprovalRequested,
    Delivered,
    Event,
    Failed,
    JobStarted,
    Message,
    Notice,
    Reply,
    is_a,
    is_answer,
)
from duoduo.jobs.job import Job, JobState, JobStatus
from duoduo.jobs.routines import Routines
from duoduo.jobs.runs import Runs
from duoduo.refusal import Refusal
from duoduo.session_kinds import JOB
from duoduo.sessions.owner import owners_conversation
from duoduo.store import keys

_HELD = ("cap_reached", "background_paused")  # The owner has already been told of these.


class Results:
    def __init__(self, routines: Routines, runs: Runs) -> None:
        self._routines = routines
        self._runs = runs
        self._store = routines.store

    def pass_on_new(self, name: str, state: JobState) -> None:
        """Pass on what the job has said since last time. A repeat delivers nothing twice."""
        session = JOB.key(name)
        passed_on = state.passed_on
        delivered = []
        open_task = None
        for event in self._store.mailboxes.since(session, state.passed_on):
            body = event.body
            if isinstance(body, JobStarted):
                open_task = event
            elif isinstance(body, Answer):
                open_task = None
            if isinstance(body, Answer | ApprovalRequested | Notice):
                self._pass_on(name, state, event)
                state.passed_on = event.seq
            # A request for approval stays in the outbox until it is decided.
            if isinstance(body, Answer | Notice) and self._is_unread(event):
                delivered.append(event.seq)
        if delivered:
            self._store.door.record(session, Delivered(tuple(delivered)))
        if state.passed_on != passed_on:
            self._routines.save(name, state)
        if open_task and name not in self._runs.without_model:
            text = "A restart cut the task short. It was not run again."
            self._runs.fail(session, text, open_task)

    def person(self, reader: str) -> str:
        """Questions and failures are for a person, so an assistant's go to the owner."""
        if self._store.kinds.of(reader).is_mailbox:
            return owners_conversation(self._store)
        return reader

    def reader(self, job: Job | None) -> str:
        if job:
            with suppress(Refusal):
                return self._routines.destination(job)
        return owners_conversation(self._store)

    def _is_unread(self, event: Event) -> bool:
        return self._store.mailboxes.holds(event.session_key, "outbox", event.seq)

    def _pass_on(self, name: str, state: JobState, event: Event) -> None:
        job = None
        if not state.is_task:
            # It may have been removed or broken during the run, whose result is still owed.
            with suppress(Refusal):
                job, _ = self._routines.find(name)
        destination, late = self._cause(event)
        to = destination or state.task.parent or self.reader(job)
        title = f"Task {name}" if state.is_task else f"Routine {name}"
        match event.body:
            case Reply(command=None) as reply:
                self._report(name, title, state, event, reply, to, late)
                return
            case Failed(command=None) as failure:
                notice = Notice(self._failure_text(title, job, state, failure))
            case ApprovalRequested(text, rule=rule):
                answers = f"Answer with `/allow {event.id}` or `/deny {event.id}`."
                question = f"{title} is waiting for approval:\n{text}\n{answers}"
                notice = Notice(question, approval=event.id, rule=rule)
            case Notice(outage=True):
                notice = Notice(self._waiting_text(title, job, state))
            case Notice(text):
                notice = Notice(text)
            case _:
                return
        if notice.text:
            pictures = self._pictures(event)
            self._store.door.notice(self.person(to), notice, once=_once(event), attach=pictures)

    def _pictures(self, event: Event) -> list[tuple[str, Path]]:
        if not is_a(event, ApprovalRequested):
            return []
        folder = self._store.door.files(event.session_key)
        return [(each.name, folder / each.file) for each in event.body.attachments]

    def _cause(self, event: Event) -> tuple[str, str]:
        """From what started the run that an event answers: its destination, and how late it is."""
        if not is_answer(event) or not event.body.in_reply_to:
            return "", ""
        cause = self._store.spine.find(event.body.in_reply_to[0])
        if is_a(cause, Message):
            return cause.body.to, cause.body.late
        if is_a(cause, JobStarted):
            return "", cause.body.late
        return "", ""

    def _report(
        self, name: str, title: str, state: JobState, event: Event, reply: Reply, to: str, late: str
    ) -> None:
        text = reply.text.strip()
        if not text and reply.attachments:
            text = "(attached)"
        elif not text and state.is_task:
            text = "It finished."
        state.status = JobStatus.SENT if text else JobStatus.SILENT
        state.detail = late
        state.failures = 0
        if not text:
            return
        heading = f"{title} ({late})" if late else title
        door = self._store.door
        originals = door.files(event.session_key)
        notice = Notice(f"{heading}:\n\n{text}", job=name, footer=reply.footer)
        copies = [(each.name, originals / each.file) for each in reply.attachments]
        door.notice(to, notice, once=_once(event), attach=copies)

    def _waiting_text(self, title: str, job: Job | None, state: JobState) -> str:
        """A reminder must arrive on time even when no model can word it. Others just run late."""
        if job is None or not self._routines.schedule(job, state).once:
            return ""
        return f"{title} is waiting for the model to return. It is to do this: {job.mission}"

    def _failure_text(self, title: str, job: Job | None, state: JobState, failure: Failed) -> str:
        """Note a failed run in the state. The text is empty if nobody needs to hear of it."""
        state.detail = failure.text
        recurs = job is not None and not self._routines.schedule(job, state).once
        if failure.code == "cancelled":
            state.status = JobStatus.CANCELLED
            return ""
        if failure.code in _HELD and recurs:
            state.status = JobStatus.MISSED
            return ""
        if failure.code in OUTAGES and recurs:
            state.status = JobStatus.MISSED
            return f"{title} was missed, and stays on its schedule. {failure.text}"
        state.status = JobStatus.FAILED
        state.failures += 1
        is_hopeless = state.failures >= self._routines.limit(keys.JOB_MAX_FAILURES)
        if job and recurs and is_hopeless and not self._routines.store.git.obstacle():
            self._routines.set_enabled(job, False)
            state.status = JobStatus.PAUSED
            state.active = False
            return (
                f"{title} is paused after {state.failures} failures in a row: {failure.text}\n"
                f"Resume it with `duoduo job resume {job.name}`."
            )
        text = f"{title} failed: {failure.text}"
        # A reminder must arrive even when no model can word it.
        if job and not recurs and job.mission:
            text += f"\nIt was to do this: {job.mission}"
        return text


def _once(event: Event) -> str:
    return f"job {event.id}"
