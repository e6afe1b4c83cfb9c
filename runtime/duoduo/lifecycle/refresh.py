"""Merging a release's newer defaults into files that the owner edited, one change at a time."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from duoduo.events import AdoptDefault
from duoduo.refusal import Refusal
from duoduo.store import files, kernel
from duoduo.store.store import Store
from duoduo_base import atomic


class Change(Struct, frozen=True):
    """A passage that differs between the default that a file grew from and today's."""

    file: str
    line: int  # Where the passage starts in the older default.
    before: list[str]  # The lines around it, which place an insertion.
    old: list[str]
    new: list[str]

    @property
    def id(self) -> str:
        return (
            "c"
            + hashlib.sha256(
                repr((self.file, self.before, self.old, self.new)).encode()
            ).hexdigest()[:6]
        )

    @property
    def diff(self) -> str:
        marked = [(" ", self.before), ("-", self.old), ("+", self.new)]
        return "\n".join(mark + row for mark, rows in marked for row in rows)

    @property
    def is_contract(self) -> bool:
        """The release applies these by itself."""
        return all(
            re.match(r"contract:|  (version|role|consumes|owns):", row)
            for row in self.old + self.new
        )

    def is_in(self, rows: list[str]) -> bool:
        return bool(self.new) and bool(_places(self.before + self.new, rows))

    def applied_to(self, rows: list[str]) -> list[str] | None:
        """None if the owner has changed this passage too."""
        if not self.before and not self.old:
            return self.new + rows
        for lead in (self.before, []):
            places = _places(lead + self.old, rows)
            if len(places) == 1:
                start = places[0] + len(lead)
                return rows[:start] + self.new + rows[start + len(self.old) :]
        return None


class Refresh:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._home = store.home

    def changes(self) -> Iterator[tuple[Change, bool]]:
        """Each change that the owner has not decided on, and whether it applies cleanly."""
        for name, newest in kernel.shipped().items():
            own = self._home.kernel / name
            if name == kernel.BOARD or not own.exists() or not self._base(name).exists():
                continue
            for change in _between(name, _rows(self._base(name)), _rows(newest)):
                if not change.is_contract:
                    yield change, change.applied_to(_rows(own)) is not None

    def decide(self, decision: AdoptDefault) -> str:
        """Adopt or skip one change. Either way it is not offered again."""
        change = next((each for each, _ in self.changes() if each.id == decision.id), None)
        if change is None:
            return f"{decision.id} is already settled."
        if decision.adopt:
            self._adopt(change)
        base = _rows(self._base(change.file))
        base[change.line : change.line + len(change.old)] = change.new
        atomic.write(self._base(change.file), "\n".join(base))
        return f"{'Adopted' if decision.adopt else 'Skipped'} {change.id} in {change.file}."

    def _adopt(self, change: Change) -> None:
        self._store.git.require_ready()
        path = self._home.kernel / change.file
        if change.is_in(_rows(path)):
            return
        merged = change.applied_to(_rows(path))
        if merged is None:
            cause = f"You changed that passage of {change.file} too. Edit it, then --skip."
            raise Refusal("merge_conflict", cause)
        atomic.write(path, "\n".join(merged))
        self._store.git.commit(f"Adopt a newer default in {change.file}", "owner", {path})

    def _base(self, name: str) -> Path:
        return kernel.base_of(self._home, name)


def _rows(path: Path) -> list[str]:
    return files.read(path).split("\n")


def _places(sought: list[str], rows: list[str]) -> list[int]:
    if not sought:
        return []
    return [start for start in range(len(rows)) if rows[start : start + len(sought)] == sought]


def _between(name: str, base: list[str], newest: list[str]) -> Iterator[Change]:
    import difflib

    matcher = difflib.SequenceMatcher(None, base, newest, autojunk=False)
    for tag, start, end, first, last in matcher.get_opcodes():
        if tag != "equal":
            before = base[max(0, start - 1) : start]
            yield Change(name, start, before, base[start:end], newest[first:last])
