"""Which windows are on the screen, and in what order. No accessibility tree tells that, and a
window that has none may lie over one that has."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import xa11y

from duoduo.computer.desktop.tree import windows_of
from duoduo.computer.pictures import Box
from duoduo.computer.requirements import ON_WAYLAND
from duoduo.refusal import Failure, Refusal


class Surface(NamedTuple):
    """A window as the display knows it."""

    pid: int  # 0 if it does not say.
    program: str  # As it calls itself.
    title: str
    box: Box
    is_popup: bool  # A menu or a tooltip.
    has_keyboard: bool


class Screen(Protocol):
    def surfaces(self) -> list[Surface]:
        """The topmost first."""

    def clipped(self, box: Box) -> Box:
        """The part of a box that a picture can be taken of."""

    def remember_front(self) -> Callable[[], None]:
        """A function that brings the window that is in front now back there."""


def connect() -> Screen:
    if sys.platform == "darwin":
        return _Quartz()
    if os.environ.get("WAYLAND_DISPLAY"):
        raise Refusal("wayland", ON_WAYLAND)
    return _X11()


class _X11:
    def __init__(self) -> None:
        from Xlib import display, error

        self._gone = error.XError
        try:
            self._display = display.Display()
        except (error.DisplayError, error.ConnectionClosedError, OSError):
            cause = f"The display {os.environ.get('DISPLAY')} cannot be reached"
            advice = "run `duoduo daemon restart` in a terminal on your desktop"
            raise Failure("no_display", f"{cause}, so {advice}.") from None
        self._root = self._display.screen().root

    def surfaces(self) -> list[Surface]:
        focused = self._top_level(self._display.get_input_focus().focus)
        found = []
        for window in reversed(self._root.query_tree().children):
            with suppress(self._gone):
                if self._is_drawn(window):
                    found.append(self._surface(window, window == focused))
        return found

    def remember_front(self) -> Callable[[], None]:
        from Xlib import X
        from Xlib.protocol.event import ClientMessage

        active = self._property(self._root, "_NET_ACTIVE_WINDOW")

        def restore() -> None:
            if active and active[0]:
                kind = self._display.get_atom("_NET_ACTIVE_WINDOW")
                from_a_pager = (32, [2, X.CurrentTime, 0, 0, 0])
                request = ClientMessage(window=active[0], client_type=kind, data=from_a_pager)
                self._root.send_event(request, X.SubstructureRedirectMask)
                self._display.sync()

        return restore

    def clipped(self, box: Box) -> Box:
        whole = self._root.get_geometry()
        left, top, right, bottom = box.corners()
        left = max(left, 0)
        top = max(top, 0)
        return Box(left, top, min(right, whole.width) - left, min(bottom, whole.height) - top)

    def _is_drawn(self, window: Any) -> bool:
        from Xlib import X

        attributes = window.get_attributes()
        return bool(attributes.map_state == X.IsViewable and attributes.win_class == X.InputOutput)

    def _surface(self, window: Any, has_keyboard: bool) -> Surface:
        """The window manager's frame lies around the app's own window."""
        own = next(
            (each for each in _family(window, 3) if self._property(each, "WM_CLASS")), window
        )
        program = bytes(self._property(own, "WM_CLASS") or b"").partition(b"\0")[0]
        title = self._property(own, "_NET_WM_NAME") or self._property(own, "WM_NAME") or b""
        size = window.get_geometry()
        border = 2 * size.border_width
        return Surface(
            pid=self._pid(own),
            program=program.decode(errors="replace").lower(),
            title=bytes(title).decode(errors="replace"),
            box=Box(size.x, size.y, size.width + border, size.height + border),
            is_popup=bool(window.get_attributes().override_redirect),
            has_keyboard=has_keyboard,
        )

    def _pid(self, window: Any) -> int:
        stated = self._property(window, "_NET_WM_PID")
        return int(stated[0]) if stated else 0

    def _property(self, window: Any, name: str) -> Any:
        found = window.get_full_property(self._display.get_atom(name), 0)
        return found.value if found else None

    def _top_level(self, window: Any) -> Any:
        if isinstance(window, int) or window == self._root:  # No window has the keyboard.
            return None
        with suppress(self._gone):
            parent = window.query_tree().parent
            return window if parent == self._root else self._top_level(parent)
        return None


def _family(window: Any, depth: int) -> Iterator[Any]:
    yield window
    if depth:
        for child in window.query_tree().children:
            yield from _family(child, depth - 1)


class _Quartz:
    def surfaces(self) -> list[Surface]:
        import Quartz

        listed = Quartz.CGWindowListCopyWindowInfo(Quartz.kCGWindowListOptionOnScreenOnly, 0)
        front = xa11y.App.foreground().pid
        # The Dock keeps a transparent window over the whole screen.
        drawn = [each for each in listed if each.get("kCGWindowOwnerName") != "Dock"]
        return [self._surface(each, front) for each in drawn if each["kCGWindowAlpha"]]

    def remember_front(self) -> Callable[[], None]:
        active = [window for window in windows_of(xa11y.App.foreground()) if window.active]
        return active[0].activate if active else lambda: None

    def clipped(self, box: Box) -> Box:
        return box

    def _surface(self, window: Any, front: int | None) -> Surface:
        bounds = window["kCGWindowBounds"]
        return Surface(
            pid=window["kCGWindowOwnerPID"],
            program=window.get("kCGWindowOwnerName", "").lower(),
            title=window.get("kCGWindowName", ""),
            box=Box(bounds["X"], bounds["Y"], bounds["Width"], bounds["Height"]),
            is_popup=window["kCGWindowLayer"] > 0,
            has_keyboard=window["kCGWindowOwnerPID"] == front,
        )
