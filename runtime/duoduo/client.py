"""The socket client. It speaks through `httptools`, since `http.client` is slow to import."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import httptools

from duoduo.home import Home
from duoduo.refusal import Failure

RECEIVE_BYTES = 65_536
_UNQUOTED = "/?&=%+:"  # Anything else in a path could break the request's first line.


class DaemonDown(Failure):
    def __init__(self, reached: bool) -> None:
        cause = (
            "The daemon went away before it answered" if reached else "The daemon is not running"
        )
        super().__init__("daemon_down", f"{cause}. Start it with `duoduo daemon start`.")
        self.reached = reached  # If so, the request may have been carried out.


class Client:
    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    def for_home(home: Home) -> "Client":
        """In a session's shell or a channel's process, ALADUO_SOCKET names its own socket."""
        return Client(Path(os.environ.get("ALADUO_SOCKET") or home.socket))

    def is_up(self) -> bool:
        try:
            self._connect().close()
        except DaemonDown:
            return False
        return True

    def send(self, session: str, text: str, **fields: Any) -> str:
        """Returns the event's id once the message is on the disk."""
        return str(
            self.request("POST", "/v1/messages", {"session": session, "text": text, **fields})[
                "event_id"
            ]
        )

    def acknowledge(self, event: dict[str, Any]) -> None:
        self.request("POST", "/v1/acks", {"session": event["session_key"], "events": [event["id"]]})

    def attachment(self, session: str, file: str) -> bytes:
        with closing(
            self._open("GET", f"/v1/attachments?{urlencode({'session': session, 'file': file})}")
        ) as stream:
            return stream.read()

    def events(self, **query: str) -> "Stream":
        """The subscription is in place when this returns."""
        return self._open("GET", f"/v1/events?{urlencode(query)}")

    def request(self, method: str, path: str, body: object = None) -> Any:
        with closing(self._open(method, path, body)) as stream:
            for line in stream.lines():
                return json.loads(line)
        raise DaemonDown(reached=True)

    def operate(
        self, name: str, arguments: dict[str, Any], report: Callable[[str, Any], None]
    ) -> Any:
        """Run an operation. `report` gets each `progress` text and `item` before the result."""
        with closing(self._open("POST", f"/v1/operations/{quote(name)}", arguments)) as stream:
            for line in stream.lines():
                ((kind, value),) = json.loads(line).items()
                if kind == "result":
                    return value
                if kind == "error":
                    raise Failure.from_json(value)
                report(kind, value)
        raise DaemonDown(reached=True)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.path))
        except OSError:
            connection.close()
            raise DaemonDown(reached=False) from None
        return connection

    def _open(self, method: str, path: str, body: object = None) -> "Stream":
        content = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{method} {quote(path, safe=_UNQUOTED)} HTTP/1.1\r\nHost: duoduo\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        stream = Stream(self._connect())
        try:
            if stream.ask(head.encode() + content) >= 400:
                raise Failure.from_json(json.loads(stream.read())["error"])
        except BaseException:
            stream.close()
            raise
        return stream


class _Response:
    """What the parser has found so far. It calls the `on_` methods."""

    def __init__(self) -> None:
        self.has_head = False
        self.body = bytearray()
        self.is_whole = False

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.is_whole = True


class Stream:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._response = _Response()
        self._parser = httptools.HttpResponseParser(self._response)

    def ask(self, request: bytes) -> int:
        """Send the request, and return the answer's status."""
        try:
            self._connection.sendall(request)
        except OSError:
            raise DaemonDown(reached=True) from None
        while not self._response.has_head:
            self._receive()
        return self._parser.get_status_code()

    def read(self) -> bytes:
        while not self._response.is_whole:
            self._receive()
        return bytes(self._response.body)

    def lines(self) -> Iterator[bytes]:
        with suppress(DaemonDown):
            while line := self._line():
                yield line

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Server-sent events, until the daemon goes away."""
        for line in self.lines():
            if line.startswith(b"data:") and line.endswith(b"\n"):
                yield json.loads(line.removeprefix(b"data:"))

    def close(self) -> None:
        self._connection.close()

    def _line(self) -> bytes:
        """Empty at the end of the body."""
        body = self._response.body
        length = body.find(b"\n") + 1
        while not length and not self._response.is_whole:
            searched = len(body)
            self._receive()
            length = body.find(b"\n", searched) + 1
        line = bytes(body[: length or len(body)])
        del body[: len(line)]
        return line

    def _receive(self) -> None:
        try:
            received = self._connection.recv(RECEIVE_BYTES)
            self._parser.feed_data(received)
        except (OSError, httptools.HttpParserError):
            raise DaemonDown(reached=True) from None
        if not received:
            raise DaemonDown(reached=True)
