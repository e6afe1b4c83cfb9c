"""Handing each step to the app that it is about."""

import asyncio
import sys
import time
from collections import defaultdict
from contextlib import suppress

import xa11y

from duoduo.computer import off_limits, outline
from duoduo.computer.desktop import acting, apps, installed
from duoduo.computer.desktop.installed import Installed, Started
from duoduo.computer.desktop.view import Desk, Memory, View
from duoduo.computer.outline import Outline
from duoduo.computer.process import Owner, needed, stale
from duoduo.computer.steps import Action, Result, Step, Weight
from duoduo.refusal import Failure, Refusal, unknown

STARTING_SECONDS = 30
UNREAD_WINDOW_SECONDS = 5  # How long a new window may be on the screen without a tree.
NO_PICTURES = (
    "duoduo lacks the Screen Recording permission. Grant it in System Settings, under Privacy & "
    "Security."
)


class DesktopDriver:
    def __init__(self) -> None:
        self._desk = Desk()
        self._started = Started()
        self._memories: dict[str, Memory] = defaultdict(Memory)

    async def perform(self, step: Step, owner: Owner) -> Result:
        try:
            return await self._perform(step, owner)
        except xa11y.AccessibilityNotEnabledError:
            raise apps.no_tree(step.app or "The app") from None
        except xa11y.XA11yError as error:
            cause = str(error).splitlines()[0][:200]
            raise Failure("step_failed", f"The step failed ({cause}), so look again.") from None

    async def forget(self, session: str) -> None:
        self._memories.pop(session, None)

    async def close(self) -> None:
        await asyncio.to_thread(self._started.close)

    def must_stay(self) -> bool:
        return bool(self._started.alive())

    async def _perform(self, step: Step, owner: Owner) -> Result:
        match step.action:
            case Action.WAIT:
                return Result()
            case Action.CHECK:
                return Result(text="\n".join(await self._desk.run(self._lacking)))
        await self._desk.run(self._require_display)
        if step.action == Action.LIST:
            return Result(text=await self._desk.run(self._listing, step), done="List the apps")
        if step.action == Action.OPEN:
            app = await self._open(step, owner)
        else:
            app = await self._desk.run(self._app_for, step)
        view = View(self._desk, self._memories[step.session], step, owner, app)
        await view.ask_to_look()
        return await _take(view)

    def _require_display(self) -> None:
        with suppress(Refusal):  # On Wayland the accessibility trees still work.
            self._desk.hands.screen.surfaces()

    def _lacking(self) -> list[str]:
        sentences = []
        for trial in (lambda: self._desk.hands.screen.surfaces(), apps.running, _try_picture):
            try:
                trial()
            except Failure as failure:
                sentences.append(failure.message)
        return sentences

    def _without_tree(self) -> set[str]:
        """The programs that have a window and no tree."""
        readable = {app.pid for app in apps.running()}
        with suppress(Refusal):
            windows = [each for each in self._desk.hands.screen.surfaces() if not each.is_popup]
            return {each.program for each in windows if each.program and each.pid not in readable}
        return set()

    def _listing(self, step: Step) -> str:
        """Only names: a window's title is already something that it says."""
        lines = [_listed(app, step) for app in apps.running() if app.children()]
        for program in self._without_tree():
            is_owners = off_limits.kind_of_app(program)
            lines.append(f"{program} ({'for the owner only' if is_owners else 'cannot be read'})")
        usable = {each.name for each in installed.everything() if not each.why_off_limits()}
        return f"Running: {_joined(set(lines))}\nInstalled: {_joined(usable)}"

    def _app_for(self, step: Step) -> xa11y.App:
        memory = self._memories[step.session]
        if step.app:
            apps.refuse_by_name(step.app)
        if step.ref and step.ref not in memory.pids:
            raise stale(step.ref)
        pid = memory.pids[step.ref] if step.ref else memory.last_pid
        found = apps.named(step.app) if step.app else apps.running()
        known = [app for app in found if app.pid == pid]
        if known:
            return known[0]
        if step.ref:
            raise stale(step.ref)
        if not found or not step.app:
            raise self._not_running(needed(step.app, step, "app"))
        return found[-1]

    def _not_running(self, name: str) -> Refusal:
        if name.lower() in self._without_tree():
            return apps.no_tree(name)
        missing = unknown("unknown_app", "running app", name, map(apps.subject_of, apps.running()))
        return Refusal(missing.code, f"{missing.message} `open` starts one.")

    async def _open(self, step: Step, owner: Owner) -> xa11y.App:
        name = needed(step.app, step, "app")
        apps.refuse_by_name(name)
        shown = await self._desk.run(_with_window, name)
        if shown and not step.file:
            return shown[-1]
        if name.lower() in await self._desk.run(self._without_tree):
            raise apps.no_tree(name)
        entry = await self._desk.run(installed.find, name)
        if entry.why_off_limits():
            raise off_limits.handed_over(entry.name, entry.why_off_limits())
        file = step.file.path if step.file else ""
        words = f"Open {file} in {entry.program}" if file else f"Open {entry.program}"
        await owner.ask(Weight.ACT, entry.program, words)
        return await self._start(entry, file)

    async def _start(self, entry: Installed, file: str) -> xa11y.App:
        """The program may hand over to one that is running already, and end."""
        process = self._started.start(entry, file)
        deadline = time.monotonic() + STARTING_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            found = await self._desk.run(_appeared, entry, process.pid, process.poll() is not None)
            if found:
                return found[-1]
            if process.poll():
                cause = f"{entry.name} failed to start, so ask the owner to try it by hand."
                raise Failure("app_failed", cause)
            if entry.program in await self._desk.run(self._without_tree):
                deadline = min(deadline, time.monotonic() + UNREAD_WINDOW_SECONDS)
        cause = f"{entry.name} shows no accessibility tree, so ask the owner to use it by hand."
        raise Refusal("no_tree", cause)


