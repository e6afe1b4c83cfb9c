"""A command that goes on after its call has returned."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path

from msgspec import Struct

from duoduo.refusal import Failure
from duoduo.tools import running
from duoduo.tools.running import Launch, Process

MAX_UNREAD_BYTES = 1_000_000
_EXPOSED = "A key file has appeared or been replaced, so it was stopped. Start it again."


class Guards(Struct, frozen=True):
    """What keeps a background command from doing what a waited-for one could not."""

    has_exposed_keys: Callable[[], Awaitable[bool]]
    checkpoint: Callable[[], AbstractAsyncContextManager[None]] | None = None
    # In the owner's project, what changes between turns is mostly the owner's own work.
    checkpoints_between_turns: bool = False


class Background:
    def __init__(
        self,
        command: str,
        root: Path,
        launch: AbstractAsyncContextManager[Launch],
        guards: Guards,
    ) -> None:
        self.command = command
        self.written_folder = root if guards.checkpoint else None
        self.state = "running"
        self._guards = guards
        self._unread = bytearray()
        self._dropped = 0
        self._has_started = asyncio.Event()
        self._turn_ended = asyncio.Event()
        self.task = asyncio.create_task(self._run(launch))

    async def settle(self, seconds: float) -> None:
        """Wait for it to end, but no longer than this."""
        await self._has_started.wait()
        await asyncio.wait([self.task], timeout=seconds)

    async def stop(self) -> None:
        if not self.task.done() and not self.task.cancelling():
            self.state = "stopped"
            self.task.cancel()
        await asyncio.wait([self.task])

    def note_turn_end(self) -> None:
        self._turn_ended.set()

    async def read(self) -> str:
        """What it has printed since the last reading."""
        if await self._guards.has_exposed_keys():
            await self.stop()
            return f"[{_EXPOSED}]"
        # Half a line could be half a secret, which masking would miss.
        size = len(self._unread) if self.task.done() else self._unread.rfind(b"\n") + 1
        text = self._unread[:size].decode(errors="replace")
        if self._dropped:
            text = f"[{self._dropped:,} earlier bytes were not kept.]\n{text}"
        del self._unread[:size]
        self._dropped = 0
        return text

    async def _run(self, launching: AbstractAsyncContextManager[Launch]) -> None:
        try:
            async with launching as launch, AsyncExitStack() as checkpoint:
                await self._begin_checkpoint(checkpoint)
                async with running.started(launch) as process:
                    self._has_started.set()
                    await self._follow(process, checkpoint)
        except (Failure, OSError) as error:
            self.state = f"failed: {error}"
        finally:
            self._has_started.set()

    async def _follow(self, process: Process, checkpoint: AsyncExitStack) -> None:
        """Each turn's changes are recorded as that turn ends, so that /undo finds them."""
        collecting = asyncio.create_task(self._collect(process))
        try:
            while not collecting.done():
                await self._turn_ended.wait()
                self._turn_ended.clear()
                await asyncio.shield(checkpoint.aclose())
                if self._guards.checkpoints_between_turns and not collecting.done():
                    await self._begin_checkpoint(checkpoint)
        finally:
            collecting.cancel()
            with suppress(asyncio.CancelledError):
                await collecting

    async def _begin_checkpoint(self, stack: AsyncExitStack) -> None:
        if self._guards.checkpoint:
            await stack.enter_async_context(self._guards.checkpoint())

    async def _collect(self, process: Process) -> None:
        async for chunk in running.chunks(process):
            self._unread += chunk
            excess = len(self._unread) - MAX_UNREAD_BYTES
            if excess > 0:
                del self._unread[:excess]
                self._dropped += excess
        self.state = f"ended with status {await process.wait()}"
        self._turn_ended.set()
