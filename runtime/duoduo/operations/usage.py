"""What the models were used for, and what that cost."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal, unknown
from duoduo.wording import plural

if TYPE_CHECKING:
    from duoduo.core import Core
    from duoduo.sessions.spending import DayTotals, Totals

GROUPINGS = ("day", "session", "partition", "model")
MAX_DAYS = 36_500
_COLUMNS = ("calls", "input", "cached", "cache_writes", "output", "cost", "unpriced")


def _show(usage: dict[str, Any]) -> str:
    tables = []
    for grouping in GROUPINGS:
        rows = usage.get(f"by_{grouping}")
        if rows:
            tables.append(layout.table(grouping, *_COLUMNS, empty="")(rows))
    caps = []
    for name, cap in usage["caps"].items():
        if cap["limit"] != "off":
            caps.append(f"{layout.cell(cap['used'])} of {cap['limit']} {name}")
    sections = [*tables, _total_in_words(usage), f"Today's caps: {'; '.join(caps) or 'none'}"]
    return layout.with_problems(sections, [stop["text"] for stop in usage["stopped"]])


def _total_in_words(usage: dict[str, Any]) -> str:
    total = usage["total"]
    if total["calls"] and total["unpriced"] == total["calls"]:
        cost = "cost unknown"
    elif total["unpriced"]:
        cost = f"${total['cost']:.4f} and {plural(total['unpriced'], 'call')} of unknown cost"
    else:
        cost = f"${total.get('cost', 0):.4f}"
    amounts = f"{plural(total['calls'], 'call')}, {plural(total['tokens'], 'token')}, {cost}"
    return f"Total for {plural(len(usage['days']), 'day')}: {amounts}, over all sessions"


@operation("usage", show=_show)
async def usage(
    context: Context,
    *,
    by: Annotated[str, Option("Only one of: day, session, partition, model.")] = "",
    days: Annotated[int, Option("How many days back, today included.")] = 30,
) -> dict[str, Any]:
    """Show tokens and cost by day, session, partition and served model, and in all."""
    import asyncio

    if by and by not in GROUPINGS:
        raise unknown("bad_value", "grouping", by, GROUPINGS)
    if not 1 <= days <= MAX_DAYS:
        raise Refusal("bad_value", f"Give between 1 and {MAX_DAYS:,} days.")
    core = context.core
    today = core.store.clock.now().date()
    dates = [(today - timedelta(days=back)).isoformat() for back in reversed(range(days))]
    ledger = await core.spending.days(dates)
    report = await asyncio.to_thread(_sums, ledger, (by,) if by else GROUPINGS)
    report["caps"] = _caps(core)
    report["stopped"] = [stop._asdict() for stop in core.spending.stops()]
    report["days"] = dates
    return report


def _sums(ledger: dict[str, "DayTotals"], groupings: tuple[str, ...]) -> dict[str, Any]:
    report: dict[str, Any] = {f"by_{each}": _rows(ledger, each) for each in groupings}
    report["total"] = _total(ledger).reported()
    return report


def _total(ledger: dict[str, "DayTotals"]) -> "Totals":
    from duoduo.sessions.spending import Totals

    total = Totals()
    for groups in ledger.values():
        for totals in groups.values():
            total.add(totals)
    return total


def _rows(ledger: dict[str, "DayTotals"], grouping: str) -> list[dict[str, Any]]:
    from duoduo.sessions.spending import Totals

    sums: dict[str, Totals] = {}
    for day, groups in ledger.items():
        for (session, model), totals in groups.items():
            label = _label(grouping, day, session, model)
            if label:
                sums.setdefault(label, Totals()).add(totals)
    return [{grouping: label, **sums[label].reported()} for label in sorted(sums)]


def _label(grouping: str, day: str, session: str, model: str) -> str | None:
    """None for calls that a grouping does not cover."""
    from duoduo.session_kinds import PARTITION

    match grouping:
        case "day":
            return day
        case "model":
            return model
        case "partition" if PARTITION.holds(session):
            return session.partition(":")[2]
        case "session" if not PARTITION.holds(session):
            return session
    return None


def _caps(core: "Core") -> dict[str, Any]:
    settings = core.store.config.host()
    caps = {}
    for cap in sorted(core.spending.caps(), key=lambda cap: cap.key.name):
        caps[cap.key.name.removeprefix("caps.")] = {"limit": settings[cap.key], "used": cap.used}
    return caps
