"""Reminders: fixed words at a time. They call no model, and follow the owner until read."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from msgspec import structs

from duoduo.events import Delivered, Event, Notice, is_a
from duoduo.jobs import one_offs
from duoduo.jobs import schedule as schedules
from duoduo.jobs.job import Job, JobSettings, JobState, JobStatus
from duoduo.jobs.routines import Routines
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import audience, owner

LATE_SECONDS = 120
DEFAULT_SNOOZE = "10m"
_NAME_WORDS = 4


class Reminders:
    """`readers` says how many are reading a conversation right now."""

    def __init__(self, routines: Routines, readers: Callable[[str], int]) -> None:
        self._routines = routines
        self._store = routines.store
        self._readers = readers

    def draft(self, text: str, settings: JobSettings, name: str = "") -> Job:
        """A name that is taken gets a number."""
        return self.draft_named(self._free_name(name or _name_for(text)), text, settings)

    def draft_named(self, name: str, text: str, settings: JobSettings) -> Job:
        if not text.strip():
            raise Refusal("bad_job", "Say what the reminder is to say.")
        schedule = one_offs.as_once(settings.schedule, self._store.clock.now())
        settings = structs.replace(settings, remind=True, schedule=schedule)
        job, _ = self._routines.draft(name, settings, text)
        return job

    def confirmation(self, name: str) -> str:
        job, state = self._routines.find(name)
        schedule = self._routines.schedule(job, state)
        when = f"{schedule.spoken(state.next or 0)} ({schedule.zone.key})"
        rows = [f"Reminder {job.name} is set for {when}."]
        if not schedule.once:
            rows.append(f"It repeats: {schedule.in_words()}.")
        rows.append(f"`/drop {job.name}` takes it back. It will say:\n{job.mission}")
        return "\n".join(rows)

    def send(self, job: Job, state: JobState, due: float, occasion: str) -> None:
        """A repeat of the same occasion sends nothing. The caller saves the state."""
        state.detail = ""
        heading = "Reminder"
        if self._store.clock.time() - due > LATE_SECONDS:
            when = self._routines.schedule(job, state).spoken(due)
            state.detail = f"late; it was due on {when}"
            heading += f" ({state.detail})"
        notice = Notice(f"{heading}: {job.mission}", job=job.name, reminder=True)
        once = f"reminder {job.name} {occasion}"
        state.unread = self._store.door.notice(self._place(job, state), notice, once=once).seq
        state.last_sent = state.unread
        state.status = JobStatus.SENT

    def follow(self, job: Job, state: JobState) -> None:
        """Move a reminder that nobody has read to where the owner has turned up."""
        sent = self._store.spine.get(state.unread)
        if is_a(sent, Notice) and self._is_unread(sent):
            place = self._place(job, state)
            if place == sent.session_key or not self._is_better(place, sent):
                return
            notice = Notice(sent.body.text, job=job.name, reminder=True)
            moved = self._store.door.notice(place, notice, once=f"follow {sent.id}")
            state.unread = moved.seq
            # Saved first, so that a crash here leaves two copies at worst, and never none.
            self._routines.save(job.name, state)
            self._store.door.record(sent.session_key, Delivered((sent.seq,)))
        else:
            state.unread = 0
            self._routines.save(job.name, state)

    def snooze(self, name: str, until: str) -> str:
        job, state = self._routines.find(name)
        if not job.is_reminder:
            raise Refusal("bad_job", f"{job.name} is a routine. Only a reminder can be snoozed.")
        if not job.enabled:
            raise Refusal("bad_job", f"{job.name} is paused. Resume it first.")
        now = self._store.clock.time()
        own = self._routines.schedule(job, state)
        schedule = _one_moment(until or DEFAULT_SNOOZE, own, now)
        schedules.check_ahead(schedule, now)
        due = own.after(now, state.anchor)
        if due and schedule.once < due and (own.once or state.status != JobStatus.SENT):
            cause = f"{job.name} is not due until {own.spoken(due)}."
            raise Refusal("bad_schedule", f"{cause} Give a later time, or set another reminder.")
        state.next = schedule.once
        state.snoozed = schedule.once
        state.planned = now
        state.set_back = None
        self._routines.save(job.name, state)
        return f"Snoozed {job.name} until {schedule.spoken(schedule.once)}."

    def _is_unread(self, sent: Event) -> bool:
        return self._store.mailboxes.holds(sent.session_key, "outbox", sent.seq)

    def _is_better(self, place: str, sent: Event) -> bool:
        if self._readers(sent.session_key):
            return False
        return bool(self._readers(place)) or owner.last_wrote(self._store, place) > sent.seq

    def _place(self, job: Job, state: JobState) -> str:
        own = self._own_conversation(job, state)
        private = owner.private_conversations(self._store)
        if own and (own not in private or self._readers(own)):
            return own
        for key in private:
            if self._readers(key):
                return key
        if private and owner.last_wrote(self._store, private[0]):
            return private[0]
        return own or owner.NO_CONVERSATION

    def _own_conversation(self, job: Job, state: JobState) -> str:
        """Empty if it names none, or one that is gone or that others have joined since."""
        with suppress(Failure):
            if job.settings.to:
                key = self._routines.destination(job)
                was_joined = self._store.sessions.open(key).narrowed_at > state.born
                if not was_joined and not audience.has_narrowed(self._store, key):
                    return key
        return ""

    def _free_name(self, name: str) -> str:
        taken = {each.casefold() for each in self._routines.names()}
        stem = name[:55]
        numbered = (f"{stem}-{number}" for number in count(2))
        while name.casefold() in taken:
            name = next(numbered)
        return name


def _name_for(text: str) -> str:
    words = re.findall(r"\w+", text.lower())[:_NAME_WORDS]
    return "-".join(words)[:40].rstrip("-") or "reminder"


def _one_moment(text: str, own: schedules.Schedule, now: float) -> schedules.Schedule:
    """A length of time, such as "1h", or a moment, such as "5pm" or "tomorrow"."""
    text = re.sub(r"^(?:for|until|till|to)\s+", "", text.strip(), flags=re.IGNORECASE)
    for spelling in (f"in {text}", text, f"at {text}"):
        with suppress(Refusal):
            schedule = schedules.parse(spelling, own.zone, now)
            if schedule.once:
                return schedule
    raise Refusal("bad_schedule", 'Snooze for a time or until one, such as "1h" or "tomorrow 9am".')
