"""From gradients to a line: its wording, its standing and its days."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from duoduo.events import ORIGINS, Line, Standing
from duoduo.memory import dates, gate, pages, words
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory_pages import MemoryPages
from duoduo.refusal import Refusal

MAX_GRADIENTS = 10  # A line keeps its first, and its newest.
_CLAIM = re.compile(r'^Unconfirmed, from .*?: "(.*)"')


def draft(
    memory_pages: MemoryPages, page: str, gradients: Sequence[Gradient], text: str, old: str = ""
) -> Line:
    """A new line that says no more than its gradients do, or than the `old` text did."""
    weakest = max(gradients, key=lambda gradient: ORIGINS.index(gradient.origin))
    text = gate.check_text(text or gradients[0].text)
    _check_wording(memory_pages, text, gradients, old, weakest)
    standing = _standing(text, gradients, weakest, page)
    said = max(evidence.ts for gradient in gradients for evidence in gradient.evidence)
    until = dates.ending(text, said) if pages.is_board(page) else ""
    if standing == "claimed":
        text = _as_claim(text, weakest.speaker)
    return Line(
        id=memory_pages.ledger.new_id(),
        audience=weakest.audience,
        page=page,
        text=dates.stamped(text, said),
        standing=standing,
        origin=weakest.origin,
        speaker=weakest.speaker,
        gradients=tuple(gradient.id for gradient in gradients),
        ruled=max(max(gradient.seqs) for gradient in gradients),
        ts=said,
        until=gradients[0].placement.until or until,
    )


def merged(old: Line, new: Line) -> Line:
    """A line with the evidence of another that says the same."""
    first, *later = dict.fromkeys(old.gradients + new.gradients)
    return replace(
        old,
        gradients=(first, *later[1 - MAX_GRADIENTS :]),
        ruled=max(old.ruled, new.ruled),
        standing="stated" if new.standing == "stated" else old.standing,
        until=new.until or old.until,
    )


def without_attribution(line: Line) -> str:
    return line.text if line.origin == "owner" else _CLAIM.sub(r"\1", line.text)


def _as_claim(text: str, speaker: str) -> str:
    quoted = text.replace('"', "'")
    return f'Unconfirmed, from {pages.one_line(speaker)}: "{quoted}"'


def _check_wording(
    memory_pages: MemoryPages, text: str, gradients: Sequence[Gradient], old: str, weakest: Gradient
) -> None:
    sources = [old, *(gradient.words for gradient in gradients)]
    gate.check_addresses(text, sources)
    if any(words.same(text, gradient.text) for gradient in gradients):
        return
    if words.term_set(pages.without_links(text)).isdisjoint(words.terms(" ".join(sources))):
        cause = "The text shares no word with the gradients that it cites."
        raise Refusal("unsupported_text", cause)
    if weakest.origin == "owner":
        others = memory_pages.gradients(weakest.audience).where(_may_be_anothers).values()
        gate.check_not_borrowed(text, sources, (each.words for each in others))


def _may_be_anothers(gradient: Gradient) -> bool:
    return gradient.origin != "owner" or gradient.unsure


def _standing(text: str, gradients: Sequence[Gradient], weakest: Gradient, page: str) -> Standing:
    if weakest.origin == "owner":
        said = [pages.without_links(each.text) for each in gradients if each.verbatim]
        is_stated = any(words.same(pages.without_links(text), each) for each in said)
        return "stated" if is_stated else "inferred"
    if page.startswith("entities/") or gate.may_write_lines(weakest.origin, weakest.audience):
        return "claimed"
    cause = f"Evidence of origin {weakest.origin} belongs in a dossier under entities/."
    raise Refusal("untrusted_source", cause)
