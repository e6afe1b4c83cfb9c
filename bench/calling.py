"""From sound to verdict: requests with the name, and lines that sound like it. Needs flite."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

from bench import hearing

LINES = Path(__file__).parent / "scenes" / "spoken.txt"
# Only the last two were heard in tuning.
VOICES = ("en_GB-cori-high", "rms", "awb", "en_US-john-medium", "en_US-ljspeech-medium")
APART_SECONDS = 31  # So that no line is judged as the sequel of another.


class Outcome(NamedTuple):
    voice: str
    is_request: bool
    has_name: bool
    answered: bool


def run(data: Path) -> Iterator[str]:
    from duoduo_perception.audio import RATE

    rows = [row for row in LINES.read_text().splitlines() if not row.startswith("#")]
    spoken = list(zip(cycle(VOICES), rows))
    sounds = [said(voice, text) for voice, text in spoken]
    heard, cpu = hearing.replay(sounds, APART_SECONDS)
    outcomes = [_outcome(*each, lines) for each, lines in zip(spoken, heard, strict=True)]
    yield from _summaries(outcomes)
    yield f"badges: {hearing.badges(_badges(spoken, heard))}"
    seconds = sum(map(len, sounds)) / RATE
    yield f"{cpu / seconds:.2f} CPU s a spoken second, in lines of {seconds / len(sounds):.1f} s"


def said(voice: str, text: str) -> Any:
    from tests.perception import sounds

    from duoduo_perception import audio

    if "-" in voice:
        return sounds.said(voice, text)
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["flite", "-voice", voice, "-t", text, "-o", file.name], check=True)
        return audio.to_floats(b"".join(audio.read(Path(file.name))))


def _outcome(voice: str, text: str, lines: list[dict[str, Any]]) -> Outcome:
    is_request = bool(re.search(r"Duo ?duo", text))
    has_name = any("Duoduo" in line["text"] for line in lines)
    return Outcome(voice, is_request, has_name, any(line["addressed"] for line in lines))


def _summaries(outcomes: list[Outcome]) -> Iterator[str]:
    requests = [each for each in outcomes if each.is_request]
    yield f"requests: {_summary(requests)}"
    for voice in VOICES:
        yield f"  {voice}: {_summary([each for each in requests if each.voice == voice])}"
    yield f"sound-alikes: {_summary([each for each in outcomes if not each.is_request])}"


def _summary(outcomes: list[Outcome]) -> str:
    named = sum(each.has_name for each in outcomes)
    answered = sum(each.answered for each in outcomes)
    return f"of {len(outcomes)}, the name is written in {named} and {answered} are answered"


def _badges(spoken: list[tuple[str, str]], heard: hearing.Heard) -> list[tuple[str, str]]:
    pairs = []
    for (voice, _), lines in zip(spoken, heard, strict=True):
        pairs.extend((line["speaker"], voice) for line in lines)
    return pairs
