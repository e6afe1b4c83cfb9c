"""The spine: the append-only log, one JSON event a line and one file a day."""

import asyncio
import bisect
import io
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec import Struct, structs

from duoduo import events
from duoduo.clock import Clock
from duoduo.decoding import check_version
from duoduo.events import B, Event, Json, seq_of
from duoduo.refusal import Failure, Refusal
from duoduo_base import atomic

log = logging.getLogger(__name__)
RECENT_EVENTS = 16  # A turn looks at its own message and the last answer again and again.
READ_BYTES = 65_536  # A thread that reads in small steps can keep the event loop from running.


class Place(Struct, frozen=True):
    day: str
    offset: int


class _Patch(NamedTuple):
    place: Place
    line: bytes
    event: Event


Eraser = Callable[[Event, Json], Json]  # It is given an event, and its payload as it is stored.


class Spine:
    """One process writes, under the home's writer lock."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        self.folder = folder
        self.clock = clock
        self.damaged: set[str] = set()
        atomic.make_folder(folder)
        self._days = sorted(path.stem for path in folder.glob("*.jsonl"))
        self._firsts: dict[str, int] = {}
        self._file: int | None = None
        self._size = 0
        self._recent: dict[int, Event] = {}  # The last that were appended, by number.
        self.seq = 0
        while self._days and not self.seq:
            self.seq = self._mend_tail(self._path(self._days[-1]))
            if not self.seq:
                self._path(self._days.pop()).unlink()

    def append(self, drafts: Sequence[Event[B]]) -> list[tuple[Event[B], Place]]:
        """Number the events and return once they are on the disk. On failure none is stored."""
        stored = []
        unaltered = []
        chunk = bytearray()
        try:
            file = self._open_today()
            for seq, draft in enumerate(drafts, self.seq + 1):
                event = self._numbered(draft, seq)
                stored.append((event, Place(self._days[-1], self._size + len(chunk))))
                text = _as_text(event.to_json())
                line = text.encode(errors="replace")  # Half a surrogate pair cannot be stored.
                chunk += line + b"\n"
                if line.decode() == text:
                    unaltered.append(event)
            self._write(file, chunk)
        except OSError as error:
            advice = f"Free some space in {self.folder} and retry."
            raise Failure(
                "storage_failed", f"Nothing was stored: {error.strerror}. {advice}"
            ) from None
        self.seq += len(stored)
        for event in unaltered[-RECENT_EVENTS:]:
            self._keep_recent(event)
        return stored

    def _keep_recent(self, event: Event) -> None:
        self._recent[event.seq] = event
        if len(self._recent) > RECENT_EVENTS:
            del self._recent[next(iter(self._recent))]

    def recent(self, seq: int) -> Event | None:
        """An event that has just been appended, without a look at the disk."""
        return self._recent.get(seq)

    def _numbered(self, draft: Event[B], seq: int) -> Event[B]:
        ts = draft.ts or self.clock.now().isoformat(timespec="milliseconds")
        return structs.replace(draft, seq=seq, id=f"e{seq}-{os.urandom(2).hex()}", ts=ts)

    def _write(self, file: int, chunk: bytearray) -> None:
        try:
            written = 0
            while written < len(chunk):
                written += os.pwrite(file, chunk[written:], self._size + written)
            os.fsync(file)
        except OSError:
            with suppress(OSError):
                os.ftruncate(file, self._size)
            raise
        self._size += len(chunk)

    def at(self, place: Place) -> Event:
        path = self._path(place.day)
        with path.open("rb") as file:
            file.seek(place.offset)
            event = self._decode(file.readline(), place)
        if event is None:
            advice = "Restore it, or /clear this conversation."
            raise Failure("damaged_spine", f"{path} is damaged at byte {place.offset}. {advice}")
        return event

    def get(self, seq: int) -> Event | None:
        if not 0 < seq <= self.seq:
            return None
        event = next(self.after(seq - 1), None)
        return event if event and event.seq == seq else None

    def find(self, event_id: str) -> Event | None:
        event = self.get(seq_of(event_id))
        return event if event and event.id == event_id else None

    def require(self, event_id: str) -> Event:
        event = self.find(event_id)
        if event is None:
            advice = "Use an id exactly as it was shown."
            raise Refusal("unknown_event", f"There is no event {event_id[:40]!r}. {advice}")
        return event

    def after(self, seq: int) -> Iterator[Event]:
        return (event for event, _ in self.placed_after(seq))

    def backwards(self) -> Iterator[Event]:
        for day in reversed(self._days):
            for line in lines_backwards(self._path(day)):
                with suppress(ValueError):  # A forward read names a damaged line.
                    yield events.from_json(json.loads(line))

    def placed_after(self, seq: int) -> Iterator[tuple[Event, Place]]:
        return ((event, place) for event, place, _ in self._lines_after(seq))

    def _lines_after(self, seq: int) -> Iterator[tuple[Event, Place, bytes]]:
        """Events in order. The first is found by bisection, so a long past costs nothing."""
        if seq >= self.seq:
            return
        following = bisect.bisect_right(self._days, seq + 1, key=self._first_seq)
        for day in self._days[max(0, following - 1) :]:
            yield from self._lines_in(day, seq)

    def _lines_in(self, day: str, after: int) -> Iterator[tuple[Event, Place, bytes]]:
        with self._path(day).open("rb", buffering=READ_BYTES) as file:
            offset = self._near(file, day, after) if self._first_seq(day) <= after else 0
            file.seek(offset)
            for line in file:
                place = Place(day, offset)
                offset += len(line)
                if not line.endswith(b"\n") or 0 < _seq_at_start(line) <= after:
                    continue
                event = self._decode(line, place)
                if event and event.seq > after:
                    yield event, place, line

    async def erase(self, since: int, eraser: Eraser) -> list[Event]:
        """The one edit. Threads do all but what is appended meanwhile."""
        end = self.seq
        patches = await asyncio.to_thread(self._patches, since - 1, end, eraser)
        newest = self._days[-1]
        past = [patch for patch in patches if patch.place.day != newest]
        await asyncio.to_thread(self._patch, past)
        await self._patch_growing(newest, patches[len(past) :])
        late = self._patches(end, self.seq, eraser)
        self.close()
        self._patch(late)
        self._recent = {}
        return [patch.event for patch in patches + late]

    async def _patch_growing(self, day: str, patches: list[_Patch]) -> None:
        path = self._path(day)
        draft = self.folder / ".erasing"  # What a crash leaves here goes with the next erasure.
        size = path.stat().st_size
        try:
            if patches:
                await asyncio.to_thread(lambda: atomic.write(draft, _patched(path, patches, size)))
                _append_rest(path, size, draft)
                self.close()
                atomic.move(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def _patches(self, after: int, last: int, eraser: Eraser) -> list[_Patch]:
        """Each changed line is padded to its old length, so that every stored place stays true."""
        patches = []
        for event, place, line in self._lines_after(after):
            if event.seq > last:
                break
            stored = json.loads(line)
            erased = {**stored, "payload": eraser(event, stored["payload"])}
            if erased != stored:
                padded = _as_text(erased).encode(errors="replace").ljust(len(line) - 1)
                assert len(padded) < len(line)
                patches.append(_Patch(place, padded, events.from_json(erased)))
        return patches

    def _patch(self, patches: list[_Patch]) -> None:
        for day, of_the_day in groupby(patches, lambda patch: patch.place.day):
            atomic.write(self._path(day), _patched(self._path(day), of_the_day))

    def problems(self) -> list[str]:
        torn = [
            f"A torn line was set aside in {path}; it was never acknowledged."
            for path in self.folder.glob("*.torn")
        ]
        return torn + sorted(self.damaged)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _path(self, day: str) -> Path:
        return self.folder / f"{day}.jsonl"

    def _open_today(self) -> int:
        # A clock set back keeps writing to the newest file, so file order is always event order.
        day = max([self.clock.today(), *self._days[-1:]])
        if self._file is None or day != self._days[-1]:
            self.close()
            self._file = os.open(self._path(day), os.O_WRONLY | os.O_CREAT, 0o600)
            self._size = os.fstat(self._file).st_size
            if day not in self._days[-1:]:
                self._days.append(day)
            atomic.sync(self.folder)
        return self._file

    def _decode(self, line: bytes, place: Place) -> Event | None:
        try:
            return events.from_json(json.loads(line))
        except ValueError:
            path = self._path(place.day)
            self.damaged.add(f"{path} has a damaged line at byte {place.offset}; readers skip it.")
            return None

    def _first_seq(self, day: str) -> int:
        if day not in self._firsts:
            with self._path(day).open("rb") as file:
                first = self._next_whole(file, day)
            if first is None:
                later = self._days[self._days.index(day) + 1 :]
                return self._first_seq(later[0]) if later else self.seq + 1
            self._firsts[day] = first.seq
        return self._firsts[day]

    def _next_whole(self, file: BinaryIO, day: str) -> Event | None:
        while (line := file.readline()).endswith(b"\n"):
            event = self._decode(line, Place(day, file.tell() - len(line)))
            if event:
                return event
        return None

    def _near(self, file: BinaryIO, day: str, seq: int) -> int:
        """The start of a line shortly before the first event after `seq`."""
        low = 0
        high = file.seek(0, os.SEEK_END)
        while high - low > 2048:
            middle = file.seek((low + high) // 2)
            file.readline()
            line = file.readline()
            if line.endswith(b"\n") and 0 < _seq_at_start(line) <= seq:
                low = file.tell()
            else:
                high = middle
        return low

    def _mend_tail(self, path: Path) -> int:
        """Set aside what a crash left half-written, and return the last whole event's number."""
        seq = 0
        torn = b""
        for line in lines_backwards(path):
            seq = _seq_of_whole(line)
            if seq:
                break
            torn = line + torn
        if torn:
            size = path.stat().st_size - len(torn)
            atomic.write(path.with_name(f"{path.stem}.{size}.torn"), torn)
            os.truncate(path, size)
            log.warning("Set aside a torn last line of %s", path)
        atomic.sync(path)
        return seq


