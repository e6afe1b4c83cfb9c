"""Comparing inputs with outputs, as make does. Each gap becomes one bounded signal, and no model is involved."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from duoduo.home import kind_of
from duoduo.memory import gate, lints, words
from duoduo.memory.memory import Memory
from duoduo.refusal import Failure
from duoduo.store import files
from duoduo.store.events import OWNER, Event
from duoduo.subconscious.partitions import Partition
from duoduo.subconscious.signals import Inbox, Signal

BATCH_EVENTS = 40
BATCH_TOKENS = 2500
EXCERPT_TOKENS = 500
BATCH_ITEMS = 10
JOB_ONLY_SECONDS = 86_400


@dataclass(frozen=True)
class Gap:
    lint: str
    partition: str
    audience: str
    detail: str


class Staleness:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._book = memory.book
        self._store = memory.store
        self._path = memory.store.home.var / "subconscious" / "cursors.json"

    async def check(self, partitions: list[Partition], *, post: bool) -> list[Gap]:
        """Every gap, including those whose signals are already waiting."""
        gaps = []
        for partition in partitions:
            inbox = Inbox(partition)
            waiting = [signal for signal in inbox.pending() if signal.kind == "history"]
            if "history" in partition.values["contract.consumes"]:
                waiting += await self._history(partition, inbox, post)
            gaps += [Gap("undistilled", partition.name, signal.audience, signal.note) for signal in waiting]
            for lint, signal in self._signals(partition, inbox.covered(), post):
                gaps.append(Gap(lint, partition.name, signal.audience, signal.note))
                if post and signal.name and inbox.room() > 0:
                    inbox.post(signal)
        return gaps

    def add_backlog(self, after: int, last: int) -> None:
        """Imported events wait apart from live history until `release_backlog`."""
        state = self._state()
        held = [[start, min(end, after)] for start, end in state["held"] if start < after]
        if held and held[-1][1] == after:
            after = held.pop()[0]
        self._save(state | {"held": [*held, [after, last]]})

    def release_backlog(self) -> None:
        state = self._state()
        self._save(state | {"backlog": state["backlog"] + state["held"], "held": []})

    def held_backlog(self) -> Iterator[Event]:
        for after, last in self._state()["held"]:
            for event in self._store.spine.after(after):
                if event.seq > last:
                    break
                if event.source == "import":
                    yield event

    def _state(self) -> dict[str, Any]:
        return {"live": {}, "jobs": {}, "held": [], "backlog": []} | files.read_state(self._path)

    def _save(self, state: dict[str, Any]) -> None:
        if state != self._state():
            files.write_state(self._path, state)

    async def _history(self, partition: Partition, inbox: Inbox, post: bool) -> list[Signal]:
        state, name, now = self._state(), partition.name, self._store.clock.time()
        live, backlog, jobs = state["live"].get(name, 0), state["backlog"], state["jobs"].get(name, 0)
        signals: list[Signal] = []
        room, end, drained = inbox.room(), self._store.spine.seq, 0
        while live < end and len(signals) < room:
            batch, reached = await asyncio.to_thread(self._scan, live, end, False)
            if batch and all(kind_of(event.session_key) == "job" for event in batch):
                later, _ = await asyncio.to_thread(self._scan, live, end, False, "job")
                if not later and 0 <= now - jobs < JOB_ONLY_SECONDS and not signals:
                    break
                jobs = jobs if later else now
            signals += self._batches(partition, batch)
            live = reached
        while partition.role == "distiller" and drained < len(backlog) and len(signals) < room // 2:
            after, last = backlog[drained]
            batch, backlog[drained][0] = await asyncio.to_thread(self._scan, after, last, True)
            signals += self._batches(partition, batch)
            drained += backlog[drained][0] >= last
        if post:
            for signal in signals:
                inbox.post(signal)
            current = self._state()  # An import may have added to it meanwhile.
            current["backlog"] = backlog[drained:] + current["backlog"][len(backlog) :]
            self._save(current | {"live": current["live"] | {name: live}, "jobs": current["jobs"] | {name: jobs}})
        return signals

    def _scan(self, after: int, last: int, imported: bool, except_kind: str = "") -> tuple[list[Event], int]:
        """The next batch of sources, and how far the scan went."""
        batch: list[Event] = []
        size, retracted = 0, self._store.boxes.retracted()
        for event in self._store.spine.after(after):
            if event.seq > last:
                break
            wanted = (event.source == "import") == imported and kind_of(event.session_key) != except_kind
            if wanted and gate.is_source(event) and event.seq not in retracted:
                batch.append(event)
                size += cost(event)
                if len(batch) == BATCH_EVENTS or size > BATCH_TOKENS:
                    return batch, event.seq
        return batch, last

    def _batches(self, partition: Partition, batch: list[Event]) -> list[Signal]:
        by_audience = defaultdict(list)
        for event in batch:
            for audience in {event.audience, OWNER} if partition.role == "distiller" else {OWNER}:
                if gate.teaches(event, audience):
                    by_audience[audience].append(event)
        return [
            Signal(
                f"history-{found[0].seq:09d}-{_digest(audience)[:4]}",
                "history",
                f"{len(found)} event{'s' * (len(found) > 1)} from {found[0].ts[:10]} to distil.",
                audience,
                [event.seq for event in found],
            )
            for audience, found in by_audience.items()
        ]

    def _signals(self, partition: Partition, covered: set[str], post: bool) -> Iterator[tuple[str, Signal]]:
        """Each lint's result. A signal with no name stands for work that is already posted or was already seen."""
        role = partition.role
        try:
            if role == "committer" and self._store.audit.commit("", "", dry_run=True):
                yield "uncommitted", Signal("commit", "commit", "The kernel has changes that are not in Git.")
        except Failure as failure:
            self._memory.problem = failure.message
        for audience in self._book.audiences() if role in ("weaver", "tracker") else ():
            try:
                if post:
                    self._book.reconcile(audience)
                findings = list(lints.page_findings(self._book, audience))
            except Failure as failure:
                yield "unreadable", Signal("", "", failure.message, audience)
                continue
            lint, waiting = ("unwoven", lints.unwoven) if role == "weaver" else ("untracked", lints.untracked)
            names = [gradient.id for gradient in waiting(self._book, audience)]
            fresh = [name for name in names if name not in covered]
            if len(fresh) < len(names):
                yield lint, Signal("", "", f"{len(names) - len(fresh)} gradients are waiting.", audience)
            for start in range(0, len(fresh), BATCH_ITEMS):
                items = fresh[start : start + BATCH_ITEMS]
                name = f"gradients-{self._store.spine.seq:09d}-{start:04d}-{items[0]}"
                yield lint, Signal(name, "gradients", f"{len(items)} gradients are waiting.", audience, items=items)
            seen = covered | self._book.ledger.settled[role]
            for finding in findings:
                topical = finding.lint != "orphan" and any(page.startswith("topics/") for page in finding.pages)
                if topical == (role == "tracker"):
                    item = f"{finding.lint}-{_digest(audience + finding.detail)}"
                    items = [] if finding.lint == "over-budget" else [item]  # Code mends that one each time.
                    name = item if finding.mendable and item not in seen else ""
                    yield (
                        finding.lint,
                        Signal(name, finding.lint, finding.detail, audience, [], items, [*finding.pages]),
                    )


def cost(event: Event) -> int:
    """Roughly the tokens that a distiller reads for one event."""
    return min(words.tokens(event.text[:4000]), EXCERPT_TOKENS) + 20


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
