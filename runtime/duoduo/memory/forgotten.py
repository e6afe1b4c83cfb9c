"""Reading the past without what the owner asked to forget.

The spine is never edited. Readers leave out each clause that repeats a forgotten fact, and only
that clause, so reverting a forget needs nothing but to stop leaving it out.
"""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from duoduo.events import Answer, B, Bookkeeping, Event, MemoryForgotten
from duoduo.memory import words
from duoduo.memory.gradients import Gradient
from duoduo.session_kinds import IMPORT
from duoduo.starting import lazy_pattern

GAP = "[forgotten]"
_KEPT_CHARS = 400
_PROSE = {"text", "quoted", "notes", "reasoning", "summary", "quote", "content"}
_CLAUSE_END = lazy_pattern(r"([,;] |[，；、]| (?:and|but|—|–) )")
# How a clause speaks of the owner. A list about them has bullets in place of pronouns.
_PERSONAL = lazy_pattern(
    r"\b(?:i|my|we|our|you|your|user|owner|prefers|likes)\b|[我你您]|^\s*[-*•] ", re.IGNORECASE
)
_OWNER_AS_SUBJECT = lazy_pattern(r"\b(?:i|we|you)\b", re.IGNORECASE)
_SOMEONE_ELSE = lazy_pattern(
    r"(?:\b(?i:my|our|your|his|her|their) |^(?=[A-Z]\w+[^\Ws] )(?!User|Owner|The ))"
    r"(\w+) ([a-z]+s)\b"
)
_NAME = lazy_pattern(r"(?<=[\w,:] )[A-ZÀ-Þ]\w+")
_YEAR_OR_ROUND = lazy_pattern(r"(?:19|20)\d\d|\d+00")
_DECORATION = lazy_pattern(r"\((?:said \d{4}-\d\d-\d\d|inferred)\)|\[\[[^\[\]]*\]\]")


def keywords(text: str) -> frozenset[str]:
    """A line is asked about again and again. A long text is not worth keeping."""
    return _kept_keywords(text) if len(text) <= _KEPT_CHARS else _kept_keywords.__wrapped__(text)


@functools.lru_cache(maxsize=8192)
def _kept_keywords(text: str) -> frozenset[str]:
    return frozenset(map(_keyword, words.terms(_DECORATION.sub("", text))))


def clauses(text: str) -> list[str]:
    return [clause for part in words.sentences(text) for clause in _CLAUSE_END.split(part)[::2]]


