"""Signals: the `.pending` files in a partition's inbox. No signal means no work."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from duoduo.store import files
from duoduo.store.events import OWNER
from duoduo.subconscious.partitions import Partition

MAX_PENDING = 20
MAX_NOTE_CHARS = 8000
_RANK = ("history", "gradients", "over-budget", "note")  # Fresh experience comes before tidying up.


@dataclass(frozen=True)
class Signal:
    name: str
    kind: str
    note: str
    audience: str = OWNER
    events: list[int] = field(default_factory=list)
    items: list[str] = field(default_factory=list)  # Gradients or findings, which an acknowledgement settles.
    pages: list[str] = field(default_factory=list)


class Inbox:
    def __init__(self, partition: Partition) -> None:
        self._folder = partition.folder / "inbox"

    def pending(self) -> list[Signal]:
        found = [self._read(path) for path in sorted(self._folder.glob("*.pending"))]
        return sorted(found, key=lambda signal: _RANK.index(signal.kind) if signal.kind in _RANK else len(_RANK))

    def failed(self) -> list[Path]:
        return sorted(self._folder.glob("*.failed"))

    def covered(self) -> set[str]:
        """The items that some signal here already stands for."""
        return {item for signal in [*self.pending(), *map(self._read, self.failed())] for item in signal.items}

    def room(self) -> int:
        return MAX_PENDING - len(list(self._folder.glob("*.pending")))

    def post(self, signal: Signal) -> None:
        fields = asdict(signal)
        del fields["name"]
        files.write_state(self._folder / f"{signal.name}.pending", fields)

    def acknowledge(self, signal: Signal) -> None:
        files.remove(self._folder / f"{signal.name}.pending")

    def set_aside(self, signal: Signal) -> None:
        (self._folder / f"{signal.name}.pending").rename(self._folder / f"{signal.name}.failed")

    def _read(self, path: Path) -> Signal:
        text = path.read_bytes().decode("utf-8-sig", "replace")
        try:
            fields = json.loads(text)
            files.check_version(fields.pop("v"), path)
            return Signal(path.stem, **fields)
        except (ValueError, TypeError, KeyError, AttributeError):  # The owner can drop in plain text.
            return Signal(path.stem, "note", text[:MAX_NOTE_CHARS].strip())
