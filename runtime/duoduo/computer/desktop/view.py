"""One step's view of one app: reading it under the rules, and saying what changed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import xa11y

from duoduo.computer.desktop import apps
from duoduo.computer.desktop.hands import Hands
from duoduo.computer.desktop.tree import Reader, Reading, Refs
from duoduo.computer.outline import Viewer
from duoduo.computer.process import Owner
from duoduo.computer.steps import Result, Step
from duoduo.refusal import Failure

T = TypeVar("T")
ANSWER_SECONDS = 40
SETTLE_SECONDS = 4
PAUSE_SECONDS = 0.3


@dataclass
class Memory:
    """What one conversation has been shown."""

    refs: Refs = field(default_factory=Refs)
    viewers: dict[int | None, Viewer] = field(default_factory=lambda: defaultdict(Viewer))
    pids: dict[str, int | None] = field(default_factory=dict)  # The app of each reference.
    menu_refs: set[str] = field(default_factory=set)
    last_pid: int | None = None


class Desk:
    """There is one mouse and one keyboard, so the calls of all conversations take turns."""

    def __init__(self) -> None:
        self.hands = Hands()
        self._turns = asyncio.Lock()

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            async with self._turns, asyncio.timeout(ANSWER_SECONDS):
                return await asyncio.to_thread(work, *arguments)
        except TimeoutError:
            cause = "The app does not answer, so ask the owner to look at it."
            raise Failure("app_stuck", cause) from None


@dataclass
class View:
    desk: Desk
    memory: Memory
    step: Step
    owner: Owner
    app: xa11y.App

    @property
    def subject(self) -> str:
        return apps.subject_of(self.app)

    @property
    def viewer(self) -> Viewer:
        return self.memory.viewers[self.app.pid]

    async def ask_to_look(self) -> None:
        await self.desk.run(apps.refuse_off_limits, self.app, self.step.reach)
        await self.owner.ask_to_look(self.subject)
        self.memory.last_pid = self.app.pid

    async def read(self, with_menus: bool = False) -> Reading:
        """Any reading may find that the app has come to show something off limits."""
        reading = await self.desk.run(self._read, with_menus)
        if not reading.windows:
            raise Failure("no_window", f"{self.subject} has no window, so `open` it again.")
        self.memory.pids.update(dict.fromkeys(reading.nodes, self.app.pid))
        return reading

    async def settled(self) -> Reading:
        """A reading that the next one agreed with, or else the latest."""
        deadline = time.monotonic() + SETTLE_SECONDS
        lines = None
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            reading = await self.read()
            if reading.outline().lines == lines or time.monotonic() > deadline:
                return reading
            lines = reading.outline().lines

    async def report(self, done: str) -> Result:
        try:
            reading = await self.settled()
        except (Failure, xa11y.XA11yError):
            if await self.desk.run(self._has_window):
                raise
            return Result(text=f"{self.subject} has closed its window.", done=done)
        return await self.result(reading, self.viewer.update(reading.outline()), done)

    async def result(self, reading: Reading, lines: list[str], done: str) -> Result:
        picture = await self.desk.run(self.desk.hands.picture, reading, reading.front())
        text = "\n".join([f"App {self.subject}", *lines])
        return Result(text=text, done=done, source=self.subject, picture=picture)

    def _read(self, with_menus: bool) -> Reading:
        apps.refuse_off_limits(self.app, self.step.reach)
        reading = Reader(self.memory.refs, with_menus).read(self.app)
        apps.refuse_by_content(self.app, reading)
        return reading

    def _has_window(self) -> bool:
        return any(app.pid == self.app.pid and app.children() for app in apps.running())
