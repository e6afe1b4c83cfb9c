"""The usage ledger and the daily caps. Both follow from the spine, so a restart resets neither."""

import asyncio
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, Self, cast

import msgspec
from msgspec import Struct, structs

from duoduo.backends.backend import Usage
from duoduo.decoding import Cap
from duoduo.events import B, Event, ModelUsage, TurnUsage, is_a
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.owner import tell_owner
from duoduo.store import keys
from duoduo.store.keys import Key
from duoduo.store.spine import Place
from duoduo.store.state_files import State, StateFile
from duoduo.store.store import Store

MAX_AUTH_FAILURES = 3
_PAUSED = (
    "Background work is paused: the model's key was refused three times. "
    "It resumes when the key changes or a conversation gets through."
)


class Totals(Struct):
    """Model calls, added up. A part that no call reported stays None."""

    calls: int = 0
    unpriced: int = 0
    tokens: int = 0
    background_tokens: int = 0
    background_unpriced: int = 0
    # These two leave out what a subscription paid for.
    billed_usd: float = 0
    background_usd: float = 0
    cache_writes: int | None = None
    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cost: float | None = None

    @classmethod
    def of(cls, call: ModelUsage) -> Self:
        tokens = (call.input or 0) + (call.output or 0) + (call.estimate or 0)
        totals = cls(1, int(call.cost is None), tokens)
        totals.input = call.input
        totals.cached = call.cached
        totals.output = call.output
        totals.cost = call.cost
        totals.cache_writes = call.cache_writes
        if not call.subscription:
            totals.billed_usd = call.cost or 0
        if call.background:
            totals.background_tokens = tokens
            totals.background_unpriced = totals.unpriced
            totals.background_usd = totals.billed_usd
        return totals

    def add(self, other: Self) -> None:
        for name, amount in structs.asdict(other).items():
            if amount is not None:
                setattr(self, name, (getattr(self, name) or 0) + amount)

    def reported(self) -> dict[str, float]:
        return {name: value for name, value in structs.asdict(self).items() if value is not None}


DayTotals = dict[tuple[str, str], Totals]  # By session and served model.


class CapUse(NamedTuple):
    key: Key[Cap]
    used: float
    background: bool  # It limits background work alone.


class Stop(NamedTuple):
    """Why some work does not run now."""

    background: bool  # Only background work has stopped.
    cap: str  # Empty for a pause.
    text: str
    until: str | None


class _AuthFailures(State):
    count: int = 0
    keys: str = ""  # A digest of the secrets that were in use.


class _Day(Struct):
    read: int = 0  # How many bytes of the day's ledger are in the totals.
    totals: DayTotals = {}
    total: Totals = msgspec.field(default_factory=Totals)

    def add(self, group: tuple[str, str], call: Totals) -> None:
        self.totals.setdefault(group, Totals()).add(call)
        self.total.add(call)


