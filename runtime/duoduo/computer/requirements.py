"""What computer use needs of this machine, and a sentence for each thing that is missing."""

import importlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.refusal import Refusal

EXTRA = "computer"
NO_EXTRA = "The packages for computer use are not installed. Run `duoduo computer on`."
NO_BROWSER = (
    "No Chromium, Chrome or Edge was found. Install one, or name its program with "
    "`duoduo session config --global set computer.browser=PATH`."
)
NO_DISPLAY = (
    "The daemon has no display, so it cannot use desktop apps. "
    "Run `duoduo daemon restart` in a terminal on your desktop."
)
ON_WAYLAND = (
    "Wayland does not tell which window is on top, so there are no keys, mouse clicks or pictures "
    "on the desktop. Controls that offer an action still work; for the rest, log in with X11."
)
_MODULES = ("playwright", "psutil", "python_socks", "xa11y")
_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "microsoft-edge-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
)


def has_extra() -> bool:
    importlib.invalidate_caches()
    return all(map(importlib.util.find_spec, _MODULES))


def has_display(variables: Mapping[str, str]) -> bool:
    if sys.platform == "darwin":
        return True
    return bool(variables.get("DISPLAY") or variables.get("WAYLAND_DISPLAY"))


def find_browser(chosen: str | None, variables: Mapping[str, str]) -> str | None:
    names = [os.path.expanduser(chosen)] if chosen else _BROWSERS
    found = (shutil.which(name, path=variables.get("PATH")) for name in names)
    return next(filter(None, found), None)


def require_browser(chosen: str | None, variables: Mapping[str, str]) -> str:
    program = find_browser(chosen, variables)
    if program is None:
        raise Refusal("no_browser", NO_BROWSER)
    return program


def missing(chosen: str | None, variables: Mapping[str, str]) -> list[str]:
    """What can be told without starting anything."""
    sentences = []
    if not has_extra():
        sentences.append(NO_EXTRA)
    if not find_browser(chosen, variables):
        sentences.append(NO_BROWSER)
    if not has_display(variables):
        sentences.append(NO_DISPLAY)
    return sentences


def variables_for(environment: Environment) -> dict[str, str]:
    """The environment of the browser and of apps: the owner's, without any key."""
    kept = {}
    for name, value in environment.for_child().items():
        if not environment.is_ours(name) and not environment.names_a_secret(name):
            kept[name] = value
    return kept


def folder(home: Home) -> Path:
    """It holds the browser's profile, with the owner's sign-ins."""
    return home.var / "computer"
