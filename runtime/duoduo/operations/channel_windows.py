"""The verbs of a channel that has a window. They run in the caller, which has a screen."""

from contextlib import suppress
from typing import Any

from duoduo import channel
from duoduo.channel import RegisteredChannel
from duoduo.client import Client
from duoduo.operations import dispatch, registry
from duoduo.operations.registry import Context
from duoduo.refusal import Failure


def start(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Open this channel's window, or bring it forward. With the service, it opens at login."""
    from duoduo.gateways import windows
    from duoduo.gateways.status import enable
    from duoduo.lifecycle import login_items

    entry.require()
    was_open = windows.process_id(context.home, entry.kind)
    windows.open_window(context.home, entry, _way_to_daemon(context, entry))
    try:
        warning = _open_socket(context, entry)
    except Failure:
        if not was_open:
            windows.close_window(context.home, entry.kind)
        raise
    enable(context.home, entry.kind, True)
    login_items.bring_up_to_date(context.home)
    text = f"The {entry.kind} channel is running. {warning}".strip()
    return status(context, entry) | {"text": text}


def stop(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Close this channel's window until it is started again. Its replies wait in the outbox."""
    from duoduo.gateways import windows
    from duoduo.gateways.status import enable
    from duoduo.lifecycle import login_items
    from duoduo.remote import link

    windows.close_window(context.home, entry.kind)
    remote = link.in_use(context.home)
    clients = [Client(context.home.socket)]
    if remote:
        clients.append(remote.client)
    for client in clients:
        with suppress(Failure):  # A daemon that is away has no socket to close.
            _switch_socket(client, entry, on=False)
    enable(context.home, entry.kind, False)
    login_items.bring_up_to_date(context.home)
    return status(context, entry) | {"text": f"The {entry.kind} channel is stopped."}


def restart(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Close this channel's window and open it again."""
    from duoduo.gateways import windows

    windows.close_window(context.home, entry.kind)
    return start(context, entry)


def status(context: Context, entry: RegisteredChannel) -> dict[str, Any]:
    """Show whether this channel's window is open on this machine."""
    from duoduo.gateways.status import at_rest

    return registry.as_json(at_rest(context.home, entry))


def reopen_all(context: Context) -> list[str]:
    """After a change of daemon. Returns a sentence for each window that did not come back."""
    from duoduo.gateways import windows
    from duoduo.lifecycle import login_items

    sentences = []
    for entry in channel.registered().values():
        if windows.process_id(context.home, entry.kind):
            try:
                restart(context, entry)
            except Failure as failure:
                sentences.append(f"The {entry.kind} channel is closed. {failure.message}")
    login_items.bring_up_to_date(context.home)
    return sentences


def _way_to_daemon(context: Context, entry: RegisteredChannel) -> dict[str, str]:
    from duoduo.remote import link

    remote = link.in_use(context.home)
    if remote is None:
        return {"ALADUO_SOCKET": str(channel.socket_of(context.home, entry.kind))}
    return {
        "ALADUO_SOCKET": str(remote.channel_socket(entry.kind)),
        "ALADUO_REMOTE_NAME": remote.machine.name,
    }


def _open_socket(context: Context, entry: RegisteredChannel) -> str:
    """Returns a warning. A machine that is out of reach, as at login, is waited for."""
    from duoduo.remote import link, ssh

    remote = link.in_use(context.home)
    if remote is None:
        _start_own_daemon(context)
        _switch_socket(Client(context.home.socket), entry, on=True)
        return ""
    try:
        remote.reach_daemon()
    except Failure as failure:
        if failure.code != ssh.UNREACHABLE:
            raise
        return failure.message
    warning = remote.version_warning()
    try:
        _switch_socket(remote.client, entry, on=True)
    except Failure as failure:
        advice = f"`duoduo remote install {remote.machine.name}` puts this build there."
        cause = f"The daemon there does not know this channel. {warning or advice}"
        raise Failure("version_mismatch", cause) from failure
    return warning


def _start_own_daemon(context: Context) -> None:
    """At login the service may be starting it at this moment, and must not be overtaken."""
    from duoduo.lifecycle.service import Service

    if Service(context.home).path.exists():
        with suppress(Failure):
            dispatch.call(context, "daemon start")
    dispatch.ensure_daemon(context.home)


def _switch_socket(client: Client, entry: RegisteredChannel, *, on: bool) -> None:
    client.operate("channel socket", {"kind": entry.kind, "on": on}, lambda kind, value: None)
