"""Codex: `codex app-server`, on JSON-RPC."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from duoduo import __version__
from duoduo.backends import responses_items
from duoduo.backends.backend import Account, Usage
from duoduo.backends.vendors import settings
from duoduo.backends.vendors.agent import (
    Agent,
    CallRetried,
    Launch,
    OwnersSetup,
    TextFinished,
    TextStreamed,
    ToolRequested,
    TurnEnded,
    Update,
)
from duoduo.backends.vendors.child import JsonLine
from duoduo.backends.vendors.program import Program, Wheel
from duoduo.model_message import ModelMessage
from duoduo.tool import Outcome

_CARRIED = (
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "model_context_window",
    "service_tier",
    "model_catalog_json",
    "openai_base_url",
    "chatgpt_base_url",
    "forced_login_method",
    "forced_chatgpt_workspace_id",
)
_FEATURES_OFF = (
    "shell_tool",
    "unified_exec",
    "shell_snapshot",
    "view_image",
    "image_generation",
    "browser_use",
    "computer_use",
    "plugins",
    "apps",
    "hooks",
    "goals",
    "multi_agent",
    "multi_agent_v2",
    "memories",
    "sleep_tool",
    "skill_search",
    "tool_suggest",
    "unbounded_connection_retries",
    "daemon_auto_start",
)
_OFF = {"enabled": False}
_SETTINGS = {
    "features": {
        **dict.fromkeys(_FEATURES_OFF, False),
        # Inside its script tool a call yields after 30 seconds, and the model would then be paid
        # to poll for an approval.
        "code_mode": {"enabled": False, "direct_only_tool_namespaces": ["functions"]},
    },
    "analytics": _OFF,
    "feedback": _OFF,
    "agents": _OFF,
    "check_for_update_on_startup": False,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "web_search": "disabled",
    "skills": {"include_instructions": False, "bundled": _OFF},
    "tools": {"experimental_request_user_input": _OFF},
    "project_doc_max_bytes": 0,
    "project_root_markers": [],
    "tool_output_token_limit": 50_000,
}


class _Provider(Struct):
    requires_openai_auth: bool = False


class _OwnersSettings(Struct):
    model: str = ""
    model_provider: str = "openai"
    model_providers: dict[str, _Provider] = {}

    @property
    def uses_openai_account(self) -> bool:
        provider = self.model_providers.get(self.model_provider, _Provider())
        return self.model_provider == "openai" or provider.requires_openai_auth


class _SignIn(Struct):
    key: str | None = msgspec.field(default=None, name="OPENAI_API_KEY")
    auth_mode: str | None = None


class _Identified(Struct):
    id: str


class _ThreadStarted(Struct, rename="camel"):
    thread: _Identified
    model: str
    model_provider: str


class _TurnStarted(Struct):
    turn: _Identified


class _Item(Struct):
    type: str
    name: str = ""
    call_id: str | None = None
    arguments: Any = None


class _Counts(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class _Error(Struct):
    message: str


class _EndedTurn(Struct):
    status: str
    error: _Error | None = None


class Codex(Agent):
    program = Program(
        name="codex",
        version="0.173.0",
        variables=r"OPENAI_\w+|CODEX_(API_KEY|CA_CERTIFICATE)",
        home_variable="CODEX_HOME",
        home_folder=".codex",
        settings_files=("config.toml",),
        key_variable="OPENAI_API_KEY",
        wheel=Wheel("openai-codex-cli-bin==0.173.0", "codex_cli_bin/bin/codex"),
        allowlists=False,
    )

    def __init__(self, launch: Launch, folder: Path) -> None:
        super().__init__(launch, folder)
        self._thread = ""
        self._turn = ""
        self._expected: str | None = None  # The model that serves unless it reports another.
        self._served: str | None = None
        # Both are by call id. Either may come first.
        self._request_ids: dict[str, object] = {}
        self._outcomes: dict[str, Outcome] = {}

    @staticmethod
    def account(owners: OwnersSetup) -> Account:
        if _given_key(owners) or not _settings_of(owners).uses_openai_account:
            return Account.KEY
        sign_in = settings.read(owners.folder / "auth.json", _SignIn)
        return Account.KEY if sign_in.key and sign_in.auth_mode != "chatgpt" else Account.SIGN_IN

    @classmethod
    def models(cls, owners: OwnersSetup) -> list[str]:
        return list(filter(None, [_settings_of(owners).model]))

    async def start(self, past: Sequence[ModelMessage]) -> None:
        launch = self.launch
        key = _given_key(launch.owners)
        self._make_home(shares_sign_in=not key)
        variables = {**launch.owners.variables, "HOME": str(self.folder)}
        variables["CODEX_HOME"] = str(self.folder)
        await self.child.start([launch.program, "app-server"], variables, launch.cwd)
        await self._greet()
        if key:  # As a server it reads no key from its environment.
            await self.child.request("account/login/start", type="apiKey", apiKey=key)
        await self._start_thread()
        if past:
            items = list(responses_items.items(past))
            await self.child.request("thread/inject_items", threadId=self._thread, items=items)

    async def ask(self, message: ModelMessage) -> None:
        self._served = self._expected
        effort = self.launch.effort or None
        started = await self.child.request(
            "turn/start", threadId=self._thread, input=_input(message), effort=effort
        )
        self._turn = self.child.decode(started, _TurnStarted).turn.id

    async def steer(self, message: ModelMessage) -> None:
        await self.child.request(
            "turn/steer", threadId=self._thread, expectedTurnId=self._turn, input=_input(message)
        )

    async def read(self, line: JsonLine) -> Sequence[Update]:
        match line:
            case {"method": "item/tool/call", "id": request_id, "params": {"callId": str(call_id)}}:
                self._request_ids[call_id] = request_id
                self._respond_when_ready(call_id)
            case {"method": _, "id": request_id}:
                self.child.decline(request_id)
            case {"method": str(method), "params": params}:
                return self._notification(method, params)
        return []

    def _make_home(self, shares_sign_in: bool) -> None:
        """In the owner's it would load their instructions, servers and skills."""
        theirs = self.launch.owners.folder
        values = {**settings.carried(theirs / "config.toml", _CARRIED), **_SETTINGS}
        (self.folder / ".env").symlink_to(theirs / ".env")
        if shares_sign_in:  # It rewrites the sign-in in place, so a renewal reaches the owner's.
            (self.folder / "auth.json").symlink_to(theirs / "auth.json")
        else:
            values["cli_auth_credentials_store"] = "ephemeral"
        self.write("config.toml", settings.as_toml(values))

    async def _greet(self) -> None:
        client = {"name": "duoduo", "version": __version__}
        capabilities = {"experimentalApi": True}
        await self.child.request("initialize", clientInfo=client, capabilities=capabilities)
        self.child.send({"method": "initialized"})

    async def _start_thread(self) -> None:
        launch = self.launch
        reply = await self.child.request(
            "thread/start",
            model=launch.owners.model or None,
            baseInstructions=launch.system,
            dynamicTools=[{"type": "function", **msgspec.to_builtins(t)} for t in launch.tools],
            environments=[],  # With none, it has no files and no shell.
            sandbox="read-only",
            approvalPolicy="never",
            ephemeral=True,
            # Only these give each call's usage once, and before its tools have run.
            experimentalRawEvents=True,
        )
        started = self.child.decode(reply, _ThreadStarted)
        self._thread = started.thread.id
        # It learns of another model only from a header of OpenAI's.
        self._expected = started.model if started.model_provider == "openai" else None

    def _notification(self, method: str, params: object) -> Sequence[Update]:
        match method, params:
            case "item/agentMessage/delta", {"delta": str(text)}:
                return [TextStreamed(text)]
            case "item/completed", {"item": {"type": "agentMessage", "text": str(text)}}:
                return [TextFinished(text)]
            case "rawResponseItem/completed", {"turnId": self._turn, "item": item}:
                return self._item(self.child.decode(item, _Item))
            case "rawResponse/completed", {"usage": counts}:
                return [self.end_call(self._usage(self.child.decode(counts or {}, _Counts)))]
            case "thread/tokenUsage/updated", {"tokenUsage": {"modelContextWindow": int(window)}}:
                self.window = window
            case "model/rerouted", {"toModel": str(model)}:
                self._served = model
            case "error", {"willRetry": True, "error": {"message": str(cause)}}:
                return [CallRetried(cause)]
            case "turn/completed", {"turn": turn}:
                return [self._finish(self.child.decode(turn, _EndedTurn))]
        return []

    def _item(self, item: _Item) -> Sequence[Update]:
        """It asks for the calls of one step in any order, so they run as the model makes them."""
        if not item.type.endswith("_call"):
            return []
        self.tool_calls += 1
        is_ours = item.name in self.launch.tool_names
        if not is_ours or not item.call_id or not isinstance(item.arguments, str):
            return []
        try:
            arguments = json.loads(item.arguments.strip() or "{}")
        except ValueError:  # It answers broken arguments itself.
            return []
        return [ToolRequested(item.name, arguments, functools.partial(self._answer, item.call_id))]

    def _usage(self, counts: _Counts) -> Usage:
        return Usage(
            self._served,
            counts.input_tokens,
            counts.output_tokens,
            counts.cached_input_tokens,
            cache_writes=counts.cache_write_input_tokens or None,
        )

    def _finish(self, turn: _EndedTurn) -> TurnEnded:
        if turn.status != "completed":
            raise self.child.failure(turn.error.message if turn.error else turn.status)
        return TurnEnded()

    def _answer(self, call_id: str, outcome: Outcome) -> None:
        self._outcomes[call_id] = outcome
        self._respond_when_ready(call_id)

    def _respond_when_ready(self, call_id: str) -> None:
        if call_id not in self._request_ids or call_id not in self._outcomes:
            return
        outcome = self._outcomes.pop(call_id)
        content = [{"type": "inputText", "text": outcome.text}]
        content += [{"type": "inputImage", "imageUrl": image.url} for image in outcome.images]
        result = {"success": not outcome.error, "contentItems": content}
        self.child.respond(self._request_ids.pop(call_id), result)


def _settings_of(owners: OwnersSetup) -> _OwnersSettings:
    return settings.read(owners.folder / "config.toml", _OwnersSettings)


def _given_key(owners: OwnersSetup) -> str:
    """The key that the owner gave duoduo for it, if its provider would take one of OpenAI's."""
    if not _settings_of(owners).uses_openai_account:
        return ""
    return owners.variables.get("CODEX_API_KEY") or owners.variables.get("OPENAI_API_KEY", "")


def _input(message: ModelMessage) -> list[JsonLine]:
    images = [{"type": "image", "url": image.url} for image in message.images]
    return [{"type": "text", "text": message.text}, *images]
