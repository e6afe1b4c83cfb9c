"""One conversation's requests that may change something, held until the owner has seen them."""

import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from duoduo.computer import sensitive
from duoduo.computer.browser import addresses
from duoduo.computer.browser.payloads import Value

MAX_HELD = 200
_READING = ("GET", "HEAD", "OPTIONS")


@dataclass(eq=False)
class Held:
    method: str
    url: str
    values: list[Value]
    end: Callable[[bool], Awaitable[None]]  # Sends it, or drops it.
    blocks_tab: bool = False  # A tab answers nothing while its navigation is held.
    may_block_tab: bool = False  # It is an XMLHttpRequest, which a script can stand still for.
    is_incidental: bool = False  # A beacon to another site. No page waits for one.
    since: float = field(default_factory=time.monotonic)

    @property
    def address(self) -> str:
        return self.url.partition("?")[0]

    def in_words(self) -> str:
        values = [value.in_words() for value in self.values]
        return "\n".join([f"{self.method} {self.address}", *values])


@dataclass(frozen=True)
class Shown:
    """What the owner saw and allowed with a sensitive step."""

    page: str
    destination: str  # Of its form, if it has one.
    texts: frozenset[str]

    def covers(self, held: Held) -> bool:
        if self.destination:
            goes_there = held.address == self.destination.partition("#")[0].partition("?")[0]
        else:
            goes_there = addresses.site_of(held.url) == addresses.site_of(self.page)
        return goes_there and all(each.secret or each.text in self.texts for each in held.values)


class Holding:
    def __init__(self) -> None:
        self.held: list[Held] = []
        self.field_names: set[str] = set()  # Of the frame that was last acted in.
        self.secret_names: set[str] = set()
        self.followed = ""  # The link that was clicked, or the address that was opened.
        self.shown: Shown | None = None
        self.acting_since: float | None = None

    def may_change(self, method: str, url: str, kind: str) -> bool:
        """By its method; or else a form that is sent by GET, or a script's call to `/delete`."""
        if method not in _READING:
            return True
        if url == self.followed.partition("#")[0]:
            return False
        parts = urlsplit(url)
        names = {name for name, _ in parse_qsl(parts.query, keep_blank_values=True)}
        if kind == "Document" and not names.isdisjoint(self.field_names):
            return True
        is_action = self.acting_since is not None and kind in ("Document", "XHR", "Fetch", "Image")
        return is_action and sensitive.is_command(url)

    async def hold(self, held: Held) -> None:
        """The yes to a sensitive step is good for one request, with the values that it showed."""
        if self.shown and self.shown.covers(held):
            self.shown = None
            await held.end(True)
            return
        self.held.append(held)
        if len(self.held) > MAX_HELD:
            await self.end(self.held[:1], send=False)

    def waiting(self) -> list[Held]:
        return [each for each in self.held if not each.is_incidental]

    def due(self) -> list[Held]:
        """What the owner is asked about unprompted: an action's requests, and navigations."""
        start = self.acting_since or float("inf")
        return [each for each in self.waiting() if each.blocks_tab or each.since >= start]

    def blocks_tab(self) -> bool:
        return any(each.blocks_tab for each in self.held)

    def blame_for_silence(self) -> None:
        """The tab does not answer. Its script may be standing still for one of these."""
        for each in self.held:
            each.blocks_tab = each.blocks_tab or each.may_block_tab

    async def end(self, chosen: Iterable[Held], *, send: bool) -> None:
        ending = [each for each in chosen if each in self.held]
        self.held = [each for each in self.held if each not in ending]
        for each in ending:
            await each.end(send)

    def end_action(self) -> None:
        self.acting_since = None
        self.shown = None
