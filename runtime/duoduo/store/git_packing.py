"""Packing the kernel's repository as it grows. Loose, each commit keeps a whole copy of a page."""

import logging
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from duoduo.store import locks

log = logging.getLogger(__name__)
LOOSE_OBJECTS = 1000
_SAMPLED = ("10", "50", "90", "d0")  # Of the 256 folders that loose objects are spread over.
# It moves no reference and drops no object. Packs are merged so that there are only ever a few.
_REPACK = ("nice", "git", "repack", "-d", "-q", "--geometric=2", "--threads=1")


def lock_of(kernel: Path) -> Path:
    """Whoever copies or rewrites the objects must hold this."""
    return kernel / ".git" / "duoduo-packing"


def start_if_due(kernel: Path) -> None:
    if _loose_objects(kernel) < LOOSE_OBJECTS:
        return
    held = locks.lock(lock_of(kernel))
    if held is not None:
        threading.Thread(target=_pack, args=[kernel, held], daemon=True).start()


def _loose_objects(kernel: Path) -> int:
    sampled = 0
    for name in _SAMPLED:
        with suppress(FileNotFoundError):
            sampled += len(os.listdir(f"{kernel}/.git/objects/{name}"))
    return sampled * 256 // len(_SAMPLED)


def _pack(kernel: Path, held: int) -> None:
    """Git inherits the lock, so it holds even if the daemon ends first."""
    variables = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(kernel / ".git")}
    try:
        done = subprocess.run(
            _REPACK, env=variables, pass_fds=[held], input="", capture_output=True, text=True
        )
        if done.returncode:
            log.warning("The kernel's repository could not be packed: %s", done.stderr.strip())
    finally:
        os.close(held)
