"""One step from its action to its answer: waiting for the page, asking about what it sends, and
saying what changed."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

from playwright.async_api import Download, Error

from duoduo.computer import off_limits
from duoduo.computer.browser import addresses
from duoduo.computer.browser.holding import Held
from duoduo.computer.browser.tab import Tab
from duoduo.computer.browser.visit import Blocked, Visit
from duoduo.computer.outline import Outline, Viewer, clipped, quoted
from duoduo.computer.process import Owner
from duoduo.computer.steps import Action, File, Result, Step, Weight
from duoduo.refusal import Failure, Refusal
from duoduo.wording import plural

SETTLE_SECONDS = 5
NAVIGATION_SECONDS = 25
DOWNLOAD_SECONDS = 60
POLL_SECONDS = 0.1
MAX_QUESTIONS = 5  # About one step's requests. Any more stay held.
MAX_LISTED = 5


class Scene:
    def __init__(self, visit: Visit, step: Step, owner: Owner, downloads: Path) -> None:
        self.visit = visit
        self.step = step
        self.owner = owner
        self.done = ""  # The step in words.
        self.picture = b""  # With the control marked.
        self.links: tuple[str, ...] = ()  # Addresses that the result gives.
        self._first_url = visit.url
        self._downloads = downloads
        self._began = time.monotonic()
        self._denial: Refusal | None = None
        self._questions = 0

    @property
    def tab(self) -> Tab:
        return self.visit.tab

    @property
    def site(self) -> str:
        return addresses.site_of(self.visit.url) or self.visit.url[:100]

    def begin_action(self) -> None:
        self._began = time.monotonic()
        self.visit.holding.acting_since = self._began

    async def ask_to_look(self) -> None:
        if addresses.site_of(self.visit.url):
            await self.owner.ask_to_look(self.site)

    async def read(self) -> Outline:
        outline = await self.visit.do(self.tab.outline(self.visit.numbering))
        if off_limits.shows_approval("\n".join(outline.lines)) or self.tab.title == "duoduo":
            await self.visit.close_tab(self.tab)
            raise off_limits.handed_over("That page", off_limits.APPROVALS)
        return outline

    async def settle(self) -> None:
        """Wait for the page, and put what it wants to send to the owner."""
        while True:
            await self._until_quiet()
            due = self.visit.holding.due()
            if not due:
                return
            if self._denial or self._questions >= MAX_QUESTIONS:
                blocking = [each for each in due if each.blocks_tab]
                await self.visit.holding.end(blocking, send=False)
                return
            await self.decide(due)

    async def decide(self, held: list[Held]) -> None:
        """Exactly what the owner is shown is sent, or else none of it."""
        self._questions += 1
        opens_tab = self.visit.expects_tab()
        opening = f"Let {self.site} send this"
        if self.picture:
            opening += f", after: {self.done}"
        summary = "\n".join([opening, *(each.in_words() for each in held)])
        try:
            await self.owner.ask(Weight.SENSITIVE, self.site, summary, await self._evidence())
        except Refusal as refusal:
            self._denial = refusal
        self._began = time.monotonic()
        self.visit.expect_tab(opens_tab and self._denial is None)
        await self.visit.holding.end(held, send=self._denial is None)
        if self._denial is None:
            self.visit.news.append(f"The owner allowed {_listed(held)}.")
        if self.visit.holding.acting_since:
            self.visit.holding.acting_since = self._began  # What came meanwhile is not the step's.

    async def report(self) -> Result:
        """Settle, and say what changed."""
        for _ in range(MAX_QUESTIONS):
            await self.settle()
            with suppress(Blocked):
                return await self.result(await self._changes())
        raise Failure("page_restless", "The page keeps leaving for another, so `open` a new one.")

    async def result(self, lines: list[str]) -> Result:
        downloads = await self._finished_downloads()
        text = "\n".join([self._heading(), *self._news(), *lines])
        result = Result(text=text, done=self.done, downloads=downloads, error=bool(self._denial))
        if self.visit.current:
            result.source = self.visit.url
            result.links = (self.visit.url, *self.links)
            result.picture = await self.current_picture()
        return result

    async def current_picture(self) -> bytes:
        with suppress(Blocked):
            return await self.visit.do(self.tab.picture())
        return b""

    async def _evidence(self) -> bytes:
        return self.picture or await self.current_picture()

    async def _until_quiet(self) -> None:
        start = time.monotonic()
        quiet_looks = 0
        while self.visit.current and not self.visit.is_blocked():
            is_leaving = self.tab.is_navigating() or self.visit.expects_tab()
            limit = NAVIGATION_SECONDS if is_leaving else SETTLE_SECONDS
            if time.monotonic() - start > limit:
                await self._give_up_waiting()
                return
            quiet_looks = quiet_looks + 1 if await self._is_quiet() else 0
            if quiet_looks == 2:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def _is_quiet(self) -> bool:
        held = {each.url for each in self.visit.holding.held}
        if any(each.url not in held for each in self.tab.loading(self._began)):
            return False
        if self.visit.expects_tab() and not self.visit.holding.due():
            return False
        return await self.tab.is_quiet()

    async def _give_up_waiting(self) -> None:
        if self.tab.is_navigating():
            await self.tab.stop_loading()
            self.visit.news.append("The next page did not finish loading, so try again later.")
        else:
            self.visit.news.append("The page has not settled, so `wait` if something is missing.")

    async def _changes(self) -> list[str]:
        if self.visit.current is None:
            return []
        await self.ask_to_look()
        if self.tab.dialog:
            return self.dialog_lines()
        if self.visit.url.startswith("chrome-error:"):
            return ["The page could not be loaded, so go `back` or `open` another."]
        url = self.visit.url
        outline = await self.read()
        if addresses.site_of(url) != addresses.site_of(self.visit.url):
            raise Blocked  # It has moved on to a site that has not been asked about.
        if not self.tab.is_new:
            return self.tab.viewer.update(outline)
        self.tab.is_new = False
        self.tab.viewer = Viewer()
        if self.step.action == Action.OPEN:
            return self.tab.viewer.look(outline)
        return self.tab.viewer.glimpse(outline)

    def dialog_lines(self) -> list[str]:
        dialog = self.tab.dialog
        assert dialog
        lines = [f"dialog {clipped(dialog.message or 'Leave this page?', 1000)}"]
        if dialog.type == "prompt":
            lines.append(f' textbox "Answer" [ref=answer] = {quoted(dialog.default_value)}')
        return [*lines, ' button "OK" [ref=ok]', ' button "Cancel" [ref=cancel]']

    def _heading(self) -> str:
        if self.visit.current is None:
            return "No page is open."
        words = [f"Page {clipped(self.tab.title, 100)}"]
        url = self.visit.url
        if url != self._first_url or self.step.action in (Action.OPEN, Action.LOOK):
            words.append(f"at {url}" if len(url) <= 300 else f"at {url[:300]}…")
        if self.tab.status >= 400:
            words.append(f"(HTTP {self.tab.status})")
        return " ".join(words)

    def _news(self) -> list[str]:
        visit = self.visit
        news = _some(visit.news) + _some([str(each) for each in visit.refused])
        visit.news.clear()
        visit.refused.clear()
        if self._denial:
            news.append(f"Nothing was sent. {self._denial}")
        elif visit.holding.waiting():
            held = _listed(visit.holding.waiting())
            news.append(f"Held back: {held}. If the page needs that, `send` asks the owner.")
        return news

    async def _finished_downloads(self) -> tuple[File, ...]:
        files = []
        try:
            async with asyncio.timeout(DOWNLOAD_SECONDS):
                while self.visit.downloads:
                    files += await self._save(self.visit.downloads[0])
                    self.visit.downloads.pop(0)
        except TimeoutError:
            self.visit.news.append("A download is still under way, so `wait` for it.")
        return tuple(files)

    async def _save(self, download: Download) -> list[File]:
        name = Path(download.suggested_filename).name.lstrip(". ") or "download"
        path = self._downloads / os.urandom(6).hex() / name
        try:
            await download.save_as(path)
            await download.delete()
        except Error:
            self.visit.news.append(f"The download of {quoted(name)} failed.")
            return []
        return [File(str(path))]


def _listed(held: list[Held]) -> str:
    return ", ".join(_some([f"{each.method} {each.address[:120]}" for each in held]))


def _some(texts: list[str]) -> list[str]:
    different = list(dict.fromkeys(texts))
    if len(different) <= MAX_LISTED:
        return different
    return [*different[:MAX_LISTED], f"and {plural(len(different) - MAX_LISTED, 'other')}"]
