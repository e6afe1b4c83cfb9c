"""The editor bridge: the Agent Client Protocol on standard input and output."""

import json
import sys
from collections.abc import Iterable

from duoduo.channel import Channel, Check, Command, Host
from duoduo.installation import Installation
from duoduo.starting import imports_uncollected


async def stdio(host: Host) -> None:
    """Speak ACP on standard input and output. An editor launches this."""
    with imports_uncollected():
        from duoduo_channels.acp import bridge

    await bridge.run(host)


def started(host: Host) -> str:
    # An editor started from the desktop has neither the shell's PATH nor its variables.
    program, *arguments = _command()
    agent = {"type": "custom", "command": program, "args": arguments, "env": host.home.variables()}
    settings = json.dumps({"agent_servers": {"duoduo": agent}}, indent=2)
    return f"Add this to Zed's settings.json, or give any ACP editor its command:\n{settings}"


def _command() -> list[str]:
    words = ["channel", "acp", "stdio"]
    program = Installation.running().program
    if program.exists():
        return [str(program), *words]
    return [sys.executable, "-P", "-m", "duoduo", *words]


def doctor(host: Host) -> Iterable[Check]:
    if host.call("channel acp status")["enabled"]:
        yield Check(True, "Editors may connect.")
    else:
        yield Check(False, "It is stopped. Run `duoduo channel acp start`.")


channel = Channel(
    "Editor panes, over the Agent Client Protocol",
    modules=("acp",),
    origins=("owner",),
    commands={"stdio": Command(stdio)},
    started=started,
    doctor=doctor,
    stays_here=True,
)