class Fact:
    """One wording of something that is forgotten."""

    def __init__(self, wording: str) -> None:
        wording = _DECORATION.sub("", wording)
        self.keywords = keywords(wording)
        self._numbers = {word for word in self.keywords if re.search(r"\d", word)}
        self._names = keywords(" ".join(_NAME.findall(wording)))
        self._codes = set(filter(_is_code, self._numbers))
        self._has_owner_as_subject = bool(_OWNER_AS_SUBJECT.match(wording))

    def is_repeated_in(self, text: str) -> bool:
        said = keywords(text)
        shared = said & self.keywords
        if shared & self._codes:
            return True
        if not shared or self._is_about_someone_else(text):
            return False
        if shared == self.keywords and len(shared) > 2:
            return True
        if shared == self.keywords and self._numbers:
            return len(shared) > len(said) / 2 or self._stands_together_in(text)
        if text.rstrip().endswith(("?", "？")):
            return False
        return self._is_reworded_in(text, said, shared)

    def is_answered_by(self, reply: str) -> bool:
        """Whether a reply is the fact's value and nothing else, such as "It's teal."."""
        said = keywords(reply)
        values = self._numbers or self._names
        return bool(said) and said <= self.keywords and values <= said

    def is_the_same_as(self, line: str) -> bool:
        said = keywords(line)
        if said & self._codes:
            return said <= self.keywords or said >= self.keywords
        return bool(said) and said == self.keywords

    def is_most_of(self, text: str) -> bool:
        said = keywords(text)
        return len(said & self.keywords) >= 0.6 * len(said)

    def _stands_together_in(self, text: str) -> bool:
        """As "son" and "7" do in "your son is now 7", and not in "my son has room 7 at school"."""
        said = [_keyword(term) for term in words.terms(text)]
        size = len(self.keywords)
        return any(self.keywords <= set(said[start : start + size]) for start in range(len(said)))

    def _is_reworded_in(self, text: str, said: frozenset[str], shared: frozenset[str]) -> bool:
        if shared == self.keywords:  # One or two words, which may well occur by chance.
            return said == shared or self._is_said_of_the_owner(text, share=0.25)
        if self._numbers:
            is_about_it = len(shared) > min(2, len(said) / 2)
            return self._numbers <= said and self._is_mostly(shared) and is_about_it
        if self._names:
            is_about_it = self._is_mostly(shared) or self._is_said_of_the_owner(text, share=0.5)
            return self._names <= said and is_about_it
        return self._is_mostly(shared) and self._is_said_of_the_owner(text, share=0.65)

    def _is_about_someone_else(self, text: str) -> bool:
        """As "my sister lives in Porto" is, when the fact is "I live in Porto"."""
        if not self._has_owner_as_subject or _OWNER_AS_SUBJECT.search(text):
            return False
        other = _SOMEONE_ELSE.search(text.strip())
        if other is None:
            return False
        return not keywords(other[1]) & self.keywords and bool(keywords(other[2]) & self.keywords)

    def _is_mostly(self, shared: frozenset[str]) -> bool:
        return len(shared) >= max(2, len(self.keywords) / 2)

    def _is_said_of_the_owner(self, text: str, share: float) -> bool:
        said = keywords(text)
        return bool(_PERSONAL.search(text)) and len(said & self.keywords) >= share * len(said)


class Forgetting(Struct, frozen=True):
    record: Event[MemoryForgotten]
    facts: list[Fact]
    session: str  # The conversation that asked for it, if one did.
    turn_end: float  # The last event of that turn. It is infinite while the turn runs.

    def covers(self, event: Event) -> bool:
        if event.seq <= self.record.seq:
            return True
        if IMPORT.holds(event.session_key):
            return datetime.fromisoformat(event.ts) <= datetime.fromisoformat(self.record.ts)
        is_own_doing = event.origin == "internal"
        return is_own_doing and event.session_key == self.session and event.seq <= self.turn_end


