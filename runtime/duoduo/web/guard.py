"""Who may use the page. Any local process, and any site in a browser, can reach its port."""

import hashlib
import hmac
import re
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from duoduo.home import Home
from duoduo.store import sign_in

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
COOKIE_SECONDS = 365 * 86_400
# Any port will do, since a forward over SSH may arrive on another than the daemon's own.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(?P<port>[0-9]{1,5}))?")


class SignedOut(Exception):
    """The token was replaced while a response was still being sent."""


class Guard:
    """A browser sends a host's cookies to every port, so the cookie opens only the empty frame.

    All data needs the token itself, which the page keeps in its own origin's storage and sends as
    a header.
    """

    def __init__(self, home: Home, app: Callable[[], ASGIApp]) -> None:
        self._home = home
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = _Visit(Request(scope), sign_in.token(self._home))

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.add_headers(MutableHeaders(scope=message))
            elif message.get("more_body") and sign_in.token(self._home) != visit.token:
                await send({"type": "http.response.body", "body": b""})
                raise SignedOut
            await send(message)

        try:
            await self._app_for(visit)(scope, receive, send_guarded)
        except* SignedOut:
            pass

    def _app_for(self, visit: "_Visit") -> ASGIApp:
        if not visit.is_at_own_address():
            return PlainTextResponse("This page answers only to its own address.", 403)
        if not visit.is_let_in():
            return PlainTextResponse("Sign in by running `duoduo web` in a terminal.", 401)
        return self._app()


class _Visit:
    def __init__(self, request: Request, token: str) -> None:
        self.token = token
        self._request = request
        self._host = request.headers.get("host", "")
        self._loopback = _LOOPBACK.fullmatch(self._host)
        port = self._loopback["port"] if self._loopback else None
        self._cookie = f"duoduo-{port or 80}"
        self._frame_pass = hashlib.sha256(f"frame {token}".encode()).hexdigest()

    def is_at_own_address(self) -> bool:
        own_origin = f"http://{self._host}"
        origin = self._request.headers.get("origin", own_origin)
        return self._loopback is not None and origin == own_origin

    def is_let_in(self) -> bool:
        if _same(self._request.headers.get("authorization", ""), f"Bearer {self.token}"):
            return True
        has_cookie = _same(self._request.cookies.get(self._cookie, ""), self._frame_pass)
        return self._is_signing_in() or (self._wants_frame() and has_cookie)

    def add_headers(self, headers: MutableHeaders) -> None:
        headers.update(HEADERS)
        if self._request.scope["path"].startswith("/static/"):
            headers["Cache-Control"] = "no-cache"  # The browser may keep these, and asks each time.
        if self.is_at_own_address() and self._is_signing_in():
            # Firefox keeps a Strict cookie back when it reloads a page that a file led to.
            rules = f"Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax"
            headers.append("Set-Cookie", f"{self._cookie}={self._frame_pass}; {rules}")

    def _wants_frame(self) -> bool:
        path = self._request.scope["path"]
        return self._request.method == "GET" and (path == "/" or path.startswith("/static/"))

    def _is_signing_in(self) -> bool:
        given = self._request.query_params.get("token", "")
        return self._wants_frame() and _same(given, self.token)


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
