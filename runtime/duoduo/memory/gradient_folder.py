"""One audience's gradients as files.

Each is one file in its day's folder, until its month is old and is gathered in one file.
"""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from duoduo.memory.gradients import Gradient, Test
from duoduo.pacing import give_way
from duoduo.refusal import Failure
from duoduo.store.changed_files import Stamp, stamp_of
from duoduo.store.kernel_repository import KernelRepository
from duoduo.store.secrets import Mask
from duoduo.store.state_files import decode_state, encode_state, read_state, write_state
from duoduo_base import atomic

RECENT_DAYS = 3
KEPT_APART = 300  # At least this many of the newest gradients have a file each.
MONTH_SUFFIX = ".jsonl"


class _Day(NamedTuple):
    """What a day's folder holds, or a month's file."""

    stamp: Stamp | None
    gradients: list[Gradient]


class _Lookups:
    """Some gradients, in the order of their evidence, and the ways of finding them."""

    def __init__(self, gradients: Iterable[Gradient]) -> None:
        self.by_id: dict[str, Gradient] = {}
        self.places: dict[str, int] = {}
        self.by_event: dict[int, dict[str, Gradient]] = defaultdict(dict)
        self.by_line: dict[str, dict[str, Gradient]] = defaultdict(dict)
        self.by_test: dict[Test, dict[str, Gradient]] = {}
        for gradient in gradients:
            self.add(gradient)

    def add(self, gradient: Gradient) -> None:
        self.places.setdefault(gradient.id, len(self.places))
        for group in self._groups_of(gradient):
            group[gradient.id] = gradient

    def remove(self, gradient: Gradient) -> None:
        for group in self._groups_of(gradient):
            group.pop(gradient.id, None)

    def _groups_of(self, gradient: Gradient) -> list[dict[str, Gradient]]:
        groups = [self.by_id, *(self.by_event[seq] for seq in gradient.seqs)]
        if gradient.line:
            groups.append(self.by_line[gradient.line])
        return groups + [group for test, group in self.by_test.items() if test(gradient)]


