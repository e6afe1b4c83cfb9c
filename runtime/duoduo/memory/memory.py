"""Memory as the rest of duoduo uses it."""

import asyncio
import functools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec import structs

from duoduo.events import EVERYONE, Event, Facts, Message, is_a
from duoduo.memory import forgetting, lints, lookup
from duoduo.memory.activation import Activation
from duoduo.memory.forgetting import Target
from duoduo.memory.meaning import Meaning
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.reminders import Reminders
from duoduo.memory.writer import Writer
from duoduo.refusal import Failure
from duoduo.store.store import Store
from duoduo.tool import Call, Outcome, Permissions, Tool, schema

if TYPE_CHECKING:
    from duoduo.memory.line_history import LineHistory
    from duoduo.memory.recall import Hit, Recall

log = logging.getLogger(__name__)

RECALL_RESULTS = 8


class Memory:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.memory_pages = MemoryPages(store)
        self.activation = Activation(self.memory_pages)
        self._meaning = Meaning(store)
        self._recall: Recall | None = None
        self.reminders = Reminders(self.memory_pages, self._meaning)

        self._loading = asyncio.Lock()
        self._is_loaded = False
        self._indexed_after = 0  # The ledger's last event when Git's history was last indexed.
        self._uncommitted: list[str] = []  # The changes that were made while Git was busy.

    @property
    def recall(self) -> "Recall":
        """Like the next, it brings SQLite with it, which a resting daemon does not need."""
        from duoduo.memory.recall import Recall

        self._recall = self._recall or Recall(self.memory_pages, self._meaning)
        return self._recall

    @functools.cached_property
    def line_history(self) -> "LineHistory":
        from duoduo.memory.line_history import LineHistory

        return LineHistory(self.store.home.var / "cache" / "lines.db")

    async def close(self) -> None:
        await (self._recall or self._meaning).close()

    async def load(self) -> None:
        """Read, in threads, all that grows with the years. Nothing depends on this but speed."""
        async with self._loading:
            if self._is_loaded:
                return
            await self.memory_pages.load()
            await self.store.sessions.load()
            await self.activation.load()
            for audience in self.memory_pages.audiences():
                await lints.load_gradients(self.memory_pages, audience)
            self._is_loaded = True

    async def index_history(self) -> None:
        """So that `memory why` has only the newest commits to read."""
        if self.memory_pages.ledger.seq != self._indexed_after:
            self._indexed_after = self.memory_pages.ledger.seq
            await self.store.git.read(self.line_history.update)

    async def gather_gradients(self) -> None:
        """Each old month becomes one file, in a commit of its own."""
        for audience in self.memory_pages.audiences():
            kept = self.memory_pages.gradients(audience)
            for month in kept.months_to_gather():
                try:
                    async with self.store.git.commits_awaited():
                        await kept.gather(month, self.store.door.mask())
                except OSError as error:
                    log.warning("The gradients of %s stay in their folders: %s", month, error)

    async def take_in_edits(self) -> None:
        """What a run begins with, but giving way to other work if there are many."""
        for audience in self.memory_pages.audiences():
            with suppress(Failure):  # The lints name an unreadable page.
                await self.memory_pages.reconcile_gradually(audience)

    @contextmanager
    def run(self, by: str) -> Iterator[Writer]:
        """One author's run. It becomes a commit of its own, so one revert undoes it."""
        self.catch_up()
        self.commit_edits()
        writer = Writer(self.memory_pages, self.activation, by)
        try:
            yield writer
        finally:
            self._commit_changes(by, writer.changes)

    def commit_edits(self) -> None:
        """The committer: it adds and commits whatever is there, and judges nothing."""
        for audience in self.memory_pages.audiences():
            try:
                self.memory_pages.reconcile(audience)
            except Failure as failure:
                log.warning("%s", failure)
        self._commit("Record edits made outside a run", "owner")

    def apply_waiting(self) -> None:
        """Write and commit what had to wait while the owner was busy with Git."""
        if self._is_waiting() and not self.store.git.obstacle():
            self.memory_pages.apply_changes()
            changes = self._uncommitted
            self._uncommitted = []
            self._commit_changes("duoduo", changes)

    def catch_up(self) -> None:
        """Do what time has made due: what waited for Git, and the end of lines that are past."""
        ended = self.memory_pages.ended_lines()  # This loads the ledger, which knows what waits.
        try:
            self.apply_waiting()
            if ended:
                self._end_lines()
        except Failure as failure:
            log.warning("%s", failure)

    async def to_forget(self, query: str, audiences: Sequence[str]) -> Target:
        """What a line's id or some words ask to forget."""
        memory_pages = self.memory_pages
        names = memory_pages.audiences() if EVERYONE in audiences else audiences
        target = forgetting.find(memory_pages, names, query)
        if target is None:
            target = forgetting.among_messages(await self._owners_words(query, audiences), query)
        if target is None:
            raise lookup.no_match([line for n in names for line in memory_pages.lines(n)], query)
        await memory_pages.prepare_to_forget(target.as_recorded())
        return target

    def forget(self, target: Target, asked_in: str = "") -> str:
        """Returns what to tell the owner."""
        with self.run("owner") as writer:
            forgetting.forget(writer, target, asked_in)
        return self.with_delay_noted(target.report())

    def with_delay_noted(self, report: str) -> str:
        obstacle = self.store.git.obstacle()
        if obstacle:
            return f"{report}\n{obstacle} This holds already, and is written when you are done."
        return report

    def tools(self, permissions: Permissions) -> list[Tool]:
        async def recall(call: Call) -> Outcome:
            hits = await self._recall_for(permissions, call["query"])
            facts = Facts(recalls=tuple(hit.line for hit in hits if hit.line))
            text = "\n".join(map(_row, hits)) or "Nothing found."
            return Outcome(text, origin="internal", facts=facts)

        description = (
            "Search past conversations and dossiers. Use names, dates and distinctive words."
        )
        return [Tool("Recall", description, schema({"query": "string"}), recall)]

    def problems(self) -> list[str]:
        git = self.store.git
        obstacle = git.obstacle() if self._is_waiting() or git.unfinished_work() else ""
        return [*self.memory_pages.problems(), *filter(None, [obstacle, self._meaning.problem])]

    def recall_backlog(self) -> str:
        return self._recall.backlog() if self._recall else ""

    async def _recall_for(self, permissions: Permissions, query: str) -> list["Hit"]:
        asking = {message.seq for message in self.store.mailboxes.inbox(permissions.session)}
        is_partition = self.store.kinds.of(permissions.session).tends_memory

        def allowed(event: Event) -> bool:
            if permissions.hosted and is_a(event, Message) and event.body.stays_local:
                return False
            return event.seq not in asking and not (is_partition and withheld(event))

        return await self.recall.search(query, RECALL_RESULTS, permissions.audiences, allowed)

    async def _owners_words(self, query: str, audiences: Sequence[str]) -> list[str]:
        from duoduo.memory.recall import MAX_RESULTS

        def allowed(event: Event) -> bool:
            return event.origin == "owner"

        hits = await self.recall.search(query, MAX_RESULTS, audiences, allowed)
        return [hit.text for hit in hits if not hit.line]

    def _end_lines(self) -> None:
        self.commit_edits()
        writer = Writer(self.memory_pages, self.activation, "duoduo")
        for line in self.memory_pages.ended_lines():
            writer.end(line)
        self._commit_changes(writer.by, writer.changes)

    def _is_waiting(self) -> bool:
        return bool(self._uncommitted) or self.memory_pages.has_waiting_changes

    def _commit_changes(self, author: str, changes: list[str]) -> None:
        if self.store.git.obstacle():
            self._uncommitted += changes
        subject = changes[0].partition("\n")[0] if changes else "update files"
        if len(changes) > 1:
            subject = f"{len(changes)} changes"
        self._commit("\n".join([f"{author}: {subject}"[:120], "", *changes]), author)

    def _commit(self, message: str, author: str) -> None:
        if not self.store.git.obstacle():
            self.store.git.commit(message, author)


def withheld(event: Event) -> bool:
    """Overheard speech, which a channel marks as not to leave this machine."""
    return is_a(event, Message) and event.body.local_only


def shareable(event: Event) -> Event | None:
    """What of an event may leave: a request's own words, but not the talk overheard around it."""
    if not is_a(event, Message) or not event.body.local_only:
        return event
    if event.body.passive:
        return None
    return structs.replace(event, body=structs.replace(event.body, quoted=""))


def _row(hit: "Hit") -> str:
    place = f"{hit.ref} {hit.line}" if hit.line else hit.event_id
    text = hit.text if len(hit.text) <= 600 else f"{hit.text[:600]}…"
    return f"[{hit.ts[:10]} {place}] {hit.speaker}: {text}"
