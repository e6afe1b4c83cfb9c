"""Tether's process: plain HTTP on loopback, behind checks of size, Host, Origin and token."""

import asyncio
import logging
import socket

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from duoduo.channel import Host
from duoduo.refusal import Failure, Refusal
from duoduo_channels.link import Link
from duoduo_channels.tether.address import Address
from duoduo_channels.tether.oauth import OAuth
from duoduo_channels.tether.passkeys import Passkeys
from duoduo_channels.tether.scopes import SCOPES
from duoduo_channels.tether.tickets import digest
from duoduo_channels.tether.tools import Holder, Tools, public

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 1024 * 1024
MAX_CONNECTIONS = 256
_STATUS = {"invalid_token": 401, "foreign_origin": 403, "foreign_host": 421, "rate_limited": 429}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refuse(failure: Failure) -> Response:
    """A fault is 503 and never 401, which would make a client throw away a good token."""
    status = _STATUS.get(failure.code, 400) if isinstance(failure, Refusal) else 503
    headers = {"Retry-After": "60"} if status in (429, 503) else {}
    return JSONResponse(
        {"error": failure.code, "error_description": public(failure)}, status, headers
    )


class Endpoint:
    """`/mcp`. The token is looked up for every request, so a revocation holds at once."""

    def __init__(self, address: Address, tools: Tools) -> None:
        self.transport = StreamableHTTPSessionManager(
            tools.server, json_response=True, stateless=True
        )
        self._tools = tools
        metadata = f"{address.origin}/.well-known/oauth-protected-resource/mcp"
        self._challenge = f'Bearer resource_metadata="{metadata}", scope="{" ".join(SCOPES)}"'

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        try:
            scope["holder"] = await self._holder(scheme, token)
        except Refusal as refusal:
            await self._challenged(refusal, token)(scope, receive, send)
        else:
            await self.transport.handle_request(scope, receive, send)

    async def _holder(self, scheme: str, token: str) -> Holder:
        if scheme.lower() != "bearer":
            raise Refusal("invalid_token", "Connect with OAuth, and send the token as a Bearer.")
        return await self._tools.holder(digest(token.strip()))

    def _challenged(self, refusal: Refusal, token: str) -> Response:
        challenge = self._challenge
        if token:
            challenge += ', error="invalid_token"'
        response = refuse(refusal)
        response.headers["WWW-Authenticate"] = challenge
        return response


def guarded(app: ASGIApp, address: Address) -> ASGIApp:
    limited = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _foreign(Headers(scope=scope), address)
        if refusal:
            await refuse(refusal)(scope, receive, send)
        else:
            await limited(scope, receive, send)

    return guard


def _foreign(headers: Headers, address: Address) -> Refusal | None:
    if headers.get("host", "").lower() not in address.hosts:
        return Refusal("foreign_host", "Tether does not serve that host name.")
    if any(origin != address.origin for origin in headers.getlist("origin")):
        return Refusal("foreign_origin", "Tether takes no requests from other sites' pages.")
    return None


async def serve(host: Host) -> None:
    address = Address.of(host)
    link = Link(host)
    passkeys = Passkeys(host)
    tools = Tools(link)
    listener = _listen(address.port)
    await _announce(link, address)
    endpoint = Endpoint(address, tools)
    server = _server(guarded(_app(endpoint, OAuth(link, passkeys)), address))
    present = await tools.changes()
    async with endpoint.transport.run():
        # Only the start is used, since the main loop would wake ten times a second while idle.
        await server.startup([listener])
        listening = f"127.0.0.1:{address.port}"
        await asyncio.to_thread(passkeys.report, connector=address.resource, listening=listening)
        await tools.push(present.next)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = f"Port {port} cannot be used: {error.strerror}."
        raise Refusal("port_in_use", f"{cause} Set ALADUO_TETHER_PORT to a free one.") from None
    # asyncio sets this only on sockets that it made, and without it every answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _announce(link: Link, address: Address) -> None:
    chosen = bool(link.host.environment.get("ALADUO_TETHER_PUBLIC_URL"))
    origin = address.origin
    for name in await link.call("external address", address=origin, chosen=chosen):
        log.warning("The connection %s has ended, because the address is now %s", name, origin)


async def _on_failure(request: Request, failure: Exception) -> Response:
    assert isinstance(failure, Failure)
    return refuse(failure)


def _app(endpoint: Endpoint, oauth: OAuth) -> Starlette:
    routes = [Route("/mcp", endpoint), Route("/mcp/", endpoint), *oauth.routes()]
    app = Starlette(routes=routes, exception_handlers={Failure: _on_failure})
    app.router.redirect_slashes = False  # Behind a proxy the redirect would lead to plain HTTP.
    return app


def _server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http="h11",  # It bounds the size of headers.
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    server.server_state.default_headers = [
        (name.lower().encode(), value.encode()) for name, value in _HEADERS.items()
    ]
    return server
