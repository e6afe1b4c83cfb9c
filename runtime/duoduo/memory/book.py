"""The pages of memory on disk, kept in step with the ledger. This is the only code that writes them.

A change goes to the spine first and to its page second. Any other difference between the two is the owner's edit.
"""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from duoduo.memory import ledger, pages
from duoduo.memory.gradients import Gradient, Gradients
from duoduo.memory.ledger import Ledger, Line
from duoduo.memory.pages import BOARD, Page
from duoduo.refusal import Refusal, unknown
from duoduo.store import files
from duoduo.store.events import OWNER, Event
from duoduo.store.store import Store


class Book:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._ledger: Ledger | None = None
        self._gradients: dict[str, Gradients] = {}
        self._applied = store.home.var / "memory" / "applied.json"
        self._unapplied: list[Event] = []

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None:
            loaded, applied = Ledger(), files.read_state(self._applied).get("seq", 0)
            self._unapplied = []
            for event in self.store.boxes.since(ledger.SESSION, 0):
                loaded.apply(event)
                if event.type == ledger.CHANGED and event.seq > applied:
                    self._unapplied.append(event)
            self._ledger = loaded
        return self._ledger

    def reload(self) -> None:
        self._ledger = None

    def audiences(self) -> list[str]:
        known = {line.audience for line in self.ledger.live.values()}
        return [OWNER, *sorted((known | {s.key for s in self.store.roster.all() if s.shared}) - {OWNER})]

    def folder(self, audience: str) -> Path:
        home = self.store.home
        return (home.kernel if audience == OWNER else home.instance(audience)) / "memory"

    def gradients(self, audience: str) -> Gradients:
        return self._gradients.setdefault(audience, Gradients(self.folder(audience) / "gradients"))

    def evidence_of(self, line: Line) -> list[Gradient]:
        known = self.gradients(line.audience).all()
        return [known[name] for name in line.gradients if name in known]

    def page_names(self, audience: str) -> list[str]:
        folder = self.folder(audience)
        found = [path for pattern in ("*.md", "entities/*.md", "topics/*.md") for path in folder.glob(pattern)]
        return sorted(str(path.relative_to(folder)) for path in found if not path.name.startswith("."))

    def board(self, audience: str, page: str = BOARD) -> list[Line]:
        """The board, or another page, as it is on disk now, in its order. Reading it changes nothing."""
        live, now = self.ledger.live, self.store.clock.now().isoformat()
        self._finish()
        return [
            live[entry.id]
            if entry.id in live and live[entry.id].text == entry.text
            else Line(entry.id, audience, page, entry.text, "stated", "owner", "owner", (), self.store.spine.seq, now)
            for entry in Page(self.folder(audience) / page).entries()
        ]

    def lines(self, audience: str, page: str | None = None) -> list[Line]:
        return [line for line in self.ledger.live.values() if line.audience == audience and page in (None, line.page)]

    def line(self, line_id: str, audience: str | None = None) -> Line:
        line = self.ledger.live.get(line_id.strip().lower())
        if line is None or audience not in (None, line.audience):
            raise unknown("unknown_line", "line", line_id, [])
        return line

    def change(self, op: str, line: Line, by: str, *, live: bool = True, **details: Any) -> Line:
        """Record one change and carry it out. Whoever calls this has passed the gate, or is the owner."""
        event = self._record(op, line, by, live, details)
        self._unapplied.append(event)
        self._finish()
        return ledger.line_of(event)

    def settle(self, by: str, items: Iterable[str]) -> None:
        if fresh := sorted(set(items) - self.ledger.settled[by]):
            self.ledger.apply(self.store.door.record(ledger.SESSION, ledger.SETTLED, {"by": by, "items": fresh}))

    def reconcile(self, audience: str) -> None:
        """Take in the owner's edits: typed lines get ids, and deleted or reverted ones lose their evidence."""
        missing = {line.id: line for line in self.lines(audience)}
        self._finish()
        seen: set[str] = set()
        for name, page in [(name, Page(self.folder(audience) / name)) for name in self.page_names(audience)]:
            found = {}
            for entry in page.entries():
                elsewhere = any(line.audience != audience for line in self.ledger.versions.get(entry.id, ())[:1])
                line_id = entry.id if entry.id and entry.id not in seen and not elsewhere else pages.new_id()
                if line_id != entry.id:
                    page.label(entry, line_id)
                seen.add(line_id)
                found[line_id] = self.store.door.mask()(entry.text)
            page.save()
            for line_id, text in found.items():
                known = missing.pop(line_id, None)
                if known is None or (known.text, known.page) != (text, name):
                    self._observe(known, line_id, audience, name, text)
        for line in missing.values():
            self._record("delete", line, "owner", False, {"buries": sorted(self.cited(self.ledger.versions[line.id]))})

    def cited(self, lines: Iterable[Line]) -> set[int]:
        return {seq for line in lines for gradient in self.evidence_of(line) for seq in gradient.seqs}

    def problems(self) -> list[str]:
        found = [
            problem for kept in self._gradients.values() for path, problem in kept.damaged.items() if path.exists()
        ]
        try:
            files.read(self.folder(OWNER) / BOARD)
        except Refusal as refusal:
            found.append(refusal.message)
        return found

    def _observe(self, known: Line | None, line_id: str, audience: str, page: str, text: str) -> None:
        versions = self.ledger.versions.get(line_id, [])
        ruled, now = self.store.spine.seq, self.store.clock.now().isoformat(timespec="seconds")
        if earlier := next((line for line in reversed(versions) if line.text == text), None):
            kept = self.cited([earlier])
            lost = self.cited([known] if known else []) - kept
            if not known:  # A retirement was reverted, so what caused it must not retire the line again.
                earlier = replace(earlier, ruled=ruled)
            line = replace(earlier, page=page, ruled=ruled if lost else earlier.ruled)
            self._record("restore", line, "owner", True, {"buries": sorted(lost), "unburies": sorted(kept)})
        else:
            line = Line(line_id, audience, page, text, "stated", "owner", "owner", (), ruled, now)
            self._record("type", line, "owner", True, {"buries": sorted(self.cited(versions))})

    def _record(self, op: str, line: Line, by: str, live: bool, details: dict[str, Any]) -> Event:
        current = self.ledger
        previous = current.live.get(line.id)
        payload = {"op": op, "by": by, "live": live, "line": asdict(line), "from": previous.page if previous else ""}
        event = self.store.door.record(
            ledger.SESSION, ledger.CHANGED, payload | {k: v for k, v in details.items() if v}
        )
        current.apply(event)
        return event

    def _finish(self) -> None:
        """Bring the pages up to the spine, after a change or after a crash in the middle of one."""
        for event in self._unapplied:
            if event.payload["op"] in ("type", "restore", "delete"):
                continue  # These were read from the page.
            line, live = ledger.line_of(event), event.payload["live"]
            folder = self.folder(line.audience)
            if live:
                page = Page(folder / line.page)
                page.put(line.id, line.text)
                page.save()
            if (old := event.payload["from"]) and (old != line.page or not live):
                page = Page(folder / old)
                page.drop(line.id)
                page.save()
        if self._unapplied:
            files.write_state(self._applied, {"seq": self._unapplied[-1].seq})
            self._unapplied = []
