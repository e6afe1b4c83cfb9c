"""The steps that touch a control. Each is described, put to the owner, checked again, and done."""

import mimetypes
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from playwright.async_api import FilePayload, Mouse, Position

from duoduo.computer import sensitive
from duoduo.computer.browser import tab, targets
from duoduo.computer.browser.scene import Scene
from duoduo.computer.browser.tab import OURS, Where
from duoduo.computer.browser.targets import Target
from duoduo.computer.browser.visit import Blocked
from duoduo.computer.outline import clipped, quoted
from duoduo.computer.process import changed, needed
from duoduo.computer.steps import Action, Result, Weight
from duoduo.refusal import Refusal, unknown

ACTION_MS = 8000
MAX_KEYED_CHARS = 120  # A longer text goes in at once, as if it were pasted.
MAX_POINTS = 100
_FILLED_TYPES = ("date", "time", "datetime-local", "month", "week", "range", "color")
_POINT = r"(-?\d+(?:\.\d+)?)\s*,\s*(-?\d+(?:\.\d+)?)"
Point = tuple[float, float]


@dataclass(frozen=True)
class Plan:
    words: str  # Such as `Click button "Pay"`.
    is_sensitive: bool
    perform: Callable[[Target], Awaitable[object]]


Planner = Callable[[Scene, Target], Awaitable[Plan]]


async def act(scene: Scene) -> Result:
    planner, pointing = _PLANNERS[scene.step.action]
    where = _where(scene)
    await scene.ask_to_look()
    target = await _locate(scene, where, pointing)
    plan = await planner(scene, target)
    await _ask(scene, target, plan)
    target = await _still_the_same(scene, target, where, pointing, plan)
    await _watch_requests(scene, target, plan)
    with suppress(Blocked):
        await scene.visit.do(plan.perform(target))
    return await scene.report()


def _where(scene: Scene) -> Where:
    step = scene.step
    points = _points(step.text or "")
    if step.action in (Action.CLICK, Action.HOVER, Action.DRAG) and points:
        starts_at_ref = step.action == Action.DRAG and step.ref
        return Where(step.ref) if starts_at_ref else Where(position=points[0])
    if step.ref or step.action in (Action.TYPE, Action.PRESS):
        return Where(step.ref)
    if step.action in (Action.DRAG, Action.UPLOAD):
        needed(step.ref, step, "ref")
    return Where(text=needed(step.text, step, "ref"))


def _points(text: str) -> list[Point]:
    if not re.fullmatch(rf"\s*{_POINT}(?:[\s;]+{_POINT})*\s*", text):
        return []
    points = [(float(x), float(y)) for x, y in re.findall(_POINT, text)]
    if len(points) > MAX_POINTS:
        raise Refusal("bad_arguments", f"Give up to {MAX_POINTS} points.")
    return points


async def _locate(scene: Scene, where: Where, pointing: bool) -> Target:
    """Reading the page afresh gives each control its name as it is now."""
    await scene.read()
    target = await scene.visit.do(targets.locate(scene.tab, where, pointing=pointing))
    if target.control.secret:
        advice = f"The owner fills it in, after `duoduo computer sign-in {scene.visit.url}`."
        raise Refusal("handed_off", f"That is a password or card field. {advice}")
    return target


async def _ask(scene: Scene, target: Target, plan: Plan) -> None:
    scene.done = f"{plan.words} on {target.site}"
    if scene.step.action == Action.HOVER:
        return
    await scene.visit.do(target.element.evaluate("(each) => each.scrollIntoViewIfNeeded()"))
    scene.picture = await scene.visit.do(scene.tab.picture(target.element))
    if plan.is_sensitive:
        summary = "\n".join([scene.done, *target.details()])
        await scene.owner.ask(Weight.SENSITIVE, target.site, summary, scene.picture)
    else:
        await scene.owner.ask(Weight.ACT, target.site, scene.done, scene.picture)


async def _still_the_same(
    scene: Scene, before: Target, where: Where, pointing: bool, plan: Plan
) -> Target:
    try:
        now = await _locate(scene, where, pointing)
    except Refusal:
        raise changed() from None
    essence = before.control.essence(plan.is_sensitive)
    if now.url != before.url or now.control.essence(plan.is_sensitive) != essence:
        raise changed()
    return now


async def _watch_requests(scene: Scene, target: Target, plan: Plan) -> None:
    holding = scene.visit.holding
    survey = await scene.visit.do(tab.survey(target.frame))
    holding.field_names = set(survey.names)
    holding.secret_names.update(survey.secret_names)
    holding.followed = target.control.link
    if plan.is_sensitive and (target.control.name or target.control.destination):
        holding.shown = target.shown()
    scene.begin_action()


def _position(target: Target) -> Position:
    assert target.control.offset
    return Position(x=target.control.offset[0], y=target.control.offset[1])


async def _click(scene: Scene, target: Target) -> Plan:
    how = (scene.step.text or "").strip().lower() if scene.step.ref else ""

    async def perform(now: Target) -> None:
        await now.element.click(
            position=_position(now),
            button="right" if how == "right" else "left",
            click_count=2 if how == "double" else 1,
            timeout=ACTION_MS,
            no_wait_after=True,
        )

    if target.control.role == "file":
        raise Refusal("bad_arguments", "That asks for a file, so use `upload` on it.")
    verb = f"{how.capitalize()}-click" if how in ("right", "double") else "Click"
    return Plan(f"{verb} {target.control.label}", target.control.is_sensitive(), perform)


async def _hover(scene: Scene, target: Target) -> Plan:
    async def perform(now: Target) -> None:
        await now.element.hover(position=_position(now), timeout=ACTION_MS)

    return Plan(f"Point at {target.control.label}", False, perform)


