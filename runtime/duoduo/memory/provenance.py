"""Why duoduo believes a line: its commits, its gradients and the words that were said."""

from collections.abc import Sequence

from msgspec import Struct

from duoduo.events import Line, LineOp
from duoduo.memory import dates, lookup, words
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory import Memory
from duoduo.memory.memory_pages import MemoryPages


class CommitSummary(Struct, frozen=True):
    id: str
    ts: str
    subject: str


class Trace(Struct, frozen=True):
    line: Line
    live: bool
    confirmed: bool  # It stands because the owner agreed to words that were not theirs.
    earlier: list[str]  # Its other wordings.
    gradients: list[Gradient]
    events: list[str]
    commits: list[CommitSummary]


async def why(memory: Memory, audiences: Sequence[str], query: str) -> Trace:
    memory_pages = memory.memory_pages
    line = _meant(memory_pages, audiences, query)
    kept = memory_pages.gradients(line.audience)
    gradients = kept.named({*line.gradients, *(each.id for each in kept.testing([line.id]))})
    events = [item.event for gradient in gradients for item in gradient.evidence]
    return Trace(
        line=line,
        live=line.id in memory_pages.ledger.live,
        confirmed=_is_confirmed(line, memory_pages.evidence_of(line)),
        earlier=_other_wordings(memory_pages, line),
        gradients=gradients,
        events=list(dict.fromkeys(events)),
        commits=await _commits(memory, line),
    )


def explain(trace: Trace) -> str:
    """A trace as text for a person."""
    rows = [trace.line.text, " · ".join(_facts(trace))]
    rows += [f"- earlier: {text}" for text in trace.earlier]
    for gradient in trace.gradients:
        rows += _evidence_rows(gradient)
    if not trace.gradients:
        rows.append("- typed by the owner")
    rows += [f"- commit {each.id[:8]}: {each.subject}" for each in trace.commits]
    return "\n".join(rows)


def _meant(memory_pages: MemoryPages, audiences: Sequence[str], query: str) -> Line:
    for audience in audiences:
        memory_pages.reconcile(audience)
    by_id = memory_pages.ledger.live.get(words.bare(query))
    if by_id and by_id.audience in audiences:
        return by_id
    lines = [line for audience in audiences for line in memory_pages.lines(audience)]
    found = (
        lookup.named(lines, query)
        or _retired(memory_pages, audiences, query)
        or _containing(lines, query)
        or lookup.by_words(lines, query)
    )
    if not found:
        raise lookup.no_match(lines, query)
    return found[0]


def _containing(lines: Sequence[Line], query: str) -> list[Line]:
    wanted = words.plain(query)
    return [line for line in lines if wanted and wanted in words.plain(line.text)]


def _retired(memory_pages: MemoryPages, audiences: Sequence[str], query: str) -> list[Line]:
    line_id = query.strip().lower()
    if memory_pages.ledger.last_op.get(line_id) in (None, LineOp.FORGET):
        return []
    last = memory_pages.ledger.versions[line_id][-1]
    is_forgotten = memory_pages.forgotten().touches(last.text, last.ruled)
    return [last] if last.audience in audiences and not is_forgotten else []


def _is_confirmed(line: Line, evidence: list[Gradient]) -> bool:
    return line.standing == "stated" and bool(evidence) and not any(e.verbatim for e in evidence)


def _other_wordings(memory_pages: MemoryPages, line: Line) -> list[str]:
    forgotten = memory_pages.forgotten()
    others = [each for each in memory_pages.ledger.versions[line.id] if each.text != line.text]
    return list(dict.fromkeys(forgotten.from_text(each.text, each.ruled) for each in others))


async def _commits(memory: Memory, line: Line) -> list[CommitSummary]:
    commits = await memory.store.git.read(lambda log: memory.line_history.commits(log, line.id))
    forgotten = memory.memory_pages.forgotten()
    return [
        CommitSummary(each.id, each.ts, forgotten.from_text(each.subject, 0)) for each in commits
    ]


def _facts(trace: Trace) -> list[str]:
    line = trace.line
    facts = [line.id, "confirmed by the owner" if trace.confirmed else line.standing]
    facts.append(f"said {dates.day_of(line.ts)}")
    if line.until:
        facts.append(f"until {line.until}")
    facts.append(line.page if trace.live else "no longer in memory")
    return [*facts, f"audience {line.audience}"]


def _evidence_rows(gradient: Gradient) -> list[str]:
    rows = []
    for item in gradient.evidence:
        said = f'{item.speaker} on {item.ts[:10]}: "{item.quote}"'
        rows.append(f"- {gradient.direction}: {said} ({gradient.id}, {item.event})")
    return rows
