"""How a channel stands, as `channel KIND status` and `daemon status` give it."""

from enum import StrEnum

from msgspec import Struct

from duoduo import __version__
from duoduo.channel import RegisteredChannel
from duoduo.events import Json
from duoduo.gateways import windows
from duoduo.home import Home
from duoduo.store.state_files import State, StateFile


class ChannelState(StrEnum):
    NOT_INSTALLED = "not installed"
    STOPPED = "stopped"
    STARTING = "starting"
    RUNNING = "running"
    RESTARTING = "restarting"
    ENABLED = "enabled"  # For a kind that has no standing process.


class ChannelStatus(Struct):
    kind: str
    summary: str
    installed: bool
    enabled: bool
    state: ChannelState
    version: str = __version__
    pid: int | None = None
    last_receive: str | None = None
    last_receive_age: int | None = None
    restarts: int = 0
    details: Json = {}  # The channel's own.
    problems: list[str] = []


class _Enabled(State):
    kinds: list[str] = []


def enabled(home: Home) -> list[str]:
    """The channels that the owner has started. They come back with the daemon."""
    return _file(home).load().kinds


def enable(home: Home, kind: str, on: bool) -> None:
    kinds = set(enabled(home))
    if on:
        kinds.add(kind)
    else:
        kinds.discard(kind)
    _file(home).save(_Enabled(sorted(kinds)))


def at_rest(home: Home, registered: RegisteredChannel) -> ChannelStatus:
    """The status of a channel that has no process under the daemon."""
    missing = registered.missing()
    status = ChannelStatus(
        registered.kind,
        registered.channel.summary,
        installed=not missing,
        enabled=registered.kind in enabled(home),
        state=ChannelState.NOT_INSTALLED if missing else ChannelState.STOPPED,
        details={"reason": missing} if missing else {},
    )
    if registered.channel.window:
        status.pid = windows.process_id(home, registered.kind)
    if status.pid:
        status.state = ChannelState.RUNNING
    return status


def _file(home: Home) -> StateFile[_Enabled]:
    return StateFile(home.var / "channels" / "enabled.json", _Enabled)
