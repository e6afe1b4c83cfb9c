"""The agent's side of ACP. Each pane is one session, which a later bridge can load by its id."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import acp
from acp import Client, RequestError, schema

from duoduo import __version__
from duoduo.channel import Host
from duoduo.events import Event
from duoduo.refusal import Failure, Refusal
from duoduo_channels.acp import content
from duoduo_channels.acp.pane import Pane
from duoduo_channels.link import Link, known

# Above the daemon's own limit, so that its refusal is what a person sees.
MAX_LINE_BYTES = 80_000_000
_STOPS: dict[str, schema.StopReason] = {
    "cancelled": "cancelled",
    "step_limit": "max_turn_requests",
    "token_limit": "max_tokens",
}


class Bridge:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._link = Link(host)
        self.panes: dict[str, Pane] = {}
        self._greetings: set[asyncio.Task[None]] = set()

    def on_connect(self, conn: Client) -> None:
        self._editor = conn

    async def initialize(self, protocol_version: int, **more: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(
                image=True, audio=True, embedded_context=True
            ),
            session_capabilities=schema.SessionCapabilities(
                close=schema.SessionCloseCapabilities()
            ),
        )
        about = schema.Implementation(name="duoduo", version=__version__)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=capabilities, agent_info=about
        )

    async def new_session(self, cwd: str, **more: Any) -> schema.NewSessionResponse:
        name = _new_name(Path(cwd))
        await self._open(name, Path(cwd), create=True)
        return schema.NewSessionResponse(session_id=name)

    async def load_session(
        self, cwd: str, session_id: str, **more: Any
    ) -> schema.LoadSessionResponse:
        await self._open(session_id, Path(cwd), create=False)
        return schema.LoadSessionResponse()

    async def prompt(
        self, session_id: str, prompt: list[content.Block], **more: Any
    ) -> schema.PromptResponse:
        with _reported():
            pane = self._pane(session_id)
            if not self._link.is_up():
                await asyncio.to_thread(self._connect)
            code = await pane.prompt(*content.message(prompt))
        # An error's words are already in the pane, where they stay after a reload.
        return schema.PromptResponse(stop_reason=_STOPS.get(code, "end_turn"))

    async def cancel(self, session_id: str, **more: Any) -> None:
        with suppress(Failure):  # A notification has no answer to carry a refusal.
            await self._pane(session_id).cancel()

    async def close_session(self, session_id: str, **more: Any) -> schema.CloseSessionResponse:
        with _reported():
            pane = self._pane(session_id)
            with suppress(Failure):
                await pane.cancel()
                await pane.idle()
            await self.panes.pop(session_id, pane).release()
        return schema.CloseSessionResponse()

    async def _open(self, name: str, workspace: Path, *, create: bool) -> None:
        with _reported():
            pane = await self._new_pane(name, workspace)
            waiting = await pane.replay(await self._history(pane.session, create))
            commands = await self._commands()
        self.panes[name] = pane
        # An editor drops updates for a session whose id it has not been told, so these follow
        # the response.
        greeting = asyncio.create_task(pane.greet(waiting, commands))
        self._greetings.add(greeting)
        greeting.add_done_callback(self._greetings.discard)

    async def _new_pane(self, name: str, workspace: Path) -> Pane:
        if not workspace.is_absolute():
            raise Refusal("bad_request", "The editor must give its workspace as an absolute path.")
        await asyncio.to_thread(self._connect)
        if name in self.panes:
            await self.panes.pop(name).release()
        return Pane(self._link, self._editor, name, workspace)

    async def _history(self, session: str, create: bool) -> list[Event]:
        stored = await asyncio.to_thread(
            self._host.call, "channel history", kind="acp", session=session, create=create
        )
        return [event.typed for event in map(known, stored) if event]

    async def _commands(self) -> list[schema.AvailableCommand]:
        meanings = await self._link.call("channel commands")
        hints = await self._link.call("channel commands", arguments=True)
        return [_command(name, meaning, hints[name]) for name, meaning in meanings.items()]

    def _connect(self) -> None:
        """Start the daemon if need be, but never a channel that the owner has stopped."""
        if not self._host.call("channel acp status")["enabled"]:
            raise Refusal(
                "channel_stopped", "The editor bridge is off. Run `duoduo channel acp start`."
            )
        self._host.call("channel acp start")

    def _pane(self, name: str) -> Pane:
        if name not in self.panes:
            raise Refusal(
                "unknown_session",
                f"No pane has the session {name[:80]!r}. Load it, or start a new one.",
            )
        return self.panes[name]


def _new_name(workspace: Path) -> str:
    folder = "".join(char for char in workspace.name if char.isalnum() or char in "-_.")
    return f"{folder[:40] or 'pane'}-{os.urandom(4).hex()}"


def _command(name: str, meaning: str, hint: str) -> schema.AvailableCommand:
    takes = {"hint": hint} if hint else None
    fields = {"name": name, "description": meaning, "input": takes}
    return schema.AvailableCommand.model_validate(fields)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise RequestError(_error_number(failure), str(failure), failure.to_json()) from None


def _error_number(failure: Failure) -> int:
    if failure.code == "unknown_session":
        return -32002  # Resource not found.
    if isinstance(failure, Refusal):
        return -32602  # Invalid parameters.
    return -32603  # Internal error.


async def run(host: Host) -> None:
    bridge: Any = Bridge(host)  # It has only the methods that it announces.
    try:
        await acp.run_agent(bridge, stdio_buffer_limit_bytes=MAX_LINE_BYTES)
    finally:
        await asyncio.gather(*(pane.release() for pane in bridge.panes.values()))
