"""Approvals. A request and its answer are events, so both survive a restart. Silence is no."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from duoduo.refusal import Failure, Refusal
from duoduo.store import events
from duoduo.store.events import Event, seq_of
from duoduo.store.journal import marks
from duoduo.store.mailboxes import dedup_key
from duoduo.store.spine import Place
from duoduo.store.store import Store
from duoduo.tool import Ask, Reach

APPLIED = "approval.applied"
Action = Callable[[dict[str, Any]], str]  # Carries out an allowed proposal and reports. A repeat must be harmless.


class Approvals:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.journal.folder / "approvals"
        self._waiting: dict[str, asyncio.Event] = {}
        self.actions: dict[str, Action] = {}
        store.journal.projections.append(self._project)

    def pending(self) -> list[Event]:
        self.settle()
        return [request for request in self._open() if not self.decision(request)]

    def is_granted(self, ask: Ask, reach: Reach) -> bool:
        if not reach.trusted:
            return False
        if ask.needs and {need.lower() for need in ask.needs} <= {name.lower() for name in reach.granted}:
            return True
        return bool(ask.rule) and ask.rule in self._store.config.host()["always"]

    def request(self, reach: Reach, ask: Ask, name: str, call: dict[str, str]) -> Event:
        """Ask about a tool call. Asking again under the same name, as after a restart, gives the same request."""
        return self._ask(reach.session, ask.summary, name, {"rule": ask.rule if reach.trusted else "", "call": call})

    def propose(self, session: str, summary: str, action: str, data: dict[str, Any], name: str = "") -> Event:
        """Ask about a change that no turn waits for. `actions[action]` carries it out once it is allowed."""
        return self._ask(session, summary, name, {"rule": "", "action": action, "data": data})

    async def wait(self, request: Event) -> str:
        """The answer: `allowed`, `denied`, `expired` or `cancelled`."""
        try:
            while not (decision := self.decision(request)):
                try:
                    async with self._store.clock.limit(min(60, self._seconds_left(request))):
                        await self._waiting.setdefault(request.id, asyncio.Event()).wait()
                except TimeoutError:
                    self.settle()
        finally:
            self._waiting.pop(request.id, None)
        return str(decision.payload["answer"])

    def decide(self, approval_id: str, allow: bool, *, always: bool = False, source: str) -> str:
        """The owner's answer. Callers make sure that it comes from the owner, first-hand."""
        request = next((request for request in self.pending() if request.id == approval_id.strip().lower()), None)
        if request is None:
            raise Refusal("unknown_approval", f"Nothing is waiting under {approval_id[:40]!r}; it may have expired.")
        if always and not request.payload["rule"]:
            raise Refusal("sensitive_step", "This step is asked about every time. Allow it once, or deny it.")
        if always:
            self.set_always([*self._store.config.host()["always"], request.payload["rule"]])
        self._answer(request, "allowed" if allow else "denied", source)
        return " ".join(["Allowed." if allow else "Denied.", *self.settle()])

    def set_always(self, rules: list[str]) -> None:
        self._store.config.change(self._store.config.global_path(), {"always": list(dict.fromkeys(rules)) or None})

    def cancel(self, session: str) -> None:
        """Withdraw what a turn was asking, since that turn has ended."""
        for request in self._open():
            if request.session_key == session and "call" in request.payload and not self.decision(request):
                self._answer(request, "cancelled", "daemon")

    def decision(self, request: Event) -> Event | None:
        return self._store.boxes.first_with(dedup_key("decision", request.id))

    def settle(self) -> list[str]:
        """Expire what nobody answered, and carry out allowed proposals, also those that a crash cut short."""
        reports = []
        for request in self._open():
            if self.decision(request):
                try:
                    reports.append(self.actions[request.payload["action"]](request.payload["data"]))
                except (Failure, OSError) as error:
                    reports.append(f"It could not be done: {error}")
                self._store.door.record(request.session_key, APPLIED, {"id": request.id, "text": reports[-1]})
            elif self._seconds_left(request) <= 0:
                self._answer(request, "expired", "daemon")
        return reports

    def _open(self) -> list[Event]:
        return [request for seq in marks(self._folder) if (request := self._store.spine.get(seq))]

    def _ask(self, session: str, summary: str, name: str, details: dict[str, Any]) -> Event:
        keys = [dedup_key(session, f"approval {name} {self._store.door.mask()(summary)}")] if name else []
        if keys and (first := self._store.boxes.first_with(keys[0])):
            return first
        expires = self._store.clock.now() + timedelta(minutes=self._store.settings(session)["approval.minutes"])
        payload = {"text": visible(summary), "expires": expires.isoformat(), "keys": keys, **details}
        return self._store.door.record(session, events.ASKED, payload)

    def _answer(self, request: Event, answer: str, source: str) -> None:
        payload: dict[str, Any] = {"id": request.id, "answer": answer, "keys": [dedup_key("decision", request.id)]}
        payload |= {"applies": True} if answer == "allowed" and "action" in request.payload else {}
        by_owner = answer in ("allowed", "denied")
        self._store.door.record(
            request.session_key, events.DECIDED, payload, origin="owner" if by_owner else "internal", source=source
        )
        if request.id in self._waiting:
            self._waiting[request.id].set()

    def _seconds_left(self, request: Event) -> float:
        return datetime.fromisoformat(request.payload["expires"]).timestamp() - self._store.clock.time()

    def _project(self, event: Event, place: Place) -> None:
        journal = self._store.journal
        if event.type == events.ASKED:
            journal.mark(self._folder / str(event.seq))
        elif event.type in (events.DECIDED, APPLIED):
            seq = str(seq_of(event.payload["id"]))
            journal.unmark(self._store.home.session(event.session_key) / "outbox" / seq)
            if not event.payload.get("applies"):
                journal.unmark(self._folder / seq)


def visible(text: str) -> str:
    """Spell out control and direction characters, which could make a command look like another."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def describe(request: Event) -> dict[str, Any]:
    payload = request.payload
    details = {"summary": request.text, "expires": payload["expires"], "always": payload["rule"] or None}
    kind = payload["call"]["name"] if "call" in payload else payload["action"]
    return {"id": request.id, "session_key": request.session_key, "ts": request.ts, "tool": kind, **details}
