"""Pi: `pi --mode rpc`, on JSON lines. `pi.mjs` gives it our tools."""

import functools
import json
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from duoduo.backends.backend import Account, Usage
from duoduo.backends.vendors import mcp, settings
from duoduo.backends.vendors.agent import (
    Agent,
    CallRetried,
    OwnersSetup,
    TextFinished,
    TextStreamed,
    ToolRequested,
    TurnEnded,
    Update,
)
from duoduo.backends.vendors.child import JsonLine
from duoduo.backends.vendors.program import NpmPackage, Program
from duoduo.model_message import ModelMessage, ToolCall, ToolOutput
from duoduo.tool import Outcome

_FLAGS = [
    "--mode",
    "rpc",
    "--offline",
    "--no-approve",
    "--no-extensions",
    "--no-mcp",
    "--no-skills",
    "--no-themes",
    "--no-prompt-templates",
    "--no-context-files",
    "--extension",
    str(Path(__file__).with_suffix(".mjs")),
]
_ZEROS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = {**_ZEROS, "totalTokens": 0, "cost": {**_ZEROS, "total": 0}}


class _OwnersSettings(Struct, rename="camel"):
    default_provider: str = ""
    enabled_models: list[str] = []


class _Credential(Struct):
    type: str = ""


class _Response(Struct):
    success: bool
    error: str = ""
    data: Any = None


class _ModelFacts(Struct, rename="camel"):
    context_window: int | None = None


class _State(Struct, rename="camel"):
    model: _ModelFacts | None = None
    thinking_level: str = ""


class _Dialog(Struct):
    """One of our tools, called by way of a question to the user."""

    id: Any
    title: str
    placeholder: str


class _Cost(Struct):
    total: float


class _Counts(Struct, rename="camel"):
    input: int
    output: int
    cache_read: int
    cache_write: int
    cost: _Cost


class _Block(Struct):
    type: str
    text: str = ""


class _AssistantMessage(Struct, rename="camel"):
    model: str
    usage: _Counts
    content: list[_Block]
    response_model: str | None = None
    stop_reason: str = ""
    error_message: str | None = None


class Pi(Agent):
    program = Program(
        name="pi",
        version="1.11.0",
        variables=r"PI_(CODING_AGENT_DIR|CACHE_RETENTION)|\w+_API_KEY"
        r"|(ANTHROPIC|AZURE_OPENAI|AWS|GOOGLE)_\w+",
        home_variable="PI_CODING_AGENT_DIR",
        home_folder=".pi/agent",
        settings_files=("models.json", "auth.json"),
        npm=NpmPackage("@earendil-works/pi-coding-agent", node="22.19"),
    )
    _error = ""  # Of the last model call. It may still try again.

    @staticmethod
    def account(owners: OwnersSetup) -> Account:
        provider, slash, _ = owners.model.partition("/")
        if not slash:
            provider = _settings_of(owners).default_provider
        stored = settings.read(owners.folder / "auth.json", dict[str, _Credential])
        credential = stored.get(provider, _Credential())
        return Account.SIGN_IN if credential.type == "oauth" else Account.KEY

    @classmethod
    def models(cls, owners: OwnersSetup) -> list[str]:
        return _settings_of(owners).enabled_models

    async def start(self, past: Sequence[ModelMessage]) -> None:
        launch = self.launch
        tools = self.write_lines("tools.json", [{"tools": launch.tools}])
        variables = {**launch.owners.variables, "DUODUO_TOOLS": str(tools), "PI_TELEMETRY": "0"}
        await self.child.start(self._command_line(past), variables, launch.cwd)
        state = self.child.decode(await self._command("get_state"), _State)
        if state.model:
            self.window = state.model.context_window
        if launch.effort:  # It lowers the level without a word.
            self.effort = state.thinking_level

    async def ask(self, message: ModelMessage) -> None:
        await self._command("prompt", **_prompt(message))

    async def steer(self, message: ModelMessage) -> None:
        await self._command("steer", **_prompt(message))

    async def read(self, line: JsonLine) -> Sequence[Update]:
        match line:
            case {"type": "extension_ui_request", "method": "input"}:
                return [self._tool_request(self.child.decode(line, _Dialog))]
            case {"assistantMessageEvent": {"type": "text_delta", "delta": str(text)}}:
                return [TextStreamed(text)]
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                return self._answered(self.child.decode(message, _AssistantMessage))
            case {"type": "auto_retry_start"}:
                return [CallRetried(self._error)]
            case {"type": "agent_settled"}:
                if self._error:
                    raise self.child.failure(self._error)
                return [TurnEnded()]
        return []

    def _command_line(self, past: Sequence[ModelMessage]) -> list[object]:
        launch = self.launch
        command: list[object] = [launch.program, *_FLAGS]
        if launch.tools:
            command += ["--tools", ",".join(launch.tool_names)]
        else:
            command.append("--no-tools")
        command += ["--system-prompt", self.write("system.md", launch.system)]
        # This takes the place of the owner's APPEND_SYSTEM.md.
        command += ["--append-system-prompt", self.write("nothing.md", "")]
        command += ["--session", self.write_lines("past.jsonl", _session(past, launch.cwd))]
        command += ["--session-dir", self.folder]
        if launch.owners.model:
            command += ["--model", launch.owners.model]
        if launch.effort:
            command += ["--thinking", launch.effort]
        return command

    def _tool_request(self, dialog: _Dialog) -> ToolRequested:
        answer = functools.partial(self._answer, dialog.id)
        return ToolRequested(dialog.title, json.loads(dialog.placeholder), answer)

    def _answer(self, dialog_id: object, outcome: Outcome) -> None:
        content = [mcp.block(part) for part in outcome.content]
        value = json.dumps({"content": content, "error": outcome.error})
        self.child.send({"type": "extension_ui_response", "id": dialog_id, "value": value})

    def _answered(self, message: _AssistantMessage) -> list[Update]:
        if message.stop_reason in ("error", "aborted"):
            self._error = message.error_message or message.stop_reason
            return []
        self._error = ""
        self.tool_calls = sum(block.type == "toolCall" for block in message.content)
        texts = [TextFinished(block.text) for block in message.content if block.type == "text"]
        return [*texts, self.end_call(_usage(message))]

    async def _command(self, kind: str, **fields: object) -> object:
        self.child.send({"type": kind, **fields})
        line = await self.child.expect(lambda line: line.get("type") == "response")
        response = self.child.decode(line, _Response)
        if not response.success:
            raise self.child.failure(response.error)
        return response.data


