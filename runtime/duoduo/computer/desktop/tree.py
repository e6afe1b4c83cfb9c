"""An app's accessibility tree, read into controls and rows."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import xa11y
from xa11y import Element

from duoduo.computer import sensitive
from duoduo.computer.outline import Outline, Row, label
from duoduo.computer.pictures import Box

MAX_ELEMENTS = 5000
MAX_SECONDS = 20
MAX_DEPTH = 80
MAX_LABEL_CHARS = 60
_OFF_SCREEN = -30_000  # Toolkits put what is not shown far out there.
_SKIPPED = ("scroll_bar", "scroll_thumb", "separator")
_TEXTS = ("static_text", "heading", "status", "tooltip")
_WINDOWS = ("window", "dialog", "alert")
_FIELDS = ("text_field", "text_area", "spin_button", "combo_box")
_ITEMS = ("tab", "list_item", "tree_item", "table_cell")
_PRESSED = ("button", "switch", "check_box", "radio_button", "menu_item", "link", "slider")
_SECRET_ROLES = ("password text", "AXSecureTextField")


@dataclass
class Node:
    """A control or a window, as it was when it was read."""

    element: Element
    row: Row
    window: "Node | None"  # None for a window.
    box: Box | None
    in_dialog: bool = False
    is_secret: bool = False
    menu_path: tuple[str, ...] = ()  # For a menu's item: the names that lead to it, and its own.
    has_submenu: bool = False
    menu: "Node | None" = None  # The item whose menu this one is in.

    @property
    def label(self) -> str:
        if self.menu_path:
            return label("menu item", " > ".join(self.menu_path))
        return label(self.row.role, self.row.name)

    @property
    def top(self) -> "Node":
        return self.window or self

    @property
    def is_field(self) -> bool:
        return self.element.editable or self.element.role in ("text_field", "text_area")


class _Label(NamedTuple):
    text: str
    box: Box
    window: Node


@dataclass
class Refs:
    """The same control keeps its reference, and no reference is used twice."""

    _known: dict[tuple[object, ...], str] = field(default_factory=dict)

    def of(self, key: tuple[object, ...]) -> str:
        return self._known.setdefault(key, f"d{len(self._known) + 1}")


@dataclass
class Reading:
    rows: list[Row] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)
    windows: list[Node] = field(default_factory=list)
    has_terminal: bool = False
    is_whole: bool = True

    def outline(self) -> Outline:
        return Outline(self.rows)

    def front(self) -> Node:
        """The window that keys would go to."""
        active = [each for each in self.windows if each.element.active]
        modal = [each for each in self.windows if each.element.modal]
        return (modal or active or self.windows)[-1]

    def focused(self) -> Node:
        window = self.front()
        inside = [node for node in self.nodes.values() if node.window is window]
        return next((node for node in reversed(inside) if node.element.focused), window)

    def rows_of(self, window: Node) -> Iterator[Row]:
        start = next(index for index, row in enumerate(self.rows) if row is window.row)
        for row in self.rows[start + 1 :]:
            if row.depth == 0:
                return
            yield row


class Reader:
    """`with_menus` also reads the items of menus that are closed."""

    def __init__(self, refs: Refs, with_menus: bool) -> None:
        self._refs = refs
        self._with_menus = with_menus
        self._reading = Reading()
        self._menus: list[Node] = []  # The items whose menus are being read.
        self._labels: list[_Label] = []
        self._holders: list[Node] = []  # The latest control, and those that it lies in.
        self._count = 0
        self._deadline = time.monotonic() + MAX_SECONDS
        self._repeats: Counter[tuple[object, ...]] = Counter()

    def read(self, app: xa11y.App) -> Reading:
        reading = self._reading
        for child in windows_of(app):
            if child.role != "menu_bar" and (child.visible or child.minimized):
                window = self._add(child, None, 0)
                reading.windows.append(window)
                self._visit_children(child, window, 1, 0)
        for child in windows_of(app):  # On macOS the menus belong to no window.
            if child.role == "menu_bar" and reading.windows:
                self._visit_children(child, reading.front(), 1, 0)
        for node in reading.nodes.values():
            self._describe(node)
        if not reading.is_whole:
            reading.rows.append(Row(name="[The window goes on, but is too large to read.]"))
        return reading

    def _visit_children(self, parent: Element, window: Node, depth: int, level: int) -> None:
        for child in _children(parent):
            self._count += 1
            is_late = time.monotonic() > self._deadline
            if self._count > MAX_ELEMENTS or is_late or level > MAX_DEPTH:
                self._reading.is_whole = False
                return
            self._visit(child, window, depth, level + 1)

    def _visit(self, element: Element, window: Node, depth: int, level: int) -> None:
        if element.raw.get("atspi_role") == "terminal":
            self._reading.has_terminal = True
            return
        is_wanted = _is_shown(element) or (self._with_menus and "menu" in element.role)
        if element.role in _SKIPPED or not is_wanted:
            return
        if element.role == "menu_item":
            self._visit_menu_item(element, window, depth, level)
        elif _is_control(element):
            self._visit_control(element, window, depth, level)
        else:
            self._add_text(element, window, depth)
            self._visit_children(element, window, depth, level)

    def _visit_control(self, element: Element, window: Node, depth: int, level: int) -> None:
        if _only_wraps(element):
            self._visit_children(element, window, depth, level)
            return
        node = self._add(element, window, depth)
        is_complete = element.role in _PRESSED and node.row.name
        if element.role != "text_field" and not is_complete:
            self._visit_children(element, window, depth + 1, level)

    def _visit_menu_item(self, element: Element, window: Node, depth: int, level: int) -> None:
        node = self._add(element, window, depth)
        node.menu = self._menus[-1] if self._menus else None
        node.menu_path = (*node.menu.menu_path, node.row.name) if node.menu else (node.row.name,)
        node.has_submenu = element.raw.get("atspi_role") == "menu" or not self._menus
        if self._with_menus or element.selected or element.expanded:
            before = len(self._reading.rows)
            self._menus.append(node)
            self._visit_children(element, window, depth + 1, level)
            self._menus.pop()
            node.has_submenu = len(self._reading.rows) > before

    def _add_text(self, element: Element, window: Node, depth: int) -> None:
        text = element.name or ""
        if element.role in _TEXTS:
            text = element.value or text
        rows = self._reading.rows
        for line in filter(None, map(str.strip, text.splitlines())):
            if line != rows[-1].name:
                rows.append(Row(depth, name=line))
        box = _box(element)
        if box and element.role == "static_text" and 0 < len(text.strip()) <= MAX_LABEL_CHARS:
            self._labels.append(_Label(" ".join(text.split()), box, window))

    def _add(self, element: Element, window: Node | None, depth: int) -> Node:
        name = " ".join((element.name or element.description or "").split())
        row = Row(depth, element.role.replace("_", " "), name, ref=self._ref(element, name))
        node = Node(element, row, window, _box(element))
        self._reading.rows.append(row)
        self._reading.nodes[row.ref] = node
        self._holders[depth:] = [node]
        node.in_dialog = any(_is_dialog(each.element) for each in self._holders)
        return node

    def _describe(self, node: Node) -> None:
        """A bare field's label may come anywhere in the tree, so this waits for all of it."""
        element = node.element
        row = node.row
        if not row.name and element.role in ("text_field", "spin_button", "combo_box"):
            row.name = self._label_beside(node)
        node.is_secret = _is_secret(element, row.name)
        if node.is_secret:
            row.notes = ["for the owner only"]
        else:
            row.notes = _states(element)
            row.value = "" if element.value == element.name else element.value or ""

    def _label_beside(self, node: Node) -> str:
        """The nearest one on its left, or else one just above it."""
        box = node.box
        if box is None:
            return ""
        labels = [each for each in self._labels if each.window is node.window]
        on_the_left = Box(box.x - 400, box.middle[1], 400, 1)
        above = Box(box.x, box.y - box.height, box.width, box.height)
        for area in (on_the_left, above):
            found = [each for each in labels if each.box.overlap(area)]
            if found:
                return max(found, key=lambda each: each.box.x).text
        return ""

    def _ref(self, element: Element, name: str) -> str:
        key = (element.pid, element.role, element.stable_id or name)
        self._repeats[key] += 1
        return self._refs.of((*key, self._repeats[key]))


