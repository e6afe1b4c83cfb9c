"""What a folder holds, and how much of that a checkpoint can keep.

Paths are text here. Tens of thousands of Path objects would have the garbage collector stop
every conversation.
"""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

MAX_FILES = 20_000
MAX_BYTES = 300_000_000
MAX_LISTED = 200_000
REBUILDABLE = frozenset({"node_modules", ".venv", "__pycache__"})
Listing = dict[str, os.stat_result]


@dataclass
class Survey:
    listed: Listing = field(default_factory=dict)  # Files, links and folders.
    repositories: list[str] = field(default_factory=list)  # Each `.git` folder.
    is_whole: bool = True  # If not, the folder has more entries than are ever listed.

    def beyond_limits(self) -> list[str]:
        """The files that get no copy. Small ones come first, and a repository's history last."""
        files = [path for path, status in self.listed.items() if stat.S_ISREG(status.st_mode)]
        files.sort(key=lambda path: self.listed[path].st_size)
        files.sort(key=lambda path: bool(repository_of(path)))
        left_out = []
        count = 0
        size = 0
        for path in files:
            fits = count < MAX_FILES and size + self.listed[path].st_size <= MAX_BYTES
            if fits and os.access(path, os.R_OK):
                count += 1
                size += self.listed[path].st_size
            else:
                left_out.append(path)
        return left_out


def survey(root: Path, *, with_history: bool, never: Path) -> Survey:
    """`with_history` also lists what is inside `.git` folders."""
    found = Survey()
    waiting = [str(root)]
    while waiting:
        for path, status in _entries(waiting.pop()).items():
            name = os.path.basename(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            if is_folder and name == ".git":
                found.repositories.append(path)
            skipped = name in REBUILDABLE or (name == ".git" and not with_history)
            if path == str(never) or (is_folder and skipped):
                continue
            found.listed[path] = status
            if is_folder:
                waiting.append(path)
        if len(found.listed) > MAX_LISTED:
            found.is_whole = False
            break
    return found


def of_one(path: Path) -> Survey:
    try:
        return Survey({str(path): path.lstat()})
    except FileNotFoundError:
        return Survey()


def repository_of(path: str) -> str:
    """The nearest `.git` that a path is, or lies in. Empty if there is none."""
    above, found, _ = f"{path}/".rpartition("/.git/")
    return f"{above}/.git" if found else ""


def _entries(folder: str) -> Listing:
    entries = {}
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            with suppress(FileNotFoundError):
                entries[entry.path] = entry.stat(follow_symlinks=False)
    return entries
