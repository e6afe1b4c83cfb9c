"""The reactor turns file events, timers and socket requests into calls. It holds no policy."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from duoduo import __version__
from duoduo.channel import RegisteredChannel
from duoduo.clock import Cancel, Clock
from duoduo.core import Core, public_fetcher
from duoduo.daemon.api import application
from duoduo.daemon.page import PageStatus, page
from duoduo.daemon.sockets import Sockets
from duoduo.daemon.watcher import Watched, Watcher
from duoduo.events import Json
from duoduo.gateways.supervisor import Supervisor
from duoduo.home import Home
from duoduo.operations.registry import Caller
from duoduo.refusal import Failure
from duoduo.tool import Permissions

if TYPE_CHECKING:
    from duoduo.tools.fetch import Fetcher

log = logging.getLogger("duoduo.daemon")
RESCAN_SECONDS = 30
WRITING_SECONDS = 0.25  # A file that has just changed is given this long to be written whole.


class Daemon:
    def __init__(
        self,
        home: Home,
        clock: Clock,
        process: Mapping[str, str] = os.environ,
        fetcher: Callable[[], "Fetcher"] = public_fetcher,
    ) -> None:
        self.core = Core(home, clock, process, self, fetcher)
        self.supervisor = Supervisor(self.core.store, self._channel_socket)
        self._api = application(self.core, self.supervisor)
        self.sockets = Sockets(home, self._api)
        self._home = home
        self._clock = clock
        self._page = PageStatus()
        self._cancel_wake: Cancel = lambda: None
        self._file_dropped = asyncio.Event()
        self._jobs_edited = asyncio.Event()
        self._signal_dropped = asyncio.Event()
        self._watcher = Watcher(
            Watched(home.var / "inbox", lambda path: self._file_dropped.set()),
            Watched(home.kernel / "jobs", lambda path: self._jobs_edited.set()),
            Watched(home.kernel / "subconscious", self._on_partition_file, recursive=True),
            Watched(home.kernel, self._on_kernel_entry),
        )

    def session_socket(self, permissions: Permissions) -> AbstractAsyncContextManager[Path]:
        return self.sockets.for_session(permissions)

    def problems(self) -> list[str]:
        return [*self.supervisor.problems(), *filter(None, [self._page.problem])]

    def status(self) -> Json:
        return {
            "channels": msgspec.to_builtins(self.supervisor.report()),
            "page": self._page._asdict(),
        }

    def _channel_socket(self, channel: RegisteredChannel) -> AbstractAsyncContextManager[Path]:
        return self.sockets.for_channel(channel)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Daemon"]:
        core = self.core
        async with AsyncExitStack() as stack:
            stack.push_async_callback(core.close)
            core.subconscious.interval()  # A bad cadence is refused now, not at the first tick.
            core.start()
            stack.push_async_callback(self.supervisor.close)
            await self.supervisor.resume()
            self._page = await stack.enter_async_context(page(core, self._api))
            await stack.enter_async_context(self.sockets.listening(self._home.socket, Caller()))
            stack.enter_context(self._watcher)
            for step in (self._collect, self._poll_jobs, self._wake, self._rescan, self._tick):
                stack.push_async_callback(_end, asyncio.create_task(self._forever(step)))
            self.warming_up = asyncio.create_task(self._warm_up())
            stack.push_async_callback(_end, self.warming_up)
            log.info(
                "duoduo %s is serving %s as process %s", __version__, self._home.root, os.getpid()
            )
            yield self
            log.info("Stopping")

    async def _forever(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except Exception:
                log.exception("%s failed", step.__name__)
                await self._clock.sleep(RESCAN_SECONDS)

    async def _warm_up(self) -> None:
        with suppress(Failure, OSError):  # Whatever needs the damaged part names it.
            await self.core.warm_up()

    def _on_kernel_entry(self, path: Path) -> None:
        self._watcher.renew(path)

    def _on_partition_file(self, path: Path) -> None:
        if self.core.subconscious.notice_file(path):
            self._signal_dropped.set()

    async def _collect(self) -> None:
        self._file_dropped.clear()
        still_writing = self.core.file_inbox.collect(asyncio.get_running_loop().time())
        if still_writing:
            await asyncio.sleep(WRITING_SECONDS)
        else:
            await self._file_dropped.wait()

    async def _poll_jobs(self) -> None:
        await _written(self._jobs_edited)
        self.core.scheduler.poll()

    async def _wake(self) -> None:
        await _written(self._signal_dropped)
        rest = await self.core.subconscious.run_woken()
        self._cancel_wake()
        if rest is not None:
            self._cancel_wake = self._clock.later(rest, self._signal_dropped.set)

    async def _rescan(self) -> None:
        """File events are only hints, and this backs them."""
        self._file_dropped.set()
        for sweep in self.core.sweeps():
            try:
                sweep()
            except Exception:
                log.exception("A sweep failed")
        await self._clock.sleep(RESCAN_SECONDS)

    async def _tick(self) -> None:
        await self._clock.sleep(self.core.subconscious.interval())
        record = await self.core.subconscious.tick()
        if record:
            log.info("%s: %s %s", record.partition, record.outcome, record.error)


async def _written(changed: asyncio.Event) -> None:
    await changed.wait()
    await asyncio.sleep(WRITING_SECONDS)
    changed.clear()


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
