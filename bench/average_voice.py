"""Remakes `average_voice.txt` from the tuning speakers. Needs flite.

Run `python -m bench.average_voice DATA`. The thresholds in `badges.py` depend on the result.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
import soxr
from tests.perception.sounds import installed

from bench import calling, hearing
from duoduo_perception import audio
from duoduo_perception.audio import RATE, Floats
from duoduo_perception.badges import print_of
from duoduo_perception.presence import Cutter, Silero
from duoduo_perception.voiceprints import SIZE, Encoder

READERS = ("367", "1688", "1998")
SPEEDS = (0.88, 1, 1.12)
MEETINGS = ("EN2001a", "EN2001b", "EN2002a", "EN2002b")
SYNTHETIC = ("en_US-john-medium", "en_US-ljspeech-medium", "slt", "kal16")
SYNTHETIC_LINES = 6
HEADER = """\
The mean voiceprint in thousandths, with each of {count} voices counted once: LibriSpeech speakers
367, 1688 and 1998 at three speeds, those of four AMI meetings (both sets CC BY 4.0), and four
synthetic voices. bench/average_voice.py makes it."""

Sounds = Iterator[tuple[str, Floats]]  # Each with the name of its voice.


def remake(data: Path) -> None:
    prints = prints_by_voice(data)
    average = np.mean(list(prints.values()), axis=0)
    target = files("duoduo_perception") / "average_voice.txt"
    header = HEADER.format(count=len(prints))
    np.savetxt(str(target), (1000 * average).reshape(-1, 16), fmt="%3.0f", header=header)


def prints_by_voice(data: Path) -> dict[str, Floats]:
    encoder = Encoder(installed().voiceprints)
    windows = defaultdict(list)
    for voice, sound in (*_readers(data), *_meetings(data), *_synthetic(data)):
        for pcm in _voiced(sound):
            windows[voice].append(np.frombuffer(encoder(pcm), np.float32).reshape(-1, SIZE))
    return {voice: print_of(np.concatenate(each)) for voice, each in windows.items()}


def _voiced(sound: Floats) -> list[bytes]:
    cutter = Cutter(pause_seconds=0.7)
    frames = Silero(installed().presence).frames(audio.to_pcm(sound))
    stretches = [cutter.add(frame, score) for frame, score in frames]
    return [stretch.voiced() for stretch in (*stretches, cutter.finish()) if stretch]


def _readers(data: Path) -> Sounds:
    for reader in READERS:
        for path in sorted(data.glob(f"librispeech/{reader}-*.flac")):
            sound = audio.to_floats(b"".join(audio.read(path)))
            for speed in SPEEDS:
                yield f"{reader} at {speed}", soxr.resample(sound, RATE * speed, RATE)


def _meetings(data: Path) -> Sounds:
    for name in MEETINGS:
        clip = hearing.meeting(data / "ami" / f"{name}.flac")
        sound = hearing.sound_of(clip)
        for start, end, speaker in clip.turns:
            yield speaker, sound[int(start * RATE) : int(end * RATE)]


def _synthetic(data: Path) -> Sounds:
    for clip in hearing.readings(data)[:SYNTHETIC_LINES]:
        for voice in SYNTHETIC:
            yield voice, calling.said(voice, clip.text.lower())


if __name__ == "__main__":
    remake(Path(sys.argv[1]))