def windows_of(app: xa11y.App) -> list[Element]:
    return app.as_element().children()


def _children(element: Element) -> list[Element]:
    try:
        return element.children()
    except xa11y.XA11yError:  # It went while the tree was being read.
        return []


def _box(element: Element) -> Box | None:
    bounds = element.bounds
    if bounds is None or bounds.x < _OFF_SCREEN or bounds.width <= 0:
        return None
    return Box(bounds.x, bounds.y, bounds.width, bounds.height)


def _is_shown(element: Element) -> bool:
    bounds = element.bounds
    return element.visible and (bounds is None or bounds.x >= _OFF_SCREEN)


def _is_control(element: Element) -> bool:
    if element.role in (*_FIELDS, *_ITEMS, *_PRESSED, *_WINDOWS) or element.editable:
        return True
    return "press" in element.actions and element.role not in _TEXTS


def _is_dialog(element: Element) -> bool:
    """Newer toolkits draw one inside its window."""
    return element.role in ("dialog", "alert") or element.modal


def _only_wraps(element: Element) -> bool:
    """An empty cell around others, or a lone page whose tab is not drawn."""
    if element.name or element.value or element.editable:
        return False
    return element.role == "table_cell" or (element.role == "tab" and element.bounds is None)


def _is_secret(element: Element, name: str) -> bool:
    raw = element.raw
    if raw.get("atspi_role") in _SECRET_ROLES or raw.get("ax_subrole") in _SECRET_ROLES:
        return True
    return element.role in _FIELDS and sensitive.names_a_secret(name)


def _states(element: Element) -> list[str]:
    states = {
        "checked": element.checked == "on",
        "selected": element.selected,
        "expanded": element.expanded,
        "disabled": not element.enabled,
    }
    return [name for name, holds in states.items() if holds]
