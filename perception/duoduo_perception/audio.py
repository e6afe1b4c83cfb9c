"""Sound as every engine takes it: one channel of 16-bit samples at 16 kHz."""

import io
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray

from duoduo_perception.fault import Fault

if TYPE_CHECKING:
    from av.container import InputContainer

RATE = 16_000
# Not the formats, such as playlists, in which a stranger's file can name other files to open.
_CONTAINERS = "wav,w64,flac,ogg,mp3,aac,mov,matroska,amr,aiff,caf,asf"
Floats = NDArray[np.float32]


def to_floats(pcm: bytes) -> Floats:
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32768)


def to_pcm(samples: Floats) -> bytes:
    scaled = np.nan_to_num(samples) * 32768
    return scaled.round().clip(-32768, 32767).astype("<i2").tobytes()


def to_wav(pcm: bytes) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        sound.writeframes(pcm)
    return file.getvalue()


def seconds(pcm: bytes) -> float:
    return len(pcm) / 2 / RATE


class Converter:
    """From a stream of interleaved 16-bit samples at any rate."""

    def __init__(self, rate: int, channels: int) -> None:
        import soxr  # type: ignore[import-untyped]

        if not (4000 <= rate <= 384_000 and 1 <= channels <= 32):
            raise Fault(
                "unreadable_audio", "Sound must have a rate of 4 to 384 kHz, and 1 to 32 channels."
            )
        self._resampler = None if rate == RATE else soxr.ResampleStream(rate, RATE, 1)
        self._channels = channels
        self._rest = b""

    def convert(self, pcm: bytes) -> bytes:
        channels = to_floats(self._whole_frames(pcm)).reshape(-1, self._channels)
        samples = channels.mean(axis=1)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        return to_pcm(samples)

    def _whole_frames(self, pcm: bytes) -> bytes:
        pcm = self._rest + pcm
        whole = len(pcm) - len(pcm) % (2 * self._channels)
        self._rest = pcm[whole:]
        return pcm[:whole]


def read(recording: Path | bytes) -> Iterator[bytes]:
    """A recording of any length, rate and number of channels, about a second at a time."""
    block = b""
    with _opened(recording) as container:
        for pcm in _decoded(container):
            block += pcm
            if seconds(block) >= 1:
                yield block
                block = b""
    yield block + bytes(RATE // 4)  # A little silence lets the last frame be scored.


def length(recording: Path | bytes) -> float:
    """In seconds, as the file states it. Zero if it does not."""
    with _opened(recording) as container:
        return (container.duration or 0) / 1e6


@contextmanager
def _opened(recording: Path | bytes) -> Iterator["InputContainer"]:
    import av

    name = recording if isinstance(recording, Path) else "the sound"
    options = {"format_whitelist": _CONTAINERS}
    try:
        with (
            _file_of(recording) as file,
            av.open(file, "r", container_options=options, metadata_errors="ignore") as container,
        ):
            if not container.streams.audio:
                raise Fault("unreadable_audio", f"There is no sound in {name}.")
            yield container
    except av.FFmpegError:
        advice = "Give a whole WAV, FLAC, MP3, M4A, Ogg, WebM or AMR file."
        raise Fault("unreadable_audio", f"Cannot read {name}. {advice}") from None
    except OSError as error:
        raise Fault("unreadable_audio", f"Cannot read {name}: {error.strerror}.") from None


def _file_of(recording: Path | bytes) -> BinaryIO:
    return io.BytesIO(recording) if isinstance(recording, bytes) else recording.open("rb")


def _decoded(container: "InputContainer") -> Iterator[bytes]:
    import av

    resampler = av.AudioResampler("s16", "mono", RATE)
    for frame in chain(container.decode(audio=0), [None]):  # None drains the resampler.
        for converted in resampler.resample(frame):
            yield converted.to_ndarray().tobytes()
