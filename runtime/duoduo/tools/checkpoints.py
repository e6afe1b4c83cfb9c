"""Checkpoints: a folder's files before the agent changes them, and a record of what it changed.

A path's state is empty for nothing, `folder:MODE`, `HASH:link`, or `HASH:MODE` for a file. A file
that got no copy has `large-…` in place of its hash.
"""

import asyncio
import hashlib
import io
import os
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import quote_from_bytes, unquote_to_bytes

from duoduo.events import WorkspaceChanged
from duoduo.refusal import Refusal
from duoduo.store.store import Store
from duoduo.tools import folder_survey, folders
from duoduo.tools.change_lists import MAX_IN_EVENT, ChangeList, ChangeLists
from duoduo.tools.copies import Copies
from duoduo.tools.folder_survey import Survey, repository_of

FOLDER = "folder"
LINK = "link"
UNCOPIED = "large"
MAX_GUARDED = 50  # With more files than this beyond the limits, any writing command asks.
_RAW_NAME = "bytes:"
Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Unprotected:
    """What a checkpoint of a folder cannot bring back."""

    paths: list[Path]
    can_be_guarded: bool  # There are few enough to make each one read-only.

    def is_named_in(self, command: str) -> bool:
        return any(path.name.removeprefix(".") in command for path in self.paths)

    def in_words(self) -> str:
        if not self.can_be_guarded:
            return "This folder is too large to checkpoint whole, so /undo cannot bring all back."
        names = ", ".join(shown(path) for path in self.paths)
        return f"Too large to checkpoint, so /undo cannot bring back: {names}"


@dataclass
class _Snapshot:
    states: dict[str, str] = field(default_factory=dict)
    heads: dict[str, str] = field(default_factory=dict)  # The commit of each repository.
    is_whole: bool = True


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.copies = Copies(store.home.var / "checkpoints")
        self.lists = ChangeLists(store.home.var / "changes")
        self._hashes: dict[str, tuple[Stamp, str]] = {}  # Of the folder that was seen last.
        self._lock = asyncio.Lock()

    async def unprotected(self, root: Path) -> Unprotected | None:
        return await asyncio.to_thread(self._unprotected, root)

    @asynccontextmanager
    async def around(
        self, session: str, root: Path, *, only: Path | None = None, command: str = ""
    ) -> AsyncIterator[None]:
        """Checkpoint a folder or one file of it, and afterwards record what the block changed."""
        before = await self._snapshot(root, only)
        try:
            yield
        finally:
            after = await self._snapshot(root, only, before)
            changed = await asyncio.to_thread(_compare, before, after, root, command)
            if len(changed.changes) > MAX_IN_EVENT:
                listed = ChangeList(changed.changes, changed.uncertain)
                name = await asyncio.to_thread(self.lists.save, listed)
                changed = WorkspaceChanged({}, commits=changed.commits, listed_in=name)
            if changed.changes or changed.listed_in or changed.commits:
                self._store.door.record(session, changed)

    def state_now(self, key: str, like: str) -> str:
        """In the form of the state `like`. Behind a link to a folder, nothing is there."""
        path = Path(path_of(key))
        try:
            with folders.parent_of(path) as folder:
                status = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
            if like.startswith(UNCOPIED):
                return _uncopied_state(status)
            return self._state(str(path), status, keep=False)
        except (OSError, Refusal):
            return ""

    def _unprotected(self, root: Path) -> Unprotected | None:
        found = self._survey(root, None)
        beyond = found.beyond_limits()
        if found.is_whole and not beyond:
            return None
        paths = [Path(path) for path in sorted({repository_of(path) or path for path in beyond})]
        return Unprotected(paths, found.is_whole and len(paths) <= MAX_GUARDED)

    def _survey(self, root: Path, only: Path | None) -> Survey:
        if only:
            return folder_survey.of_one(only)
        # Elsewhere, a command that could harm a repository's history has been approved.
        home = self._store.home
        is_own = root.is_relative_to(home.workspace)
        return folder_survey.survey(root, with_history=is_own, never=home.env_file)

    async def _snapshot(
        self, root: Path, only: Path | None, earlier: _Snapshot | None = None
    ) -> _Snapshot:
        """Copies are made only for the first of two snapshots."""
        async with self._lock:
            return await asyncio.to_thread(self._take, root, only, earlier)

    def _take(self, root: Path, only: Path | None, earlier: _Snapshot | None) -> _Snapshot:
        found = self._survey(root, only)
        snapshot = _Snapshot(heads=_heads(found.repositories), is_whole=found.is_whole)
        beyond = set(found.beyond_limits())
        for path, status in found.listed.items():
            with suppress(FileNotFoundError, Refusal):
                if _goes_uncopied(path, beyond, earlier):
                    snapshot.states[path] = _uncopied_state(status)
                else:
                    snapshot.states[path] = self._state(path, status, keep=earlier is None)
        if only is None:
            hashes = self._hashes.copy()
            self._hashes = {path: hashes[path] for path in hashes if path in found.listed}
        if self.copies.has_grown:
            self.copies.trim()
        return snapshot

    def _state(self, path: str, status: os.stat_result, keep: bool) -> str:
        mode = f"{stat.S_IMODE(status.st_mode):o}"
        if stat.S_ISDIR(status.st_mode):
            return f"{FOLDER}:{mode}"
        if stat.S_ISLNK(status.st_mode):
            target = io.BytesIO(os.fsencode(os.readlink(path)))
            return f"{self._hash(target, keep)}:{LINK}"
        stamp, known = self._hashes.get(path, (None, ""))  # In one step: /undo has its own thread.
        if stamp != _stamp(status) or (keep and not self.copies.renew(known)):
            with folders.opened(Path(path)) as file:
                known = self._hash(file, keep)
            self._hashes[path] = (_stamp(status), known)
        return f"{known}:{mode}"

    def _hash(self, file: IO[bytes], keep: bool) -> str:
        if keep:
            return self.copies.keep(file)
        digest = hashlib.sha256()
        while piece := file.read(1 << 20):
            digest.update(piece)
        return digest.hexdigest()


