"""How much each line is used, counted in days on which someone worked with duoduo."""

import asyncio
import os
import sys
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from duoduo.events import Event, Input, Line, Message, ToolResult
from duoduo.memory import pages
from duoduo.memory.memory_pages import MemoryPages
from duoduo.store.changed_files import Stamp, is_settled, stamp_of
from duoduo.store.spine import Place

SPARKLINE_DAYS = 14
Days = list[str]  # In order, with one entry for each use.
Uses = dict[str, list[Days]]  # By `recalls`, `reads`, `helped` or `missed`.


class LineUse(Struct, frozen=True):
    id: str
    reads: int
    recalls: int
    helped: int
    missed: int
    worked_days: int  # Since it was said.
    idle_days: int
    by_day: list[int]  # Its uses on each of the last days of work.


class _UsesFile:
    """The rows of the file of uses. It only grows, so each is read once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        # By a line's id or a page's key, and then by kind.
        self.days: dict[str, dict[str, Days]] = defaultdict(lambda: defaultdict(list))

    def read_on(self) -> "_UsesFile":
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.size)
            for row in file:
                if row.endswith(b"\n"):
                    _, day, kind, name = row[:-1].decode().split(" ", 3)
                    insort(self.days[name][kind], sys.intern(day))
                    self.size += len(row)
        return self


class Activation:
    def __init__(self, memory_pages: MemoryPages) -> None:
        self._memory_pages = memory_pages
        self._projections = memory_pages.store.projections
        self._uses = _UsesFile(self._projections.folder / "activation")
        self._worked = self._projections.folder / "worked"
        self._listed: tuple[Stamp | None, Days] = (None, [])
        self._marked = ""
        self._projections.add(self._project)

    async def load(self) -> None:
        """Read the uses in a thread. Otherwise the first report does, and holds up the loop."""
        if not self._uses.size:
            self._uses = await asyncio.to_thread(_UsesFile(self._uses.path).read_on)

    def worked_days(self) -> Days:
        """A day that has not come yet was marked while the clock was wrong."""
        stamp = stamp_of(self._worked)
        if stamp != self._listed[0]:
            trusted = stamp if is_settled(stamp) else None
            self._listed = (trusted, sorted(os.listdir(self._worked)) if stamp else [])
        marked = self._listed[1]
        return marked[: bisect_right(marked, self._today())]

    def idle_days(self, lines: Sequence[Line]) -> dict[str, int]:
        """By line: the days of work since it was last used."""
        worked = self.worked_days()
        today = self._today()
        uses = self._uses_of(lines)
        return {line.id: _idle_days(line, uses[line.id], worked, today) for line in lines}

    def report(self, lines: Sequence[Line]) -> list[LineUse]:
        worked = self.worked_days()
        uses = self._uses_of(lines)
        return [_summed(line, uses[line.id], worked, self._today()) for line in lines]

    def _today(self) -> str:
        return self._memory_pages.store.clock.today()

    def _uses_of(self, lines: Sequence[Line]) -> dict[str, Uses]:
        days = self._uses.read_on().days
        found: dict[str, Uses] = defaultdict(lambda: defaultdict(list))
        for line in lines:
            linked = {*pages.links(line.text), line.page} - {pages.BOARD}
            for name in [line.id, *(page_key(line.audience, page) for page in linked)]:
                for kind, used in days.get(name, {}).items():
                    found[line.id][kind].append(used)
        for audience in {line.audience for line in lines}:
            for each in self._memory_pages.gradients(audience).testing(line.id for line in lines):
                if each.direction in ("helped", "missed"):
                    found[each.line][each.direction].append([each.evidence[0].ts[:10]])
        return found

    def _project(self, event: Event, place: Place) -> None:
        if self._memory_pages.store.kinds.of(event.session_key).tends_memory:
            return
        match event.body:
            case Message(passive=False) if event.origin in ("owner", "guest"):
                day = event.ts[:10]
                if day != self._marked:
                    self._projections.mark(self._worked / day)
                    self._marked = day
            case Input(recalls=recalls):
                self._add_uses(event, "recalls", recalls)
            case ToolResult(facts=facts):
                self._add_uses(event, "recalls", facts.recalls)
                self._add_uses(event, "reads", facts.reads)

    def _add_uses(self, event: Event, kind: str, names: Sequence[str]) -> None:
        for name in names:
            row = f"{event.ts[:10]} {kind} {' '.join(name.split())}"
            self._projections.add_row(self._uses.path, event.seq, row)


def page_key(audience: str, page: str) -> str:
    return " ".join(f"{audience}/{page}".split())


def _idle_days(line: Line, uses: Uses, worked: Days, today: str) -> int:
    last_used = line.ts[:10]
    for days in (days for of_kind in uses.values() for days in of_kind):
        so_far = bisect_right(days, today)
        if so_far:
            last_used = max(last_used, days[so_far - 1])
    return len(worked) - bisect_right(worked, last_used)


def _summed(line: Line, uses: Uses, worked: Days, today: str) -> LineUse:
    def so_far(kind: str) -> int:
        return sum(bisect_right(days, today) for days in uses.get(kind, ()))

    def on(day: str) -> int:
        every = [days for of_kind in uses.values() for days in of_kind]
        return sum(bisect_right(days, day) - bisect_left(days, day) for days in every)

    return LineUse(
        id=line.id,
        reads=so_far("reads"),
        recalls=so_far("recalls"),
        helped=so_far("helped"),
        missed=so_far("missed"),
        worked_days=len(worked) - bisect_left(worked, line.ts[:10]),
        idle_days=_idle_days(line, uses, worked, today),
        by_day=[on(day) for day in worked[-SPARKLINE_DAYS:]],
    )
