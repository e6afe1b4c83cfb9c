"""The pages of memory on disk, kept in step with the ledger. No other code writes them.

A change goes to the spine first and to its page second. In between it may wait, for a restart or
for the owner to finish with Git. Any other difference between the two is the owner's edit.
"""

import asyncio
import math
import os
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from duoduo.events import (
    OWNER,
    B,
    Event,
    Line,
    LineOp,
    MemoryChanged,
    MemoryForgotten,
    MemorySeen,
    is_a,
)
from duoduo.memory import dates, edited_files, ledger, pages
from duoduo.memory.forgotten import Fact, Forgetting, Forgotten, without_any_of
from duoduo.memory.gradient_folder import GradientFolder
from duoduo.memory.gradients import Gradient
from duoduo.memory.ledger import Ledger
from duoduo.memory.owner_edits import OwnerEdits
from duoduo.memory.page_folder import PageFolder
from duoduo.memory.pages import BOARD, Page
from duoduo.pacing import give_way
from duoduo.refusal import Refusal, unknown
from duoduo.store.state_files import Cursor, StateFile
from duoduo.store.store import Store
from duoduo_base import atomic

CHANGES_AT_ONCE = 50  # Of many, before other work gets its turn.
Place = tuple[str, str]  # An audience and a page.
_BY_HAND = (LineOp.TYPE, LineOp.RESTORE, LineOp.DELETE)
_MARKER_TEXT = "Something is forgotten. Revert the commit that added this file to bring it back.\n"


