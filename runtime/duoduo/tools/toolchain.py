"""The owner's programs as a command sees them: read-only, and without their credentials."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from duoduo.tools import sandbox
from duoduo.tools.key_names import is_key_file

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin", "/opt/homebrew/bin")
# Where each version manager keeps what it installs, by the variable that it finds it by.
_MANAGERS = {
    "PYENV_ROOT": ".pyenv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "NVM_DIR": ".nvm",
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "RBENV_ROOT": ".rbenv",
}
_PASSED_ON = ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT", "TZ")
# What the programs in a `bin` folder need from beside it. `etc` and `share` may hold credentials.
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "pkg/tool", "pyvenv.cfg")
_SETTINGS_WITH_KEYS = ("npmrc", ".npmrc", "pip.conf", ".condarc", "auth.json")
_SETTINGS_OF_VERSIONS = ("versions/*/pip.conf", "versions/*/*/etc/npmrc", "installs/*/*/etc/npmrc")
_MIRRORS = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "npm_config_registry")
_PLAIN_MIRROR = re.compile(r"https?://[\w.:-]+(/[a-z-]{0,20})*")  # With no room for a token.
_MAX_LINKS = 10


@dataclass(frozen=True)
class Toolchain:
    search_path: tuple[str, ...] = SYSTEM_PATH
    shown: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


def of_owner(owners: Mapping[str, str], folder: Path, roots: list[Path]) -> Toolchain:
    """`owners` is the owner's environment, and `roots` are the folders that the agent works in."""
    user = Path(owners.get("HOME") or Path.home())
    search_path = _search_path(owners)
    managers = _managers(owners, user)
    ignored = _git_ignore_file(owners, user)
    programs = _programs(search_path, folder, roots)
    shown = _outermost([*managers.values(), *ignored, *programs], user)
    variables = _variables(owners, managers)
    variables.update(_git_variables(owners, folder, ignored))
    if user / ".local" / "lib" in shown:
        variables["PYTHONUSERBASE"] = str(user / ".local")
    whole_path = dict.fromkeys([*map(str, search_path), *SYSTEM_PATH])
    return Toolchain(tuple(whole_path), shown, tuple(_credentials(shown)), variables)


def _programs(search_path: list[Path], folder: Path, roots: list[Path]) -> Iterator[Path]:
    for programs in search_path:
        if not _lies_in(programs, roots):  # The agent can put any link where it writes.
            yield from _needed_by_folder(programs, roots)
    for environment in _environments([folder, *roots]):
        yield from _interpreter_of(environment, roots)


def _variables(owners: Mapping[str, str], managers: dict[str, Path]) -> dict[str, str]:
    variables = {name: owners[name] for name in _PASSED_ON if name in owners}
    for name in _MIRRORS:
        if _PLAIN_MIRROR.fullmatch(owners.get(name, "")):
            variables[name] = owners[name]
    for name, path in managers.items():
        variables[name] = str(path)
    return variables


def _environments(folders: list[Path]) -> list[Path]:
    patterns = ("*/pyvenv.cfg", "*/.venv/pyvenv.cfg")
    return [mark.parent for each in folders for pattern in patterns for mark in each.glob(pattern)]


def _search_path(owners: Mapping[str, str]) -> list[Path]:
    entries = [Path(entry) for entry in owners.get("PATH", "").split(os.pathsep)]
    usable = [each for each in entries if each.is_absolute() and os.path.isdir(each)]
    return [each for each in usable if not _is_duoduos(each)]


def _is_duoduos(programs: Path) -> bool:
    is_in_environment = sys.prefix != sys.base_prefix
    return is_in_environment and programs.resolve().parent == Path(sys.prefix).resolve()


def _managers(owners: Mapping[str, str], user: Path) -> dict[str, Path]:
    found = {name: Path(owners.get(name) or user / usual) for name, usual in _MANAGERS.items()}
    return {name: path for name, path in found.items() if os.path.isdir(path)}


def _needed_by_folder(programs: Path, roots: list[Path]) -> Iterator[Path]:
    """A folder of programs, their libraries, and what its links lead to, as pipx makes them."""
    if _is_system(programs) or not os.access(programs, os.R_OK):
        return
    yield from _with_libraries(programs)
    for program in programs.iterdir():
        if program.is_symlink() and os.path.isfile(program) and os.access(program, os.X_OK):
            yield from _needed_by_link(program, roots)


