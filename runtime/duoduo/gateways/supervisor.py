"""Starting and stopping channels, each with its socket and its process."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path

from duoduo import channel
from duoduo.channel import RegisteredChannel
from duoduo.gateways.gateway import Gateway, variables
from duoduo.gateways.status import ChannelState, ChannelStatus, at_rest, enable, enabled
from duoduo.refusal import Failure, Refusal
from duoduo.store.store import Store

START_SECONDS = 30
Listen = Callable[
    [RegisteredChannel], AbstractAsyncContextManager[Path]
]  # Opens a channel's scoped socket.


class Supervisor:
    def __init__(self, store: Store, listen: Listen) -> None:
        self._store = store
        self._listen = listen
        self._open: dict[str, AsyncExitStack] = {}
        self._gateways: dict[str, Gateway] = {}
        self._changing = asyncio.Lock()

    async def resume(self) -> None:
        with suppress(Failure):  # A damaged list is named in status.
            for kind in channel.registered().keys() & enabled(self._store.home):
                await self._launch(channel.find(kind))

    async def start(self, entry: RegisteredChannel, *, afresh: bool = False) -> None:
        """Returns once the process has reported. If it dies first, it is not newly enabled."""
        if not entry.channel.window:  # A window may be on another machine.
            entry.require()
        variables(entry, self._store.home, self._store.environment)
        was_enabled = entry.kind in enabled(self._store.home)
        await self._bring_up(entry, afresh)
        gateway = self._gateways.get(entry.kind)
        failure = await gateway.first_report(START_SECONDS) if gateway else None
        if failure:
            if not was_enabled:
                await self.stop(entry.kind)
            raise failure

    async def renew(self, kinds: Iterable[str]) -> None:
        """Start these channels' processes afresh, so that none remembers what was taken back."""
        for kind in self._gateways.keys() & kinds:
            await self._bring_up(channel.find(kind), afresh=True)
            await self.gateway(kind).first_report(START_SECONDS)  # Status names a failure.

    async def _bring_up(self, entry: RegisteredChannel, afresh: bool) -> None:
        async with self._changing:
            gateway = self._gateways.get(entry.kind)
            if afresh or (gateway and gateway.failure):
                await self._close(entry.kind)
            enable(self._store.home, entry.kind, True)
            if entry.kind not in self._open:
                await self._launch(entry)

    async def stop(self, kind: str) -> None:
        async with self._changing:
            enable(self._store.home, kind, False)
            await self._close(kind)

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, list(self._open)))

    def gateway(self, kind: str) -> Gateway:
        if kind not in self._gateways:
            raise Refusal("channel_stopped", f"The {kind} channel has no process.")
        return self._gateways[kind]

    def status(self, entry: RegisteredChannel) -> ChannelStatus:
        status = at_rest(self._store.home, entry)
        if entry.kind in self._gateways:
            self._gateways[entry.kind].fill_in(status)
        elif entry.kind in self._open and status.installed and not entry.channel.window:
            status.state = ChannelState.ENABLED
        return status

    def report(self) -> list[ChannelStatus]:
        with suppress(Failure):
            return [self.status(channel.find(kind)) for kind in sorted(self._open)]
        return []  # `problems` gives the reason.

    def problems(self) -> list[str]:
        found = [
            f"The {kind} channel was started, but its package is gone. Install it again."
            for kind in enabled(self._store.home)
            if kind not in channel.registered()
        ]
        for status in self.report():
            found += [f"{status.kind}: {text}" for text in status.problems]
        return found

    async def _launch(self, entry: RegisteredChannel) -> None:
        stack = AsyncExitStack()
        await stack.enter_async_context(self._listen(entry))
        self._open[entry.kind] = stack
        if entry.channel.serve or entry.broken:
            gateway = self._gateways[entry.kind] = Gateway(self._store, entry)
            task = asyncio.create_task(gateway.keep_running())
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)

    async def _close(self, kind: str) -> None:
        if kind in self._open:
            await self._open.pop(kind).aclose()
        if kind in self._gateways:
            self._gateways.pop(kind).reported_or_ended.set()
