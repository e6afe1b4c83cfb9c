"""One session's folder, in use or archived, read with no shared state, and so from any thread."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from duoduo.events import Event, Payload
from duoduo.store.mailboxes import Box, listed_event
from duoduo.store.projections import marks
from duoduo.store.session_registry import Session
from duoduo.store.spine import Place, lines_backwards
from duoduo.store.state_files import read_state
from duoduo.store.store import Store

IN_USE = "sessions"
ARCHIVED = "archive"


class Row(NamedTuple):
    seq: int
    place: Place
    type: str


class SessionFolder:
    def __init__(self, store: Store, path: Path) -> None:
        self.path = path
        self._spine = store.spine

    @classmethod
    def of(cls, store: Store, key: str) -> "SessionFolder":
        in_use = store.home.session(key)
        archived = store.home.var / ARCHIVED / in_use.name
        return cls(store, archived if archived.exists() else in_use)

    @property
    def is_archived(self) -> bool:
        return self.path.parent.name == ARCHIVED

    def state(self) -> Session | None:
        return read_state(self.path / "state.json", Session)

    def state_changed(self) -> int:
        try:
            return (self.path / "state.json").stat().st_mtime_ns
        except FileNotFoundError:
            return 0

    def waiting(self, box: Box) -> list[int]:
        return marks(self.path / box)

    def rows(self, *kinds: type[Payload]) -> Iterator[Row]:
        """Where its events are, of these kinds if any, from the newest."""
        return _rows_of(lines_backwards(self.path / "events"), kinds)

    def event(self, row: Row) -> Event:
        return self._spine.at(row.place)

    def newest_first(self, *kinds: type[Payload]) -> Iterator[Event]:
        return map(self.event, self.rows(*kinds))

    def oldest_first(self, *kinds: type[Payload]) -> Iterator[Event]:
        with suppress(FileNotFoundError), (self.path / "events").open("rb") as lines:
            yield from map(self.event, _rows_of(lines, kinds))


def _rows_of(lines: Iterator[bytes], kinds: tuple[type[Payload], ...]) -> Iterator[Row]:
    endings = tuple(f" {kind.TYPE}\n".encode() for kind in kinds) or b"\n"
    return (Row(*listed_event(line)) for line in lines if line.endswith(endings))
