"""The HTTP server under both stand-ins."""

import email
import email.policy
import json
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class Loopback:
    """A subclass answers with `route`. `upon` queues what happens instead at the next calls."""

    def __enter__(self):
        self.lock = threading.Condition()
        self.faults = defaultdict(deque)
        self._calls = defaultdict(deque)
        self.violations = []  # Requests that broke a documented limit.
        self._server = ThreadingHTTPServer(
            ("127.0.0.1", 0), type("Handler", (_Handler,), {"service": self})
        )
        self._server.block_on_close = False
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def upon(self, name, *faults):
        """A fault is an answer, or a function that is given the normal handling to call or not."""
        self.faults[name].extend(faults)

    def begin_anew(self):
        """For the next test with the same channel: nothing has been sent, or counts to a rate."""
        self.sent.clear()
        self.faults.clear()
        with self.lock:
            self._calls.clear()

    def is_too_fast(self, what, most, seconds):
        """Counts one more call, unless there have been `most` within that time."""
        with self.lock:
            calls = self._calls[what]
            while calls and calls[0] < time.monotonic() - seconds:
                calls.popleft()
            if len(calls) >= most:
                return True
            calls.append(time.monotonic())
            return False

    def handle(self, name, normal):
        fault = self.faults[name].popleft() if self.faults[name] else None
        if fault is None:
            return normal()
        return fault(normal) if callable(fault) else fault


def _fields(kind, raw):
    if "multipart" in kind:
        return _form(kind, raw)
    return json.loads(raw) if "json" in kind else dict(parse_qsl(raw.decode()))


def _form(kind, raw):
    head = f"Content-Type: {kind}\r\n\r\n".encode()
    fields = {}
    for part in email.message_from_bytes(head + raw, policy=email.policy.HTTP).iter_parts():
        name = part.get_param("name", header="content-disposition")
        data = part.get_payload(decode=True)
        fields[name] = (part.get_filename(), data) if part.get_filename() else data.decode()
    return fields


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass

    def answer(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:  # The sender was killed, and no service acts on half a request.
            self.close_connection = True
            return
        request = self._request(url.query, raw)
        self._respond(*self.service.route(self.command, unquote(url.path), request))

    def _request(self, query, raw):
        request = dict(parse_qsl(query))
        request.update(_fields(self.headers.get("Content-Type", ""), raw))
        request.update(_size=len(raw), _auth=self.headers["Authorization"])
        return request

    def _respond(self, status, body, *headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(content)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = answer
