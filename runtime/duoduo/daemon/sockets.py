"""Unix sockets. Each one serves the same API to one fixed caller."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from duoduo.channel import RegisteredChannel, socket_of
from duoduo.home import Home
from duoduo.operations.channel_host import HOST_OPERATIONS
from duoduo.operations.registry import Caller
from duoduo.tool import Permissions

_CHANNEL_ORIGINS = ("owner", "assistant", "guest", "task")
_OWNERS_ALONE = ("approvals allow", "approvals deny")


class Sockets:
    def __init__(self, home: Home, app: ASGIApp) -> None:
        self._home = home
        self._config = configuration(app)
        for stale in home.sockets.glob("*.sock"):
            stale.unlink()

    @asynccontextmanager
    async def listening(self, path: Path, caller: Caller) -> AsyncIterator[Path]:
        async with serving(self._config, {"caller": caller}, path):
            yield path

    @asynccontextmanager
    async def for_session(self, permissions: Permissions) -> AsyncIterator[Path]:
        """A socket that lasts for one command and acts as its session."""
        path = self._home.sockets / f"s-{os.urandom(6).hex()}.sock"
        async with self.listening(
            path, Caller("session", permissions.session, permissions, origins=())
        ):
            yield path

    def for_channel(self, registered: RegisteredChannel) -> AbstractAsyncContextManager[Path]:
        """No channel speaks as the kernel, and only a window decides by an operation."""
        declared = registered.channel
        is_window = bool(declared.window)
        origins = tuple(each for each in declared.origins if each in _CHANNEL_ORIGINS)
        allowed = [name for name in declared.operations if is_window or name not in _OWNERS_ALONE]
        operations = (*HOST_OPERATIONS, *allowed)
        caller = Caller("channel", registered.kind, None, origins, operations, sees_all=is_window)
        return self.listening(socket_of(self._home, registered.kind), caller)


def configuration(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=HttpToolsProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
    )


@asynccontextmanager
async def serving(
    config: uvicorn.Config, state: dict[str, object], address: Path | int
) -> AsyncIterator[Path | int]:
    """Serve on a socket file or a loopback port. uvicorn's server would wake ten times a second."""
    loop = asyncio.get_running_loop()
    shared = ServerState()

    def protocol() -> asyncio.Protocol:
        return HttpToolsProtocol(config, shared, state)

    if isinstance(address, int):
        server = await loop.create_server(protocol, "127.0.0.1", address)
    else:
        server = await loop.create_unix_server(protocol, address, backlog=1024)
        os.chmod(address, 0o600)
    try:
        yield server.sockets[0].getsockname()[1] if isinstance(address, int) else address
    finally:
        server.close()
        if isinstance(address, Path):
            with suppress(FileNotFoundError):
                os.unlink(address)
        await _hang_up(shared)


async def _hang_up(shared: ServerState) -> None:
    for connection in list(shared.connections):
        connection.transport.close()
    if shared.tasks:
        _, unfinished = await asyncio.wait(set(shared.tasks), timeout=1)
        for task in unfinished:
            task.cancel()
