"""What the owner has done to the pages by hand, as changes for the ledger."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from duoduo.events import Line, LineOp, MemoryChanged
from duoduo.memory import pages
from duoduo.memory.ledger import Ledger
from duoduo.memory.page_folder import PageFolder
from duoduo.memory.pages import Page, PageRow
from duoduo.store.store import Store


@dataclass
class OwnerEdits:
    store: Store
    ledger: Ledger
    audience: str
    cited: Callable[[Iterable[Line]], set[int]]  # The events behind some lines.

    def label(self, folder: PageFolder) -> tuple[list[Line], dict[str, bytes]]:
        """Give each row an id of its own. Returns every line, and what each page now holds."""
        found: dict[str, Line] = {}
        contents = {}
        mask = self.store.door.mask()
        for name in folder.names():
            edit = pages.edit(folder.path / name, lambda page: self._label(page, set(found)))
            contents[name] = edit.after
            for line in self.lines_in(edit.page.rows(), name):
                text = mask(line.text)
                is_as_found = line.page == name and line.text == text
                found[line.id] = line if is_as_found else replace(line, text=text, page=name)
        return list(found.values()), contents

    def lines_in(self, rows: Iterable[PageRow], page: str) -> Iterator[Line]:
        """A row that the ledger does not know is the owner's own word."""
        now = self.store.clock.now().isoformat(timespec="seconds")
        typed = Line("", self.audience, page, "", "stated", "owner", "owner", (), 0, now)
        for row in rows:
            known = self.ledger.live.get(row.id)
            if known and known.text == row.text:
                yield known
            else:
                yield replace(typed, id=row.id, text=row.text, ruled=self.store.spine.seq)

    def changes(self, found: list[Line]) -> Iterator[MemoryChanged]:
        """Typed lines are new, and deleted ones lose their evidence."""
        live = self.ledger.live.values()
        missing = {line.id: line for line in live if line.audience == self.audience}
        for line in found:
            known = missing.pop(line.id, None)
            if known is None or known.text != line.text or known.page != line.page:
                yield self._taken_in(line, known)
        for line in missing.values():
            yield _by_hand(LineOp.DELETE, line, self.cited(self.ledger.versions[line.id]))

    def _label(self, page: Page, taken: set[str]) -> None:
        for row in page.rows():
            versions = self.ledger.versions.get(row.id)
            is_anothers = bool(versions and versions[0].audience != self.audience)
            if not row.id or row.id in taken or is_anothers:
                page.label(row, self.ledger.new_id(taken))
            taken.add(row.id)

    def _taken_in(self, found: Line, known: Line | None) -> MemoryChanged:
        versions = self.ledger.versions.get(found.id, [])
        same = [version for version in versions if version.text == found.text]
        if not same:
            return _by_hand(LineOp.TYPE, found, self.cited(versions))
        line = replace(same[-1], page=found.page)
        kept = self.cited([line])
        lost = self.cited([known]) - kept if known else set()
        # What caused the change that was reverted must not cause it again.
        if lost or not known:
            line = replace(line, ruled=self.store.spine.seq)
        return _by_hand(LineOp.RESTORE, line, lost, unburies=kept)


def _by_hand(
    op: LineOp, line: Line, buries: Iterable[int], unburies: Iterable[int] = ()
) -> MemoryChanged:
    return MemoryChanged(
        op,
        by="owner",
        live=op != LineOp.DELETE,
        line=line,
        from_page="",
        buries=tuple(sorted(buries)),
        unburies=tuple(sorted(unburies)),
    )
