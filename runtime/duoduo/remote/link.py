"""The one ssh connection to the other machine, and the sockets that it brings here."""

import json
import os
import socket
import subprocess
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from duoduo import __version__, channel, detached
from duoduo.client import Client, DaemonDown
from duoduo.home import Home
from duoduo.refusal import Failure, Refusal
from duoduo.remote import machine as machines
from duoduo.remote import ssh
from duoduo.remote.machine import Machine
from duoduo.store import locks
from duoduo.waiting import WaitingMessages
from duoduo_base import atomic

_KEEPER = [sys.executable, "-P", "-m", "duoduo.remote.keeper"]


class ForwardedClient(Client):
    def is_up(self) -> bool:
        """ssh takes a connection even when nothing listens at the far end, so this asks."""
        try:
            self.request("GET", "/")
        except DaemonDown:
            return False
        except Refusal:  # There is no such path, and a daemon has said so.
            pass
        return True


class Link:
    def __init__(self, home: Home, machine: Machine) -> None:
        self.home = home
        self.machine = machine
        self.client = ForwardedClient(self._near_end("daemon"))
        self._control = _control_socket(home)

    def channel_socket(self, kind: str) -> Path:
        return self._near_end(f"c-{kind}")

    def is_up(self) -> bool:
        return Client(self._control).is_up()

    def is_chosen(self) -> bool:
        return _is_same(machines.chosen(self.home), self.machine)

    def waiting(self) -> WaitingMessages:
        return WaitingMessages(machines.waiting_folder(self.home, self.machine.name, "chat"))

    def reach_daemon(self) -> None:
        """Connect, and start the daemon there if it is not running."""
        if self.client.is_up():
            return
        self.connect()
        if not self.client.is_up():
            start_daemon(self.machine, ssh.through(self._control))
        if not self.client.is_up():
            raise Failure(
                "not_forwarded",
                f"{self.machine.name} does not pass on its daemon's socket, so set "
                "AllowStreamLocalForwarding and AllowTcpForwarding in its sshd_config, and run "
                f"`duoduo remote use {self.machine.name}` again.",
            )

    def connect(self) -> None:
        """Dial if need be, and see to it that a dropped link is dialled again."""
        try:
            self.dial()
        except Failure as failure:
            if failure.code == ssh.UNREACHABLE:
                self._start_keeper()
            raise
        self._start_keeper()

    def dial(self) -> None:
        with locks.held(_dialling_lock(self.home)):
            if self.is_chosen() and not self.is_up():
                self._start_master()

    def wait_until_dropped(self) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self._control))
            while control.recv(4096):
                pass

    def run_in_terminal(self, arguments: Sequence[str]) -> int:
        """Run a command of duoduo's there, on this process's own input and output."""
        self.connect()
        is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        options = ["-t" if is_terminal else "-T", "-o", "LogLevel=ERROR"]
        options += ssh.through(self._control)
        status = subprocess.call(ssh.command(self.machine, options, ssh.duoduo(*arguments)))
        if status == ssh.NOT_FOUND:
            raise ssh.not_installed(self.machine)
        return status

    def ask(self, *arguments: str) -> Any:
        """The result of a command of duoduo's there."""
        self.connect()
        return ask(self.machine, ssh.through(self._control), *arguments)

    def fetch(self, session: str, file: str) -> Path:
        """Copy an event's attachment to this machine. The other does not choose where."""
        own_folder = f"{zlib.crc32(f'{session} {file}'.encode()):08x}"
        name = PurePosixPath(file).name.lstrip(".") or "file"
        path = self.machine.folder(self.home) / "files" / own_folder / name
        atomic.write(path, self.client.attachment(session, file), durable=False)
        return path

    def version_warning(self) -> str:
        return version_warning(self.machine, self.client.request("GET", "/v1/status")["version"])

    def forward_page(self, url: str) -> str:
        """Bring the page at this address there to a loopback port here, and give its address."""
        address = urlsplit(url)
        far_end = f"127.0.0.1:{address.port}"
        if not (self.machine.page_forward.endswith(far_end) and self._forwards_page()):
            near_end = f"127.0.0.1:{_free_port(address.port or 0)}"
            self.machine = self.machine._replace(page_forward=f"{near_end}:{far_end}")
            machines.choose(self.home, self.machine)
            if not self._forwards_page():
                raise Failure("port_taken", f"ssh could not listen on {near_end}. Try again.")
        near_end = self.machine.page_forward.removesuffix(f":{far_end}")
        return address._replace(netloc=near_end).geturl()

    def _forwards_page(self) -> bool:
        """Asking again for a port that the link already has does no harm."""
        options = ["-O", "forward", "-L", self.machine.page_forward, *ssh.through(self._control)]
        done = subprocess.run(ssh.command(self.machine, options), capture_output=True, check=False)
        return done.returncode == 0

    def _start_master(self) -> None:
        """ssh goes into the background once it has signed in."""
        atomic.make_folder(self.home.sockets)
        self._control.unlink(missing_ok=True)
        options = ["-f", "-N", "-o", "ControlMaster=yes", *ssh.through(self._control)]
        options += ["-o", "StreamLocalBindUnlink=yes", "-o", "StreamLocalBindMask=0177"]
        for forward in self._forwards():
            options += ["-L", forward]
        log = self.home.run / "ssh.log"
        with log.open("wb") as output:
            status = subprocess.call(
                ssh.command(self.machine, options),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                start_new_session=True,
            )
        if status:
            raise ssh.explained(self.machine, log.read_text(errors="replace"))

    def _forwards(self) -> list[str]:
        daemon = PurePosixPath(self.machine.socket)
        forwards = [f"[{self.client.path}]:[{daemon}]"]
        for kind, entry in channel.registered().items():
            if entry.channel.window:
                far_end = daemon.with_name(channel.socket_of(self.home, kind).name)
                forwards.append(f"[{self.channel_socket(kind)}]:[{far_end}]")
        if self.machine.page_forward:
            forwards.append(self.machine.page_forward)
        return forwards

    def _start_keeper(self) -> None:
        if locks.holder(keeper_lock(self.home)) is None:
            variables = {**os.environ, **self.home.variables()}
            detached.start(_KEEPER, variables, self.home.run / "keeper.log")

    def _near_end(self, name: str) -> Path:
        return self.home.sockets / f"remote-{name}"  # A starting daemon removes every `*.sock`.


