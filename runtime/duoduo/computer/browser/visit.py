"""One conversation's use of the browser: its tabs, and what has happened in them between steps."""

import asyncio
import functools
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from playwright.async_api import BrowserContext, Dialog, Download, Error, Page, Response

from duoduo.computer.browser import addresses
from duoduo.computer.browser.holding import Holding
from duoduo.computer.browser.tab import Numbering, Tab
from duoduo.computer.outline import clipped
from duoduo.computer.steps import Reach
from duoduo.refusal import Failure, Refusal

T = TypeVar("T")
MAX_TABS = 20
SILENT_SECONDS = 3
STUCK_SECONDS = 20
NEW_TAB_SECONDS = 10


class Blocked(Exception):
    """A dialog or a held navigation has come up. The tab answers nothing until that is decided."""


class Visit:
    def __init__(self, context: BrowserContext, numbering: Numbering) -> None:
        self._context = context

        self._new_tab_by = 0.0
        self.numbering = numbering
        self.tabs: list[Tab] = []
        self.current: Tab | None = None
        self.reach = Reach()
        self.holding = Holding()
        # For the next result.
        self.news: list[str] = []
        self.refused: list[Refusal] = []
        self.downloads: list[Download] = []

    @property
    def tab(self) -> Tab:
        if self.current is None:
            raise Refusal("no_page", "No page is open, so start with `open`.")
        return self.current

    @property
    def url(self) -> str:
        return self.current.page.url if self.current else ""

    def has_tab(self, frame_id: str) -> bool:
        return any(tab.frame_id == frame_id for tab in self.tabs)

    def is_on_public_page(self) -> bool:
        """A new page's first requests may come before the news that it has arrived."""
        coming = self.current.destinations() if self.current else []
        is_public = addresses.site_of(self.url) and not addresses.is_local(self.url)
        return bool(is_public) and not any(map(addresses.is_local, coming))

    def expects_tab(self) -> bool:
        return time.monotonic() < self._new_tab_by

    def expect_tab(self, expected: bool) -> None:
        self._new_tab_by = time.monotonic() + NEW_TAB_SECONDS if expected else 0

    def is_blocked(self) -> bool:
        return self.holding.blocks_tab() or bool(self.current and self.current.dialog)

    async def do(self, work: Awaitable[T], seconds: float = STUCK_SECONDS) -> T:
        """Await something of the tab's. Raises Blocked, or closes a tab that never answers."""
        task = asyncio.ensure_future(work)
        try:
            await self._until_done_or_blocked(task, seconds)
        finally:
            is_cut_short = task.cancel()
        if not is_cut_short:
            return task.result()
        if self.is_blocked():
            raise Blocked
        await self.close_tab(self.tab)
        cause = "The page stopped answering and its tab was closed, so `open` it again."
        raise Failure("page_stuck", cause)

    async def _until_done_or_blocked(self, task: asyncio.Future[T], seconds: float) -> None:
        start = time.monotonic()
        while not task.done() and not self.is_blocked() and time.monotonic() - start < seconds:
            await asyncio.wait([task], timeout=0.05)
            if time.monotonic() - start > SILENT_SECONDS:
                self.holding.blame_for_silence()

    async def new_tab(self) -> None:
        if len(self.tabs) >= MAX_TABS:
            raise Refusal("too_many_tabs", f"{MAX_TABS} tabs are open, so `close` one first.")
        await self._adopt(await self._context.new_page())

    def switch_to(self, tab: Tab) -> None:
        self.current = tab
        tab.is_new = True

    async def close_tab(self, tab: Tab) -> None:
        self._remove(tab)
        with suppress(Error, TimeoutError):
            await asyncio.wait_for(tab.page.close(), 5)

    async def stop(self) -> None:
        """The turn was cancelled, so nothing that it began may go on."""
        await self.holding.end(self.holding.held, send=False)
        for download in self.downloads:
            await download.cancel()
        self.downloads.clear()
        if self.current:
            await self.current.stop_loading()

    async def close(self) -> None:
        await self.holding.end(self.holding.held, send=False)
        await asyncio.gather(*map(self.close_tab, list(self.tabs)))

    async def _adopt(self, page: Page) -> None:
        devtools = await self._context.new_cdp_session(page)
        target = await devtools.send("Target.getTargetInfo")
        tab = Tab(page, devtools, target["targetInfo"]["targetId"])
        page.on("popup", self._on_popup)
        page.on("download", self._on_download)
        page.on("dialog", functools.partial(self._on_dialog, tab))
        page.on("response", functools.partial(_note_status, tab))
        page.on("close", lambda page: self._remove(tab))
        page.on("crash", functools.partial(_note_crash, tab))
        devtools.on("Page.frameNavigated", functools.partial(_note_document, tab))
        devtools.on("Page.windowOpen", lambda event: self.expect_tab(True))
        self.tabs.append(tab)
        self.switch_to(tab)
        await devtools.send("Page.enable")

    def _remove(self, tab: Tab) -> None:
        if tab in self.tabs:
            self.tabs.remove(tab)
        if self.current is tab:
            self.current = None
            if self.tabs:
                self.switch_to(self.tabs[-1])

    async def _on_popup(self, page: Page) -> None:
        with suppress(Error):  # It closed itself.
            if len(self.tabs) < MAX_TABS:
                await self._adopt(page)
                self.news.append(f"This is a new tab, number {len(self.tabs)}.")
            else:
                await page.close()
                self.news.append(f"A new tab was not opened, because {MAX_TABS} are open.")
        self.expect_tab(False)

    def _on_download(self, download: Download) -> None:
        self.expect_tab(False)
        self.downloads.append(download)

    async def _on_dialog(self, tab: Tab, dialog: Dialog) -> None:
        if dialog.type == "alert":
            self.news.append(f"The page said: {clipped(dialog.message, 1000)}")
            with suppress(Error):
                await dialog.accept()
        else:
            tab.dialog = dialog


def _note_status(tab: Tab, response: Response) -> None:
    if response.request.is_navigation_request() and response.frame == tab.page.main_frame:
        tab.status = response.status


def _note_crash(tab: Tab, page: Page) -> None:
    tab.has_crashed = True


def _note_document(tab: Tab, event: dict[str, dict[str, object]]) -> None:
    if event["frame"]["id"] == tab.frame_id:
        tab.is_new = True
