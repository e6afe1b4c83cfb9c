"""From inbox to answer. A session has a worker while it has messages, and no flag says "busy"."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import structs

from duoduo.backends.backend import Outage
from duoduo.backends.history import History
from duoduo.events import (
    Answer,
    Cleared,
    Event,
    Failed,
    Input,
    Message,
    Reply,
    Retrying,
    ToolResult,
    is_a,
)
from duoduo.refusal import Failure, from_os_error
from duoduo.sessions import audience, outages
from duoduo.sessions.history_cache import HistoryCache
from duoduo.sessions.intake import Intake
from duoduo.sessions.outages import OutageWait
from duoduo.sessions.permissions import is_background, is_trusted
from duoduo.sessions.turn import Runner, Turn
from duoduo.sessions.turn_builder import TurnBuilder
from duoduo.sessions.work import Work, cancelled, failed, with_streamed, with_usage
from duoduo.store import keys
from duoduo.store.prompts import prompt

log = logging.getLogger(__name__)

# Waiting messages are taken together up to this size. The rest get the next turn.
MAX_BATCH_CHARS = 8000
RETRY_SECONDS = 5


class Conversations:
    """`on_message` runs as each message arrives, and again after a restart if it still waits."""

    def __init__(
        self,
        runner: Runner,
        builder: TurnBuilder,
        run_command: Callable[[Event[Message]], Awaitable[str]],
        on_message: Callable[[Event[Message]], Awaitable[None]],
    ) -> None:
        self.runner = runner
        self.builder = builder
        self.store = runner.store
        self.working: dict[str, Work] = {}
        self._run_command = run_command
        self._intake = Intake(on_message)
        self._held: set[str] = set()
        self._workers: dict[str, asyncio.Task[None]] = {}
        self.histories = HistoryCache(builder.memory_pages)

    def start(self) -> None:
        self.store.door.listeners.append(self._on_event)
        self.rescan()

    def rescan(self) -> None:
        """Pick up whatever is in any inbox, as after a restart."""
        for key in self.store.mailboxes.sessions_with("inbox"):
            for message in self.store.mailboxes.inbox(key):
                self._on_event(message)

    @contextmanager
    def held(self, keys: Collection[str]) -> Iterator[None]:
        """No turn begins in these conversations until the block has ended."""
        self._held.update(keys)
        try:
            yield
        finally:
            self._held.difference_update(keys)
            self.rescan()

    async def stop(self) -> None:
        """Cut every turn. Their messages stay in the inbox for the next start."""
        if self._on_event in self.store.door.listeners:
            self.store.door.listeners.remove(self._on_event)
        tasks: list[asyncio.Task[Any]] = [work.task for work in self.working.values()]
        tasks += [*self._workers.values(), *self._intake.attempts()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(Failure):
            self.runner.spending.store_held()

    async def idle(self, key: str) -> None:
        while key in self._workers:
            await asyncio.wait([self._workers[key]])

    async def cancel(self, key: str) -> bool:
        work = self.working.get(key)
        if work is None:
            return False
        work.task.cancel()
        await work.answered.wait()
        return True

    def _history(self, key: str) -> History:
        work = self.working.get(key)
        return work.turn.history if work and work.turn else self.histories.get(key)

    async def turn_for(self, message: Event[Message], work: Work | None = None) -> Turn:
        def join(turn: Turn) -> Event[Input] | None:
            return self._join(turn, work) if work else None

        history = self._history(message.session_key)
        setup = await self.builder.prepare(history, message)
        turn = Turn(self.runner, setup, history, join)
        if work:
            turn.has_narrowed = functools.partial(self._has_narrowed, work)
        return turn

    def stop_narrowed(self) -> None:
        """Stop each turn that began with more than its conversation may know now."""
        for work in self.working.values():
            if self._has_narrowed(work):
                work.task.cancel()

    def _has_narrowed(self, work: Work) -> bool:
        return audience.access(self.store, work.reader) < work.access

    def _on_event(self, event: Event) -> None:
        if is_a(event, Cleared):
            self.histories.drop(event.session_key)
        if not is_a(event, Message):
            return
        if event.body.shared and audience.has_narrowed(self.store, event.session_key):
            self.stop_narrowed()
            self._spawn(event.session_key, functools.partial(self._work, event.session_key))
        if event.body.passive:
            return
        self._intake.begin(event)
        if event.body.urgent:
            self._spawn(f"urgent {event.id}", functools.partial(self._answer_now, event))
        else:
            self._spawn(event.session_key, functools.partial(self._work, event.session_key))
            work = self.working.get(event.session_key)
            if work and work.outage:
                work.outage.wake()

    def _spawn(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception:  # Its messages stay in the inbox, where the next rescan finds them.
                log.exception("The worker for %s failed", name)
            finally:
                del self._workers[name]

        if name not in self._workers:
            self._workers[name] = asyncio.create_task(run())

    def _is_waiting(self, message: Event[Message]) -> bool:
        return self.store.mailboxes.holds(message.session_key, "inbox", message.seq)

    def _queue(self, key: str) -> list[Event[Message]]:
        return [message for message in self.store.mailboxes.inbox(key) if not message.body.urgent]

    def _next_queue(self, key: str) -> list[Event[Message]]:
        """Between turns, a narrower audience takes effect."""
        if audience.has_narrowed(self.store, key):
            audience.start_afresh(self.store, key)
        return self._queue(key)

    async def _work(self, key: str) -> None:
        while key not in self._held and (queue := self._next_queue(key)):
            work = Work([queue[0]], self.store.clock.time())
            work.task = asyncio.create_task(self._attempt(work))
            self.working[key] = work
            try:
                await asyncio.wait([work.task])
                answer = cancelled(work) if work.task.cancelled() else work.task.result()
                if self._has_narrowed(work):
                    work.turn = None  # Not even the part that was streamed is kept.
                    answer = failed(audience.Narrowed())
                await self._finish(work, answer)
            finally:
                del self.working[key]
                work.answered.set()

    async def _answer_now(self, message: Event[Message]) -> None:
        work = Work([message], self.store.clock.time())
        await self._finish(work, await self._attempt(work))

    async def _attempt(self, work: Work) -> Answer:
        """On a full disk, wait for room and go on as after a restart."""
        while True:
            try:
                return await self._answer(work)
            except Failure as failure:
                if failure.code != "storage_failed":
                    return failed(failure)
                await self._wait_for_room(work.messages[0].session_key, failure)
            if work.turn:
                work.earlier_usages += work.turn.usages
            work.turn = None
            self.histories.drop(work.messages[0].session_key)

    async def _answer(self, work: Work) -> Answer:
        first = work.messages[0]
        try:
            self.store.projections.catch_up()
            self.runner.spending.store_held()
            await self.builder.memory_pages.load()
            await self._intake.finish(first)
            async with self.store.git.commits_awaited():
                if first.body.command:
                    return Reply(await self._run_command(first), in_reply_to=())
                return await self._converse(work)
        except Failure:
            raise
        except OSError as error:
            raise from_os_error(error) from None
        except Exception as error:
            log.exception("A turn in %s failed", first.session_key)
            cause = f"{error!r}. `duoduo daemon logs` has the details."
            raise Failure("internal_error", cause) from None

    async def _wait_for_room(self, key: str, failure: Failure) -> None:
        log.error("%s waits for the disk: %s", key, failure.message)
        now = self.store.clock.now().isoformat(timespec="milliseconds")
        waiting = Retrying("Waiting for disk space. Nothing is lost.")
        self.store.door.announce(Event(key, waiting, ts=now))
        await self.store.clock.sleep(RETRY_SECONDS)

    async def _converse(self, work: Work) -> Reply:
        while True:
            turn = await self._begin_turn(work)
            try:
                reply = await turn.run_to_reply(turn.setup.settings[keys.TURN_SECONDS])
            except Outage as outage:
                await self._wait_out(work, turn, outage)
                continue
            if not turn.history.compaction and all(
                is_a(each, Input) for each in turn.history.live()
            ):
                return reply  # No tool has run.
            results = self.store.timeline.open_turn(turn.session, ToolResult)
            attached = tuple(filter(None, [result.body.facts.attachment for result in results]))
            silent = reply.silent and not attached
            return structs.replace(reply, attachments=attached, silent=silent)

    async def _begin_turn(self, work: Work) -> Turn:
        """Each try after an outage is set up afresh, so that a changed setting applies."""
        first = work.messages[0]
        history = self._history(first.session_key)
        was_restarted = bool(history.live()) and work.turn is None
        work.messages = list(filter(self._is_waiting, history.live_messages())) or work.messages
        work.access = max(work.access, audience.note_access(self.store, work.reader))
        for message in self._queue(first.session_key):
            await self._intake.finish(message)
        turn = await self.turn_for(first, work)
        if work.turn:
            work.earlier_usages += work.turn.usages
            turn.waiting = work.turn.waiting
        work.turn = turn
        note = ""
        if was_restarted:
            note = prompt(self.store.home, "restart", steps=await turn.resume())
        self._join(turn, work, note)
        if work.outage:
            turn.retries = 0
        elif not all(message.body.no_wait for message in work.messages):
            turn.retries = outages.FIRST_RETRIES
        return turn

    async def _wait_out(self, work: Work, turn: Turn, outage: Outage) -> None:
        """Returns when the turn should be tried again, and raises if it should not."""
        self.runner.spending.store_held()
        outages.withdraw(turn, [message for message in work.messages if message.body.no_wait])
        if all(message.body.no_wait for message in work.messages):
            raise outage
        work.outage = work.outage or OutageWait(self.store)
        work.outage.check_time(outage)
        if not await self._thin_queue(work, outage):
            work.outage.tell(turn, self._queue(turn.session)[-1], outage)
            await work.outage.pause(turn, outage)

    async def _thin_queue(self, work: Work, outage: Outage) -> bool:
        """Answer what need not or cannot wait. Returns whether a setting may have changed."""
        changed_setting = False
        for message in self._queue(work.messages[0].session_key):
            if message.body.command in outages.COMMANDS_THAT_PASS:
                await self._answer_now(message)
                changed_setting = True
            elif message.body.no_wait:
                work.messages = [each for each in work.messages if each != message]
                refusal = structs.replace(failed(outage), withdrawn=True)
                await self._finish(Work([message], work.started), refusal)
        return changed_setting

    def _join(self, turn: Turn, work: Work, note: str = "") -> Event[Input] | None:
        """Show the model the waiting messages that can share this turn."""
        fresh = self._joinable(turn, work)
        if not fresh and not note:
            return None

        notes = self.builder.notes(turn.setup, turn.history, fresh)
        if note:
            notes.texts.insert(0, note)
        shown = turn.show(fresh, notes)
        work.messages += [message for message in fresh if message not in work.messages]
        return shown

    def _joinable(self, turn: Turn, work: Work) -> list[Event[Message]]:
        """The messages at the head of the queue that have the same permissions as the turn."""
        shown = {message.id for message in turn.history.live_messages()}
        joinable = []
        size = 0
        for message in self._queue(turn.session):
            if message.id in shown:
                continue
            if message.body.command or is_trusted(message) != turn.setup.permissions.trusted:
                break
            if message not in work.messages and not self._intake.is_done(message):
                break
            # A person's message must not be turned away by a cap that applies to background work.
            if turn.setup.background and not is_background(message):
                break
            size += len(message.body.text)
            if size > MAX_BATCH_CHARS and message != work.messages[0]:
                break
            joinable.append(message)
        return joinable

    async def _finish(self, work: Work, answer: Answer) -> None:
        first = work.messages[0]
        key = first.session_key
        answered = tuple(message.id for message in work.messages)
        answer = structs.replace(answer, in_reply_to=answered, command=first.body.command)
        if work.turn:
            answer = with_usage(answer, [*work.earlier_usages, *work.turn.usages])
            answer = with_streamed(answer, work.turn)
        event = await self._store_answer(key, answer)
        if work.turn and self.histories.holds(key, work.turn.history):
            work.turn.history.add(event)
        elif not first.body.urgent:
            self.histories.drop(key)
        # On a full disk the inbox is behind the spine, and would offer the message again.
        while self.store.mailboxes.holds(key, "inbox", first.seq):
            await self.store.clock.sleep(RETRY_SECONDS)
            with suppress(OSError):
                self.store.projections.catch_up()

    async def _store_answer(self, key: str, answer: Answer) -> Event:
        """On a full disk, hold the answer rather than pay for another."""
        while True:
            try:
                return self._record_answer(key, answer)
            except OSError as error:
                await self._wait_for_room(key, from_os_error(error))
            except Failure as failure:
                await self._wait_for_room(key, failure)

    def _record_answer(self, key: str, answer: Answer) -> Event:
        self.store.projections.catch_up()
        if answer.command is None:
            self.runner.approvals.cancel(key)
        if isinstance(answer, Failed):
            answer = audience.for_its_readers(self.store, key, answer)
        return self.runner.spending.store_with(Event(key, answer))