class Forgotten:
    """All that is forgotten at one moment. It never changes, so any thread may read through it."""

    def __init__(self, forgettings: Sequence[Forgetting], live_lines: Sequence[str]) -> None:
        self.forgettings = forgettings
        self._live_lines = live_lines

    @property
    def ids(self) -> list[str]:
        return [each.record.body.id for each in self.forgettings]

    def may_touch(self, terms: str) -> bool:
        """A quick test on a text's search terms, before the text itself is read."""
        starts = set(map(_keyword, terms.split()))
        return any(starts & fact.keywords for fact in self._facts_since(0))

    def from_event(self, event: Event[B]) -> Event[B]:
        facts = [fact for each in self.forgettings if each.covers(event) for fact in each.facts]
        if not facts or (isinstance(event.body, Bookkeeping) and not event.text):
            return event
        payload = event.body.to_json()
        left = self._from_json(payload, facts, is_prose=False)
        left.pop("opaque", None)  # A provider's data may hold the fact where it cannot be read.
        is_short_answer = isinstance(event.body, Answer) and len(event.text) < 100
        if is_short_answer and any(fact.is_answered_by(event.text) for fact in facts):
            left["text"] = GAP
        if left == payload:
            return event
        return structs.replace(event, body=event.body.from_json(left))

    def from_text(self, text: str, seq: int) -> str:
        """What is left of a text that dates from this place on the spine."""
        return self.without(text, self._facts_since(seq))

    def takes(self, gradient: Gradient) -> bool:
        """Whether what a gradient says is forgotten."""
        return self.touches(gradient.text, max(gradient.seqs))

    def touches(self, text: str, seq: int) -> bool:
        return self.from_text(text, seq) != text

    def from_gradient(self, gradient: Gradient) -> Gradient:
        if not self.forgettings:
            return gradient
        seq = max(gradient.seqs)
        evidence = tuple(
            structs.replace(each, quote=self.from_text(each.quote, seq))
            for each in gradient.evidence
        )
        return structs.replace(gradient, text=self.from_text(gradient.text, seq), evidence=evidence)

    def _facts_since(self, seq: int) -> list[Fact]:
        later = [each for each in self.forgettings if each.record.seq >= seq]
        return [fact for each in later for fact in each.facts]

    def _from_json(self, value: Any, facts: list[Fact], is_prose: bool) -> Any:
        if isinstance(value, dict):
            return {name: self._from_field(name, value[name], facts, is_prose) for name in value}
        if isinstance(value, list | tuple):
            return type(value)(self._from_json(item, facts, is_prose) for item in value)
        if is_prose and isinstance(value, str):
            return self.without(value, facts)
        return value

    def _from_field(self, name: str, value: Any, facts: list[Fact], is_prose: bool) -> Any:
        if name != "arguments" or not isinstance(value, str):
            return self._from_json(value, facts, is_prose or name in _PROSE)
        try:
            arguments = json.loads(value)
        except (ValueError, RecursionError):
            return self.without(value, facts)
        left = self._from_json(arguments, facts, is_prose=True)
        return value if left == arguments else json.dumps(left, ensure_ascii=False)

    def without(self, text: str, facts: list[Fact]) -> str:
        said = keywords(text) if facts else frozenset()
        for fact in facts:
            if said & fact.keywords:
                parts = words.cut_into_sentences(text)
                text = "".join(self._from_sentence(part, fact) for part in parts)
        return text

    def _from_sentence(self, sentence: str, fact: Fact) -> str:
        parts = _CLAUSE_END.split(sentence)
        gone = [clause for clause in parts[::2] if self._repeats(clause, fact)]
        # The words of a short fact may lie in several clauses by chance.
        may_be_spread = len(fact.keywords) > 3 or fact.is_most_of(sentence)
        if not gone and len(parts) > 1 and may_be_spread and self._repeats(sentence, fact):
            gone = [clause for clause in parts[::2] if keywords(clause) & fact.keywords]
        if not gone:
            return sentence
        gone += [clause for clause in parts[::2] if frozenset() < keywords(clause) <= fact.keywords]
        return "".join(part.replace(part.strip(), GAP) if part in gone else part for part in parts)

    def _repeats(self, text: str, fact: Fact) -> bool:
        """A clause that is closer to a line which still stands belongs to that line."""
        if not fact.is_repeated_in(text):
            return False
        said = keywords(text)
        likeness = _likeness(said, fact.keywords)
        return all(_likeness(said, keywords(line)) <= likeness for line in self._live_lines)


def without_any_of(wordings: str, gradients: Iterable[Gradient]) -> dict[str, Gradient]:
    """By id, the gradients that forgetting these wordings is sure to leave as they are."""
    facts = [Fact(wording) for wording in wordings.split("\n")]
    at_most = Forgotten([], live_lines=[])  # A live line only ever spares a clause.

    def is_clear(gradient: Gradient) -> bool:
        texts = {gradient.text, *gradient.quotes}
        return all(at_most.without(text, facts) == text for text in texts)

    return {gradient.id: gradient for gradient in filter(is_clear, gradients)}


def _keyword(term: str) -> str:
    """A term, cut short enough that "allergic" meets "allergy"."""
    return term[:6] if term.isalpha() else term


def _is_code(word: str) -> bool:
    """Whether a number is particular enough to give a fact away with no word around it."""
    return len(word) >= 4 and not _YEAR_OR_ROUND.fullmatch(word)


def _likeness(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / len(one | other)
