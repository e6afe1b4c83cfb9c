"""Claude: the program that ships in `claude-agent-sdk`, on the SDK's stream-json protocol.

The SDK's own client is not used, because it hands the child the daemon's whole environment.
"""

import functools
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from duoduo.backends import anthropic_blocks, prices
from duoduo.backends.anthropic_blocks import TokenCounts
from duoduo.backends.backend import Account
from duoduo.backends.vendors import mcp, settings
from duoduo.backends.vendors.agent import (
    Agent,
    CallRetried,
    OwnersSetup,
    TextFinished,
    TextStreamed,
    TurnEnded,
    Update,
)
from duoduo.backends.vendors.child import JsonLine
from duoduo.backends.vendors.program import Program, Wheel
from duoduo.model_message import ModelMessage
from duoduo.store.keys import Effort

_OUR_SERVER = {"mcpServers": {mcp.SERVER: {"type": "sdk", "name": mcp.SERVER}}}
_FLAGS = [
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
    "--no-session-persistence",
    "--permission-prompt-tool=stdio",
    "--tools=",
    "--setting-sources=",
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--permission-mode=default",
    f"--mcp-config={json.dumps(_OUR_SERVER)}",
]
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CRON": "1",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_COMPACT": "1",
    "CLAUDE_CODE_HARBOR_KITE": "0",  # Its socket for other sessions would be a second door.
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    "MAX_MCP_OUTPUT_TOKENS": "100000",
    "MCP_TOOL_TIMEOUT": str(2**31 - 1),  # A call may be waiting for the owner.
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
}
_SETTINGS = {"disableAllHooks": True, "crossSessionInbound": "refuse"}
_MODEL_SETTINGS = ("model", "effortLevel")
_SIGN_IN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")
_ACCOUNT = (
    r"ANTHROPIC_\w+|AWS_\w+|CLOUD_ML_REGION"
    r"|CLAUDE_CODE_(OAUTH_TOKEN|(USE|SKIP)_(BEDROCK|VERTEX|FOUNDRY)\w*)"
)
_BILLED = r"ANTHROPIC_(API_KEY|AUTH_TOKEN)|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)"
_WITHOUT_MAX_EFFORT = r"haiku|claude-3|(opus|sonnet)-4(-[0-5])?([-@]\d{8}|$)"


class _OwnersSettings(Struct, rename="camel"):
    env: dict[str, Any] = {}
    api_key_helper: str | None = None


class _Block(Struct):
    type: str
    text: str = ""


class _AssistantMessage(Struct):
    model: str
    content: list[_Block]
    usage: TokenCounts = TokenCounts()


class _ModelUsage(Struct, rename="camel"):
    context_window: int | None = None


class _Result(Struct):
    subtype: str = ""
    is_error: bool = False  # The subtype may be `success` all the same.
    result: str | None = None
    errors: list[str] = []
    modelUsage: dict[str, _ModelUsage] = {}


