"""When a command may write to `.git`, which no checkpoint holds and from which Git runs code."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from duoduo.refusal import Refusal
from duoduo.starting import lazy_pattern
from duoduo.tools import folders

_READING = "status|diff|log|show|rev-parse|ls-files|grep|blame|describe|shortlog|--version"
_ADDING = "add|commit|mv|rm|switch|checkout|restore|merge|revert|cherry-pick"
_OPTIONS = r"(?:\s+(?:-C\s+\S+|--no-pager|-c\s+user\.\w+=(?:'[^']*'|\"[^\"]*\"|\S+)))*+"
_WRITES = lazy_pattern(rf"(?<![\w./-])git{_OPTIONS}\s+(?!(?:{_READING})(?![\w-]))")
_ORDINARY = lazy_pattern(rf"git{_OPTIONS}\s+(?:{_READING}|{_ADDING})(?:\s|$)|(?:cd|echo)(?:\s|$)")
# How models pass a message of several lines. With the marker in quotes, nothing in it runs.
_MESSAGE = lazy_pattern(r"\$\(cat <<'(\w+)'\n(?:(?!\1\n).*\n)*\1\n\s*\)")
_SEPARATORS = ";&|\n()<>"
_RUN_BY_GIT = ("hooks", "config")
_ALSO_READ_BY_GIT = ("config.worktree", "commondir")


class Access(Struct):
    readable: list[Path] = []
    writable: list[Path] = []
    frozen: list[Path] = []
    absent: list[Path] = []  # What the command must not leave behind.

    def remove_planted(self) -> None:
        for path in self.absent:
            with suppress(OSError), folders.parent_of(path) as folder:
                os.unlink(path.name, dir_fd=folder)


def may_write_history(command: str) -> bool:
    return _WRITES.search(command) is not None


def only_adds_history(command: str) -> bool:
    """Whether it is nothing but everyday Git commands, none of which can lose a commit."""
    command = _MESSAGE.sub("message", command).replace("2>&1", "")
    if "$(" in command or "`" in command or "--output" in command:
        return False
    try:
        steps = _steps(command)
    except ValueError:
        return False
    return all(_is_ordinary(step) for step in steps if step)


def access(root: Path, *, writes: bool, may_commit: bool) -> Access:
    """Hooks and config are always frozen, since Git runs them outside the sandbox."""
    found = Access(readable=main_repository(root))
    if not writes:
        return found
    for git in [*repositories(root), *found.readable]:
        if may_commit and _can_be_guarded(git):
            _open(git, found)
        else:
            found.frozen.append(git)
    return found


def repositories(root: Path) -> list[Path]:
    found = [path for pattern in (".git", "*/.git", "*/*/.git") for path in root.glob(pattern)]
    return [path for path in found if path.resolve() == path]


def _steps(command: str) -> list[list[str]]:
    words = shlex.shlex(command, posix=True, punctuation_chars=_SEPARATORS)
    words.whitespace = " \t"
    words.whitespace_split = True
    words.commenters = ""
    steps: list[list[str]] = [[]]
    for word in words:
        if word and not word.strip(_SEPARATORS):
            steps.append([word] if word.strip(";&|\n") else [])
        else:
            steps[-1].append(word)
    return steps


def _is_ordinary(step: list[str]) -> bool:
    # `-c 'user.name=A B'` has lost its quotes by now.
    words = ["_".join(word.split()) for word in step]
    return _ORDINARY.match(" ".join(words)) is not None


def _can_be_guarded(git: Path) -> bool:
    with suppress(OSError), folders.parent_of(git / "hooks") as folder:
        os.mkdir("hooks", dir_fd=folder)  # Only what exists can be made read-only.
    guarded = [git / name for name in _RUN_BY_GIT]
    return all(path.exists() and not path.is_symlink() for path in guarded)


def _open(git: Path, found: Access) -> None:
    found.writable.append(git)  # As a mount of its own, it cannot be renamed out of the way.
    for folder in [git, *git.glob("modules/*"), *git.glob("worktrees/*")]:
        for name in (*_RUN_BY_GIT, *_ALSO_READ_BY_GIT, "gitdir"):
            path = folder / name
            if not os.path.lexists(path):
                found.absent.append(path)
            elif path.resolve() == path:
                found.frozen.append(path)


def main_repository(root: Path) -> list[Path]:
    """The `.git` that a linked worktree belongs to, if that one also names the worktree."""
    with suppress(OSError, Refusal):
        pointer = _line_in(root / ".git").removeprefix("gitdir: ")
        own = (root / pointer).resolve()
        named = (own / _line_in(own / "gitdir")).resolve()
        if own.parent.name == "worktrees" and named == root / ".git":
            return [own.parent.parent]
    return []


def _line_in(path: Path) -> str:
    return os.fsdecode(folders.read_bytes(path, 4096)).replace("\0", "").strip()