def _needed_by_link(program: Path, roots: list[Path]) -> Iterator[Path]:
    for target in _hops(program):
        if _lies_in(target, roots):
            return
        if target.parent.name == "bin":
            yield from _with_libraries(target.parent)
            yield from _interpreter_of(target.parent.parent, roots)
        else:
            yield target


def _with_libraries(programs: Path) -> list[Path]:
    if programs.name != "bin":
        return [programs]
    return [programs.parent / name for name in _BESIDE_BIN]


def _interpreter_of(environment: Path, roots: list[Path]) -> Iterator[Path]:
    """The agent can write these links, so only a real installation of Python is followed."""
    for target in _hops(environment / "bin" / "python"):
        prefix = target.parent.parent
        if _is_python(prefix, roots):
            yield from _with_libraries(prefix / "bin")


def _is_python(prefix: Path, roots: list[Path]) -> bool:
    """One that the agent built in the project could link its `lib` to any folder."""
    parts = [prefix / name for name in _BESIDE_BIN]
    if any(not part.resolve().is_relative_to(prefix.resolve()) for part in parts):
        return False
    return not _lies_in(prefix, roots) and any(prefix.glob("lib/python3*/os.py"))


def _hops(link: Path) -> Iterator[Path]:
    for _ in range(_MAX_LINKS):
        if not os.path.islink(link):
            return
        link = Path(os.path.normpath(link.parent / link.readlink()))
        yield link


def _outermost(wanted: Iterable[Path], user: Path) -> tuple[Path, ...]:
    """Each path as it is named and as it really is, except those that another one holds."""
    existing = {path for path in set(wanted) if os.path.exists(path)}
    harmless = {path for path in existing if not user.resolve().is_relative_to(path.resolve())}
    kept: list[Path] = []
    for path in sorted(harmless | {path.resolve() for path in harmless}):
        is_held = bool(kept) and path.is_relative_to(kept[-1])
        if not is_held and not _is_system(path):
            kept.append(path)
    return tuple(kept)


def _lies_in(path: Path, folders: list[Path]) -> bool:
    forms = (path, path.resolve())
    return any(form.is_relative_to(folder) for form in forms for folder in folders)


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in sandbox.SYSTEM)


def _credentials(shown: Iterable[Path]) -> Iterator[Path]:
    for folder in filter(os.path.isdir, shown):
        nearby = [*folder.glob("*"), *folder.glob("etc/*")]
        for pattern in _SETTINGS_OF_VERSIONS:
            nearby += folder.glob(pattern)
        for path in nearby:
            if path.name in _SETTINGS_WITH_KEYS or is_key_file(path):
                yield from _unless_link(path)


def _unless_link(path: Path) -> list[Path]:
    return [path] if os.path.isfile(path) and not path.is_symlink() else []


def _git_variables(owners: Mapping[str, str], folder: Path, ignored: list[Path]) -> dict[str, str]:
    """The owner's name and what they never commit. The rest of their config may hold tokens."""
    settings = {name: _git_setting(owners, folder, name) for name in ("user.name", "user.email")}
    for path in ignored:
        settings["core.excludesFile"] = str(path)
    given = [(name, value) for name, value in settings.items() if value]
    variables = {"GIT_CONFIG_COUNT": str(len(given))}
    for index, (name, value) in enumerate(given):
        variables[f"GIT_CONFIG_KEY_{index}"] = name
        variables[f"GIT_CONFIG_VALUE_{index}"] = value
    return variables


def _git_ignore_file(owners: Mapping[str, str], user: Path) -> list[Path]:
    """Only the global setting counts, since the agent can make a repository with any config."""
    named = _git_setting(owners, Path("/"), "core.excludesFile")
    path = user / re.sub(r"^~/", "", named or ".config/git/ignore")
    return [path] if os.path.isfile(path) else []


def _git_setting(owners: Mapping[str, str], folder: Path, name: str) -> str:
    command = ["git", "config", "--get", name]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, cwd=folder, env=owners, capture_output=True, timeout=5)
        return done.stdout.decode(errors="replace").strip()
    return ""
