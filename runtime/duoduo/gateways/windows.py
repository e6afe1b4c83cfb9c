"""A channel's window: a process on the owner's screen, which outlives the daemon."""

import os
import signal
import sys
from pathlib import Path

from duoduo import detached
from duoduo.channel import RegisteredChannel, log_of
from duoduo.home import Home
from duoduo.refusal import Failure
from duoduo.store import locks

_ENDED_WITHOUT_A_WORD = (
    "The {kind} channel could not open its window, so run this in a terminal on your desktop, "
    "or see `duoduo channel {kind} logs`."
)


def process_id(home: Home, kind: str) -> int | None:
    return locks.holder(_lock(home, kind))


def open_window(home: Home, entry: RegisteredChannel, variables: dict[str, str]) -> None:
    """One that is open already is asked to come forward."""
    held = locks.lock(_lock(home, entry.kind))
    if held is None:
        running = process_id(home, entry.kind)
        if running:
            os.kill(running, signal.SIGUSR1)
        return
    command = [sys.executable, "-P", "-u", "-m", entry.channel.window]
    variables = {**os.environ, **home.variables(), **variables}
    log = log_of(home, entry.kind)
    log.unlink(missing_ok=True)
    try:
        started = detached.start(command, variables, log, keeps=[held])
        if started is None:
            raise Failure("no_display", _ENDED_WITHOUT_A_WORD.format(kind=entry.kind))
        locks.sign(held, started)
    finally:
        os.close(held)  # The window has the lock now, and it ends with that process.


def close_window(home: Home, kind: str) -> None:
    locks.end_holder(_lock(home, kind))


def _lock(home: Home, kind: str) -> Path:
    return home.run / f"window-{kind}.lock"
