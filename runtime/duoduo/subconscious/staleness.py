"""Comparing inputs with outputs, as make does, with no model. Each gap becomes one signal."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from duoduo.events import OWNER, Event
from duoduo.memory import budget, gate, lints, words
from duoduo.memory.lints import Finding
from duoduo.memory.memory import Memory
from duoduo.pacing import give_way
from duoduo.refusal import Failure
from duoduo.session_kinds import IMPORT, JOB
from duoduo.store import keys
from duoduo.store.state_files import State, StateFile
from duoduo.subconscious.partitions import Partition, Role
from duoduo.subconscious.signals import Inbox, Signal
from duoduo.wording import plural

BATCH_EVENTS = 40
BATCH_TOKENS = 2500
EXCERPT_TOKENS = 500
BATCH_ITEMS = 10
JOB_ONLY_SECONDS = 86_400
_COMMIT = Signal("commit", "commit", "The kernel has changes that are not in Git.")


class Cursors(State):
    """How far history has been handed out. A span is the events after one, up to another."""

    live: dict[str, int] = {}  # By partition: the last event.
    jobs: dict[str, float] = {}  # By partition: when it last got a batch of nothing but jobs.
    held: list[tuple[int, int]] = []  # Imported spans that wait for the owner to accept their cost.
    backlog: list[tuple[int, int]] = []  # Imported spans that are still to be distilled.


class Gap(Struct, frozen=True):
    lint: str
    partition: str
    audience: str
    detail: str
    signal: Signal | None = None  # None for work that is already posted, or that wakes nobody.


class Linted(NamedTuple):
    """What the lints found in one audience's memory."""

    findings: list[Finding]
    unwoven: list[str]
    untracked: list[str]


