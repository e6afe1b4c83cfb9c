"""What the daemon and a child say to each other, one JSON object a line.

The child knows what a step would do, and asks before it does it. The daemon knows the rules.
"""

from enum import StrEnum

from msgspec import Struct

MAX_LINE_BYTES = 100_000_000  # An upload of 50 MB, in base64.
MAX_DOWNLOAD_BYTES = 500_000_000


class Action(StrEnum):
    OPEN = "open"
    LOOK = "look"
    CLICK = "click"
    TYPE = "type"
    SELECT = "select"
    PRESS = "press"
    SCROLL = "scroll"
    HOVER = "hover"
    DRAG = "drag"
    BACK = "back"
    TABS = "tabs"
    CLOSE = "close"
    UPLOAD = "upload"
    SEND = "send"
    WAIT = "wait"
    SCREENSHOT = "screenshot"
    LIST = "list"
    MENUS = "menus"
    CHECK = "check"  # For `computer on`; no model is offered it.


class File(Struct, frozen=True):
    path: str
    content: bytes = b""  # Of an upload.


class Reach(Struct, frozen=True):
    """What the owner has opened to a conversation, and what stays closed whatever they type."""

    typed: tuple[str, ...] = ()  # Addresses.
    own_ports: tuple[int, ...] = ()
    own_hosts: tuple[str, ...] = ()
    own_paths: tuple[str, ...] = ()
    workspace: str = ""  # The one part of duoduo's home that is not among them.


class Step(Struct, frozen=True, tag=True):
    number: int
    session: str
    action: Action
    url: str = ""
    app: str = ""
    ref: str = ""
    text: str | None = None
    line: int = 0
    file: File | None = None
    reach: Reach = Reach()


class Verdict(Struct, frozen=True, tag=True):
    """The answer to a step's question."""

    number: int
    code: str = ""  # Of the refusal. Empty for a yes.
    message: str = ""


class Stop(Struct, frozen=True, tag=True):
    number: int


class Forget(Struct, frozen=True, tag=True):
    """A conversation is over."""

    session: str


class Weight(StrEnum):
    LOOK = "look"
    ACT = "act"
    SENSITIVE = "sensitive"


class Question(Struct, frozen=True, tag=True):
    number: int
    weight: Weight
    subject: str  # The site or the app.
    summary: str
    picture: bytes = b""
    url: str = ""  # What is to be opened.


class Result(Struct, tag=True):
    number: int = 0
    text: str = ""
    error: bool = False
    done: str = ""  # The step in words, for the owner who watches.
    source: str = ""  # The page's address or the app's name.
    links: tuple[str, ...] = ()
    picture: bytes = b""  # How things look now, as a JPEG.
    downloads: tuple[File, ...] = ()
    must_stay: bool = False  # Ending the child would close something that the owner may be using.


ToChild = Step | Verdict | Stop | Forget
ToDaemon = Question | Result