class Claude(Agent):
    program = Program(
        name="claude",
        version="2.1.358",
        variables=rf"{_ACCOUNT}|GOOGLE_APPLICATION_CREDENTIALS|CLAUDE_CONFIG_DIR"
        r"|CLAUDE_CODE_MAX_\w+|API_TIMEOUT_MS",
        home_variable="CLAUDE_CONFIG_DIR",
        home_folder=".claude",
        settings_files=("settings.json",),
        key_variable="ANTHROPIC_API_KEY",
        wheel=Wheel("claude-agent-sdk==0.2.205", "claude_agent_sdk/_bundled/claude"),
    )
    ends_gently = True  # It lists itself in the owner's folder while it runs.
    aliases = ("opus", "sonnet", "haiku")
    _served = ""  # This and the counts are those of the model call that is under way.
    _counts = TokenCounts()

    @staticmethod
    def account(owners: OwnersSetup) -> Account:
        own = settings.read(owners.folder / "settings.json", _OwnersSettings)
        variables = {**owners.variables, **own.env}
        has_key = any(re.fullmatch(_BILLED, name) and value for name, value in variables.items())
        if (
            has_key
            or own.api_key_helper
            or _has_profile_account(owners)
            or _has_console_key(owners)
        ):
            return Account.KEY
        return Account.SIGN_IN

    @staticmethod
    def max_effort(model: str) -> Effort:
        return "high" if re.search(_WITHOUT_MAX_EFFORT, model) else "max"

    async def start(self, past: Sequence[ModelMessage]) -> None:
        variables = {"CLAUDE_CODE_MAX_RETRIES": "2", **self._variables(), **_VARIABLES}
        await self.child.start(self._command(past), variables, self.launch.cwd)
        request = {"subtype": "initialize"}
        self.child.send({"type": "control_request", "request_id": "start", "request": request})

    async def ask(self, message: ModelMessage) -> None:
        # Without `client_composed`, `@/path` in the text would pull that file into the request.
        encoded = anthropic_blocks.message(message)
        self.child.send({"type": "user", "message": encoded, "client_composed": True})

    async def steer(self, message: ModelMessage) -> None:
        await self.ask(message)

    async def read(self, line: JsonLine) -> Sequence[Update]:
        match line:
            case {"type": "control_request", "request_id": request_id, "request": request}:
                return self._control(request_id, request)
            case {"type": "stream_event", "event": event}:
                return self._stream(event)
            case {"type": "assistant", "message": message}:
                return _texts(self.child.decode(message, _AssistantMessage))
            case {"type": "system", "subtype": "init", "tools": tools}:
                self.verify(self.child.decode(tools, list[str]), self.launch.tool_names)
            case {"type": "system", "subtype": "api_retry"}:
                return [CallRetried(str(line.get("error_status") or line.get("error")))]
            case {"type": "result"}:
                return [self._finish(self.child.decode(line, _Result))]
        return []

    def _command(self, past: Sequence[ModelMessage]) -> list[object]:
        launch = self.launch
        command: list[object] = [launch.program, *_FLAGS]
        command.append(f"--system-prompt-file={self.write('system.md', launch.system)}")
        command.append(f"--settings={self.write_lines('ours.json', [self._settings()])}")
        if past:
            command.append(f"--resume={self.write_lines('past.jsonl', _transcript(past))}")
        if launch.owners.model:
            command.append(f"--model={launch.owners.model}")
        if launch.effort:
            command.append(f"--effort={launch.effort}")
        return command

    def _settings(self) -> JsonLine:
        owners = self.launch.owners
        names = list(_MODEL_SETTINGS)
        if not _has_profile_account(owners):
            names += _SIGN_IN_SETTINGS
        return {**settings.carried(owners.folder / "settings.json", names), **_SETTINGS}

    def _variables(self) -> dict[str, str]:
        owners = self.launch.owners
        variables = dict(owners.variables)
        for name, value in settings.read(
            owners.folder / "settings.json", _OwnersSettings
        ).env.items():
            variables[name] = str(value)
        if _has_profile_account(owners):
            variables = self._with_profile_account(variables)
        for tier, model in owners.profile.tiers.items():
            variables[f"ANTHROPIC_DEFAULT_{tier.upper()}_MODEL"] = model
        if owners.profile.window:
            variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(owners.profile.window)
        return variables

    def _with_profile_account(self, given: dict[str, str]) -> dict[str, str]:
        """The owner's own sign-in never goes to another host."""
        profile = self.launch.owners.profile
        variables = {name: given[name] for name in given if not re.fullmatch(_ACCOUNT, name)}
        variables["CLAUDE_CONFIG_DIR"] = str(self.folder)
        url = (profile.endpoint or "").removesuffix("/v1") or given.get("ANTHROPIC_BASE_URL")
        if url:
            variables["ANTHROPIC_BASE_URL"] = url
            variables["ANTHROPIC_AUTH_TOKEN"] = profile.credential or "none"
        else:
            variables["ANTHROPIC_API_KEY"] = profile.credential or "none"
        return variables

    def _control(self, request_id: object, request: object) -> Sequence[Update]:
        respond = functools.partial(self._respond, request_id)
        match request:
            case {"subtype": "mcp_message", "message": message}:
                asked = self.child.decode(message, mcp.McpRequest)
                tools = self.launch.tools
                return mcp.serve(asked, tools, lambda reply: respond(mcp_response=reply))
            case {"subtype": "can_use_tool", "mcp_server": {"name": mcp.SERVER}, "input": given}:
                respond(behavior="allow", updatedInput=given)  # Our approval comes when it runs.
            case _:
                respond(behavior="deny", message="Only duoduo's tools are offered.")
        return []

    def _respond(self, request_id: object, **response: object) -> None:
        reply = {"subtype": "success", "request_id": request_id, "response": response}
        self.child.send({"type": "control_response", "response": reply})

    def _stream(self, event: object) -> Sequence[Update]:
        match event:
            case {"type": "message_start", "message": message}:
                started = self.child.decode(message, _AssistantMessage)
                self._served = started.model
                self._counts = started.usage
                self.tool_calls = 0
            case {"type": "content_block_start", "content_block": {"type": "tool_use"}}:
                self.tool_calls += 1
            case {
                "type": "content_block_delta",
                "delta": {"type": "text_delta", "text": str(text)},
            }:
                return [TextStreamed(text)]
            case {"type": "message_delta", "usage": usage}:
                self._counts = self._counts.updated(self.child.decode(usage, TokenCounts))
            case {"type": "message_stop"}:
                return [self.end_call(self._counts.usage(self._served))]
        return []

    def _finish(self, result: _Result) -> TurnEnded:
        if result.is_error:
            raise self.child.failure(result.result or " ".join(result.errors) or result.subtype)
        self.window = None
        for name, usage in result.modelUsage.items():
            # For a model that it does not know, the program makes up a window, as it does a price.
            if prices.window(name.partition("[")[0]):
                self.window = self.window or usage.context_window
        return TurnEnded()


def _has_profile_account(owners: OwnersSetup) -> bool:
    return bool(owners.profile.endpoint or owners.profile.credential)


def _has_console_key(owners: OwnersSetup) -> bool:
    """Signing in to the Console, as against a subscription, leaves a key in the program's state."""
    folder = owners.variables.get("CLAUDE_CONFIG_DIR") or owners.variables.get("HOME", "")
    state = Path(folder, ".claude.json")
    return state.is_file() and b'"primaryApiKey"' in state.read_bytes()


def _texts(message: _AssistantMessage) -> list[TextFinished]:
    if message.model == "<synthetic>":  # The program's own report of an error.
        return []
    return [TextFinished(block.text) for block in message.content if block.type == "text"]


def _transcript(past: Sequence[ModelMessage]) -> Iterator[JsonLine]:
    session_id = str(uuid.uuid4())
    now = datetime.now(UTC).isoformat()
    parent = None
    for message in map(anthropic_blocks.message, past):
        entry_id = str(uuid.uuid4())
        yield {
            "sessionId": session_id,
            "timestamp": now,
            "type": message["role"],
            "uuid": entry_id,
            "parentUuid": parent,
            "message": {**message, "id": entry_id},
        }
        parent = entry_id
