"""The text frames between a room's page (`page/room.js`) and the channel."""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from websockets.asyncio.server import ServerConnection, broadcast

from duoduo_channels.ambient.talk import Said

MAX_TYPED_CHARS = 20_000


class Take(Struct, tag="take"):
    rate: Annotated[int, Meta(gt=0, lt=2**31)]
    force: bool
    device: str = ""  # A page keeps it while it reconnects.


class Release(Struct, tag="release"):
    pass


class Typed(Struct, tag="typed"):
    text: Annotated[str, Meta(pattern=r"\S", max_length=MAX_TYPED_CHARS)]


class Interrupt(Struct, tag="interrupt"):
    pass


class Progress(Struct, tag="progress"):
    id: int
    share: float


class Teach(Struct, tag="teach"):
    on: bool


class Claim(Struct, tag="claim"):
    """That line was meant for the assistant."""

    id: str


class NameBadge(Struct, tag="name"):
    badge: Annotated[str, Meta(pattern=r"\AV[0-9]{1,9}\Z")]
    name: str


FromPage = Take | Release | Typed | Interrupt | Progress | Teach | Claim | NameBadge


class ShownSpeech(Struct, tag="line"):
    speaker: str
    text: str
    start: float
    end: float
    addressed: bool
    nearly: bool
    id: str

    @staticmethod
    def of(said: Said) -> "ShownSpeech":
        return ShownSpeech(
            said.speaker, said.text, said.start, said.end, said.addressed, said.nearly, said.id
        )


class Claimed(Struct, tag="claimed"):
    id: str


class Note(Struct, tag="note"):
    text: str

    @staticmethod
    def interrupted(heard: str) -> "Note":
        return Note(f"Interrupted after “{heard}”" if heard else "The reply was not heard.")


class Welcome(Struct, tag="room"):
    room: str
    name: str
    lines: list[ShownSpeech | Note]


class HeldBy(StrEnum):
    YOU = "you"
    OTHER = "other"
    NOBODY = "nobody"


class State(Struct, tag="state"):
    holder: HeldBy
    problems: list[str]
    names: dict[str, str] = {}  # By badge.
    lesson: int = 0  # How often the name is still to be said.


class Lost(Struct, tag="lost"):
    """Another device has taken the microphone, so this page must let go of its own."""


class Thinking(Struct, tag="thinking"):
    on: bool


class Play(Struct, tag="play"):
    id: int
    wav: str


class Hold(Struct, tag="hold"):
    pass


class Resume(Struct, tag="resume"):
    pass


class Hush(Struct, tag="hush"):
    pass


ToPage = (
    ShownSpeech | Claimed | Note | Welcome | State | Lost | Thinking | Play | Hold | Resume | Hush
)


def read(text: str) -> FromPage:
    """Raises ValueError or RecursionError for anything else."""
    frame: FromPage = msgspec.convert(json.loads(text), FromPage)
    return frame


def tell(pages: Iterable[ServerConnection], frame: ToPage) -> None:
    broadcast(pages, json.dumps(msgspec.to_builtins(frame)))