async def _take(view: View) -> Result:
    step = view.step
    match step.action:
        case Action.OPEN | Action.LOOK:
            return await _look(view)
        case Action.SCREENSHOT:
            return await _screenshot(view)
        case Action.MENUS if not step.text:
            return await _menus(view)
    return await acting.act(view)


async def _look(view: View) -> Result:
    reading = await (view.settled() if view.step.action == Action.OPEN else view.read())
    if len(reading.rows) == len(reading.windows):
        raise apps.no_tree(view.subject)
    lines = _wanted_lines(view, reading.outline())
    return await view.result(reading, lines, f"Look at {view.subject}")


def _wanted_lines(view: View, seen: Outline) -> list[str]:
    step = view.step
    if step.action == Action.OPEN:
        return view.viewer.look(seen)
    if not step.ref:
        return view.viewer.look(seen, step.line, step.text or "")
    if step.ref not in seen.rows:
        raise stale(step.ref)
    return outline.stretch(seen.whole(step.ref), max(0, step.line - 1))


async def _menus(view: View) -> Result:
    reading = await view.read(with_menus=True)
    items = [node for node in reading.nodes.values() if node.menu_path]
    if not items:
        raise Refusal("no_menus", f"{view.subject} has no menu bar, so `look` for a menu button.")
    view.memory.menu_refs.update(node.row.ref for node in items)
    lines = outline.stretch(Outline([node.row for node in items]).lines, max(0, view.step.line - 1))
    return await view.result(reading, lines, f"Read the menus of {view.subject}")


async def _screenshot(view: View) -> Result:
    reading = await view.read()
    node = reading.nodes.get(view.step.ref) or reading.front()
    picture = await view.desk.run(view.desk.hands.clear_picture, reading, node.top)
    if not picture:
        raise Failure("no_picture", "That window cannot be pictured here, so `look` instead.")
    text = f"App {view.subject}: {node.top.label}"
    return Result(text=text, done=f"Picture {view.subject}", source=view.subject, picture=picture)


def _with_window(name: str) -> list[xa11y.App]:
    return [app for app in apps.named(name) if app.children()]


def _appeared(entry: Installed, pid: int, has_ended: bool) -> list[xa11y.App]:
    own = [app for app in apps.running() if app.pid == pid and app.children()]
    is_launcher = has_ended or not any(app.pid == pid for app in apps.running())
    if own or not is_launcher:
        return own
    return _with_window(entry.program) or _with_window(entry.name)


def _listed(app: xa11y.App, step: Step) -> str:
    try:
        apps.refuse_off_limits(app, step.reach)
    except Refusal:
        return f"{apps.subject_of(app)} (for the owner only)"
    return apps.subject_of(app)


def _joined(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "nothing"


def _try_picture() -> None:
    if sys.platform == "darwin":
        try:
            xa11y.screenshot(region=(0, 0, 1, 1))
        except xa11y.PermissionDeniedError:
            raise Failure("not_permitted", NO_PICTURES) from None
