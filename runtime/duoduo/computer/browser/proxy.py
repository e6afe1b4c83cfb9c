"""The browser's only way out: a SOCKS 5 proxy (RFC 1928) that connects to what it has checked.

So a name cannot resolve to a private address behind the gate's back, and the browser's own calls
home, which no page asked for, go nowhere.
"""

import asyncio
import os
from contextlib import suppress

import httpx2
import python_socks
from python_socks.async_.asyncio import Proxy as Upstream

from duoduo.computer.browser import addresses
from duoduo.computer.browser.addresses import Server
from duoduo.computer.steps import Reach
from duoduo.refusal import Refusal
from duoduo.tools import fetch
from duoduo_base import network
from duoduo_base.addresses import is_public

EARLY_SECONDS = 3  # The browser may connect a moment before the gate has seen the request.
CONNECT_SECONDS = 20
_NO_AUTHENTICATION = b"\x05\x00"
_CONNECT_TO_NAME = b"\x05\x01\x00\x03"  # Chromium sends every host as a name.
_SUCCEEDED = b"\x05\x00\x00\x01" + bytes(6)
_NOT_ALLOWED = b"\x05\x02\x00\x01" + bytes(6)
_UPSTREAM_ERRORS = (python_socks.ProxyError, ValueError)
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    def __init__(self) -> None:
        self._wanted: dict[Server, Reach] = {}
        self._were_public: set[str] = set()
        self._news = asyncio.Condition()
        self.troubles: dict[Server, str] = {}  # Why the last connection to a server failed.

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        self._server.close()

    async def expect(self, url: str, reach: Reach) -> None:
        server = addresses.server_of(url)
        if server:
            self._wanted[server] = reach
            async with self._news:
                self._news.notify_all()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            far = await self._connect(await _greet(reader, writer))
            writer.write(_SUCCEEDED if far else _NOT_ALLOWED)
            if far:
                await asyncio.gather(_copy(reader, far[1]), _copy(far[0], writer))
        writer.close()

    async def _connect(self, server: Server) -> Streams | None:
        async with asyncio.timeout(EARLY_SECONDS), self._news:
            await self._news.wait_for(lambda: server in self._wanted)
        self.troubles.pop(server, None)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await self._open(server)
        except Refusal as refusal:
            self.troubles[server] = refusal.message
        except (OSError, *_UPSTREAM_ERRORS) as error:
            cause = str(error) or "it does not answer"
            self.troubles[server] = f"{server[0]} cannot be reached ({cause})."
        return None

    async def _open(self, server: Server) -> Streams:
        host, port = server
        url = httpx2.URL(scheme="http" if port == 80 else "https", host=host, port=port)
        upstream = network.proxy_for(str(url), os.environ)
        if not addresses.is_typed(server, self._wanted[server]):
            checked = await fetch.Fetcher().checked(url, proxied=upstream is not None)
            host = checked.raw_host.decode()
        elif upstream is None:
            return await _first_to_answer(await self._resolve_typed(server), port)
        if upstream is None:
            return await asyncio.open_connection(host, port)
        through = Upstream.from_url(upstream.replace("socks5h:", "socks5:"), rdns=True)
        return await asyncio.open_connection(sock=await through.connect(host, port))

    async def _resolve_typed(self, server: Server) -> list[str]:
        """A typed name may be a private one, but one that was public cannot turn private."""
        host, port = server
        found = await fetch.resolve(host)
        if all(map(is_public, found)):
            self._were_public.add(host)
        elif port in self._wanted[server].own_ports:
            raise addresses.own_page(server)
        elif host in self._were_public:
            raise Refusal("private_address", f"{host} now leads to a private address.")
        return found


async def _greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Server:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_AUTHENTICATION)
    if await reader.readexactly(4) != _CONNECT_TO_NAME:
        raise EOFError
    (length,) = await reader.readexactly(1)
    host = await reader.readexactly(length)
    port = await reader.readexactly(2)
    return host.decode(errors="replace").strip("[]"), int.from_bytes(port)


async def _first_to_answer(candidates: list[str], port: int) -> Streams:
    *others, last = sorted(candidates, key=lambda address: ":" in address)
    for address in others:
        with suppress(OSError):
            return await asyncio.open_connection(address, port)
    return await asyncio.open_connection(last, port)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
    writer.close()
