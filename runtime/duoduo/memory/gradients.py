"""Text gradients: which way a line should move, and the words that say so. Each is one file."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct

from duoduo.events import Origin, seq_of
from duoduo.refusal import Failure
from duoduo.store.changed_files import Stamp, stamp_of
from duoduo.store.kernel_repository import KernelRepository
from duoduo.store.state_files import read_state, write_state
from duoduo_base import atomic

RECENT_DAYS = 3
Direction = Literal["new", "helped", "missed", "idle", "wrong"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
Basis = Literal[
    "explicit",  # Code found a request in so many words.
    "remembered",  # The model called Remember while the owner was there.
    "proposed",  # A partition's reading.
    "candidate",  # It waits for repetition or the owner's confirmation.
]


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    event: str
    quote: str
    origin: Origin
    speaker: str
    ts: str


class Placement(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What was asked for along with a line's words."""

    project: str = ""  # The page of the project that it belongs to.
    until: str = ""
    replaces: str = ""  # A line's id.


class Gradient(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    ts: str
    audience: str
    direction: Direction
    text: str
    evidence: Annotated[tuple[Evidence, ...], msgspec.Meta(min_length=1)]
    origin: Origin  # The least trusted origin among the evidence.
    basis: Basis
    line: str = ""
    about: str = ""  # Set for a note that belongs in this subject's dossier.
    verbatim: bool = False  # The text is whole sentences of the owner's, not a model's wording.
    unsure: bool = (
        False  # The words may only have been passed on, so repeating them proves nothing.
    )
    placement: Placement = Placement()

    @property
    def seqs(self) -> set[int]:
        return {seq_of(evidence.event) for evidence in self.evidence}

    @property
    def speaker(self) -> str:
        return next(each.speaker for each in self.evidence if each.origin == self.origin)

    @property
    def quotes(self) -> list[str]:
        return [evidence.quote for evidence in self.evidence]

    @property
    def words(self) -> str:
        return " ".join([self.text, *self.quotes])

    @property
    def only_tests(self) -> bool:
        """Whether it speaks of a line's use, and not of what is true."""
        return self.direction in ("helped", "idle")


Test = Callable[[Gradient], bool]


class _Day(NamedTuple):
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


class Gradients:
    """The gradients of one audience. A day's files are parsed again only when they have changed.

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
            days = {folder: self._read_day(folder) for folder in _folders_in(self._folder)}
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
        lookups.remove(gradient)

    def put_back(self, path: Path, content: bytes) -> None:
        """Write a gradient's file as it was elsewhere, or earlier."""
        atomic.write(path, content)
        self._git.note(path)
        self._days[str(path.parent)] = _Day(None, [])  # So that it is read again.
        self._listed_at = ()

    def take_in_waiting(self) -> None:
        for day in _folders_in(self._waiting_room):
            for waiting in list(Path(day).glob("*.json")):
                self.put_back(
                    self._folder / waiting.parent.name / waiting.name, waiting.read_bytes()
                )
                atomic.remove(waiting)

    def _changed(self, path: Path, day: list[Gradient]) -> None:
        self._days[str(path.parent)] = _Day(stamp_of(path.parent), day)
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
        stored = _folders_in(self._folder)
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

    def _read_day(self, folder: str) -> _Day:
        stamp = stamp_of(folder)
        found = filter(None, map(self._read, Path(folder).glob("*.json")))
        return _Day(stamp, sorted(found, key=lambda each: (max(each.seqs), each.ts)))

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


def _path(root: Path, gradient: Gradient) -> Path:
    return root / gradient.ts[:10] / f"{gradient.id}.json"
