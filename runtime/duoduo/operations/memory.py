"""Inspect and correct what duoduo believes."""

from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from duoduo.operations import layout, registry
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import unknown
from duoduo.wording import local_minute

if TYPE_CHECKING:
    from duoduo.events import Line

Json = dict[str, Any]
_USE_COLUMNS = ("recalls", "reads", "helped", "missed", "idle_days")
_BOARD = layout.table(
    *("id", "standing", "audience", "said", *_USE_COLUMNS, "text"),
    empty='The board is empty. Say "Remember that …" to start it.',
)


def _audiences(context: Context) -> list[str]:
    if "*" in context.audiences():
        return context.core.memory.memory_pages.audiences()
    return list(context.audiences())


def _line(line: "Line") -> Json:
    from duoduo.memory import dates

    return {**registry.as_json(line), "said": str(dates.day_of(line.ts)), "until": line.until}


@operation(
    "memory check",
    show=layout.table("lint", "partition", "audience", "detail", empty="Nothing is stale."),
)
async def check(
    context: Context, *, dry_run: Annotated[bool, Option("Post nothing.")] = False
) -> list[Json]:
    """Run the lints, and post a signal for each gap. This calls no model."""
    gaps = await context.core.subconscious.check(post=not dry_run)
    return [
        {
            "lint": gap.lint,
            "partition": gap.partition,
            "audience": gap.audience,
            "detail": gap.detail,
        }
        for gap in gaps
    ]


@operation("memory why", show=lambda trace: str(trace["explanation"]), inside=True)
async def why(context: Context, *text_or_id: str) -> Json:
    """Trace a line to its commits, its gradients and the words that were said."""
    from duoduo.memory import provenance

    await context.core.memory.load()
    trace = await provenance.why(context.core.memory, _audiences(context), " ".join(text_or_id))
    shown = registry.as_json(trace)
    del shown["line"]
    return {**_line(trace.line), **shown, "explanation": provenance.explain(trace)}


@operation("memory forget", show=lambda result: str(result["report"]))
async def forget(context: Context, line: str) -> Json:
    """Forget a fact, by its line's id or its words. It leaves recall and conversations too."""
    memory = context.core.memory
    target = await memory.to_forget(line, context.audiences())
    result = _line(target.lines[0]) if target.lines else {"id": target.id, "text": target.text}
    return {**result, "report": memory.forget(target)}


@operation("memory confirm", show=lambda result: str(result["report"]))
def confirm(context: Context, line: str) -> Json:
    """Make a claim, an inferred line or a candidate your own ruling."""
    from duoduo.memory import rulings

    memory = context.core.memory
    with memory.run("owner") as writer:
        kept = rulings.confirm(writer, line)
    rows = [f"Confirmed {kept.line.id}: {kept.line.text}"]
    rows += [f"It replaces: {old.text}" for old in kept.replaced]
    return {**_line(kept.line), "report": memory.with_delay_noted("\n".join(rows))}


@operation("memory dismiss", show=lambda result: f"Dismissed {result['id']}: {result['text']}")
def dismiss(context: Context, candidate: str) -> Json:
    """Turn down a candidate. What was said stays searchable."""
    from duoduo.memory import rulings

    gradient = rulings.dismiss(context.core.memory.memory_pages, candidate)
    return {"id": gradient.id, "text": gradient.text}


def _show_log(commits: list[Json]) -> str:
    rows = (
        f"{each['id'][:8]} {local_minute(each['ts'])} {each['message'].strip()}" for each in commits
    )
    return "\n\n".join(rows)


@operation("memory log", show=_show_log)
async def log(
    context: Context,
    *,
    count: Annotated[int, Option("How many commits.", ("-n",))] = 20,
    lines: Annotated[bool, Option("Only changes to lines, without the gradients.")] = False,
) -> list[Json]:
    """Show the commits that changed memory, newest first."""
    marks = ("<!-- id:", "/forgotten/") if lines else ()
    commits = await context.core.store.git.read(
        lambda history: list(islice(history.commits("memory/", *marks), max(0, count)))
    )
    return [vars(commit) for commit in commits]


def _show_report(report: Json) -> str:
    inferred = [row for row in report["lines"] if row["quotes"]]
    quotes = [f"{row['id']} is inferred from: {' | '.join(row['quotes'])}" for row in inferred]
    waiting = [f"Candidate {each['id']}: {each['text']}" for each in report["candidates"]]
    if waiting:
        waiting.append("`duoduo memory confirm ID` keeps a candidate, and `dismiss ID` drops it.")
    parts = [_BOARD(report["lines"]), "\n".join(quotes), "\n".join(waiting)]
    return "\n\n".join(filter(None, parts))


@operation("memory report", show=_show_report, inside=True)
def report(context: Context) -> Json:
    """Show each line with how much it is used, and the candidates that wait for your word."""
    memory = context.core.memory
    lines = []
    candidates = []
    for audience in _audiences(context):
        memory.memory_pages.reconcile(audience)
        lines += _board_rows(context, audience)
        candidates += _candidate_rows(context, audience)
    worked_days = len(memory.activation.worked_days())
    return {"worked_days": worked_days, "lines": lines, "candidates": candidates}


def _board_rows(context: Context, audience: str) -> list[Json]:
    memory = context.core.memory
    board = memory.memory_pages.board(audience)
    rows = []
    for line, use in zip(board, memory.activation.report(board), strict=True):
        gradients = memory.memory_pages.evidence_of(line) if line.standing == "inferred" else []
        quotes = [quote for gradient in gradients for quote in gradient.quotes]
        rows.append({**_line(line), **registry.as_json(use), "quotes": quotes})
    return rows


def _candidate_rows(context: Context, audience: str) -> list[Json]:
    from duoduo.memory import lints

    return [
        {"id": each.id, "text": each.text, "audience": audience, "event": each.evidence[0].event}
        for each in lints.waiting_candidates(context.core.memory.memory_pages, audience)
    ]


@operation("memory revert")
async def revert(context: Context, commit: str) -> Json:
    """Take back what one commit did to memory, even if neighbouring lines have changed since."""
    from duoduo.memory import reverting

    changes = await context.core.store.git.read(lambda history: history.changes_in(commit))
    with context.core.memory.run("owner") as writer:
        sentences = reverting.revert(writer, commit, changes)
    return {"text": "\n".join([f"Reverted {commit[:8]}.", *sentences])}


@operation(
    "memory pages",
    show=layout.table("audience", "page", "lines", empty="There are no other pages yet."),
    inside=True,
)
def list_pages(context: Context) -> list[Json]:
    """List the projects' pages, shelves, dossiers, lessons and grooves."""
    from duoduo.memory.pages import BOARD

    rows: list[Json] = []
    for audience in _audiences(context):
        sizes = Counter(line.page for line in context.core.memory.memory_pages.lines(audience))
        for name in sorted(sizes.keys() - {BOARD}):
            rows.append({"audience": audience, "page": name, "lines": sizes[name]})
    return rows


@operation(
    "memory page",
    show=layout.table("id", "standing", "said", "text", empty="It has no lines."),
    inside=True,
)
def page(
    context: Context,
    name: str,
    *,
    audience: Annotated[str, Option("A shared conversation's key.")] = "owner",
) -> list[Json]:
    """Show one page's lines, such as entities/anna.md."""
    if audience not in _audiences(context):
        raise unknown("wrong_audience", "audience", audience, _audiences(context))
    memory_pages = context.core.memory.memory_pages
    memory_pages.reconcile(audience)
    return [_line(line) for line in memory_pages.lines(audience, name)]
