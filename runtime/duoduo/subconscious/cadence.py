"""The tick: run the lints, wake the next eligible partition, and advance the playlist."""

import asyncio
import logging
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from duoduo.backends.backend import OUTAGES
from duoduo.events import Json, PartitionRan, RunOutcome
from duoduo.memory.memory import Memory
from duoduo.refusal import Failure
from duoduo.sessions.remembering import Remembering
from duoduo.sessions.turn import Runner
from duoduo.store import keys
from duoduo.store.state_files import State, StateFile
from duoduo.subconscious.partitions import Partition, playlist, settings_of
from duoduo.subconscious.signals import Inbox
from duoduo.subconscious.staleness import Gap, Staleness
from duoduo_base.backoff import Backoff

if TYPE_CHECKING:
    from duoduo.subconscious.run import Run

log = logging.getLogger(__name__)

BACKOFF = Backoff(first=300, longest=6 * 3600)
MAX_ATTEMPTS = 3  # A signal is then set aside, so that it cannot block its inbox for ever.
MAX_DRAIN_TICKS = 2000
_OUTCOMES = {
    "time_limit": RunOutcome.TIMEOUT,
    "token_limit": RunOutcome.TIMEOUT,
    "step_limit": RunOutcome.TIMEOUT,
    "bad_model_output": RunOutcome.INVALID_OUTPUT,
    "cap_reached": RunOutcome.HELD,
    "background_paused": RunOutcome.HELD,
    **dict.fromkeys(OUTAGES, RunOutcome.HELD),
}


class LastRun(State):
    at: float
    outcome: RunOutcome
    failures: int  # In a row.
    attempts: dict[str, int]  # By signal.


class PlaylistPosition(State):
    last: str = ""  # The partition that ran last.
    round: int = 1
    partitions: dict[str, LastRun] = {}

    def next_index(self, partitions: list[Partition]) -> int:
        names = [partition.name for partition in partitions]
        return names.index(self.last) + 1 if self.last in names else 0


