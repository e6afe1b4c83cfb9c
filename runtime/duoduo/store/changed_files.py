"""Which of the kernel's files may have changed since the last look, without asking Git.

Git would look at every gradient of every year. This looks at the few other files, and is told of
the gradients that are written.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

Stamp = tuple[int, int, int, int]
SETTLE_NANOSECONDS = 20_000_000  # Two writes this close together may leave the same stamp.


class Version(NamedTuple):
    """A file as it was when a commit was asked for."""

    name: str
    stamp: Stamp | None
    content: bytes | None  # Kept for a page of memory, which may change again before the commit.


def stamp_of(path: Path | str, *, follow_links: bool = False) -> Stamp | None:
    """It changes whenever a file, or a folder's list of names, does. None if nothing is there."""
    try:
        status = os.stat(path, follow_symlinks=follow_links)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(stamp: Stamp | None) -> bool:
    """Whether any further write is sure to change the stamp."""
    return stamp is None or abs(time.time_ns() - stamp[3]) > SETTLE_NANOSECONDS


class ChangedFiles:
    def __init__(self, kernel: Path, is_ignored: Callable[[str], bool]) -> None:
        self._kernel = kernel
        self._is_ignored = is_ignored
        self._stamps: dict[str, Stamp | None] = {}  # None stands for "look again".
        self._folders: dict[str, bool] = {}  # Whether each is looked into.
        self._noted: set[str] = set()
        self._pages: set[Version] = set()  # Those that the last look read.

    def note(self, names: Iterable[str]) -> None:
        self._noted.update(names)

    def distrust(self) -> None:
        """Git no longer holds what it was last given, so every file counts as changed."""
        self._stamps = dict.fromkeys(self._stamps)
        self._folders = {}
        self._pages = set()

    def take(self) -> list[Version]:
        """What is new since the last call."""
        found = dict(self._walk(""))
        names = self._noted | (self._stamps.keys() - found.keys())
        names.update(name for name, stamp in found.items() if stamp != self._stamps.get(name))
        self._stamps = {name: stamp if is_settled(stamp) else None for name, stamp in found.items()}
        versions = [self.version(name) for name in sorted(names)]
        new = [each for each in versions if each.name in self._noted or each not in self._pages]
        self._noted = set()
        self._pages = {each for each in versions if each.content is not None}
        return new

    def version(self, name: str) -> Version:
        path = self._kernel / name
        stamp = stamp_of(path)
        is_page = name.endswith(".md") and "memory" in name.split("/")
        if is_page and path.is_file() and not path.is_symlink():
            return Version(name, stamp, _content_of(path))
        return Version(name, stamp, None)

    def _walk(self, folder: str) -> Iterator[tuple[str, Stamp | None]]:
        try:
            with os.scandir(f"{self._kernel}/{folder}") as listing:
                entries = list(listing)
        except OSError:  # It has just been removed, or is closed to us.
            return
        for entry in entries:
            name = folder + entry.name
            if not entry.is_dir(follow_symlinks=False):
                yield name, stamp_of(entry.path)
            elif self._is_looked_into(name):
                yield from self._walk(f"{name}/")

    def _is_looked_into(self, folder: str) -> bool:
        if folder not in self._folders:
            is_own = folder == ".git" or f"/{folder}".endswith("/memory/gradients")
            is_repository = (self._kernel / folder / ".git").exists()
            self._folders[folder] = not (is_own or is_repository or self._is_ignored(f"{folder}/"))
        return self._folders[folder]


def _content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
