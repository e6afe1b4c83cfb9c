"""Whether a line was said to the assistant. A capable model on this machine settles doubts."""

import asyncio
import time
from dataclasses import replace

import msgspec

from duoduo.refusal import Failure
from duoduo_channels.ambient.room import Room, Settings
from duoduo_channels.ambient.talk import Said, Talk
from duoduo_perception.client import Perception
from duoduo_perception.fault import Fault
from duoduo_perception.judge import remote
from duoduo_perception.judge.scene import Remark, Scene
from duoduo_perception.protocol import JudgeTalk


class MainModel(msgspec.Struct):
    local: bool = False  # What it is sent stays on the owner's machine or network.
    can_be_asked: bool = False


async def main_model(room: Room) -> MainModel:
    """One that cannot be told counts as hosted."""
    try:
        return msgspec.convert(await _call(room, "channel model"), MainModel)
    except Failure:
        return MainModel()


class Judge:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._resting_until = 0.0
        self.endpoint_problem = ""
        self.model_problem = ""

    async def judged(
        self, perception: Perception, talk: Talk, said: Said, settings: Settings, notes: str
    ) -> Said:
        if not self._is_resting():
            self.model_problem = ""
        remarks = talk.scene(said)
        result = await perception.ask(
            JudgeTalk(settings.name, remarks, notes, settings.judge_seconds)
        )
        self.endpoint_problem = result.problem or ""
        addressed = bool(result.addressed)
        if result.doubtful and settings.ask_model:
            opinion = await self._second_opinion(_scene(remarks, settings, notes), settings)
            addressed = addressed if opinion is None else opinion
        return replace(said, addressed=addressed, nearly=result.doubtful and not addressed)

    def _is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    async def _second_opinion(self, scene: Scene, settings: Settings) -> bool | None:
        if self._is_resting():
            return None
        try:
            if (await main_model(self._room)).can_be_asked:
                return await self._ask(scene, settings.judge_seconds)
        except (Failure, Fault) as error:
            cause = f"The main model did not judge a doubtful line. {error.message}"
            self.model_problem = f"{cause} The local judge decides meanwhile."
        self._resting_until = time.monotonic() + remote.REST_SECONDS
        return None

    async def _ask(self, scene: Scene, seconds: float) -> bool:
        answer = await _call(
            self._room,
            "channel ask",
            instructions=remote.instructions(scene),
            text=remote.transcript(scene),
            seconds=seconds,
        )
        return remote.is_yes(str(answer))


def _scene(remarks: list[Remark], settings: Settings, notes: str) -> Scene:
    *earlier, last = remarks
    return Scene(settings.name, notes, tuple(earlier), last)


async def _call(room: Room, operation: str, **arguments: object) -> object:
    session = room.session if room.name else ""
    host = room.host
    return await asyncio.to_thread(
        host.call, operation, kind=host.kind, session=session, **arguments
    )
