"""The steps that go somewhere or read something, and touch no control."""

import asyncio
from contextlib import suppress

from playwright.async_api import Error

from duoduo.computer import outline
from duoduo.computer.browser import addresses, targets
from duoduo.computer.browser.scene import NAVIGATION_SECONDS, Scene
from duoduo.computer.browser.tab import OURS, Tab, Where
from duoduo.computer.browser.visit import Blocked
from duoduo.computer.outline import Outline
from duoduo.computer.process import stale
from duoduo.computer.steps import Result, Weight
from duoduo.refusal import Failure, Refusal

MAX_WAIT_SECONDS = 30
_DIRECTIONS = ("down", "up", "top", "bottom", "left", "right")


async def open_page(scene: Scene) -> Result:
    url = scene.step.url
    visit = scene.visit
    addresses.check(url, visit.reach)
    scene.done = f"Open {url}"
    await scene.owner.ask(Weight.LOOK, addresses.site_of(url), scene.done, url=url)
    await visit.holding.end(visit.holding.held, send=False)
    if visit.current and (visit.current.dialog or visit.current.has_crashed):
        await visit.close_tab(visit.current)
    if visit.current is None or (scene.step.text or "").lower().startswith("new"):
        await visit.new_tab()
    visit.holding.followed = url
    visit.holding.field_names = set()
    visit.refused.clear()
    await _go(scene, url)
    scene.tab.is_new = True
    return await scene.report()


async def _go(scene: Scene, url: str) -> None:
    going = scene.tab.page.goto(url, wait_until="commit", timeout=NAVIGATION_SECONDS * 1000)
    try:
        with suppress(Blocked):
            await scene.visit.do(going, NAVIGATION_SECONDS + 5)
    except Error as error:
        if "Download is starting" in error.message:
            await _until_download(scene)
            return
        await scene.tab.stop_loading()
        if scene.visit.refused:
            raise scene.visit.refused.pop() from None
        cause = error.message.splitlines()[0].removeprefix("Page.goto: ").partition(" at ")[0]
        raise Failure("open_failed", f"{url} did not open ({cause.rstrip('.')}).") from None


async def _until_download(scene: Scene) -> None:
    for _ in range(100):
        if scene.visit.downloads:
            return
        await asyncio.sleep(0.05)


async def look(scene: Scene) -> Result:
    step = scene.step
    scene.done = f"Look at {scene.site}"
    if scene.tab.dialog:
        return await scene.report()
    await scene.ask_to_look()
    seen = await scene.read()
    scene.tab.is_new = False
    if step.ref:
        return await scene.result(await _closely(scene, seen))
    return await scene.result(scene.tab.viewer.look(seen, step.line, step.text or ""))


async def _closely(scene: Scene, seen: Outline) -> list[str]:
    """One control, with what its line leaves out."""
    ref = scene.step.ref
    if ref not in seen.rows:
        raise stale(ref)
    control = (await scene.visit.do(targets.locate(scene.tab, Where(ref), pointing=False))).control
    index = seen.index_of(ref)
    facts = filter(None, [f"Line {index + 1}", control.place, control.colours, control.link])
    scene.links = (control.link,) if control.link else ()
    lines = [", ".join(facts), *seen.whole(ref)]
    return outline.stretch(lines, max(0, scene.step.line - 1))


async def screenshot(scene: Scene) -> Result:
    scene.done = f"Picture {scene.site}"
    await scene.ask_to_look()
    await scene.read()
    result = await scene.result([f"The picture's top left corner is at {scene.tab.scrolled}."])
    if not result.picture:
        raise Failure("no_picture", "The page cannot be pictured now, so `look` instead.")
    return result


async def scroll(scene: Scene) -> Result:
    ref = scene.step.ref
    direction = (scene.step.text or "").strip().lower()
    if not direction and not ref:
        direction = "down"
    if direction and direction not in _DIRECTIONS:
        raise Refusal("bad_arguments", f"`scroll` takes one of: {', '.join(_DIRECTIONS)}.")
    scene.done = f"Scroll {direction or 'to a control'} on {scene.site}"
    await scene.ask_to_look()
    frame = scene.tab.page.main_frame
    element = None
    if ref:
        target = await scene.visit.do(targets.locate(scene.tab, Where(ref), pointing=False))
        frame = target.frame
        element = target.element
    expression = f"(given) => {OURS}.scroll(...given)"
    await scene.visit.do(frame.evaluate(expression, [element, direction]))
    return await scene.report()


async def back(scene: Scene) -> Result:
    scene.done = f"Go back from {scene.site}"
    history = await scene.tab.devtools.send("Page.getNavigationHistory")
    earlier = history["entries"][: history["currentIndex"]]
    if not earlier or earlier[-1]["url"] == "about:blank":
        raise Refusal("no_history", "This tab has no earlier page, so use `tabs` or `open`.")
    scene.visit.holding.followed = earlier[-1]["url"]
    with suppress(Blocked, Error):  # The report says where the tab has come to be.
        await scene.visit.do(scene.tab.page.go_back(wait_until="commit", timeout=15_000))
    return await scene.report()


async def wait(scene: Scene) -> Result:
    try:
        seconds = float(scene.step.text or 2)
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= MAX_WAIT_SECONDS:
        raise Refusal("bad_arguments", f"`wait` takes up to {MAX_WAIT_SECONDS} seconds as text.")
    scene.done = f"Wait for {scene.site}"
    await asyncio.sleep(seconds)
    return await scene.report()


async def tabs(scene: Scene) -> Result:
    visit = scene.visit
    scene.done = "Go through the tabs"
    if scene.step.text:
        visit.switch_to(_numbered(scene))
        await scene.tab.page.bring_to_front()
        return await scene.report()
    lines = []
    for number, tab in enumerate(visit.tabs, 1):
        mark = " (this one)" if tab is visit.current else ""
        lines.append(
            f"{number}: {outline.quoted(tab.title)} {addresses.site_of(tab.page.url)}{mark}"
        )
    return Result(text="\n".join(lines) or "No page is open.", done=scene.done)


async def close(scene: Scene) -> Result:
    tab = _numbered(scene) if scene.step.text else scene.tab
    scene.done = f"Close the tab of {addresses.site_of(tab.page.url)}"
    await scene.visit.close_tab(tab)
    return await scene.report()


async def send(scene: Scene) -> Result:
    """Put the requests that the page made by itself to the owner."""
    held = scene.visit.holding.waiting()
    if not held:
        raise Refusal("nothing_held", "Nothing is held back, so go on.")
    scene.done = f"Send what {scene.site} was holding"
    await scene.decide(held)
    return await scene.report()


def _numbered(scene: Scene) -> Tab:
    numbered = {str(number): tab for number, tab in enumerate(scene.visit.tabs, 1)}
    tab = numbered.get((scene.step.text or "").strip())
    if tab is None:
        raise Refusal("bad_arguments", "No tab has that number; `tabs` alone lists them.")
    return tab