def key_of(path: str) -> str:
    """A path as an event can hold it, even if its name is not UTF-8."""
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        return _RAW_NAME + quote_from_bytes(os.fsencode(path))


def path_of(key: str) -> str:
    if key.startswith(_RAW_NAME):
        return os.fsdecode(unquote_to_bytes(key.removeprefix(_RAW_NAME)))
    return key


def shown(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _goes_uncopied(path: str, beyond: set[str], earlier: _Snapshot | None) -> bool:
    """A second snapshot describes a file as the first did, so that the two can be compared."""
    if earlier and path in earlier.states:
        return earlier.states[path].startswith(UNCOPIED)
    return path in beyond


def _uncopied_state(status: os.stat_result) -> str:
    return f"{UNCOPIED}-{status.st_size}-{status.st_mtime_ns}:{stat.S_IMODE(status.st_mode):o}"


def _heads(repositories: list[str]) -> dict[str, str]:
    if not repositories:
        return {}
    import pygit2

    heads = {}
    for path in repositories:
        with suppress(pygit2.GitError, KeyError, ValueError, OSError):
            repository = pygit2.Repository(path, pygit2.enums.RepositoryOpenFlag.NO_SEARCH)
            heads[path] = "" if repository.head_is_unborn else str(repository.head.target)
    return heads


def _compare(before: _Snapshot, after: _Snapshot, root: Path, command: str) -> WorkspaceChanged:
    changes = {}
    uncertain = []
    for path in _differing(before, after):
        changes[key_of(path)] = (before.states.get(path, ""), after.states.get(path, ""))
        if command and not any(name in command for name in Path(path).relative_to(root).parts):
            uncertain.append(key_of(path))
    commits = [
        f"{commit[:8]} in {shown(os.path.dirname(path))}"
        for path, commit in after.heads.items()
        if commit and commit != before.heads.get(path)
    ]
    return WorkspaceChanged(changes, tuple(uncertain), tuple(commits))


def _differing(before: _Snapshot, after: _Snapshot) -> list[str]:
    paths = before.states.keys() | after.states.keys()
    if not (before.is_whole and after.is_whole):  # A path that one side lacks may be unlisted.
        paths = before.states.keys() & after.states.keys()
    # History is brought back only where the repository was destroyed. Otherwise it is Git's.
    destroyed = before.heads.keys() - after.heads.keys()
    differing = [path for path in paths if before.states.get(path) != after.states.get(path)]
    return sorted(path for path in differing if repository_of(path) in ("", *destroyed))
