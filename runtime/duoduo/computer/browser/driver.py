"""The browser itself: starting it, and handing each step to its conversation's tabs."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from playwright.async_api import BrowserContext, Error, Playwright, async_playwright

from duoduo.computer import profile
from duoduo.computer.browser import acting, addresses, dialogs, looking, tab
from duoduo.computer.browser.gate import Gate
from duoduo.computer.browser.proxy import Proxy
from duoduo.computer.browser.scene import Scene
from duoduo.computer.browser.tab import Numbering
from duoduo.computer.browser.visit import Blocked, Visit
from duoduo.computer.process import Owner
from duoduo.computer.steps import Action, Result, Step
from duoduo.refusal import Failure

# UDP would go around the proxy.
_ARGUMENTS = ("--disable-quic", "--webrtc-ip-handling-policy=disable_non_proxied_udp")
_LOOKING: dict[Action, Callable[[Scene], Awaitable[Result]]] = {
    Action.OPEN: looking.open_page,
    Action.LOOK: looking.look,
    Action.SCREENSHOT: looking.screenshot,
    Action.SCROLL: looking.scroll,
    Action.BACK: looking.back,
    Action.WAIT: looking.wait,
    Action.TABS: looking.tabs,
    Action.CLOSE: looking.close,
    Action.SEND: looking.send,
}
_PAST_A_DIALOG = (Action.OPEN, Action.LOOK, Action.TABS, Action.CLOSE)


class BrowserDriver:
    def __init__(self, program: str, folder: Path) -> None:
        self._program = program
        self._folder = folder
        self._downloads = folder / "downloads"
        self._stack = AsyncExitStack()
        self._starting = asyncio.Lock()
        self._context: BrowserContext | None = None
        self._proxy = Proxy()
        self._visits: dict[str, Visit] = {}
        self._numberings: dict[str, Numbering] = defaultdict(Numbering)
        self._latest: Visit | None = None

    async def perform(self, step: Step, owner: Owner) -> Result:
        visit = await self._visit(step)
        visit.reach = step.reach
        self._latest = visit
        scene = Scene(visit, step, owner, self._downloads)
        try:
            return await self._play(scene)
        except asyncio.CancelledError:
            await visit.stop()
            raise
        except Failure as failure:
            if failure.code == "no_page" and await self._has_crashed():
                raise self._gone() from None
            raise self._explained(failure, step) from None
        except Error as error:
            raise await self._failure(visit, error) from None
        finally:
            visit.holding.end_action()

    async def forget(self, session: str) -> None:
        visit = self._visits.pop(session, None)
        if visit:
            await visit.close()

    async def close(self) -> None:
        self._context = None
        with suppress(Error):
            await self._stack.aclose()

    def must_stay(self) -> bool:
        return False

    async def _play(self, scene: Scene) -> Result:
        action = scene.step.action
        current = scene.visit.current
        if current and current.dialog and action not in _PAST_A_DIALOG:
            return await dialogs.answer(scene, current.dialog)
        try:
            return await _LOOKING.get(action, acting.act)(scene)
        except Blocked:
            scene.visit.news.append("The page came between, so this step was not taken.")
            return await scene.report()

    async def _visit(self, step: Step) -> Visit:
        async with self._starting:
            if self._context is None and step.action != Action.OPEN:
                raise self._gone()
            context = self._context or await self._start()
        if step.session not in self._visits:
            self._visits[step.session] = Visit(context, self._numberings[step.session])
        return self._visits[step.session]

    def _visit_of(self, frame_id: str) -> Visit | None:
        """A frame or a worker counts as the conversation's that took the latest step."""
        owners = (visit for visit in self._visits.values() if visit.has_tab(frame_id))
        return next(owners, self._latest)

    async def _start(self) -> BrowserContext:
        await self.close()
        self._visits.clear()
        self._latest = None
        self._stack.callback(os.close, profile.claim(self._folder))
        shutil.rmtree(self._downloads, ignore_errors=True)
        try:
            context = await self._launch(await self._stack.enter_async_context(async_playwright()))
            await self._guard(context)
        except Error as error:
            await self.close()
            cause = f"{self._program} did not start ({_first_line(error)})"
            advice = "ask the owner to check it with `duoduo computer status`"
            raise Failure("browser_failed", f"{cause}, so {advice}.") from None
        context.on("close", self._on_close)
        self._context = context
        return context

    async def _launch(self, playwright: Playwright) -> BrowserContext:
        proxy = await self._proxy.start()
        self._stack.callback(self._proxy.close)
        context = await playwright.chromium.launch_persistent_context(
            profile.prepare(self._folder),
            executable_path=self._program,
            args=[*profile.ARGUMENTS, *_ARGUMENTS],
            chromium_sandbox=profile.can_sandbox(),
            proxy={"server": proxy, "bypass": "<-loopback>"},
            service_workers="block",
            downloads_path=self._downloads,
            viewport={"width": 1280, "height": 800},
            timeout=60_000,
        )
        self._stack.push_async_callback(context.close)
        return context

    async def _guard(self, context: BrowserContext) -> None:
        assert context.browser
        gate = Gate(await context.browser.new_browser_cdp_session(), self._proxy, self._visit_of)
        await gate.open()
        await context.route_web_socket(lambda url: True, gate.on_socket)
        await context.add_init_script(tab.script())

    def _on_close(self, context: BrowserContext) -> None:
        if self._context is context:
            self._context = None

    async def _has_crashed(self) -> bool:
        await asyncio.sleep(0.2)  # That news comes just after its tabs close or a step fails.
        return self._context is None

    def _gone(self) -> Failure:
        if self._latest:
            cause = "The browser crashed and its tabs are gone, so start again with `open`."
            return Failure("browser_crashed", cause)
        return Failure("no_page", "No page is open, so start with `open`.")

    def _explained(self, failure: Failure, step: Step) -> Failure:
        """The browser only knows that the proxy said no."""
        if self._context is None:
            return self._gone()
        server = addresses.server_of(step.url)
        if failure.code != "open_failed":
            return failure
        cause = self._proxy.troubles.get(server) if server else None
        return Failure(failure.code, f"{cause or failure.message} Check the address, or try later.")

    async def _failure(self, visit: Visit, error: Error) -> Failure:
        if await self._has_crashed():
            return self._gone()
        if visit.current and visit.current.has_crashed:
            await visit.close_tab(visit.current)
            return Failure("page_crashed", "The page crashed, so `open` it again.")
        if "not enabled" in error.message:
            return Failure(
                "disabled", "That control is disabled, so see what the page still needs."
            )
        return Failure("step_failed", f"The step failed ({_first_line(error)}), so look again.")


def _first_line(error: Error) -> str:
    return error.message.splitlines()[0].rpartition("Error: ")[2].rstrip(".")[:200]
