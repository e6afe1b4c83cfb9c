"""The usage ledger and the daily caps. Both follow from the spine, so a restart resets neither."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from duoduo.backends.seam import Usage
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.notify import tell_owner
from duoduo.store import events, files
from duoduo.store.events import Event
from duoduo.store.spine import Place
from duoduo.store.store import Store

MAX_AUTH_FAILURES = 3
Sums = dict[tuple[str, str], dict[str, float]]


class Spending:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.home.var / "usage"
        self._pause = store.home.var / "auth-failures.json"
        self._days: dict[str, tuple[int, Sums]] = {}  # How far each day's file has been read, and its sums.
        store.journal.projections.append(self._project)

    def book(self, session: str, usage: Usage, background: bool) -> None:
        payload = {name: value for name, value in asdict(usage).items() if value is not None}
        self._store.door.record(session, events.USAGE, payload | {"background": background})
        if usage.model or usage.input:
            self.resume()

    def check(self, background: bool) -> None:
        """Refuse a model call that a cap or a pause forbids."""
        settings, day = self._store.config.host(), self._store.clock.today()
        for scope in ("total", "background") if background else ("total",):
            for unit in ("usd", "tokens"):
                key = f"caps.{scope}.{unit}"
                if (limit := settings[key]) != "off" and self.today()[f"{scope}.{unit}"] >= limit:
                    what = "Background work" if scope == "background" else "Model use"
                    cause = f"{what} has reached today's cap ({key}: {limit:,}) and resumes at 00:00 UTC."
                    cause += f" To raise it: `duoduo session config --global set {key}=N`."
                    if background:
                        tell_owner(self._store, cause, once=f"{day} {key} {limit}")
                    raise Refusal("cap_reached", cause)
        if background and (problems := self.problems()):
            raise Refusal("background_paused", problems[0])

    def note_failure(self, failure: Failure, background: bool) -> None:
        if failure.code == "auth_failed" and background:
            count = self._failures() + 1
            files.write_state(self._pause, {"count": count, "keys": self._keys()})
            if count == MAX_AUTH_FAILURES:
                tell_owner(self._store, self.problems()[0])

    def resume(self) -> None:
        self._pause.unlink(missing_ok=True)

    def problems(self) -> list[str]:
        paused = "Background work is paused: the model's key was refused three times. It resumes when the key changes"
        return [f"{paused} or a conversation gets through."] if self._failures() >= MAX_AUTH_FAILURES else []

    def today(self) -> dict[str, float]:
        """Today's `total.usd`, `total.tokens`, `background.usd` and `background.tokens`."""
        parts = {"total.usd": "cost", "total.tokens": "tokens", "background.usd": "background_usd"}
        parts["background.tokens"] = "background_tokens"
        sums = self.sums(self._store.clock.today()).values()
        return {name: sum(each.get(part, 0) for each in sums) for name, part in parts.items()}

    def sums(self, day: str) -> Sums:
        """One day's calls by session and served model. Each row of the ledger is read once."""
        read, sums = self._days.get(day, (0, {}))
        with suppress(FileNotFoundError), (self._folder / day).open("rb") as file:
            file.seek(read)
            for row in (row for row in file if row.endswith(b"\n")):
                read += len(row)
                call = json.loads(row.partition(b" ")[2])
                total = sums.setdefault((call["session"], call.get("model", "not reported")), {})
                total |= {part: total.get(part, 0) + amount for part, amount in _amounts(call).items()}
            self._days[day] = read, sums
        return sums

    def _failures(self) -> int:
        state = files.read_state(self._pause)
        return int(state["count"]) if state and state["keys"] == self._keys() else 0

    def _keys(self) -> str:
        return hashlib.sha256(repr(sorted(self._store.environment.secrets())).encode()).hexdigest()[:8]

    def _project(self, event: Event, place: Place) -> None:
        if event.type == events.USAGE:
            row = json.dumps({"session": event.session_key, **event.payload})
            self._store.journal.add_row(self._folder / event.ts[:10], event.seq, row)


def _amounts(call: dict[str, Any]) -> dict[str, float]:
    tokens, background = sum(call.get(part, 0) for part in ("input", "output", "estimate")), call["background"]
    counted = {"calls": 1, "unpriced": int("cost" not in call), "tokens": tokens}
    counted |= {"background_tokens": tokens * background, "background_usd": call.get("cost", 0) * background}
    return counted | {part: call[part] for part in ("input", "cached", "output", "cost") if part in call}


def summed(usages: Sequence[Usage]) -> dict[str, Any]:
    """One turn's usage. A part that no call reported is left out."""
    total: dict[str, Any] = {}
    for usage in usages:
        for name in ("input", "output", "cached", "cost"):
            if (value := getattr(usage, name)) is not None:
                total[name] = total.get(name, 0) + value
        total |= {name: value for name in ("model", "window") if (value := getattr(usage, name))}
        if usage.input is not None:
            total["context"] = usage.input + (usage.output or 0)
    return total


def footer(usage: dict[str, Any]) -> str:
    def short(count: int) -> str:
        return f"{count / 1000:.1f}k".replace(".0k", "k") if count >= 1000 else str(count)

    parts = []
    if "input" in usage:
        cached = f" ({usage['cached'] / usage['input']:.0%} cached)" if usage.get("cached") and usage["input"] else ""
        parts.append(f"{short(usage['input'])} in{cached}")
    if "output" in usage:
        parts.append(f"{short(usage['output'])} out")
    if "context" in usage:
        parts.append(f"context {short(usage['context'])}" + (f"/{short(usage['window'])}" if "window" in usage else ""))
    if "model" in usage:
        parts.append(usage["model"])
    if "cost" in usage:
        parts.append(f"${usage['cost']:.4f}")
    return " · ".join(parts)
