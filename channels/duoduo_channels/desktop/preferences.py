"""What the owner chose on this machine: the character, its size and its place."""

import logging
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from duoduo_base import atomic

log = logging.getLogger(__name__)
MARGIN = 32  # From the screen's corner, where it first appears.


class Character(StrEnum):
    MOSS = "moss"
    AMBER = "amber"
    BOTH = "both"


class Size(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class Place(Struct, frozen=True):
    """From a screen's own corner, so that it holds when the screens are rearranged."""

    screen: str
    x: int
    y: int


class Preferences(Struct):
    v: int = 1
    character: Character = Character.BOTH
    size: Size = Size.MEDIUM
    hidden: bool = False
    place: Place | None = None


class Screen(NamedTuple):
    name: str
    x: int
    y: int
    width: int
    height: int

    def holding(self, x: int, y: int, width: int, height: int) -> tuple[int, int]:
        """The nearest corner from which a window lies wholly on this screen."""
        x = min(x, self.x + self.width - width)
        y = min(y, self.y + self.height - height)
        return max(x, self.x), max(y, self.y)


def corner(
    place: Place | None, screens: Sequence[Screen], width: int, height: int
) -> tuple[int, int]:
    """Where the window goes. While its own screen is away, it waits on the first."""
    for screen in screens:
        if place and place.screen == screen.name:
            return screen.holding(screen.x + place.x, screen.y + place.y, width, height)
    first = screens[0]
    x = first.x + first.width - width - MARGIN
    y = first.y + first.height - height - MARGIN
    return first.holding(x, y, width, height)


def load(path: Path) -> Preferences:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Preferences)
    except FileNotFoundError:
        return Preferences()
    except ValueError as error:
        log.warning("%s is damaged (%s), so the usual look and place are used.", path, error)
        return Preferences()


def save(path: Path, preferences: Preferences) -> None:
    try:
        atomic.write(path, msgspec.json.encode(preferences), durable=False)
    except OSError as error:
        log.warning("The companion's look could not be saved: %s", error)
