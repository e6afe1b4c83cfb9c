"""Memory as the rest of duoduo uses it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from duoduo.memory.activation import Activation
from duoduo.memory.book import Book
from duoduo.memory.recall import Recall
from duoduo.memory.weave import Weave
from duoduo.refusal import Failure
from duoduo.store import events
from duoduo.store.store import Store
from duoduo.tool import Call, Outcome, Reach, Tool, schema

log = logging.getLogger(__name__)


class Memory:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.book = Book(store)
        self.activation = Activation(self.book)
        self.recall = Recall(self.book)
        self.problem = ""

    @contextmanager
    def run(self, by: str) -> Iterator[Weave]:
        """One writer's run. It becomes one commit, apart from the owner's edits, so one revert undoes it."""
        self.commit_edits()
        weave = Weave(self.book, self.activation, by)
        try:
            yield weave
        finally:
            first = weave.changes[0].partition("\n")[0] if weave.changes else "update files"
            subject = first if len(weave.changes) < 2 else f"{len(weave.changes)} changes"
            self._commit(f"{by}: {subject}"[:120] + "\n\n" + "\n".join(weave.changes), by)

    def commit_edits(self) -> None:
        """The committer: it adds and commits whatever is there, and judges nothing."""
        for audience in self.book.audiences():
            try:
                self.book.reconcile(audience)
            except Failure as failure:
                log.warning("%s", failure)
        self._commit("Record edits made outside a run", "owner")

    def tools(self, reach: Reach) -> list[Tool]:
        async def recall(call: Call) -> Outcome:
            asking = {message.seq for message in self.store.boxes.inbox(reach.session)}

            def allowed(event: events.Event) -> bool:
                return event.seq not in asking and not (reach.session.startswith("partition:") and withheld(event))

            hits = await self.recall.search(call["query"], 8, reach.audiences, allowed)
            rows = [f"[{h.ts[:10]} {h.ref if h.line else h.event_id}] {h.speaker}: {h.text[:600]}" for h in hits]
            recalls = [hit.line for hit in hits if hit.line]
            return Outcome("\n".join(rows) or "Nothing found.", origin="internal", facts={"recalls": recalls})

        description = "Search past conversations and dossiers. Use names, dates and distinctive words."
        return [Tool("Recall", description, schema({"query": "string"}), recall)]

    def problems(self) -> list[str]:
        return [*self.book.problems(), *filter(None, [self.problem, self.recall.problem])]

    def _commit(self, message: str, author: str) -> None:
        try:
            self.store.audit.commit(message, author)
            self.problem = ""
        except Failure as failure:  # The files are already right; only their history is late.
            self.problem = failure.message


def withheld(event: events.Event) -> bool:
    """Overheard speech, which a channel marks as not to leave this machine."""
    return bool(event.payload.get("local_only"))


def shareable(event: events.Event) -> events.Event | None:
    """What of an event may leave. A request's own words may; the overheard talk that is quoted beside them may not."""
    if not withheld(event):
        return event
    return None if event.payload.get("passive") else replace(event, payload=event.payload | {"quoted": ""})
