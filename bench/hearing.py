"""A room's word errors, badges and CPU time, through `channel ambient replay` with Whisper base."""

import csv
import json
import random
import re
import resource
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from bench.homes import home

NEEDS = ("librispeech/utterances.tsv", "ami")
APART_SECONDS = 2
_FILLERS = {"uh", "um", "mm", "hmm", "mhm", "mmm"}
_SPELT = {
    "mr": "mister",
    "mrs": "missus",
    "ok": "okay",
    "kay": "okay",
    "cause": "because",
    "alright": "all right",
}


@dataclass
class Clip:
    path: Path
    text: str
    turns: list[tuple[float, float, str]]


Heard = list[list[dict[str, Any]]]  # For each clip, the utterances that `replay` printed.


def run(data: Path) -> Iterator[str]:
    meetings = [meeting(path) for path in sorted(data.glob("ami/*.flac"))]
    yield from _measure("AMI", meetings, by_clip=True)
    yield from _measure("LibriSpeech", readings(data), by_clip=False)


def readings(data: Path, order: int = 0) -> list[Clip]:
    with (data / NEEDS[0]).open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    random.Random(order).shuffle(rows)
    clips = []
    for row in rows:
        turn = (0.0, float(row["seconds"]), row["speaker"])
        clips.append(Clip(data / "librispeech" / row["file"], row["text"], [turn]))
    return clips


def _measure(label: str, clips: list[Clip], *, by_clip: bool) -> Iterator[str]:
    heard, cpu = replay([sound_of(clip) for clip in clips])
    errors = list(map(_errors, clips, heard))
    total = sum(len(words(clip.text)) for clip in clips)
    cost = f"{cpu / sum(map(_spoken_seconds, clips)):.2f} CPU s a spoken second"
    yield f"{label}: {sum(errors) / total:.1%} errors in {total} words; {cost}"
    if by_clip:
        yield "  " + ", ".join(map(_score, clips, errors))
    yield "  " + badges(badges_and_speakers(clips, heard))
    yield "  " + _false_calls(heard)


def _false_calls(heard: Heard) -> str:
    lines = [line for each in heard for line in each]
    named = sum("duoduo" in line["text"].lower() for line in lines)
    answered = sum(line["addressed"] for line in lines)
    return f"the name, which nobody says, is heard {named} times; {answered} lines are answered"


def _errors(clip: Clip, lines: list[dict[str, Any]]) -> int:
    return distance(words(clip.text), words(" ".join(line["text"] for line in lines)))


def _score(clip: Clip, errors: int) -> str:
    return f"{clip.path.stem} {errors}/{len(words(clip.text))}"


def _spoken_seconds(clip: Clip) -> float:
    """Time in which several talk counts once."""
    hundredths: set[int] = set()
    for start, end, _ in clip.turns:
        hundredths.update(range(int(start * 100), int(end * 100)))
    return len(hundredths) / 100


def badges_and_speakers(clips: list[Clip], heard: Heard) -> list[tuple[str, str]]:
    pairs = []
    for clip, lines in zip(clips, heard, strict=True):
        pairs.extend((line["speaker"], _speaker(clip, line)) for line in lines)
    return pairs


def words(text: str) -> list[str]:
    plain = (word.strip("'") for word in re.findall(r"[a-z0-9']+", text.lower()))
    return " ".join(_SPELT.get(word, word) for word in plain if word not in _FILLERS).split()


def distance(said: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for word in said:
        above = row
        row = [above[0] + 1]
        for n, other in enumerate(heard):
            row.append(min(above[n] + (word != other), above[n + 1] + 1, row[n] + 1))
    return row[-1]


def meeting(path: Path) -> Clip:
    fields = map(str.split, path.with_suffix(".rttm").read_text().splitlines())
    text = " ".join(
        row.split("\t")[3] for row in path.with_suffix(".words.tsv").read_text().splitlines()[1:]
    )
    return Clip(
        path, text, [(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in fields]
    )


def sound_of(clip: Clip) -> Any:
    from duoduo_perception import audio

    return audio.to_floats(b"".join(audio.read(clip.path)))


def replay(
    sounds: list[Any], apart: int = APART_SECONDS, variables: dict[str, str] | None = None
) -> tuple[Heard, float]:
    """All the sounds as one recording in one room, so that any speaker could get any badge."""
    import numpy as np

    from duoduo_perception.audio import RATE

    spaced = [np.pad(sound, (0, apart * RATE)) for sound in sounds]
    printed, cpu = _in_a_room(np.concatenate(spaced), variables or {})
    return _by_clip(printed, [len(sound) / RATE for sound in spaced]), cpu


def _in_a_room(samples: Any, variables: dict[str, str]) -> tuple[str, float]:
    from tests.perception.sounds import furnish, saved

    with home(variables) as cli:
        furnish(cli.home.root)
        cli("channel", "ambient", "room", "add", "bench")
        recording = saved(cli.folder / "all.wav", samples)
        before = _children_cpu()
        printed = cli("channel", "ambient", "replay", "bench", recording, "--json").stdout
        return printed, _children_cpu() - before


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _by_clip(printed: str, lengths: list[float]) -> Heard:
    starts = [0.0, *accumulate(lengths)]
    heard: Heard = [[] for _ in lengths]
    for line in map(json.loads, printed.splitlines()):
        number = bisect_left(starts, (line["start"] + line["end"]) / 2) - 1
        line["start"] -= starts[number]
        line["end"] -= starts[number]
        heard[number].append(line)
    return heard


def _speaker(clip: Clip, line: dict[str, Any]) -> str:
    """Whoever talks longest during the utterance."""
    talked = Counter[str]()
    for start, end, speaker in clip.turns:
        talked[speaker] += max(0, min(end, line["end"]) - max(start, line["start"]))
    return talked.most_common(1)[0][0]


def badges(pairs: list[tuple[str, str]]) -> str:
    """A badge belongs to the first person who gets it."""
    known = [pair for pair in pairs if pair[0] != "V?"]
    owners = dict[str, str]()
    wrong = sum(owners.setdefault(badge, speaker) != speaker for badge, speaker in known)
    shares = f"{wrong} have another's badge, {1 - len(known) / len(pairs):.1%} are V?"
    people = len({speaker for _, speaker in pairs})
    return f"of {len(pairs)} utterances {shares}; {len(owners)} badges for {people} people"
