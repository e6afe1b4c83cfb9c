"""The loop: send the history, run the tools that the model calls, and repeat until it answers."""

import functools
import json
import os
import re

from duoduo.backends import compaction
from duoduo.backends.backend import NO_REPLY, Model, Outage, TurnInProgress
from duoduo.backends.builtin import catalogue, proofs, servers
from duoduo.backends.builtin.catalogue import STARTER, STARTER_LIMITS, LocalModel
from duoduo.backends.builtin.discovery import Discovery, Listed
from duoduo.backends.builtin.embedded import Embedded
from duoduo.backends.builtin.fallbacks import Fallbacks
from duoduo.backends.builtin.knowledge import Knowledge, dialect_of
from duoduo.backends.builtin.model_calls import Connections, ModelCalls
from duoduo.backends.builtin.provider import Completion, Endpoint, Finish, StreamedCall
from duoduo.backends.builtin.servers import Server
from duoduo.backends.builtin.wire import Wire
from duoduo.backends.complaints import Reason
from duoduo.events import Reply, Step, StepCall
from duoduo.memory import words
from duoduo.model_message import ModelMessage, from_assistant, from_user
from duoduo.refusal import Failure
from duoduo.store import keys
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.store.store import Store

_MARKS = {
    Finish.LENGTH: "[The reply reached the model's length limit.]",
    Finish.FILTERED: "[The reply was cut off here by the service's content filter.]",
}


class Builtin:
    def __init__(self, store: Store) -> None:
        self._store = store
        wire = Wire(store)
        self._connections = Connections(store, wire, Embedded(store), Knowledge(wire, store.clock))
        self._slow: dict[str, float] = {}

    async def describe(self, settings: Settings) -> Model:
        return servers.select(self._store, settings).model

    async def prepare(self, settings: Settings) -> Model:
        server = servers.select(self._store, settings)
        if isinstance(server.place, Endpoint):
            return server.model
        await self.try_local(server.place)
        return await self.describe(settings)

    async def try_local(self, entry: LocalModel) -> bool:
        """Whether a local model can call a tool. Only its first use takes a model call."""
        connections = self._connections
        return await proofs.calls_tools(self._store, connections.wire, connections.embedded, entry)

    async def choices(self, settings: Settings) -> list[str]:
        server = servers.select(self._store, settings)
        if not isinstance(server.place, Endpoint):
            return catalogue.downloaded(self._store.home)
        return [each.name for each in await self._listed(server, server.place)]

    async def window(self, settings: Settings) -> int:
        known = await self._connections.knowledge.of(servers.select(self._store, settings))
        return known.limits.window

    async def run(self, turn: TurnInProgress) -> Reply:
        server = servers.select(self._store, turn.setup.settings)
        if isinstance(server.place, LocalModel):
            self._say_limits(turn, server, server.place)
            # The starter would answer that it cannot remember anything.
            if not server.model.capable and self._only_remembering(turn):
                return Reply("Noted.", in_reply_to=())
        models = Fallbacks(self._connections, turn, server, self._slow)
        while True:
            answer = await self._usable_answer(turn, models)
            if not answer.calls:
                return _reply(answer, models.serving)
            if await _run_calls(turn, answer, models.serving):
                return NO_REPLY
            turn.join()

    async def compact(self, turn: TurnInProgress) -> str:
        server = servers.select(self._store, turn.setup.settings)
        models = Fallbacks(self._connections, turn, server, self._slow)
        try:
            return await models.run(ModelCalls.compact)
        except Outage as outage:
            raise compaction.not_compacted(outage) from None

    async def close(self) -> None:
        await self._connections.embedded.unload()
        await self._connections.wire.close()

    async def _listed(self, server: Server, endpoint: Endpoint) -> list[Listed]:
        wire = self._connections.wire
        discovery = Discovery(wire, endpoint, dialect_of(server))
        listed = await discovery.models()
        refusal = discovery.refusal
        if refusal and refusal.complaint.reason != Reason.UNKNOWN:
            raise wire.named(endpoint, refusal.complaint)
        return listed

    async def _usable_answer(self, turn: TurnInProgress, models: Fallbacks) -> Completion:
        """Output that is neither a call nor an answer gets one more chance."""
        answer = await _ask(turn, models, ())
        fault = _fault(answer, turn)
        if not fault:
            return answer
        retry = prompt(self._store.home, "retry", fault=fault)
        correction = (from_assistant(answer.text.strip() or "…"), from_user(retry))
        answer = await _ask(turn, models, correction)
        fault = _fault(answer, turn)
        if fault:
            cause = f"The model twice {fault}. Try again, or choose another with /model."
            raise Failure("bad_model_output", cause)
        return answer

    def _say_limits(self, turn: TurnInProgress, server: Server, entry: LocalModel) -> None:
        settings = turn.setup.settings
        if entry.name == STARTER and not settings[keys.LOCAL_MODEL]:
            self._store.door.notice(turn.setup.permissions.session, STARTER_LIMITS, once="starter")
        elif entry.capable and not server.model.capable and settings[keys.CAPABLE] is None:
            text = f"{entry.label} called no tool when it was tried, so it is given none."
            turn.notice(f"{text} For another model, run `duoduo model connect`.", once=text)

    def _only_remembering(self, turn: TurnInProgress) -> bool:
        said = turn.history.live_messages()
        return bool(said) and all(
            self._store.mailboxes.saved_report(message) and len(words.sentences(message.text)) == 1
            for message in said
        )


