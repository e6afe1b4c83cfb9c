"""What the spine records about memory: each version of each line, and what became of evidence."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct

from duoduo.events import Event, Line, LineOp, MemoryChanged, MemoryForgotten, MemorySeen, is_a
from duoduo.memory import pages
from duoduo.memory.line_index import LineIndex
from duoduo.session_kinds import KERNEL

SESSION = KERNEL.key("memory")
DISMISSED = "dismissed"  # Among `seen`: the candidates that the owner turned down.


class PastLine(Struct, frozen=True):
    """A line that was true once, and was replaced or has ended."""

    line: Line
    ended: str
    seq: int


class Ledger:
    def __init__(self) -> None:
        self.seq = 0  # Of the last event that it has taken in.
        self.live: dict[str, Line] = {}
        self.versions: dict[str, list[Line]] = defaultdict(list)
        self.last_op: dict[str, LineOp] = {}
        self.past: list[PastLine] = []
        # By role: the gradients and findings that its partition has dealt with.
        self.seen: dict[str, set[str]] = defaultdict(set)
        self.woven: set[str] = set()
        self.spent: set[str] = set()  # The gradients that have made a line of a board.
        self.retired_by: dict[str, tuple[str, ...]] = {}
        self.forgotten: dict[str, Event[MemoryForgotten]] = {}  # Reverted ones too.
        self._buried_by: dict[int, set[str]] = defaultdict(set)
        self._index: LineIndex | None = None

    @staticmethod
    def of(events: Iterable[Event]) -> "Ledger":
        ledger = Ledger()
        for event in events:
            ledger.apply(event)
        ledger._index = LineIndex(ledger.live.values())
        return ledger

    @property
    def index(self) -> LineIndex:
        """It is made after a replay, which would otherwise index every line that has gone."""
        self._index = self._index or LineIndex(self.live.values())
        return self._index

    def new_id(self, taken: Container[str] = ()) -> str:
        """Six digits are few enough to repeat by chance, over the years."""
        while True:
            line_id = "b" + os.urandom(3).hex()
            if line_id not in self.last_op and line_id not in taken:
                return line_id

    def is_buried(self, seq: int) -> bool:
        """Whether the owner deleted or reverted the line that this event taught."""
        return bool(self._buried_by.get(seq))

    def every_version(self) -> Iterator[Line]:
        for versions in self.versions.values():
            yield from versions

    def apply(self, event: Event) -> None:
        self.seq = event.seq
        if is_a(event, MemorySeen):
            self.seen[event.body.by].update(event.body.items)
        elif is_a(event, MemoryForgotten):
            self.forgotten[event.body.id] = event
        elif is_a(event, MemoryChanged):
            self._keep_past(event)
            self._note_evidence(event.body)
            self._change(event.body)

    def _keep_past(self, event: Event[MemoryChanged]) -> None:
        before = self.live.get(event.body.line.id)
        if before and event.body.op in (LineOp.REWRITE, LineOp.RETIRE, LineOp.END):
            self.past.append(PastLine(before, event.ts, event.seq))

    def _note_evidence(self, change: MemoryChanged) -> None:
        line = change.line
        self.woven.update(line.gradients, change.because)
        if change.live and pages.is_board(line.page):
            self.spent.update(line.gradients)
        for seq in change.unburies:
            self._buried_by[seq].discard(line.id)
        for seq in change.buries:
            self._buried_by[seq].add(line.id)
        self.retired_by[line.id] = change.because if change.op == LineOp.RETIRE else ()

    def _change(self, change: MemoryChanged) -> None:
        line = change.line
        self.last_op[line.id] = change.op
        if self._index:
            self._index.replace(self.live.get(line.id), line if change.live else None)
        if change.live:
            self.live[line.id] = line
            self.versions[line.id].append(line)
        else:
            self.live.pop(line.id, None)
