"""A conversation's whole past, across every /clear, one stretch at a time.

A message stands where a turn took it up, so one that was sent during a reply follows that reply.
A stretch begins where no earlier message is still open, so stretches can simply be joined.
"""

from collections import deque

from msgspec import Struct

from duoduo.events import (
    Cleared,
    Event,
    Experience,
    Failed,
    Input,
    Message,
    Redacted,
    Reply,
    Step,
    ToolResult,
    ToolUse,
    Undone,
    is_a,
    seq_of,
)
from duoduo.memory.forgotten import Forgotten
from duoduo.sessions import transcript
from duoduo.sessions.transcript import TranscriptEntry
from duoduo.store.session_folder import SessionFolder

QUIET = "quiet"  # In a message's `meta`: a button sent this command, and nobody need see it.
MAX_FORWARD = 120  # Events after a given one.
_READ = (*transcript.SHOWN, Experience, Input, Cleared)
_DROPPING = (Undone, Redacted)


class Stretch(Struct):
    entries: list[TranscriptEntry]
    start: int  # It covers the events from this number
    end: int  # to this one.
    earlier: bool  # Whether there is more on either side.
    later: bool


class _Reading(Struct):
    """The events gathered so far, going backwards, and what they still refer to."""

    oldest_needed: float
    events: list[Event] = []
    open_calls: set[str] = set()

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.oldest_needed = min([self.oldest_needed, *_taken_up_by(event)])
        if isinstance(event.body, ToolResult):
            self.open_calls.add(event.body.call_id)
        elif isinstance(event.body, ToolUse):
            self.open_calls.discard(event.body.call_id)

    def may_stop_before(self, seq: int) -> bool:
        return seq < self.oldest_needed and not self.open_calls


class Scrollback:
    """A conversation as it is at one moment. Once it is made, any thread may read through it."""

    def __init__(self, folder: SessionFolder, forgotten: Forgotten, newest: int) -> None:
        self._folder = folder
        self._forgotten = forgotten
        self._newest = newest
        self._inbox = folder.waiting("inbox")
        self._outbox = set(folder.waiting("outbox"))

    def ending_at(self, end: int, count: int) -> Stretch:
        """At least `count` events, where there are as many."""
        end = min(end, self._newest)
        return self._stretch(end + 1, end, count)

    def following(self, seq: int, count: int) -> Stretch:
        """What came after an event, and before it as much as makes up `count` events."""
        nearest: deque[int] = deque(maxlen=MAX_FORWARD + 1)
        for row in self._folder.rows(*_READ):
            if row.seq <= seq:
                break
            nearest.append(row.seq)
        end = nearest[1] if len(nearest) > MAX_FORWARD else self._newest
        return self._stretch(seq + 1, min(end, self._newest), count + len(nearest))

    def last_spoke(self) -> int:
        """The newest event that ended a stream of words. Earlier streams are stored by now."""
        for event in self._folder.newest_first(Step, ToolUse, Reply, Failed):
            if event.seq <= self._newest and ends_stream(event):
                return event.seq
        return 0

    def _stretch(self, first: int, end: int, count: int) -> Stretch:
        waiting = [seq for seq in self._inbox if seq <= end]
        reading = _Reading(min([first, *waiting]))
        dropped: set[int] = set()
        start = 0
        for row in self._folder.rows(*_READ, *_DROPPING):
            if len(reading.events) >= count and reading.may_stop_before(row.seq):
                start = row.seq + 1
                break
            if row.type in (Undone.TYPE, Redacted.TYPE):
                dropped.update(_drops(self._folder.event(row)))
            elif row.seq <= end and row.seq not in dropped:
                reading.add(self._folder.event(row))
        entries = self._entries(reading.events[::-1])
        return Stretch(entries, start, end, earlier=start > 0, later=end < self._newest)

    def _entries(self, events: list[Event]) -> list[TranscriptEntry]:
        taken_at = _taken_at(events)
        waiting = set(self._inbox) - taken_at.keys()

        def position(event: Event) -> tuple[bool, int, int]:
            return event.seq in waiting, taken_at.get(event.seq, event.seq), event.seq

        shown = map(self._forgotten.from_event, sorted(_worth_showing(events), key=position))
        entries = transcript.entries_of(shown, self._outbox)
        for entry in entries:
            entry.waiting = entry.seq in waiting
        return entries


def ends_stream(event: Event) -> bool:
    match event.body:
        case Step() | ToolUse() | Reply(command=None) | Failed(command=None, withdrawn=False):
            return True
    return False


def _drops(event: Event) -> tuple[int, ...]:
    return event.body.drops if isinstance(event.body, _DROPPING) else ()


def _taken_up_by(event: Event) -> list[int]:
    match event.body:
        case Input(messages=ids) | Reply(in_reply_to=ids) | Failed(in_reply_to=ids):
            return [seq for seq in map(seq_of, ids) if seq]
    return []


def _taken_at(events: list[Event]) -> dict[int, int]:
    """For each message, the first event that showed it to the model or answered it."""
    taken_at: dict[int, int] = {}
    for event in events:
        for message in _taken_up_by(event):
            taken_at.setdefault(message, event.seq)
    return taken_at


def _worth_showing(events: list[Event]) -> list[Event]:
    quiet = {event.id for event in events if _is_quiet(event)}
    shown = []
    for event in events:
        match event.body:
            case Step(text=""):
                continue
            case Reply(in_reply_to=(message,)) if message in quiet:
                continue
        if event.id not in quiet:
            shown.append(event)
    return shown


def _is_quiet(event: Event) -> bool:
    """A /clear is, since the line that it leaves in the conversation says it all."""
    if not is_a(event, Message) or event.origin != "owner":
        return False
    command = event.body.command
    return command == "clear" or (command == "undo" and QUIET in event.body.meta)