class GradientFolder:
    """A day's files are parsed again only when they have changed.

    Older days are looked at only when Git says that anything may have. While the kernel may not be
    written, new gradients go to `waiting_room`.
    """

    def __init__(self, folder: Path, waiting_room: Path, git: KernelRepository) -> None:
        self._folder = folder
        self._waiting_room = waiting_room
        self._git = git
        self._days: dict[str, _Day] = {}
        self._recent: list[str] = []
        self._listed_at: object = None
        self._lookups = _Lookups(())
        self._changes = 0
        self._gathered: set[str] = set()  # Each month is tried once.
        self.damaged: dict[Path, str] = {}

    def all(self) -> Mapping[str, Gradient]:
        """In the order of their evidence. It changes as gradients are added and removed."""
        return self._current().by_id

    def from_events(self, seqs: Iterable[int]) -> list[Gradient]:
        by_event = self._current().by_event
        return self.named({name for seq in seqs for name in by_event.get(seq, ())})

    def testing(self, line_ids: Iterable[str]) -> list[Gradient]:
        by_line = self._current().by_line
        return [each for line_id in line_ids for each in by_line.get(line_id, {}).values()]

    def named(self, ids: Iterable[str]) -> list[Gradient]:
        """In the order of their evidence."""
        lookups = self._current()
        known = [name for name in ids if name in lookups.by_id]
        return [lookups.by_id[name] for name in sorted(known, key=lookups.places.__getitem__)]

    def where(self, test: Test) -> Mapping[str, Gradient]:
        """Each gradient is put to a test once, so give the same function each time."""
        lookups = self._current()
        if test not in lookups.by_test:
            lookups.by_test[test] = {each.id: each for each in lookups.by_id.values() if test(each)}
        return lookups.by_test[test]

    def version(self) -> int:
        self._current()
        return self._changes

    async def load(self, *tests: Test) -> None:
        """Read them all in a thread. Otherwise the first use reads them, and holds up the loop."""

        def read() -> tuple[dict[str, _Day], _Lookups]:
            days = {folder: self._read_day(folder) for folder in _places_in(self._folder)}
            lookups = _Lookups(())
            lookups.by_test = {test: {} for test in tests}
            for gradient in _in_order(days):
                lookups.add(gradient)
            return days, lookups

        if self._listed_at is None:
            days, lookups = await asyncio.to_thread(read)
            if self._listed_at is None:
                self._days = days
                self._lookups = lookups

    def add(self, gradient: Gradient) -> None:
        lookups = self._current()
        path = _path(self._waiting_room if self._git.obstacle() else self._folder, gradient)
        known = self._day(str(path.parent)).gradients
        write_state(path, gradient)
        self._changed(path, [*known, gradient])
        lookups.add(gradient)

    def remove(self, gradient: Gradient) -> None:
        lookups = self._current()
        for path in (_path(self._folder, gradient), _path(self._waiting_room, gradient)):
            if path.exists():
                known = self._day(str(path.parent)).gradients
                atomic.remove(path)
                self._changed(path, [each for each in known if each.id != gradient.id])
        self._remove_row(gradient)
        lookups.remove(gradient)

    def put_back(self, path: Path, content: bytes) -> None:
        """Write a gradient's file as it was elsewhere, or earlier."""
        atomic.write(path, content)
        self._git.note(path)
        self._days[str(path.parent)] = _Day(None, [])  # So that it is read again.
        self._listed_at = ()

    def put_back_rows(self, path: Path, before: bytes, after: bytes) -> None:
        """Bring back what a month's file has lost."""
        for row in set(_rows(before)) - set(_rows(after)):
            gradient = _in_row(row, path)
            if gradient:
                self.put_back(_path(self._folder, gradient), encode_state(gradient).encode())

    def months_to_gather(self) -> list[str]:
        """Those that still have folders, although many gradients are newer. The oldest is first."""
        if len(self.all()) <= KEPT_APART:
            return []
        counts: Counter[str] = Counter()
        with_folders = set()
        for place, day in self._days.items():
            month = _month_of(place)
            counts[month] += len(day.gradients)
            if day.gradients and not place.endswith(MONTH_SUFFIX):
                with_folders.add(month)
        newer = counts.total()
        due = []
        for month in sorted(counts):
            newer -= counts[month]
            if newer >= KEPT_APART and month in with_folders and month not in self._gathered:
                due.append(month)
        return due

    async def gather(self, month: str, mask: Mask) -> None:
        """Move a month's gradients into one file. Every commit rewrites Git's list of all files.

        That file is never added to later, which would get in the way of reverting a forget.
        """
        path = self._folder / f"{month}{MONTH_SUFFIX}"
        days = [day for day in _folders_in(self._folder) if _month_of(day) == month]
        version = self.version()
        apart, content = await asyncio.to_thread(self._as_one_file, days)
        if version != self.version() or self._git.obstacle():
            return
        self._gathered.add(month)
        if not apart or mask.is_in(content):  # Git would not take a file with a secret.
            return
        if not path.exists():
            atomic.write(path, content)
            self._days[str(path)] = _Day(stamp_of(path), apart)
        await self._empty_all(days, path)

    def take_in_waiting(self) -> None:
        for day in _folders_in(self._waiting_room):
            for waiting in list(Path(day).glob("*.json")):
                self.put_back(
                    self._folder / waiting.parent.name / waiting.name, waiting.read_bytes()
                )
                atomic.remove(waiting)

    def _as_one_file(self, days: list[str]) -> tuple[list[Gradient], bytes]:
        found = [each for day in days for each in self._read_day(day).gradients]
        return found, "".join(encode_state(each, one_line=True) for each in found).encode()

    async def _empty_all(self, days: list[str], month: Path) -> None:
        changed = [month]
        for day in days:
            await give_way()
            if self._git.obstacle():  # Git's next look at every file finds what was done.
                return
            changed += self._empty(day, month)
        atomic.sync(self._folder)
        message = f"duoduo: gather the gradients of {month.stem} in one file"
        self._git.commit(message, "duoduo", changed)

    def _empty(self, day: str, month: Path) -> list[Path]:
        """Remove the files of the gradients that the month's file holds exactly, and name them."""
        self._current()
        held = set(self._day(str(month)).gradients)
        gone = [_path(self._folder, each) for each in held & set(self._read_day(day).gradients)]
        for path in gone:
            path.unlink(missing_ok=True)
        if os.listdir(day):
            self._days[day] = self._read_day(day)
        else:
            os.rmdir(day)
            self._days.pop(day, None)
        self._list_days()
        return gone

    def _remove_row(self, gradient: Gradient) -> None:
        path = self._folder / f"{gradient.ts[:7]}{MONTH_SUFFIX}"
        if not path.exists():
            return
        known = self._day(str(path)).gradients
        rows = _rows(path.read_bytes())
        left = [row for row in rows if not _is_row_of(row, gradient, path)]
        if left != rows:
            atomic.write(path, b"".join(row + b"\n" for row in left))
            self._changed(path, [each for each in known if each.id != gradient.id])

    def _changed(self, path: Path, day: list[Gradient]) -> None:
        place = path if path.suffix == MONTH_SUFFIX else path.parent
        self._days[str(place)] = _Day(stamp_of(place), day)
        self._git.note(path)
        self._changes += 1

    def _current(self) -> _Lookups:
        state = (self._git.epoch(), stamp_of(self._folder), stamp_of(self._waiting_room))
        has_moved = any(stamp_of(day) != self._days[day].stamp for day in self._recent)
        if has_moved or state != self._listed_at:
            self._listed_at = state
            self._list_days()
        return self._lookups

    def _list_days(self) -> None:
        stored = _places_in(self._folder)
        waiting = _folders_in(self._waiting_room)
        days = {folder: self._day(folder) for folder in stored + waiting}
        self._recent = stored[-RECENT_DAYS:] + waiting
        if days != self._days:
            self._days = days
            self._lookups = _Lookups(_in_order(days))
            self._changes += 1

    def _day(self, folder: str) -> _Day:
        known = self._days.get(folder)
        return known if known and known.stamp == stamp_of(folder) else self._read_day(folder)

    def _read_day(self, place: str) -> _Day:
        stamp = stamp_of(place)
        if place.endswith(MONTH_SUFFIX):
            return _Day(stamp, self._read_month(Path(place)))
        found = filter(None, map(self._read, Path(place).glob("*.json")))
        return _Day(stamp, sorted(found, key=lambda each: (max(each.seqs), each.ts)))

    def _read_month(self, path: Path) -> list[Gradient]:
        self.damaged.pop(path, None)
        try:
            found = [_in_row(row, path) for row in _rows(path.read_bytes())]
        except OSError:
            found = [None]
        if not all(found):
            advice = "Restore it with Git, or delete that line."
            self.damaged[path] = f"{path} has a line that is not a readable gradient. {advice}"
        return list(filter(None, found))

    def _read(self, path: Path) -> Gradient | None:
        self.damaged.pop(path, None)
        try:
            return read_state(path, Gradient)
        except Failure:
            advice = "Restore it with Git, or delete it."
            self.damaged[path] = f"{path} is not a readable gradient. {advice}"
            return None


