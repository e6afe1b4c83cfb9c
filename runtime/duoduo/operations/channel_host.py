"""What a channel's process asks of the daemon. These are on its socket, and are no commands."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duoduo import __version__, channel
from duoduo.channel import RegisteredChannel
from duoduo.operations.registry import Context, operation
from duoduo.refusal import Failure, Refusal

if TYPE_CHECKING:
    from duoduo.gateways.supervisor import Supervisor

# What the methods of a Host call. Every channel's socket may.
HOST_OPERATIONS = [
    "channel settings",
    "channel configure",
    "channel projects",
    "channel commands",
    "channel notice",
    "channel report",
]


@operation("channel settings", hidden=True)
def settings(
    context: Context, kind: str, session: str = "", own_keys: bool = True
) -> dict[str, Any]:
    from duoduo.store import keys

    declared = own_channel(context, kind, session).channel.settings
    store = context.core.store
    resolved = store.settings(session) if session else store.config.host(kind)
    names = [f"{kind}.{name}" for name in declared if own_keys]
    found = {name: resolved[keys.find(name)] for name in names}
    workspace, layer = resolved.resolve(keys.WORKSPACE)
    found["workspace"] = workspace if layer == "instance" else None
    return found


@operation("channel configure", hidden=True)
def configure(
    context: Context, kind: str, session: str, values: dict[str, Any], shared: bool = False
) -> str:
    from duoduo_base import atomic

    own_channel(context, kind, session)
    changes = {name: _checked(context, kind, name, value) for name, value in values.items()}
    store = context.core.store
    store.sessions.open(session)
    if shared:
        store.sessions.share(session)
    path = store.config.instance_path(session)
    if not path.exists():
        store.git.require_ready()
        atomic.write(path, "---\n---\n")
    store.config.change(path, changes)
    return str(path.parent)


def _checked(context: Context, kind: str, name: str, value: Any) -> Any:
    from duoduo.store import keys
    from duoduo.tools import folders

    caller = context.caller
    may_set = name.startswith(f"{kind}.") or (name == "workspace" and "owner" in caller.origins)
    if caller.role == "channel" and not may_set:
        raise Refusal("out_of_scope", f"This socket cannot set {name}.")
    if value is None:
        return None
    value = keys.find(name).normalised(value)
    if name == "workspace":
        folders.check(context.home.workspace / Path(value).expanduser(), context.home)
    return value


@operation("channel projects", hidden=True)
def projects(context: Context, kind: str) -> dict[str, Any]:
    """The default workspace, and the narrower folders that a conversation can be bound to."""
    from duoduo.store import keys

    own_channel(context, kind)
    if "owner" not in context.caller.origins:
        raise Refusal("out_of_scope", "Only a channel that speaks for the owner can list projects.")
    configured = context.core.store.config.host(kind)
    names = [configured[keys.WORKSPACE] or "", *configured[keys.FOLDERS]]
    root, *added = [context.home.workspace / Path(name).expanduser() for name in names]
    children = sorted(path for path in root.glob("[!.]*") if not path.is_symlink())
    found = [str(path) for path in (*children, *added) if path.is_dir()]
    return {"root": str(root), "projects": found}


@operation("channel commands", hidden=True)
def commands(context: Context, arguments: bool = False) -> dict[str, str]:
    """The chat commands for a menu, with what each does, or with what each takes."""
    from duoduo.sessions.command_names import COMMANDS

    return {name: each.arguments if arguments else each.meaning for name, each in COMMANDS.items()}


@operation("channel notice", hidden=True)
def notice(context: Context, kind: str, session: str, text: str, once: str = "") -> str:
    own_channel(context, kind, session)
    name = f"{session} {once}" if once else ""
    return context.core.store.door.notice(session, text[:4000], once=name).id


@operation("channel retire", hidden=True)
async def retire(context: Context, kind: str, session: str) -> bool:
    """Empty a session, so that a new conversation under its key starts with nothing."""
    from duoduo.sessions import audience

    own_channel(context, kind, session)
    store = context.core.store
    if store.sessions.get(session) is not None:
        audience.retire(store, session)
    if context.supervisor and context.caller.role == "owner":
        await context.supervisor.renew([kind])
    return True


@operation("channel history", hidden=True)
def history(
    context: Context, kind: str, session: str, create: bool = False, last: int = 0
) -> list[dict[str, Any]]:
    """What is left of a session after clear and undo, or its `last` events, oldest first."""
    own_channel(context, kind, session)
    store = context.core.store
    if create:
        store.sessions.open(session)
    if store.sessions.get(session) is None:
        raise Refusal("unknown_session", f"There is no session {session[:80]!r}. Start a new one.")
    forgotten = context.core.memory.memory_pages.forgotten()
    left = map(forgotten.from_event, islice(store.timeline.backwards(session), last or None))
    return [event.to_json() for event in left][::-1]


@operation("channel open", hidden=True)
def open_session(context: Context, kind: str, session: str) -> int:
    """Create a session if it is new. Returns the `seq` of the newest event on the spine."""
    own_channel(context, kind, session)
    context.core.store.sessions.open(session)
    return context.core.store.spine.seq


@operation("channel report", hidden=True)
def report(
    context: Context,
    kind: str,
    *,
    received: bool = False,
    details: dict[str, Any] | None = None,
    problems: dict[str, Any] | None = None,
    version: str = "",
    failure: dict[str, Any] | None = None,
) -> bool:
    """A process gives its version as it begins, its health as it runs, its failure as it ends."""
    own_channel(context, kind)
    gateway = supervisor_of(context).gateway(kind)
    if version not in ("", __version__):
        cause = f"The channel is {version} and the daemon is {__version__}."
        raise Refusal("version_mismatch", f"{cause} Run `duoduo daemon restart`.")
    if failure:
        gateway.failure = Failure.from_json(failure)
    elif not version:
        gateway.report(received, details or {}, problems or {})
    return True


@operation("channel socket", "daemon", hidden=True)
async def switch_socket(context: Context, kind: str, on: bool) -> bool:
    """Open or close the socket of a channel whose window the owner starts on their own screen."""
    if on:
        await supervisor_of(context).start(channel.find(kind))
    else:
        await supervisor_of(context).stop(kind)
    return True


def supervisor_of(context: Context) -> "Supervisor":
    if not context.supervisor:
        cause = "Channels run under the daemon. Start it with `duoduo daemon start`."
        raise Refusal("daemon_down", cause)
    return context.supervisor


def own_channel(context: Context, kind: str, session: str = "") -> RegisteredChannel:
    other_channel = context.caller.role == "channel" and context.caller.name != kind
    other_session = bool(session) and not session.startswith(f"{kind}:")
    if other_channel or other_session:
        raise Refusal("out_of_scope", "A channel reaches only its own sessions.")
    return channel.find(kind)
