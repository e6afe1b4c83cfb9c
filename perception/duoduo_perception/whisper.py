"""The transcription engine: whisper.cpp, with its output capped and its inventions removed."""

import os
import re
import sys
from pathlib import Path

import numpy as np

from duoduo_perception import model_process
from duoduo_perception.audio import RATE, Floats, to_floats
from duoduo_perception.decoder import Decoder
from duoduo_perception.judge.mishearing import taught
from duoduo_perception.spotting import Spotter

# Time is spent on the window, not on the speech in it. These count steps of 20 ms; the usual
# window has 1,500.
WINDOW = 512
SPARE = 128
LEVEL = 0.08  # Whisper makes far more mistakes on quiet speech.
SPARSE = 8  # Bytes of text a second. Ordinary speech gives about fifteen.
_ERROR = 4  # Among ggml's log levels.
# Such as `(music)`.
_SOUNDS = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|（[^）]*）?|\*[^*]*\*|[♪♫\ufffd]|>>|(?<!\S)-(?!\d)")
# With a short window, it may reach the end and start over.
_AGAIN = re.compile(r"(.{25,}?)(?: ?\1)+(.*)")
_LOOP = re.compile(r"(\D{2,80}?)\1{3,}")
# Whisper takes a prompt for what was said just before, and copies its spelling and its script.
_SIMPLIFIED = "以下是普通话的句子。"


class Whisper:
    def __init__(self, model: Path) -> None:
        import _pywhispercpp  # type: ignore[import-not-found]
        from pywhispercpp.model import Model

        _pywhispercpp.whisper_log_set(_log_errors)
        # Its threads spin while they wait for each other, so more than one pays only with cores
        # to spare.
        threads = min(4, max(1, _cores() // 4))
        self._model = Model(
            str(model),
            # Flash attention pads the window with what the last call left there, so one
            # utterance garbles the next.
            context_params={"flash_attn": False},
            n_threads=threads,
            print_progress=False,
            temperature_inc=0.0,
        )
        self._decoder = Decoder(_pywhispercpp, vars(self._model)["_ctx"], threads)
        # Of the last reading: how often it encoded, and whether it took the sound in one piece.
        self._encodings = 0
        self._is_whole = True
        _pywhispercpp.assign_encoder_begin_callback(
            vars(self._model)["_params"], self._count_encoding
        )
        self._warm(16)  # A bad file fails now.

    def __call__(self, pcm: bytes, language: str, name: str = "", notes: str = "") -> bytes:
        samples = _levelled(to_floats(pcm))
        if language == "auto" and self._window < WINDOW:
            self._warm(WINDOW // 2)  # Detection looks through the last call's window.
        text = self._read_all(samples, language)
        if name:
            text = self._with_name(text, Spotter(self._decoder, name, taught(notes, name)))
        return text.encode()

    def _with_name(self, text: str, spotter: Spotter) -> str:
        text = spotter.respelt(text)
        if spotter.is_in(text) or not self._is_whole or not spotter.places(text):
            return text
        if self._encodings > 1:  # It went on from a pause, and holds only the sound after that.
            self._decoder.encode_again()
        return tidy(spotter.corrected(text))

    def _count_encoding(self, *_: object) -> bool:
        self._encodings += 1
        return True

    def _read_all(self, samples: Floats, language: str) -> str:
        """A loop or an early stop swallows the rest. The two halves seldom fail in the same way."""
        raw = self._read(samples, language)
        text = tidy(raw)
        self._is_whole = not _seems_cut_short(raw, len(samples) / RATE)
        if self._is_whole:
            return text
        halves = [tidy(self._read(half, language)) for half in _halves(samples)]
        return max(text, " ".join(halves).strip(), key=len)

    def _read(self, samples: Floats, language: str) -> str:
        self._encodings = 0
        self._window = max(WINDOW, len(samples) // 320 + SPARE)
        segments = self._model.transcribe(
            samples,
            language="" if language == "auto" else language,
            initial_prompt=_SIMPLIFIED if language == "zh" else "",
            audio_ctx=self._window,
            max_tokens=len(samples) // (2000 if language == "en" else 1200) + 8,
        )
        return " ".join(segment.text for segment in segments).replace(_SIMPLIFIED[:-1], "")

    def _warm(self, window: int) -> None:
        self._window = window
        self._model.transcribe(
            to_floats(bytes(RATE)), audio_ctx=window, max_tokens=1, language="en"
        )


def _cores() -> int:
    """Those that this process may use, which in a container can be far fewer than there are."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _log_errors(level: int, text: str) -> None:
    if level == _ERROR:
        sys.stderr.write(text)


def _levelled(samples: Floats) -> Floats:
    samples *= LEVEL / (np.quantile(np.abs(samples), 0.85) + 1e-4)
    return samples


def _seems_cut_short(raw: str, seconds: float) -> bool:
    if seconds <= 5:
        return False
    return bool(_LOOP.search(raw)) or len(tidy(raw).encode()) < SPARSE * seconds


def _halves(samples: Floats) -> list[Floats]:
    """Cut at the quietest fifth of a second near the middle."""
    step = RATE // 5
    starts = range(len(samples) // 3, 2 * len(samples) // 3, step // 4)
    quietest = min(starts, key=lambda start: float(samples[start : start + step].std()))
    return np.split(samples, [quietest + step // 2])


def tidy(text: str) -> str:
    text = " ".join(_SOUNDS.sub(" ", text).split())
    text = _LOOP.sub(r"\1\1", text)
    text = _AGAIN.sub(_said_once, text).strip()
    return text if re.search(r"\w", text) else ""


def _said_once(repeated: re.Match[str]) -> str:
    sentence, rest = repeated.groups()
    return sentence if rest.strip() in sentence else sentence + rest


if __name__ == "__main__":
    model_process.work(Whisper)
