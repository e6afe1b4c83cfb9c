"""Forgetting a fact. The chat command, the tool, the page and the command line all come here."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs

from duoduo.events import ForgetFact, Line, LineOp, MemoryForgotten
from duoduo.memory import drafts, forgotten, lints, lookup, pages, statements
from duoduo.memory.forgotten import Fact, keywords
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.writer import Writer
from duoduo.refusal import Refusal

_STATEMENT_END = re.compile(
    r"; |；|，(?=我)|,? (?:and|but) (?:also )?(?:that )?(?=(?:I|my|we|our|the)\b)"
)


@dataclass(frozen=True)
class Target:
    """What a request to forget means."""

    id: str  # A line's or a candidate's. Empty for something that was only said.
    text: str
    lines: list[Line] = field(default_factory=list)
    wordings: list[str] = field(default_factory=list)
    rest: str = ""  # What else those lines say, which stays.

    def report(self) -> str:
        rows = [f"Forgot: {self.text} (kept: {self.rest})" if self.rest else f"Forgot: {self.text}"]
        for line in self.lines[1:]:
            if line.audience == self.lines[0].audience:
                rows.append(f"Forgot with it, from {line.page}: {line.text}")
        return "\n".join(rows)

    def as_recorded(self) -> str:
        return "\n".join(dict.fromkeys(map(pages.one_line, self.wordings)))

    def action(self) -> ForgetFact:
        lines = tuple(line.id for line in self.lines)
        return ForgetFact(lines, "\n".join(self.wordings), self.rest)


def find(memory_pages: MemoryPages, audiences: Sequence[str], query: str) -> Target | None:
    """A line, or else a line's past, or else a candidate."""
    lines = []
    for audience in audiences:
        memory_pages.reconcile(audience)
        lines += memory_pages.lines(audience)
    found = lookup.named(lines, query)
    if found:
        return _narrowed(_live_line(memory_pages, lookup.only_one(found, query)), query)
    past = [each.line for name in audiences for each in lookup.history(memory_pages, name)]
    found = lookup.named(past, query)
    if found:
        line = lookup.only_one(found, query)
        return Target(line.id, line.text, [], _wordings(memory_pages, [line]))
    return _candidate(memory_pages, audiences, query)


def among_messages(messages: Sequence[str], query: str) -> Target | None:
    """What the owner said in these words, although no line was made of it."""
    asked = keywords(query)
    said = [clause for message in messages for clause in forgotten.clauses(message)]
    telling = [clause for clause in said if not clause.endswith(("?", "？"))]
    found = [clause for clause in telling if asked and asked <= keywords(clause)]
    wordings = [each for each in dict.fromkeys(found) if not statements.asks_to_forget(each)]
    if len(asked) == 1 and len(wordings) > 1:
        cause = f"{query[:80]!r} occurs in {len(wordings)} things that you said."
        raise Refusal("ambiguous_line", f"{cause} Give more of the words; `recall` shows them.")
    return Target("", " / ".join(wordings), [], wordings) if wordings else None


def approved(memory_pages: MemoryPages, action: ForgetFact) -> Target:
    live = memory_pages.ledger.live
    wordings = action.text.split("\n")
    lines = [live[name] for name in action.lines if name in live]
    return Target("", wordings[0], lines, wordings, action.rest)


def forget(writer: Writer, target: Target, asked_in: str = "") -> None:
    memory_pages = writer.memory_pages
    for line in target.lines:
        if target.rest and line.text == target.lines[0].text:
            memory_pages.change(LineOp.FORGET, structs.replace(line, text=target.rest), "owner")
        else:
            memory_pages.change(LineOp.FORGET, line, "owner", live=False)
    memory_pages.forget(MemoryForgotten("f" + os.urandom(4).hex(), target.as_recorded(), asked_in))
    places = [f"{line.id} in {line.page}" for line in target.lines]
    writer.changes.append(f"forget {', '.join(places) or 'something that was said'}")


def _live_line(memory_pages: MemoryPages, line: Line) -> Target:
    fact = Fact(drafts.without_attribution(line))
    copies = [
        other
        for other in memory_pages.ledger.live.values()
        if other != line and _is_copy(other, line, fact)
    ]
    lines = [line, *copies]
    versions = [version for each in lines for version in memory_pages.ledger.versions[each.id]]
    return Target(line.id, line.text, lines, _wordings(memory_pages, versions))


def _narrowed(target: Target, query: str) -> Target:
    """Of a line that joins two statements, only the one that the words point to is meant."""
    parts = _STATEMENT_END.split(target.text)
    meant = [part for part in parts if keywords(query) <= keywords(part)]
    others = [part for part in parts if part not in meant]
    is_claim = target.lines[0].origin != "owner"
    if is_claim or not meant or any(len(keywords(part)) < 2 for part in others):
        return target
    rest = "; ".join(others)
    pieces = [piece for wording in target.wordings for piece in _STATEMENT_END.split(wording)]
    wordings = [piece for piece in pieces if not keywords(piece) <= keywords(rest)]
    return Target(target.id, "; ".join(meant), target.lines, wordings, rest) if rest else target


def _is_copy(other: Line, line: Line, fact: Fact) -> bool:
    """Another project's line is its own, even in the same words."""
    if other.page != line.page and (pages.is_project(other.page) or pages.is_project(line.page)):
        return False
    text = drafts.without_attribution(other)
    if other.standing == "stated":  # It is a fact of its own, unless it plainly says the same.
        return fact.is_the_same_as(text)
    has_same_source = set(other.gradients) & set(line.gradients)
    return fact.is_repeated_in(text) or bool(has_same_source and keywords(text) & fact.keywords)


def _candidate(memory_pages: MemoryPages, audiences: Sequence[str], query: str) -> Target | None:
    asked = keywords(query)
    for audience in audiences:
        for each in reversed(lints.waiting_candidates(memory_pages, audience)):
            if query.strip().lower() == each.id or frozenset() < asked <= keywords(each.text):
                return Target(each.id, each.text, [], [each.text])
    return None


def _wordings(memory_pages: MemoryPages, versions: Sequence[Line]) -> list[str]:
    found = []
    for line in versions:
        found.append(drafts.without_attribution(line))
        for gradient in memory_pages.evidence_of(line):
            if not gradient.only_tests:
                found += [gradient.text, *_clauses_behind(gradient)]
    return found


def _clauses_behind(gradient: Gradient) -> list[str]:
    """The part of a quote that a model's wording rests on. The rest of it is about other things."""
    if gradient.verbatim:
        return []
    meant = keywords(gradient.text)
    quoted = [clause for quote in gradient.quotes for clause in forgotten.clauses(quote)]
    most = max(len(keywords(clause) & meant) for clause in quoted)
    return [clause for clause in quoted if len(keywords(clause) & meant) == most]
