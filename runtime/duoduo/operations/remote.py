"""Use a daemon on another machine, through ssh."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from duoduo import __version__
from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure
from duoduo.remote import machine as machines
from duoduo.wording import plural

_SshConfig = Annotated[Path | None, Option("A file for ssh to read in place of ~/.ssh/config.")]


@operation("remote use", "caller")
def use(context: Context, address: str, *, ssh_config: _SshConfig = None) -> dict[str, Any]:
    """Make this machine's terminal, page and companion talk to the daemon at USER@HOST."""
    from duoduo.client import Client
    from duoduo.operations import channel_windows
    from duoduo.remote import link

    machine = machines.named(address, ssh_config)
    link.start_daemon(machine)
    config = link.ask(machine, [], "daemon", "config")
    machine = machine._replace(socket=config["socket"], workspace=config["workspace_dir"])
    sentences = [f"Now using the daemon on {machine.name}, which works in {machine.workspace}."]
    sentences.append(_connect(context, machine))
    sentences += channel_windows.reopen_all(context)
    if Client(context.home.socket).is_up():
        sentences.append(
            "This machine's own daemon goes on with its routines and chat apps, but its reminders "
            "no longer show on this desktop. "
            f"`{machines.SWITCH}=off duoduo daemon stop` ends it."
        )
    return {"remote": machine.name, "text": "\n".join(filter(None, sentences))}


def _connect(context: Context, machine: machines.Machine) -> str:
    """Returns a warning if the versions differ. After a failure, the earlier choice stands."""
    from duoduo.remote import link

    earlier = _readable_choice(context)
    link.switch(context.home, machine)
    current = link.Link(context.home, machine)
    try:
        current.reach_daemon()
        return current.version_warning()
    except BaseException:
        link.switch(context.home, earlier)
        raise


@operation("remote install", "caller")
def install(context: Context, address: str, *, ssh_config: _SshConfig = None) -> dict[str, Any]:
    """Put this build on USER@HOST, with its service. No memory or key is copied."""
    from duoduo.remote import installing

    machine = machines.named(address, ssh_config)
    sentences = [f"Installed duoduo {__version__} on {machine.name}."]
    sentences += installing.install(machine, context.progress)
    use = _use_command(machine)
    sentences.append(f"`{use}` talks to it, and `duoduo model connect` then chooses its model.")
    return {"remote": machine.name, "version": __version__, "text": "\n".join(sentences)}


@operation("remote off", "caller")
def off(context: Context) -> dict[str, Any]:
    """Go back to this machine's own daemon. The other one goes on running."""
    from duoduo.operations import channel_windows
    from duoduo.remote import link

    earlier = _readable_choice(context)
    link.switch(context.home, None)
    sentences = ["Now using this machine's own daemon.", *channel_windows.reopen_all(context)]
    waiting = machines.count_waiting(context.home, earlier.name) if earlier else 0
    if earlier and waiting:
        sentences.append(
            f"{plural(waiting, 'message')} did not reach {earlier.name}, and will go when you "
            f"next open the chat or the companion after `{_use_command(earlier)}`."
        )
    return {"remote": None, "text": "\n".join(sentences)}


def _readable_choice(context: Context) -> machines.Machine | None:
    try:
        return machines.chosen(context.home)
    except Failure:  # Choosing anew is how a damaged file is mended.
        return None


def _use_command(machine: machines.Machine) -> str:
    options = ["--ssh-config", machine.ssh_config] if machine.ssh_config else []
    return shlex.join(["duoduo", "remote", "use", machine.name, *options])


def _show_status(status: dict[str, Any]) -> str:
    if status["remote"] is None:
        return "This machine uses its own daemon."
    rows = [(name, status[name]) for name in ("remote", "link", "version", "workspace")]
    return layout.with_problems([layout.pairs(rows)], status["problems"])


@operation("remote status", "caller", _show_status)
def status(context: Context) -> dict[str, Any]:
    """Show which machine's daemon is in use, whether it can be reached, and its version."""
    from duoduo.remote import link

    machine = machines.chosen(context.home)
    if machine is None:
        return {"remote": None}
    current = link.Link(context.home, machine)
    version = None
    try:
        version = current.ask("daemon", "status")["version"]
        problem = link.version_warning(machine, version)
    except Failure as failure:
        problem = failure.message
    return {
        "remote": machine.name,
        "link": "up" if current.is_up() else "down",
        "version": version,
        "workspace": machine.workspace,
        "problems": [problem] if problem else [],
    }
