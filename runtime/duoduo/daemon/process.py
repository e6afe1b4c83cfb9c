"""The daemon's process: its locks, its log and its signals."""

import asyncio
import gc
import logging
import logging.handlers
import os
import signal
import sys

from duoduo.channel import environment_of
from duoduo.clock import Clock
from duoduo.daemon.reactor import Daemon
from duoduo.detached import Starter
from duoduo.events import Event, Message, is_a
from duoduo.home import Home
from duoduo.refusal import Failure, Refusal
from duoduo.store import files, locks
from duoduo.store.secrets import MaskedFormatter
from duoduo_base import atomic


def claim(home: Home) -> None:
    """Become the home's one daemon. The locks end with the process, however it ends."""
    path = home.run / "daemon.lock"
    if not locks.claim(path):
        raise Refusal("daemon_running", f"Process {files.read(path)} already serves {home.root}.")
    locks.lock(home.run / "writer.lock", wait=True)


def configure_log(home: Home, foreground: bool) -> None:
    atomic.make_folder(home.var)
    handlers: list[logging.Handler] = [
        logging.handlers.RotatingFileHandler(home.log, maxBytes=5_000_000, backupCount=1)
    ]
    if foreground:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(MaskedFormatter(environment_of(home)))
    logging.basicConfig(level=logging.WARNING, handlers=handlers)
    logging.getLogger("duoduo").setLevel(logging.INFO)


async def serve(home: Home, starter: Starter) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    daemon = Daemon(home, Clock())
    store = daemon.core.store

    def follow_network(event: Event) -> None:
        """Like the rest of `.env`, a changed proxy applies from the next message."""
        if is_a(event, Message):
            store.environment.adopt_network()

    store.environment.adopt_network()
    store.door.listeners.append(follow_network)
    async with daemon.running():
        starter.ready()
        # Each full collection would stop everything to go through an old home's whole memory.
        daemon.warming_up.add_done_callback(lambda task: gc.freeze())
        await stop.wait()


def main() -> None:
    # A turn makes hundreds of system calls, and after each waits this long for a busy thread.
    # That thread's own calls restart the wait, so it must be shorter than the gaps between them.
    sys.setswitchinterval(0.00001)
    home = Home.from_environment()
    starter = Starter()
    try:
        claim(home)
        configure_log(home, foreground=starter.is_terminal)
        asyncio.run(serve(home, starter))
    except Failure as failure:
        starter.failed(failure)
        sys.exit(failure.exit_status)
    os._exit(0)  # Everything is stored. A search that still runs in a thread is not worth a wait.
