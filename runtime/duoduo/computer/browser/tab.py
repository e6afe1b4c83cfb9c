"""One tab: reading its frames, picturing it, and knowing whether it is still at work."""

import asyncio
import functools
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from playwright.async_api import CDPSession, Dialog, ElementHandle, Error, Frame, Page, Request

from duoduo.computer import pictures
from duoduo.computer.outline import Outline, Row, Viewer
from duoduo.computer.pictures import Box

T = TypeVar("T")
OURS = "window[Symbol.for('duoduo')]"
FRAME_SECONDS = 4
QUIET_MS = 250
MAX_FRAME_DEPTH = 5
_HALF_PAIR = re.compile(r"(\\\\)|\\ud[89a-f][0-9a-f]{2}")
_CONTENT_CORNER = """(frame) => {
  const style = getComputedStyle(frame);
  const left = frame.clientLeft + parseFloat(style.paddingLeft);
  return [left, frame.clientTop + parseFloat(style.paddingTop)];
}"""


@functools.cache
def script() -> str:
    """What runs in every frame. The files share one scope."""
    parts = sorted(Path(__file__).with_name("scripts").glob("*.js"))
    body = "\n".join(part.read_text(encoding="utf-8") for part in parts)
    return f"(() => {{\nif ({OURS}) return;\n{body}\n}})()"


class Where(Struct, frozen=True):
    """How an element is named. With nothing given, it is the one that has the keyboard."""

    ref: str = ""
    text: str = ""
    position: tuple[float, float] | None = None


class Survey(Struct, rename="camel"):
    names: list[str]
    secret_names: list[str]
    secret_boxes: list[Box]


class _FrameOutline(Struct):
    rows: list[Row]
    next: int
    title: str
    scrolled: str


class Numbering:
    """No reference is used twice in a conversation, so an old one never means a new control."""

    next = 1


class Tab:
    def __init__(self, page: Page, devtools: CDPSession, frame_id: str) -> None:
        self.page = page
        self.devtools = devtools
        self.frame_id = frame_id
        self.viewer = Viewer()
        self.title = ""
        self.scrolled = "0,0"
        self.frames: dict[str, Frame] = {}  # By reference, the frame that each control is in.
        self.dialog: Dialog | None = None
        self.is_new = True  # The model has not seen this document yet.
        self.has_crashed = False
        self.status = 200
        self._requests: dict[Request, float] = {}  # Those under way, with their start.
        page.on("request", self._on_request)
        page.on("requestfinished", self._on_request_end)
        page.on("requestfailed", self._on_request_end)

    async def outline(self, numbering: Numbering) -> Outline:
        frames: dict[str, Frame] = {}
        top = await _read(self.page.main_frame, numbering)
        rows = await _with_frames(self.page.main_frame, top.rows, numbering, frames, 0)
        self.frames = frames
        self.title = top.title
        self.scrolled = top.scrolled
        return Outline(rows)

    async def picture(self, marked: ElementHandle | None = None) -> bytes:
        """Empty if none can be made. The page may move, so its secrets are found twice."""
        try:
            hidden = await self._secret_boxes()
            shot = await self.page.screenshot(type="jpeg", caret="initial", timeout=8000)
            hidden += await self._secret_boxes()
            mark = await box_of(marked) if marked else None
        except Error:
            return b""
        return pictures.finished(shot, hidden, mark)

    async def is_quiet(self) -> bool:
        try:
            async with asyncio.timeout(1):
                quiet_for = await self.page.evaluate(f"{OURS}?.quietFor() ?? Infinity")
        except (Error, TimeoutError):
            return False
        return bool(quiet_for >= QUIET_MS)

    def loading(self, since: float) -> Iterator[Request]:
        return (request for request, start in self._requests.items() if start >= since)

    def destinations(self) -> list[str]:
        """The addresses that the tab itself is on its way to."""
        navigations = [each for each in self._requests if each.is_navigation_request()]
        return [each.url for each in navigations if each.frame == self.page.main_frame]

    def is_navigating(self) -> bool:
        return bool(self.destinations())

    async def stop_loading(self) -> None:
        with suppress(Error):
            await self.devtools.send("Page.stopLoading")

    async def _secret_boxes(self) -> list[Box]:
        boxes = (await survey(self.page.main_frame)).secret_boxes
        for found in await asyncio.gather(*map(_secret_boxes_in, self.page.frames[1:])):
            boxes += found
        return boxes

    def _on_request(self, request: Request) -> None:
        if request.resource_type not in ("eventsource", "media", "ping"):
            self._requests[request] = time.monotonic()

    def _on_request_end(self, request: Request) -> None:
        self._requests.pop(request, None)


