"""A web site on loopback that notes what it is sent, and a way to use the tools as a model does."""

import asyncio
import re
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.harness import MAIN

from duoduo.testing.script import call


class Received(NamedTuple):
    method: str
    path: str
    body: str
    cookie: str


class Page(NamedTuple):
    content: str
    status: int = 200
    headers: tuple = ()


class Site:
    def __init__(self):
        self.pages = {}
        self.received = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("H", (_Handler,), {"site": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def changes(self):
        return [each for each in self.received if each.method != "GET"]

    @property
    def paths(self):
        return [each.path for each in self.received]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        cookie = self.headers.get("Cookie", "")
        self.site.received.append(Received(self.command, self.path, body, cookie))
        page = self.site.pages.get(self.path.partition("?")[0], "<p>Thank you.</p>")
        page = Page(page) if isinstance(page, str) else page
        self.send_response(page.status)
        for name, value in {
            "Content-Type": "text/html; charset=utf-8",
            **dict(page.headers),
        }.items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(page.content.encode())

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


class Agent:
    """Takes one step in each turn, and plays the owner who is asked about it."""

    def __init__(self, duo, tool):
        self.duo = duo
        self.tool = tool
        self.asked = []  # In the last step.
        self.seen = ""

    async def __call__(self, action, say="go on", owner=lambda request: "allow", **arguments):
        """`owner` answers each request with allow, always or deny. It may be async."""
        self.asked = []
        self.duo.model.will(call(self.tool, action=action, **arguments))
        stream = await asyncio.to_thread(self.duo.client.events, session=MAIN)
        with closing(stream):
            await self.duo.send(say)
            while await asyncio.to_thread(_next_pause, stream) == "approval.requested":
                (request,) = await self.duo.op("approvals list")
                self.asked.append(request)
                await self._answer(request, owner(request))
        self.result = self.duo.events("agent.tool_result", MAIN)[-1]
        self.seen += f"\n{self.result.text}"
        return self.result.text

    async def _answer(self, request, choice):
        if asyncio.iscoroutine(choice):
            choice = await choice
        if choice == "deny":
            await self.duo.op("approvals deny", id=request["id"])
        else:
            await self.duo.op("approvals allow", id=request["id"], always=choice == "always")

    async def open(self, url, **arguments):
        return await self("open", say=f"Go to {url}", url=url, **arguments)

    def ref(self, words):
        """The reference on the newest line that has these words."""
        found = re.findall(rf"{re.escape(words)}[^\n]*?\[ref=(\w+)\]", self.seen)
        assert found, f"{words} is not in {self.seen}"
        return found[-1]

    @property
    def summaries(self):
        return "\n".join(request["summary"] for request in self.asked)


def _next_pause(stream):
    pauses = ("approval.requested", "agent.result", "agent.error")
    return next(event["type"] for event in stream if event["type"] in pauses)


def deny(request):
    return "deny"
