"""The loop: send the history, run the tools that the model calls, and repeat until it answers."""

import json
import os
import re
from typing import Any

from duoduo.backends import compaction, request
from duoduo.backends.builtin.catalogue import STARTER, STARTER_LIMITS
from duoduo.backends.builtin.servers import Server, Servers
from duoduo.backends.builtin.wire import Answer, Rejected
from duoduo.backends.request import Message, Shape
from duoduo.backends.seam import Model, Reply, Turn, Usage
from duoduo.memory import words
from duoduo.refusal import Failure
from duoduo.store import events
from duoduo.store.keys import EFFORTS
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.store.store import Store

MAX_ADAPTATIONS = 5


class Builtin:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.servers = Servers(store)

    async def describe(self, settings: Settings) -> Model:
        return self.servers.select(settings).model

    async def window(self, settings: Settings) -> int:
        return (await self.servers.shape(self.servers.select(settings))).window

    async def run(self, turn: Turn) -> Reply:
        server = self.servers.select(turn.setup.settings)
        if not server.endpoint and server.model.name == STARTER and not turn.setup.settings["builtin.local_model"]:
            self._store.door.notice(turn.setup.reach.session, STARTER_LIMITS, once="starter")
        if not server.endpoint and not server.model.capable and self._only_remembering(turn):
            return Reply("Noted.")  # The starter would answer that it cannot remember anything.
        correction: list[Message] = []
        while True:
            answer = await self._ask(turn, server, correction)
            details = {"reasoning": answer.reasoning, "model": server.model.name} if answer.reasoning else {}
            if answer.calls:
                correction = []
                calls = _with_ids(list(answer.calls.values()), turn)
                turn.record(events.STEP, {"text": answer.text, "calls": calls, "model": server.model.name, **details})
                outcomes = [await turn.call(call["id"], call["name"], call["arguments"]) for call in calls]
                if any(outcome.ends_turn for outcome in outcomes):
                    return Reply("", silent=True)
                turn.join()
            elif not (fault := _fault(answer.text, turn)):
                cut = "\n\n[The reply reached the model's length limit.]" if answer.finish == "length" else ""
                return Reply(answer.text.strip() + cut, details=details)
            elif correction:
                raise Failure("bad_model_output", f"The model twice {fault}. Try again, or choose another with /model.")
            else:
                correction = [
                    {"role": "assistant", "content": answer.text.strip() or "…"},
                    {"role": "user", "content": prompt(self._store.home, "retry", fault=fault)},
                ]

    async def compact(self, turn: Turn) -> str:
        server = self.servers.select(turn.setup.settings)
        shape = await self.servers.shape(server)
        return await compaction.on_request(turn, shape, self._writer(turn, server, shape))

    async def close(self) -> None:
        await self.servers.close()

    def _only_remembering(self, turn: Turn) -> bool:
        said = [message for shown in turn.history.live()[:1] for message in turn.history.said(shown)]
        return bool(said) and all(
            self._store.door.noticed(f"remember {message.id}") and len(words.sentences(message.text)) == 1
            for message in said
        )

    async def _ask(self, turn: Turn, server: Server, correction: list[Message]) -> Answer:
        adaptations = 0
        while True:
            shape = await self.servers.shape(server)
            sent = await compaction.fit(turn, shape, _schema_size(turn), self._writer(turn, server, shape))
            body: dict[str, Any] = {"messages": sent + correction}
            if turn.setup.tools:
                body["tools"] = schemas(turn)
            if (effort := turn.setup.settings["builtin.effort"]) and "reasoning_effort" not in shape.rejects:
                too_high = EFFORTS.index(effort) > EFFORTS.index(server.model.max_effort)
                body["reasoning_effort"] = "high" if too_high else effort
            try:
                return await self._complete(turn, server, shape, body, stream=True)
            except Rejected as rejection:
                adaptations += 1
                size = request.size(body["messages"]) + _schema_size(turn)
                if adaptations > MAX_ADAPTATIONS or not self.servers.learn(server, rejection, size):
                    raise
                if "reasoning_effort" in body and "reasoning_effort" in (await self.servers.shape(server)).rejects:
                    turn.notice(f"{server.model.name} has no effort setting, so it runs at its own level.")

    def _writer(self, turn: Turn, server: Server, shape: Shape) -> compaction.Writer | None:
        async def write(text: str, words_allowed: int) -> str:
            instructions = prompt(self._store.home, "compact", words=words_allowed)
            body = {"messages": [{"role": "system", "content": instructions}, {"role": "user", "content": text}]}
            return (await self._complete(turn, server, shape, body, stream=False)).text

        return write if server.model.capable else None

    async def _complete(self, turn: Turn, server: Server, shape: Shape, body: dict[str, Any], stream: bool) -> Answer:
        turn.step(counts=stream)
        heard = []

        def on_text(text: str) -> None:
            heard.append(len(text))
            if stream:
                turn.delta(text)

        size = request.size(body["messages"]) + _schema_size(turn)
        try:
            answer = await self.servers.complete(server, turn.setup.settings, body, on_text, turn.setup.background)
        except BaseException:
            if heard:  # A call that was cut off reports no usage, but it was paid for.
                turn.book(Usage(estimate=size + sum(heard) // 3))
            raise
        turn.book(self.servers.usage(server, answer, shape.window, size + words.tokens(answer.text)))
        return answer


def schemas(turn: Turn) -> list[dict[str, Any]]:
    return [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in turn.setup.tools
    ]


def _schema_size(turn: Turn) -> int:
    return words.tokens(json.dumps(schemas(turn), separators=(",", ":"))) * 5 // 6


def _with_ids(calls: list[dict[str, Any]], turn: Turn) -> list[dict[str, Any]]:
    """Some servers give no call id, or the same one every time."""
    used = {call["id"] for event in turn.history.events if event.type == events.STEP for call in event.payload["calls"]}
    for call in calls:
        if not call["id"] or call["id"] in used:
            call["id"] = f"call{os.urandom(8).hex()}"
        call["name"] = re.sub(r"[^\w-]", "_", call["name"], flags=re.ASCII)[:64] or "unnamed"
        used.add(call["id"])
    return calls


def _fault(text: str, turn: Turn) -> str:
    """Why a text is not an answer. A call written as text is never run, wherever it stands."""
    if not text.strip():
        return "gave an empty reply"
    bare = re.sub(r"^\s*(?:```(?:json)?|<tool_call>)|(?:```|</tool_call>)\s*$", "", text)
    try:
        written = json.loads(bare)
        written = written[0] if isinstance(written, list) else written
        written = written.get("function", written)
        is_call = "name" in written and (
            "arguments" in written or written["name"] in [t.name for t in turn.setup.tools]
        )
    except (ValueError, RecursionError, LookupError, AttributeError, TypeError):
        return ""
    return "wrote a tool call as text" if is_call and turn.setup.tools else ""
