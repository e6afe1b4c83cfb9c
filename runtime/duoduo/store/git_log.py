"""Reading the kernel's history. It opens the repository for itself, so it suits any thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pygit2

from duoduo.refusal import Refusal
from duoduo.store.git_writer import head_of, open_repository


@dataclass(frozen=True)
class Commit:
    id: str
    ts: str
    author: str
    message: str
    diff: str = ""

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class FileChange:
    """Each side is empty where there was no file."""

    before: bytes
    after: bytes


class GitLog:
    def __init__(self, kernel: Path) -> None:
        self._kernel = kernel
        self._repository = open_repository(kernel)

    def commits(self, under: str = "", *mentioning: str) -> Iterator[Commit]:
        """Newest first, those whose changes lie under a path and contain one of some texts."""

        def is_wanted(patch: str) -> bool:
            return not mentioning or any(text in patch for text in mentioning)

        for commit in self._walk():
            diff = "".join(filter(is_wanted, _patches(commit, under)))
            if diff:
                yield _described(commit, diff)

    def commit(self, commit_id: str) -> Commit:
        return _described(self._repository[commit_id].peel(pygit2.Commit), "")

    def head(self) -> str:
        head = head_of(self._repository)
        return str(head.id) if head else ""

    def leads_to(self, commit_id: str, head: str) -> bool:
        """False once the history has been rewritten or reset past that commit."""
        if commit_id not in self._repository:
            return False
        return commit_id == head or self._repository.descendant_of(head, commit_id)

    def between(self, after: str, head: str) -> list[str]:
        """Oldest first. With no `after`, from the start."""
        walker = self._repository.walk(head, pygit2.enums.SortMode.NONE)
        if after:
            walker.hide(after)
        return [str(commit.id) for commit in walker][::-1]

    def changed_pages(self, commit_id: str) -> Iterator[FileChange]:
        """The Markdown files that a commit changed."""
        commit = self._repository[commit_id].peel(pygit2.Commit)
        return _changed_pages(commit.parents[0].tree if commit.parents else None, commit.tree)

    def versions(self, path: Path) -> Iterator[bytes]:
        """A file's committed contents, newest first."""
        name = str(path.relative_to(self._kernel))
        last = None
        for commit in self._walk():
            if name not in commit.tree:
                return
            blob = commit.tree[name]
            if blob.id != last:
                last = blob.id
                yield blob.read_raw()

    def changes_in(self, commit_id: str) -> dict[Path, FileChange]:
        commit = self._find(commit_id)
        before = commit.parents[0].tree
        changes = {}
        for delta in before.diff_to_tree(commit.tree).deltas:
            name = delta.new_file.path
            change = FileChange(_content(before, name), _content(commit.tree, name))
            changes[self._kernel / name] = change
        return changes

    def _find(self, commit_id: str) -> pygit2.Commit:
        for commit in self._walk():
            if len(commit_id) >= 6 and str(commit.id).startswith(commit_id) and commit.parents:
                return commit
        cause = f"There is no change {commit_id[:40]!r}. `duoduo memory log` lists them."
        raise Refusal("unknown_commit", cause)

    def _walk(self) -> Iterator[pygit2.Commit]:
        """Any sorting would read the whole history before it gave the first commit."""
        head = head_of(self._repository)
        if head:
            yield from self._repository.walk(head.id, pygit2.enums.SortMode.NONE)


def _described(commit: pygit2.Commit, diff: str) -> Commit:
    ts = datetime.fromtimestamp(commit.commit_time, UTC).isoformat()
    return Commit(str(commit.id), ts, commit.author.name, commit.message, diff)


def _changed_pages(before: pygit2.Tree | None, after: pygit2.Tree | None) -> Iterator[FileChange]:
    old = {entry.name: entry for entry in before or ()}
    new = {entry.name: entry for entry in after or ()}
    for name in old.keys() | new.keys():
        one = old.get(name)
        other = new.get(name)
        is_same = one is not None and other is not None and one.id == other.id
        if is_same or name == "gradients":
            continue
        if name and name.endswith(".md"):
            yield FileChange(_blob_content(one), _blob_content(other))
        else:
            yield from _changed_pages(_as_tree(one), _as_tree(other))


def _as_tree(entry: pygit2.Object | None) -> pygit2.Tree | None:
    return entry if isinstance(entry, pygit2.Tree) else None


def _blob_content(entry: pygit2.Object | None) -> bytes:
    return entry.data if isinstance(entry, pygit2.Blob) else b""


def _patches(commit: pygit2.Commit, under: str) -> Iterator[str]:
    if commit.parents:
        changes = commit.parents[0].tree.diff_to_tree(commit.tree, context_lines=0)
    else:
        changes = commit.tree.diff_to_tree(swap=True, context_lines=0)
    for number, delta in enumerate(changes.deltas):
        patch = changes[number] if under in delta.new_file.path else None
        if patch and patch.text:
            yield patch.text


def _content(tree: pygit2.Tree, name: str) -> bytes:
    return tree[name].read_raw() if name in tree else b""
