"""Every request of every tab, frame and worker stops here before it leaves the browser."""

import functools
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from playwright.async_api import CDPSession, Error, WebSocketRoute

from duoduo.computer.browser import addresses, payloads
from duoduo.computer.browser.holding import Held
from duoduo.computer.browser.payloads import Value
from duoduo.computer.browser.proxy import Proxy
from duoduo.computer.browser.visit import Visit
from duoduo.refusal import Refusal


class _Entry(Struct):
    content: bytes = msgspec.field(default=b"", name="bytes")  # Absent for a file.


class _Request(Struct, rename="camel"):
    url: str
    method: str
    headers: dict[str, str]
    has_post_data: bool = False
    post_data_entries: list[_Entry] = []


class _Paused(Struct, rename="camel"):
    """The DevTools protocol's `Fetch.requestPaused`."""

    request_id: str
    request: _Request
    resource_type: str
    frame_id: str = ""
    redirected_request_id: str = ""


class Gate:
    """`visit_of` finds the conversation that a frame belongs to."""

    def __init__(
        self, devtools: CDPSession, proxy: Proxy, visit_of: Callable[[str], Visit | None]
    ) -> None:
        self._devtools = devtools
        self._proxy = proxy
        self._visit_of = visit_of
        self._approved: set[tuple[str, str]] = set()  # By request and site, for its redirects.

    async def open(self) -> None:
        """Playwright's own routing would miss redirects, and beacons from a page that closes."""
        self._devtools.on("Fetch.requestPaused", self._on_paused)
        await self._devtools.send("Fetch.enable", {"patterns": [{"urlPattern": "*"}]})

    async def _on_paused(self, event: object) -> None:
        paused = msgspec.convert(event, _Paused)
        visit = self._visit_of(paused.frame_id)
        if visit is None or not _may_reach(visit, paused):
            await self._drop(paused)
        elif self._must_hold(visit, paused):
            await visit.holding.hold(self._held(visit, paused))
        else:
            await self._send(visit, paused)

    def _must_hold(self, visit: Visit, paused: _Paused) -> bool:
        request = paused.request
        if paused.redirected_request_id:
            stays = (paused.redirected_request_id, addresses.site_of(request.url)) in self._approved
            return request.method != "GET" and not stays
        return visit.holding.may_change(request.method, request.url, paused.resource_type)

    def _held(self, visit: Visit, paused: _Paused) -> Held:
        request = paused.request

        async def end(send: bool) -> None:
            if send:
                self._approved.add((paused.request_id, addresses.site_of(request.url)))
                await self._send(visit, paused)
            else:
                await self._drop(paused)

        is_beacon = paused.resource_type in ("Ping", "CSPViolationReport")
        is_elsewhere = addresses.site_of(request.url) != addresses.site_of(visit.url)
        return Held(
            request.method,
            request.url,
            _values(request, visit.holding.secret_names),
            end,
            blocks_tab=_is_whole_page(visit, paused),
            may_block_tab=paused.resource_type == "XHR",
            is_incidental=is_beacon and is_elsewhere,
        )

    async def _send(self, visit: Visit, paused: _Paused) -> None:
        await self._proxy.expect(paused.request.url, visit.reach)
        with suppress(Error):  # The page has given the request up.
            await self._devtools.send("Fetch.continueRequest", {"requestId": paused.request_id})

    async def _drop(self, paused: _Paused) -> None:
        """Of all reasons, this one leaves the tab on its page."""
        failure = {"requestId": paused.request_id, "errorReason": "Aborted"}
        with suppress(Error):
            await self._devtools.send("Fetch.failRequest", failure)

    async def on_socket(self, socket: WebSocketRoute) -> None:
        """What a page says over a WebSocket is held too. What it hears is not."""
        visit = self._visit_of("")
        if visit is None or not _passes(visit, socket.url, is_page=False):
            await socket.close()
            return
        await self._proxy.expect(socket.url, visit.reach)
        server = socket.connect_to_server()
        socket.on_message(functools.partial(_hold_message, visit, server))


async def _hold_message(visit: Visit, server: WebSocketRoute, message: str | bytes) -> None:
    async def end(send: bool) -> None:
        if send:
            server.send(message)

    body = message.encode(errors="replace") if isinstance(message, str) else message
    values = payloads.of_body(body, "", visit.holding.secret_names)
    await visit.holding.hold(Held("Message to", server.url, values, end))


def _may_reach(visit: Visit, paused: _Paused) -> bool:
    return _passes(visit, paused.request.url, _is_whole_page(visit, paused))


def _is_whole_page(visit: Visit, paused: _Paused) -> bool:
    return visit.has_tab(paused.frame_id) and paused.resource_type == "Document"


def _passes(visit: Visit, url: str, is_page: bool) -> bool:
    """A public page gets nothing from a private server, even from one that the owner typed."""
    try:
        addresses.check(url, visit.reach)
        if addresses.is_local(url) and not is_page and visit.is_on_public_page():
            raise addresses.private(addresses.site_of(url))
    except Refusal as refusal:
        visit.refused.append(refusal)
        return False
    return True


def _values(request: _Request, secret_names: set[str]) -> list[Value]:
    values = payloads.of_query(urlsplit(request.url).query, secret_names)
    body = b"".join(entry.content for entry in request.post_data_entries)
    if request.has_post_data and not body:
        return [*values, Value("", "a file or a stream, which cannot be shown")]
    headers = {name.lower(): text for name, text in request.headers.items()}
    return values + payloads.of_body(body, headers.get("content-type", ""), secret_names)
