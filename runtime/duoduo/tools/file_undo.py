"""Bringing back what the agent changed in files, and saying what cannot come back."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from duoduo.events import FileChanges, RestoreFiles, WorkspaceChanged
from duoduo.tools import folders
from duoduo.tools.change_lists import MAX_IN_EVENT, ChangeList, ChangeLists
from duoduo.tools.checkpoints import FOLDER, LINK, Checkpoints, path_of, shown
from duoduo.wording import plural
from duoduo_base import atomic

MAX_NAMED = 10
_UNCERTAIN = " (uncertain: it changed while a command ran, so it may be your own edit)"


@dataclass
class FileUndo:
    """What undoing some exchanges can and cannot do about their files."""

    changes: FileChanges = field(default_factory=dict)  # Those that can be taken back.
    uncertain: set[str] = field(default_factory=set)
    touched_since: list[str] = field(default_factory=list)
    without_copy: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)

    def question(self, lists: ChangeLists) -> str:
        """What is uncertain comes first, since a long list goes on in a file."""
        keys = sorted(_worth_naming(self.changes), key=lambda key: key not in self.uncertain)
        rows = [self._row(key) for key in keys]
        if len(rows) > MAX_IN_EVENT:
            rest = keys[MAX_IN_EVENT:]
            doubtful = len(self.uncertain.intersection(rest))
            more = f"and {len(rest):,} more, {doubtful:,} of them uncertain."
            rows = [*rows[:MAX_IN_EVENT], f"{more} All are listed in {lists.save_rows(rows)}"]
        return "\n".join(["Bring these files back:", *rows])

    def action(self, lists: ChangeLists) -> RestoreFiles:
        if len(self.changes) > MAX_IN_EVENT:
            return RestoreFiles({}, listed_in=lists.save(ChangeList(self.changes)))
        return RestoreFiles(self.changes)

    def sentences(self, approval_id: str) -> list[str]:
        sentences = []
        if self.changes:
            count = plural(len(_worth_naming(self.changes)), "changed file")
            sentences.append(f"To bring back {count}, send `/allow {approval_id}`.")
        if self.touched_since:
            sentences.append(f"Changed since, and left alone: {_names(self.touched_since)}.")
        if self.without_copy:
            sentences.append(
                f"Cannot be brought back, as no copy is kept: {_names(self.without_copy)}."
            )
        sentences += [f"The commit {commit} stays; Git can revert it." for commit in self.commits]
        return sentences

    def _row(self, key: str) -> str:
        verb = "restore" if self.changes[key][0] else "remove"
        doubt = _UNCERTAIN if key in self.uncertain else ""
        return f"{verb} {shown(path_of(key))}{doubt}"


def plan(checkpoints: Checkpoints, records: Iterable[WorkspaceChanged]) -> FileUndo:
    """The records come oldest first."""
    undo = FileUndo()
    merged: FileChanges = {}
    for record in records:
        listed = checkpoints.lists.of(record)
        undo.uncertain.update(listed.uncertain)
        undo.commits += record.commits
        for key, (before, after) in listed.changes.items():
            is_unbroken = key in merged and merged[key][1] == before
            merged[key] = (merged[key][0] if is_unbroken else before, after)
    for key, (before, after) in merged.items():
        if before == after:
            continue
        if checkpoints.state_now(key, like=after) != after:
            if not _is_back(checkpoints, key, before):
                undo.touched_since.append(key)
        elif not _has_copy(checkpoints, before):
            undo.without_copy.append(key)
        else:
            undo.changes[key] = (before, after)
    return undo


def restore(checkpoints: Checkpoints, action: RestoreFiles) -> str:
    """Take back each change whose file is still as the agent left it. A repeat is harmless."""
    changes = action.changes
    if action.listed_in:
        changes = checkpoints.lists.load(action.listed_in).changes
    due = []
    for key in sorted(changes, key=path_of):
        before, after = changes[key]
        if checkpoints.state_now(key, like=after) == after and _has_copy(checkpoints, before):
            due.append(key)
    # What is in the way goes first, from the inside out. Then things return from the outside in.
    for key in reversed(due):
        _clear(Path(path_of(key)), *changes[key])
    for key in due:
        _put_back(checkpoints, Path(path_of(key)), changes[key][0])
    return _report(checkpoints, changes)


def _report(checkpoints: Checkpoints, changes: FileChanges) -> str:
    named = _worth_naming(changes)
    left = [key for key in named if not _is_back(checkpoints, key, changes[key][0])]
    report = f"Restored {len(named) - len(left)} of {len(named)} files."
    return f"{report} Changed since: {_names(left)}" if left else report


def _kind(state: str) -> str:
    if state.startswith(FOLDER):
        return FOLDER
    if state.endswith(LINK):
        return LINK
    return "file" if state else ""


def _has_copy(checkpoints: Checkpoints, state: str) -> bool:
    return _kind(state) in ("", FOLDER) or checkpoints.copies.renew(state.partition(":")[0])


def _is_back(checkpoints: Checkpoints, key: str, before: str) -> bool:
    return checkpoints.state_now(key, like=before) == before


def _clear(path: Path, before: str, after: str) -> None:
    """A file that returns over a file replaces it in one step. A folder goes only if empty."""
    if not after or (_kind(after) == _kind(before) and _kind(before) != LINK):
        return
    with suppress(OSError), folders.parent_of(path) as folder:
        if _kind(after) == FOLDER:
            os.rmdir(path.name, dir_fd=folder)
        else:
            os.unlink(path.name, dir_fd=folder)


def _put_back(checkpoints: Checkpoints, path: Path, state: str) -> None:
    if not state:
        return
    digest, _, mode = state.partition(":")
    content = b"" if digest == FOLDER else checkpoints.copies.read(digest)
    if content is None:
        return
    # The report names whatever did not come back.
    with suppress(OSError), folders.parent_of(path, create=True) as folder:
        if digest == FOLDER:
            with suppress(FileExistsError):
                os.mkdir(path.name, dir_fd=folder)
            _set_folder_mode(folder, path.name, int(mode, 8))
        elif mode == LINK:
            os.symlink(content, path.name, dir_fd=folder)
        else:
            # Thousands of waits for the disk would hold up the spine's. The copy stays anyway.
            atomic.write_in(folder, path.name, content, mode=int(mode, 8), durable=False)


def _set_folder_mode(parent: int, name: str, mode: int) -> None:
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def _worth_naming(changes: FileChanges) -> list[str]:
    """Leave out a folder that only holds other changes, and the inside of a repository."""
    holders = {os.path.dirname(path_of(key)) for key in changes}
    holders.update([str(above) for folder in holders for above in Path(folder).parents])
    named = []
    for key, states in changes.items():
        path = path_of(key)
        only_holds = path in holders and set(map(_kind, states)) <= {"", FOLDER}
        if "/.git/" not in path and (path.endswith("/.git") or not only_holds):
            named.append(key)
    return named


def _names(keys: list[str]) -> str:
    names = ", ".join(shown(path_of(key)) for key in keys[:MAX_NAMED])
    more = len(keys) - MAX_NAMED
    return f"{names} and {more:,} more" if more > 0 else names
