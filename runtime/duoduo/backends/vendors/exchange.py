"""One request to a running child, followed to its end: text, tool calls, follow-ups and usage."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import structs

from duoduo.backends import inputs, prices, request
from duoduo.backends.backend import NO_REPLY, Account, Outage, TurnInProgress, Usage
from duoduo.backends.request import ModelLimits
from duoduo.backends.vendors.agent import (
    Agent,
    CallEnded,
    CallRetried,
    TextFinished,
    TextStreamed,
    ToolRequested,
    TurnEnded,
    Update,
)
from duoduo.clock import Clock
from duoduo.events import Reply, Step, StepCall
from duoduo.refusal import Failure
from duoduo.tool import Outcome

# A model may think this long before its first word. Time spent in our tools does not count.
QUIET_SECONDS = 600


@dataclass
class Exchange:
    agent: Agent
    turn: TurnInProgress
    clock: Clock
    limits: ModelLimits
    size: int  # About how many tokens the child holds, for a call that reports none.
    streams: bool
    on_accepted: Callable[[], None]  # Called whenever the model has answered a request.
    _texts: list[str] = field(default_factory=list)
    _streamed_chars: int = 0  # Of the model call that is under way.
    # Tool calls that the model made and we have not run. It is below zero while a tool call has
    # come before the end of its model call.
    _calls_to_run: int = 0
    _ended_calls: int = 0  # Model calls.
    _recorded_call: int = -1  # The last of them that is on the spine as a step.
    _tool_ends_turn: bool = False
    _unanswered: list[tuple[ToolRequested, Outcome]] = field(default_factory=list)

    async def follow(self) -> Reply:
        try:
            return await self._follow()
        except BaseException:
            # A call that was cut off reports no usage, but it was paid for.
            if self._streamed_chars or self._calls_to_run < 0:
                self.turn.record_usage(self._estimate())
            raise

    async def _follow(self) -> Reply:
        while True:
            async with self.clock.limit(QUIET_SECONDS):
                updates = await self.agent.read(await self.agent.child.receive())
            for update in updates:
                if isinstance(update, TurnEnded):
                    return self._reply()
                await self._take(update)
            # A tool that ends the turn saves the next model call, once its whole batch has run.
            if self._tool_ends_turn and self._calls_to_run == 0:
                return NO_REPLY
            if self._calls_to_run > 0 or not self._tool_ends_turn:
                self._answer_tools()

    async def _take(self, update: Update) -> None:
        match update:
            case TextStreamed(text):
                self._streamed_chars += len(text)
                if self.streams:
                    self.turn.delta(text)
            case TextFinished(text):
                self._texts.append(text)
            case CallRetried(cause):
                failed = f"{self.agent.program.name}'s model call failed: {cause[:200]}"
                self.turn.retrying(Outage("model_unavailable", failed), "shortly")
            case CallEnded():
                await self._end_call(update)
            case ToolRequested():
                await self._run_tool(update)

    def _reply(self) -> Reply:
        if self._tool_ends_turn:
            return NO_REPLY
        return Reply(self._take_text(), in_reply_to=())

    def _answer_tools(self) -> None:
        for requested, outcome in self._unanswered:
            requested.answer(structs.replace(outcome, text=outcome.text or "(no output)"))
        self._unanswered.clear()

    async def _end_call(self, ended: CallEnded) -> None:
        self.on_accepted()
        # A server that sends no counts is reported with zeros.
        counted = [usage for usage in ended.usages if usage.input or usage.output]
        window = self.agent.launch.owners.profile.window or self.agent.window
        subscription = self.turn.setup.model.account == Account.SIGN_IN
        usages = [
            structs.replace(usage, window=window, subscription=subscription)
            for usage in counted or [self._estimate()]
        ]
        # The program dealt with a call itself, and went on without asking us.
        went_on_alone = self._calls_to_run > 0
        self._calls_to_run = min(self._calls_to_run, 0) + ended.tool_calls
        self._streamed_chars = 0
        self._ended_calls += 1
        await prices.record_priced(usages, "", self.turn.record_usage)
        if went_on_alone and ended.tool_calls:
            self.turn.step()

    async def _run_tool(self, requested: ToolRequested) -> None:
        arguments = json.dumps(requested.arguments, ensure_ascii=False)
        call = StepCall(f"call{os.urandom(8).hex()}", requested.name, arguments)
        is_early = self.agent.tool_calls > 0  # The model call that made it has not ended yet.
        self._record_step(call, is_early)
        outcome = await self.turn.call(call.id, call.name, call.arguments)
        if not self.agent.child.alive:
            cause = f"{self.agent.program.name} ended while {requested.name} ran. Ask again."
            raise Failure("runtime_crashed", cause)
        if self._calls_to_run > 0 or is_early:
            self._calls_to_run -= 1
        if outcome.ends_turn:
            self._tool_ends_turn = True
        self._unanswered.append((requested, outcome))
        if not self._tool_ends_turn and self._calls_to_run <= 0:
            self.turn.step()
            await self._pass_on_follow_ups()

    def _record_step(self, call: StepCall, is_early: bool) -> None:
        model_call = self._ended_calls + 1 if is_early else self._ended_calls
        if model_call != self._recorded_call:
            self._recorded_call = model_call
            self.turn.record(Step(self._take_text(), (call,), self.limits.model))

    async def _pass_on_follow_ups(self) -> None:
        turn = self.turn
        shown = turn.join()
        if shown:
            await inputs.prepare(turn, [shown])
            async with self.clock.limit(QUIET_SECONDS):
                await self.agent.steer(request.user(turn.history, shown, turn.files, self.limits))

    def _take_text(self) -> str:
        texts = [text.strip() for text in self._texts]
        self._texts.clear()
        return "\n\n".join(filter(None, texts))

    def _estimate(self) -> Usage:
        return Usage(estimate=self.size + self._streamed_chars // 3)
