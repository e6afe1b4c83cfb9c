"""The WebSocket service. It stores nothing: a room's voices and notes come from its client."""

import asyncio
import base64
import hmac
import re
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from websockets import http11
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from duoduo_perception import protocol
from duoduo_perception.audio import Converter
from duoduo_perception.badges import Badges
from duoduo_perception.engines import Engines
from duoduo_perception.fault import Fault
from duoduo_perception.judge.scene import Scene
from duoduo_perception.listener import Listener
from duoduo_perception.models import verify
from duoduo_perception.protocol import (
    MAX_MESSAGE_BYTES,
    PATH,
    EngineHealth,
    Error,
    Flush,
    Health,
    JudgeTalk,
    Listen,
    Playing,
    Report,
    Request,
    Result,
    Speak,
    Tune,
    Watch,
)

MAX_SPOKEN_CHARS = 1000
PROBE_SECONDS = 2


@asynccontextmanager
async def serving(
    variables: Mapping[str, str], token: str, host: str, port: int
) -> AsyncIterator[int]:
    """Gives the port that it listens on."""
    async with (
        aclosing(Engines(variables)) as engines,
        serve(
            partial(_attend, engines),
            host,
            port,
            process_request=partial(_admit, token),
            compression=None,
            max_size=MAX_MESSAGE_BYTES,
            # A client that replays a recording is made to wait, and so are its pongs.
            ping_timeout=600,
        ) as server,
    ):
        yield next(iter(server.sockets)).getsockname()[1]


def _admit(
    token: str, connection: ServerConnection, request: http11.Request
) -> http11.Response | None:
    given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
    if not hmac.compare_digest(given, f"Bearer {token}".encode()):
        return connection.respond(401, "Give the token as a bearer credential.\n")
    if request.path != PATH:
        return connection.respond(404, f"This service speaks at {PATH}.\n")
    return None


async def _attend(engines: Engines, connection: ServerConnection) -> None:
    with suppress(ConnectionClosed):
        await Handler(engines, connection).run()


class Handler:
    """One client's connection."""

    def __init__(self, engines: Engines, connection: ServerConnection) -> None:
        self._engines = engines
        self._connection = connection
        self._listener: Listener | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            async for frame in self._connection:
                if isinstance(frame, bytes):
                    await self._feed(frame)
                else:
                    await self._receive(protocol.read_request(frame))
        finally:
            for task in self._tasks:
                task.cancel()

    async def _feed(self, pcm: bytes) -> None:
        try:
            await self._listening().feed(pcm)
        except Fault as fault:
            await self._emit(Error.of(fault))

    async def _receive(self, request: Request | Error) -> None:
        match request:
            case Error():
                await self._emit(request)
            case Listen() | Tune() | Playing():  # These keep their place among the sound.
                await self._answer(request)
            case _:
                self._spawn(self._answer(request))

    async def _answer(self, request: Request) -> None:
        try:
            result = await self._carry_out(request)
        except Fault as fault:
            await self._emit(Error.of(fault, request.id))
        except ValueError as error:
            await self._emit(Error.of(protocol.bad_message(error), request.id))
        else:
            if request.id is not None:
                result.id = request.id
                await self._emit(result)

    async def _carry_out(self, request: Request) -> Result:
        match request:
            case JudgeTalk():
                return await self._judge(request)
            case Speak():
                return await self._speak(request)
            case Listen():
                self._listen(request)
            case Tune():
                self._tune(request)
            case Playing():
                self._listening().playing(request.text[:MAX_SPOKEN_CHARS])
            case Flush():
                await self._listening().flush()
            case Watch():
                await self._watch(request.voices)
        return Result()

    def _listen(self, request: Listen) -> None:
        if self._listener:
            raise Fault("bad_message", "A connection carries one stream. Open another.")
        badges = Badges.from_json(request.voices) if request.voices else Badges()
        converter = Converter(request.rate, request.channels)
        self._listener = Listener(self._engines, self._emit, badges, converter, live=request.live)
        self._spawn(self._listener.run())

    def _tune(self, request: Tune) -> None:
        _check_tuning(request)
        listener = self._listening()
        listener.name = request.name
        listener.notes = request.notes
        listener.language = request.language
        listener.cutter.pause_seconds = request.pause

    async def _judge(self, request: JudgeTalk) -> Result:
        *earlier, last = request.talk
        scene = Scene(request.name, request.notes, tuple(earlier), last)
        judge = self._engines.judge
        verdict = await judge.verdict(scene, request.deadline)
        return Result(addressed=verdict.addressed, doubtful=verdict.doubtful, problem=judge.problem)

    async def _speak(self, request: Speak) -> Result:
        if len(request.text) > MAX_SPOKEN_CHARS:
            raise Fault("text_too_long", f"Speak at most {MAX_SPOKEN_CHARS} characters at a time.")
        wav = await self._engines.speak(request.text, request.voice)
        if self._listener:
            self._spawn(self._listener.learn_own(wav))
        return Result(wav=base64.b64encode(wav).decode())

    async def _watch(self, voices: list[str]) -> None:
        """Keep the engines running, and report their health now and whenever it changes."""
        for voice in voices:
            self._engines.prepare(voice)
        presence = None
        reported = None
        while True:
            await self._engines.revive()
            if presence is None or presence.problem:
                presence = _health_of_file(self._engines.models.presence)
            health = Health({"presence": presence, **self._engines.health()})
            if health != reported:
                reported = health
                await self._emit(health)
            await asyncio.sleep(PROBE_SECONDS)

    def _listening(self) -> Listener:
        if not self._listener:
            raise Fault("bad_message", "Send `listen` first.")
        return self._listener

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            self._connection.transport.abort()  # A stream that nobody reads must not look alive.
            if not isinstance(error, ConnectionClosed):
                raise error

    async def _emit(self, report: Report) -> None:
        await self._connection.send(protocol.encode(report))


def _check_tuning(request: Tune) -> None:
    is_language = re.fullmatch(r"auto|[a-z]{2,3}", request.language)
    if not is_language or not 0.2 <= request.pause <= 5 or len(request.name) > 60:
        text = "Give a name of up to 60 letters, a code such as en, and a pause of 0.2 to 5 s."
        raise Fault("bad_value", text)


def _health_of_file(model: Path) -> EngineHealth:
    try:
        verify(model)
    except Fault as fault:
        return EngineHealth(model.name, str(fault))
    return EngineHealth(model.name, "")
