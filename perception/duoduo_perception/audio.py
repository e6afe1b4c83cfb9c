"""Sound as every leg takes it: one channel of 16-bit samples at 16 kHz."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from duoduo_perception.fault import Fault

RATE = 16_000
Floats = NDArray[np.float32]


def to_floats(pcm: bytes) -> Floats:
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32768)


def to_pcm(samples: Floats) -> bytes:
    return (np.nan_to_num(samples) * 32768).round().clip(-32768, 32767).astype("<i2").tobytes()


def seconds(pcm: bytes) -> float:
    return len(pcm) / 2 / RATE


def read(path: Path) -> Iterator[bytes]:
    """A recording of any length, rate and number of channels, a second at a time."""
    import soundfile  # type: ignore[import-untyped]
    import soxr  # type: ignore[import-untyped]

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            resampler = soxr.ResampleStream(sound.samplerate, RATE, 1)
            while len(block := sound.read(sound.samplerate, dtype="float32", always_2d=True)):
                yield to_pcm(resampler.resample_chunk(block.mean(axis=1)))
            yield to_pcm(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    except OSError as error:
        raise Fault("unreadable_audio", f"Cannot read {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        cause = f"Cannot read {path}: {error.error_string}"
        raise Fault("unreadable_audio", f"{cause} Give a WAV, FLAC, MP3, Ogg Vorbis or Ogg Opus file.") from None
