"""The gate for pages: the board and dossiers change only by operations that carry gradients."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from duoduo.events import Line, LineOp, MemoryChanged
from duoduo.memory import budget, dates, drafts, pages, statements, words
from duoduo.memory.activation import Activation
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.pages import BOARD
from duoduo.refusal import Refusal
from duoduo.session_kinds import IMPORT

MAX_REMOVALS = 3  # Retirements and rewrites by a model in one run.
IDLE_DAYS = 14  # Days of work without use after which an inferred line may retire.
NOTE_PATH = re.compile(r"(?:entities/|topics/(?:lesson|groove)-)\w[\w-]{0,60}\.md")


@dataclass(frozen=True)
class Kept:
    line: Line
    replaced: list[Line]


@dataclass
class Writer:
    """One author's changes to memory in one run. `changes` becomes its commit message."""

    memory_pages: MemoryPages
    activation: Activation
    by: str
    changes: list[str] = field(default_factory=list)
    removals: int = 0

    def note(self, gradient: Gradient) -> None:
        """Mention a new gradient in this run's commit."""
        quotes = _quotes([gradient])
        self.changes.append(f"gradient ({gradient.direction}): {gradient.text}{quotes}")

    def add(self, audience: str, page: str, cited: Sequence[str], text: str = "") -> Line:
        gradients = self._gradients(audience, cited)
        line = drafts.draft(self.memory_pages, page, gradients, text)
        twin = _twin(line, self._worded_like(line, page))
        if twin:
            return self._support(twin, gradients, line)
        _check_support(page, gradients)
        if page == BOARD and self.memory_pages.ledger.spent.issuperset(line.gradients):
            cause = "These gradients already made a line. One piece of evidence, one line."
            raise Refusal("spent_gradient", cause)
        budget.check_room(self.memory_pages, line)
        return self._change(LineOp.ADD, line, gradients)

    def rewrite(self, audience: str, line_id: str, cited: Sequence[str], text: str) -> Line:
        gradients = self._gradients(audience, cited)
        old = self.memory_pages.line(line_id, audience)
        text = text or gradients[0].text
        if words.same(pages.without_links(text), pages.without_links(old.text)):
            return self._relink(old, gradients, text)
        rulings = self._rulings(old, gradients)
        line = drafts.draft(self.memory_pages, old.page, rulings, text, old.text)
        line = replace(line, id=old.id)
        budget.check_room(self.memory_pages, line)
        self._count_removal()
        return self._change(LineOp.REWRITE, line, gradients)

    def retire(self, audience: str, line_id: str, cited: Sequence[str]) -> Line:
        gradients = self._gradients(audience, cited)
        line = self.memory_pages.line(line_id, audience)
        if all(each.direction == "idle" and each.line == line.id for each in gradients):
            self._check_idle(line, gradients)
        elif not any(each.direction == "wrong" for each in self._rulings(line, gradients)):
            cause = f"Only a gradient that calls {line.id} wrong retires it. Rewrite it instead."
            raise Refusal("weak_evidence", cause)
        self._count_removal()
        return self._change(LineOp.RETIRE, line, gradients, live=False)

    def move(self, audience: str, line_id: str, page: str) -> Line:
        """Merging and splitting dossiers changes no words, so a line's own gradients carry it."""
        self.memory_pages.reconcile(audience)
        line = replace(self.memory_pages.line(line_id, audience), page=page)
        budget.check_room(self.memory_pages, line)
        return self._change(LineOp.MOVE, line, [])

    def keep(self, gradient: Gradient, *also: Gradient, confirmed: bool = False) -> Kept:
        """Put a gradient's own text on its board, in place of what it replaces, and make room."""
        names = [each.id for each in (gradient, *also)]
        gradients = self._gradients(gradient.audience, names, candidates=True)
        line = drafts.draft(self.memory_pages, gradient.placement.project or BOARD, gradients, "")
        if confirmed:
            line = replace(line, standing="stated")
        outdated = self._outdated_by(line, gradient)
        is_owners_choice = confirmed or gradient.basis == "remembered"
        if outdated and self._is_older(line.ruled, outdated) and not is_owners_choice:
            self.memory_pages.mark_seen("weaver", line.gradients)
            return Kept(outdated, [])
        with self.memory_pages.written_together():
            kept = self._put(line, gradients, outdated)
            self.shelve(line.audience, spare=kept.line.id if line.origin == "owner" else "")
        return kept

    def shelve(self, audience: str, spare: str = "", limit: int | None = None) -> bool:
        """Move the least used lines of each full board to its shelf, or up to `limit` of them.

        Returns whether any moved.
        """
        places = sorted(self.memory_pages.ledger.index.places())
        boards = [page for whose, page in places if whose == audience and pages.is_board(page)]
        moving = [line for page in boards for line in self._overflow(audience, page, spare)][:limit]
        shelved = [replace(line, page=pages.shelf_of(line.page)) for line in moving]
        changes = [MemoryChanged(LineOp.SHELVE, self.by, True, line, "") for line in shelved]
        for line in self.memory_pages.change_all(changes):
            self._mention(LineOp.SHELVE, line, [])
        return bool(moving)

    def end(self, line: Line) -> None:
        self._change(LineOp.END, line, [], live=False)

    def _put(self, line: Line, gradients: list[Gradient], outdated: Line | None) -> Kept:
        earlier = self._amendable(gradients[0], line)
        twin = _twin(line, self._alike_here_or_shelved(line))
        if twin:
            line = replace(drafts.merged(twin, line), page=line.page)
            op = LineOp.SUPPORT
        elif earlier:
            line = replace(line, id=earlier.id, gradients=line.gradients + earlier.gradients)
            op = LineOp.AMEND
        elif outdated:
            line = replace(line, id=outdated.id)
            return Kept(self._change(LineOp.REWRITE, line, gradients), [outdated])
        else:
            op = LineOp.ADD
        line = self._change(op, line, gradients)
        if earlier and earlier.id != line.id:
            self._take_back(earlier)
        if outdated is None or outdated in (twin, earlier):
            return Kept(line, [])
        return Kept(line, [self._change(LineOp.RETIRE, outdated, gradients, live=False)])

    def _amendable(self, gradient: Gradient, line: Line) -> Line | None:
        """The line that code saved from the same words, if the model now words or places it."""
        if gradient.basis != "remembered":
            return None
        for old in self.memory_pages.lines(gradient.audience):
            if old.ruled != line.ruled or not self._is_codes_reading_of(old, gradient):
                continue
            if old.page != line.page and len(self.memory_pages.ledger.versions[old.id]) > 1:
                self._take_back(old)  # What it replaced or repeated still holds where it was.
                return None
            return old
        return None

    def _is_codes_reading_of(self, line: Line, gradient: Gradient) -> bool:
        evidence = self.memory_pages.evidence_of(line)
        if not evidence or any(each.basis != "explicit" for each in evidence):
            return False
        saved = words.bare(dates.unstamped(line.text))
        quote = words.bare(gradient.quotes[0])
        if gradient.placement.replaces == line.id or quote in saved:
            return True
        # A quote of the whole message may hold several saved lines.
        return saved in quote and not self._is_about_another(line, gradient)

    def _is_about_another(self, line: Line, gradient: Gradient) -> bool:
        likeness = words.overlap(line.text, gradient.text)
        others = [each for each in self.memory_pages.lines(line.audience) if each != line]
        siblings = [each.text for each in others if each.ruled == line.ruled]
        rest = words.plain(gradient.quotes[0]).replace(words.bare(dates.unstamped(line.text)), "")
        return any(words.overlap(text, gradient.text) > likeness for text in [rest, *siblings])

    def _take_back(self, line: Line) -> None:
        *earlier, _ = self.memory_pages.ledger.versions[line.id]
        self._change(LineOp.WITHDRAW, earlier[-1] if earlier else line, [], live=bool(earlier))

    def _alike_here_or_shelved(self, line: Line) -> list[Line]:
        return self._worded_like(line, line.page, pages.shelf_of(line.page))

    def _worded_like(self, line: Line, *places: str) -> list[Line]:
        alike = self.memory_pages.ledger.index.worded_like(line)
        return [each for each in alike if each.page in places]

    def _outdated_by(self, line: Line, gradient: Gradient) -> Line | None:
        """A model names the line that it replaces. Code goes by a changed number alone."""
        if gradient.basis == "remembered" or gradient.placement.replaces:
            return self.memory_pages.ledger.live.get(gradient.placement.replaces)
        # Two lines of one message, or several that differ by a number, are a list.
        alike = [
            old
            for old in self._alike_here_or_shelved(line)
            if old.origin == line.origin == "owner"
            and statements.differs_by_a_number(line.text, old.text)
        ]
        if len(alike) != 1 or (alike[0].gradients and alike[0].ruled == line.ruled):
            return None
        return alike[0]

    def _overflow(self, audience: str, page: str, spare: str) -> list[Line]:
        """The lines that must leave a board, the least used first."""
        board = self.memory_pages.lines(audience, page)
        tally = budget.Tally(self.memory_pages, board)
        if not tally.excess():
            return []
        movable = [line for line in board if line.id != spare]
        idle = self.activation.idle_days(movable)
        movable.sort(key=lambda line: (line.standing == "stated", -idle[line.id], line.ruled))
        leaving: dict[str, Line] = {}
        for line in movable:
            if line.origin != "owner" and tally.excess() == "claims":
                leaving[line.id] = line
                tally.remove(line)
        for line in movable:
            if line.id not in leaving and tally.excess() in ("lines", "tokens"):
                leaving[line.id] = line
                tally.remove(line)
        return list(leaving.values())

    def _gradients(
        self, audience: str, cited: Sequence[str], candidates: bool = False
    ) -> list[Gradient]:
        self.memory_pages.reconcile(audience)
        if not cited:
            raise Refusal("no_evidence", "Name the gradients that call for this change.")
        known = self.memory_pages.gradients(audience).all()
        for name in cited:
            if name not in known:
                cause = f"There is no gradient {name[:40]!r} for this audience."
                raise Refusal("unknown_gradient", cause)
            self._check_usable(known[name], candidates)
        return [known[name] for name in dict.fromkeys(cited)]

    def _check_usable(self, gradient: Gradient, candidates: bool) -> None:
        is_forgotten = self.memory_pages.forgotten().takes(gradient)
        if is_forgotten or self.memory_pages.is_withdrawn(gradient.seqs):
            raise Refusal("retracted_source", f"The owner withdrew the evidence of {gradient.id}.")
        if gradient.basis == "candidate" and not candidates:
            cause = f"{gradient.id} needs repetition or the owner's confirmation first."
            raise Refusal("only_a_candidate", cause)

    def _check_idle(self, line: Line, gradients: list[Gradient]) -> None:
        if line.standing == "stated":
            raise Refusal("stated_line", "The owner's own words never retire for lack of use.")
        if line.origin == "owner" and all(each.origin != "owner" for each in gradients):
            raise Refusal("weak_evidence", "Only the owner's own words can retire this line.")
        if self.activation.idle_days([line])[line.id] < IDLE_DAYS:
            cause = f"A line retires after {IDLE_DAYS} days of work without use, not sooner."
            raise Refusal("line_in_use", cause)

    def _rulings(self, line: Line, gradients: list[Gradient]) -> list[Gradient]:
        """The gradients that have the standing to change a line."""
        about = [gradient for gradient in gradients if _finds_fault(gradient, line)]
        if not about:
            raise Refusal("weak_evidence", f"None of these gradients finds fault with {line.id}.")
        entitled = [gradient for gradient in about if _may_overrule(gradient, line)]
        if not entitled:
            cause = f"Only the owner, or whoever made the claim, can change {line.id}."
            raise Refusal("weak_evidence", cause)
        newer = [each for each in entitled if not self._is_older(max(each.seqs), line)]
        if not newer:
            cause = f"{line.id} is newer than this evidence, and the newer ruling stands."
            raise Refusal("newer_ruling", cause)
        return newer

    def _is_older(self, seq: int, line: Line) -> bool:
        """Old history that was imported late does not overrule what was said since."""
        event = self.memory_pages.store.spine.get(seq)
        if seq <= line.ruled:
            return True
        if event is None or not IMPORT.holds(event.session_key):
            return False
        return datetime.fromisoformat(event.ts) < datetime.fromisoformat(line.ts)

    def _relink(self, old: Line, gradients: list[Gradient], text: str) -> Line:
        known = self.memory_pages.page_names(old.audience)
        parts = [pages.without_links(old.text)]
        for link in pages.links(text):
            if link not in known:
                raise Refusal("dead_link", f"There is no page {link}. Write the dossier first.")
            parts.append(f"[[{link.removesuffix('.md')}]]")
        line = replace(old, text=" ".join(parts))
        budget.check_room(self.memory_pages, line)
        return self._change(LineOp.LINK, line, gradients)

    def _support(self, twin: Line, gradients: list[Gradient], line: Line) -> Line:
        merged = drafts.merged(twin, line)
        if merged.gradients == twin.gradients:
            return twin
        return self._change(LineOp.SUPPORT, merged, gradients)

    def _count_removal(self) -> None:
        if self.removals >= MAX_REMOVALS:
            cause = f"One run may rewrite or retire {MAX_REMOVALS} lines. Leave the rest."
            raise Refusal("removal_cap", cause)
        self.removals += 1

    def _change(self, op: LineOp, line: Line, gradients: list[Gradient], live: bool = True) -> Line:
        because = [gradient.id for gradient in gradients]
        line = self.memory_pages.change(op, line, self.by, live=live, because=because)
        self._mention(op, line, gradients)
        return line

    def _mention(self, op: LineOp, line: Line, gradients: list[Gradient]) -> None:
        heading = f"{op} {line.id} in {line.page} ({line.standing})"
        self.changes.append(f"{heading}: {line.text}{_quotes(gradients)}")