class Staleness:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._memory_pages = memory.memory_pages
        self._store = memory.store
        self._linted: dict[str, tuple[object, Linted]] = {}  # By audience, with their inputs.
        self.cursors = StateFile(memory.store.home.var / "subconscious" / "cursors.json", Cursors)

    async def check(
        self, partitions: list[Partition], *, post: bool, thorough: bool = False
    ) -> list[Gap]:
        """Every gap, including those whose signals are already waiting.

        `thorough` has Git look at every file now, which it otherwise does once an hour.
        """
        await self._memory.load()
        post = post and not self._store.git.obstacle()
        if post:
            await self._memory.take_in_edits()
            self._memory.catch_up()
        gaps = []
        for partition in partitions:
            inbox = Inbox(partition)
            gaps += await self._undistilled(partition, inbox, post)
            found = await self._uncommitted(partition, thorough)
            for gap in [*found, *self._gaps(partition, inbox)]:
                gaps.append(gap)
                if post and gap.signal and inbox.room() > 0:
                    inbox.post(gap.signal)
                    await give_way()
        return gaps

    def add_backlog(self, after: int, last: int) -> None:
        """Imported events wait apart from live history until `release_backlog`."""
        cursors = self.cursors.load()
        held = [(start, min(end, after)) for start, end in cursors.held if start < after]
        if held and held[-1][1] == after:
            after, _ = held.pop()
        cursors.held = [*held, (after, last)]
        self._save(cursors)

    def release_backlog(self) -> None:
        cursors = self.cursors.load()
        cursors.backlog += cursors.held
        cursors.held = []
        self._save(cursors)

    def held_backlog(self) -> Iterator[Event]:
        for after, last in self.cursors.load().held:
            for event in self._store.spine.after(after):
                if event.seq > last:
                    break
                if IMPORT.holds(event.session_key):
                    yield event

    def _save(self, cursors: Cursors) -> None:
        if cursors != self.cursors.load():
            self.cursors.save(cursors)

    async def _undistilled(self, partition: Partition, inbox: Inbox, post: bool) -> list[Gap]:
        waiting = [signal for signal in inbox.pending() if signal.kind == "history"]
        if "history" in partition.settings.consumes:
            waiting += await self._history(partition, inbox, post)
        return [Gap("undistilled", partition.name, each.audience, each.note) for each in waiting]

    async def _history(self, partition: Partition, inbox: Inbox, post: bool) -> list[Signal]:
        cursors = self.cursors.load()
        spans = len(cursors.backlog)
        signals = await self._live_history(partition, cursors, inbox.room())
        if partition.role == Role.DISTILLER:
            signals += await self._backlog(partition, cursors, inbox.room() // 2 - len(signals))
        if post:
            for signal in signals:
                inbox.post(signal)
            current = self.cursors.load()  # An import may have added to it meanwhile.
            cursors.held = current.held
            cursors.backlog += current.backlog[spans:]
            self._save(cursors)
        return signals

    async def _live_history(
        self, partition: Partition, cursors: Cursors, room: int
    ) -> list[Signal]:
        name = partition.name
        end = self._store.spine.seq
        signals: list[Signal] = []
        while cursors.live.get(name, 0) < end and len(signals) < room:
            after = cursors.live.get(name, 0)
            batch, reached = await self._next_batch(after, end, _is_live)
            if await self._is_jobs_only(batch, after, end):
                now = self._store.clock.time()
                if 0 <= now - cursors.jobs.get(name, 0) < JOB_ONLY_SECONDS and not signals:
                    break
                cursors.jobs[name] = now
            signals += _history_signals(partition, batch)
            cursors.live[name] = reached
        return signals

    async def _is_jobs_only(self, batch: list[Event], after: int, end: int) -> bool:
        if not batch or any(map(_is_conversation, batch)):
            return False
        later, _ = await self._next_batch(after, end, _is_conversation)
        return not later

    async def _backlog(self, partition: Partition, cursors: Cursors, room: int) -> list[Signal]:
        signals: list[Signal] = []
        while cursors.backlog and len(signals) < room:
            after, last = cursors.backlog.pop(0)
            batch, reached = await self._next_batch(after, last, _is_imported)
            signals += _history_signals(partition, batch)
            if reached < last:
                cursors.backlog.insert(0, (reached, last))
        return signals

    async def _next_batch(
        self, after: int, last: int, wanted: Callable[[Event], bool]
    ) -> tuple[list[Event], int]:
        """The next sources, and how far the scan went."""
        retracted = self._store.mailboxes.retracted()
        events = takewhile(lambda event: event.seq <= last, self._store.spine.after(after))
        sources = (each for each in events if wanted(each) and each.seq not in retracted)
        return await asyncio.to_thread(_fill_batch, filter(gate.is_source, sources), last)

    def _gaps(self, partition: Partition, inbox: Inbox) -> Iterator[Gap]:
        if partition.role not in (Role.WEAVER, Role.TRACKER):
            return
        covered = inbox.covered()
        for audience in self._memory_pages.audiences():
            try:
                linted = self._lint(audience)
            except Failure as failure:
                yield Gap("unreadable", partition.name, audience, failure.message)
                continue
            yield from self._waiting_gradients(partition, audience, linted, covered)
            seen = self._memory_pages.ledger.seen[partition.role]
            for finding in linted.findings:
                if _mender(finding) == partition.role:
                    yield _finding_gap(partition, audience, finding, covered, seen)

    def _lint(self, audience: str) -> Linted:
        """While their inputs stay the same, the lints do not run again."""
        memory_pages = self._memory_pages
        limits = budget.limits(memory_pages, audience)
        inputs = (
            memory_pages.files(audience).contents(),
            memory_pages.ledger.seq,
            memory_pages.has_waiting_changes,
            memory_pages.ended_lines(),
            memory_pages.gradients(audience).version(),
            len(self._store.mailboxes.retracted()),
            (limits[keys.BOARD_LINES], limits[keys.BOARD_TOKENS]),
        )
        if audience not in self._linted or self._linted[audience][0] != inputs:
            linted = Linted(
                findings=list(lints.page_findings(memory_pages, audience)),
                unwoven=[each.id for each in lints.unwoven(memory_pages, audience)],
                untracked=[each.id for each in lints.untracked(memory_pages, audience)],
            )
            self._linted[audience] = (inputs, linted)
        return self._linted[audience][1]

    async def _uncommitted(self, partition: Partition, thorough: bool) -> list[Gap]:
        git = self._store.git
        if partition.role == Role.COMMITTER and not git.obstacle():
            with suppress(Failure):  # Status names it.
                if await git.has_changes(thorough=thorough):
                    return [_gap(partition, "uncommitted", _COMMIT)]
        return []

    def _waiting_gradients(
        self, partition: Partition, audience: str, linted: Linted, covered: set[str]
    ) -> Iterator[Gap]:
        is_weaver = partition.role == Role.WEAVER
        lint = "unwoven" if is_weaver else "untracked"
        names = linted.unwoven if is_weaver else linted.untracked
        fresh = [name for name in names if name not in covered]
        if len(fresh) < len(names):
            yield Gap(lint, partition.name, audience, _waiting(len(names) - len(fresh)))
        for start in range(0, len(fresh), BATCH_ITEMS):
            signal = self._gradients_signal(audience, start, fresh[start : start + BATCH_ITEMS])
            yield _gap(partition, lint, signal)

    def _gradients_signal(self, audience: str, start: int, items: list[str]) -> Signal:
        name = f"gradients-{self._store.spine.seq:09d}-{start:04d}-{items[0]}"
        return Signal(name, "gradients", _waiting(len(items)), audience, items=items)


def cost(event: Event) -> int:
    """Roughly the tokens that a distiller reads for one event."""
    return min(words.tokens(event.text[:4000]), EXCERPT_TOKENS) + 20


def _is_imported(event: Event) -> bool:
    return IMPORT.holds(event.session_key)


def _is_live(event: Event) -> bool:
    return not _is_imported(event)


def _is_conversation(event: Event) -> bool:
    return _is_live(event) and not JOB.holds(event.session_key)


def _fill_batch(sources: Iterator[Event], last: int) -> tuple[list[Event], int]:
    batch = []
    size = 0
    for event in sources:
        batch.append(event)
        size += cost(event)
        if len(batch) == BATCH_EVENTS or size > BATCH_TOKENS:
            return batch, event.seq
    return batch, last


def _history_signals(partition: Partition, batch: list[Event]) -> list[Signal]:
    by_audience = defaultdict(list)
    for event in batch:
        for audience in {event.audience, OWNER} if partition.role == Role.DISTILLER else {OWNER}:
            if gate.teaches(event, audience):
                by_audience[audience].append(event)
    return [_history_signal(audience, events) for audience, events in by_audience.items()]


def _history_signal(audience: str, events: list[Event]) -> Signal:
    first = events[0]
    name = f"history-{first.seq:09d}-{_digest(audience)[:4]}"
    note = f"{plural(len(events), 'event')} from {first.ts[:10]} to distil."
    return Signal(name, "history", note, audience, [event.seq for event in events])


def _mender(finding: Finding) -> Role:
    is_topical = any(page.startswith("topics/") for page in finding.pages)
    return Role.TRACKER if is_topical and finding.lint != "orphan" else Role.WEAVER


def _finding_gap(partition: Partition, audience: str, finding: Finding, *seen: set[str]) -> Gap:
    name = f"{finding.lint}-{_digest(audience + finding.detail)}" if finding.mendable else ""
    if not name or any(name in names for names in seen):
        return Gap(finding.lint, partition.name, audience, finding.detail)
    items = [] if finding.lint == "over-budget" else [name]  # Code mends that one each time.
    signal = Signal(name, finding.lint, finding.detail, audience, [], items, list(finding.pages))
    return _gap(partition, finding.lint, signal)


def _gap(partition: Partition, lint: str, signal: Signal) -> Gap:
    return Gap(lint, partition.name, signal.audience, signal.note, signal)


def _waiting(count: int) -> str:
    return f"{count} gradients are waiting."


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
