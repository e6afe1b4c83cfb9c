"""One stream of a room's sound, from a microphone or a replay, through the perception service."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from duoduo.refusal import Failure, Refusal
from duoduo_channels.ambient.room import Room, Settings
from duoduo_perception.client import Address, Perception, connected
from duoduo_perception.fault import Fault
from duoduo_perception.protocol import (
    Flush,
    Listen,
    Playing,
    Report,
    Result,
    Tune,
    VoicesChanged,
)

_LAST = "last"


class AudioInput:
    def __init__(self, room: Room, perception: Perception) -> None:
        self._room = room
        self.perception = perception

    async def tune(self, settings: Settings, notes: str) -> None:
        pause = settings.pause_ms / 1000
        await self.perception.send(Tune(settings.name, settings.language, pause, notes))

    async def taken(self) -> None:
        """Returns once the service has taken in all the sound that was sent."""
        await self.perception.ask(Playing(""))

    async def finish(self) -> None:
        """No more sound will come. `events` ends once the rest has been read."""
        await self.perception.send(Flush(id=_LAST))

    async def events(self) -> AsyncIterator[Report]:
        while True:
            report = await self.perception.event()
            match report:
                case Result() if report.id == _LAST:
                    return
                case VoicesChanged():  # Stored before the utterance that bears a new badge.
                    await asyncio.to_thread(self._room.save, "voices", report.voices)
                case _:
                    yield report


@asynccontextmanager
async def opened(
    room: Room, address: Address, settings: Settings, notes: str, rate: int, *, live: bool
) -> AsyncIterator[AudioInput]:
    with room.listening():
        async with connected(address) as perception:
            await perception.ask(Listen(rate, live=live, voices=room.load("voices")))
            stream = AudioInput(room, perception)
            await stream.tune(settings, notes)
            yield stream


@contextmanager
def refusing() -> Iterator[None]:
    """Perception's faults, as duoduo names them."""
    try:
        yield
    except Fault as fault:
        kind = Failure if fault.failed else Refusal
        raise kind(fault.code, fault.message) from None
