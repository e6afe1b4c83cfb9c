"""Which addresses the browser may reach, as far as an address itself tells."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from duoduo.computer import off_limits
from duoduo.computer.steps import Reach
from duoduo.refusal import Refusal
from duoduo_base.addresses import is_near

Server = tuple[str, int]
_USUAL_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def server_of(url: str) -> Server | None:
    """The host and port. None for an address that needs no connection, or is none."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _USUAL_PORTS or not parts.hostname:
        return None
    return parts.hostname, port or _USUAL_PORTS[parts.scheme]


def site_of(url: str) -> str:
    """What "always allow" applies to. Empty for a page that has no address of its own."""
    parts = urlsplit(url.removeprefix("blob:"))
    if parts.scheme == "file":
        return f"file://{parts.path}"
    if parts.scheme not in _USUAL_PORTS:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def is_typed(server: Server, reach: Reach) -> bool:
    host, port = server
    spellings = _LOOPBACK if host in _LOOPBACK else (host,)
    typed = set(map(server_of, reach.typed))
    return any((spelling, port) in typed for spelling in spellings)


def is_local(url: str) -> bool:
    return url.startswith("file:") or (server_of(url) is not None and is_near(url))


def check(url: str, reach: Reach) -> None:
    """A name that only resolves to a private address is caught later, by the proxy."""
    if url.startswith("file:"):
        _check_file(url, reach)
    server = server_of(url)
    if server is None:
        return
    host, port = server
    is_own = host.rstrip(".") in reach.own_hosts or (is_near(url) and port in reach.own_ports)
    if is_own or off_limits.is_chat_address(url):
        raise own_page(server)
    if is_near(url) and not is_typed(server, reach):
        raise private(f"{host}:{port}")


def own_page(server: Server) -> Refusal:
    return off_limits.handed_over(f"{server[0]}:{server[1]}", off_limits.APPROVALS)


def private(what: str) -> Refusal:
    cause = f"{what} is a private address, which opens only if the owner types it in a message."
    return Refusal("private_address", cause)


def _check_file(url: str, reach: Reach) -> None:
    path = _path_of(url)
    if off_limits.is_own_file(str(path), reach):
        raise off_limits.handed_over(str(path), "one of duoduo's own files")
    typed = [_path_of(each) for each in reach.typed if each.startswith("file:")]
    if not any(map(path.is_relative_to, typed)):
        raise private(url[:200])


def _path_of(url: str) -> Path:
    return Path(os.path.realpath(unquote(urlsplit(url).path).replace("\0", "") or "/dev/null"))
