"""Opening a channel's window at login. The desktop does it, since a service has no display."""

import os
import plistlib
import re
from dataclasses import dataclass
from pathlib import Path

from duoduo import channel
from duoduo.gateways.status import enabled
from duoduo.home import Home
from duoduo.installation import Installation
from duoduo.lifecycle.service import Service
from duoduo.remote import machine


@dataclass(frozen=True)
class LoginItem:
    service: Service
    kind: str

    @property
    def path(self) -> Path:
        name = f"{self.service.name}-{self.kind}"
        if self.service.launchd:
            return self.service.path.with_name(f"{name}.plist")
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return config / "autostart" / f"{name}.desktop"

    def definition(self) -> bytes:
        variables = self.service.home.variables()
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())]
        words += [str(Installation.running().program), "channel", self.kind, "start"]
        if self.service.launchd:
            agent = {
                "Label": self.path.stem,
                "ProgramArguments": words,
                "RunAtLoad": True,
                "AbandonProcessGroup": True,
            }
            return plistlib.dumps(agent)
        command = " ".join(map(_quoted, words))
        return f"[Desktop Entry]\nType=Application\nName=duoduo\nExec={command}\n".encode()


def all_items(home: Home) -> list[LoginItem]:
    kinds = [kind for kind, entry in channel.registered().items() if entry.channel.window]
    return [LoginItem(Service(home), kind) for kind in kinds]


def bring_up_to_date(home: Home) -> None:
    """A started window opens at login wherever a daemon will be there for it."""
    has_daemon = Service(home).path.exists() or machine.chosen(home) is not None
    for item in all_items(home):
        if has_daemon and item.kind in enabled(home):
            item.path.parent.mkdir(parents=True, exist_ok=True)
            item.path.write_bytes(item.definition())
        else:
            item.path.unlink(missing_ok=True)


def _quoted(word: str) -> str:
    """A desktop entry's arguments are escaped once for the quotes, and again as a value."""
    inside_quotes = re.sub(r'["`$\\]', lambda found: "\\" + found[0], word)
    value = inside_quotes.replace("\\", "\\\\").replace("\n", "\\n").replace("%", "%%")
    return f'"{value}"'
