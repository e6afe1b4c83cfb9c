"""Finding events on the spine by what a person remembers of them, from the newest backwards."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from duoduo.events import Event, seq_of
from duoduo.store.session_folder import SessionFolder
from duoduo.store.spine import Spine

_READ_AT_ONCE = 250
_SEARCHED_AT_ONCE = 5000


@dataclass(frozen=True)
class Filter:
    type: str = ""  # The start of one.
    session: str = ""  # Part of a key.
    text: str = ""  # Words in any order, each in the event's id, type, key or payload.

    def fits(self, event: Event) -> bool:
        if not event.type.startswith(self.type):
            return False
        if self.session.casefold() not in event.session_key.casefold():
            return False
        words = self.text.casefold().split()
        written = _written(event).casefold() if words else ""
        return all(word in written for word in words)


@dataclass(frozen=True)
class Found:
    events: list[Event]  # The newest first.
    reached: int  # Every event from this number on has been looked at.


def in_spine(spine: Spine, wanted: Filter, numbers: range, count: int) -> Found:
    """The newest `count` events with these numbers that fit. It may stop before it has as many."""
    numbers = numbers[-_SEARCHED_AT_ONCE:]
    return _first(_backwards(spine, numbers), wanted, numbers, count)


def in_session(folder: SessionFolder, wanted: Filter, numbers: range, count: int) -> Found:
    rows = takewhile(lambda row: row.seq >= numbers.start, folder.rows())
    events = (folder.event(row) for row in rows if row.seq in numbers)
    return _first(events, wanted, numbers, count)


def _first(newest_first: Iterator[Event], wanted: Filter, numbers: range, count: int) -> Found:
    events = []
    for event in newest_first:
        if wanted.fits(event):
            events.append(event)
        if len(events) >= count:
            return Found(events, event.seq)
    return Found(events, numbers.start)


def named_in(spine: Spine, wanted: Filter) -> Event | None:
    """The event whose id the words are. However old it is, it need not be searched for."""
    event = spine.get(seq_of(wanted.text.strip()))
    if event and event.id == wanted.text.strip().lower() and wanted.fits(event):
        return event
    return None


def _backwards(spine: Spine, numbers: range) -> Iterator[Event]:
    for end in range(numbers.stop, numbers.start, -_READ_AT_ONCE):
        yield from reversed(_between(spine, max(numbers.start, end - _READ_AT_ONCE), end))


def _between(spine: Spine, first: int, end: int) -> list[Event]:
    return list(takewhile(lambda event: event.seq < end, spine.after(first - 1)))


def _written(event: Event) -> str:
    payload = json.dumps(event.body.to_json(), ensure_ascii=False)
    return f"{event.id} {event.type} {event.session_key} {event.text} {payload}"
