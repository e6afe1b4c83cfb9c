"""Files that follow from the spine: mailboxes and indexes.

An event's fsync is the only commit. These files are written after it without waiting for the disk,
and whatever came after the last checkpoint is replayed at start-up.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from duoduo.events import Event
from duoduo.store import files
from duoduo.store.spine import Place, Spine, lines_backwards
from duoduo.store.state_files import Cursor, StateFile
from duoduo_base import atomic

Projection = Callable[[Event, Place], None]
CHECKPOINT_EVERY = 2000

FLUSH_EVERY = 20_000  # During a replay.


class Projections:
    def __init__(self, spine: Spine, folder: Path) -> None:
        self.spine = spine
        self.folder = folder
        self._projections: list[Projection] = []
        self.checkpoint_file = StateFile(folder / "checkpoint.json", Cursor)
        self._checkpoint = self.checkpoint_file.load_or(Cursor).seq  # Replaying more is harmless.
        self._behind = True
        self._rows: dict[str, list[str]] = {}
        self._dirty: set[str] = set()
        self._rewound: set[str] = set()

    def add(self, projection: Projection) -> None:
        """Call this before the first `catch_up`."""
        self._projections.append(projection)

    def catch_up(self) -> None:
        """Replay the spine from the checkpoint, after a start or after a write here failed."""
        if not self._behind:
            return
        self._rows = {}
        self._rewound = set()
        self._checkpoint = min(self._checkpoint, self.spine.seq)
        for event, place in self.spine.placed_after(self._checkpoint):
            self._project(event, place)
            if event.seq % FLUSH_EVERY == 0:
                self._flush()
        self._flush()
        self._behind = False

    def apply(self, stored: Sequence[tuple[Event, Place]]) -> None:
        try:
            for event, place in stored:
                self._project(event, place)
            self._flush()
            if self.spine.seq - self._checkpoint >= max(CHECKPOINT_EVERY, 25 * len(stored)):
                self.checkpoint()
        except OSError:
            self._behind = True
            raise

    def checkpoint(self) -> None:
        if self._behind or self._checkpoint == self.spine.seq:
            return
        dirty = set(map(Path, self._dirty))
        folders = {parent for path in dirty for parent in path.parents[:3]}
        for path in dirty | folders:
            if path.exists():
                atomic.sync(path)
        self.checkpoint_file.save(Cursor(self.spine.seq))
        self._checkpoint = self.spine.seq
        self._dirty = set()

    def add_row(self, path: Path | str, seq: int, row: str) -> None:
        self._rows.setdefault(str(path), []).append(f"{seq} {row}\n")

    def mark(self, path: Path | str) -> None:
        os.close(self._open(path))
        self._dirty.add(os.path.dirname(path))

    def unmark(self, path: Path | str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        self._dirty.add(os.path.dirname(path))

    def move_mark(self, old: str, new: str) -> None:
        """A file system makes a new file far more slowly than it renames one."""
        try:
            os.rename(old, new)
        except FileNotFoundError:  # The old mark, or the new one's folder, is not there.
            self.mark(new)
            self.unmark(old)
        self._dirty.update(map(os.path.dirname, (old, new)))

    def _project(self, event: Event, place: Place) -> None:
        for projection in self._projections:
            projection(event, place)

    def _flush(self) -> None:
        rows = self._rows
        self._rows = {}
        for path, lines in rows.items():
            if self._behind and path not in self._rewound:
                self._rewind(path)
            with open(self._open(path), "ab") as file:
                file.write("".join(lines).encode())
            self._dirty.add(path)

    def _rewind(self, path: str) -> None:
        """Drop the rows that the replay is about to write again, and any half-written one."""
        self._rewound.add(path)
        excess = 0
        for line in lines_backwards(path):
            seq = line.partition(b" ")[0]
            if line.endswith(b"\n") and seq.isdigit() and int(seq) <= self._checkpoint:
                break
            excess += len(line)
        if excess:
            os.truncate(path, os.path.getsize(path) - excess)

    def _open(self, path: Path | str) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            Path(path).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            return os.open(path, flags, 0o600)


def rows(path: Path) -> Iterator[tuple[int, str]]:
    for line in files.read(path).split("\n")[:-1]:
        seq, _, row = line.partition(" ")
        yield int(seq), row


def marks(folder: Path | str) -> list[int]:
    """The event numbers that have a file in a mailbox, oldest first."""
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdigit())
    except (FileNotFoundError, NotADirectoryError):
        return []
