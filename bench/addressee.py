"""Whether the room's judge knows who is addressed. Export ALADUO_JUDGE_* to measure an endpoint."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.homes import home

ACTS = "addressee/ami_dialogue_acts.jsonl"
Lines = list[dict[str, str]]


class Verdict(NamedTuple):
    kind: str
    is_request: bool
    is_chinese: bool
    answered: bool


def run(data: Path) -> Iterator[str]:
    for name in ("tuning", "held_out"):
        verdicts = _verdicts(name)
        yield _summary(name, verdicts)
        yield _summary(f"{name}, English", [each for each in verdicts if not each.is_chinese])
        yield _summary(f"{name}, Chinese", [each for each in verdicts if each.is_chinese])
        yield "  " + _by_kind(verdicts)
    for name in ("after_an_answer_tuning", "after_an_answer"):
        yield f"{name}: {_by_kind(_verdicts(name))}"
    if (data / ACTS).exists():
        yield from _false_wakes(data / ACTS)


def _false_wakes(acts: Path) -> Iterator[str]:
    wakes = [verdict for meeting in _judge(_meetings(acts)) for verdict in meeting]
    yield f"AMI dialogue acts: wakes on {_share(wakes, 2)}"
    for speaker, whose in (("V1", "the asker's"), ("V2", "another")):
        wakes = [answers[-1] for answers in _judge(_after_an_answer(acts, speaker))]
        yield f"AMI, just after an answer, in {whose} voice: wakes on {_share(wakes)}"


def _verdicts(name: str) -> list[Verdict]:
    labelled = []
    for kind, (is_request, listed) in scenes(name).items():
        labelled.extend((kind, is_request, lines) for lines in listed)
    judged = _judge([lines for _, _, lines in labelled])
    return [
        Verdict(kind, is_request, _is_chinese(lines[-1]["text"]), answers[-1])
        for (kind, is_request, lines), answers in zip(labelled, judged, strict=True)
    ]


def _is_chinese(text: str) -> bool:
    return any("一" <= letter <= "鿿" for letter in text)


def _summary(label: str, verdicts: list[Verdict]) -> str:
    requests = _share([each.answered for each in verdicts if each.is_request])
    rest = _share([each.answered for each in verdicts if not each.is_request])
    return f"{label}: answers {requests} of requests and {rest} of the rest"


def _by_kind(verdicts: list[Verdict]) -> str:
    answers: dict[str, list[bool]] = {}
    for verdict in verdicts:
        answers.setdefault(verdict.kind, []).append(verdict.answered)
    return "; ".join(f"{kind} {_share(answered)}" for kind, answered in answers.items())


def _meetings(path: Path) -> list[Lines]:
    meetings: dict[str, Lines] = {}
    for act in map(json.loads, path.read_text().splitlines()):
        line = {"speaker": act["speaker"], "text": act["text"]}
        meetings.setdefault(act["meeting"], []).append(line)
    return list(meetings.values())


def _after_an_answer(path: Path, speaker: str) -> list[Lines]:
    """Real people's words to each other, each put right after an exchange with the assistant."""
    exchange = [
        {"speaker": "V1", "text": "Duoduo, what is the weather tomorrow?"},
        {"speaker": "assistant", "text": "Dry, with a high of twelve degrees."},
    ]
    texts = [line["text"] for meeting in _meetings(path) for line in meeting]
    return [[*exchange, {"speaker": speaker, "text": text}] for text in texts[1::4]]


def scenes(name: str) -> dict[str, tuple[bool, list[Lines]]]:
    """For each kind of scene, whether its last line is addressed, and the scenes."""
    kinds: dict[str, tuple[bool, list[Lines]]] = {}
    for row in (Path(__file__).parent / "scenes" / f"{name}.txt").read_text().splitlines():
        if row.startswith("["):
            answer, kind = row.strip("[]").split()
            _, listed = kinds.setdefault(kind, (answer == "yes", []))
        elif not row.startswith("#"):
            lines = (line.split(" ", 1) for line in row.split(" / "))
            listed.append(
                [
                    {"speaker": "assistant" if who == "A" else f"V{who}", "text": text}
                    for who, text in lines
                ]
            )
    return kinds


def _judge(listed: list[Lines]) -> list[list[bool]]:
    with home(
        {name: value for name, value in os.environ.items() if name.startswith("ALADUO_JUDGE_")}
    ) as cli:
        rows = (
            json.dumps(line | {"scene": number})
            for number, lines in enumerate(listed)
            for line in lines
        )
        (cli.folder / "scenes").write_text("\n".join(rows))
        cli("session", "config", "--global", "set", "ambient.judge_seconds=60")
        cli("session", "config", "--global", "set", "ambient.ask_model=false")
        done = cli("channel", "ambient", "judge", "scenes", "--json")
    assert not done.stderr, f"These would not be the endpoint's figures. {done.stderr}"
    verdicts = (json.loads(row)["addressed"] for row in done.stdout.splitlines())
    return [[next(verdicts) for _ in lines] for lines in listed]


def _share(verdicts: list[bool], digits: int = 1) -> str:
    return f"{sum(verdicts)}/{len(verdicts)} ({sum(verdicts) / len(verdicts):.{digits}%})"
