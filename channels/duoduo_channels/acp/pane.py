"""One editor pane: it follows its session, sends prompts, and puts approvals to the owner."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from acp import Client, RequestError, schema

from duoduo.client import DaemonDown
from duoduo.events import Answer, ApprovalDecided, ApprovalRequested, Event, Failed, Notice, Reply
from duoduo.refusal import Failure
from duoduo_channels.acp.display import Display, Update
from duoduo_channels.link import File, Link

RESTART_SECONDS = 15  # How long a pane waits for a daemon that has gone away.
# A prompt may be queued behind other turns, each of which takes a /cancel of its own.
MAX_CANCELS = 5


class Choice(NamedTuple):
    kind: schema.PermissionOptionKind
    label: str
    command: str

    def option(self) -> schema.PermissionOption:
        return schema.PermissionOption(option_id=self.kind, kind=self.kind, name=self.label)


class Question(NamedTuple):
    """An approval that an event asks for: its own, or a routine's that it passes on."""

    approval: str
    rule: str
    holds_turn: bool

    @staticmethod
    def of(event: Event) -> "Question | None":
        match event.body:
            case ApprovalRequested(rule=rule, call=call):
                return Question(event.id, rule, holds_turn=call is not None)
            case Notice(approval=approval, rule=rule) if approval:
                return Question(approval, rule, holds_turn=False)
        return None

    def choices(self) -> list[Choice]:
        allow = f"/allow {self.approval}"
        choices = [Choice("allow_once", "Allow", allow)]
        if self.rule:
            choices.append(Choice("allow_always", f"Always allow: {self.rule}", f"{allow} always"))
        choices.append(Choice("reject_once", "Deny", f"/deny {self.approval}"))
        return choices

    def command_for(self, option_id: str) -> str:
        """An option that was not offered denies."""
        commands: dict[str, str] = {choice.kind: choice.command for choice in self.choices()}
        return commands.get(option_id, commands["reject_once"])


