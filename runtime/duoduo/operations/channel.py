"""Reach duoduo from a chat app, an editor, a room or another assistant."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from duoduo import __version__, channel
from duoduo.channel import Check, Command, Host, RegisteredChannel, environment_of
from duoduo.operations import (
    channel_model,  # noqa: F401 - It defines operations of this group.
    channel_windows,
    dispatch,
    layout,
    registry,
)
from duoduo.operations.channel_host import supervisor_of
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure, Refusal


@operation(
    "channel list", show=layout.table("kind", "state", "summary", empty="No channel is registered.")
)
def list_channels(context: Context) -> list[dict[str, Any]]:
    """Show every channel, and whether it is installed and running."""
    return [status(context, entry) for entry in channel.registered().values()]


@operation("channel install", "caller")
def install_named(context: Context, name: str) -> dict[str, Any]:
    """Install what a channel needs. NAME is its kind, or @openduo/channel-KIND."""
    return install(
        context,
        channel.find(name.strip().lower().removeprefix("@openduo/channel-").partition("@")[0]),
    )


@operation("channel set")
def set_variable(
    context: Context,
    name: str,
    *,
    value: Annotated[str, Option("A file that holds it, or - to paste it.", reads=True)],
) -> dict[str, Any]:
    """Store one of a channel's variables in .env. An empty value removes it."""
    is_well_formed = re.fullmatch(r"[A-Z][A-Z0-9_]*[A-Z0-9]", name)
    prefixes = channel.declared_variables().prefixes
    if not is_well_formed or not name.startswith(prefixes):
        known = ", ".join(sorted(set(prefixes)))
        raise Refusal("bad_value", f"Name a channel's variable. They begin with: {known}.")
    context.core.store.environment.set(name, value.strip() or None)
    done = "stored" if value.strip() else "removed"
    return {"text": f"{name} is {done}. That applies when its channel next starts."}