def _settings_of(owners: OwnersSetup) -> _OwnersSettings:
    return settings.read(owners.folder / "settings.json", _OwnersSettings)


def _usage(message: _AssistantMessage) -> Usage:
    counts = message.usage
    served = message.response_model or message.model
    sent = counts.input + counts.cache_read + counts.cache_write
    cost = None
    if counts.cost.total and served == message.model:  # Its prices are the requested model's.
        cost = counts.cost.total
    written = counts.cache_write or None
    return Usage(served, sent, counts.output, counts.cache_read, cost, cache_writes=written)


def _prompt(message: ModelMessage) -> JsonLine:
    """Pi spells content as MCP does."""
    return {"message": message.text, "images": [mcp.block(image) for image in message.images]}


def _session(past: Sequence[ModelMessage], cwd: Path) -> Iterator[JsonLine]:
    now = datetime.now(UTC).isoformat()
    session_id = str(uuid.uuid4())
    yield {"type": "session", "version": 3, "id": session_id, "timestamp": now, "cwd": str(cwd)}
    parent = None
    for number, entry in enumerate(_entries(past)):
        entry_id = f"{number:08x}"
        place = {"id": entry_id, "parentId": parent, "timestamp": now}
        yield {"type": "message", **place, "message": {**entry, "timestamp": 0}}
        parent = entry_id


def _entries(past: Sequence[ModelMessage]) -> Iterator[JsonLine]:
    for message in past:
        content = [mcp.block(part) for part in message.content]
        if message.role == "user":
            yield {"role": "user", "content": content}
        elif message.role == "assistant":
            content += map(_call, message.calls)
            yield {
                "role": "assistant",
                "content": content,
                "stopReason": "stop",
                "usage": _NO_USAGE,
            }
        yield from map(_result, message.outputs)


def _call(call: ToolCall) -> JsonLine:
    arguments = call.parsed_arguments
    return {"type": "toolCall", "id": call.id, "name": call.name, "arguments": arguments}


def _result(output: ToolOutput) -> JsonLine:
    return {
        "role": "toolResult",
        "content": [mcp.block(part) for part in output.content],
        "toolCallId": output.call_id,
        "toolName": output.name,
        "isError": False,
    }
