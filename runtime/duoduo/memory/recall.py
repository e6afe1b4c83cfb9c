"""Recall: the passages and the lines of memory that best answer a question, for one audience."""

import asyncio
import functools
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from duoduo.events import EVERYONE, Event, Experience, Line, Message
from duoduo.memory import dates, index, lookup, ranking, words
from duoduo.memory.forgotten import GAP, Forgotten
from duoduo.memory.index import Index, Passage
from duoduo.memory.meaning import Meaning
from duoduo.memory.meaning_requests import AddPassages, FindPassages, ScoreLines, ScorePassages
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.pages import BOARD
from duoduo.memory.ranking import NEAR_IN_MEANING, Scores, Weights
from duoduo.refusal import Refusal

MAX_RESULTS = 200
MAX_QUERY_CHARS = 2000
MAX_TERMS = 64
CANDIDATES = 200
NEAREST = 100
# A message that needs the model waits for no more than this many passages.
EMBEDDED_AT_ONCE = min(64, 8 * (os.cpu_count() or 1))
# How long a caller waits for passages to be embedded. The rest is done in the background.
SEARCH_WAIT_SECONDS = 60
IMPORT_WAIT_SECONDS = 300
MOST_PASSAGES_A_SECOND = 100  # A backlog that could not be read in time is not waited for.
HISTORY = "history"  # The `ref` of a line that no longer holds.
T = TypeVar("T")
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Hit:
    event_id: str
    ts: str
    text: str
    ref: str  # An imported message's own reference, or a line's page.
    speaker: str
    session_key: str = ""
    line: str = ""  # Set for a line of memory.


class Remembered(NamedTuple):
    """A line of memory, as a hit would show it."""

    line: Line
    text: str
    ref: str


@dataclass(frozen=True)
class Search:
    """What one search works from, in whichever thread."""

    query: str
    limit: int
    audiences: Sequence[str]
    allowed: Callable[[Event], bool]
    retracted: set[int]
    forgotten: Forgotten

    def may_show(self, passage: Passage) -> bool:
        is_theirs = EVERYONE in self.audiences or passage.audience in self.audiences
        return is_theirs and passage.seq not in self.retracted


@dataclass(frozen=True)
class WordMatches:
    weights: Weights
    ids: list[int]
    topic: str  # The query without the names of speakers.


