"""One audience's pages as files, which are read again only when they have changed."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from duoduo.memory import edited_files, pages
from duoduo.memory.pages import Page
from duoduo.store.changed_files import Stamp, is_settled, stamp_of

_PLACES = ("", "entities/", "topics/", "projects/")


class PageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # What each page held when it last said the same as the ledger. None if that is not known.
        self.agreed: dict[str, bytes] | None = None
        self._read: dict[str, tuple[Stamp | None, bytes]] = {}

    def names(self) -> list[str]:
        found = []
        for place in _PLACES:
            with suppress(FileNotFoundError, NotADirectoryError):
                listed = os.listdir(f"{self.path}/{place}")
                found += [place + name for name in listed if _is_page(name)]
        return sorted(found)

    def content(self, name: str) -> bytes:
        stamp = stamp_of(f"{self.path}/{name}", follow_links=True)
        known = self._read.get(name)
        if known and stamp and known[0] == stamp:
            return known[1]
        is_trusted = is_settled(stamp)
        content = edited_files.read(self.path / name)
        self._read[name] = (stamp if is_trusted else None, content)
        return content

    def contents(self) -> dict[str, bytes]:
        return {name: self.content(name) for name in self.names()}

    def edit(self, name: str, change: Callable[[Page], object]) -> None:
        """Make a change that the ledger has already."""
        edit = pages.edit(self.path / name, change)
        is_agreed = self.agreed is not None and self.agreed.get(name, b"") == edit.before
        if self.agreed is not None and is_agreed and edit.after != edit.before:
            self.agreed[name] = edit.after


def _is_page(name: str) -> bool:
    return name.endswith(".md") and not name.startswith(".")
