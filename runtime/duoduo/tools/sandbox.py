"""The sandbox: bubblewrap on Linux, Seatbelt on macOS. A command sees only what is listed here."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from duoduo.home import Home
from duoduo.installation import Installation

SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/run/systemd/resolve",
)
MACOS = (
    "/System",
    "/Library",
    "/Applications",
    "/private/etc",
    "/private/var/db",
    "/private/var/select",
    "/dev",
)
_ROOT_ONLY = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
)
_TMP = Path("/tmp")
# Apple's mktemp prefers the user's own temporary folder to TMPDIR. Only its names are opened there.
_MKTEMP = (
    '(allow mach-lookup (global-name "com.apple.bsd.dirhelper")) '
    '(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/tmp\\."))'
)
_ALWAYS = (
    "(version 1) (deny default)",
    "(allow process-exec process-fork sysctl-read file-read-metadata)",
    '(allow signal (target same-sandbox)) (allow file-read* (literal "/"))',
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
)
_ONLINE = (
    '(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))',
    '(allow network-bind network-inbound (local ip "localhost:*"))',
    '(allow system-socket) (allow mach-lookup (global-name "com.apple.trustd.agent"))',
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_HINT = (
    "AppArmor keeps bubblewrap from user namespaces until its profile bwrap-userns-restrict is "
    "loaded. Run `sudo apt install bubblewrap apparmor-profiles`, "
    "`sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/` and "
    "`sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`. Then restart the daemon."
)


class Confinement(Struct, frozen=True):
    folder: Path  # Where the command starts.
    readable: tuple[Path, ...]
    projects: tuple[Path, ...] = ()  # Readable too, but another command may be writing in them.
    writable: tuple[Path, ...] = ()
    frozen: tuple[Path, ...] = ()  # Read-only, although inside a writable folder.
    hidden: tuple[Path, ...] = ()  # Unreadable, although inside a readable folder.
    toolchain: tuple[Path, ...] = ()  # The owner's programs.
    scratch: Path | None = None  # For temporary files. On Linux it is seen as /tmp.
    network: bool = False
    loopback: int | None = None  # A process whose network an offline command joins.
    socket: Path | None = None  # The session's own way to the daemon.
    descriptors: dict[Path, int] = {}  # Mounted in place of their paths.


def available(search_path: str) -> str | None:
    """The sandbox program, if there is one and it works here."""
    program = shutil.which(
        "sandbox-exec" if sys.platform == "darwin" else "bwrap", path=search_path
    )
    return program if program and _works(program) else None


def install_hint() -> str:
    if sys.platform == "darwin":
        return "/usr/bin/sandbox-exec could not run `mktemp` under duoduo's profile."
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return _APPARMOR_HINT
    return "Install bubblewrap (`apt install bubblewrap`) and allow it to use user namespaces."


def loopback_holder(program: str) -> list[str]:
    """A command that prints its process id, and keeps an empty network until its input closes."""
    flags = ["--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    return [program, *flags, "/bin/sh", "-c", "echo $$; read -r _"]


def wrap(program: str, confinement: Confinement, home: Home, command: list[str]) -> list[str]:
    if program.endswith("sandbox-exec"):
        return [program, "-p", seatbelt(confinement, home), *command]
    joining = _joining(confinement)
    flags = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    if confinement.network or joining:
        flags.append("--share-net")
    flags += ["--dev", "/dev", "--proc", "/proc"]
    flags += _mount_flags(confinement, home)
    flags += ["--remount-ro", "/", "--chdir", str(confinement.folder)]
    return [*joining, program, *flags, "--", *command]


def _joining(confinement: Confinement) -> list[str]:
    if confinement.network or confinement.loopback is None:
        return []
    # It runs unconfined, so it is not looked for on the command's own PATH.
    nsenter = shutil.which("nsenter") or "/usr/bin/nsenter"
    return [nsenter, f"--target={confinement.loopback}", "-U", "-n", "--preserve-credentials"]


def _mount_flags(confinement: Confinement, home: Home) -> list[str]:
    """A later mount lies over an earlier one."""
    system = [*map(Path, SYSTEM), *confinement.toolchain, *own_code()]
    mounts = _mounts(confinement)
    flags = _temporary_flags(confinement.scratch, [*system, *mounts])
    for path in system:
        flags += ["--ro-bind-try", str(path), str(path)]
    private = [*map(Path, _ROOT_ONLY), Path.home().resolve(), *_own_state(home), home.workspace]
    flags += _covers(private, system)
    for path in sorted(mounts):  # A folder comes before what is inside it.
        flags += _mount(path, mounts[path], confinement.descriptors.get(path))
    return flags + _covers([home.env_file, *confinement.hidden], [*system, *mounts])


def _temporary_flags(scratch: Path | None, mounted: list[Path]) -> list[str]:
    """Mount points are made in fresh folders, where no earlier command can have left a link."""
    if scratch is None:
        return ["--tmpfs", str(_TMP)]
    flags = ["--bind", str(scratch), str(_TMP)]
    tops = {Path(*path.parts[:3]) for path in mounted if _TMP in path.parents}
    for top in sorted(filter(os.path.isdir, tops)):
        flags += ["--tmpfs", str(top)]
    return flags


def _mount(path: Path, flag: str, descriptor: int | None) -> list[str]:
    if descriptor is None:
        return [flag, str(path), str(path)]
    return [f"{flag.removesuffix('-try')}-fd", str(descriptor), str(path)]


def _mounts(confinement: Confinement) -> dict[Path, str]:
    mounts = dict.fromkeys([*confinement.readable, *confinement.projects], "--ro-bind-try")
    mounts.update(dict.fromkeys(confinement.writable, "--bind"))
    mounts.update(dict.fromkeys([*confinement.frozen, *own_code()], "--ro-bind-try"))
    if confinement.socket:
        mounts[confinement.socket] = "--ro-bind-try"
    return mounts


def _own_state(home: Home) -> list[Path]:
    return [home.root, home.kernel, home.var]


def _covers(paths: list[Path], shown: list[Path]) -> list[str]:
    """Flags that hide those of the paths that would otherwise be seen."""
    flags = []
    for path in paths:
        if any(path.is_relative_to(folder) for folder in shown):
            flags += _cover(path)
    return flags


def seatbelt(confinement: Confinement, home: Home) -> str:
    """The macOS profile. Later rules outrank earlier ones."""
    writable = [*confinement.writable, *filter(None, [confinement.scratch])]
    readable = [confinement.folder, *confinement.readable, *confinement.projects, *writable]
    rules = [
        *_ALWAYS,
        f"(allow file-read* {_subpaths(*SYSTEM, *MACOS, *confinement.toolchain, *own_code())})",
        f"(deny file-read* {_subpaths(*_own_state(home), home.workspace)})",
        f"(allow file-read* {_subpaths(*readable)})",
        f"(allow file-write* {_subpaths('/dev/null', '/dev/fd', *writable)})",
        f"(deny file-write* {_subpaths(*confinement.frozen, *own_code())})",
        f"(deny file-read* file-write* {_subpaths(home.env_file, *confinement.hidden)})",
        _MKTEMP,
    ]
    if confinement.network:
        rules += _ONLINE
    if confinement.socket:
        rules.append(f"(allow network-outbound {_subpaths(confinement.socket.resolve())})")
    return "\n".join(rules)


def _subpaths(*paths: str | Path) -> str:
    return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)


@functools.cache
def own_code() -> tuple[Path, ...]:
    """What `duoduo` needs to run inside. It is never writable, as the daemon runs it outside."""
    folders = {Path(sys.prefix), Path(sys.base_prefix)}
    installation = Installation.running()
    if installation.builds.exists():
        folders.update([installation.builds, installation.program])
    for name in ("duoduo", "duoduo_base", "duoduo_channels", "duoduo_perception"):
        spec = find_spec(name)
        if spec and spec.origin:
            folders.add(Path(spec.origin).parent)
    return tuple(sorted(filter(_holds_only_code, folders)))


def _holds_only_code(folder: Path) -> bool:
    user = Path.home().resolve()
    return not user.is_relative_to(folder) and folder != user / ".local"


def _cover(path: Path) -> list[str]:
    if path.is_dir():
        return ["--tmpfs", str(path)]
    return ["--ro-bind", "/dev/null", str(path)] if path.exists() else []


@functools.cache
def _works(program: str) -> bool:
    """Try the real confinement, with a command that needs a temporary file."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        home = Home(folder / "home", folder / ".env")
        confinement = Confinement(Path("/usr"), readable=(), scratch=folder)
        command = wrap(program, confinement, home, ["/bin/sh", "-c", 'rm "$(mktemp)"'])
        variables = {"PATH": os.defpath, "TMPDIR": name if sys.platform == "darwin" else "/tmp"}
        trial = subprocess.run(command, cwd="/usr", env=variables, capture_output=True, check=False)
    return trial.returncode == 0
