"""What the spine records about memory: every version of every line, and which evidence is spent or buried."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from duoduo.store.events import Event, Origin

SESSION = "kernel:memory"
CHANGED = "memory.changed"
SETTLED = "memory.settled"
Standing = Literal["stated", "inferred", "claimed"]


@dataclass(frozen=True)
class Line:
    id: str
    audience: str
    page: str
    text: str
    standing: Standing
    origin: Origin
    speaker: str
    gradients: tuple[str, ...]  # Empty for a line that the owner typed.
    ruled: int  # The place on the spine of its newest evidence. Only later evidence can overrule it.
    ts: str


class Ledger:
    def __init__(self) -> None:
        self.live: dict[str, Line] = {}
        self.versions: dict[str, list[Line]] = defaultdict(list)
        self.settled: dict[str, set[str]] = defaultdict(set)  # By partition: the gradients and findings it has seen.
        self.woven: set[str] = set()
        self.retired_by: dict[str, list[str]] = {}
        self._graves: dict[str, set[int]] = defaultdict(set)

    def buried(self) -> set[int]:
        """Events whose lines the owner deleted or reverted. They cannot teach again."""
        return set().union(*self._graves.values())

    def apply(self, event: Event) -> None:
        payload = event.payload
        if event.type == SETTLED:
            self.settled[payload["by"]].update(payload["items"])
        elif event.type == CHANGED:
            line = line_of(event)
            self.woven.update(line.gradients, payload.get("because", ()))
            self._graves[line.id].difference_update(payload.get("unburies", ()))
            self._graves[line.id].update(payload.get("buries", ()))
            self.retired_by[line.id] = payload["because"] if payload["op"] == "retire" else []
            if payload["live"]:
                self.live[line.id] = line
                self.versions[line.id].append(line)
            else:
                self.live.pop(line.id, None)


def line_of(event: Event) -> Line:
    fields = event.payload["line"]
    return Line(**fields | {"gradients": tuple(fields["gradients"])})