class Spending:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.home.var / "usage"
        self._auth_failures = StateFile(store.home.var / "auth-failures.json", _AuthFailures)
        self._days: dict[str, _Day] = defaultdict(_Day)
        self._reading_past = asyncio.Lock()
        self._held: list[Event] = []
        store.projections.add(self._project)

    def hold_usage(self, session: str, usage: Usage, background: bool) -> None:
        """It is stored with what the call led to, under one fsync, or once the disk has room."""
        self._held.append(Event(session, ModelUsage(background, **structs.asdict(usage))))
        if usage.model or usage.input:
            with suppress(OSError):
                os.unlink(self._auth_failures.path)

    def store_held(self) -> None:
        if self._held:
            self._store_after_held([])

    def store_with(self, draft: Event[B]) -> Event[B]:
        """Store the usage that is held, and then an event."""
        return cast("Event[B]", self._store_after_held([draft])[-1])

    def _store_after_held(self, drafts: list[Event]) -> list[Event]:
        held = self._held
        self._held = []
        try:
            return self._store.door.record_all(held + drafts)
        except Failure:
            self._held = held
            raise

    def check(self, background: bool) -> None:
        """Refuse a model call that a cap or a pause forbids."""
        self.store_held()
        for cap, limit in self._reached(background):
            cause = _cap_reached(cap, limit)
            if background:
                once = f"{self._store.clock.today()} {cap.key.name} {limit}"
                tell_owner(self._store, cause, once=once)
            raise Refusal("cap_reached", cause)
        if background and self._failures() >= MAX_AUTH_FAILURES:
            raise Refusal("background_paused", _PAUSED)

    def note_failure(self, failure: Failure, background: bool) -> None:
        if failure.code == "auth_failed" and background:
            count = self._failures() + 1
            self._auth_failures.save(_AuthFailures(count, self._keys()))
            if count == MAX_AUTH_FAILURES:
                tell_owner(self._store, _PAUSED)

    def problems(self) -> list[str]:
        if self._failures() >= MAX_AUTH_FAILURES:
            return [_PAUSED]
        return self._auth_failures.problems()

    def stops(self) -> list[Stop]:
        """Each cap that is reached, and a pause if there is one."""
        tomorrow = self._store.clock.now().date() + timedelta(days=1)
        found = []
        for cap, limit in self._reached(background=True):
            cause = _cap_reached(cap, limit)
            found.append(Stop(cap.background, cap.key.name, cause, f"{tomorrow}T00:00+00:00"))
        if self._failures() >= MAX_AUTH_FAILURES:
            found.append(Stop(background=True, cap="", text=_PAUSED, until=None))
        return found

    async def days(self, dates: Sequence[str]) -> dict[str, DayTotals]:
        """The totals of many days. Past ones are read in a thread; every call adds to today's."""
        today = self._store.clock.today()
        past = [day for day in dates if day != today]
        async with self._reading_past:
            found = await asyncio.to_thread(lambda: {day: self._day(day).totals for day in past})
        if today in dates:
            found[today] = dict(self._day(today).totals)
        return found

    def caps(self) -> list[CapUse]:
        """Each daily cap, with what has been used of it today."""
        today = self._day(self._store.clock.today()).total
        return [
            CapUse(keys.CAP_TOTAL_USD, today.billed_usd, background=False),
            CapUse(keys.CAP_TOTAL_TOKENS, today.tokens, background=False),
            CapUse(keys.CAP_BACKGROUND_USD, today.background_usd, background=True),
            CapUse(keys.CAP_BACKGROUND_TOKENS, today.background_tokens, background=True),
        ]

    def _day(self, date: str) -> _Day:
        """Each row of the ledger is read once."""
        path = self._folder / date
        if not path.exists():
            return _Day()
        day = self._days[date]
        with path.open("rb") as file:
            file.seek(day.read)
            for row in file:
                if not row.endswith(b"\n"):
                    break
                day.read += len(row)
                fields = json.loads(row.partition(b" ")[2])
                call = ModelUsage.from_json(fields)
                group = (fields["session"], call.model or "not reported")
                day.add(group, Totals.of(call))
        return day

    def _reached(self, background: bool) -> Iterator[tuple[CapUse, float]]:
        """Of the caps that apply to work of this kind."""
        settings = self._store.config.host()
        is_capped = {settings[keys.CAP_TOTAL_USD], settings[keys.CAP_TOTAL_TOKENS]} != {"off"}
        if not background and not is_capped:
            return
        for cap in self.caps():
            limit = settings[cap.key]
            applies = background or not cap.background
            if applies and limit != "off" and cap.used >= limit:
                yield cap, limit

    def _failures(self) -> int:
        state = self._auth_failures.load_or(_AuthFailures)
        return state.count if state.count and state.keys == self._keys() else 0

    def _keys(self) -> str:
        secrets = sorted(self._store.environment.secrets())
        return hashlib.sha256(repr(secrets).encode()).hexdigest()[:8]

    def _project(self, event: Event, place: Place) -> None:
        if is_a(event, ModelUsage):
            row = json.dumps({"session": event.session_key, **event.body.to_json()})
            self._store.projections.add_row(f"{self._folder}/{event.ts[:10]}", event.seq, row)


def _cap_reached(cap: CapUse, limit: float) -> str:
    what = "Background work" if cap.background else "Model use"
    name = cap.key.name
    return (
        f"{what} has reached today's cap ({name}: {limit:,}) and resumes at 00:00 UTC. "
        f"To raise it: `duoduo session config --global set {name}=N`."
    )


def summed(usages: Sequence[Usage]) -> TurnUsage | None:
    """One turn's usage. None if no call reported anything."""
    totals = Totals()
    last = TurnUsage()
    for usage in usages:
        totals.add(
            Totals(input=usage.input, cached=usage.cached, output=usage.output, cost=usage.cost)
        )
        context = last.context if usage.input is None else usage.input + (usage.output or 0)
        last = TurnUsage(
            model=usage.model or last.model, window=usage.window or last.window, context=context
        )
    total = structs.replace(
        last, input=totals.input, output=totals.output, cached=totals.cached, cost=totals.cost
    )
    return None if total == TurnUsage() else total


def footer(usage: TurnUsage) -> str:
    parts = []
    if usage.input and usage.cached:
        parts.append(f"{_short(usage.input)} in ({usage.cached / usage.input:.0%} cached)")
    elif usage.input is not None:
        parts.append(f"{_short(usage.input)} in")
    if usage.output is not None:
        parts.append(f"{_short(usage.output)} out")
    if usage.context is not None:
        of_window = f"/{_short(usage.window)}" if usage.window else ""
        parts.append(f"context {_short(usage.context)}{of_window}")
    if usage.model:
        parts.append(usage.model)
    if usage.cost is not None:
        parts.append(f"${usage.cost:.4f}")
    return " · ".join(parts)


def _short(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1000:.1f}".removesuffix(".0") + "k"
