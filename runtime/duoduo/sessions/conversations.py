"""From inbox to answer. Each session has a worker of its own while it has messages, and no flag says "busy"."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from duoduo.backends import history as histories
from duoduo.backends.history import History
from duoduo.refusal import Failure
from duoduo.sessions import spending
from duoduo.sessions.stage import Stage, is_background, is_trusted
from duoduo.sessions.turn import Runner, Turn
from duoduo.store import events
from duoduo.store.events import Event
from duoduo.store.prompts import prompt

log = logging.getLogger(__name__)
CACHED_HISTORIES = 16
MAX_BATCH_CHARS = 8000  # Waiting messages are taken together up to this size; the rest get the next turn.
RETRY_SECONDS = 5
Answer = tuple[str, dict[str, Any]]


@dataclass
class Work:
    """What a session is doing now."""

    messages: list[Event]  # Everything that the answer will cover.
    started: float
    task: asyncio.Task[Answer] = field(init=False)
    turn: Turn | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Conversations:
    def __init__(self, runner: Runner, stage: Stage) -> None:
        self.runner = runner
        self.stage = stage
        self.store = runner.store
        self.working: dict[str, Work] = {}
        self.command: Callable[[Event], Awaitable[str]]  # Set by the wiring.
        self.on_message: list[Callable[[Event], None]] = []  # Each runs before the answer, and again after a restart.
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._histories: OrderedDict[str, History] = OrderedDict()

    def start(self) -> None:
        self.store.door.listeners.append(self._on_event)
        self.rescan()

    def rescan(self) -> None:
        """Pick up whatever is in any inbox, as after a restart."""
        waiting = {path.parent.parent for path in self.store.home.var.glob("sessions/*/inbox/*")}
        for session in self.store.roster.all() if waiting else ():
            if self.store.home.session(session.key) in waiting:
                for message in self.store.boxes.inbox(session.key):
                    self._on_event(message)

    async def stop(self) -> None:
        """Cut every turn. Their messages stay in the inbox for the next start."""
        if self._on_event in self.store.door.listeners:
            self.store.door.listeners.remove(self._on_event)
        tasks: list[asyncio.Task[Any]] = [*self._workers.values(), *(work.task for work in self.working.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def idle(self, key: str) -> None:
        while worker := self._workers.get(key):
            await asyncio.wait([worker])

    async def cancel(self, key: str) -> bool:
        if work := self.working.get(key):
            work.task.cancel()
            await work.answered.wait()
        return work is not None

    def history(self, key: str) -> History:
        if (work := self.working.get(key)) and work.turn:
            return work.turn.history
        if key not in self._histories:
            stored = self.store.boxes.backwards(key, *histories.READ)
            self._histories[key] = histories.rebuild(stored, self.store.spine.find)
        self._histories.move_to_end(key)
        while len(self._histories) > CACHED_HISTORIES:
            self._histories.popitem(last=False)
        return self._histories[key]

    def forget_history(self, key: str | None = None) -> None:
        for cached in [key] if key else list(self._histories):
            self._histories.pop(cached, None)

    async def turn_for(self, message: Event, work: Work | None = None) -> Turn:
        history = self.history(message.session_key)
        setup = await self.stage.prepare(message.session_key, history, message)
        return Turn(self.runner, setup, history, lambda turn: self._join(turn, work, []) if work else None)

    def _on_event(self, event: Event) -> None:
        if event.type == events.MESSAGE and not event.payload.get("passive"):
            for hook in self.on_message:
                asyncio.get_running_loop().call_soon(hook, event)
            if event.payload.get("urgent"):
                self._spawn(f"urgent {event.id}", lambda: self._answer_now(event))
            else:
                self._spawn(event.session_key, lambda: self._work(event.session_key))

    def _spawn(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception:  # Its messages are still in the inbox, where the next rescan finds them.
                log.exception("The worker for %s failed", name)
            finally:
                del self._workers[name]

        if name not in self._workers:
            self._workers[name] = asyncio.create_task(run())

    def _queue(self, key: str) -> list[Event]:
        return [message for message in self.store.boxes.inbox(key) if not message.payload.get("urgent")]

    async def _work(self, key: str) -> None:
        while queue := self._queue(key):
            work = self.working[key] = Work([queue[0]], self.store.clock.time())
            work.task = asyncio.create_task(self._attempt(work))
            try:
                await asyncio.wait([work.task])
                cancelled = Failure("cancelled", "The user cancelled this turn.")
                kind, payload = _error(cancelled) if work.task.cancelled() else work.task.result()
                await self._finish(work, kind, payload)
            finally:
                del self.working[key]
                work.answered.set()

    async def _answer_now(self, message: Event) -> None:
        work = Work([message], self.store.clock.time())
        await self._finish(work, *await self._attempt(work))

    async def _attempt(self, work: Work) -> Answer:
        try:
            if work.messages[0].payload.get("command"):
                return events.RESULT, {"text": await self.command(work.messages[0])}
            return await self._converse(work)
        except Failure as failure:
            return _error(failure)
        except Exception as error:
            log.exception("A turn in %s failed", work.messages[0].session_key)
            return _error(Failure("internal_error", f"{error!r}. `duoduo daemon logs` has the details."))

    async def _converse(self, work: Work) -> Answer:
        first = work.messages[0]
        history = self.history(first.session_key)
        cut = history.live()
        work.messages = [m for shown in cut if shown.type == events.INPUT for m in history.said(shown)] or work.messages
        turn = work.turn = await self.turn_for(first, work)
        notes = [prompt(self.store.home, "restart", steps=await self._resume(turn, cut))] if cut else []
        self._join(turn, work, notes)
        reply = await turn.run(turn.setup.settings["turn.seconds"])
        attached = [event.payload["attachment"] for event in history.live() if "attachment" in event.payload]
        details = {"attachments": attached, "silent": reply.silent and not attached, **reply.details}
        return events.RESULT, {"text": reply.text} | {name: value for name, value in details.items() if value}

    async def _resume(self, turn: Turn, cut: list[Event]) -> str:
        """Go on with a call that was waiting for approval. A call that had started is reported, never repeated."""
        started = {event.payload["call_id"]: event for event in cut if event.type == events.TOOL_USE}
        finished = {event.payload["call_id"] for event in cut if event.type == events.TOOL_RESULT}
        report = [
            f"{use.payload['name']} was running; its outcome is unknown."
            for n, use in started.items()
            if n not in finished
        ]
        waiting = {
            event.payload["call"]["call_id"]: event.payload["call"] for event in cut if event.type == events.ASKED
        }
        for call in (call for call_id, call in waiting.items() if call_id not in started):
            outcome = await turn.call(**call)
            report.append(f"{call['name']} was waiting for approval and has now returned: {outcome.text[:500]}")
        return " ".join(report)

    def _join(self, turn: Turn, work: Work, notes: list[str]) -> Event | None:
        """Show the model the waiting messages that can share this turn: those in a row with the same reach."""
        shown = {
            name for event in turn.history.live() if event.type == events.INPUT for name in event.payload["messages"]
        }
        trusted, size = turn.setup.reach.trusted, 0

        def fits(message: Event) -> bool:
            nonlocal size
            size += len(message.text)
            # A person's message must not be turned away by a cap that applies to background work.
            capped = turn.setup.background and not is_background(message)
            alike = not message.payload.get("command") and is_trusted(message) == trusted and not capped
            return alike and (size <= MAX_BATCH_CHARS or message == work.messages[0])

        fresh = list(takewhile(fits, (message for message in self._queue(turn.session) if message.id not in shown)))
        if not fresh and not notes:
            return None
        beside, details = self.stage.notes(turn.setup, turn.history, fresh)
        event = turn.show(fresh, "\n\n".join(notes + beside), **details)
        work.messages += [message for message in fresh if message not in work.messages]
        return event

    async def _finish(self, work: Work, kind: str, payload: dict[str, Any]) -> None:
        first = work.messages[0]
        payload |= {"in_reply_to": [message.id for message in work.messages]}
        if first.payload.get("command"):
            payload["command"] = first.payload["command"]
        if work.turn and (usage := spending.summed(work.turn.usages)):
            payload |= {"usage": usage, "footer": spending.footer(usage)}
        while True:  # On a full disk, hold the answer rather than pay for another.
            try:
                self.store.journal.catch_up()
                if "command" not in payload:
                    self.runner.approvals.cancel(first.session_key)
                event = self.store.door.record(first.session_key, kind, payload)
                break
            except (Failure, OSError) as error:
                log.error("Cannot store the answer to %s yet: %s", first.id, error)
                await self.store.clock.sleep(RETRY_SECONDS)
        if work.turn and self._histories.get(first.session_key) is work.turn.history:
            work.turn.history.add(event)
        elif not first.payload.get("urgent"):
            self.forget_history(first.session_key)
        while self.store.boxes.holds(first.session_key, "inbox", first.seq):  # The inbox is behind the spine.
            await self.store.clock.sleep(RETRY_SECONDS)
            self.store.journal.catch_up()


def _error(failure: Failure) -> Answer:
    return events.ERROR, {"text": failure.message, "code": failure.code, "refused": failure.exit_status == 2}
