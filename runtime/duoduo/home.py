"""Where everything lives on the owner's machine."""

import functools
import os
import zlib
from pathlib import Path
from urllib.parse import quote

DEFAULT_ROOT = "~/.duoduo"
DEFAULT_ENV_FILE = "~/.config/duoduo/.env"

SOCKET_FOLDER_BYTES = 70  # A socket's whole path is limited to about 100 bytes.


class Home:
    def __init__(self, root: Path, env_file: Path) -> None:
        self.root = root.expanduser().resolve()
        self.env_file = env_file.expanduser().resolve()
        # Any of these three may be a link to another place.
        self.kernel = (self.root / "kernel").resolve()
        self.workspace = (self.root / "workspace").resolve()
        self.var = (self.root / "var").resolve()
        self.run = self.root / "run"
        self.log = self.var / "daemon.log"
        self.sockets = self.run
        if len(bytes(self.run)) > SOCKET_FOLDER_BYTES:
            self.sockets = Path(f"/tmp/duoduo-{os.getuid()}-{_checksum(str(self.root))}")
        self.socket = self.sockets / "daemon.sock"

    @staticmethod
    def from_environment() -> "Home":
        return Home(
            Path(os.environ.get("ALADUO_HOME") or DEFAULT_ROOT),
            Path(os.environ.get("ALADUO_ENV_FILE") or DEFAULT_ENV_FILE),
        )

    def variables(self) -> dict[str, str]:
        """What a child process needs to find this home."""
        return {"ALADUO_HOME": str(self.root), "ALADUO_ENV_FILE": str(self.env_file)}

    def instance(self, session: str) -> Path:
        """The kernel folder of one conversation."""
        return _instance(self.kernel, session)

    def session(self, session: str) -> Path:
        """A conversation's state."""
        return _session(self.var, session)

    def files(self, session: str) -> Path:
        """A conversation's attachments and long tool output."""
        return _files(self.var, session)


def kind_of(session: str) -> str:
    """A session key is `KIND:ID`. A key with no kind belongs to a script on the socket API."""
    return session.partition(":")[0] if ":" in session else "api"


@functools.cache
def defaults() -> Path:
    """The shipped `kernel` and `skills` folders."""
    from importlib.util import find_spec

    spec = find_spec("duoduo_defaults")
    assert spec
    assert spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)))


@functools.lru_cache(maxsize=256)
def _instance(kernel: Path, session: str) -> Path:
    name = _file_name(session.partition(":")[2] or session)
    return kernel / "channels" / kind_of(session) / name


@functools.lru_cache(maxsize=256)
def _session(var: Path, session: str) -> Path:
    """The checksum keeps keys apart where file names ignore case."""
    name = _file_name(session.replace(":", "-", 1))
    return var / "sessions" / f"{name}-{_checksum(session)}"


@functools.lru_cache(maxsize=256)
def _files(var: Path, session: str) -> Path:
    return var / "files" / _session(var, session).name


def _file_name(text: str) -> str:
    name = quote(text, safe="")
    if name.startswith("."):
        name = "%2E" + name[1:]
    if len(name) > 120:
        return f"{name[:100]}-{_checksum(text)}"
    return name


def _checksum(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