def _in_order(days: dict[str, _Day]) -> Iterator[Gradient]:
    for day in days.values():
        yield from day.gradients


def _folders_in(root: Path) -> list[str]:
    """There is one for each day, and pathlib takes several times as long."""
    try:
        with os.scandir(root) as entries:
            return sorted(entry.path for entry in entries if entry.is_dir())
    except FileNotFoundError:
        return []


def _places_in(root: Path) -> list[str]:
    """The months' files and the days' folders. A month comes first, so that its days overrule."""
    months = map(str, root.glob(f"*{MONTH_SUFFIX}"))
    return sorted([*months, *_folders_in(root)], key=lambda each: each.removesuffix(MONTH_SUFFIX))


def _month_of(place: str) -> str:
    return os.path.basename(place)[: len("2026-12")]


def _rows(content: bytes) -> list[bytes]:
    return [row for row in content.split(b"\n") if row.strip()]


def _in_row(row: bytes, path: Path) -> Gradient | None:
    try:
        return decode_state(row, Gradient, path)
    except Failure:
        return None


def _is_row_of(row: bytes, gradient: Gradient, path: Path) -> bool:
    found = _in_row(row, path) if gradient.id.encode() in row else None
    return found is not None and found.id == gradient.id


def _path(root: Path, gradient: Gradient) -> Path:
    return root / gradient.ts[:10] / f"{gradient.id}.json"
