"""The steps that touch an app. Each is described, put to the owner, checked again, and done."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import xa11y

from duoduo.computer import off_limits, sensitive
from duoduo.computer.desktop import apps
from duoduo.computer.desktop.tree import Node, Reading
from duoduo.computer.desktop.view import PAUSE_SECONDS, View
from duoduo.computer.outline import clipped, quoted
from duoduo.computer.process import changed, needed, stale
from duoduo.computer.sensitive import Chord
from duoduo.computer.steps import Action, Result, Weight
from duoduo.refusal import Refusal, unknown

MENU_LOOKS = 8
MAX_KEYED_CHARS = 500
MAX_SHOWN_CHARS = 4000


@dataclass(frozen=True)
class Plan:
    words: str
    is_sensitive: bool
    perform: Callable[[Node], Awaitable[None]]


async def act(view: View) -> Result:
    step = view.step
    with_menus = step.action == Action.MENUS or step.ref in view.memory.menu_refs
    reading = await view.read(with_menus)
    node = _target(view, reading)
    plan = _PLANNERS[step.action](view, node)
    await _ask(view, reading, node, plan)
    before = _essence(reading, node, plan)
    reading = await view.read(with_menus)
    try:
        node = _target(view, reading)
    except Refusal:
        raise changed() from None
    if _essence(reading, node, plan) != before:
        raise changed()
    await plan.perform(node)
    return await view.report(f"{plan.words} in {view.subject}")


def _target(view: View, reading: Reading) -> Node:
    step = view.step
    if step.action == Action.MENUS:
        node = _menu_item(reading, step.text or "")
    elif step.ref or step.action == Action.CLICK:
        node = _by_ref(view, reading, needed(step.ref, step, "ref"))
    else:
        node = reading.focused()
    if node.is_secret:
        raise off_limits.handed_over("That", "a password or card field")
    if not node.element.enabled and node.window:
        raise Refusal("disabled", f"{node.label} is disabled, so see what the app still needs.")
    return node


def _by_ref(view: View, reading: Reading, ref: str) -> Node:
    """Lists reuse their rows, so a control that has another name by now is another control."""
    node = reading.nodes.get(ref)
    shown = view.viewer.outline.rows.get(ref)
    if node is None or (shown and node.window and shown.name != node.row.name):
        raise stale(ref)
    return node


def _menu_item(reading: Reading, text: str) -> Node:
    """By its whole path, or by the end of it."""
    wanted = _path(re.split(r"\s*(?:->|[>→›])\s*", text))
    items = [node for node in reading.nodes.values() if node.menu_path]
    found = [node for node in items if _path(node.menu_path)[-len(wanted) :] == wanted]
    if not found:
        paths = [" > ".join(_path(node.menu_path)) for node in items]
        raise unknown("unknown_menu_item", "menu item", text, paths)
    return next((node for node in found if node.window is reading.front()), found[0])


def _path(names: tuple[str, ...] | list[str]) -> list[str]:
    return [name.strip().rstrip(".…").casefold() for name in names]


async def _ask(view: View, reading: Reading, node: Node, plan: Plan) -> None:
    rows = [f"{plan.words} in {view.subject}", f"Window: {quoted(node.top.row.name)}"]
    if plan.is_sensitive:
        rows += [
            f"  {name}: {clipped(text, MAX_SHOWN_CHARS)}" for name, text in _held(reading, node)
        ]
    picture = await view.desk.run(view.desk.hands.clear_picture, reading, node.top, node)
    weight = Weight.SENSITIVE if plan.is_sensitive else Weight.ACT
    await view.owner.ask(weight, view.subject, "\n".join(rows), picture)


def _held(reading: Reading, node: Node) -> list[tuple[str, str]]:
    """What a sensitive step would apply to: the fields, the selection, a dialog's words."""
    found = []
    for row in reading.rows_of(node.top):
        if row.value and row.ref and reading.nodes[row.ref].is_field:
            found.append((row.name.rstrip(":") or row.role, row.value))
        elif row.name and "selected" in row.notes and row.role != "menu item":
            found.append(("selected", row.name))
        elif not row.ref and node.in_dialog:
            found.append(("says", row.name))
    return found


def _essence(reading: Reading, node: Node, plan: Plan) -> tuple[object, ...]:
    """What must still be the same after the owner's yes."""
    target = (node.row.ref, node.label, node.top.row.ref)
    if plan.is_sensitive:
        return (*target, node.top.row.name, _held(reading, node))
    return target


