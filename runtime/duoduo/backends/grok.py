"""Grok: `grok agent stdio`, on the Agent Client Protocol."""

import functools
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct, structs

from duoduo.backends.backend import Account, Usage
from duoduo.backends.vendors import mcp, settings
from duoduo.backends.vendors.agent import (
    Agent,
    CallRetried,
    Launch,
    OwnersSetup,
    TextFinished,
    TextStreamed,
    TurnEnded,
    Update,
)
from duoduo.backends.vendors.child import JsonLine
from duoduo.backends.vendors.program import Program
from duoduo.model_message import Image, ModelMessage, Text, ToolCall, ToolOutput
from duoduo.refusal import unknown
from duoduo.store.keys import Effort
from duoduo.store.prompts import prompt

_CARRIED = (
    "model",
    "models",
    "model_providers",
    "endpoints",
    "auth",
    "auth_provider",
    "grok_com_config",
)
_FEATURES_OFF = (
    "telemetry",
    "feedback",
    "remote_fetch",
    "managed_config",
    "campaigns",
    "backend_tools",
    "codebase_indexing",
    "turn_summary",
    "title_refresh",
    "session_recap",
    "session_search",
    "auto_wake",
)
_OFF = {"enabled": False}
_SETTINGS = {
    "features": dict.fromkeys(_FEATURES_OFF, False),
    "workflows": _OFF,
    "goal": _OFF,
    "memory": _OFF,
    "subagents": _OFF,
    "managed_mcps": _OFF,
    "relay": _OFF,
    "cli": {"auto_update": False},
    "telemetry": {"trace_upload": False},
    "session": {"load_envrc": False, "auto_compact_threshold_percent": 100},
}
_SESSION_OPTIONS = {
    "agentProfile": {
        "name": "duoduo",
        "description": "duoduo",
        "tools": ["use_tool"],
        "agentsMd": False,
        "discoverSkills": False,
    },
    "yoloMode": True,  # Our tools do the asking.
    "x.ai/mcp/servers": [{"name": mcp.SERVER, "serverId": mcp.SERVER}],
    "mcpConfig": {mcp.SERVER: {"toolTimeoutMs": 2**31 - 1}},
}
_VARIABLES = {
    "GROK_DISABLE_AUTOUPDATER": "1",
    "GROK_TURN_TRANSIENT_RETRY": "0",  # This would repeat a call whose own retries all failed.
    "GROK_MAX_MCP_OUTPUT_BYTES": "200000",
}
# When the client claims the files, `use_tool` cannot take its arguments from one. We serve none.
_CAPABILITIES = {"fs": {"readTextFile": True, "writeTextFile": True}}


class _ConfiguredModel(Struct):
    env_key: Any = None
    api_key: str | None = None


class _ModelChoice(Struct):
    default: str = ""


class _OwnersSettings(Struct):
    model: dict[str, _ConfiguredModel] = {}
    models: _ModelChoice = msgspec.field(default_factory=_ModelChoice)


class _SignIn(Struct):
    auth_mode: str = ""


class _ModelFacts(Struct, rename="camel"):
    total_context_tokens: int | None = None


class _AvailableModel(Struct, rename="camel"):
    model_id: str
    facts: _ModelFacts = msgspec.field(name="_meta")


class _ModelState(Struct, rename="camel"):
    current_model_id: str
    available_models: list[_AvailableModel]


class _GreetingFacts(Struct, rename="camel"):
    model_state: _ModelState


class _Greeting(Struct):
    facts: _GreetingFacts = msgspec.field(name="_meta")


class _Choice(Struct):
    value: str


class _Option(Struct):
    id: str
    options: list[_Choice]


class _Resumed(Struct, rename="camel"):
    config_options: list[_Option]


