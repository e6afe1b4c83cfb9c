"""What a channel package builds on: its declaration, and the host that its code is handed.

The command line and the daemon import each declaration, so its module must import nothing heavy.
"""

import functools
import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from duoduo.environment import Declared, Environment
from duoduo.home import Home
from duoduo.refusal import Refusal, unknown

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_KIND = re.compile(r"[a-z][a-z0-9_]{0,19}")

PROTOCOL = 1  # Rises when a channel written for the last one would stop working.
# What a connected assistant needs to send or get mail.
MAIL_SCOPES = ("sessions:read", "sessions:notify")


class Setting(NamedTuple):
    """A descriptor key. Its type is a named one, or a tuple of the words to choose from."""

    type: Literal["text", "texts", "flag", "count", "amount", "endpoint"] | tuple[str, ...]
    default: Any = None


class Check(NamedTuple):
    ok: bool | None  # None means that it could not be checked, which is not a failure.
    text: str


class Command(NamedTuple):
    """A subcommand for the owner's terminal. The function takes the host, then its arguments."""

    function: Callable[..., Any]  # May be async, and may return an iterator of items.
    show: Callable[[Any], str] = lambda result: str(result["text"])


@dataclass(frozen=True)
class Host:
    """A channel's view of duoduo. Every call is a short blocking request, safe from any thread."""

    home: Home
    kind: str
    environment: Environment
    operate: Callable[[str, dict[str, Any]], Any]
    progress: Callable[[str], None] = print

    @property
    def folder(self) -> Path:
        """Private state, outside Git."""
        folder = self.home.var / "channels" / self.kind
        for path in (self.home.root, self.home.var, folder.parent, folder):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @property
    def socket(self) -> Path:
        """The scoped socket, which exists while the daemon runs and the channel is started."""
        return socket_of(self.home, self.kind)

    def call(self, operation: str, /, **arguments: Any) -> Any:
        """Run an operation. One that streams gives the list of its items."""
        return self.operate(operation, arguments)

    def settings(self, session: str = "") -> dict[str, Any]:
        """The channel's own keys as they are now, and a session's `workspace`."""
        return dict(self.call("channel settings", kind=self.kind, session=session))

    def workspace(self, session: str) -> str | None:
        """The folder that a session is bound to. A bad value under another key does not matter."""
        found: str | None = self.call(
            "channel settings", kind=self.kind, session=session, own_keys=False
        )["workspace"]
        return found

    def configure(self, session: str, settings: Mapping[str, Any], *, shared: bool = False) -> Path:
        """Create or change a session's descriptor, and return its folder. None removes a key."""
        return Path(
            self.call(
                "channel configure", kind=self.kind, session=session, values=settings, shared=shared
            )
        )

    def instances(self) -> list[str]:
        """The sessions that have an instance descriptor."""
        from urllib.parse import unquote

        found = (self.home.kernel / "channels" / self.kind).glob("*/descriptor.md")
        return sorted(f"{self.kind}:{unquote(path.parent.name)}" for path in found)

    def notice(self, session: str, text: str, *, once: str = "") -> None:
        """Put a text in a session's outbox. A repeat under the name `once` adds nothing."""
        self.call("channel notice", kind=self.kind, session=session, text=text, once=once)

    def report(self, **details: Any) -> None:
        """Show details in status. `start` waits for the first `report`, `received` or `problem`."""
        self.call("channel report", kind=self.kind, details=details)

    def received(self) -> None:
        """The platform has just been heard from. This also clears the problem named `receive`."""
        self.call("channel report", kind=self.kind, received=True, problems={"receive": ""})

    def problem(self, name: str, text: str) -> None:
        """Show a fault in status until it is cleared with an empty text."""
        self.call("channel report", kind=self.kind, problems={name: text})


