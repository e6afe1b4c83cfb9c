"""A scripted model server on loopback. Like a real one, it rejects an unpaired tool call."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from duoduo.testing import anthropic_messages, chat_completions, openai_responses
from duoduo.testing.script import Json, Request, Say, frame

_PROTOCOLS = {
    "chat/completions": chat_completions,
    "messages": anthropic_messages,
    "responses": openai_responses,
}


@dataclass
class ScriptedModel:
    """Answers from `queue` while that has entries, and otherwise from `script`.

    A stand-in for one service overrides `refusal`, `frames` and `listing`.
    """

    script: Callable[[Request], Say | str] = lambda request: "ok"
    key: str = "scripted-dummy-key"
    name: str = "scripted"
    window: int = 128_000
    rejects: Sequence[str] = ()  # Request fields that this server does not know.
    queue: deque[Say | str] = field(default_factory=deque)
    requests: list[Request] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    # Hosts that a client asked for, with this server as its proxy.
    tunnels: list[str] = field(default_factory=list)
    owner: str = ""  # Listed as `owned_by`. A local server's name here means that it has no prices.

    def __enter__(self) -> Self:
        self.closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), type("Handler", (_Handler,), {"model": self}))
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        return self

    def __exit__(self, *error: object) -> None:
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def will(self, *replies: Say | str) -> None:
        self.queue.extend(replies)

    def variables(self) -> dict[str, str]:
        return {"ALADUO_BASE_URL": self.url, "ALADUO_API_KEY": self.key, "ALADUO_MODEL": self.name}

    def refusal(self, request: Request) -> Say | None:
        """The error that a request deserves, if any."""
        fault = chat_completions.fault(request, self.window, self.rejects)
        return Say(fault, status=400) if fault else None

    def next_reply(self, request: Request) -> Say:
        self.requests.append(request)
        reply = self.queue.popleft() if self.queue else self.script(request)
        return Say(reply) if isinstance(reply, str) else reply

    def frames(self, request: Request, say: Say) -> Iterator[str]:
        if say.frames:
            return (frame(data, data.get("type", "")) for data in say.frames)
        frames: Iterator[str] = _PROTOCOLS[request.path].frames(request, say)
        return frames

    def listing(self, path: str) -> Json | None:
        """The answer to a GET. None if there is no such path."""
        if not path.endswith("/models"):
            return None
        listed = {"id": self.name, "max_model_len": self.window, "owned_by": self.owner}
        return {"object": "list", "data": [listed]}

    def wait(self, gate: threading.Event | None) -> None:
        while gate and not gate.wait(0.02) and not self.closing.is_set():
            pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    model: ScriptedModel

    def handle(self) -> None:
        with suppress(ConnectionError):  # The client was cancelled or killed.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        self.model.tunnels.append(self.path)
        self._error(Say("This server forwards nothing.", status=403))

    def do_GET(self) -> None:
        listing = self.model.listing(self.path)
        if self.headers.get("Upgrade"):
            self._error(Say("This server has no WebSocket; post the request.", status=426))
        elif listing is None:
            self._error(Say("There is no such path.", status=404))
        else:
            self._json(200, listing, {})

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            return
        path = self.path.partition("?")[0]
        protocol = next((name for name in _PROTOCOLS if path.endswith(f"/{name}")), None)
        if not self._has_key():
            self._error(Say("Incorrect API key provided.", status=401))
        elif protocol is None:
            self._error(Say("There is no such path.", status=404))
        else:
            self._complete(raw, protocol)

    def _has_key(self) -> bool:
        key = self.model.key
        return self.headers["Authorization"] == f"Bearer {key}" or self.headers["x-api-key"] == key

    def _complete(self, raw: bytes, protocol: str) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            request = Request(raw, _PROTOCOLS[protocol].as_chat(json.loads(raw)), protocol, headers)
            refusal = self.model.refusal(request)
        except (ValueError, KeyError) as error:
            refusal = Say(f"Invalid request: {error}", status=400)
        if refusal:
            self.model.rejected.append(refusal.text or json.dumps(refusal.error))
            self._error(refusal)
        else:
            self._answer(request, self.model.next_reply(request))

    def _answer(self, request: Request, say: Say) -> None:
        self.model.wait(say.hold)
        if say.status != 200:
            self._error(say)
        elif request.body.get("stream"):
            self._stream(self.model.frames(request, say), say)
        else:
            self._json(200, _PROTOCOLS[request.path].whole(request, say), {})

    def _stream(self, frames: Iterator[str], say: Say) -> None:
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        self._start(200, {**headers, **say.headers})
        for number, text in enumerate(frames):
            if number == say.stall_after:
                self.model.wait(say.resume)
            if number == say.cut_after:
                self.close_connection = True
                return
            content = text.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))
        self.wfile.write(b"0\r\n\r\n")

    def _error(self, say: Say) -> None:
        message = say.text or "The server is overloaded."
        plain = {"error": {"message": message, "type": "invalid_request_error"}}
        self._json(say.status, say.error or plain, say.headers)

    def _json(self, status: int, body: object, headers: dict[str, str]) -> None:
        content = json.dumps(body).encode()
        own = {"Content-Type": "application/json", "Content-Length": str(len(content))}
        self._start(status, {**own, **headers})
        self.wfile.write(content)

    def _start(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