async def _ask(
    turn: TurnInProgress, models: Fallbacks, correction: tuple[ModelMessage, ...]
) -> Completion:
    turn.step()
    answer = await models.run(functools.partial(ModelCalls.ask, correction=correction))
    answer.text = _whole_characters(answer.text)
    if answer.finish == Finish.FILTERED:
        answer.calls = []
    return answer


async def _run_calls(turn: TurnInProgress, answer: Completion, model: str) -> bool:
    """Returns whether one of the tools has ended the turn."""
    calls = _with_ids(answer.calls, turn)
    turn.record(Step(answer.text, calls, model, answer.reasoning, tuple(answer.opaque)))
    outcomes = [await turn.call(call.id, call.name, call.arguments) for call in calls]
    return any(outcome.ends_turn for outcome in outcomes)


def _reply(answer: Completion, model: str) -> Reply:
    text = answer.text.strip()
    if answer.finish in _MARKS:
        text += f"\n\n{_MARKS[answer.finish]}"
    if not answer.reasoning and not answer.opaque:
        return Reply(text, in_reply_to=())
    opaque = tuple(answer.opaque)
    return Reply(text, in_reply_to=(), model=model, reasoning=answer.reasoning, opaque=opaque)


def _with_ids(calls: list[StreamedCall], turn: TurnInProgress) -> tuple[StepCall, ...]:
    """Some servers give no call id, or the same one every time."""
    steps = [event.body for event in turn.history.events if isinstance(event.body, Step)]
    used = {call.id for step in steps for call in step.calls}
    made = []
    for call in calls:
        call_id = call.id
        if not call_id or call_id in used:
            call_id = f"call{os.urandom(8).hex()}"
        used.add(call_id)
        name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"
        made.append(StepCall(call_id, name, _whole_characters(call.arguments), call.extra))
    return tuple(made)


def _whole_characters(text: str) -> str:
    """A stream may part an emoji into its two surrogates, or end between them."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _fault(answer: Completion, turn: TurnInProgress) -> str:
    """Why output is of no use. A call written as text is never run, wherever it stands."""
    if answer.calls:
        return ""
    if not answer.text.strip():
        return "gave an empty reply"
    tools = [tool.name for tool in turn.setup.tools]
    return "wrote a tool call as text" if tools and _is_call(answer.text, tools) else ""


def _is_call(text: str, tools: list[str]) -> bool:
    bare = re.sub(r"^\s*(?:```(?:json)?|<tool_call>)|(?:```|</tool_call>)\s*$", "", text)
    try:
        written = json.loads(bare)
    except (ValueError, RecursionError):
        return False
    if isinstance(written, list) and written:
        written = written[0]
    match written:
        case {"name": _, "arguments": _} | {"function": {"name": _, "arguments": _}}:
            return True
        case {"name": name} | {"function": {"name": name}}:
            return name in tools
    return False
