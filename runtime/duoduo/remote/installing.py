"""Putting the build that is running here on another machine."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import io
import shlex
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from duoduo import __version__
from duoduo.installation import NAME
from duoduo.refusal import Failure
from duoduo.remote import link, ssh
from duoduo.remote.machine import Machine

_PACKAGES = ("duoduo", "duoduo_base", "duoduo_channels", "duoduo_perception", "duoduo_defaults")
_WHEEL = f"{NAME}-{__version__}-py3-none-any.whl"
_INFO = f"{NAME}-{__version__}.dist-info"
_TAGS = "Wheel-Version: 1.0\nGenerator: duoduo\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_NO_PYTHON = 3
# The same places and steps as `make daily`. The wheel arrives on standard input.
_SCRIPT = f"""
set -e
place="$HOME/.local/share/duoduo"
wheel="$place/{_WHEEL}"
mkdir -p "$place" "$HOME/.local/bin"
cat > "$wheel"
python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11, 4))' || exit {_NO_PYTHON}
python3 -m venv "$place"
cd "$place"
bin/python -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extract(sys.argv[2])' \\
  "$wheel" duoduo_defaults/constraints.txt
bin/pip install --quiet --constraint duoduo_defaults/constraints.txt uv
found=$(bin/pip config get global.cert 2>/dev/null) && export SSL_CERT_FILE="$found" || true
found=$(bin/pip config get global.index-url 2>/dev/null) && export UV_DEFAULT_INDEX="$found" || true
bin/uv pip install --quiet --compile-bytecode --python bin/python \\
  --constraints duoduo_defaults/constraints.txt --reinstall-package duoduo "./{_WHEEL}[mcp]"
rm -r duoduo_defaults
ln -sf "$place/bin/duoduo" "$HOME/.local/bin/duoduo"
test -e "$HOME/.local/bin/inv" || ln -sf "$place/bin/inv" "$HOME/.local/bin/inv"
""".replace("\\\n", "").strip()


def install(machine: Machine, progress: Callable[[str], None]) -> list[str]:
    """Returns what the owner should know of how the daemon runs there."""
    progress(f"Installing duoduo {__version__} on {machine.name}")
    one_line = _SCRIPT.replace("\n", "; ")  # Not every login shell takes a quoted line break.
    done = ssh.run(machine, [], ["sh", "-c", one_line], given=wheel())
    if done.returncode == _NO_PYTHON:
        raise Failure(
            "install_failed",
            f"{machine.name} has no `python3` of 3.11.4 or later with venv. Install one, and "
            "put it first on the PATH that ssh gives a command there.",
        )
    if done.returncode:
        printed = done.stderr.decode(errors="replace").strip()
        raise Failure("install_failed", f"The installer failed on {machine.name}:\n{printed}")
    progress("Starting its service")
    return _start_service(machine)


def wheel() -> bytes:
    """This build's own files, so that neither a checkout nor an index need have it."""
    archive = io.BytesIO()
    record = [f"{_INFO}/RECORD,,"]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in _files():
            packed.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record.append(f"{name},sha256={digest.decode()},{len(content)}")
        packed.writestr(f"{_INFO}/RECORD", "\n".join(record) + "\n")
    return archive.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        folder = _folder_of(package)
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield f"{package}/{path.relative_to(folder)}", path.read_bytes()
    distribution = importlib.metadata.distribution(NAME)
    for name in ("METADATA", "entry_points.txt"):
        yield f"{_INFO}/{name}", (distribution.read_text(name) or "").encode()
    yield f"{_INFO}/WHEEL", _TAGS.encode()


def _folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec
    assert spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)))


def _start_service(machine: Machine) -> list[str]:
    try:
        link.ask(machine, [], "service", "install")
    except Failure as failure:
        link.ask(machine, [], "daemon", "restart")
        effect = "so after a reboot its reminders wait until you next use it"
        return [f"Its daemon runs without a service, {effect}.", failure.message]
    # Without this, systemd ends a user's services with their last ssh session.
    linger = "! command -v loginctl || loginctl enable-linger"
    if ssh.run(machine, [], ["sh", "-c", linger]).returncode:
        command = shlex.join(["sudo", "loginctl", "enable-linger"])
        return [f"Its service ends when you sign out there, until you run `{command} $USER` there."]
    return ["Its service is running."]
