"""Each session's inbox, outbox and list of events, and the lookups that span sessions.

All of them follow from the spine.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal

from duoduo.events import (
    Answer,
    B,
    Cleared,
    Delivered,
    Event,
    Failed,
    MemoryChanged,
    Message,
    MessageEdited,
    Notice,
    Payload,
    Redacted,
    Reply,
    Undone,
    is_a,
    is_answer,
    is_outgoing,
    seq_of,
)
from duoduo.home import Home
from duoduo.store.projections import Projections, marks, rows
from duoduo.store.session_registry import SessionRegistry
from duoduo.store.spine import Place, lines_backwards

Box = Literal["inbox", "outbox"]


class Mailboxes:
    def __init__(self, home: Home, projections: Projections, sessions: SessionRegistry) -> None:
        self._folder = home.session
        self._projections = projections
        self._spine = projections.spine
        self._retractions = projections.folder / "retracted"
        self._retracted: set[int] | None = None
        self._sessions = sessions
        self._sessions_folder = home.var / "sessions"
        # The folders of the sessions that may have something in a box, once they have been sought.
        self._filled: dict[Box, set[str]] = {}
        self._owner_wrote: dict[str, int] = {}
        projections.add(self._project)

    def sessions_with(self, box: Box) -> list[str]:
        """Those that have anything in a box. All are looked at only the first time."""
        if box not in self._filled:
            has_any = self._sessions_folder.is_dir()
            self._filled[box] = set(os.listdir(self._sessions_folder) if has_any else ())
        filled = {
            name for name in self._filled[box] if marks(f"{self._sessions_folder}/{name}/{box}")
        }
        self._filled[box] = filled
        found = map(self._sessions.in_folder, sorted(filled))
        return [session.key for session in found if session]

    def owner_wrote(self, session: str) -> int:
        """The place on the spine of the owner's newest message in a conversation, or 0."""
        if session not in self._owner_wrote:
            said = (each for each in self.newest_first(session, Message) if each.origin == "owner")
            self._owner_wrote.setdefault(session, next((each.seq for each in said), 0))
        return self._owner_wrote[session]

    def inbox(self, session: str) -> list[Event[Message]]:
        """Messages that have no answer yet, oldest first."""
        waiting = self.load(session, marks(f"{self._folder(session)}/inbox"))
        return [event for event in waiting if is_a(event, Message)]

    def outbox(self, session: str) -> list[Event]:
        """Replies and notices that no reader has acknowledged, oldest first."""
        return self.load(session, marks(f"{self._folder(session)}/outbox"))

    def count(self, session: str, box: Box) -> int:
        return len(marks(f"{self._folder(session)}/{box}"))

    def holds(self, session: str, box: Box, seq: int) -> bool:
        return os.path.exists(f"{self._folder(session)}/{box}/{seq}")

    def backwards(self, session: str, *kinds: type[Payload], after: int = 0) -> Iterator[Event]:
        """A session's events from newest to oldest, of the given kinds if any."""
        types = {kind.TYPE for kind in kinds}
        for seq, place, event_type in self._places(session):
            if seq <= after:
                return
            if not types or event_type in types:
                yield self._spine.recent(seq) or self._spine.at(place)

    def newest_first(self, session: str, kind: type[B]) -> Iterator[Event[B]]:
        return (event for event in self.backwards(session, kind) if is_a(event, kind))

    def latest(self, session: str, kind: type[B]) -> Event[B] | None:
        return next(self.newest_first(session, kind), None)

    def since(self, session: str, after: int) -> Iterator[Event]:
        """A session's events after a point, oldest first."""
        places = []
        for seq, place, _ in self._places(session):
            if seq <= after:
                break
            places.append(place)
        return (self._spine.at(place) for place in reversed(places))

    def answer_to(self, message: Event) -> Event[Answer] | None:
        for event in self.since(message.session_key, message.seq):
            if is_answer(event) and message.id in event.body.in_reply_to:
                return event
        return None

    def saved_report(self, message: Event) -> Event[Notice] | None:
        """The notice that says what was saved to memory from a message."""
        for notice in self.backwards(message.session_key, Notice, after=message.seq):
            if is_a(notice, Notice) and notice.body.saved_from == message.id:
                return notice
        return None

    def load(self, session: str, seqs: Collection[int]) -> list[Event]:
        """Some of a session's events, oldest first."""
        wanted = set(seqs)
        recent = [event for event in map(self._spine.recent, sorted(wanted)) if event]
        if len(recent) == len(wanted):
            return [event for event in recent if event.session_key == session]
        oldest = min(wanted)
        found = []
        for seq, place, _ in self._places(session):
            if seq in wanted:
                found.append(self._spine.at(place))
            if seq <= oldest:
                break
        return found[::-1]

    def first_with(self, key: str) -> Event | None:
        """The event that was stored under a deduplication key."""
        try:
            bucket = self._bucket(key).read_bytes()
        except FileNotFoundError:
            return None
        end = bucket.find(f" {key}\n".encode())
        if end <= 0:
            return None
        start = bucket.rfind(b"\n", 0, end) + 1
        return self._spine.get(int(bucket[start:end]))

    def known_among(self, keys: Collection[str]) -> set[str]:
        """For a bulk import, which would otherwise read a bucket for every key."""
        known: set[str] = set()
        for bucket, wanted in groupby(sorted(keys), self._bucket):
            stored = bucket.read_bytes() if bucket.exists() else b""
            known.update(key for key in wanted if f" {key}\n".encode() in stored)
        return known

    def retracted(self) -> set[int]:
        """Events that were undone, forgotten or redacted. Nothing may learn from them."""
        if self._retracted is None:
            listed = rows(self._retractions)
            self._retracted = {int(seq) for _, row in listed for seq in row.split()}
        return self._retracted

    def _places(self, session: str) -> Iterator[tuple[int, Place, str]]:
        return map(listed_event, lines_backwards(f"{self._folder(session)}/events"))

    def _bucket(self, key: str) -> Path:
        return self._projections.folder / "seen" / key[:2]

    def _put(self, folder: Path, box: Box, event: Event) -> None:
        mark = f"{folder}/{box}/{event.seq}"
        if is_answer(event) and event.body.in_reply_to:
            answered = seq_of(event.body.in_reply_to[0])
            self._projections.move_mark(f"{folder}/inbox/{answered}", mark)
        else:
            self._projections.mark(mark)
        if box in self._filled:
            self._filled[box].add(folder.name)

    def _project(self, event: Event, place: Place) -> None:
        projections = self._projections
        folder = self._folder(event.session_key)
        body = event.body
        projections.add_row(
            f"{folder}/events", event.seq, f"{place.day} {place.offset} {event.type}"
        )
        for key in body.keys:
            projections.add_row(self._bucket(key), event.seq, key)
        if is_outgoing(event):
            self._put(folder, "outbox", event)
        if isinstance(body, Message) and event.origin == "owner":
            self._owner_wrote[event.session_key] = event.seq
        match body:
            case Message(passive=False):
                self._put(folder, "inbox", event)
            case Reply() | Failed():
                for message in body.in_reply_to:
                    projections.unmark(f"{folder}/inbox/{seq_of(message)}")
            case Delivered():
                for seq in body.events:
                    projections.unmark(f"{folder}/outbox/{seq}")
            case Cleared() | Undone() | Redacted() | MemoryChanged() | MessageEdited() if (
                body.retracts
            ):
                row = " ".join(map(str, body.retracts))
                projections.add_row(self._retractions, event.seq, row)
                self._retracted = None


def listed_event(row: bytes) -> tuple[int, Place, str]:
    """The number, place and type in a row of a session's list of events."""
    seq, day, offset, event_type = row.decode().split()
    return int(seq), Place(day, int(offset)), event_type


def dedup_key(session: str, message_id: str) -> str:
    return hashlib.sha256(f"{session}\n{message_id}".encode(errors="replace")).hexdigest()[:24]