class MemoryPages:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._ledger: Ledger | None = None
        self._loading = asyncio.Lock()
        self._folders: dict[str, PageFolder] = {}
        self._gradients: dict[str, GradientFolder] = {}
        self._forgotten: Forgotten | None = None
        self._forgettings: dict[int, Forgetting] = {}  # By their place on the spine.
        self._clear_of: dict[str, dict[str, Gradient]] = {}  # What `prepare_to_forget` last found.
        self._secrets: set[str] = set()  # Those with which the pages were last taken in.
        self._applied = StateFile(store.home.var / "memory" / "applied.json", Cursor)
        self._unapplied: list[Event] = []
        self._is_collecting = False
        # The last lines that were written, each with its page and that file as it then was.
        self._written: deque[tuple[Line, Path, os.stat_result]] = deque(maxlen=20)

    @property
    def ledger(self) -> Ledger:
        return self._ledger or self._adopt(Ledger())

    @property
    def has_waiting_changes(self) -> bool:
        return bool(self._unapplied)

    async def load(self, *, afresh: bool = False) -> None:
        """Read the ledger in a thread. Otherwise its first use reads it, and holds up the loop."""
        if self._ledger and not afresh:
            return
        async with self._loading:
            if self._ledger and not afresh:
                return
            events = self.store.mailboxes.since(ledger.SESSION, 0)
            loaded = await asyncio.to_thread(Ledger.of, events)
            if afresh or not self._ledger:
                self._adopt(loaded)

    def audiences(self) -> list[str]:
        known = {audience for audience, _ in self.ledger.index.places()}
        known.update(self.store.sessions.shared())
        return [OWNER, *sorted(known - {OWNER})]

    def folder(self, audience: str) -> Path:
        return self.files(audience).path

    def files(self, audience: str) -> PageFolder:
        if audience not in self._folders:
            home = self.store.home
            above = home.kernel if audience == OWNER else home.instance(audience)
            self._folders[audience] = PageFolder(above / "memory")
        return self._folders[audience]

    def gradients(self, audience: str) -> GradientFolder:
        if audience not in self._gradients:
            home = self.store.home
            folder = self.folder(audience) / "gradients"
            waiting_room = home.var / "memory" / "waiting" / folder.relative_to(home.kernel)
            self._gradients[audience] = GradientFolder(folder, waiting_room, self.store.git)
        return self._gradients[audience]

    def evidence_of(self, line: Line) -> list[Gradient]:
        known = self.gradients(line.audience).all()
        return [known[name] for name in line.gradients if name in known]

    def cited(self, lines: Iterable[Line]) -> set[int]:
        """The events behind some lines."""
        return {seq for line in lines for each in self.evidence_of(line) for seq in each.seqs}

    def is_withdrawn(self, seqs: Iterable[int]) -> bool:
        """Whether any of these events may teach nothing any more."""
        retracted = self.store.mailboxes.retracted()
        return any(seq in retracted or self.ledger.is_buried(seq) for seq in seqs)

    def forgotten(self) -> Forgotten:
        self._follow_markers()
        known = self._forgotten
        if known is None or any(each.turn_end == math.inf for each in known.forgettings):
            records = [each for each in self.ledger.forgotten.values() if not each.body.reverted]
            live = [line.text for line in self.ledger.live.values()] if records else []
            known = Forgotten([self._forgetting(record) for record in records], live)
            self._forgotten = known
        return known

    def page_names(self, audience: str) -> list[str]:
        return self.files(audience).names()

    def board(self, audience: str, page: str = BOARD) -> list[Line]:
        """The lines of a page that hold now, in its order, with the owner's latest edits."""
        lines = self.lines(audience, page)
        folder = self.files(audience)
        if not lines and not os.path.exists(f"{folder.path}/{page}"):
            return []
        if not self.store.git.unfinished_work() and self.apply_changes():
            rows = pages.rows_in(folder.content(page), folder.path / page)
            lines = list(self._edits(audience).lines_in(rows, page))
        now = self.store.clock.now()
        return [line for line in lines if not dates.has_ended(line, now)]

    def lines(self, audience: str, page: str | None = None) -> list[Line]:
        if page is not None:
            return self.ledger.index.on_page(audience, page)
        return [line for line in self.ledger.live.values() if line.audience == audience]

    def ended_lines(self) -> list[Line]:
        """Those whose time has passed, but that are still live."""
        now = self.store.clock.now()
        return [line for line in self.ledger.index.ending.values() if dates.has_ended(line, now)]

    def line(self, line_id: str, audience: str | None = None) -> Line:
        line = self.ledger.live.get(line_id.strip().lower())
        if line is None or audience not in (None, line.audience):
            raise unknown("unknown_line", "line", line_id, [])
        return line

    def change(
        self, op: LineOp, line: Line, by: str, *, live: bool = True, because: Sequence[str] = ()
    ) -> Line:
        """Record one change and carry it out. The caller has passed the gate, or is the owner."""
        (changed,) = self.change_all(
            [MemoryChanged(op, by, live, line, "", because=tuple(because))]
        )
        return changed

    def change_all(self, changes: Sequence[MemoryChanged]) -> list[Line]:
        """The same for changes to different lines, with one write to each page."""
        events = self._record_changes(changes)
        self._unapplied += events
        if not self._is_collecting:
            self.apply_changes()
        return [event.body.line for event in events]

    @contextmanager
    def written_together(self) -> Iterator[None]:
        """The block's changes are recorded as they come, and reach the pages at its end."""
        self._is_collecting = True
        try:
            yield
        finally:
            self._is_collecting = False
            self.apply_changes()

    async def prepare_to_forget(self, wordings: str) -> None:
        """Read the gradients in a thread. Otherwise `forget` does, and holds up the loop."""
        folders = map(self.gradients, self.audiences())
        every = [gradient for folder in folders for gradient in folder.all().values()]
        self._clear_of = {wordings: await asyncio.to_thread(without_any_of, wordings, every)}

    def forget(self, record: MemoryForgotten) -> None:
        self._unapplied += self._record([record])
        self.apply_changes()

    def mark_seen(self, by: str, items: Iterable[str]) -> None:
        fresh = set(items) - self.ledger.seen[by]
        if fresh:
            self._record([MemorySeen(by, tuple(sorted(fresh)))])

    def apply_changes(self) -> bool:
        """Bring the pages up to the spine. Returns False if that has to wait for Git."""
        if not self._unapplied:
            return True
        if self.store.git.obstacle():
            return False
        for audience in self.audiences():
            self.gradients(audience).take_in_waiting()
        self._write([event.body for event in self._unapplied if is_a(event, MemoryChanged)])
        for event in self._unapplied:
            if is_a(event, MemoryForgotten) and self.ledger.forgotten[event.body.id] == event:
                self._apply_forgetting(event.body)
        self._applied.save(Cursor(self._unapplied[-1].seq))
        self._unapplied = []
        return True

    def reconcile(self, audience: str, limit: int | None = None) -> bool:
        """Take in the owner's edits, or up to `limit` of them. Returns False if some are left."""
        edits = self._edits(audience)
        if self.store.git.obstacle():
            return True
        self._mend_crossed_saves()
        self.apply_changes()
        self.gradients(audience).take_in_waiting()
        folder = self.files(audience)
        if not self._is_agreed(folder):
            folder.agreed = None
            found, contents = edits.label(folder)
            changes = list(islice(edits.changes(found), limit))
            self._record_changes(changes)
            if len(changes) == limit:
                return False
            folder.agreed = contents
        self._follow_markers()
        return True

    async def reconcile_gradually(self, audience: str) -> None:
        while not self.reconcile(audience, CHANGES_AT_ONCE):
            await give_way()

    def marker(self, forgetting_id: str) -> Path:
        """The file that stands for a forget in Git, so that a revert can take the forget back."""
        return self.folder(OWNER) / "forgotten" / f"{forgetting_id}.txt"

    def problems(self) -> list[str]:
        found = self._applied.problems()
        for kept in self._gradients.values():
            found += [problem for path, problem in kept.damaged.items() if path.exists()]
        try:
            pages.read(self.folder(OWNER) / BOARD)
        except Refusal as refusal:
            found.append(refusal.message)
        return found

    def _adopt(self, loaded: Ledger) -> Ledger:
        """Bring a ledger up to the end of the spine, and use it from now on."""
        mailboxes = self.store.mailboxes
        for event in mailboxes.since(ledger.SESSION, loaded.seq):
            loaded.apply(event)
        # With no cursor to trust, the pages stand. Applying old changes again would undo edits.
        applied = self._applied.load_or(lambda: Cursor(self.store.spine.seq)).seq
        self._unapplied = list(filter(_is_for_the_pages, mailboxes.since(ledger.SESSION, applied)))
        self._ledger = loaded
        self._forgotten = None
        self._forgettings = {}
        self._folders = {}
        return loaded

    def _edits(self, audience: str) -> OwnerEdits:
        return OwnerEdits(self.store, self.ledger, audience, self.cited)

    def _is_agreed(self, folder: PageFolder) -> bool:
        """A line that holds a newly stored secret no longer is."""
        secrets = self.store.environment.secrets()
        if secrets != self._secrets:
            self._secrets = secrets
            for each in self._folders.values():
                each.agreed = None
        return folder.contents() == folder.agreed

    def _forgetting(self, record: Event[MemoryForgotten]) -> Forgetting:
        known = self._forgettings.get(record.seq)
        if known is None or known.turn_end == math.inf:
            known = self._read_forgetting(record)
            self._forgettings[record.seq] = known
        return known

    def _read_forgetting(self, record: Event[MemoryForgotten]) -> Forgetting:
        facts = [Fact(wording) for wording in record.body.text.split("\n")]
        asking = self.store.spine.find(record.body.asked_in)
        if asking is None:
            return Forgetting(record, facts, session="", turn_end=0)
        answer = self.store.mailboxes.answer_to(asking)
        return Forgetting(record, facts, asking.session_key, answer.seq if answer else math.inf)

    def _follow_markers(self) -> None:
        """A forget whose marker is gone has been reverted."""
        if not self.ledger.forgotten or self._unapplied:
            return
        markers = set()
        with suppress(FileNotFoundError):
            markers.update(os.listdir(self.marker("").parent))
        for record in list(self.ledger.forgotten.values()):
            reverted = f"{record.body.id}.txt" not in markers
            if reverted != record.body.reverted and not self.store.git.obstacle():
                self._record([replace(record.body, reverted=reverted, asked_in="")])

    def _record_changes(self, changes: Sequence[MemoryChanged]) -> list[Event[MemoryChanged]]:
        placed = []
        for change in changes:
            previous = self.ledger.live.get(change.line.id)
            placed.append(replace(change, from_page=previous.page) if previous else change)
        return self._record(placed) if placed else []

    def _record(self, bodies: Sequence[B]) -> list[Event[B]]:
        current = self.ledger  # It must be loaded before the spine has the new events.
        events = self.store.door.record_all([Event(ledger.SESSION, body) for body in bodies])
        for event in events:
            current.apply(event)
        self._forgotten = None
        return events

    def _write(self, changes: Sequence[MemoryChanged]) -> None:
        """A line is put on its new page before it leaves its old one."""
        arriving = self._arriving(changes)
        leaving = self._leaving(changes)
        gaining = sorted(arriving, key=lambda place: place in leaving)
        for place in gaining:
            is_last = place == gaining[-1]  # So it can lose its lines in the same write.
            self._edit_page(*place, arriving[place], leaving.pop(place, ()) if is_last else ())
        for place, ids in leaving.items():
            self._edit_page(*place, [], ids)

    def _arriving(self, changes: Sequence[MemoryChanged]) -> dict[Place, list[Line]]:
        arriving = defaultdict(list)
        for line_id in dict.fromkeys(change.line.id for change in changes):
            line = self.ledger.live.get(line_id)
            if line:
                arriving[line.audience, line.page].append(line)
        return arriving

    def _leaving(self, changes: Sequence[MemoryChanged]) -> dict[Place, set[str]]:
        leaving = defaultdict(set)
        for change in changes:
            line = self.ledger.live.get(change.line.id)
            if change.from_page and (line is None or line.page != change.from_page):
                leaving[change.line.audience, change.from_page].add(change.line.id)
        return leaving

    def _edit_page(
        self, audience: str, name: str, arriving: list[Line], leaving: Collection[str]
    ) -> None:
        def change(page: Page) -> None:
            page.put({line.id: line.text for line in arriving})
            page.drop(leaving)

        folder = self.files(audience)
        folder.edit(name, change)
        if arriving:
            path = folder.path / name
            status = path.stat()
            self._written.extend((line, path, status) for line in arriving)

    def _mend_crossed_saves(self) -> None:
        """A save that cannot have seen a new line does not mean to delete it."""
        crossed = [each for each in self._written if edited_files.was_saved_over(*each[1:])]
        for each in crossed:
            self._written.remove(each)
        for line, _, _ in crossed:
            if self.ledger.live.get(line.id) == line:
                self._edit_page(line.audience, line.page, [line], ())

    def _apply_forgetting(self, record: MemoryForgotten) -> None:
        """Gradients are files that a session can read, so the fact has to leave them too."""
        atomic.write(self.marker(record.id), _MARKER_TEXT)
        forgotten = self.forgotten()
        in_use = {name for line in self.ledger.live.values() for name in line.gradients}
        clear = self._clear_of.pop(record.text, {})
        for audience in self.audiences():
            kept = self.gradients(audience)
            for gradient in [each for each in kept.all().values() if clear.get(each.id) != each]:
                left = forgotten.from_gradient(gradient)
                if left == gradient:
                    continue
                kept.remove(gradient)
                if left.text == gradient.text or gradient.id in in_use:
                    kept.add(left)


def _is_for_the_pages(event: Event) -> bool:
    """The owner's edits were read from the pages, so they are there already."""
    if is_a(event, MemoryChanged):
        return event.body.op not in _BY_HAND
    return is_a(event, MemoryForgotten) and not event.body.reverted
