"""The device that holds a room's microphone.

What it hears is judged and recorded, and it is the one that speaks.
"""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from duoduo.refusal import Failure
from duoduo_channels.ambient import audio_input
from duoduo_channels.ambient.audio_input import AudioInput
from duoduo_channels.ambient.page_protocol import ToPage
from duoduo_channels.ambient.playback import Playback
from duoduo_channels.ambient.talk import Said
from duoduo_perception.client import Address
from duoduo_perception.fault import Fault
from duoduo_perception.judge.name import marked
from duoduo_perception.protocol import Gap, Report, StretchRead, Utterance, VoiceBegan

if TYPE_CHECKING:
    from duoduo_channels.ambient.live import LiveRoom

MAX_QUEUED_PACKETS = 300  # Half a minute, at the page's ten packets a second.
_MURMURS = "m+|h+m+|mhm|u+h+|um|huh|oh|ah|yeah|yes|yep|ok|okay|right|i see|[嗯哦啊对好是的]"
_MURMUR = re.compile(rf"(?i)(?:(?:{_MURMURS})\W*){{1,3}}")
_STOPS = (
    "stop|quiet|be quiet|shut up|enough|that's enough|never mind|停下?|别说了|闭嘴|够了|好了|行了"
)
_STOP = re.compile(rf"(?i)(?:ok|okay|please)?(?:\W*(?:{_STOPS}))+\W*(?:please)?")


class Microphone:
    def __init__(
        self, live: "LiveRoom", address: Address, rate: int, tell: Callable[[ToPage], None]
    ) -> None:
        self._live = live
        self._tell = tell
        self._packets: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._rate = rate
        self._began = 0.0  # When the stream's clock read zero.
        self._lost = 0.0  # Seconds of sound dropped and not yet recorded as a gap.
        self._unread_since = 0.0
        self._leaks = False  # Its loudspeaker is heard, so a voice alone is no reason to pause.
        self.playback: Playback | None = None
        self.task = asyncio.create_task(self._run(address))

    def feed(self, pcm: bytes) -> None:
        if self._packets.qsize() < MAX_QUEUED_PACKETS:
            self._packets.put_nowait(pcm)
        else:
            self._lost += self._seconds(pcm)

    async def release(self) -> None:
        """Returns once the last words that it heard are recorded."""
        self._packets.put_nowait(None)
        await asyncio.wait([self.task])

    def _seconds(self, pcm: bytes) -> float:
        return len(pcm) / 2 / self._rate

    async def _run(self, address: Address) -> None:
        live = self._live
        try:
            await live.refresh()
            opening = audio_input.opened(
                live.room, address, live.settings, live.notes, self._rate, live=True
            )
            async with opening as stream:
                await self._listen(stream)
        except (Fault, Failure, OSError) as error:
            await self._report(str(error))

    async def _report(self, cause: str) -> None:
        await self._live.problem("hearing", cause)
        if self._unread_since:
            await self._live.gap(self._unread_since, time.time(), cause)

    async def _listen(self, stream: AudioInput) -> None:
        playback = Playback(stream.perception, self._tell, self._live.spoken)
        playback.voice = self._live.settings.voice
        self.playback = playback
        sending = asyncio.create_task(self._send(stream))
        try:
            await self._live.problem("hearing", "")
            async for report in stream.events():
                await self._hear(report, stream, playback)
        finally:
            sending.cancel()
            self.playback = None
            await playback.interrupt()

    async def _send(self, stream: AudioInput) -> None:
        sent = 0.0
        with suppress(Fault):  # The reading side reports it.
            while True:
                pcm = await self._packets.get()
                if pcm is None:
                    break
                sent += self._seconds(pcm)
                # Worked out afresh, since muting stops the stream's clock.
                self._began = time.time() - sent
                await stream.perception.send(pcm)
                if self._lost and self._packets.empty():
                    await self._record_lost_sound()
            await stream.finish()

    async def _record_lost_sound(self) -> None:
        end = time.time()
        start = end - self._lost
        self._lost = 0
        await self._live.gap(start, end, "the perception service took no sound")

    async def _hear(self, report: Report, stream: AudioInput, playback: Playback) -> None:
        match report:
            case VoiceBegan():
                self._voice_began(playback)
            case StretchRead():
                self._stretch_read(report, playback)
            case Gap(start=start, end=end):
                await self._live.gap(self._began + start, self._began + end, report.cause)
            case Utterance(start=start, end=end):
                said = Said(report.speaker, report.text, self._began + start, self._began + end)
                await self._utterance(said, stream, playback)

    def _voice_began(self, playback: Playback) -> None:
        if not self._unread_since:
            self._unread_since = time.time()
        if not self._leaks:
            playback.hold()

    def _stretch_read(self, report: StretchRead, playback: Playback) -> None:
        if not report.busy:
            self._unread_since = 0
        if report.echo:
            self._leaks = True
        if not report.busy or self._leaks:
            playback.resume()

    async def _utterance(self, said: Said, stream: AudioInput, playback: Playback) -> None:
        live = self._live
        await live.refresh()
        playback.voice = live.settings.voice
        is_lesson = await live.learn_from(said)
        may_be_request = not is_lesson and await self._give_way(said, playback)
        with suppress(Fault):  # Whatever becomes of the judge, the line is recorded.
            await stream.tune(live.settings, live.notes)
            if may_be_request:
                said = await self._judged(said, stream)
        if not is_lesson:
            await live.said(said)

    async def _judged(self, said: Said, stream: AudioInput) -> Said:
        live = self._live
        talk = live.record.talk
        said = await live.judge.judged(stream.perception, talk, said, live.settings, live.notes)
        await live.problem("judge", live.judge.model_problem)
        return said

    async def _give_way(self, said: Said, playback: Playback) -> bool:
        """Stop talking for someone who speaks over it. Returns whether they may want an answer."""
        if not playback.busy or said.end <= playback.began:
            return True
        if not playback.asking and _MURMUR.fullmatch(said.text):
            return False  # A murmur of agreement leaves it talking.
        await playback.interrupt()
        return not _is_stop(said.text, self._live.settings.name)


def _is_stop(text: str, name: str) -> bool:
    without_name = marked(text, name, "").replace("@", "").strip(" ,.")
    return bool(_STOP.fullmatch(without_name))
