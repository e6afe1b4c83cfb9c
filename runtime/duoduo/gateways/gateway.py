"""One channel's process: its environment, log and health, and its return after it dies."""

import asyncio
import logging
import logging.handlers
import os
import signal
import socket
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

from duoduo.channel import RegisteredChannel, log_of, socket_of
from duoduo.environment import Environment
from duoduo.gateways.status import ChannelState, ChannelStatus
from duoduo.home import Home
from duoduo.refusal import Failure, Refusal
from duoduo.store.secrets import MaskedFormatter
from duoduo.store.store import Store
from duoduo_base.backoff import Backoff

log = logging.getLogger(__name__)
STEADY_SECONDS = 60  # A process that lasted this long was not in a crash loop.
STOP_SECONDS = 5
_NEUTRAL = (
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "PYTHONPATH",
)


def variables(entry: RegisteredChannel, home: Home, environment: Environment) -> dict[str, str]:
    """A channel's whole environment. It gets no other channel's credentials and no model key."""
    for name in entry.channel.required:
        if not environment.get(name):
            raise Refusal(
                "missing_variable",
                f"The {entry.kind} channel needs {name}. Set it in {home.env_file}.",
            )
    own = entry.channel.prefixes
    given = {
        name: value
        for name, value in (environment.stored() | environment.process).items()
        if name.startswith(own) or name in _NEUTRAL
    }
    ours = {"ALADUO_ENV_FILE": os.devnull, "ALADUO_SOCKET": str(socket_of(home, entry.kind))}
    return {**given, **environment.network(), **home.variables(), **ours}


class Gateway:
    def __init__(self, store: Store, entry: RegisteredChannel) -> None:
        self._store = store
        self._entry = entry
        self._process: asyncio.subprocess.Process | None = None
        self._restarts = 0
        self._received: float | None = None
        self._details: dict[str, Any] = {}
        self._problems: dict[str, str] = {}
        self._ready = False
        self.failure: Failure | None = None  # Why the last process ended.
        self.reported_or_ended = asyncio.Event()

    def report(self, received: bool, details: dict[str, Any], problems: dict[str, str]) -> None:
        """An empty text clears a problem."""
        if received:
            self._received = self._store.clock.time()
        self._details.update(details)
        for name, text in problems.items():
            if text:
                self._problems[name] = str(text)
            else:
                self._problems.pop(name, None)
        self._ready = True
        self.failure = None
        self.reported_or_ended.set()

    async def first_report(self, seconds: float) -> Failure | None:
        """Wait for the process to report, and return its failure if it ends instead."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.reported_or_ended.wait(), seconds)
        return self.failure

    def fill_in(self, status: ChannelStatus) -> None:
        status.state = self._state()
        status.pid = self._process.pid if self._process else None
        status.restarts = self._restarts
        status.details = self._details
        status.problems = list(self._problems.values())
        if self.failure:
            status.problems.insert(0, str(self.failure))
        if self._received:
            received = datetime.fromtimestamp(self._received, UTC)
            status.last_receive = received.isoformat(timespec="seconds")
            status.last_receive_age = max(0, int(self._store.clock.time() - self._received))

    def _state(self) -> ChannelState:
        if self.failure and not self._process:
            return ChannelState.RESTARTING
        return ChannelState.RUNNING if self._ready else ChannelState.STARTING

    async def keep_running(self) -> None:
        clock = self._store.clock
        backoff = Backoff(first=1, longest=300)
        while True:
            began = clock.time()
            self.failure = await self._run_until_it_fails()
            log.warning("The %s channel is down: %s", self._entry.kind, self.failure)
            self.reported_or_ended.set()
            if clock.time() - began > STEADY_SECONDS:
                backoff.succeeded()
            await clock.sleep(backoff.failed())
            self._restarts += 1

    async def _run_until_it_fails(self) -> Failure:
        earlier = self.failure
        try:
            status = await self._run()
        except Failure as failure:
            return failure
        except OSError as error:
            return Failure("channel_failed", f"Its process could not be run: {error}.")
        if self.failure and self.failure is not earlier:  # The process gave its reason as it ended.
            return self.failure
        advice = f"See `duoduo channel {self._entry.kind} logs`."
        return Failure("channel_failed", f"Its process ended with status {status}. {advice}")

    async def _run(self) -> int:
        self._entry.require()
        # The process writes its log to this pair. It also watches it close, which it does however
        # the daemon ends.
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await self._spawn(theirs)
            self._process = process
            copying = asyncio.create_task(self._copy_log(ours))
            try:
                return await process.wait()
            finally:
                self._process = None
                self._ready = False
                self._problems = {}
                await _end(process)
                with suppress(TimeoutError):
                    await asyncio.wait_for(copying, 1)

    async def _spawn(self, streams: socket.socket) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-m", "duoduo_channels", self._entry.kind),
            env=variables(self._entry, self._store.home, self._store.environment),
            cwd="/",
            start_new_session=True,
            stdin=streams.fileno(),
            stdout=streams.fileno(),
            stderr=streams.fileno(),
        )

    async def _copy_log(self, output: socket.socket) -> None:
        """All that the process prints passes through the mask, whichever library printed it."""
        reader, writer = await asyncio.open_unix_connection(sock=output, limit=1_000_000)
        with closing(writer), closing(self._log_file()) as log_file:
            while not reader.at_eof():
                try:
                    raw = await reader.readline()
                except ValueError:
                    raw = b"[A line of over a megabyte was left out.]"
                line = raw.decode(errors="replace").rstrip()
                if line:
                    fields = {"name": self._entry.kind, "levelname": "-", "msg": line}
                    log_file.handle(logging.makeLogRecord(fields))

    def _log_file(self) -> logging.Handler:
        path = log_of(self._store.home, self._entry.kind)
        handler = logging.handlers.RotatingFileHandler(
            path, maxBytes=5_000_000, backupCount=1, delay=True
        )
        handler.setFormatter(MaskedFormatter(self._store.environment))
        return handler


async def _end(process: asyncio.subprocess.Process) -> None:
    """End the process and whatever it started."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), STOP_SECONDS)
