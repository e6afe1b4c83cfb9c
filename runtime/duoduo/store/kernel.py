"""The shipped defaults in a home. Nothing that the owner has edited is ever overwritten."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from duoduo.home import Home, defaults
from duoduo.refusal import Failure, Refusal
from duoduo.store import descriptors, env_users, header_cache, locks
from duoduo.store.kernel_repository import KernelRepository
from duoduo_base import atomic

BOARD = "memory/CLAUDE.md"
_IGNORED = "*.pending\n*.failed\n*.tmp\n__pycache__/\n.DS_Store\n*.swp\n*~\n.env\n"


def shipped() -> dict[str, Path]:
    """Each default file by its path within the kernel."""
    root = defaults() / "kernel"
    found = {}
    for path in sorted(root.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            found[str(path.relative_to(root))] = path
    return found


def make_folders(home: Home) -> None:
    atomic.make_folder(home.root)
    home.root.chmod(0o700)
    in_kernel = (home.kernel / "jobs", home.kernel / "skills")
    for folder in (home.workspace, home.var / "inbox", *in_kernel, home.run, home.sockets):
        atomic.make_folder(folder)
    if any(own.is_relative_to(home.workspace) for own in (home.root, home.kernel, home.var)):
        cause = f"The workspace leads to {home.workspace}, which holds duoduo's own state."
        raise Failure("unsafe_workspace", f"{cause} Link it to a narrower folder.")
    status = os.lstat(home.sockets)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        cause = f"Other users can reach {home.sockets}. Remove it and try again."
        raise Failure("unsafe_socket_folder", cause)


def base_of(home: Home, name: str) -> Path:
    """A copy of the default that a file grew from. It tells the owner's edits from a release's."""
    return home.var / "defaults" / name


def initialise(home: Home, git: KernelRepository) -> list[str]:
    """Add the defaults that are missing, and return their names."""
    make_folders(home)
    with _alone(home):
        added = _initialise(home, git)
    _read_ahead(home)
    return added


def _read_ahead(home: Home) -> None:
    """So that the first start is as quick as the later ones."""
    header_cache.load(home)
    for pattern in ("config/*.md", "subconscious/*/CLAUDE.md"):
        for path in home.kernel.glob(pattern):
            with suppress(Refusal):  # Status names a broken one.
                descriptors.load(path)
    header_cache.save(home)


def prepare(home: Home, git: KernelRepository) -> None:
    """Make a home ready to be opened by this release."""
    make_folders(home)
    with _alone(home):
        if not (home.kernel / ".git").exists():
            _initialise(home, git)
        if not git.unfinished_work():  # Otherwise the next start does it.
            follow_release(home, git)
    env_users.add(home.env_file, home.root)


def _alone(home: Home) -> AbstractContextManager[bool]:
    """Another first command may be setting up the same home."""
    return locks.held(home.run / "init.lock")


def _initialise(home: Home, git: KernelRepository) -> list[str]:
    added = [] if git.unfinished_work() else _add_missing(home)
    if not (home.kernel / ".git").exists():
        git.commit("Start the kernel", "duoduo")
    elif added:
        git.commit("Add missing defaults", "duoduo", {home.kernel / name for name in added})
    git.wait()
    return added


def follow_release(home: Home, git: KernelRepository) -> None:
    """Bring in a release's defaults, except where the owner has edited or deleted the file.

    An edited partition keeps its prompt and takes only the contract. A second call finishes an
    interrupted one.
    """
    changed = set()
    for name, source in shipped().items():
        if name != BOARD and _follow(home, name, source):
            changed.add(home.kernel / name)
    if changed:
        with suppress(Failure):  # The next tick commits it.
            git.commit("Follow the release's defaults", "duoduo", changed)
            git.wait()


def _add_missing(home: Home) -> list[str]:
    contents = {name: path.read_bytes() for name, path in shipped().items()}
    contents[".gitignore"] = _IGNORED.encode()
    added = [name for name in contents if not os.path.lexists(home.kernel / name)]
    for name in added:
        _adopt(home, name, contents[name])
    return added


def _follow(home: Home, name: str, source: Path) -> bool:
    """Returns whether the kernel's file changed."""
    newest = source.read_bytes()
    base = _content(base_of(home, name))
    if base == newest:
        return False
    own = _content(home.kernel / name)
    if own in (base, newest):
        _adopt(home, name, newest)
        return True
    if base is None:
        atomic.write(base_of(home, name), newest)
        return False
    return own is not None and _follow_contract(home.kernel / name, source)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _adopt(home: Home, name: str, content: bytes) -> None:
    atomic.write(home.kernel / name, content)
    atomic.write(base_of(home, name), content)


def _follow_contract(path: Path, source: Path) -> bool:
    if path.name != "CLAUDE.md":
        return False
    try:
        own = descriptors.load(path).values
    except Refusal:  # A broken file is named elsewhere, and stays untouched.
        return False
    newest = descriptors.load(source).values
    contract = [key for key in own | newest if key.startswith("contract.")]
    changes = {key: newest.get(key) for key in contract if own.get(key) != newest.get(key)}
    if changes:
        descriptors.update(path, changes)
    return bool(changes)
