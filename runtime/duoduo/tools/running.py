"""One command's process, from its start to the end of all that it started."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct

Process = asyncio.subprocess.Process


class Launch(Struct, frozen=True):
    words: list[str]
    folder: Path
    variables: dict[str, str]
    descriptors: tuple[int, ...] = ()


@asynccontextmanager
async def started(launch: Launch) -> AsyncIterator[Process]:
    process = await asyncio.create_subprocess_exec(
        *launch.words,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=launch.folder,
        env=launch.variables,
        pass_fds=launch.descriptors,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        await end(process)


async def chunks(process: Process) -> AsyncIterator[bytes]:
    assert process.stdout
    while chunk := await process.stdout.read(1 << 16):
        yield chunk


async def end(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):  # A child that left the group may hold the pipe open for ever.
        await asyncio.wait_for(process.communicate(), 2)