def _is_sensitive(node: Node) -> bool:
    """Whether a click on it is. A dialog's buttons decide something, in whatever language."""
    if node.is_field or node.has_submenu:
        return False
    if not node.row.name or (node.row.role == "button" and node.in_dialog):
        return True
    words = " ".join(node.menu_path[1:]) or node.row.name
    return sensitive.has_word(words, "desktop")


def _click(view: View, node: Node) -> Plan:
    how = (view.step.text or "").strip().lower()
    if how not in ("double", "right") or view.step.action == Action.MENUS:
        how = ""
    if node.window is None:
        raise Refusal("bad_arguments", "That is a whole window, so use the ref of a control.")

    async def perform(now: Node) -> None:
        if how or not await _try_action(view, now):
            await view.desk.run(view.desk.hands.click, await _shown(view, now), how)

    verb = f"{how.capitalize()}-click" if how else "Click"
    opens_something = how == "double" and not node.is_field  # It may run a program.
    return Plan(f"{verb} {node.label}", opens_something or _is_sensitive(node), perform)


async def _try_action(view: View, node: Node) -> bool:
    """A control's own action cannot land on anything else, so it comes before the mouse."""
    if node.is_field or "press" not in node.element.actions:
        return False
    if apps.stalls_when_pressed(view.app.pid):
        outermost = node
        while outermost.box is None and outermost.menu:
            outermost = outermost.menu
        if await view.desk.run(view.desk.hands.can_click, outermost):
            return False
    await view.desk.run(node.element.press)
    return True


async def _shown(view: View, node: Node) -> Node:
    """A menu's item, once the menus that lead to it are open."""
    if node.box or node.menu is None:
        return node
    await view.desk.run(view.desk.hands.click, await _shown(view, node.menu), "")
    for _ in range(MENU_LOOKS):
        await asyncio.sleep(PAUSE_SECONDS)
        now = (await view.read()).nodes.get(node.row.ref)
        if now and now.box and now.label == node.label:
            return now
    raise changed()


def _type(view: View, node: Node) -> Plan:
    text = view.step.text
    if text is None:
        raise Refusal("bad_arguments", "`type` needs `text`.")
    if off_limits.names_own_file(text, view.step.reach) and "\n" not in text:
        raise off_limits.handed_over("That", "one of duoduo's own files")
    words = f"Type {clipped(text, MAX_SHOWN_CHARS)} into {node.label}"
    if not node.element.editable:
        return _type_as_keys(view, words, text)

    async def perform(now: Node) -> None:
        write = now.element.set_value if view.step.ref else now.element.type_text
        await view.desk.run(write, text)

    if view.step.ref and node.row.value:
        words += f", in place of its {len(node.row.value):,} characters"
    return Plan(words, False, perform)


def _type_as_keys(view: View, words: str, text: str) -> Plan:
    """For an app that takes keys without a field, such as a calculator."""
    if not text.isprintable() or len(text) > MAX_KEYED_CHARS:
        cause = f"Outside a field, `type` takes one line of up to {MAX_KEYED_CHARS} characters."
        raise Refusal("not_editable", cause)
    chords = [sensitive.chord(char) for char in text]

    async def perform(now: Node) -> None:
        await _press_all(view, now, chords)

    return Plan(words, any(chord.is_sensitive(in_field=False) for chord in chords), perform)


def _press(view: View, node: Node) -> Plan:
    chord = sensitive.chord(needed(view.step.text, view.step, "text"))

    async def perform(now: Node) -> None:
        if view.step.ref and now.window:
            await view.desk.run(now.element.focus)
        await _press_all(view, now, [chord] * chord.times)

    is_sensitive = chord.is_sensitive(node.element.editable)
    return Plan(f"Press {chord.in_words} in {node.label}", is_sensitive, perform)


async def _press_all(view: View, node: Node, chords: list[Chord]) -> None:
    """One at a time, so that a cancel or another window stops the rest."""
    for chord in chords:
        try:
            await view.desk.run(view.desk.hands.press, node.top, chord)
        except (xa11y.ActionNotSupportedError, ValueError):
            cause = f"The keyboard has no {chord.name}, so `type` into a field instead."
            raise Refusal("bad_key", cause) from None


_PLANNERS: dict[Action, Callable[[View, Node], Plan]] = {
    Action.CLICK: _click,
    Action.MENUS: _click,
    Action.TYPE: _type,
    Action.PRESS: _press,
}
