"""The words of a whole recording, such as a voice note, with no speakers and no judge."""

from collections.abc import Iterator, Mapping
from contextlib import aclosing
from pathlib import Path

from duoduo_perception import audio
from duoduo_perception.engines import Engines
from duoduo_perception.fault import Fault
from duoduo_perception.presence import Cutter, Silero, Stretch


async def transcribe(
    variables: Mapping[str, str], recording: Path | bytes, language: str, max_minutes: float
) -> str:
    texts = []
    async with aclosing(Engines(variables)) as engines:
        silero = Silero(engines.models.presence)
        _check_length(audio.length(recording), max_minutes)
        for stretch in filter(None, _stretches(silero, recording)):
            _check_length(stretch.start, max_minutes)  # A file need not state its length.
            texts.append(await engines.transcribe(stretch.pcm, language))
    return " ".join(filter(None, texts))


def _stretches(silero: Silero, recording: Path | bytes) -> Iterator[Stretch | None]:
    cutter = Cutter(pause_seconds=2)  # Nobody waits, and long stretches read better.
    for block in audio.read(recording):
        for frame, score in silero.frames(block):
            yield cutter.add(frame, score)
    yield cutter.finish()


def _check_length(seconds: float, max_minutes: float) -> None:
    if seconds > 60 * max_minutes:
        raise Fault("audio_too_long", f"It is over {max_minutes:g} minutes long. Split it.")
