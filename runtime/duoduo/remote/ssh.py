"""Running the system's ssh, and saying in a sentence why it did not get through."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from duoduo.refusal import Failure
from duoduo.remote.machine import SWITCH, Machine

FAILED = 255  # ssh's own exit status, as against that of the command that it ran.
NOT_FOUND = 127
UNREACHABLE = "remote_unreachable"  # The one failure that may pass by itself.
# These outrank the user's configuration. Its hosts, keys and jumps all apply.
_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "3",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "RemoteCommand": "none",
    "ControlPersist": "no",
}
# A shell that ssh starts reads no profile, so it may not have the usual folder in its PATH.
_RUN_DUODUO = f'PATH="$HOME/.local/bin:$PATH"; export {SWITCH}=off; exec duoduo "$@"'


def command(machine: Machine, options: Sequence[str], words: Sequence[str] = ()) -> list[str]:
    """With `words`, that program runs there."""
    if not shutil.which("ssh"):
        raise Failure("no_ssh", "There is no `ssh` here. Install OpenSSH's client and try again.")
    line = ["ssh", *options]
    for name, value in _OPTIONS.items():
        line += ["-o", f"{name}={value}"]
    if machine.ssh_config:
        line += ["-F", machine.ssh_config]
    if machine.port:
        line += ["-p", machine.port]
    line += ["--", machine.destination]
    if words:
        line.append(shlex.join(words))
    return line


def duoduo(*arguments: str) -> list[str]:
    """The words that run duoduo there."""
    return ["sh", "-c", _RUN_DUODUO, "sh", *arguments]


def through(control: Path) -> list[str]:
    """Options that use the connection whose control socket this is."""
    return ["-S", str(control).replace("%", "%%"), "-o", "ControlMaster=no"]


def run(
    machine: Machine, options: Sequence[str], words: Sequence[str] = (), given: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Raises if ssh itself fails."""
    line = command(machine, ["-T", *options], words)
    done = subprocess.run(line, input=given, capture_output=True, check=False)
    if done.returncode == FAILED:
        raise explained(machine, done.stderr.decode(errors="replace"))
    return done


def explained(machine: Machine, printed: str) -> Failure:
    by_hand = _by_hand(machine)
    if "IDENTIFICATION HAS CHANGED" in printed:
        return Failure(
            "host_key_changed",
            f"The host key of {machine.name} has changed, so ask its keeper why before you "
            f"follow the steps that `{by_hand}` prints.",
        )
    if "Host key verification failed" in printed:
        return Failure(
            "unknown_host_key",
            f"The host key of {machine.name} is not known yet, so run `{by_hand}` once, check "
            "the fingerprint and accept it.",
        )
    if "Permission denied" in printed or "Too many authentication failures" in printed:
        copy = by_hand.replace("ssh", "ssh-copy-id", 1)
        return Failure(
            "sign_in_refused",
            f"{machine.name} refused the sign-in, so give it your key with `{copy}`, or unlock "
            "the key with `ssh-add`.",
        )
    cause = last_line(printed).removeprefix("ssh: ").rstrip(".")
    return Failure(
        UNREACHABLE, f"{machine.name} cannot be reached ({cause}), so check that `{by_hand}` works."
    )


def not_installed(machine: Machine) -> Failure:
    advice = f"run `duoduo remote install {machine.name}`"
    return Failure("remote_not_installed", f"duoduo is not on {machine.name}, so {advice}.")


def last_line(printed: str) -> str:
    lines = printed.strip().splitlines()
    return lines[-1].strip() if lines else "it gave no reason"


def _by_hand(machine: Machine) -> str:
    words = ["ssh"]
    if machine.ssh_config:
        words += ["-F", machine.ssh_config]
    if machine.port:
        words += ["-p", machine.port]
    return shlex.join([*words, machine.destination])
