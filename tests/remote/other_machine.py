"""A second machine: a real sshd on loopback, with keys and a home of its own."""

import getpass
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
from tests.accounts.servers import free_port, is_listening
from tests.harness import Cli, require, until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class OtherMachine:
    def __init__(self, folder, variables):
        require(SSHD, "OpenSSH's server")
        self.cli = Cli(folder, variables | {"HF_HUB_OFFLINE": "1"})
        self.folder = folder
        self.port = free_port()
        self.address = f"{getpass.getuser()}@127.0.0.1:{self.port}"
        self.known_hosts = folder / "known_hosts"
        self.authorized_keys = folder / "authorized_keys"
        self.ssh_config = folder / "ssh_config"
        self._server = None
        Path(self.cli.variables["HOME"]).mkdir()
        for name in ("host", "owner"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name]
            subprocess.run(keygen, check=True)
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        shutil.copy(folder / "owner.pub", self.authorized_keys)
        self.ssh_config.write_text(
            f"IdentityFile {folder / 'owner'}\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile /dev/null\n"
        )

    @property
    def arguments(self):
        return self.address, "--ssh-config", self.ssh_config

    def start(self):
        variables = " ".join(f'"{name}={value}"' for name, value in self.cli.variables.items())
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder / 'host'}\nPidFile none\n"
            f"AuthorizedKeysFile {self.authorized_keys}\nStrictModes no\nPermitUserRC no\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv {variables}\n"
        )
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        command = [SSHD, "-D", "-E", self.folder / "log", "-f", self.folder / "sshd_config"]
        self._server = subprocess.Popen(command)
        until(lambda: is_listening(self.port))

    def cut_off(self):
        """End sshd and each connection that it serves. The daemon there runs on."""
        for child in psutil.Process(self._server.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._server.kill()
        self._server.wait()

    def close(self):
        if self._server and self._server.poll() is None:
            self.cut_off()
        self.cli.close()
        shutil.rmtree(self.cli.home.sockets, ignore_errors=True)
