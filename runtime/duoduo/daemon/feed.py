"""A live stream of events: what the reader missed, then each new one, with no gap or repeat."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable

from msgspec import structs
from sse_starlette import EventSourceResponse
from starlette.types import Receive, Scope, Send

from duoduo.core import Core
from duoduo.events import Delta, Event, Json, Retrying
from duoduo.home import kind_of
from duoduo.sessions.scrollback import ends_stream

EVENTS_AT_ONCE = 16  # In one write.
MAX_BEHIND = 20_000  # A reader this far behind is cut off. It can ask again with `after`.


class Feed(EventSourceResponse):
    """Follows one session, or every session of a kind, or with neither, everything."""

    def __init__(
        self, core: Core, session: str, kind: str, after: int | None, *, unread: bool
    ) -> None:
        super().__init__(self._stream())
        self._core = core
        self._session = session
        self._kind = kind
        self._after = after
        self._unread = unread
        self._queue: asyncio.Queue[Event] = asyncio.Queue()
        self._overrun = False
        self._start = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        store = self._core.store
        self._start = store.spine.seq
        store.door.listeners.append(self._offer)
        try:
            with self._core.notifier.subscribed(
                self._session or self._kind, is_session=bool(self._session)
            ):
                await super().__call__(scope, receive, send)
        finally:
            store.door.listeners.remove(self._offer)

    def _wants(self, session: str) -> bool:
        if self._session:
            return session == self._session
        return self._kind in ("", kind_of(session))

    def _offer(self, event: Event) -> None:
        self._overrun = self._overrun or self._queue.qsize() >= MAX_BEHIND
        if not self._overrun and self._wants(event.session_key):
            self._queue.put_nowait(event)

    def _missed(self) -> Iterable[Event]:
        store = self._core.store
        if self._after is None:
            return self._outboxes() if self._unread else ()
        if self._session:
            return store.mailboxes.since(self._session, self._after)
        return store.spine.after(self._after)

    def _outboxes(self) -> list[Event]:
        store = self._core.store
        keys = [self._session] if self._session else [each.key for each in store.sessions.all()]
        unread = [
            event for key in keys if self._wants(key) for event in store.mailboxes.outbox(key)
        ]
        return sorted(unread, key=lambda event: event.seq)

    async def _stream(self) -> AsyncIterator[bytes]:
        for event in self._missed():
            if event.seq > self._start:
                break
            if self._wants(event.session_key):
                yield self._frame(event)
        while not (self._overrun and self._queue.empty()):
            events = [await self._queue.get()]
            while not self._queue.empty() and len(events) < EVENTS_AT_ONCE:
                events.append(self._queue.get_nowait())
            yield b"".join(map(self._frame, events))

    def _frame(self, event: Event) -> bytes:
        # ASCII keeps U+2028 and its like from splitting the line in a careless reader.
        data = f"data: {json.dumps(self._data(event))}\r\n\r\n"
        name = f"id: {event.id}\r\n" if event.id else ""
        return (name + data).encode()

    def _data(self, event: Event) -> Json:
        return event.to_json()


class PageFeed(Feed):
    """Everything, beginning with what each running turn has streamed so far.

    An event that is not stored has the number of the last one that was. From that, the page tells
    whether a conversation that it has read holds those words already.
    """

    def __init__(self, core: Core) -> None:
        super().__init__(core, session="", kind="", after=None, unread=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for key, work in self._core.conversations.working.items():
            if work.turn and work.turn.waiting:
                self._offer(Event(key, Retrying(work.turn.waiting)))
            elif work.turn and work.turn.shown_so_far:
                self._offer(Event(key, Delta(work.turn.shown_so_far)))
        await super().__call__(scope, receive, send)

    def _offer(self, event: Event) -> None:
        super()._offer(structs.replace(event, seq=event.seq or self._core.store.spine.seq))

    def _data(self, event: Event) -> Json:
        return {**event.to_json(), "ends_stream": ends_stream(event)}
