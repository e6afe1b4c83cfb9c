"""A channel's scoped socket, for asynchronous code: messages in, events out."""

import base64
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2

from duoduo import events
from duoduo.channel import Host
from duoduo.client import Client, DaemonDown
from duoduo.refusal import Failure, Refusal

log = logging.getLogger(__name__)
File = tuple[str, bytes]  # A name, and the content.
MAX_EVENT_BYTES = 64_000_000


class Event(dict[str, Any]):
    """An event as the socket's JSON gives it. `typed` is the same event, decoded."""

    def __init__(self, data: events.Json) -> None:
        super().__init__(data)
        self.typed: events.Event = events.from_json(data)


class Link:
    """It keeps no connection between requests, so there is nothing to close."""

    def __init__(self, host: Host, socket: Path | None = None) -> None:
        """`socket` is for a window, whose daemon may be on another machine."""
        self.host = host
        self._socket = socket or host.socket
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        transport = httpx2.AsyncHTTPTransport(uds=str(self._socket), limits=limits, trust_env=False)
        self._http = httpx2.AsyncClient(transport=transport, base_url="http://duoduo", timeout=None)

    def is_up(self) -> bool:
        return Client(self._socket).is_up()

    async def send(
        self, session: str, text: str, *, files: Sequence[File] = (), **fields: Any
    ) -> str:
        """Returns the event's id once the message is on the disk.

        Only then may the platform be acknowledged.
        """
        attachments = [_attachment(name, content) for name, content in files]
        message = {"session": session, "text": text, "attachments": attachments, **fields}
        response = await self._post("/v1/messages", message)
        return str(response.json()["event_id"])

    async def admit(self, session: str, text: str, *, id: str, **fields: Any) -> str | None:
        """Like `send`, but a refusal is answered in the conversation, and gives None."""
        try:
            return await self.send(session, text, id=id, **fields)
        except Refusal as refusal:
            await self.notice(session, refusal.message, once=id)
            return None

    async def acknowledge(self, event: Mapping[str, Any]) -> None:
        await self.delivered(event["session_key"], event["id"])

    async def delivered(self, session: str, *event_ids: str) -> None:
        """Take events out of the outbox."""
        await self._post("/v1/acks", {"session": session, "events": event_ids})

    async def attachment(self, session: str, file: str) -> bytes:
        with _daemon_watched():
            query = {"session": session, "file": file}
            response = await self._http.get("/v1/attachments", params=query)
            await _check(response)
        return response.content

    @asynccontextmanager
    async def events(self, **query: str) -> AsyncIterator[AsyncIterator[Event]]:
        """The events of this channel's sessions. The subscription is in place inside the block."""
        request = self._http.build_request("GET", "/v1/events", params=query)
        with _daemon_watched():
            response = await self._http.send(request, stream=True)
            await _check(response)
        async with aclosing(response), aclosing(_follow(response)) as stream:
            yield stream

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        """Run an operation. One that streams gives the list of its items."""
        response = await self._post(f"/v1/operations/{quote(operation)}", arguments)
        items = []
        for line in response.content.splitlines():
            match json.loads(line):
                case {"item": item}:
                    items.append(item)
                case {"result": None}:
                    return items
                case {"result": result}:
                    return result
                case {"error": error}:
                    raise Failure.from_json(error)
        raise DaemonDown(reached=True)

    async def notice(self, session: str, text: str, *, once: str) -> None:
        """Put a text in a session's outbox. A repeat under the name `once` adds nothing."""
        kind = self.host.kind
        await self.call("channel notice", kind=kind, session=session, text=text, once=once)

    async def problem(self, name: str, text: str) -> None:
        """Show a fault in status until it is cleared with an empty text."""
        await self.call("channel report", kind=self.host.kind, problems={name: text})

    async def _post(self, path: str, body: object) -> httpx2.Response:
        content = json.dumps(body)  # As ASCII, in which half a surrogate pair can be written.
        headers = {"Content-Type": "application/json"}
        with _daemon_watched():
            response = await self._http.post(path, content=content, headers=headers)
            await _check(response)
        return response


def _attachment(name: str, content: bytes) -> dict[str, str]:
    return {"name": name, "data": base64.b64encode(content).decode()}


def known(data: events.Json) -> Event | None:
    """None for an event of a type or shape that this version does not know."""
    try:
        return Event(data)
    except ValueError as error:
        log.warning("An event is passed over: %s", error)
        return None


async def _follow(response: httpx2.Response) -> AsyncGenerator[Event]:
    with _daemon_watched():
        async for sent in httpx2.EventSource(response, MAX_EVENT_BYTES):
            event = known(json.loads(sent.data)) if sent.data else None
            if event:
                yield event
    raise DaemonDown(reached=True)


async def _check(response: httpx2.Response) -> None:
    if response.is_error:
        await response.aread()
        raise Failure.from_json(response.json()["error"])


@contextmanager
def _daemon_watched() -> Iterator[None]:
    try:
        yield
    except httpx2.ConnectError:
        raise DaemonDown(reached=False) from None
    except httpx2.TransportError:
        raise DaemonDown(reached=True) from None