async def call(frame: Frame, function: str, kind: type[T], *arguments: object) -> T:
    """Call one of our functions in a frame. A page can spoil the answer, so it is checked."""
    expression = f"(given) => {OURS}?.{function}(...given)"
    answer = await frame.evaluate(expression, list(arguments))
    try:
        return msgspec.json.decode(_whole_characters(str(answer)), type=kind)
    except msgspec.DecodeError:
        raise Error("This page cannot be read") from None


def _whole_characters(encoded: str) -> str:
    """JavaScript writes half a surrogate pair as an escape, which no decoder takes."""
    return _HALF_PAIR.sub(lambda found: found[1] or "?", encoded)


async def find(frame: Frame, where: Where) -> ElementHandle | None:
    given = msgspec.to_builtins(where)
    handle = await frame.evaluate_handle(f"(where) => {OURS}?.find(where)", given)
    return handle.as_element()


async def survey(frame: Frame) -> Survey:
    return await call(frame, "survey", Survey)


async def box_of(element: ElementHandle) -> Box | None:
    box = await element.bounding_box()
    return Box(**box) if box else None


async def _read(frame: Frame, numbering: Numbering) -> _FrameOutline:
    found = await call(frame, "outline", _FrameOutline, numbering.next)
    numbering.next = max(numbering.next, found.next)
    return found


async def _with_frames(
    frame: Frame, rows: list[Row], numbering: Numbering, frames: dict[str, Frame], level: int
) -> list[Row]:
    """The rows, with each frame's own beneath it. `frames` gains where each reference lives."""
    whole = []
    for row in rows:
        whole.append(row)
        frames.setdefault(row.ref, frame)
        if row.role == "frame" and level < MAX_FRAME_DEPTH:
            whole += await _inside(frame, row, numbering, frames, level + 1)
    return whole


async def _inside(
    parent: Frame, holder: Row, numbering: Numbering, frames: dict[str, Frame], level: int
) -> list[Row]:
    try:
        async with asyncio.timeout(FRAME_SECONDS):
            element = await find(parent, Where(holder.ref))
            frame = await element.content_frame() if element else None
            if frame is None:
                return []
            found = await _read(frame, numbering)
    except (Error, TimeoutError):
        holder.notes.append("not readable yet")
        return []
    rows = await _with_frames(frame, found.rows, numbering, frames, level)
    for row in rows:
        row.depth += holder.depth + 1
        row.in_view = row.in_view and holder.in_view
    return rows


async def _secret_boxes_in(frame: Frame) -> list[Box]:
    """A frame that cannot say where its secret fields are is hidden whole."""
    try:
        holder = await frame.frame_element()
        outer = await box_of(holder)
    except Error:
        return []  # It has just gone.
    if outer is None:
        return []
    try:
        async with asyncio.timeout(FRAME_SECONDS):
            boxes = (await survey(frame)).secret_boxes
            left, top = await holder.evaluate(_CONTENT_CORNER)
    except (Error, TimeoutError):
        return [outer]
    return [box.moved(outer.x + left, outer.y + top) for box in boxes]