def in_use(home: Home) -> Link | None:
    machine = machines.in_use(home)
    return Link(home, machine) if machine else None


def switch(home: Home, machine: Machine | None) -> None:
    """End the link that there is, and choose another machine, or none."""
    with locks.held(_dialling_lock(home)):
        machines.choose(home, machine)
        locks.end_holder(keeper_lock(home))
        control = _control_socket(home)
        if Client(control).is_up():
            anywhere = Machine("anywhere")  # The control socket alone says which link is meant.
            ssh.run(anywhere, ["-O", "exit", *ssh.through(control)])
            Link(home, anywhere).wait_until_dropped()
        for near_end in home.sockets.glob("remote-*"):
            near_end.unlink(missing_ok=True)


def keeper_lock(home: Home) -> Path:
    return home.run / "keeper.lock"


def start_daemon(machine: Machine, options: Sequence[str] = ()) -> None:
    if not ask(machine, options, "daemon", "status")["running"]:
        ask(machine, options, "daemon", "start")


def ask(machine: Machine, options: Sequence[str], *arguments: str) -> Any:
    done = ssh.run(machine, options, ssh.duoduo(*arguments, "--json"))
    if done.returncode == ssh.NOT_FOUND:
        raise ssh.not_installed(machine)
    if done.returncode == 0:
        with suppress(ValueError):  # A greeting from the shell there may come before the result.
            return json.loads(ssh.last_line(done.stdout.decode(errors="replace")))
    cause = ssh.last_line(done.stderr.decode(errors="replace"))
    raise Failure("remote_failed", f"On {machine.name}, `duoduo {arguments[0]}` failed: {cause}")


def version_warning(machine: Machine, theirs: str) -> str:
    if theirs == __version__:
        return ""
    return (
        f"{machine.name} runs duoduo {theirs} and this is {__version__}. "
        f"`duoduo remote install {machine.name}` puts this build there."
    )


def _is_same(chosen: Machine | None, machine: Machine) -> bool:
    return chosen is not None and chosen.name == machine.name


def _free_port(wanted: int) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", wanted)):
        return wanted
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _control_socket(home: Home) -> Path:
    return home.sockets / "ssh"


def _dialling_lock(home: Home) -> Path:
    return home.run / "dialling.lock"
