"""Badges for speakers on whom nothing was tuned, as recorded and in one simulated room."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.channels.loopback import Loopback

from bench import hearing

NEEDS = ("librispeech/utterances.tsv",)
HELD_OUT = ("2033", "2609", "3080")
ORDERS = 3
REVERBERATION_SECONDS = 0.5
NOISE_DECIBELS = 20  # Below the speech.
LEVEL = 0.04


class NoWords(Loopback):
    """Badges do not depend on the words, so this saves the time of transcribing."""

    def route(self, verb: str, path: str, request: object) -> tuple[int, object]:
        return 200, {"text": "Some words."}


def run(data: Path) -> Iterator[str]:
    with NoWords() as endpoint:
        variables = {
            "ALADUO_TRANSCRIPTION_BASE_URL": endpoint.url,
            "ALADUO_TRANSCRIPTION_MODEL": "none",
        }
        for order in range(ORDERS):
            clips = [clip for clip in hearing.readings(data, order) if _is_held_out(clip)]
            sounds = list(map(hearing.sound_of, clips))
            yield f"held out, as recorded: {_score(clips, sounds, variables)}"
            yield f"held out, in a room: {_score(clips, _in_a_room(sounds), variables)}"
        clips = hearing.readings(data)
        sounds = _in_a_room(list(map(hearing.sound_of, clips)))
        yield f"with the tuning speakers too, in a room: {_score(clips, sounds, variables)}"


def _is_held_out(clip: hearing.Clip) -> bool:
    return clip.path.name.partition("-")[0] in HELD_OUT


def _score(clips: list[hearing.Clip], sounds: list[Any], variables: dict[str, str]) -> str:
    heard, _ = hearing.replay(sounds, variables=variables)
    return hearing.badges(hearing.badges_and_speakers(clips, heard))


def _in_a_room(sounds: list[Any]) -> list[Any]:
    """Every voice gets the same echoes, the same level and the same noise."""
    import numpy as np

    chance = np.random.default_rng(7)
    echoes = _echoes(chance)
    placed = []
    for sound in sounds:
        size = len(sound) + len(echoes)
        wet = np.fft.irfft(np.fft.rfft(sound, size) * np.fft.rfft(echoes, size), size)
        noise = chance.normal(0, LEVEL * 10 ** (-NOISE_DECIBELS / 20), size)
        placed.append((wet * LEVEL / wet.std() + noise).astype(np.float32))
    return placed


def _echoes(chance: Any) -> Any:
    """The direct sound, and a tail of half its energy that falls by 60 dB."""
    import numpy as np

    from duoduo_perception.audio import RATE

    size = int(REVERBERATION_SECONDS * RATE)
    echoes = chance.normal(size=size) * np.logspace(0, -3, size)
    echoes *= 0.7 / np.linalg.norm(echoes)
    echoes[0] = 1
    return echoes
