"""A model in a process of its own, so that its crash or hang costs one request.

Both ends of the pipe are here.
"""

import asyncio
import json
import os
import signal
import struct
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from duoduo_base.backoff import Backoff
from duoduo_perception.fault import Fault
from duoduo_perception.models import verify
from duoduo_perception.protocol import EngineHealth

DEADLINE_SECONDS = 120
MAX_PAUSE_SECONDS = 30
_SIZES = struct.Struct("<II")
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
# Idle BLAS threads spin, which doubles the CPU time of small matrices.
_QUIET = {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


class ModelProcess:
    """The module is run with the model's path. It starts on first use, and after any failure."""

    def __init__(self, module: str, model: Path) -> None:
        self._module = module
        self._model = model
        self._process: Process | None = None
        self._pipe_in_use = asyncio.Lock()
        self._exchanges: set[asyncio.Task[bytes]] = set()
        self._backoff = Backoff(2, MAX_PAUSE_SECONDS)
        self._retry_at = 0.0
        self._problem = ""
        self._restarts = 0

    def health(self) -> EngineHealth:
        return EngineHealth(self._model.name, self._problem, restarts=self._restarts)

    async def ask(self, arguments: Mapping[str, str], content: bytes = b"") -> bytes:
        return await self._whole(_packet(arguments, content))

    async def revive(self) -> None:
        """Start the process if it is not running. A failure shows in `health`."""
        if self._pipe_in_use.locked() or time.monotonic() < self._retry_at:
            return
        try:
            await self._whole(b"")
        except Fault:
            self._retry_at = time.monotonic() + self._backoff.failed()
        else:
            self._backoff.succeeded()

    async def close(self) -> None:
        for exchange in self._exchanges:
            exchange.cancel()
        await self._end()

    async def _end(self) -> None:
        process = self._process
        self._process = None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _whole(self, packet: bytes) -> bytes:
        """A caller that gives up must not leave its answer in the pipe for the next one."""
        exchange = asyncio.create_task(self._exchange(packet))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        exchange.add_done_callback(ignore_outcome)
        return await asyncio.shield(exchange)

    async def _exchange(self, packet: bytes) -> bytes:
        async with self._pipe_in_use:
            try:
                answer = await self._within_deadline(packet)
            except Fault as fault:
                self._problem = str(fault)
                raise
            self._problem = ""
            return answer

    async def _within_deadline(self, packet: bytes) -> bytes:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                process = await self._running()
                return await _send(process, packet) if packet else b""
        except (OSError, asyncio.IncompleteReadError) as error:
            await self._end()
            self._restarts += 1
            raise _crash(self._model, error) from None

    async def _running(self) -> Process:
        if self._process:
            if self._process.returncode is None:
                return self._process
            self._restarts += 1
            self._process = None
        await asyncio.to_thread(verify, self._model)
        process = await _start(self._module, self._model)
        self._process = process
        await _send(process, b"")  # It greets once its model is loaded.
        return process


def ignore_outcome(task: asyncio.Task[Any]) -> None:
    """For a task that may be left with nobody to await it, whose fault asyncio would log."""
    if not task.cancelled():
        task.exception()


async def _start(module: str, model: Path) -> Process:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", module, model, stdin=PIPE, stdout=PIPE, env=inherited | _QUIET
    )


async def _send(process: Process, packet: bytes) -> bytes:
    assert process.stdin
    assert process.stdout
    process.stdin.write(packet)
    await process.stdin.drain()
    size = int.from_bytes(await process.stdout.readexactly(4))
    return await process.stdout.readexactly(size)


def _crash(model: Path, error: Exception) -> Fault:
    what = "stopped answering" if isinstance(error, TimeoutError) else "crashed"
    text = f"The process for {model} {what}. If it repeats, replace that file."
    return Fault("leg_crashed", text)


def work(load: Callable[[Path], Callable[..., bytes]]) -> None:
    """The child's side. It ends when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land in the pipe.
    handle = load(Path(sys.argv[1]))
    answer = b""
    with suppress(BrokenPipeError, struct.error):
        while True:
            answers.write(len(answer).to_bytes(4) + answer)
            answers.flush()
            arguments, content = _next_packet()
            answer = handle(content, **arguments)
    os._exit(0)  # Closing the pipe of a parent that has gone would raise again.


def _packet(arguments: Mapping[str, str], content: bytes) -> bytes:
    header = json.dumps(arguments).encode()
    return _SIZES.pack(len(header), len(content)) + header + content


def _next_packet() -> tuple[dict[str, str], bytes]:
    read = sys.stdin.buffer.read
    header_size, content_size = _SIZES.unpack(read(_SIZES.size))
    arguments = json.loads(read(header_size))
    return arguments, read(content_size)