class Subconscious:
    def __init__(self, runner: Runner, memory: Memory, remembering: Remembering) -> None:
        self._runner = runner
        self._memory = memory
        self._remembering = remembering

        self._store = runner.store
        path = runner.store.home.var / "subconscious" / "schedule.json"
        self._position = StateFile(path, PlaylistPosition)
        self.lock = asyncio.Lock()  # Held through a tick, and so through a partition's run.
        self._ticks = 0
        self._last_tick = 0.0
        self._running = ""
        self._woken: set[str] = set()  # Partitions that were dropped a signal since their last run.
        self.staleness = Staleness(memory)

    def interval(self) -> float:
        milliseconds = self._store.environment.number("ALADUO_CADENCE_INTERVAL_MS", 300_000)
        return max(0.05, milliseconds / 1000)

    async def check(self, *, post: bool) -> list[Gap]:
        if not post:
            return await self.staleness.check(self._enabled(), post=False, thorough=True)
        async with self.lock:
            return await self.staleness.check(self._enabled(), post=True, thorough=True)

    async def tick(
        self, *, forced: bool = False, passing_over: Collection[str] = ()
    ) -> PartitionRan | None:
        """One tick. Returns the run's record, or None if no partition was eligible."""
        async with self.lock:
            self._ticks += 1
            self._last_tick = self._store.clock.time()
            partitions = self._enabled()
            await self.staleness.check(partitions, post=True)
            wanted = {partition.name for partition in partitions} - set(passing_over)
            record = await self._run_next(partitions, wanted, forced)
            if record is None:
                await self._memory.gather_gradients()
                await self._memory.index_history()
            return record

    async def drain(self) -> list[PartitionRan]:
        """Tick, ignoring cooldowns, until nothing is stale or nothing advances."""
        records: list[PartitionRan] = []
        stuck: set[str] = set()
        while len(records) < MAX_DRAIN_TICKS:
            record = await self.tick(forced=True, passing_over=stuck)
            if record is None:
                break
            records.append(record)
            if not record.done or self._store.git.failure:
                stuck.add(record.partition)
        return records

    def notice_file(self, path: Path) -> bool:
        """Wake the partition that a changed file is a signal for. Returns whether it is one."""
        if path.suffix != ".pending" or path.parent.name != "inbox" or not path.exists():
            return False
        self._woken.add(path.parent.parent.name)
        return True

    async def run_woken(self) -> float | None:
        """Run the woken partitions that are rested. Returns the seconds until another one is."""
        async with self.lock:
            while record := await self._run_next(self._enabled(), self._woken, forced=False):
                self._woken.discard(record.partition)
            last_runs = self._position.load_or(PlaylistPosition).partitions
            due = {
                partition.name: self._eligible_at(partition, last_runs.get(partition.name))
                for partition in self._enabled()
                if partition.name in self._woken and Inbox(partition).pending()
            }
            self._woken.intersection_update(due)
            if not due or self._store.git.obstacle():  # A later tick finds the signal.
                return None
            return min(due.values()) - self._store.clock.time()

    def status(self) -> Json:
        position = self._position.load_or(PlaylistPosition)
        partitions = self._enabled()
        return {
            "cadence": {
                "interval_ms": self.interval() * 1000,
                "ticks": self._ticks,
                "last_tick": _time(self._last_tick),
            },
            "round": position.round,
            "position": position.next_index(partitions),
            "running": self._running or None,
            "partitions": [
                self._status_of(partition, position.partitions.get(partition.name))
                for partition in partitions
            ],
        }

    def config(self) -> list[Json]:
        partitions, _ = playlist(self._store.home)
        return [self._config_of(partition) for partition in partitions]

    def problems(self) -> list[str]:
        partitions, problems = playlist(self._store.home)
        advice = "`duoduo tick --retry` tries it again."
        for partition in partitions:
            for path in Inbox(partition).failed():
                problems.append(f"{path} failed {MAX_ATTEMPTS} times. {advice}")
        return problems + self._position.problems() + self.staleness.cursors.problems()

    def _enabled(self) -> list[Partition]:
        partitions, _ = playlist(self._store.home)
        return [partition for partition in partitions if partition.settings.enabled]

    def _status_of(self, partition: Partition, last: LastRun | None) -> Json:
        return {
            "name": partition.name,
            "pending": [signal.name for signal in Inbox(partition).pending()],
            "last_run": _time(last.at) if last else None,
            "outcome": last.outcome if last else None,
            "failures": last.failures if last else 0,
            "eligible_at": _time(self._eligible_at(partition, last)),
        }

    def _config_of(self, partition: Partition) -> Json:
        settings = settings_of(self._store, partition)
        runtime = settings[keys.RUNTIME]
        model = settings[keys.model(runtime)]
        if not model and runtime == "builtin":
            model = self._store.environment.get("ALADUO_MODEL")
        return {
            "name": partition.name,
            "enabled": partition.settings.enabled,
            "cooldown_seconds": partition.settings.cooldown_seconds,
            "budget.seconds": partition.settings.budget_seconds,
            "budget.tokens": partition.settings.budget_tokens,
            "runtime": runtime,
            "model": model or None,
        }

    def _eligible_at(self, partition: Partition, last: LastRun | None) -> float:
        # A clock that was set back must not stall the loop.
        if last is None or last.at > self._store.clock.time():
            return 0
        return last.at + max(BACKOFF.after(last.failures), partition.settings.cooldown_seconds)

    async def _run_next(
        self, partitions: list[Partition], wanted: set[str], forced: bool
    ) -> PartitionRan | None:
        """Run the first wanted partition, in the playlist's order, that is rested and has work."""
        if self._store.git.obstacle():
            return None
        position = self._position.load_or(PlaylistPosition)
        start = position.next_index(partitions)
        for index in [*range(start, len(partitions)), *range(start)]:
            partition = partitions[index]
            last = position.partitions.get(partition.name)
            rested = forced or self._eligible_at(partition, last) <= self._store.clock.time()
            if rested and partition.name in wanted and Inbox(partition).pending():
                record, position.partitions[partition.name] = await self._run(partition, last)
                position.last = partition.name
                if index < start:
                    position.round += 1
                self._position.save(position)
                return record
        return None

    async def _run(
        self, partition: Partition, last: LastRun | None
    ) -> tuple[PartitionRan, LastRun]:
        from duoduo.subconscious.run import Run

        run = Run(self._runner, self._memory, self._remembering, partition)
        outcome, error = await self._attempt(run)
        record = PartitionRan(partition.name, outcome, tuple(run.done), run.tokens, error)
        still_held = last is not None and last.outcome == outcome == RunOutcome.HELD
        if not still_held:
            self._store.door.record(partition.session, record)
        failures = 0
        if outcome not in (RunOutcome.SUCCESS, RunOutcome.HELD):
            failures = 1 + (last.failures if last else 0)
        attempts = _count_attempt(run, outcome, last.attempts if last else {})
        return record, LastRun(self._store.clock.time(), outcome, failures, attempts)

    async def _attempt(self, run: "Run") -> tuple[RunOutcome, str]:
        self._running = run.partition.name
        try:
            async with self._store.git.commits_awaited():
                await run.work()
        except Failure as failure:
            return _OUTCOMES.get(failure.code, RunOutcome.ERROR), str(failure)
        except Exception as fault:
            log.exception("%s failed", run.partition.name)
            return RunOutcome.ERROR, repr(fault)
        finally:
            self._running = ""
        return RunOutcome.SUCCESS, ""


def _count_attempt(run: "Run", outcome: RunOutcome, earlier: dict[str, int]) -> dict[str, int]:
    """Count a bad result against the signal that gave it, and set that aside after the last."""
    is_bad = outcome in (RunOutcome.TIMEOUT, RunOutcome.INVALID_OUTPUT)
    if run.current is None or run.done or not is_bad:
        return {}
    attempts = earlier.get(run.current.name, 0) + 1
    if attempts < MAX_ATTEMPTS:
        return {run.current.name: attempts}
    Inbox(run.partition).set_aside(run.current)
    return {}


def _time(seconds: float) -> str | None:
    if not seconds:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
