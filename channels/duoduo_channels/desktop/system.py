"""What Qt needs of the machine. Without it Qt aborts, so this looks first and names the fix."""

import ctypes
import importlib.util
import os
import re
import sys
from pathlib import Path

from duoduo.refusal import Failure

_DEBIAN_PACKAGES = (
    "libegl1 libgl1 libfontconfig1 libdbus-1-3 libglib2.0-0 libxkbcommon-x11-0 libxcb-cursor0 "
    "libxcb-icccm4 libxcb-keysyms1 libxcb-shape0"
)
_PLUGINS = {"xcb": "libqxcb.so", "wayland": "libqwayland*.so"}


def check() -> None:
    if sys.platform != "linux":
        return
    plugins = _qt_folder() / "plugins" / "platforms"
    for plugin in plugins.glob(_PLUGINS[platform()]):
        try:
            ctypes.CDLL(str(plugin))
        except OSError as error:
            raise _missing_library(error) from None


def platform() -> str:
    """X11 comes first even under Wayland, which lets no window place itself or stay on top."""
    if sys.platform == "darwin":
        return "cocoa"
    if os.environ.get("DISPLAY"):
        return "xcb"
    if os.environ.get("WAYLAND_DISPLAY"):
        return "wayland"
    cause = "There is no display here, so run this in a terminal on your desktop."
    raise Failure("no_display", cause)


def _qt_folder() -> Path:
    spec = importlib.util.find_spec("PySide6")
    assert spec
    assert spec.origin
    return Path(spec.origin).with_name("Qt")


def _missing_library(error: OSError) -> Failure:
    named = re.search(r"[\w.+-]+\.so[\d.]*(?=:)", str(error))
    library = named[0] if named else str(error)
    return Failure(
        "missing_library",
        f"Qt cannot load the system library {library}, so install it; on Debian or Ubuntu, "
        f"`sudo apt install {_DEBIAN_PACKAGES}` gives all that it needs.",
    )