def _patched(path: Path, patches: Iterable[_Patch], size: int = -1) -> bytes:
    with path.open("rb") as file:
        content = bytearray(file.read(size))
    for patch in patches:
        content[patch.place.offset : patch.place.offset + len(patch.line)] = patch.line
    return bytes(content)


def _append_rest(source: Path, start: int, target: Path) -> None:
    with source.open("rb") as old, target.open("ab") as new:
        old.seek(start)
        new.write(old.read())


def _as_text(event: Json) -> str:
    return json.dumps(event, ensure_ascii=False, separators=(",", ":"))


def _seq_at_start(line: bytes) -> int:
    """The number of the event on a line, without reading its payload. 0 if it is not there."""
    found = re.match(rb'\{"v": ?\d+, ?"seq": ?(\d{1,18}),', line)
    return int(found[1]) if found else 0


def _seq_of_whole(line: bytes) -> int:
    """The number of the event on a line, whatever its payload holds. 0 if the line is torn."""
    if not line.endswith(b"\n"):
        return 0
    try:
        envelope = msgspec.convert(json.loads(line), events.Envelope)
    except ValueError:
        return 0
    check_version(envelope.v, "The spine")
    return envelope.seq


def lines_backwards(path: Path | str) -> Iterator[bytes]:
    """A file's lines from last to first, reading little more than is asked for."""
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        size = 2048
        while end:
            start = file.seek(max(0, end - size))
            lines = io.BytesIO(file.read(end - start)).readlines()
            whole = lines[1:] if start else lines
            yield from reversed(whole)
            end = start + len(lines[0]) if start and lines else start
            if size < 256_000 or not whole:
                size *= 2