class _Counts(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_read_tokens: int = 0


class _Totals(Struct, rename="camel"):
    model_usage: dict[str, _Counts] = {}


class _SessionUsage(Struct):
    usage: _Totals


class _HttpError(Struct):
    message: str
    http_status: int | None = None


class _Error(Struct):
    message: str
    data: str | _HttpError | None = None

    @property
    def cause(self) -> str:
        if isinstance(self.data, _HttpError):
            return f"{self.data.http_status or ''} {self.data.message}"
        return self.data or self.message


class Grok(Agent):
    program = Program(
        name="grok",
        version="1.0.41",
        variables=r"XAI_\w+|GROK_(AUTH\w*|\w+_URL|DEPLOYMENT_KEY|MAX_RETRIES)",
        home_variable="GROK_HOME",
        home_folder=".grok",
        settings_files=("config.toml",),
        key_variable="XAI_API_KEY",
    )

    def __init__(self, launch: Launch, folder: Path) -> None:
        super().__init__(launch, folder)
        self._session = str(uuid.uuid4())
        self._prompt_id = ""  # Of the request that is being answered.
        self._text = ""
        self._verified = False
        self._booked: dict[str, _Counts] = {}  # Its usage is cumulative, by served model.

    @staticmethod
    def account(owners: OwnersSetup) -> Account:
        own = _settings_of(owners)
        model = own.model.get(owners.model or own.models.default, _ConfiguredModel())
        if model.env_key or model.api_key or owners.variables.get("XAI_API_KEY"):
            return Account.KEY
        stored = settings.read(owners.folder / "auth.json", dict[str, _SignIn])
        has_key = any("key" in sign_in.auth_mode for sign_in in stored.values())
        return Account.KEY if has_key else Account.SIGN_IN

    @classmethod
    def models(cls, owners: OwnersSetup) -> list[str]:
        return list(_settings_of(owners).model)

    @staticmethod
    def max_effort(model: str) -> Effort:
        return "xhigh"

    @staticmethod
    def takes(message: ModelMessage) -> bool:
        # Whatever it is told, it reads the file after an `@` and runs a leading `/`. It takes no
        # image in a prompt.
        text = message.text
        return not message.images and "@" not in text and not text.lstrip().startswith("/")

    async def start(self, past: Sequence[ModelMessage]) -> None:
        self._make_home()
        command = [self.launch.program, "agent", "--no-leader", "stdio"]
        await self.child.start(command, self._variables(), self.launch.cwd)
        model = await self._choose_model()
        await self._resume(model, past)
        connected = False
        while not (connected and self._verified):
            line = await self.child.receive()
            await self.read(line)
            if line.get("method") == "_x.ai/mcp_initialized":
                connected = True

    async def ask(self, message: ModelMessage) -> None:
        self._text = ""
        content = [mcp.block(Text(message.text))]
        self._prompt_id = self.child.post(
            "session/prompt", sessionId=self._session, prompt=content, _meta={"verbatim": True}
        )

    async def steer(self, message: ModelMessage) -> None:
        text = "\n\n".join([message.text, *("[An image.]" for _ in message.images)])
        await self.child.request("_x.ai/interject", sessionId=self._session, text=text)

    async def read(self, line: JsonLine) -> Sequence[Update]:
        match line:
            case {"method": "_x.ai/mcp/sdk_call", "id": request_id, "params": {"message": asked}}:
                return self._serve(request_id, self.child.decode(asked, mcp.McpRequest))
            case {"method": _, "id": request_id}:
                self.child.decline(request_id)
            case {"params": {"update": update}}:
                return await self._update(update)
            case {"id": self._prompt_id, "error": error}:
                raise self.child.failure(self.child.decode(error, _Error).cause)
            case {"id": self._prompt_id, "result": {"stopReason": "end_turn" | "max_tokens"}}:
                return [TurnEnded()]
            case {"id": self._prompt_id, "result": result}:
                raise self.child.failure(f"the turn ended with {result}")
        return []

    def _make_home(self) -> None:
        """A home of its own keeps out the owner's hooks, rules, skills and servers."""
        theirs = self.launch.owners.folder
        values = {**settings.carried(theirs / "config.toml", _CARRIED), **_SETTINGS}
        self.write("config.toml", settings.as_toml(values))
        # Without this, npm's wrapper unpacks the program each time.
        (self.folder / "bin").symlink_to(theirs / "bin")

    def _variables(self) -> dict[str, str]:
        owners = self.launch.owners
        return {
            "GROK_AUTH_PATH": str(owners.folder / "auth.json"),
            "GROK_MAX_RETRIES": "2",
            **owners.variables,
            "HOME": str(self.folder),
            "GROK_HOME": str(self.folder),
            **_VARIABLES,
        }

    async def _choose_model(self) -> str:
        reply = await self.child.request(
            "initialize", protocolVersion=1, clientCapabilities=_CAPABILITIES
        )
        state = self.child.decode(reply, _Greeting).facts.model_state
        available = {each.model_id: each.facts for each in state.available_models}
        model = self.launch.owners.model or state.current_model_id
        if model not in available:
            raise unknown("unknown_model", "grok model", model, available)
        self.window = available[model].total_context_tokens
        return model

    async def _resume(self, model: str, past: Sequence[ModelMessage]) -> None:
        system = self._system()
        self._write_session(model, [{"type": "system", "content": system}, *_entries(past)])
        reply = await self.child.request(
            "session/resume",
            sessionId=self._session,
            cwd=str(self.launch.cwd),
            mcpServers=[],
            _meta={"systemPromptOverride": system, **_SESSION_OPTIONS},
        )
        self.effort = _offered_effort(self.child.decode(reply, _Resumed), self.launch.effort)
        if self.effort:
            option = {"configId": "reasoning_effort", "value": self.effort}
            await self.child.request("session/set_config_option", sessionId=self._session, **option)

    def _system(self) -> str:
        """The model reaches our tools through `use_tool`, so the prompt has to list them."""
        launch = self.launch
        if not launch.tools:
            return launch.system
        renamed = [structs.replace(tool, name=_qualified(tool.name)) for tool in launch.tools]
        listing = "\n".join(map(json.dumps, msgspec.to_builtins(renamed)))
        return f"{launch.system}\n\n{prompt(launch.home, 'use_tool', tools=listing)}"

    def _write_session(self, model: str, entries: list[JsonLine]) -> None:
        cwd = str(self.launch.cwd)
        now = datetime.now(UTC).isoformat()
        summary = {
            "info": {"id": self._session, "cwd": cwd},
            "created_at": now,
            "updated_at": now,
            # A session that is resumed with a title costs no model call to name it.
            "session_summary": "duoduo",
            "generated_title": "duoduo",
            "num_messages": 0,
            "current_model_id": model,
            "chat_format_version": 1,
        }
        folder = f"sessions/{quote(cwd, safe='')}/{self._session}"
        self.write_lines(f"{folder}/summary.json", [summary])
        self.write_lines(f"{folder}/chat_history.jsonl", entries)

    def _serve(self, request_id: object, request: mcp.McpRequest) -> Sequence[Update]:
        names = {_alias(name): name for name in self.launch.tool_names}
        listed = [structs.replace(tool, name=_alias(tool.name)) for tool in self.launch.tools]
        calls = mcp.serve(request, listed, functools.partial(self.child.respond, request_id))
        return [replace(call, name=names.get(call.name, call.name)) for call in calls]

    async def _update(self, update: object) -> Sequence[Update]:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._text += text
                return [TextStreamed(text)]
            case {"sessionUpdate": "tool_call_delta_chunk", "name": _}:
                self.tool_calls += 1
            case {"sessionUpdate": "available_commands_update", "_meta": {"tools": tools}}:
                self._verify(self.child.decode(tools, list[str]))
            case {"sessionUpdate": "retry_state", **details}:
                self._text = ""
                self.tool_calls = 0
                if details.get("type") == "retrying":
                    return [CallRetried(str(details.get("reason", "no reason given")))]
            case {"sessionUpdate": "response_completed"}:
                finished = TextFinished(self._text)
                self._text = ""
                return [finished, self.end_call(*await self._usage())]
        return []

    def _verify(self, tools: list[str]) -> None:
        """A model's `agent_type` can outrank our profile, and bring back a shell."""
        self.verify(tools, ["search_tool", "use_tool", *map(_qualified, self.launch.tool_names)])
        self._verified = True

    async def _usage(self) -> list[Usage]:
        """The report of a call does not name the model that served it; the session's totals do."""
        reply = await self.child.request("_x.ai/session/usage", sessionId=self._session)
        totals = self.child.decode(reply, _SessionUsage).usage.model_usage
        usages = []
        for model, total in totals.items():
            usages.append(_since(model, self._booked.get(model, _Counts()), total))
        self._booked = totals
        return usages


def _settings_of(owners: OwnersSetup) -> _OwnersSettings:
    return settings.read(owners.folder / "config.toml", _OwnersSettings)


def _since(model: str, before: _Counts, total: _Counts) -> Usage:
    sent = total.input_tokens - before.input_tokens
    received = total.output_tokens - before.output_tokens
    cached = total.cached_read_tokens - before.cached_read_tokens
    return Usage(model, sent, received, cached)


def _offered_effort(resumed: _Resumed, wanted: str) -> str:
    """The wanted effort, or else `high`, as far as the model has them."""
    offered = []
    for option in resumed.config_options:
        if option.id == "reasoning_effort":
            offered += [choice.value for choice in option.options]
    if not wanted or wanted in offered:
        return wanted
    return "high" if "high" in offered else ""


def _alias(name: str) -> str:
    """It drops a tool with two underscores in its name, as a connection's tools have."""
    return name.replace("__", "--")


def _qualified(name: str) -> str:
    return f"{mcp.SERVER}__{_alias(name)}"


def _entries(past: Sequence[ModelMessage]) -> Iterator[JsonLine]:
    for message in past:
        if message.role == "user":
            yield {"type": "user", "content": [_block(part) for part in message.content]}
        elif message.role == "assistant":
            calls = [_call(call) for call in message.calls]
            yield {"type": "assistant", "content": message.text, "tool_calls": calls}
        yield from map(_result, message.outputs)


def _block(part: Text | Image) -> JsonLine:
    if isinstance(part, Image):
        return {"type": "image", "url": part.url}
    return {"type": "text", "text": part.text}


def _call(call: ToolCall) -> JsonLine:
    wrapped = {"tool_name": _qualified(call.name), "tool_input": call.parsed_arguments}
    arguments = json.dumps(wrapped, ensure_ascii=False)
    return {"id": call.id, "name": "use_tool", "arguments": arguments}


def _result(output: ToolOutput) -> JsonLine:
    return {
        "type": "tool_result",
        "tool_call_id": output.call_id,
        "content": output.text,
        "images": [_block(image) for image in output.images],
    }
