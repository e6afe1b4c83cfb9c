"""Writing to the kernel's Git repository. One thread does all of it, one commit after another."""

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import DiffOption, FileMode, RepositoryOpenFlag

from duoduo.refusal import Failure
from duoduo.store.changed_files import Version, stamp_of
from duoduo.store.secrets import Mask
from duoduo_base import atomic

LONG_PAGE = 32_000  # In bytes. Compressing a longer one would take much of its commit's time.
Entries = dict[str, pygit2.IndexEntry | None]  # By path. None for a file that is gone.


class Wanted(NamedTuple):
    """A commit to make."""

    versions: Sequence[Version]
    message: str
    author: str
    time: int
    mask: Mask


def open_repository(kernel: Path) -> pygit2.Repository:
    """Each thread needs one of its own."""
    # Git objects are written to survive a power cut, like everything else.
    pygit2.settings.enable_fsync_gitdir(True)
    if not (kernel / ".git").exists():
        pygit2.init_repository(kernel, initial_head="main")
    return pygit2.Repository(str(kernel), RepositoryOpenFlag.NO_SEARCH)


def head_of(repository: pygit2.Repository) -> pygit2.Commit | None:
    return None if repository.head_is_unborn else repository.head.peel(pygit2.Commit)


class GitWriter:
    """The repository stays open, since reading its index takes longer each year."""

    def __init__(self, kernel: Path, held_back: set[Path]) -> None:
        self._kernel = kernel
        self._git = kernel / ".git"
        self._held_back = held_back
        self._writing = self._git / "duoduo-writing"
        self._repository: pygit2.Repository | None = None

    def close(self) -> None:
        """What is open may be out of date, as after the owner has run Git."""
        self._repository = None

    def commit(self, wanted: Wanted) -> None:
        with self._opened() as repository:
            # Named now: a commit on a HEAD that is detached meanwhile would be left behind.
            branch = repository.references["HEAD"].target
            if not isinstance(branch, str) or repository.index.conflicts is not None:
                raise Failure("git_busy", f"Git in {self._kernel} is busy. The next tick retries.")
            head = head_of(repository)
            changes = self._stage(repository, head, wanted.versions, wanted.mask)
            if changes:
                self._write(repository, branch, head, changes, wanted)

    def would_commit(self, versions: Sequence[Version], mask: Mask) -> list[str]:
        """The names of those that differ from the last commit."""
        with self._opened() as repository:
            changes = self._stage(repository, head_of(repository), versions, mask)
            if changes:
                repository.index.read(force=True)
            return list(changes)

    def uncommitted(self) -> set[str]:
        """Git's own look at every file."""
        with self._opened() as repository:
            everything = DiffOption.INCLUDE_UNTRACKED | DiffOption.RECURSE_UNTRACKED_DIRS
            differences = [repository.index.diff_to_workdir(everything)]
            head = head_of(repository)
            if head:
                differences.append(repository.index.diff_to_tree(head.tree))
            return {delta.new_file.path for each in differences for delta in each.deltas}

    @contextmanager
    def _opened(self) -> Iterator[pygit2.Repository]:
        try:
            self._clear_own_locks()
            if self._repository is None:
                self._repository = open_repository(self._kernel)
            self._repository.index.read(force=False)
            yield self._repository
        except (pygit2.GitError, OSError, KeyError, ValueError) as error:
            self.close()
            cause = f"Could not commit in {self._kernel}: {error}. The next tick retries."
            raise Failure("git_failed", cause) from None

    def _stage(
        self,
        repository: pygit2.Repository,
        head: pygit2.Commit | None,
        versions: Sequence[Version],
        mask: Mask,
    ) -> Entries:
        """Put these in the open index, and return those that the last commit has otherwise."""
        tree = head.tree if head else None
        changes: Entries = {}
        for version in versions:
            name = version.name
            is_ignored = name not in repository.index and repository.path_is_ignored(name)
            if is_ignored or self._holds_secret(version, mask):
                continue
            entry = self._add(repository, version)
            if _identity(entry) != _identity_in(tree, name):
                changes[name] = entry
        return changes

    def _holds_secret(self, version: Version, mask: Mask) -> bool:
        path = self._kernel / version.name
        content = version.content
        if content is None:
            content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
        if mask.is_in(content):
            self._held_back.add(path)
            return True
        return False

    def _add(self, repository: pygit2.Repository, version: Version) -> pygit2.IndexEntry | None:
        index = repository.index
        name = version.name
        path = self._kernel / name
        content = version.content
        if content is not None and (len(content) > LONG_PAGE or stamp_of(path) != version.stamp):
            index.add(pygit2.IndexEntry(name, self._store_plainly(content), FileMode.BLOB))
        elif path.is_file() or os.path.islink(path):
            index.add(name)
        else:
            if name in index:
                index.remove(name)
            return None
        entry: pygit2.IndexEntry = index[name]
        return entry

    def _store_plainly(self, content: bytes) -> pygit2.Oid:
        """A loose object that is not compressed, which libgit2 cannot write. Packing shrinks it."""
        stored = b"blob %d\0%s" % (len(content), content)
        digest = hashlib.sha1(stored, usedforsecurity=False).hexdigest()
        path = self._git / "objects" / digest[:2] / digest[2:]
        atomic.write(path, zlib.compress(stored, level=0))
        return pygit2.Oid(hex=digest)

    def _write(
        self,
        repository: pygit2.Repository,
        branch: str,
        head: pygit2.Commit | None,
        changes: Entries,
        wanted: Wanted,
    ) -> None:
        tree = _changed_tree(repository, head.tree if head else None, changes).write()
        signature = pygit2.Signature(wanted.author, "duoduo@localhost", wanted.time, 0)
        parents = [head.id] if head else []
        message = wanted.mask(wanted.message)
        self._writing.touch()
        try:
            repository.index.write()
            repository.create_commit(branch, signature, signature, message, tree, parents)
        finally:
            self._writing.unlink(missing_ok=True)

    def _clear_own_locks(self) -> None:
        """A kill in mid-commit leaves locks that block Git. The marker shows that they are ours."""
        if self._writing.exists():
            for lock in [self._git / "index.lock", *self._git.glob("refs/heads/*.lock")]:
                lock.unlink(missing_ok=True)
            self._writing.unlink()


def _identity(entry: pygit2.IndexEntry | None) -> tuple[pygit2.Oid, int] | None:
    return (entry.id, entry.mode) if entry else None


def _identity_in(tree: pygit2.Tree | None, name: str) -> tuple[pygit2.Oid, int] | None:
    if tree is None:
        return None
    try:
        stored = tree[name]
    except KeyError:
        return None
    return None if isinstance(stored, pygit2.Tree) else (stored.id, stored.filemode)


def _changed_tree(
    repository: pygit2.Repository, tree: pygit2.Tree | None, changes: Entries
) -> pygit2.TreeBuilder:
    """Only the folders above the changes are read and written."""
    builder = repository.TreeBuilder() if tree is None else repository.TreeBuilder(tree)
    below: dict[str, Entries] = defaultdict(dict)
    for path, entry in changes.items():
        name, slash, rest = path.partition("/")
        if slash:
            below[name][rest] = entry
        elif entry:
            builder.insert(name, entry.id, entry.mode)
        else:
            builder.remove(name)
    for name, inner in below.items():
        old = builder.get(name)
        was_folder = isinstance(old, pygit2.Tree)
        folder = _changed_tree(repository, old if isinstance(old, pygit2.Tree) else None, inner)
        if len(folder):
            builder.insert(name, folder.write(), FileMode.TREE)
        elif was_folder:
            builder.remove(name)
    return builder