async def _type(scene: Scene, target: Target) -> Plan:
    text = scene.step.text
    control = target.control
    if text is None:
        raise Refusal("bad_arguments", "`type` needs `text`.")
    if not control.editable:
        cause = f"{control.label} takes no typing, so `click` it or `select` from it."
        raise Refusal("not_editable", cause)

    async def perform(now: Target) -> None:
        # As keys, a line break or a tab would submit the form or leave the field.
        is_keyed = text.isprintable() and 0 < len(text) <= MAX_KEYED_CHARS
        if not is_keyed or control.input_type in _FILLED_TYPES:
            await now.element.fill(text, timeout=ACTION_MS)
            return
        if scene.step.ref:
            await now.element.evaluate(f"(field) => {OURS}.selectAll(field)")
        await now.element.type(text, timeout=ACTION_MS)

    return Plan(f"Type {clipped(text, 4000)} into {control.label}", False, perform)


async def _press(scene: Scene, target: Target) -> Plan:
    chord = sensitive.chord(needed(scene.step.text, scene.step, "text"))
    control = target.control

    async def perform(now: Target) -> None:
        if scene.step.ref:
            await now.element.focus()
        for _ in range(chord.times):
            await scene.tab.page.keyboard.press(chord.name)

    is_sensitive = chord.is_sensitive(control.editable)
    return Plan(f"Press {chord.in_words} in {control.label}", is_sensitive, perform)


async def _select(scene: Scene, target: Target) -> Plan:
    text = needed(scene.step.text, scene.step, "text")
    if target.control.input_type != "select":
        return _highlight(scene, text)
    options: list[str] = await target.element.evaluate("(list) => [...list].map((o) => o.label)")
    chosen = _chosen(text, options)

    async def perform(now: Target) -> None:
        await now.element.select_option(label=chosen, timeout=ACTION_MS)

    words = f"Select {', '.join(map(quoted, chosen))} in {target.control.label}"
    return Plan(words, sensitive.has_word(text), perform)


def _chosen(text: str, options: list[str]) -> list[str]:
    """The option with these words, or several that are parted by commas or lines."""
    if text in options:
        return [text]
    whole = _only_option(text, options)
    if whole:
        return [whole]
    chosen = []
    for each in re.split(r"[,\n]", text):
        option = _only_option(each, options)
        if option is None:
            raise unknown("unknown_option", "option", each.strip(), options)
        chosen.append(option)
    return chosen


def _only_option(text: str, options: list[str]) -> str | None:
    """The one that is these words, or else the only one that begins with them."""
    words = text.strip().casefold()
    by_words = {option.strip().casefold(): option for option in options}
    if words in by_words:
        return by_words[words]
    longer = [each for each in by_words if re.match(rf"{re.escape(words)}\W", each)]
    return by_words[longer[0]] if len(longer) == 1 else None


def _highlight(scene: Scene, text: str) -> Plan:
    async def perform(now: Target) -> None:
        if not await now.element.evaluate(f"(each, text) => {OURS}.highlight(each, text)", text):
            cause = f"{now.control.label} is no list and lacks those words, so `click` an option."
            raise Refusal("unknown_option", cause)
        scene.visit.news.append("The words are highlighted.")

    return Plan(f"Highlight {clipped(text, 200)}", False, perform)


async def _drag(scene: Scene, target: Target) -> Plan:
    text = needed(scene.step.text, scene.step, "text").strip()
    points = _points(text)
    end = Where(position=points[-1]) if points else Where(text)
    goal = await scene.visit.do(targets.locate(scene.tab, end, pointing=False))

    async def perform(now: Target) -> None:
        await now.element.hover(position=_position(now), timeout=ACTION_MS)
        await _pull(scene.tab.page.mouse, await _in_window(scene, points, goal))

    words = f"Drag {target.control.label} to {text if points else goal.control.label}"
    return Plan(words, target.control.is_sensitive() or goal.control.is_sensitive(), perform)


async def _pull(mouse: Mouse, path: list[Point]) -> None:
    """Pages take a move for a drag only if it comes in several steps."""
    await mouse.down()
    for x, y in path:
        await mouse.move(x, y, steps=max(2, 12 // len(path)))
    await mouse.up()


async def _in_window(scene: Scene, points: list[Point], goal: Target) -> list[Point]:
    """The points of a drag as the mouse counts them. With none, the middle of its goal."""
    if points:
        left, top = await scene.tab.page.evaluate("[scrollX, scrollY]")
        return [(x - left, y - top) for x, y in points]
    box = await tab.box_of(goal.element)
    if box is None:
        raise changed()
    return [(box.x + box.width / 2, box.y + box.height / 2)]


async def _upload(scene: Scene, target: Target) -> Plan:
    file = scene.step.file
    assert file
    name = Path(file.path).name
    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    payload = FilePayload(name=name, mimeType=kind, buffer=file.content)

    async def perform(now: Target) -> None:
        if now.control.input_type == "file":
            await now.element.set_input_files(payload, timeout=ACTION_MS)
            return
        async with scene.tab.page.expect_file_chooser(timeout=ACTION_MS) as opening:
            await now.element.click(position=_position(now), timeout=ACTION_MS)
        await (await opening.value).set_files(payload)

    words = f"Upload {file.path} ({len(file.content):,} bytes) through {target.control.label}"
    return Plan(words, True, perform)


# Each with whether it uses the mouse.
_PLANNERS: dict[Action, tuple[Planner, bool]] = {
    Action.CLICK: (_click, True),
    Action.HOVER: (_hover, True),
    Action.DRAG: (_drag, True),
    Action.UPLOAD: (_upload, True),
    Action.TYPE: (_type, False),
    Action.PRESS: (_press, False),
    Action.SELECT: (_select, False),
}
