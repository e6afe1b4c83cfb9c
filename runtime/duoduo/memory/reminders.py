"""The lines that go beside a message: a few that share its words, and those near it in meaning."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from duoduo.events import Event, Line, Message
from duoduo.memory import dates, drafts, lookup, pages, words
from duoduo.memory.meaning import Meaning
from duoduo.memory.meaning_requests import ScoreLines
from duoduo.memory.memory_pages import MemoryPages

MAX_CHARS = 2600
MAX_NEAREST = 200  # More lines than this never fit.
LEAST_SIMILARITY = 0.2
WAIT_SECONDS = 30  # The first use downloads the model. A message waits no longer than this for it.
KEPT_RANKINGS = 64
_MESSAGE_CHARS = 2000


class Stored(NamedTuple):
    """The lines that apply somewhere but are not in its prompt: shelves, dossiers and lessons."""

    lines: list[Line]
    places: dict[str, int]  # In `lines`, by id.
    texts: list[str]  # As they are compared by meaning.


class Reminders:
    def __init__(self, memory_pages: MemoryPages, meaning: Meaning) -> None:
        self._memory_pages = memory_pages
        self._meaning = meaning
        self._rankings: dict[str, dict[str, float]] = {}  # By message, then by line.
        self._stored: dict[object, Stored] = {}  # By the audiences and pages that they come from.
        self._stored_as_of: object = None

    def stored(self, audiences: Sequence[str], boards: Sequence[str]) -> Stored:
        ledger = self._memory_pages.ledger
        ended = {line.id for line in self._memory_pages.ended_lines()}
        if self._stored_as_of != (ledger, ledger.seq, ended):
            self._stored_as_of = (ledger, ledger.seq, ended)
            self._stored = {}
        shelves = set(map(pages.shelf_of, boards))
        here = frozenset(
            (audience, page)
            for audience, page in ledger.index.places()
            if audience in audiences and (page in shelves or pages.is_note(page))
        )
        if here not in self._stored:
            live = [line for line in ledger.live.values() if line.id not in ended]
            self._stored[here] = _listed([ln for ln in live if (ln.audience, ln.page) in here])
        return self._stored[here]

    async def compare(self, message: Event[Message], stored: Stored) -> None:
        """Score the lines that are not in the prompt. While there are none, no model starts."""
        text = message.body.text[:_MESSAGE_CHARS]
        if not stored.lines or words.is_only_courtesy(text):
            return
        request = ScoreLines(text, stored.texts, MAX_NEAREST)
        scores = await self._meaning.ask(request, WAIT_SECONDS)
        near = [number for number in scores if scores[number] >= LEAST_SIMILARITY]
        self._rankings[message.id] = {stored.lines[number].id: scores[number] for number in near}
        if len(self._rankings) > KEPT_RANKINGS:
            del self._rankings[next(iter(self._rankings))]

    def choose(
        self,
        messages: Sequence[Event[Message]],
        board: Sequence[Line],
        stored: Stored,
        shown: Collection[str],
    ) -> list[Line]:
        """Best first. `shown` are the lines that stand beside earlier messages already.

        They take their share of the room, or each message on a subject would bring farther lines.
        """
        first = min((message.seq for message in messages), default=0)

        def known(lines: Sequence[Line]) -> list[Line]:
            return [line for line in lines if not line.gradients or line.ruled < first]

        said = " ".join(message.body.text for message in messages)
        sharing = self._memory_pages.ledger.index.ids_with(words.terms(said[: lookup.MAX_CHARS]))
        by_words = lookup.by_words(known([*board, *_among(stored, sharing)]), said)
        nearest = [line for line in known(self._nearest(messages, stored)) if line not in by_words]
        by_meaning = _fitting([*by_words, *nearest])[len(by_words) :]
        return by_words + [line for line in by_meaning if line.id not in shown]

    def _nearest(self, messages: Sequence[Event[Message]], stored: Stored) -> list[Line]:
        similarity: dict[str, float] = {}
        for message in messages:
            for line_id, score in self._rankings.get(message.id, {}).items():
                similarity[line_id] = max(score, similarity.get(line_id, 0))
        return sorted(_among(stored, similarity), key=lambda line: -similarity[line.id])


def _fitting(lines: list[Line]) -> list[Line]:
    """As many of these, from the first, as can be listed within the limit."""
    size = -1  # The last row has no line break.
    for count, rows in enumerate(dates.rows_under_days(lines)):
        size += len(rows) + 1
        if size > MAX_CHARS:
            return lines[:count]
    return lines


def _listed(lines: list[Line]) -> Stored:
    places = {line.id: number for number, line in enumerate(lines)}
    texts = [dates.unstamped(drafts.without_attribution(line)) for line in lines]
    return Stored(lines, places, texts)


def _among(stored: Stored, ids: Collection[str]) -> list[Line]:
    places = sorted(stored.places[name] for name in ids if name in stored.places)
    return [stored.lines[number] for number in places]
