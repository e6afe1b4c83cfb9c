"""Finding the line that some words mean."""

import heapq
from collections import Counter
from collections.abc import Sequence

from duoduo.events import Line
from duoduo.memory import dates, words
from duoduo.memory.forgotten import keywords
from duoduo.memory.ledger import PastLine
from duoduo.memory.memory_pages import MemoryPages
from duoduo.refusal import Refusal

MAX_LISTED = 8
MAX_CHARS = 4000  # Of a text that lines are compared with.


def by_words(lines: Sequence[Line], text: str, limit: int = 3) -> list[Line]:
    """The lines that share the most telling words with a text, best first."""
    asked = set(words.terms(text[:MAX_CHARS]))
    shared = [asked & words.term_set(line.text) for line in lines]
    holders = Counter(term for terms in shared for term in terms)
    scores = [sum(1 / holders[term] for term in terms) for terms in shared]
    ranks = [(scores[number], line.ruled, number) for number, line in enumerate(lines)]
    best = heapq.nlargest(limit, ranks)
    return [lines[number] for score, _, number in best if score > 0 and score >= best[0][0] / 2]


def named(lines: Sequence[Line], query: str) -> list[Line]:
    """The lines that an id or some words point to, by the strictest test that any passes."""
    wanted = words.bare(dates.unstamped(query))
    if not wanted:
        return []
    exact = [line for line in lines if wanted in (line.id, words.bare(dates.unstamped(line.text)))]
    asked = keywords(query)
    if exact or not asked:
        return exact
    return [line for line in lines if asked <= keywords(line.text)]


def only_one(found: Sequence[Line], query: str) -> Line:
    """The line that is meant. Copies of it for other audiences do not make it ambiguous."""
    different = list({(line.page, words.bare(line.text)): line for line in found}.values())
    if len(different) > 1:
        raise ambiguous(different, query)
    return found[0]


def ambiguous(lines: Sequence[Line], query: str) -> Refusal:
    rows = [f"{query[:80]!r} could mean any of these. Name one by its id."]
    rows += [f"- {line.id}: {line.text}" for line in lines[:MAX_LISTED]]
    if len(lines) > MAX_LISTED:
        rows.append(f"- and {len(lines) - MAX_LISTED} more")
    return Refusal("ambiguous_line", "\n".join(rows))


def no_match(lines: Sequence[Line], query: str) -> Refusal:
    rows = [f"No line of memory matches {query[:80]!r}."]
    rows += [f"Did you mean {line.id}: {line.text}" for line in by_words(lines, query)]
    return Refusal("unknown_line", "\n".join(rows))


def history(memory_pages: MemoryPages, audience: str) -> list[PastLine]:
    """The lines that were replaced or have ended, less those that the owner took back."""

    forgotten = memory_pages.forgotten()
    current = {line.text for line in memory_pages.lines(audience)}
    found = []
    for past in memory_pages.ledger.past:
        line = past.line
        is_taken_back = bool(line.gradients) and memory_pages.is_withdrawn([line.ruled])
        if line.audience != audience or line.text in current or is_taken_back:
            continue
        if not forgotten.touches(line.text, past.seq):
            found.append(past)
    return found
