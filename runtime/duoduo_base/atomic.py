"""Writes that a crash or a full disk leaves either old or new."""

import os
import sys
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600
_DRAFT_PREFIX = ".duoduo-"


def write(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace a file, keeping its mode and any symlink to it. A new one is private.

    If it need not be durable, nothing waits for the disk.
    """
    real = Path(os.path.realpath(path))
    make_folder(real.parent)
    folder = os.open(real.parent, os.O_RDONLY)
    try:
        encoded = content.encode() if isinstance(content, str) else content
        write_in(folder, real.name, encoded, durable=durable)
        if durable:
            os.fsync(folder)
    finally:
        os.close(folder)


def write_draft(path: Path, content: bytes) -> None:
    """Write a private file that is about to be moved, so that its name need not be durable."""
    make_folder(path.parent)
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_in(
    folder: int,
    name: str,
    content: bytes,
    *,
    mode: int | None = None,
    new_mode: int = PRIVATE,
    durable: bool = True,
) -> None:
    """Replace a file in a folder that is already open. No link is followed.

    Without `mode`, the file keeps the one that it has, and a new file gets `new_mode`.
    """
    if mode is None:
        with suppress(FileNotFoundError):
            mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    draft = _draft_name()
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, new_mode, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if mode is not None:
                os.fchmod(descriptor, mode & 0o777)
            file.flush()
            if durable:
                os.fsync(descriptor)
            elif sys.platform == "linux":
                # This starts the writing. Thousands of files left for later would all go at
                # once, and every durable write would wait behind them.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def is_draft(path: Path) -> bool:
    return path.name.startswith(_DRAFT_PREFIX)


def create(path: Path, content: str | bytes) -> None:
    """Make a private file whole, unless it is there or another process is first."""
    if path.exists():
        return
    draft = path.with_name(_draft_name())
    write(draft, content)
    with suppress(FileExistsError):
        os.link(draft, path)
    remove(draft)


def move(finished: Path, target: Path) -> None:
    """Put a large file in place, once it has been written under another name."""
    if not finished.is_symlink():
        sync(finished)
    finished.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    sync(path.parent)


def make_folder(path: Path) -> None:
    """Make a private folder, with any that are missing above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _draft_name() -> str:
    return f"{_DRAFT_PREFIX}{os.urandom(4).hex()}.tmp"
