"""The tick: run the lints, wake the next eligible partition, settle its outcome, and advance the playlist."""

import asyncio
import logging
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from duoduo.memory.memory import Memory
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.turn import Runner
from duoduo.store import files
from duoduo.subconscious.partitions import Partition, playlist
from duoduo.subconscious.run import Run, settings_of
from duoduo.subconscious.signals import Inbox
from duoduo.subconscious.staleness import Gap, Staleness
from duoduo.tools.checkpoints import Checkpoints

log = logging.getLogger(__name__)
RAN = "partition.run"
FIRST_BACKOFF, MAX_BACKOFF = 300, 6 * 3600
MAX_ATTEMPTS = 3  # After this many bad results an item is set aside, so that it cannot block its inbox for ever.
MAX_DRAIN_TICKS = 2000
_OUTCOMES = {
    "time_limit": "timeout",
    "token_limit": "timeout",
    "step_limit": "timeout",
    "bad_model_output": "invalid_output",
}


class Subconscious:
    def __init__(self, runner: Runner, memory: Memory, checkpoints: Checkpoints) -> None:
        self._runner = runner
        self._memory = memory
        self._checkpoints = checkpoints
        self._store = runner.store
        self._path = runner.store.home.var / "subconscious" / "schedule.json"
        self._lock = asyncio.Lock()
        self._ticks, self._last_tick, self._running = 0, 0.0, ""
        self.staleness = Staleness(memory)

    def interval(self) -> float:
        return max(0.05, self._store.environment.number("ALADUO_CADENCE_INTERVAL_MS", 300_000) / 1000)

    async def check(self, *, post: bool) -> list[Gap]:
        if not post:
            return await self.staleness.check(self._enabled(), post=False)
        async with self._lock:
            return await self.staleness.check(self._enabled(), post=True)

    async def tick(self, *, forced: bool = False, passing_over: Collection[str] = ()) -> dict[str, Any] | None:
        """One tick. Returns the run's record, or None if no partition was eligible."""
        async with self._lock:
            self._ticks, self._last_tick = self._ticks + 1, self._store.clock.time()
            partitions = self._enabled()
            await self.staleness.check(partitions, post=True)
            state = self._state()
            names = [partition.name for partition in partitions]
            start = names.index(state["last"]) + 1 if state["last"] in names else 0
            for index in [*range(start, len(names)), *range(start)]:
                partition, own = partitions[index], state["partitions"].get(names[index], {})
                rested = forced or self._next_run(partition, own) <= self._store.clock.time()
                if rested and partition.name not in passing_over and Inbox(partition).pending():
                    record, settled = await self._run(partition, own)
                    state["partitions"][partition.name] = settled
                    files.write_state(
                        self._path, state | {"last": partition.name, "round": state["round"] + (index < start)}
                    )
                    return record
            return None

    async def drain(self) -> list[dict[str, Any]]:
        """Tick, ignoring cooldowns, until nothing is stale or nothing advances."""
        records, stuck = list[dict[str, Any]](), set[str]()
        while len(records) < MAX_DRAIN_TICKS and (record := await self.tick(forced=True, passing_over=stuck)):
            records.append(record)
            if not record["done"] or self._memory.problem:
                stuck.add(record["partition"])
        return records

    def status(self) -> dict[str, Any]:
        state, partitions = self._state(), self._enabled()
        names = [partition.name for partition in partitions]
        rows = []
        for partition in partitions:
            own = state["partitions"].get(partition.name, {})
            rows.append(
                {"name": partition.name, "pending": [signal.name for signal in Inbox(partition).pending()]}
                | {
                    "last_run": _time(own.get("at", 0)),
                    "outcome": own.get("outcome"),
                    "failures": own.get("failures", 0),
                }
                | {"eligible_at": _time(self._next_run(partition, own))}
            )
        return {
            "cadence": {
                "interval_ms": self.interval() * 1000,
                "ticks": self._ticks,
                "last_tick": _time(self._last_tick),
            },
            "round": state["round"],
            "position": names.index(state["last"]) + 1 if state["last"] in names else 0,
            "running": self._running or None,
            "partitions": rows,
        }

    def config(self) -> list[dict[str, Any]]:
        rows = []
        for partition in playlist(self._store.home)[0]:
            settings = settings_of(self._runner, partition)
            runtime = settings["runtime"]
            schedule = {
                key: partition.values[key] for key in ("enabled", "cooldown_seconds", "budget.seconds", "budget.tokens")
            }
            model = settings[f"{runtime}.model"] or (
                runtime == "builtin" and self._store.environment.get("ALADUO_MODEL")
            )
            rows.append({"name": partition.name, **schedule, "runtime": runtime, "model": model or None})
        return rows

    def problems(self) -> list[str]:
        partitions, problems = playlist(self._store.home)
        for path in (path for partition in partitions for path in Inbox(partition).failed()):
            problems.append(f"{path} failed {MAX_ATTEMPTS} times. Rename it to end in .pending to try it again.")
        return problems

    def _enabled(self) -> list[Partition]:
        return [partition for partition in playlist(self._store.home)[0] if partition.values["enabled"]]

    def _state(self) -> dict[str, Any]:
        return {"last": "", "round": 1, "partitions": {}} | files.read_state(self._path)

    def _next_run(self, partition: Partition, own: dict[str, Any]) -> float:
        if not own or own["at"] > self._store.clock.time():  # A clock that was set back must not stall the loop.
            return 0
        backoff = min(MAX_BACKOFF, FIRST_BACKOFF * 2 ** min(own["failures"] - 1, 10)) if own["failures"] else 0
        return float(own["at"] + max(backoff, partition.values["cooldown_seconds"]))

    async def _run(self, partition: Partition, own: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        run, outcome, error = Run(self._runner, self._memory, self._checkpoints, partition), "success", ""
        self._running = partition.name
        try:
            await run.work()
        except Failure as failure:
            held = isinstance(failure, Refusal) and failure.code in ("cap_reached", "background_paused")
            outcome, error = "held" if held else _OUTCOMES.get(failure.code, "error"), str(failure)
        except Exception as fault:
            log.exception("%s failed", partition.name)
            outcome, error = "error", repr(fault)
        finally:
            self._running = ""
        attempts = {}
        if run.current and outcome in ("timeout", "invalid_output") and not run.done:
            attempts = {run.current.name: own.get("attempts", {}).get(run.current.name, 0) + 1}
            if attempts[run.current.name] >= MAX_ATTEMPTS:
                Inbox(partition).set_aside(run.current)
                attempts = {}
        record = {
            "partition": partition.name,
            "outcome": outcome,
            "done": run.done,
            "tokens": run.tokens,
            "error": error,
        }
        if (outcome, own.get("outcome")) != ("held", "held"):
            self._store.door.record(partition.session, RAN, record)
        failures = 0 if outcome in ("success", "held") else own.get("failures", 0) + 1
        return record, {"at": self._store.clock.time(), "outcome": outcome, "failures": failures, "attempts": attempts}


def _time(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None
