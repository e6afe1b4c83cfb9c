"""The owner's word on memory: confirm, dismiss, undo and redact."""

from msgspec.structs import replace

from duoduo.events import Event, Line, LineOp, seq_of
from duoduo.memory import drafts, ledger, lints
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.writer import Kept, Writer
from duoduo.refusal import Refusal


def confirm(writer: Writer, name: str) -> Kept:
    """Make a claim, an inferred line or a candidate gradient the owner's own ruling."""
    memory_pages = writer.memory_pages
    candidate = _candidate(memory_pages, name)
    if candidate:
        return writer.keep(candidate, confirmed=True)
    if name.lower() not in memory_pages.ledger.live:
        cause = f"There is no line or candidate {name!r}. `duoduo memory report` lists them."
        raise Refusal("unknown_line", cause)
    line = memory_pages.line(name)
    line = replace(
        line,
        text=drafts.without_attribution(line),
        standing="stated",
        origin="owner",
        speaker="owner",
        ruled=memory_pages.store.spine.seq,
    )
    writer.changes.append(f"confirm {line.id} in {line.page}: {line.text}")
    return Kept(memory_pages.change(LineOp.CONFIRM, line, "owner"), [])


def dismiss(memory_pages: MemoryPages, name: str) -> Gradient:
    """Turn a candidate down. What was said stays searchable."""
    candidate = _candidate(memory_pages, name)
    if candidate is None:
        cause = f"There is no candidate {name!r}. `duoduo memory report` lists them."
        raise Refusal("unknown_line", cause)
    memory_pages.mark_seen(ledger.DISMISSED, [candidate.id])
    return candidate


def withdraw(writer: Writer, seqs: set[int]) -> None:
    """Take back what these events taught. A line that they changed returns to what it was."""
    memory_pages = writer.memory_pages
    for audience in memory_pages.audiences():
        tainted = {each.id for each in memory_pages.gradients(audience).from_events(seqs)}
        if not tainted:
            continue
        memory_pages.reconcile(audience)
        for line_id in list(memory_pages.ledger.versions):
            if tainted.intersection(_reasons(memory_pages, line_id)):
                _roll_back(memory_pages, line_id, seqs)
                writer.changes.append(f"withdraw {line_id}: its evidence was retracted")
        writer.shelve(audience)


def purge(writer: Writer, event: Event) -> list[str]:
    """Remove what a redacted event taught, and return the wordings that must be erased with it."""
    memory_pages = writer.memory_pages
    memory_pages.store.git.require_ready()
    withdraw(writer, {event.seq})
    copies = []
    for audience in memory_pages.audiences():
        kept = memory_pages.gradients(audience)
        for gradient in kept.from_events([event.seq]):
            copies += _wordings(memory_pages, gradient, event)
            kept.remove(gradient)
    return copies


def drop_lines_with(writer: Writer, text: str) -> None:
    """Take every line that holds a text out of memory."""
    memory_pages = writer.memory_pages
    for audience in memory_pages.audiences():
        for line in memory_pages.lines(audience):
            if text.casefold() in line.text.casefold():
                memory_pages.change(LineOp.WITHDRAW, line, "owner", live=False)
                writer.changes.append(f"withdraw {line.id}: it held a secret")


def _candidate(memory_pages: MemoryPages, name: str) -> Gradient | None:
    for audience in memory_pages.audiences():
        memory_pages.reconcile(audience)
        for candidate in lints.waiting_candidates(memory_pages, audience):
            if candidate.id == name.strip().lower():
                return candidate
    return None


def _reasons(memory_pages: MemoryPages, line_id: str) -> tuple[str, ...]:
    """The gradients that made a line what it is now, or that retired it."""
    live = memory_pages.ledger.live.get(line_id)
    return live.gradients if live else memory_pages.ledger.retired_by.get(line_id, ())


def _roll_back(memory_pages: MemoryPages, line_id: str, gone: set[int]) -> None:
    for version in reversed(memory_pages.ledger.versions[line_id]):
        if _still_stands(memory_pages, version, gone):
            memory_pages.change(LineOp.WITHDRAW, version, "owner")
            return
    if line_id in memory_pages.ledger.live:
        memory_pages.change(LineOp.WITHDRAW, memory_pages.line(line_id), "owner", live=False)


def _still_stands(memory_pages: MemoryPages, line: Line, gone: set[int]) -> bool:
    is_forgotten = memory_pages.forgotten().touches(line.text, line.ruled)
    cited = memory_pages.cited([line])
    return not (is_forgotten or cited & gone or memory_pages.is_withdrawn(cited))


def _wordings(memory_pages: MemoryPages, gradient: Gradient, event: Event) -> list[str]:
    quotes = [item.quote for item in gradient.evidence if seq_of(item.event) == event.seq]
    versions = memory_pages.ledger.every_version()
    lines = [line.text for line in versions if line.gradients[:1] == (gradient.id,)]
    return [gradient.text, *quotes, *lines]
