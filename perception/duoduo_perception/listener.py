"""One microphone's stream, from samples to utterances. Sound is held only until it is read."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from duoduo_perception import audio, echo
from duoduo_perception.audio import Floats
from duoduo_perception.badges import UNSURE, Badges, change_of_speaker
from duoduo_perception.engines import Engines
from duoduo_perception.fault import Fault
from duoduo_perception.presence import FRAME_SECONDS, LEAD, Cutter, Silero, Stretch
from duoduo_perception.protocol import (
    Degraded,
    Gap,
    Report,
    StretchRead,
    Utterance,
    VoiceBegan,
    VoicesChanged,
)

MAX_BACKLOG_SECONDS = 120
PRESENT = 8  # Frames of voice, a quarter of a second, before anyone is told.
Emit = Callable[[Report], Awaitable[None]]


class Listener:
    def __init__(
        self,
        engines: Engines,
        emit: Emit,
        badges: Badges,
        converter: audio.Converter,
        *,
        live: bool,
    ) -> None:
        self._engines = engines
        self._emit = emit
        self._badges = badges
        self._converter = converter
        self._live = live  # A recording can wait for the transcriber; a room cannot.
        self._silero = Silero(engines.models.presence)
        self._backlog: deque[Stretch] = deque()
        self._gap: Gap | None = None  # It lies before everything in the backlog.
        self._changed = asyncio.Condition()
        self._reading = False
        self._present = False
        self._echo = echo.Echo()
        self._now = 0.0
        self.cutter = Cutter(0.7)
        self.name = ""
        self.notes = ""
        self.language = "en"

    async def feed(self, pcm: bytes) -> None:
        for frame, score in self._silero.frames(self._converter.convert(pcm)):
            self._now += FRAME_SECONDS
            await self._queue(self.cutter.add(frame, score))
            await self._note_presence()

    def playing(self, text: str) -> None:
        self._echo.playing(text, self._now)

    async def learn_own(self, wav: bytes) -> None:
        """The first few sentences that it speaks give the print of its own voice."""
        if len(self._echo.own) < echo.OWN_WINDOWS:
            with suppress(Fault):
                pcm = b"".join(audio.read(wav))
                self._echo.own.extend(await self._engines.voiceprints(pcm))

    async def flush(self) -> None:
        """Returns once everything fed so far has been reported."""
        await self._queue(self.cutter.finish())
        async with self._changed:
            await self._changed.wait_for(lambda: not (self._backlog or self._reading))

    async def run(self) -> None:
        while True:
            stretch = await self._next_stretch()
            await self._report_gap()
            leaked = await self._read(stretch)
            await self._emit(StretchRead(busy=bool(self._backlog) or self._present, echo=leaked))

    async def _note_presence(self) -> None:
        present = self.cutter.voiced >= PRESENT
        if present and not self._present:
            await self._emit(VoiceBegan(round(self._now, 3)))
        self._present = present

    async def _next_stretch(self) -> Stretch:
        async with self._changed:
            self._reading = False
            self._changed.notify_all()
            await self._changed.wait_for(lambda: self._backlog)
            self._reading = True
            return self._backlog.popleft()

    async def _report_gap(self) -> None:
        gap = self._gap
        self._gap = None
        if gap:
            await self._emit(gap)

    async def _queue(self, stretch: Stretch | None) -> None:
        if stretch is None:
            return
        async with self._changed:
            await self._changed.wait_for(lambda: self._live or len(self._backlog) < 2)
            self._backlog.append(stretch)
            self._drop_oldest()
            self._changed.notify_all()

    def _drop_oldest(self) -> None:
        while sum(each.end - each.start for each in self._backlog) > MAX_BACKLOG_SECONDS:
            lost = self._backlog.popleft()
            start = self._gap.start if self._gap else lost.start
            self._gap = Gap(start, lost.end, "behind", "transcription fell behind")

    async def _read(self, stretch: Stretch) -> bool:
        """Report what each voice in it said. Returns whether its own voice was among them."""
        windows = await self._voiceprints(stretch)
        cut = None if windows is None else change_of_speaker(stretch, windows)
        if not cut:
            return await self._read_one_voice(stretch, windows)
        leaked_before = await self._read(stretch.part(0, cut))
        leaked_after = await self._read(stretch.part(cut, len(stretch.scores)))
        return leaked_before or leaked_after

    async def _voiceprints(self, stretch: Stretch) -> Floats | None:
        try:
            return await self._engines.voiceprints(stretch.voiced())
        except Fault as fault:  # With that engine down, the words are still worth having.
            await self._emit(Degraded(f"{fault} Speakers are {UNSURE} meanwhile."))
            return None

    async def _read_one_voice(self, stretch: Stretch, windows: Floats | None) -> bool:
        try:
            heard = await self._transcribe(stretch)
        except Fault as fault:
            await self._emit(Gap(stretch.start, stretch.end, fault.code, fault.message))
            return False
        played = self._echo.during(stretch.start + LEAD * FRAME_SECONDS, stretch.end)
        text = self._without_echo(heard, played, windows)
        leaked = text != heard
        if text:
            # A print with the assistant's voice in it says nothing of the speaker.
            await self._report(stretch, text, None if leaked else windows, clean=not played)
        return leaked

    def _without_echo(self, heard: str, played: str, windows: Floats | None) -> str:
        text = echo.without(heard, played)
        if played and text == heard and windows is not None and self._echo.sounds_like(windows):
            return ""
        return text

    async def _report(
        self, stretch: Stretch, text: str, windows: Floats | None, *, clean: bool
    ) -> None:
        speaker = UNSURE
        if windows is not None:
            speaker = self._badges.assign(windows, audio.seconds(stretch.voiced()), clean=clean)
        if speaker != UNSURE:
            await self._emit(VoicesChanged(self._badges.to_json()))
        await self._emit(Utterance(stretch.start, stretch.end, speaker, text))

    async def _transcribe(self, stretch: Stretch) -> str:
        with suppress(Fault):  # An engine that crashed starts afresh for the second try.
            return await self._engines.transcribe(stretch.pcm, self.language, self.name, self.notes)
        return await self._engines.transcribe(stretch.pcm, self.language, self.name, self.notes)
