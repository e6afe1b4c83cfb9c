"""A channel's process, as the daemon runs it: `python -m duoduo_channels KIND`."""

import asyncio
import fcntl
import inspect
import logging
import os
import pkgutil
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any

from duoduo import __version__, channel
from duoduo.channel import Host
from duoduo.client import Client
from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.refusal import Failure
from duoduo.starting import imports_uncollected


def end_with_daemon(pipe: int) -> None:
    os.read(pipe, 1)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def watch_daemon() -> None:
    """The daemon holds the other end of standard input, which nothing else may read."""
    pipe = os.dup(0)
    threading.Thread(target=end_with_daemon, args=[pipe], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def operate(client: Client, name: str, arguments: dict[str, Any]) -> Any:
    items: list[Any] = []

    def collect(kind: str, value: Any) -> None:
        if kind == "item":
            items.append(value)

    result = client.operate(name, arguments, collect)
    return items if result is None else result


def host_of(kind: str) -> Host:
    home = Home.from_environment()
    client = Client.for_home(home)
    return Host(home, kind, Environment(home.env_file), partial(operate, client))


def wait_for_last_process(host: Host) -> None:
    """The last daemon's process may still be ending, and two must never take messages at once."""
    lock = os.open(host.folder / "process.lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)


def run(host: Host) -> None:
    host.call("channel report", kind=host.kind, version=__version__)
    print(f"Starting version {__version__} as process {os.getpid()}")
    with imports_uncollected():
        declared = channel.find(host.kind).require()
        serve = pkgutil.resolve_name(declared.serve)
    running = serve(host)
    if inspect.iscoroutine(running):
        asyncio.run(running)


def main(kind: str) -> None:
    watch_daemon()
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("duoduo_channels").setLevel(logging.INFO)
    host = host_of(kind)
    try:
        wait_for_last_process(host)
        run(host)
    except Failure as failure:
        print(failure)
        with suppress(Failure):
            host.call("channel report", kind=kind, failure=failure.to_json())
    except Exception:
        logging.exception("The channel failed")
    os._exit(1)  # A thread that a library left behind must not keep a dead channel looking alive.


if __name__ == "__main__":
    main(sys.argv[1])
