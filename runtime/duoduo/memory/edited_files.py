"""Reading and replacing a file that an editor may be saving at the same moment.

Editors take no lock. Some empty the file and write it again, and some put a new one in its place.
"""

import ctypes
import os
import time
from pathlib import Path
from typing import BinaryIO

from duoduo.refusal import Refusal
from duoduo_base import atomic

SAVE_SECONDS = 0.05  # How long a file may stay empty or missing while an editor saves it.

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

_RENAMEAT2 = getattr(ctypes.CDLL(None), "renameat2", None)


def read(path: Path) -> bytes:
    """The content, or nothing if there is no file. A save that is under way is waited for."""
    content = _content(path)
    if not content and _changed_just_now(path):
        time.sleep(SAVE_SECONDS)
        return _content(path)
    return content


def replace(path: Path, expected: bytes, content: bytes) -> bool:
    """Replace a file that still holds what was read. Returns False if it no longer does."""
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{real.name}.tmp")
    try:
        atomic.write_draft(draft, content)  # The slow part comes before the comparison.
        return _swap(draft, real, expected) if real.exists() else _create(draft, real, expected)
    except (FileNotFoundError, FileExistsError):
        return False
    finally:
        draft.unlink(missing_ok=True)


def was_saved_over(path: Path, ours: os.stat_result) -> bool:
    """Whether an editor's file, written just before ours, has since been put in its place."""
    try:
        now = path.stat()
    except FileNotFoundError:
        return False
    return not os.path.samestat(now, ours) and 0 <= ours.st_mtime - now.st_mtime < 5


def _create(draft: Path, path: Path, expected: bytes) -> bool:
    if expected:
        return False
    path.touch(atomic.PRIVATE, exist_ok=False)
    return _swap(draft, path, expected)


def _swap(draft: Path, path: Path, expected: bytes) -> bool:
    with path.open("rb") as old:
        status = os.fstat(old.fileno())
        draft.chmod(status.st_mode)
        if old.read() != expected or not os.path.samestat(status, path.stat()):
            return False
        if not _exchange(draft, path):
            return _rename_over(draft, path, old, expected)
        # What was taken out shows whether a save came at the last instant. If so, it goes back.
        old.seek(0)
        if old.read() != expected or not os.path.samestat(status, draft.stat()):
            _exchange(draft, path)
            return False
    atomic.sync(path.parent)
    return True


def _rename_over(draft: Path, path: Path, old: BinaryIO, expected: bytes) -> bool:
    draft.replace(path)
    atomic.sync(path.parent)
    # An editor that had the file open has written to the one that was just replaced.
    old.seek(0)
    if old.read() == expected:
        return True
    time.sleep(SAVE_SECONDS)
    old.seek(0)
    atomic.write(path, old.read())
    return False


def _exchange(one: Path, other: Path) -> bool:
    """Returns False where the system cannot exchange two files in one step, as Linux can."""
    if _RENAMEAT2 is None:
        return False
    return not _RENAMEAT2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Refusal("unreadable_file", f"{path} cannot be read: {error.strerror}.") from None


def _changed_just_now(path: Path) -> bool:
    for each in (path, path.parent):
        try:
            return abs(time.time() - each.stat().st_mtime) < SAVE_SECONDS
        except FileNotFoundError:
            continue
    return False