def _twin(line: Line, among: Sequence[Line]) -> Line | None:
    return next((old for old in among if words.same(old.text, line.text)), None)


def _check_support(page: str, gradients: list[Gradient]) -> None:
    if not page.startswith("topics/"):
        if all(gradient.only_tests for gradient in gradients):
            raise Refusal("weak_evidence", "Gradients that only test a line cannot add one.")
        return
    if any(gradient.origin != "owner" for gradient in gradients):
        raise Refusal("untrusted_source", "Only the owner's words teach lessons and grooves.")
    successes = [each for each in gradients if each.direction in ("helped", "new")]
    occasions = {seq for each in successes for seq in each.seqs}
    if page.startswith("topics/groove-") and len(occasions) < 2:
        raise Refusal("weak_evidence", "A groove needs successes in at least two different events.")


def _finds_fault(gradient: Gradient, line: Line) -> bool:
    if gradient.only_tests:
        return False
    if gradient.line:
        return gradient.line == line.id
    return words.overlap(gradient.words, line.text) > 0


def _may_overrule(gradient: Gradient, line: Line) -> bool:
    return gradient.origin == "owner" or gradient.speaker == line.speaker != "owner"


def _quotes(gradients: Sequence[Gradient]) -> str:
    rows = []
    for gradient in gradients:
        for item in gradient.evidence:
            rows.append(f'\n  {gradient.id} {item.event} {item.speaker}: "{item.quote}"')
    return "".join(rows)