@dataclass(frozen=True)
class Channel:
    summary: str
    # `module:function`, called with the host in the channel's process. Without it there is none.
    serve: str = ""
    extra: str = ""  # The extra of the channel's own distribution that `install` installs.
    modules: Sequence[str] = ()  # Top-level modules without which it counts as not installed.
    origins: Sequence[Literal["owner", "assistant", "guest", "task"]] = ("guest",)
    operations: Sequence[str] = ()  # What its socket may call, beside the host's own methods.
    variables: Sequence[str] = ()  # Prefixes of the variables that its process is given.
    required: Sequence[str] = ()  # Variables without which it cannot start.
    # `name` is the descriptor key `KIND.name`.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # By the words after `duoduo channel KIND`.
    commands: Mapping[str, Command] = field(default_factory=dict)
    install: Callable[[Host], object] | None = None  # Runs after the extra is installed.
    started: Callable[[Host], str] | None = None  # Text that `start` prints. It runs in the daemon.
    doctor: Callable[[Host], Iterable[Check]] | None = None
    doctor_needs_stop: bool = False
    protocol: int = 1
    secrets: Sequence[str] = ()  # Variables to mask although their names do not say so.
    secret_files: Sequence[str] = ()  # In its folder. A backup holds them only with `--secrets`.
    # A module to run on the owner's screen, in place of `serve`. It outlives the daemon. Like the
    # owner, its socket follows every conversation and may decide any approval.
    window: str = ""
    stays_here: bool = False  # Its commands are this machine's, even while a remote is in use.
    after_install: str = ""  # What `install` names as the next step, if that is not `start`.

    @property
    def prefixes(self) -> tuple[str, ...]:
        """How the names of all its variables begin."""
        return (*self.variables, *self.required, *self.secrets)


class RegisteredChannel(NamedTuple):
    """One whose declaration cannot be imported is blank, and `broken` gives the reason."""

    kind: str
    channel: Channel
    distribution: str
    broken: str = ""

    def missing(self) -> str:
        """Why it is not installed, if it is not."""
        importlib.invalidate_caches()
        absent = [name for name in self.channel.modules if not importlib.util.find_spec(name)]
        if absent:
            return f"it needs {', '.join(absent)}"
        return self.broken

    def require(self) -> Channel:
        missing = self.missing()
        if missing:
            raise Refusal(
                "channel_not_installed",
                f"The {self.kind} channel is not installed: {missing}. "
                f"Run `duoduo channel {self.kind} install`.",
            )
        if self.channel.protocol != PROTOCOL:
            raise Refusal(
                "version_mismatch",
                f"The {self.kind} channel speaks protocol {self.channel.protocol} "
                f"and duoduo speaks {PROTOCOL}. Upgrade the older one.",
            )
        return self.channel


@functools.cache
def registered() -> dict[str, RegisteredChannel]:
    from importlib.metadata import entry_points

    points = sorted(entry_points(group="duoduo.channels"), key=lambda point: point.name)
    return {point.name: _load(point) for point in points if _KIND.fullmatch(point.name)}


def _load(point: "EntryPoint") -> RegisteredChannel:
    distribution = point.dist.name if point.dist else ""
    try:
        declared = point.load()
    except Exception as error:  # noqa: BLE001 - Another's package may fail in any way.
        cause = str(error)
    else:
        if isinstance(declared, Channel):
            return RegisteredChannel(point.name, declared, distribution)
        cause = "not a Channel"
    return RegisteredChannel(
        point.name, Channel(""), distribution, f"{point.value} fails ({cause})"
    )


@functools.cache
def declared_variables() -> Declared:
    channels = [each.channel for each in registered().values()]
    prefixes = [name for each in channels for name in each.prefixes]
    secrets = [name for each in channels for name in each.secrets]
    return Declared(tuple(prefixes), tuple(secrets))


def environment_of(home: Home, process: Mapping[str, str] = os.environ) -> Environment:
    """A home's variables, with what the channels declare about theirs."""
    return Environment(home.env_file, process, declared_variables)


def find(kind: str) -> RegisteredChannel:
    if kind not in registered():
        raise unknown("unknown_channel", "channel", kind, registered())
    return registered()[kind]


def socket_of(home: Home, kind: str) -> Path:
    return home.sockets / f"c-{kind}.sock"


def log_of(home: Home, kind: str) -> Path:
    return home.var / "channels" / f"{kind}.log"
