"""The apps that are installed, and those that duoduo has started. No other program can be."""

import configparser
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xa11y

from duoduo.computer import off_limits
from duoduo.computer.desktop import apps
from duoduo.computer.desktop.tree import windows_of
from duoduo.refusal import Failure, unknown

CLOSING_SECONDS = 3
# These toolkits build no accessibility tree unless they are told to.
_ACCESSIBLE = {
    "QT_ACCESSIBILITY": "1",
    "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
    "ACCESSIBILITY_ENABLED": "1",
}
_KINDS = {
    "TerminalEmulator": "a terminal",
    "WebBrowser": "a web browser, which the Browser tool is for",
    "Settings": "part of the system",
    "Security": "a password manager or the like",
}
_MAC_FOLDERS = ("/Applications", "/System/Applications", "~/Applications")


class Installed(NamedTuple):
    name: str
    program: str  # In lower case, without its folder.
    command: tuple[str, ...]
    kind: str = ""  # Why its own description puts it off limits.
    generic_name: str = ""  # Such as "Text Editor".

    def why_off_limits(self) -> str:
        return self.kind or off_limits.kind_of_app(self.name, self.program)


def everything() -> list[Installed]:
    if sys.platform == "darwin":
        folders = [Path(folder).expanduser() for folder in _MAC_FOLDERS]
        return [_bundle(path) for folder in folders for path in sorted(folder.glob("*.app"))]
    own = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    shared = os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share"
    folders = [Path(folder, "applications") for folder in (own, *shared.split(":"))]
    paths = [path for folder in folders for path in sorted(folder.glob("*.desktop"))]
    return list(filter(None, map(_entry, paths)))


def find(name: str) -> Installed:
    wanted = name.lower()
    listed = sorted(everything(), key=lambda each: bool(each.kind))
    by_name = [each for each in listed if wanted in (each.name.lower(), each.program)]
    by_purpose = [each for each in listed if wanted == each.generic_name.lower()]
    if not by_name and not by_purpose:
        usable = [each.name.lower() for each in listed if not each.why_off_limits()]
        raise unknown("unknown_app", "app", name, usable)
    return (by_name or by_purpose)[0]


def _bundle(path: Path) -> Installed:
    return Installed(path.stem, path.stem.lower(), ("/usr/bin/open", "-W", "-a", str(path)))


def _entry(path: Path) -> Installed | None:
    """One file of the Desktop Entry Specification. None for one that no menu would show."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(path, encoding="utf-8-sig")
        entry = parser["Desktop Entry"]
        command = tuple(word for word in shlex.split(entry["Exec"]) if not word.startswith("%"))
        name = entry["Name"]
    except (configparser.Error, KeyError, ValueError):
        return None
    if not command or "true" in (entry.get("NoDisplay"), entry.get("Hidden")):
        return None
    purpose = entry.get("GenericName", "")
    return Installed(name, _program(command, path), command, _kind(entry), purpose)


def _program(command: tuple[str, ...], path: Path) -> str:
    name = Path(command[0]).name.lower()
    return path.stem.lower() if name in ("env", "flatpak", "snap", "sh") else name


def _kind(entry: configparser.SectionProxy) -> str:
    if entry.get("Terminal") == "true":
        return _KINDS["TerminalEmulator"]
    categories = entry.get("Categories", "").split(";")
    return next((_KINDS[each] for each in categories if each in _KINDS), "")


class Started:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, app: Installed, file: str) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [*app.command, file] if file else app.command,
            env={**os.environ, **_ACCESSIBLE},
            cwd=Path.home(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._processes.append(process)
        return process

    def alive(self) -> "list[subprocess.Popen[bytes]]":
        return [process for process in self._processes if process.poll() is None]

    def close(self) -> None:
        """Close their windows. An app that asks about unsaved work is left for the owner."""
        for process in self.alive():
            for window in _windows_of(process.pid):
                with suppress(xa11y.XA11yError):
                    window.close()
        deadline = time.monotonic() + CLOSING_SECONDS
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in self.alive():
            if not _windows_of(process.pid):
                process.terminate()


def _windows_of(pid: int) -> list[xa11y.Element]:
    with suppress(xa11y.XA11yError, Failure):
        own = [app for app in apps.running() if app.pid == pid]
        return [window for app in own for window in windows_of(app)]
    return []