def install(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Install what this channel needs."""
    from duoduo.gateways import installing

    installed = installing.install(entry, context.progress)
    channel.registered.cache_clear()
    entry = channel.find(entry.kind)
    missing = entry.missing()
    if missing:
        raise Failure("install_failed", f"The {entry.kind} channel still cannot run: {missing}.")
    if entry.channel.install:
        entry.channel.install(_host(context, entry))
    next_step = entry.channel.after_install or f"Start it with `duoduo channel {entry.kind} start`."
    text = f"The {entry.kind} channel is installed. {next_step}"
    return {"kind": entry.kind, "requirements": installed, "text": text}


async def start(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Start this channel, now and whenever the daemon starts."""
    await supervisor_of(context).start(entry)
    return _started(context, entry)


def _started(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    extra = entry.channel.started(_host(context, entry)) if entry.channel.started else ""
    now = status(context, entry)
    lines = [
        f"The {entry.kind} channel is {now['state']}.",
        extra,
        *(f"! {text}" for text in now["problems"]),
    ]
    return now | {"text": "\n".join(filter(None, lines))}


async def stop(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Stop this channel until it is started again. Its replies wait in the outbox."""
    from duoduo.gateways.status import enable

    if context.supervisor:
        await context.supervisor.stop(entry.kind)
    else:
        enable(context.home, entry.kind, False)
    return status(context, entry) | {"text": f"The {entry.kind} channel is stopped."}


async def restart(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Stop this channel and start it, with its credentials read afresh."""
    await supervisor_of(context).start(entry, afresh=True)
    return _started(context, entry)


def status(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Show whether this channel runs, when it last heard from its platform, and what is wrong."""
    from duoduo.gateways.status import at_rest

    if context.supervisor:
        return registry.as_json(context.supervisor.status(entry))
    return registry.as_json(at_rest(context.home, entry))


def _show_status(now: dict[str, Any]) -> str:
    rows = [(now["kind"], _state_in_words(now)), ("version", now["version"])]
    if now["pid"] or now["restarts"]:
        heard = f"{now['last_receive_age']} s ago" if now["last_receive"] else "never"
        rows += [("last receive", heard), ("restarts", now["restarts"])]
    rows += now["details"].items()
    problems = list(now["problems"])
    if now["version"] != __version__:
        cause = f"The daemon is {now['version']} and this is {__version__}."
        problems.append(f"version_mismatch: {cause} Run `duoduo daemon restart`.")
    return "\n".join([layout.pairs(rows), *(f"! {text}" for text in problems)])


def _show_window(now: dict[str, Any]) -> str:
    state = f"running, process {now['pid']}" if now["pid"] else now["state"]
    return layout.pairs([(now["kind"], state), *now["details"].items()])


def _state_in_words(now: dict[str, Any]) -> str:
    if now["pid"]:
        return f"{now['state']}, process {now['pid']}"
    if now["enabled"] and now["state"] == "stopped":
        return "stopped; it starts with the daemon"
    return str(now["state"])


def logs(
    context: Context,
    entry: RegisteredChannel,
    *,
    lines: Annotated[int, Option("How many lines.", ("-n", "--lines"))] = 100,
) -> Iterator[str]:
    """Print the end of this channel's log."""
    return layout.last_lines(channel.log_of(context.home, entry.kind), lines)


def doctor(context: Context, entry: RegisteredChannel) -> list[dict[str, Any]]:
    """Check this channel's installation, credentials and settings."""
    from duoduo.store.secrets import Mask

    host = _host(context, entry)
    now = host.call(f"channel {entry.kind} status")
    if entry.channel.doctor_needs_stop and now["state"] not in ("stopped", "not installed"):
        advice = f"Stop the channel first, with `duoduo channel {entry.kind} stop`."
        raise Refusal("channel_running", advice)
    checks: list[Check] = []
    try:
        checks.extend(_checks(host, entry, now["problems"]))
    except Failure as failure:
        checks.append(Check(False, failure.message))
    mask = Mask(host.environment)
    return mask([check._asdict() for check in checks])


def _checks(host: Host, entry: RegisteredChannel, problems: list[str]) -> Iterator[Check]:
    from duoduo.gateways.gateway import variables

    declared = entry.require()
    yield Check(True, f"The {entry.kind} channel is installed.")
    for problem in problems:
        yield Check(False, problem)
    variables(entry, host.home, host.environment)
    for session in ("", *host.instances()):
        host.settings(session)
    if declared.doctor:
        yield from declared.doctor(host)


def _host(context: Context, entry: RegisteredChannel) -> Host:
    def operate(name: str, arguments: dict[str, Any]) -> Any:
        if context.opened:
            return registry.find(name).call(context, arguments)
        items: list[Any] = []

        def collect(kind: str, value: Any) -> None:
            if kind == "item":
                items.append(value)
            else:
                context.report(kind, value)

        result = dispatch.run(context.home, registry.find(name), arguments, collect)
        return items if result is None else result

    environment = context.core.store.environment if context.opened else environment_of(context.home)
    return Host(context.home, entry.kind, environment, operate, context.progress)


def _verb(function: Callable[..., Any], entry: RegisteredChannel) -> Callable[..., Any]:
    """A function of a channel as an operation on this one."""

    def run(context: Context, /, **options: Any) -> Any:
        return function(context, entry, **options)

    first, _, *rest = inspect.signature(function).parameters.values()
    run.__signature__ = inspect.Signature([first, *rest])  # type: ignore[attr-defined]
    run.__doc__ = function.__doc__
    return run


def _command(command: Command, entry: RegisteredChannel) -> Callable[..., Any]:
    @functools.wraps(command.function)
    def run(context: Context, /, *arguments: Any, **options: Any) -> Any:
        import asyncio

        try:
            result = command.function(_host(context, entry), *arguments, **options)
            return asyncio.run(result) if inspect.iscoroutine(result) else result
        except ModuleNotFoundError:
            entry.require()
            raise

    return run


def _define(entry: RegisteredChannel) -> None:
    words = f"channel {entry.kind}"
    registry.summaries[words] = entry.channel.summary
    verbs: dict[Callable[..., Any], Callable[[Callable[..., Any]], object]] = {
        install: operation(f"{words} install", "caller"),
        start: operation(f"{words} start", "daemon"),
        stop: operation(f"{words} stop"),
        restart: operation(f"{words} restart", "daemon"),
        status: operation(f"{words} status", show=_show_status),
        logs: operation(f"{words} logs", "caller", str),
        doctor: operation(f"{words} doctor", "caller", layout.checks, failed=layout.any_failed),
    }
    if entry.channel.window:
        verbs[channel_windows.start] = operation(f"{words} start", "caller")
        verbs[channel_windows.stop] = operation(f"{words} stop", "caller")
        verbs[channel_windows.restart] = operation(f"{words} restart", "caller")
        verbs[channel_windows.status] = operation(f"{words} status", show=_show_window)
    for function, define in verbs.items():
        define(_verb(function, entry))
    _define_commands(words, entry)


def _define_commands(words: str, entry: RegisteredChannel) -> None:
    verbs_by_group: dict[str, list[str]] = {}
    for name, command in entry.channel.commands.items():
        define = operation(f"{words} {name}", "caller", command.show)
        define(_command(command, entry))
        group, _, verb = name.rpartition(" ")
        if group:
            verbs_by_group.setdefault(group, []).append(verb)
    for group, verbs in verbs_by_group.items():
        registry.summaries[f"{words} {group}"] = f"{', '.join(verbs).capitalize()}."


for _entry in channel.registered().values():
    _define(_entry)
