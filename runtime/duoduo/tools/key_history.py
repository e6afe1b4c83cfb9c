"""Whether a repository stores a key file: in a commit, a stash, the index or a dropped object.

It is read with libgit2, which runs none of the repository's hooks or settings.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, ObjectType

from duoduo.tools import key_names

MAX_OBJECTS = 200_000
_UNCHECKED = "is too large or too unusual to check for key files"


class _TooLargeError(Exception):
    pass


class History:
    """One Git folder. Only what has changed since the last look is read again."""

    def __init__(self, git: Path) -> None:
        self._git = git
        self._pack_names: list[Path] = []
        self._packed: set[str] = set()
        self._loose: dict[pygit2.Oid, set[str]] = {}
        self._index_times: dict[Path, int] = {}
        self._staged: set[str] = set()
        self._is_too_large = False

    def concern(self) -> str:
        """Why a command may not see it unasked, to follow "its history". Empty if it may."""
        if self._is_too_large:
            return _UNCHECKED
        try:
            names = sorted(self._key_files())
        except _TooLargeError:
            self._is_too_large = True
            return _UNCHECKED
        except (pygit2.GitError, KeyError, OSError, ValueError):
            return _UNCHECKED
        if len(names) > 1:
            return f"holds {names[0]} and other key files"
        return f"holds {names[0]}" if names else ""

    def _key_files(self) -> set[str]:
        if not (self._git / "objects").is_dir():
            return set()
        repository = pygit2.Repository()
        repository.set_odb(pygit2.Odb(str(self._git / "objects")))
        self._read_packs(repository)
        self._read_loose(repository)
        self._read_indexes(repository)
        return self._packed.union(self._staged, *self._loose.values())

    def _read_packs(self, repository: pygit2.Repository) -> None:
        names = sorted(self._git.glob("objects/pack/*.idx"))
        if names != self._pack_names:
            objects = _limited(pygit2.OdbBackendPack(str(self._git / "objects")))
            self._packed = _in_trees(repository, objects)
            self._pack_names = names

    def _read_loose(self, repository: pygit2.Repository) -> None:
        earlier = self._loose
        current = {}
        for each in _limited(pygit2.OdbBackendLoose(str(self._git / "objects"), 0, False)):
            current[each] = earlier[each] if each in earlier else _in_trees(repository, [each])
        self._loose = current

    def _read_indexes(self, repository: pygit2.Repository) -> None:
        paths = [*self._git.glob("index"), *self._git.glob("worktrees/*/index")]
        times = {path: path.stat().st_mtime_ns for path in paths}
        if times == self._index_times:
            return
        entries = (entry for path in paths for entry in pygit2.Index(str(path)))
        files = (entry for entry in entries if entry.mode != FileMode.COMMIT)
        self._staged = _among(repository, {(Path(each.path).name, each.id) for each in files})
        self._index_times = times


def _limited(objects: Iterable[pygit2.Oid]) -> list[pygit2.Oid]:
    found = list(itertools.islice(objects, MAX_OBJECTS + 1))
    if len(found) > MAX_OBJECTS:
        raise _TooLargeError
    return found


def _in_trees(repository: pygit2.Repository, objects: list[pygit2.Oid]) -> set[str]:
    verdicts: dict[bytes, bool] = {}  # Most names stand in thousands of trees.
    candidates = set()
    for each in objects:
        if repository.odb.read_header(each)[0] != ObjectType.TREE:
            continue
        for entry in repository[each].peel(pygit2.Tree):
            name = entry.raw_name or b""
            if name not in verdicts:
                verdicts[name] = key_names.may_hold_keys(name.decode(errors="replace"))
            if verdicts[name] and isinstance(entry, pygit2.Blob):
                candidates.add((name.decode(errors="replace"), entry.id))
    return _among(repository, candidates)


def _among(repository: pygit2.Repository, files: set[tuple[str, pygit2.Oid]]) -> set[str]:
    found = set()
    for name, blob in files:
        if not key_names.may_hold_keys(name) or blob not in repository.odb:
            continue
        is_sure = not key_names.needs_a_look(name)
        if is_sure or key_names.shows_keys(name, repository.odb.read(blob)[1]):
            found.add(name)
    return found
