"""The transcription engine: Whisper, with a second reading where the first lost words."""

import os
import sys
from pathlib import Path

import numpy as np

from duoduo_perception import model_process
from duoduo_perception.audio import RATE, Floats, to_floats
from duoduo_perception.decoder import Decoder, Model, Reading
from duoduo_perception.judge.mishearing import taught
from duoduo_perception.spotting import Spotter
from duoduo_perception.transcripts import has_loop, tidy

# Steps of 20 ms of silence that are encoded in full after the sound.
SPARE = 48
AMPLE = 256
LEVEL = 0.08  # Whisper makes far more mistakes on quiet speech.
SPARSE = 8  # Bytes of text a second. Ordinary speech gives about fifteen.
SURE_END = 0.7  # After a whole sentence, the chance of the end is mostly over 0.9.
LONG_SECONDS = 5
# Whisper takes a prompt for what was said just before, and copies its spelling and its script.
_SIMPLIFIED = "以下是普通话的句子。"


class Whisper:
    def __init__(self, model: Path) -> None:
        self._model = Model(model, threads=min(4, max(1, _cores() // 2)))

    def __call__(self, pcm: bytes, language: str, name: str = "", notes: str = "") -> bytes:
        samples = _levelled(to_floats(pcm))
        decoder, reading = self._read_whole(samples, language)
        text = tidy(reading.text)
        is_broken = decoder.seconds > LONG_SECONDS and _lost_words(reading, decoder.seconds)
        if is_broken:
            text = max(text, self._read_halves(samples, decoder.language), key=len)
        if name:
            spotter = Spotter(decoder, name, taught(notes, name))
            text = spotter.respelt(text)
            if not is_broken and not spotter.is_in(text):
                text = tidy(spotter.corrected(text))
        return text.encode()

    def _read_whole(self, samples: Floats, language: str) -> tuple[Decoder, Reading]:
        """With little silence after the sound, it now and then gives up at an odd word."""
        decoder = Decoder(self._model, samples, language, SPARE)
        reading = _read(decoder)
        if reading.end_chance < SURE_END and _lost_words(reading, decoder.seconds):
            decoder = Decoder(self._model, samples, language, AMPLE)
            reading = _read(decoder)
        return decoder, reading

    def _read_halves(self, samples: Floats, language: str) -> str:
        """A loop or an early stop swallows the rest. The two halves seldom fail in the same way."""
        decoders = [Decoder(self._model, half, language, SPARE) for half in _halves(samples)]
        return " ".join(tidy(_read(decoder).text) for decoder in decoders).strip()


def _read(decoder: Decoder) -> Reading:
    prompt = _SIMPLIFIED if decoder.language == "zh" else ""
    tokens_a_second = 8 if decoder.language == "en" else 14
    reading = decoder.rest(decoder.begin(prompt), int(decoder.seconds * tokens_a_second) + 8)
    return reading._replace(text=reading.text.replace(_SIMPLIFIED[:-1], ""))


def _lost_words(reading: Reading, seconds: float) -> bool:
    return has_loop(reading.text) or len(tidy(reading.text).encode()) < SPARSE * seconds


def _cores() -> int:
    """Those that this process may use, which in a container can be far fewer than there are."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _levelled(samples: Floats) -> Floats:
    samples *= LEVEL / (np.quantile(np.abs(samples), 0.85) + 1e-4)
    return samples


def _halves(samples: Floats) -> list[Floats]:
    """Cut at the quietest fifth of a second near the middle."""
    step = RATE // 5
    starts = range(len(samples) // 3, 2 * len(samples) // 3, step // 4)
    quietest = min(starts, key=lambda start: float(samples[start : start + step].std()))
    return np.split(samples, [quietest + step // 2])


if __name__ == "__main__":
    model_process.work(Whisper)
