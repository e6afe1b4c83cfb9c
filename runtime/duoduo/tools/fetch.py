"""Fetching from an address that someone else chose, without reaching the owner's own network."""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

import httpx2

from duoduo import __version__
from duoduo.refusal import Failure, Refusal
from duoduo_base import network
from duoduo_base.addresses import is_ip, is_near, is_public

MAX_BYTES = 30_000_000
MAX_REDIRECTS = 5
# Clash and Surge can give every name a stand-in address from this range, and then connect by name.
_FAKE_IPS = ipaddress.ip_network("198.18.0.0/15")
_SURELY_PUBLIC = "example.com"
Resolver = Callable[[str], Awaitable[list[str]]]


@dataclass(frozen=True)
class Fetched:
    url: str
    status: int
    type: str
    content: bytes
    charset: str | None

    @property
    def text(self) -> str:
        """For JSON, which is always UTF-8."""
        return self.content.decode("utf-8-sig", "replace")


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


@dataclass
class Fetcher:
    resolver: Resolver = resolve
    transport: httpx2.AsyncBaseTransport | None = None

    async def get(
        self,
        address: str,
        max_bytes: int = MAX_BYTES,
        redirects: int = MAX_REDIRECTS,
        local: Collection[str] = (),
    ) -> Fetched:
        """`local` holds the origins that may be private. No other site can redirect to one."""
        local = {origin_of(address)} & set(local)
        try:
            async with asyncio.timeout(30):
                url = parse(address)
                for _ in range(redirects + 1):
                    result = await self._hop(url, max_bytes, origin_of(str(url)) in local)
                    if isinstance(result, Fetched):
                        return result
                    url = parse(str(url.join(result)))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            cause = str(error) or "it timed out"
            raise Failure("fetch_failed", f"Could not read {address}: {cause}.") from None
        raise Failure("fetch_failed", f"{address} redirects too often.")

    async def _hop(self, url: httpx2.URL, max_bytes: int, is_typed: bool) -> Fetched | str:
        """The page, or the address that it redirects to."""
        proxy = None if self.transport else network.proxy_for(str(url), os.environ)
        if is_typed and is_near(str(url)):
            target = url
        else:
            target = await self.checked(url, proxied=proxy is not None)
        headers = {"Host": url.netloc.decode(), "User-Agent": f"duoduo/{__version__}"}
        extensions = {} if proxy else {"sni_hostname": url.raw_host.decode()}
        async with (
            self._client(proxy) as client,
            client.stream("GET", target, headers=headers, extensions=extensions) as response,
        ):
            if response.has_redirect_location:
                return response.headers["location"]
            return await _fetched(response, url, max_bytes)

    def _client(self, proxy: str | None) -> httpx2.AsyncClient:
        trust = self.transport is not None or network.trust(os.environ)
        return httpx2.AsyncClient(
            transport=self.transport, proxy=proxy, verify=trust, trust_env=False, timeout=20
        )

    async def checked(self, url: httpx2.URL, proxied: bool) -> httpx2.URL:
        """Where to connect, once it is clear that this is not the owner's own network."""
        host = url.raw_host.decode()
        is_public_name = not is_ip(host) and not is_near(str(url))
        try:
            addresses = [host] if is_ip(host) else await self.resolver(host)
        except socket.gaierror:
            if proxied and is_public_name:  # On some networks only the proxy can look names up.
                return url
            raise
        allowed = bool(addresses) and all(map(is_public, addresses))
        if is_public_name and _are_fake(addresses):
            allowed = proxied or _are_fake(await self.resolver(_SURELY_PUBLIC))
        if not allowed:
            cause = f"{host} is a private address. One opens only if the owner typed it."
            raise Refusal("private_address", cause)
        if proxied:
            return url
        # Connecting to the checked address leaves a name no second chance to resolve differently.
        return url.copy_with(host=min(addresses, key=lambda address: ":" in address))


async def _fetched(response: httpx2.Response, url: httpx2.URL, max_bytes: int) -> Fetched:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > max_bytes:
            raise Refusal("page_too_large", f"{url} is larger than {max_bytes:,} bytes.")
    media_type = response.headers.get("content-type", "text/plain")
    charset = response.charset_encoding
    return Fetched(str(url), response.status_code, media_type, bytes(content), charset)


def _are_fake(addresses: list[str]) -> bool:
    return bool(addresses) and all(ipaddress.ip_address(each) in _FAKE_IPS for each in addresses)


def parse(address: str) -> httpx2.URL:
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise Refusal("bad_address", "Give a whole http or https address, without a user name.")
    return url


def origin_of(address: str) -> str:
    """The scheme, host and port, or nothing for what is no address."""
    try:
        url = parse(address)
    except Refusal:
        return ""
    return f"{url.scheme}://{url.netloc.decode()}"
