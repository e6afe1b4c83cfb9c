"""The local judge: a linear classifier over cues in a remark and in those before it.

`cues.toml` holds the cues and their weights.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files

import msgspec

from duoduo_perception.judge import mishearing, thread
from duoduo_perception.judge.name import marked
from duoduo_perception.judge.scene import ASSISTANT, Remark, Scene, Verdict

FLOOR_SECONDS = 30  # An older remark no longer says who is talking to whom.
DOUBTFUL = (-2.5, 1)  # Sums from which a model may judge better. With no cue, the sum is -3.
UNKNOWN = "V?"
_OPEN_QUESTION = re.compile(
    r"(?i)\b(?:wh(?:at|en|ere|ich|o|y)|how|help)\b[^.]*$|[什哪几怎多][^。]*$"
)
_CHOICE = re.compile(r"(?i)\bor\b[^.]*$|还是[^。]*$")
_COURTESY = re.compile(r"(?i)(?:anything|something) (?:else|more)[^.?]*\?\W*$|还有什么[^。]*$")
_QUESTION = re.compile(r"[?？]\W*$|[吗呢]\W*$")


class Table(msgspec.Struct):
    parts: dict[str, str]  # Patterns that others include as `<name>`.
    cues: dict[str, str]
    weights: dict[str, float]


def addressed(scene: Scene) -> bool:
    return verdict(scene).addressed


def verdict(scene: Scene) -> Verdict:
    total = sum(evidence(scene).values())
    lowest, highest = DOUBTFUL
    if total > 0:
        return Verdict(addressed=True, doubtful=total <= highest)
    doubtful = total >= lowest or _opens_with_the_name(scene) or bool(misheard_name(scene))
    return Verdict(addressed=False, doubtful=doubtful)


def _opens_with_the_name(scene: Scene) -> bool:
    """The rest may be a request that was written down wrongly."""
    cues = _cues(scene.last, scene)
    is_early = "@" in _marked(scene.last, scene).split()[:2]
    return is_early and cues.isdisjoint({"topic", "reported"})


def misheard_name(scene: Scene) -> str:
    """The words most like the name, if with the name in their place it would be a request."""
    heard_as = mishearing.candidate(scene.last.brief, scene.name)
    if not heard_as or "name" in _cues(scene.last, scene):
        return ""
    text = mishearing.replaced(scene.last.brief, heard_as, scene.name)
    called = replace(scene, last=replace(scene.last, text=text))
    is_request = "ask" in _cues(called.last, called) and sum(evidence(called).values()) > 0
    return heard_as if is_request else ""


def evidence(scene: Scene) -> dict[str, float]:
    """The weights that apply."""
    present = _cues(scene.last, scene).union(_context(scene))
    return {key: weight for key, weight in _table().weights.items() if _applies(key, present)}


def _applies(key: str, present: set[str]) -> bool:
    """A key lists the cues that must all be present, and with `-` those that must not."""
    for cue in key.split():
        is_wanted = not cue.startswith("-")
        if (cue.lstrip("-") in present) != is_wanted:
            return False
    return True


def _context(scene: Scene) -> Iterator[str]:
    recent = [remark for remark in scene.earlier[-4:] if remark.ago <= FLOOR_SECONDS]
    if not recent:
        return
    if recent[-1].speaker == ASSISTANT:
        yield from _after_an_answer(recent, scene)
    else:
        yield from _previous_cues(recent[-1], scene)
        yield from _company(recent, scene)
        yield from _other_conversation(recent, scene)
        if len(recent) > 1 and recent[-2].speaker == ASSISTANT:
            yield "lately"
            yield from _part_in_exchange(scene.earlier[:-1], scene)


def _after_an_answer(recent: list[Remark], scene: Scene) -> Iterator[str]:
    yield "answered"
    yield from _part_in_exchange(scene.earlier, scene)
    answer = recent[-1].text
    if _COURTESY.search(answer):
        yield "offered"
    elif _QUESTION.search(answer):
        yield "prompted"
        if _OPEN_QUESTION.search(answer):
            yield "invited"
        if _CHOICE.search(answer):
            yield "choice"


def _part_in_exchange(earlier: tuple[Remark, ...], scene: Scene) -> Iterator[str]:
    """What ties a remark to the exchange that `earlier` ends with: its speaker, and its subject."""
    yield from _speakers_part(earlier, scene.last)
    yield from _subjects_part(earlier[-2:], scene)


def _subjects_part(exchange: tuple[Remark, ...], scene: Scene) -> Iterator[str]:
    text = _marked(scene.last, scene)
    said = " ".join(_marked(remark, scene) for remark in exchange)
    if thread.shares_subject(text, said):
        yield "related"
    if thread.brings_a_stranger(text, said):
        yield "stranger"
    if thread.brings_an_acquaintance(text, said):
        yield "acquaintance"
    for remark in exchange:
        yield from (f"exchange:{cue}" for cue in _cues(remark, scene))


def _speakers_part(earlier: tuple[Remark, ...], last: Remark) -> Iterator[str]:
    askers = _askers(earlier)
    if last.speaker != UNKNOWN and last.speaker in askers:
        yield "asker"
        if askers[-2:] == [last.speaker, last.speaker]:
            yield "engaged"
    elif askers and UNKNOWN not in (last.speaker, askers[-1]):
        yield "bystander"


def _askers(earlier: tuple[Remark, ...]) -> list[str]:
    """Those whom the assistant has answered, oldest first. Others may speak before the answer."""
    askers = []
    waiting: Remark | None = None
    for remark in earlier:
        if remark.speaker == ASSISTANT:
            if waiting:
                askers.append(waiting.speaker)
            waiting = None
        elif remark.addressed or not (waiting and waiting.addressed):
            waiting = remark
    return askers


def _previous_cues(previous: Remark, scene: Scene) -> list[str]:
    whose = "own" if may_be_same(previous.speaker, scene.last.speaker) else "other"
    return [f"{whose}:{cue}" for cue in _cues(previous, scene)]


def _company(recent: list[Remark], scene: Scene) -> Iterator[str]:
    if any(remark.speaker not in (scene.last.speaker, ASSISTANT) for remark in recent):
        yield "company"
    if any("name" in _cues(remark, scene) for remark in recent):
        yield "discussed"


def _other_conversation(recent: list[Remark], scene: Scene) -> Iterator[str]:
    """A call or a dictation goes on until someone turns to the assistant."""
    for remark in reversed(recent):
        cues = _cues(remark, scene)
        if remark.speaker == ASSISTANT or "call" in cues:
            return
        if remark.speaker == scene.last.speaker and cues & {"device", "dictation", "phone"}:
            yield "on_phone"
        if "person" in cues:
            yield "hailed"


def may_be_same(one: str, other: str) -> bool:
    return one == other or UNKNOWN in (one, other)


def _cues(remark: Remark, scene: Scene) -> set[str]:
    text = _marked(remark, scene)
    return {cue for cue, pattern in _patterns().items() if pattern.search(text)}


def _marked(remark: Remark, scene: Scene) -> str:
    return marked(remark.brief, scene.name, scene.notes)


@functools.cache
def _table() -> Table:
    return msgspec.toml.decode((files(__package__) / "cues.toml").read_bytes(), type=Table)


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {cue: re.compile(_expanded(text)) for cue, text in _table().cues.items()}


def _expanded(alternatives: str) -> str:
    joined = "|".join(row.strip() for row in alternatives.strip().split("\n"))
    whole = re.sub(r"<([a-z_]+)>", lambda part: _expanded(_table().parts[part[1]]), joined)
    return f"(?:{whole})"
