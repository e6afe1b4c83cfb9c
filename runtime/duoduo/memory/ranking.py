"""Scoring turns for a question: BM25 over a turn and its neighbours, with who spoke and when."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean, pstdev

from duoduo.memory.index import Turn, date_terms

# An answer often has none of the question's words, but the turn before it does.
NEIGHBOURS = {0: 1.0, -1: 0.5, 1: 0.3, -2: 0.25, 2: 0.2}
SATURATION = 1.2
TYPICAL_TERMS = 15
NAMED_SPEAKER = 1.3


def lexical(turns: Sequence[Turn], frequencies: dict[str, int], size: int) -> dict[int, float]:
    weights = {term: _rarity(count, size) for term, count in frequencies.items()}
    counts = {(turn.session, turn.place): _counts(turn.terms.split(), weights) for turn in turns}
    speakers = {term for turn in turns for term in turn.speaker.split()} & weights.keys()
    scores = {}
    for turn in turns:
        near: dict[str, float] = {}
        for distance, share in NEIGHBOURS.items():
            for term, count in counts.get((turn.session, turn.place + distance), {}).items():
                near[term] = near.get(term, 0) + share * count
        for term in weights.keys() & set(date_terms(turn.day)[:2]):
            near[term] = near.get(term, 0) + 2
        score = _saturated(near, weights)
        if dated := len(weights.keys() & set(date_terms(turn.day))) >= 3:
            score += dated * _rarity(1, 20)
        if speakers & set(turn.speaker.split()):
            score = (score + 0.1) * NAMED_SPEAKER
        # A turn of a few words is mostly a greeting or a prompt, whatever surrounds it.
        scores[turn.id] = score * min(1, (turn.terms.count(" ") + 1) / (2 * TYPICAL_TERMS)) ** 0.15
    return scores


def alone(terms: Iterable[str], frequencies: dict[str, int], size: int) -> float:
    """The score of a text that has no neighbours, such as a dossier's line."""
    weights = {term: _rarity(count, size) for term, count in frequencies.items()}
    return _saturated(_counts(list(terms), weights), weights)


def fused(first: dict[int, float], second: dict[int, float], share: float) -> dict[int, float]:
    """Add two kinds of score on the scale of the first. Fusing ranks would lose how sure each is."""
    if not second:
        return first
    scale = share * (pstdev(first.values()) or 1) / (pstdev(second.values()) or 1)
    middle = fmean(second.values())
    return {key: score + scale * (second.get(key, middle) - middle) for key, score in first.items()}


def _rarity(count: int, size: int) -> float:
    return math.log(1 + (max(size, count) - count + 0.5) / (count + 0.5))


def _counts(terms: list[str], weights: dict[str, float]) -> dict[str, float]:
    length = 0.7 + 0.3 * len(terms) / TYPICAL_TERMS
    return {term: count / length for term, count in Counter(filter(weights.__contains__, terms)).items()}


def _saturated(counts: dict[str, float], weights: dict[str, float]) -> float:
    return sum(weights[term] * count * (SATURATION + 1) / (count + SATURATION) for term, count in counts.items())
