"""The channel's process: the room pages, the outbox, and the perception service's health."""

import asyncio
import hmac
from contextlib import suppress
from functools import partial
from importlib.resources import files
from urllib.parse import parse_qs, unquote

from websockets.asyncio.server import ServerConnection
from websockets.asyncio.server import serve as listen
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from duoduo.channel import Host
from duoduo.refusal import Refusal
from duoduo_channels.ambient import page_protocol
from duoduo_channels.ambient.audio_input import refusing
from duoduo_channels.ambient.commands import variables, voices
from duoduo_channels.ambient.live import LiveRoom
from duoduo_channels.ambient.page_protocol import (
    Claim,
    FromPage,
    HeldBy,
    Interrupt,
    NameBadge,
    Note,
    Progress,
    Release,
    State,
    Take,
    Teach,
    Typed,
)
from duoduo_channels.ambient.room import Room, port
from duoduo_channels.link import Event, Link
from duoduo_channels.outbox import Outbox, Part
from duoduo_perception.client import Address, connected, located
from duoduo_perception.fault import Fault
from duoduo_perception.protocol import EngineHealth, Watch

RECONNECT_SECONDS = 3
ADDRESS_SECONDS = 3  # How often an open page's address is checked again.
MAX_MESSAGE_BYTES = 200_000
_ASSETS = {
    "/page/room.js": "text/javascript",
    "/page/capture.js": "text/javascript",
    "/page/room.css": "text/css",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


async def serve(host: Host) -> None:
    with refusing():
        async with located(variables(host)) as address:
            rooms = Rooms(host, address)
            await _listen(rooms, port(host))
            outbox = Outbox(rooms.link, rooms.parts, rooms.watch)
            await asyncio.gather(outbox.run(), rooms.watch_health())


async def _listen(rooms: "Rooms", port: int) -> None:
    try:
        await listen(
            rooms.attend,
            "127.0.0.1",
            port,
            process_request=rooms.admit,
            compression=None,
            max_size=MAX_MESSAGE_BYTES,
        )
    except OSError as error:
        cause = f"Cannot listen on port {port}: {error.strerror}."
        raise Refusal("port_in_use", f"{cause} Set ALADUO_AMBIENT_PORT to a free port.") from None


class Rooms:
    def __init__(self, host: Host, address: Address) -> None:
        self._host = host
        self._address = address
        self._live: dict[str, LiveRoom] = {}
        self._opening = asyncio.Condition()
        self._engine_problems: dict[str, str] = {}  # By engine.
        self.link = Link(host)

    def admit(self, page: ServerConnection, request: Request) -> Response | None:
        if request.path in _ASSETS:
            return _file(page, request.path, _ASSETS[request.path])
        if not self._room(request):
            return page.respond(
                401, "Open the address that `duoduo channel ambient room list` prints.\n"
            )
        return None if "Upgrade" in request.headers else _file(page, "/page/room.html", "text/html")

    async def attend(self, page: ServerConnection) -> None:
        room = self._room(page.request) if page.request else None
        if room is None:
            return
        try:
            live = await self._open(room)
        except Refusal as refusal:
            page_protocol.tell([page], State(HeldBy.NOBODY, [str(refusal)]))
            return
        await live.refresh()
        live.join(page)
        checking = asyncio.create_task(self._close_once_withdrawn(page, room))
        try:
            await _follow(live, page)
        finally:
            checking.cancel()
            await live.leave(page)

    async def _close_once_withdrawn(self, page: ServerConnection, room: Room) -> None:
        token = room.token()
        while room.folder.exists() and room.token() == token:  # noqa: ASYNC110 - Files tell nobody.
            await asyncio.sleep(ADDRESS_SECONDS)
        await page.close(1008, "withdrawn")

    def watch(self, event: Event) -> None:
        live = self._live.get(event.typed.session_key)
        if live:
            live.watch(event.typed)

    def parts(self, event: Event) -> list[Part]:
        return [partial(self._deliver, event)]

    async def watch_health(self) -> None:
        while True:
            try:
                await self._follow_health()
            except Fault as fault:
                await self._report({}, {"": str(fault)})
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _deliver(self, event: Event) -> None:
        session = event.typed.session_key
        async with self._opening:
            await self._opening.wait_for(lambda: session in self._live)
        await self._live[session].deliver(event.typed)

    async def _follow_health(self) -> None:
        async with connected(self._address) as perception:
            await perception.send(Watch(await asyncio.to_thread(voices, self._host)))
            while True:
                engines = (await perception.health()).engines
                details = {name: _standing(engine) for name, engine in engines.items()}
                await self._report(details, _problems(engines))

    async def _report(self, details: dict[str, str], problems: dict[str, str]) -> None:
        self._engine_problems = problems
        for live in self._live.values():
            self._show_engines(live)
        listed = {"legs": "\n".join(problems.values())}
        await self.link.call(
            "channel report", kind=self._host.kind, details=details, problems=listed
        )

    def _show_engines(self, live: LiveRoom) -> None:
        """Another room's voice is not this one's concern."""
        shown = [
            problem
            for name, problem in self._engine_problems.items()
            if not name.startswith("speech ") or name == f"speech {live.settings.voice}"
        ]
        live.show_problem("engines", "\n".join(shown))

    def _room(self, request: Request) -> Room | None:
        path, _, query = request.path.partition("?")
        for room in Room.all(self._host):
            if f"/{room.name}" == unquote(path) and _holds_token(query, room):
                return room
        return None

    async def _open(self, room: Room) -> LiveRoom:
        async with self._opening:
            if room.session not in self._live:
                settings = await asyncio.to_thread(room.settings)
                live = LiveRoom(room, settings, self.link, self._address)
                await live.restore()
                self._show_engines(live)
                self._live[room.session] = live
                self._opening.notify_all()
        return self._live[room.session]


def _holds_token(query: str, room: Room) -> bool:
    given = parse_qs(query).get("token", [""])[0]
    return hmac.compare_digest(given.encode(errors="replace"), room.token().encode())


async def _follow(live: LiveRoom, page: ServerConnection) -> None:
    with suppress(ConnectionClosed):
        async for frame in page:
            try:
                request = frame if isinstance(frame, bytes) else page_protocol.read(frame)
            except (ValueError, RecursionError):
                await page.close(1008, "bad_message")
                return
            try:
                await _obey(live, page, request)
            except Refusal as refusal:
                page_protocol.tell([page], Note(refusal.message))


async def _obey(live: LiveRoom, page: ServerConnection, request: FromPage | bytes) -> None:
    microphone = live.microphone(page)
    match request:
        case bytes() if microphone:
            microphone.feed(request)
        case Take():
            await live.take(page, request)
        case Release():
            await live.release(page)
        case Typed():
            await live.typed(request.text.strip())
        case Claim():
            await live.claim(request.id)
        case NameBadge():
            await live.name_badge(request.badge, request.name)
        case Teach():
            live.teach(request.on)
        case Interrupt():
            await live.interrupt()
        case Progress() if microphone and microphone.playback:
            microphone.playback.progress(request.id, request.share)


def _problems(engines: dict[str, EngineHealth]) -> dict[str, str]:
    return {name: f"{name}: {each.problem}" for name, each in engines.items() if each.problem}


def _standing(engine: EngineHealth) -> str:
    if engine.problem:
        state = "down"
    elif engine.untried:
        state = "not called yet"
    else:
        state = "up"
    if engine.restarts:
        return f"{state} ({engine.runs}, restarts: {engine.restarts})"
    return f"{state} ({engine.runs})"


def _file(page: ServerConnection, path: str, kind: str) -> Response:
    response = page.respond(200, (files(__package__) / path[1:]).read_text("utf-8"))
    del response.headers["Content-Type"]
    response.headers.update(_HEADERS | {"Content-Type": f"{kind}; charset=utf-8"})
    return response
