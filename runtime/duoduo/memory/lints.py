"""Mechanical checks of one audience's memory. They use no model and change nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Literal

from msgspec import Struct

from duoduo.events import Line
from duoduo.memory import budget, ledger, pages, statements, words
from duoduo.memory.gradients import Gradient, Test
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.pages import BOARD

LARGE_DOSSIER = 60
GROOVE_SUCCESSES = 3
Lint = Literal["over-budget", "dead-link", "oversized", "orphan", "drift"]


class Finding(Struct, frozen=True):
    lint: Lint
    detail: str
    pages: tuple[str, ...] = ()
    mendable: bool = True  # If not, it is reported but wakes no model.


def page_findings(memory_pages: MemoryPages, audience: str) -> Iterator[Finding]:
    by_page = {
        name: memory_pages.board(audience, name) for name in memory_pages.page_names(audience)
    }
    for name in filter(pages.is_board, by_page):
        excess = budget.excess(memory_pages, by_page[name])
        if excess:
            subject = "The board" if name == BOARD else name
            yield Finding("over-budget", f"{subject} holds too many {excess}.")
    yield from _dead_links(by_page)
    notes = [name for name, lines in by_page.items() if lines and pages.is_note(name)]
    yield from _oversized_and_orphans(notes, by_page)
    yield from _drifted(notes)


def usable(memory_pages: MemoryPages, gradients: Iterable[Gradient]) -> list[Gradient]:
    """Those whose evidence still stands."""
    dismissed = memory_pages.ledger.seen[ledger.DISMISSED]
    wanted = [each for each in gradients if each.id not in dismissed]
    standing = [each for each in wanted if not memory_pages.is_withdrawn(each.seqs)]
    if memory_pages.has_waiting_changes:  # Otherwise the files of forgotten ones are gone.
        return [each for each in standing if not memory_pages.forgotten().takes(each)]
    return standing


def unwoven(memory_pages: MemoryPages, audience: str) -> list[Gradient]:
    """Gradients that wait for the weaver."""
    done = (memory_pages.ledger.woven, memory_pages.ledger.seen["weaver"])
    waiting = _left(memory_pages, audience, _asks_for_change, *done)
    alike = _alike([each for each in waiting if each.basis == "candidate"])
    return [each for each in waiting if each.id not in alike or repetition(each, alike[each.id])]


def waiting_candidates(memory_pages: MemoryPages, audience: str) -> list[Gradient]:
    return _left(memory_pages, audience, _is_candidate, memory_pages.ledger.woven)


def repetition(candidate: Gradient, among: list[Gradient]) -> Gradient | None:
    """An earlier candidate from another message that says the same."""
    if candidate.unsure or statements.is_about_this_project(candidate.text):
        return None
    for other in among:
        is_earlier = not other.unsure and max(other.seqs) < max(candidate.seqs)
        if is_earlier and statements.repeats(other.text, candidate.text):
            return other
    return None


def untracked(memory_pages: MemoryPages, audience: str) -> list[Gradient]:
    """The owner's corrections and repeated successes that the pattern tracker has not seen."""
    fresh = _left(memory_pages, audience, _may_be_pattern, memory_pages.ledger.seen["tracker"])
    successes = Counter(each.line for each in fresh if each.direction == "helped")
    return [
        each
        for each in fresh
        if each.direction != "helped" or successes[each.line] >= GROOVE_SUCCESSES
    ]


async def load_gradients(memory_pages: MemoryPages, audience: str) -> None:
    await memory_pages.gradients(audience).load(_asks_for_change, _is_candidate, _may_be_pattern)


def _left(memory_pages: MemoryPages, audience: str, test: Test, *done: set[str]) -> list[Gradient]:
    kept = memory_pages.gradients(audience)
    return usable(memory_pages, kept.named(set(kept.where(test)).difference(*done)))


def _asks_for_change(gradient: Gradient) -> bool:
    return gradient.direction != "helped"


def _is_candidate(gradient: Gradient) -> bool:
    return gradient.basis == "candidate"


def _may_be_pattern(gradient: Gradient) -> bool:
    if gradient.origin != "owner" or gradient.basis != "proposed":
        return False
    match gradient.direction:
        case "wrong" | "missed" | "helped":
            return True
        case "new":
            return any(map(statements.is_correction, gradient.quotes))
        case "idle":
            return False


def _dead_links(by_page: dict[str, list[Line]]) -> Iterator[Finding]:
    for name, lines in by_page.items():
        for line in lines:
            for link in pages.links(line.text):
                if link not in by_page:
                    detail = f"{line.id} links to {link}, which does not exist."
                    yield Finding("dead-link", detail, (name,))


def _oversized_and_orphans(notes: list[str], by_page: dict[str, list[Line]]) -> Iterator[Finding]:
    every_line = [line for lines in by_page.values() for line in lines]
    linked = {link for line in every_line for link in pages.links(line.text)}
    for name in notes:
        if len(by_page[name]) > LARGE_DOSSIER:
            yield Finding("oversized", f"{name} has more than {LARGE_DOSSIER} lines.", (name,))
        if name not in linked:
            yield _orphan(name, by_page.get(BOARD, []))


def _orphan(name: str, board: list[Line]) -> Finding:
    if any(_subject(name) & words.term_set(line.text) for line in board):
        detail = f"No line links to {name}, although one mentions its subject."
        return Finding("orphan", detail, (name,))
    return Finding("orphan", f"No line links to {name}.", (name,), mendable=False)


def _drifted(notes: list[str]) -> Iterator[Finding]:
    by_word = defaultdict(list)
    for name in notes:
        folder = name.partition("/")[0]
        for word in _subject(name):
            by_word[folder, word].append(name)
    pairs = {pair for alike in by_word.values() for pair in combinations(alike[:20], 2)}
    for one, other in sorted(pairs):
        if _subject(one) <= _subject(other) or _subject(other) <= _subject(one):
            detail = f"{one} and {other} may describe the same subject."
            yield Finding("drift", detail, (one, other))


def _alike(candidates: list[Gradient]) -> dict[str, list[Gradient]]:
    """For each candidate, the few that it could repeat.

    Texts that share most of their words share one of their rarest.
    """
    counts = Counter(term for each in candidates for term in words.term_set(each.text))
    rarest = {each.id: _rarest_terms(each.text, counts) for each in candidates}
    by_term = defaultdict(list)
    for each in candidates:
        for term in rarest[each.id]:
            by_term[term].append(each)
    return {name: [other for term in rarest[name] for other in by_term[term]] for name in rarest}


def _rarest_terms(text: str, counts: Counter[str]) -> list[str]:
    ranked = sorted(words.term_set(text), key=lambda term: (counts[term], term))
    return ranked[: len(ranked) // 3 + 1]


def _subject(page: str) -> frozenset[str]:
    name = page.partition("/")[2].removesuffix(".md")
    return words.term_set(name) - {"lesson", "groov"}
