"""Each session's inbox, outbox and list of events, and the lookups that span sessions. All follow from the spine."""

import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

from duoduo.home import Home
from duoduo.store import events
from duoduo.store.events import Event, seq_of
from duoduo.store.journal import Journal, marks, rows
from duoduo.store.spine import Place, lines_backwards


class Mailboxes:
    def __init__(self, home: Home, journal: Journal) -> None:
        self._folder = functools.lru_cache(maxsize=512)(home.session)
        self._journal = journal
        self._spine = journal.spine
        self._retractions = journal.folder / "retracted"
        self._retracted: set[int] | None = None
        journal.projections.append(self._project)

    def inbox(self, session: str) -> list[Event]:
        """Messages that have no answer yet, oldest first."""
        return self._load(session, marks(self._folder(session) / "inbox"))

    def outbox(self, session: str) -> list[Event]:
        """Replies and notices that no reader has acknowledged, oldest first."""
        return self._load(session, marks(self._folder(session) / "outbox"))

    def count(self, session: str, box: str) -> int:
        return len(marks(self._folder(session) / box))

    def holds(self, session: str, box: str, seq: int) -> bool:
        return (self._folder(session) / box / str(seq)).exists()

    def backwards(self, session: str, *types: str) -> Iterator[Event]:
        """A session's events from newest to oldest, of the given types if any."""
        return (self._spine.at(place) for _, place, kind in self._places(session) if not types or kind in types)

    def since(self, session: str, after: int) -> Iterator[Event]:
        """A session's events after a point, oldest first."""
        places = []
        for seq, place, _ in self._places(session):
            if seq <= after:
                break
            places.append(place)
        return (self._spine.at(place) for place in reversed(places))

    def first_with(self, key: str) -> Event | None:
        """The event that was stored under a deduplication key."""
        try:
            bucket = self._bucket(key).read_bytes()
        except FileNotFoundError:
            return None
        end = bucket.find(f" {key}\n".encode())
        return self._spine.get(int(bucket[bucket.rfind(b"\n", 0, end) + 1 : end])) if end > 0 else None

    def all_keys(self) -> set[str]:
        """For a bulk import, which would otherwise read a bucket for every line."""
        return {key for bucket in self._journal.folder.glob("seen/*") for _, key in rows(bucket)}

    def retracted(self) -> set[int]:
        """Events that were undone, forgotten or redacted. Nothing may learn from them or show them as memory."""
        if self._retracted is None:
            self._retracted = {int(seq) for _, row in rows(self._retractions) for seq in row.split()}
        return self._retracted

    def _places(self, session: str) -> Iterator[tuple[int, Place, str]]:
        for line in lines_backwards(self._folder(session) / "events"):
            seq, day, offset, kind = line.decode().split()
            yield int(seq), Place(day, int(offset)), kind

    def _load(self, session: str, wanted: list[int]) -> list[Event]:
        found, missing = [], set(wanted)
        for seq, place, _ in self._places(session) if wanted else ():
            if seq in missing:
                found.append(self._spine.at(place))
            if seq <= wanted[0]:
                break
        return found[::-1]

    def _bucket(self, key: str) -> Path:
        return self._journal.folder / "seen" / key[:2]

    def _project(self, event: Event, place: Place) -> None:
        journal, folder, payload = self._journal, self._folder(event.session_key), event.payload
        journal.add_row(folder / "events", event.seq, f"{place.day} {place.offset} {event.type}")
        for key in payload.get("keys", ()):
            journal.add_row(self._bucket(key), event.seq, key)
        if event.type == events.MESSAGE and not payload.get("passive"):
            journal.mark(folder / "inbox" / str(event.seq))
        if event.type in events.OUTGOING and not payload.get("silent"):
            journal.mark(folder / "outbox" / str(event.seq))
        if event.type in events.ANSWERS:
            for message in payload["in_reply_to"]:
                journal.unmark(folder / "inbox" / str(seq_of(message)))
        if event.type == events.DELIVERED:
            for seq in payload["events"]:
                journal.unmark(folder / "outbox" / str(seq))
        if retracts := payload.get("retracts"):
            journal.add_row(self._retractions, event.seq, " ".join(map(str, retracts)))
            self._retracted = None


def dedup_key(session: str, message_id: str) -> str:
    return hashlib.sha256(f"{session}\n{message_id}".encode(errors="replace")).hexdigest()[:24]
