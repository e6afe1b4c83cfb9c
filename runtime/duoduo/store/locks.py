"""Locks that end with the process, however it ends."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duoduo.refusal import Failure
from duoduo_base import atomic

END_SECONDS = 30


def lock(path: Path, *, wait: bool = False) -> int | None:
    """Closing the returned descriptor releases the lock. None if someone else holds it."""
    atomic.make_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def held(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold a lock for a block. Without waiting, the block is told whether it has the lock."""
    descriptor = lock(path, wait=wait)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def claim(path: Path) -> bool:
    """Hold a lock for the rest of this process's life, under its id."""
    descriptor = lock(path)
    if descriptor is None:
        time.sleep(0.05)  # `holder` has the lock for an instant while it looks.
        descriptor = lock(path)
    if descriptor is None:
        return False
    sign(descriptor, os.getpid())
    return True


def sign(descriptor: int, process_id: int) -> None:
    os.ftruncate(descriptor, 0)
    os.write(descriptor, str(process_id).encode())


def holder(path: Path) -> int | None:
    """The process that has claimed a lock. A dead one's number in the file does not count."""
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0) or None
    return None


def end_holder(path: Path) -> int | None:
    """Ask the process that has claimed a lock to end, wait for that, and return its id."""
    process_id = holder(path)
    if process_id is None:
        return None
    with suppress(ProcessLookupError):
        os.kill(process_id, signal.SIGTERM)
    deadline = time.monotonic() + END_SECONDS
    while holder(path) == process_id:  # A service manager may start another.
        if time.monotonic() > deadline:
            cause = f"Process {process_id} did not stop. Killing it loses no message."
            raise Failure("daemon_stuck", cause)
        time.sleep(0.01)
    return process_id