class Pane:
    def __init__(self, link: Link, editor: Client, name: str, workspace: Path) -> None:
        self.session = f"acp:{name}"
        self._link = link
        self._editor = editor
        self._name = name
        self._workspace = workspace
        home = link.host.home
        self._display = Display(workspace, home.files(self.session))
        self._start = {"unread": "1"}
        self._follower: asyncio.Task[None] | None = None
        self._following = False
        self._changed = asyncio.Event()
        self._answers: dict[str, str] = {}  # For each answered message, its error's code if any.
        self._questions: dict[str, asyncio.Task[None]] = {}
        self._prompts = 0
        self._cancelling = False

    async def replay(self, history: Sequence[Event]) -> list[Event]:
        """Show what has been said. Returns the approvals that still wait."""
        for event in history:
            await self.show(self._display.updates(event, replay=True))
            self._start = {"after": event.id}
        delivered = [event.id for event in history if _is_delivered_once_shown(event)]
        if delivered:
            await self._link.delivered(self.session, *delivered)
        return await self._still_waiting(history)

    async def greet(self, waiting: list[Event], commands: list[schema.AvailableCommand]) -> None:
        for event in waiting:
            self._put_question(event)
        with suppress(Failure):  # The next prompt attaches again, and reports why it cannot.
            await self.attach()
        await self.show([schema.AvailableCommandsUpdate(available_commands=commands)])

    async def attach(self) -> None:
        if not self._follower or self._follower.done():
            self._follower = asyncio.create_task(self._follow())
            self._follower.add_done_callback(lambda _: self._changed.set())
        await self._until(lambda: self._following)

    async def prompt(self, text: str, files: Sequence[File]) -> str:
        """Send a message, and wait until the editor has its answer. Returns any error's code."""
        self._prompts += 1
        try:
            sent = await self._send(text, files=files, workspace=str(self._workspace))
            return await self._outcome(sent)
        finally:
            self._prompts -= 1
            self._changed.set()
            if not self._prompts:
                self._cancelling = False

    async def cancel(self) -> None:
        if self._prompts:  # Its message may still be on its way, so the prompt does the cancelling.
            self._cancelling = True
            self._changed.set()
        else:
            await self._press("/cancel")

    async def idle(self) -> None:
        await self._until(lambda: not self._prompts)

    async def release(self) -> None:
        """Stop following. The session, and any turn in it, carry on in the daemon."""
        tasks = list(self._questions.values())
        if self._follower:
            tasks.append(self._follower)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def show(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(session_id=self._name, update=update)

    async def _outcome(self, sent: str) -> str:
        await self._until(lambda: sent in self._answers or self._cancelling)
        for _ in range(MAX_CANCELS):
            if sent not in self._answers:
                await self._press("/cancel")
        await self._until(lambda: sent in self._answers)
        return "cancelled" if self._cancelling else self._answers[sent]

    async def _still_waiting(self, history: Sequence[Event]) -> list[Event]:
        listed = await asyncio.to_thread(self._link.host.call, "approvals list")
        undecided = {approval["id"] for approval in listed}
        waiting = []
        for event in history:
            question = Question.of(event)
            if question and question.approval in undecided:
                waiting.append(event)
        return waiting

    def _put_question(self, event: Event) -> None:
        question = Question.of(event)
        if question and question.approval not in self._questions:
            task = asyncio.create_task(self._ask(question, self._display.question(event)))
            self._questions[question.approval] = task
            task.add_done_callback(lambda _: self._questions.pop(question.approval))

    async def _ask(self, question: Question, shown: schema.ToolCallUpdate) -> None:
        try:
            await self._ask_editor(question, shown)
        except (RequestError, Failure):
            how = f"Answer with `duoduo approvals allow {question.approval}`, or `deny`."
            await self.show([self._display.aside(f"{shown.title} is waiting for approval. {how}")])

    async def _ask_editor(self, question: Question, shown: schema.ToolCallUpdate) -> None:
        options = [choice.option() for choice in question.choices()]
        reply = await self._editor.request_permission(
            session_id=self._name, tool_call=shown, options=options
        )
        if isinstance(reply.outcome, schema.AllowedOutcome):
            await self._press(question.command_for(reply.outcome.option_id))
        elif question.holds_turn:  # An editor dismisses a question only when the turn is cancelled.
            await self.cancel()

    async def _press(self, command: str) -> None:
        sent = await self._send(command, meta={"button": True})
        await self._until(lambda: sent in self._answers)

    async def _send(self, text: str, **fields: Any) -> str:
        name = os.urandom(8).hex()
        await self.attach()
        with suppress(DaemonDown):
            return await self._link.send(self.session, text, id=name, **fields)
        await self._await_daemon()
        return await self._link.send(self.session, text, id=name, **fields)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._follower and self._follower.done():
                raise _why_ended(self._follower)
            self._changed.clear()
            await self._changed.wait()

    async def _follow(self) -> None:
        while True:
            try:
                async with self._link.events(session=self.session, **self._start) as events:
                    self._following = True
                    self._changed.set()
                    async for event in events:
                        await self._handle(event.typed)
            except (DaemonDown, ConnectionResetError):
                self._following = False
            await self._await_daemon()

    async def _await_daemon(self) -> None:
        """Wait for a restart. A daemon that the owner stopped is started by their next prompt."""
        for _ in range(10 * RESTART_SECONDS):
            await asyncio.sleep(0.1)
            if self._link.is_up():
                return
        raise DaemonDown(reached=True)

    async def _handle(self, event: Event) -> None:
        await self.show(self._display.updates(event))
        if event.id:
            self._start = {"after": event.id}
        self._put_question(event)
        if _is_delivered_once_shown(event):
            with suppress(DaemonDown):  # It then stays unread, and a reload shows it in any case.
                await self._link.delivered(self.session, event.id)
        match event.body:
            case ApprovalDecided(id=approval) if approval in self._questions:
                self._questions[approval].cancel()
            case Reply() | Failed() as answer:
                self._note(answer)

    def _note(self, answer: Answer) -> None:
        for message in answer.in_reply_to:
            self._answers[message] = answer.code if isinstance(answer, Failed) else ""
        self._changed.set()


def _is_delivered_once_shown(event: Event) -> bool:
    """A request for approval stays in the outbox until it is decided."""
    return isinstance(event.body, Reply | Failed | Notice)


def _why_ended(follower: asyncio.Task[None]) -> BaseException:
    error = None if follower.cancelled() else follower.exception()
    return error or DaemonDown(reached=True)