class Recall:
    def __init__(self, memory_pages: MemoryPages, meaning: Meaning) -> None:
        self._memory_pages = memory_pages
        self._meaning = meaning
        self._store = memory_pages.store
        self._path = memory_pages.store.home.var / "cache" / "recall.db"
        self._lock = asyncio.Lock()
        self._embedding: asyncio.Task[None] | None = None
        self._passages = 0

    async def search(
        self,
        query: str,
        limit: int,
        audiences: Sequence[str],
        allowed: Callable[[Event], bool] = lambda _: True,
        progress: Progress = lambda text: None,
    ) -> list[Hit]:
        if not 1 <= limit <= MAX_RESULTS:
            raise Refusal("bad_value", f"Ask for between 1 and {MAX_RESULTS} results.")
        query = query[:MAX_QUERY_CHARS].encode(errors="replace").decode()
        if not query.strip():
            return []
        await self.update(progress, SEARCH_WAIT_SECONDS)
        lines = self._lines(audiences)
        retracted = self._store.mailboxes.retracted()
        search = Search(query, limit, audiences, allowed, retracted, self._memory_pages.forgotten())
        matches = await self._in_index(functools.partial(_match_words, search))
        ranked: list[tuple[float, Passage | Remembered]] = []
        ranked += await self._rank_passages(search, matches)
        ranked += await self._rank_lines(query, matches.weights, lines)
        return await asyncio.to_thread(self._best, search, ranked)

    async def update(self, progress: Progress, seconds: float = IMPORT_WAIT_SECONDS) -> None:
        """Index what is new by its words, and then for up to `seconds` by its meaning."""

        def add_new(opened: Index) -> int:
            opened.update(self._store.spine, progress)
            return opened.size()

        self._passages = await self._in_index(add_new)
        unread = self._passages - self._meaning.passages_done()
        if self._embedding is None or self._embedding.done():
            self._embedding = asyncio.create_task(self._embed_the_rest())
        elif unread > EMBEDDED_AT_ONCE:
            return  # Somebody has waited for this backlog already.
        if unread > seconds * MOST_PASSAGES_A_SECOND:
            return
        for _ in range(int(seconds // 5)):
            await asyncio.wait([self._embedding], timeout=5)
            if self._embedding.done():
                return
            progress(self.backlog())

    def backlog(self) -> str:
        if self._embedding is None or self._embedding.done():
            return ""
        done = f"{self._meaning.passages_done():,} of {self._passages:,}"
        return f"Search by meaning has read {done} passages; the rest are found by their words."

    @asynccontextmanager
    async def discarded(self) -> AsyncIterator[None]:
        """Delete the index. A search waits for the end of the block, and then builds it anew."""
        await self.close()
        async with self._lock:
            self._path.unlink(missing_ok=True)
            self._meaning.discard_vectors()
            yield

    async def close(self) -> None:
        if self._embedding:
            self._embedding.cancel()
            await asyncio.wait([self._embedding])
        await self._meaning.close()

    async def _in_index(self, work: Callable[[Index], T]) -> T:
        def run() -> T:
            with index.opened(self._path, self._store.spine, self._meaning.discard_vectors) as db:
                return work(db)

        async with self._lock:
            return await asyncio.to_thread(run)

    async def _embed_the_rest(self) -> None:
        while self._meaning.is_available and self._meaning.passages_done() < self._passages:
            done = self._meaning.passages_done()
            texts = await self._in_index(functools.partial(self._texts_after, done))
            if not texts:
                return
            await self._meaning.ask(AddPassages(done + 1, texts))

    def _texts_after(self, done: int, opened: Index) -> list[str]:
        texts = []
        for passage in opened.after(done, EMBEDDED_AT_ONCE):
            event = self._store.spine.get(passage.seq)
            if event is None:
                texts.append("")
            else:
                texts.append(f"{event.sender or event.speaker}: {passage.text_in(event)}")
        return texts

    async def _rank_passages(
        self, search: Search, matches: WordMatches
    ) -> list[tuple[float, Passage]]:
        if not self._passages:
            return []
        nearest = await self._meaning.ask(FindPassages(matches.topic, NEAREST), SEARCH_WAIT_SECONDS)
        near = {name for name in nearest if nearest[name] >= NEAR_IN_MEANING}
        gather = functools.partial(self._gather, search, [*matches.ids, *near])
        passages, changed = await self._in_index(gather)
        # The vector of a passage that lost something still holds what it lost.
        intact = [passage.id for passage in passages if passage.id not in changed]
        meaning = await self._meaning.ask(ScorePassages(matches.topic, intact)) if nearest else {}
        return await asyncio.to_thread(
            _ranked, search.query, matches.weights, passages, near - changed, meaning
        )

    def _gather(
        self, search: Search, ids: list[int], opened: Index
    ) -> tuple[list[Passage], set[int]]:
        """These passages and their neighbours, and which of them lost something forgotten."""
        passages = []
        changed = set()
        newest_first = sorted(opened.around(ids, 2), reverse=True)  # The newer wins a tie.
        for passage in filter(search.may_show, newest_first):
            left = self._without_forgotten(search.forgotten, passage)
            if left != passage:
                changed.add(passage.id)
            if left == passage or left.terms:
                passages.append(left)
        return passages, changed

    def _without_forgotten(self, forgotten: Forgotten, passage: Passage) -> Passage:
        event = self._store.spine.get(passage.seq) if forgotten.may_touch(passage.terms) else None
        if event is None:
            return passage
        text = passage.text_in(forgotten.from_event(event)).replace(GAP, "")
        return passage._replace(terms=" ".join(words.terms(text)))

    async def _rank_lines(
        self, query: str, weights: Weights, lines: list[Remembered]
    ) -> list[tuple[float, Remembered]]:
        if not lines:
            return []
        texts = [dates.unstamped(each.text) for each in lines]
        meaning = await self._meaning.ask(ScoreLines(query, texts, len(texts)), SEARCH_WAIT_SECONDS)
        return await asyncio.to_thread(_ranked_lines, lines, weights, meaning)

    def _lines(self, audiences: Sequence[str]) -> list[Remembered]:
        """Every line that is not on the board, which the asker has already."""
        memory_pages = self._memory_pages
        now = self._store.clock.now()
        found = []
        for audience in memory_pages.audiences() if EVERYONE in audiences else audiences:
            memory_pages.reconcile(audience)
            for line in memory_pages.lines(audience):
                if dates.has_ended(line, now):
                    found.append(_past(line, line.until))
                elif line.page != BOARD:
                    found.append(Remembered(line, line.text, line.page))
            for past in lookup.history(memory_pages, audience):
                found.append(_past(past.line, str(dates.day_of(past.ended))))
        return found

    def _line_hit(self, found: Remembered) -> Hit:
        line = found.line
        source = self._store.spine.get(line.ruled) if line.gradients else None
        event_id = source.id if source else ""
        return Hit(event_id, line.ts, found.text, found.ref, line.standing, line=line.id)

    def _best(self, search: Search, ranked: list[tuple[float, Passage | Remembered]]) -> list[Hit]:
        hits: dict[str, Hit] = {}
        for _, found in sorted(ranked, key=lambda pair: -pair[0]):
            hit: Hit | None
            if isinstance(found, Remembered):
                hit = self._line_hit(found)
            else:
                hit = self._passage_hit(search, found)
            if hit:
                hits.setdefault(hit.line + hit.text if hit.line else hit.event_id, hit)
            if len(hits) == search.limit:
                break
        return list(hits.values())

    def _passage_hit(self, search: Search, passage: Passage) -> Hit | None:
        event = self._store.spine.get(passage.seq)
        if event is None or not search.allowed(event):
            return None
        ref = event.body.ref if isinstance(event.body, Message | Experience) else ""
        text = passage.text_in(search.forgotten.from_event(event))
        return Hit(event.id, event.ts, text, ref, event.speaker, event.session_key)


def _past(line: Line, ended: str) -> Remembered:
    return Remembered(line, f"{dates.shown(line)} [no longer so after {ended}]", HISTORY)


def _ranked_lines(
    lines: list[Remembered], weights: Weights, meaning: Scores
) -> list[tuple[float, Remembered]]:
    ranked = []
    for number, each in enumerate(lines):
        text = f"{each.ref.removesuffix('.md')} {each.text}"
        ranked.append((ranking.of_line(text, weights, meaning.get(number, 0)), each))
    return [(score, each) for score, each in ranked if score]


def _match_words(search: Search, opened: Index) -> WordMatches:
    terms = list(dict.fromkeys(words.terms(search.query)))[:MAX_TERMS]
    frequencies = {term: opened.frequency(term) for term in terms}
    ids = opened.matching(frequencies, search.audiences, max(CANDIDATES, 2 * search.limit))
    topic = ranking.without_speakers(search.query, opened.around(ids, 0))
    return WordMatches(ranking.weights_of(frequencies, opened.size()), ids, topic)


def _ranked(
    query: str, weights: Weights, passages: list[Passage], near: set[int], meaning: Scores
) -> list[tuple[float, Passage]]:
    scores = ranking.lexical(passages, weights)
    scores = {name: scores[name] for name in scores if scores[name] or name in near}
    total = ranking.combined(query, passages, scores, meaning)
    return [(total[passage.id], passage) for passage in passages if passage.id in total]
