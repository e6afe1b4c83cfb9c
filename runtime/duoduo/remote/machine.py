"""Which machine's daemon this one talks to. Every command reads this, so it imports little."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from duoduo.home import Home
from duoduo.refusal import Failure, Refusal

SWITCH = "ALADUO_REMOTE"  # `off` keeps one command on this machine.
_FORMAT = 1
_ADDRESS = re.compile(
    r"(?:ssh://)?(?P<user>\w[\w.@\\-]*@)?"
    r"(?:(?P<name>\w[\w.-]*)|\[(?P<numbers>[\w:.]+)\])"
    r"(?::(?P<port>\d{1,5}))?"
)


class Machine(NamedTuple):
    destination: str  # As ssh takes it.
    port: str = ""
    ssh_config: str = ""  # A file in place of the user's own.
    socket: str = ""  # Its daemon's.
    workspace: str = ""
    page_forward: str = ""  # As `ssh -L` takes it, once the page has been opened.

    @property
    def name(self) -> str:
        return f"{self.destination}:{self.port}" if self.port else self.destination

    def folder(self, home: Home) -> Path:
        return _folder_of(home, self.name)


def _folder_of(home: Home, name: str) -> Path:
    """For what is on its way to a machine, or has come from it."""
    return home.var / "remote" / f"{zlib.crc32(name.encode()):08x}"


def waiting_folder(home: Home, name: str, sender: str) -> Path:
    """Each sender has one of its own, since each may write only to its own conversations."""
    return _folder_of(home, name) / "waiting" / sender


def count_waiting(home: Home, name: str) -> int:
    return len(list(waiting_folder(home, name, "").glob("*/[0-9]*.json")))


def named(address: str, ssh_config: Path | None) -> Machine:
    parts = _ADDRESS.fullmatch(address.strip())
    if parts is None:
        cause = f"{address[:80]!r} is not an address. Give USER@HOST, or USER@HOST:PORT."
        raise Refusal("bad_address", cause)
    destination = (parts["user"] or "") + (parts["name"] or parts["numbers"])
    return Machine(destination, parts["port"] or "", str(ssh_config or ""))


def in_use(home: Home) -> Machine | None:
    """None where the daemon is this machine's, as it always is for a session or a channel."""
    if "ALADUO_SOCKET" in os.environ or os.environ.get(SWITCH, "").lower() == "off":
        return None
    return chosen(home)


def chosen(home: Home) -> Machine | None:
    try:
        content = _path(home).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return _parsed(content)
    except ValueError:
        cause = f"{_path(home)} is damaged. Run `duoduo remote use USER@HOST` or `remote off`."
        raise Failure("damaged_state", cause) from None


def choose(home: Home, machine: Machine | None) -> None:
    from duoduo_base import atomic

    if machine is None:
        _path(home).unlink(missing_ok=True)
    else:
        atomic.write(_path(home), json.dumps({"v": _FORMAT, **machine._asdict()}, indent=1))


def _parsed(content: bytes) -> Machine:
    stored = json.loads(content)
    if not isinstance(stored, dict) or stored.get("v") != _FORMAT:
        raise ValueError("it is of another format")
    machine = Machine(*(str(stored.get(name, "")) for name in Machine._fields))
    if not machine.destination or not machine.socket:
        raise ValueError("it names no daemon")
    return machine


def _path(home: Home) -> Path:
    return home.var / "remote.json"
