"""The control that a step would act on: finding it, judging it, and putting it into words."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct, structs
from playwright.async_api import ElementHandle, Frame

from duoduo.computer import sensitive
from duoduo.computer.browser import addresses, payloads, tab
from duoduo.computer.browser.holding import Shown
from duoduo.computer.browser.payloads import Value
from duoduo.computer.browser.tab import Tab, Where
from duoduo.computer.outline import label, quoted
from duoduo.computer.process import stale
from duoduo.refusal import Refusal

MAX_COMMAND_WORDS = 4  # A link with more is a title, unless it begins with a sensitive word.
_TIMES = re.compile(r"\d+:\d\d(:\d\d)?|\d+ ?(s|secs?|seconds?|mins?|minutes?)\b")


class Field(Struct, frozen=True):
    label: str
    value: str
    shown: str = ""  # The words of a chosen option.
    hidden: bool = False
    secret: bool = False

    def as_value(self) -> Value:
        if self.hidden:
            return Value(self.label, self.value, limit=payloads.MAX_HIDDEN_FIELD_CHARS)
        if self.shown in ("", self.value):
            return Value(self.label, self.value, self.secret)
        return Value(self.label, f"{self.shown} ({self.value})")


class Control(Struct, frozen=True, rename="camel"):
    ref: str
    role: str
    name: str
    hint: str
    around: str  # The name of the control that it lies in.
    secret: bool
    editable: bool
    input_type: str
    submits: bool
    link: str
    destination: str
    fields: tuple[Field, ...]
    beside: str
    offset: tuple[float, float] | None  # Where a click would reach it.
    cover: str
    place: str
    colours: str

    @property
    def label(self) -> str:
        return label(self.role, self.name, self.hint)

    def is_sensitive(self) -> bool:
        """Whether a click on it is."""
        if self.submits:
            return True
        if self.editable or self.role == "select":
            return False
        words = (self.name or f"{self.hint} {self.around}").split()
        if self.role != "button" and self.name and len(words) > MAX_COMMAND_WORDS:
            words = words[:2]
        return sensitive.has_word(" ".join(words)) or sensitive.is_command(self.link)

    def essence(self, is_sensitive: bool) -> "Control":
        """What must still be the same after the owner's yes. It may move, and a clock may tick."""
        kept = structs.replace(self, offset=None, place="", colours="", hint="", around="")
        if is_sensitive:
            return structs.replace(kept, beside=_TIMES.sub("", self.beside))
        return structs.replace(kept, beside="", fields=())


@dataclass(frozen=True)
class Target:
    frame: Frame
    element: ElementHandle
    control: Control
    url: str  # Of the nearest frame that has an address.

    @property
    def site(self) -> str:
        return addresses.site_of(self.url) or self.url[:100]

    def details(self) -> list[str]:
        """What an approval of a sensitive step says beside the step."""
        control = self.control
        rows = []
        if control.beside not in ("", control.name):
            rows.append(f"Beside it: {quoted(control.beside)}")
        if control.link:
            rows.append(f"It leads to {control.link}")
        values = [
            each.as_value().in_words() for each in control.fields if each.value or each.secret
        ]
        if control.destination:
            rows.append(f"Its form goes to {control.destination}")
        elif values:
            rows.append("Entered on the page:")
        return rows + values

    def shown(self) -> Shown:
        control = self.control
        texts = [field.value for field in control.fields]
        texts += [text for _, text in parse_qsl(urlsplit(control.destination).query)]
        return Shown(self.url, control.destination, frozenset(texts))


async def locate(current: Tab, where: Where, *, pointing: bool) -> Target:
    """`pointing` scrolls to the control and finds a point at which the mouse reaches it."""
    frame, element = await _element(current, where)
    options = {"position": where.position, "pointing": pointing}
    control = await tab.call(frame, "describe", Control, element, options)
    if control.cover:
        cause = f"{control.label} is covered by {quoted(control.cover)}, so deal with that first."
        raise Refusal("covered", cause)
    if control.role == "frame" and pointing:
        raise Refusal("bad_arguments", "That is a frame, so use the ref of a control inside it.")
    return Target(frame, element, control, _address_of(frame))


async def _element(current: Tab, where: Where) -> tuple[Frame, ElementHandle]:
    frame = current.frames.get(where.ref) if where.ref else current.page.main_frame
    if frame is None or frame.is_detached():
        raise stale(where.ref)
    if where == Where():
        frame = await _with_keyboard(frame)
    element = await tab.find(frame, where)
    if element:
        return frame, element
    if where.ref:
        raise stale(where.ref)
    raise Refusal("no_target", "No single element matches that, so look and use a ref.")


async def _with_keyboard(frame: Frame) -> Frame:
    focused = await tab.find(frame, Where())
    inner = await focused.content_frame() if focused else None
    return await _with_keyboard(inner) if inner else frame


def _address_of(frame: Frame) -> str:
    if frame.parent_frame and not addresses.site_of(frame.url):
        return _address_of(frame.parent_frame)
    return frame.url
