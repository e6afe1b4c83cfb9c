"""Voice presence: Silero scores each frame, and a state machine cuts out stretches of speech."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from duoduo_perception.audio import RATE, Floats, to_floats
from duoduo_perception.models import verify

FRAME = 512  # Samples, which is 32 ms.
FRAME_BYTES = 2 * FRAME
FRAME_SECONDS = FRAME / RATE
ON = 0.5  # The score at which speech begins.
OFF = 0.3  # The score below which it ends.
# Frames kept before and after, since quiet consonants score as silence.
LEAD = 10
TAIL = 8
SHORTEST = 4  # Voiced frames. Less is a click or a breath.
STEADY_FRAMES = 64  # Two seconds.
STEADY = 1.7  # Frames whose energies lie within this ratio are a hum or a hiss.
LONGEST = 470  # Frames, which is 15 s.


@dataclass(frozen=True)
class Stretch:
    first: int  # Its first frame's place in the stream.
    pcm: bytes
    scores: tuple[float, ...]

    @property
    def start(self) -> float:
        return round(self.first * FRAME_SECONDS, 3)

    @property
    def end(self) -> float:
        return round((self.first + len(self.scores)) * FRAME_SECONDS, 3)

    def part(self, start: int, end: int) -> "Stretch":
        pcm = self.pcm[start * FRAME_BYTES : end * FRAME_BYTES]
        return Stretch(self.first + start, pcm, self.scores[start:end])

    def voiced(self) -> bytes:
        return b"".join(
            self.part(n, n + 1).pcm for n, score in enumerate(self.scores) if score >= OFF
        )

    def pauses(self) -> list[int]:
        """The middle frame of each silence that has speech on both sides."""
        middles = []
        start = 0
        for quiet, run in groupby(score < ON for score in self.scores):
            length = len(list(run))
            if quiet and 0 < start < len(self.scores) - length:
                middles.append(start + length // 2)
            start += length
        return middles


class Silero:
    def __init__(self, model: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            verify(model), options, providers=["CPUExecutionProvider"]
        )
        self._state = np.zeros((2, 1, 128), np.float32)
        self._window = np.zeros((1, 64 + FRAME), np.float32)
        self._rate = np.array(RATE, np.int64)
        self._rest = b""
        self._energies: deque[float] = deque(maxlen=STEADY_FRAMES)

    def frames(self, pcm: bytes) -> Iterator[tuple[bytes, float]]:
        """Each whole frame, and the chance that it holds a voice."""
        pcm = self._rest + pcm
        whole = len(pcm) - len(pcm) % FRAME_BYTES
        self._rest = pcm[whole:]
        samples = to_floats(pcm[:whole]).reshape(-1, FRAME)
        for number, energy in enumerate(_energies(samples)):
            self._energies.append(energy)
            score = 0 if self._is_steady() else self._score(samples[number])
            yield pcm[number * FRAME_BYTES : (number + 1) * FRAME_BYTES], score

    def _is_steady(self) -> bool:
        """A silent room needs no model."""
        energies = self._energies
        return len(energies) == STEADY_FRAMES and max(energies) <= STEADY * min(energies) + 1e-6

    def _score(self, frame: Floats) -> float:
        self._window[0, :64] = self._window[0, -64:]
        self._window[0, 64:] = frame
        inputs = {"input": self._window, "state": self._state, "sr": self._rate}
        score, self._state = self._session.run(None, inputs)
        return float(score[0, 0])


def _energies(frames: Floats) -> list[float]:
    """Of the changes between samples, since a rumble varies too much from frame to frame."""
    changes = frames[:, 1:] - frames[:, :-1]
    energies: list[float] = (changes * changes).sum(axis=1).tolist()
    return energies


class Cutter:
    """Holds at most one stretch, however long anyone talks."""

    def __init__(self, pause_seconds: float) -> None:
        self.pause_seconds = pause_seconds
        self._frames: list[tuple[bytes, float]] = []
        self._first = 0
        self._quiet = 0
        self.voiced = 0  # Frames of voice since the last pause. Zero while nobody speaks.

    def add(self, frame: bytes, score: float) -> Stretch | None:
        self._frames.append((frame, score))
        self._count(score)
        if self._quiet >= round(self.pause_seconds / FRAME_SECONDS):
            return self.finish()
        if len(self._frames) >= LONGEST and not self._quiet:
            return self._take(self._quietest_moment())
        return None

    def finish(self) -> Stretch | None:
        stretch = self._take(len(self._frames) - max(0, self._quiet - TAIL))
        is_speech = self.voiced >= SHORTEST
        self.voiced = 0
        self._quiet = 0
        return stretch if is_speech else None

    def _count(self, score: float) -> None:
        threshold = OFF if self.voiced else ON
        if score >= threshold:
            self.voiced += 1
            self._quiet = 0
        elif self.voiced:
            self._quiet += 1
        else:
            self._take(max(0, len(self._frames) - LEAD))

    def _quietest_moment(self) -> int:
        """A cut there, in the second half, is least likely to split a word."""
        scores = np.convolve([score for _, score in self._frames], np.ones(5), "valid")
        half = LONGEST // 2
        return half + int(scores[half:].argmin()) + 2

    def _take(self, count: int) -> Stretch:
        taken = self._frames[:count]
        del self._frames[:count]
        pcm = b"".join(frame for frame, _ in taken)
        stretch = Stretch(self._first, pcm, tuple(score for _, score in taken))
        self._first += count
        return stretch
