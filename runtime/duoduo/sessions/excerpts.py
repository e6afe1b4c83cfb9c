"""The part of a search hit that shows why it was found."""

import re

from msgspec import Struct

from duoduo.memory import words

BEFORE_CHARS = 40
AFTER_CHARS = 200


class Excerpt(Struct):
    before: str
    match: str  # Empty if the text is near only in meaning.
    after: str


def excerpt(text: str, query: str) -> Excerpt:
    line = " ".join(text.split())
    start, end = _place_of(line, query) or (0, 0)
    before = line[:start]
    if len(before) > BEFORE_CHARS:
        tail = before[-BEFORE_CHARS:]
        before = "…" + (tail.partition(" ")[2] or tail)
    after = line[end:]
    if len(after) > AFTER_CHARS:
        after = after[:AFTER_CHARS] + "…"
    return Excerpt(before, line[start:end], after)


def _place_of(line: str, query: str) -> tuple[int, int] | None:
    """Where the query's longest word stands: as it was typed, or else in another form."""
    telling = [word for word in query.split() if words.terms(word)] or query.split()
    for word in sorted(telling, key=len, reverse=True):
        typed = re.search(re.escape(word), line, re.IGNORECASE)
        if typed:
            return typed.span()
        stems = words.term_set(word)
        for other in re.finditer(r"\w+", line):
            if not stems.isdisjoint(words.terms(other[0])):
                return other.span()
    return None
