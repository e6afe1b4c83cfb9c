"""The owner's word on memory: forget, confirm, undo and redact."""

from dataclasses import replace

from duoduo.memory import lints
from duoduo.memory.ledger import Line
from duoduo.memory.pages import Page
from duoduo.memory.weave import Weave
from duoduo.refusal import Refusal
from duoduo.store import events
from duoduo.store.events import Event, seq_of


def forget(weave: Weave, line_id: str) -> Line:
    """Remove a line, and retract the words behind it and the replies that repeated it."""
    book = weave.book
    for audience in book.audiences():
        book.reconcile(audience)
    line = book.line(line_id)
    said = book.cited(book.ledger.versions[line.id])
    retracts = set(said)
    for seq in [*said, *weave.activation.shown_at(line.id)]:
        if start := book.store.spine.get(seq):
            later = book.store.boxes.since(start.session_key, seq)
            replies = (event for event in later if event.type in events.ANSWERS)
            if reply := next((e for e in replies if seq not in said or start.id in e.payload["in_reply_to"]), None):
                retracts.add(reply.seq)
    weave.changes.append(f"forget {line.id} in {line.page}")
    return book.change("forget", line, "owner", live=False, retracts=sorted(retracts))


def confirm(weave: Weave, name: str) -> Line:
    """Make a claim, an inferred line or a candidate gradient the owner's own ruling."""
    book = weave.book
    for audience in book.audiences():
        book.reconcile(audience)
        if candidate := next((g for g in lints.waiting_candidates(book, audience) if g.id == name.lower()), None):
            return weave.keep(candidate)
    if name.lower() not in book.ledger.live:
        raise Refusal("unknown_line", f"There is no line or candidate {name!r}. `duoduo memory report` lists them.")
    line = book.line(name)
    text = (
        line.text.partition(': "')[2].replace('" [[', " [[").removesuffix('"') if line.origin != "owner" else line.text
    )
    line = replace(line, text=text, standing="stated", origin="owner", speaker="owner", ruled=book.store.spine.seq)
    weave.changes.append(f"confirm {line.id} in {line.page}: {line.text}")
    return book.change("confirm", line, "owner")


def withdraw(weave: Weave, seqs: set[int]) -> None:
    """Take back whatever these events taught. A line that they changed or retired returns to its earlier wording."""
    book = weave.book
    for audience in book.audiences():
        tainted = {each.id for each in book.gradients(audience).all().values() if each.seqs & seqs}
        if not tainted:
            continue
        book.reconcile(audience)
        for line_id, versions in list(book.ledger.versions.items()):
            live = book.ledger.live.get(line_id)
            if tainted.isdisjoint(live.gradients if live else book.ledger.retired_by.get(line_id, ())):
                continue
            gone = book.store.boxes.retracted() | book.ledger.buried() | seqs
            if earlier := next((line for line in reversed(versions) if not book.cited([line]) & gone), None):
                book.change("withdraw", earlier, "owner")
            elif live:
                book.change("withdraw", live, "owner", live=False)
            weave.changes.append(f"withdraw {line_id}: its evidence was retracted")
        weave.shelve(audience)


def purge(weave: Weave, event: Event) -> list[str]:
    """Remove what a redacted event taught, and return the wordings that must be erased with it."""
    book, copies = weave.book, []
    withdraw(weave, {event.seq})
    for audience in book.audiences():
        kept = book.gradients(audience)
        for gradient in [each for each in kept.all().values() if event.seq in each.seqs]:
            copies += [gradient.text, *(item.quote for item in gradient.evidence if seq_of(item.event) == event.seq)]
            versions = (line for history in book.ledger.versions.values() for line in history)
            copies += [line.text for line in versions if line.gradients[:1] == (gradient.id,)]
            kept.remove(gradient)
    return copies


def revert(weave: Weave, commit_id: str) -> int:
    """Undo a commit line by line, as the owner's own edit. Returns how many lines that changed."""
    book, count = weave.book, 0
    versions = book.store.audit.versions_in(commit_id)
    for audience in book.audiences():
        for name in book.page_names(audience):
            if (path := book.folder(audience) / name) not in versions:
                continue
            before, after = ({entry.id: entry.text for entry in Page(path, text).entries()} for text in versions[path])
            page = Page(path)
            current = {entry.id: entry.text for entry in page.entries()}
            for line_id in {*before, *after} - {""}:
                if before.get(line_id) != after.get(line_id) == current.get(line_id):
                    page.put(line_id, before[line_id]) if line_id in before else page.drop(line_id)
                    count += 1
            page.save()
        book.reconcile(audience)
    if not count:
        raise Refusal("nothing_to_revert", f"No line is still as {commit_id[:8]} left it.")
    weave.changes.append(f"revert {commit_id[:8]}")
    return count
