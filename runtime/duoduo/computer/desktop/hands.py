"""The mouse, the keyboard and the camera. Each checks first that the right window is there."""

import functools
import time
from collections.abc import Callable
from typing import Literal

import xa11y

from duoduo.computer import off_limits, pictures
from duoduo.computer.desktop import screen
from duoduo.computer.desktop.screen import Screen, Surface
from duoduo.computer.desktop.tree import Node, Reading
from duoduo.computer.pictures import Box
from duoduo.computer.sensitive import Chord
from duoduo.refusal import Failure, Refusal

RAISING_SECONDS = 2
_REDRAW_SECONDS = 0.25


class Hands:
    @functools.cached_property
    def screen(self) -> Screen:
        return screen.connect()

    def click(self, node: Node, how: str) -> None:
        if node.box is None:
            cause = f"{node.label} is not on the screen, so open its menu or scroll to it first."
            raise Refusal("not_shown", cause)
        point = node.box.middle
        self._bring_forward(node.top, lambda: self._is_at(point, node))
        mouse = xa11y.input_sim()
        mouse.move_to(point)
        if not self._is_at(point, node):
            raise _covered(node.top)
        button: Literal["left", "right"] = "right" if how == "right" else "left"
        mouse.click(point, button=button, count=2 if how == "double" else 1)

    def can_click(self, node: Node) -> bool:
        """Whether the mouse can get at it, once its window has been brought forward."""
        box = node.box
        try:
            if box:
                self._bring_forward(node.top, lambda: self._is_at(box.middle, node))
        except Refusal:
            return False
        return box is not None

    def press(self, window: Node, chord: Chord) -> None:
        self._bring_forward(window, lambda: self._has_keyboard(window))
        held = ["Ctrl" if name == "Control" else name for name in chord.modifiers]
        if len(chord.key) == 1 and not held:
            xa11y.input_sim().type_text(chord.key)
        else:
            xa11y.input_sim().chord(chord.key, held)

    def picture(self, reading: Reading, window: Node, marked: Node | None = None) -> bytes:
        """One window as it lies, with whatever covers it painted over. Empty if there is none."""
        try:
            return self._picture(reading, window, marked)
        except (Failure, xa11y.XA11yError):
            return b""

    def clear_picture(self, reading: Reading, window: Node, marked: Node | None = None) -> bytes:
        """A covered window comes forward only for the moment, since the owner may be typing."""
        try:
            if not self._covering(window):
                return self._picture(reading, window, marked)
            restore = self.screen.remember_front()
            window.element.activate()
            time.sleep(_REDRAW_SECONDS)
            picture = self.picture(reading, window, marked)
            restore()
        except (Failure, xa11y.XA11yError):
            return b""
        return picture

    def _picture(self, reading: Reading, window: Node, marked: Node | None) -> bytes:
        hidden = self._covering(window)
        area = self._on_screen(window)
        if not reading.is_whole:  # A secret field may be in the part that was not read.
            return b""
        shot = xa11y.screenshot(
            region=(int(area.x), int(area.y), int(area.width), int(area.height))
        )
        hidden += self._covering(window)
        hidden += [node.box for node in reading.nodes.values() if node.is_secret and node.box]

        def in_picture(box: Box) -> Box:
            scale = shot.width / area.width
            return Box(*(number * scale for number in box.moved(-area.x, -area.y)))

        mark = in_picture(marked.box) if marked and marked.box else None
        return pictures.finished(shot.to_png(), list(map(in_picture, hidden)), mark)

    def _on_screen(self, window: Node) -> Box:
        surfaces = [each for each in self.screen.surfaces() if _is_window(each, window)]
        if not surfaces:
            raise _covered(window)
        return self.screen.clipped(surfaces[0].box)

    def _covering(self, window: Node) -> list[Box]:
        """The boxes of other apps' windows that lie over it. Everything, if it is not shown."""
        above: list[Box] = []
        for surface in self.screen.surfaces():
            if _is_window(surface, window):
                return [box for box in above if box.overlap(surface.box)]
            if not _is_same_app(surface, window):
                above.append(surface.box)
        return [Box(-50_000, -50_000, 100_000, 100_000)]

    def _is_at(self, point: tuple[int, int], node: Node) -> bool:
        top = next((each for each in self.screen.surfaces() if each.box.holds(*point)), None)
        if top and top.is_popup and node.menu_path:
            return _is_same_app(top, node.top)
        return top is not None and _is_window(top, node.top)

    def _has_keyboard(self, window: Node) -> bool:
        """A popup of another app, such as a locked screen, takes keys without having the focus."""
        surfaces = self.screen.surfaces()
        own = next((each for each in surfaces if _is_window(each, window)), None)
        if own is None or not own.has_keyboard:
            return False
        above = [each for each in surfaces[: surfaces.index(own)] if each.is_popup]
        strangers = [each for each in above if not _is_same_app(each, window)]
        return not any(each.box.holds(*own.box.middle) for each in strangers)

    def _bring_forward(self, window: Node, is_ready: Callable[[], bool]) -> None:
        if is_ready():
            return
        window.element.activate()
        deadline = time.monotonic() + RAISING_SECONDS
        while not is_ready():
            if time.monotonic() > deadline:
                raise _covered(window)
            time.sleep(0.05)


def _is_same_app(surface: Surface, window: Node) -> bool:
    return surface.pid == window.element.pid and not off_limits.is_own_title(surface.title)


def _is_window(surface: Surface, window: Node) -> bool:
    return _is_same_app(surface, window) and bool(
        window.box and surface.box.is_much_like(window.box)
    )


def _covered(window: Node) -> Refusal:
    advice = "look again, or ask the owner to move it"
    return Refusal("covered", f"Another window is in the way of {window.label}, so {advice}.")
