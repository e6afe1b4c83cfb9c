"""What Feishu sends: the fields that this channel reads, under Feishu's own names."""

from typing import Any

from msgspec import Struct, field


class Header(Struct):
    event_type: str = ""


class Pushed(Struct):
    """An event on the long connection. The header says what shape it has."""

    header: Header = field(default_factory=Header)
    event: dict[str, Any] = {}


class Person(Struct):
    open_id: str | None = None


class Mention(Struct):
    key: str
    id: Person | str  # An event gives every id of a person, and a fetched message only one.
    name: str | None = None

    @property
    def open_id(self) -> str | None:
        return self.id.open_id if isinstance(self.id, Person) else self.id


class Author(Struct):
    sender_id: Person = field(default_factory=Person)
    sender_type: str = ""


class ChatMessage(Struct, omit_defaults=True):
    message_id: str
    chat_id: str
    chat_type: str
    create_time: str | int = ""
    message_type: str = "unknown"
    content: str = ""  # JSON, in a shape that depends on the type.
    parent_id: str | None = None
    root_id: str | None = None
    thread_id: str | None = None
    mentions: list[Mention] | None = None


class Arrival(Struct):
    """The event `im.message.receive_v1`."""

    sender: Author
    message: ChatMessage

    @property
    def person(self) -> str:
        return self.sender.sender_id.open_id or ""

    @property
    def place(self) -> str:
        return self.message.chat_id

    @property
    def session(self) -> str:
        return f"feishu:{self.place}"

    @property
    def is_direct(self) -> bool:
        return self.message.chat_type == "p2p"

    @property
    def topic(self) -> str:
        """The message that began the topic which this one is in. Empty outside a topic."""
        message = self.message
        if not message.thread_id:
            return ""
        return message.root_id or message.message_id

    @property
    def is_reply(self) -> bool:
        """In a topic, every message names the first as its parent."""
        return self.message.parent_id not in (None, "", self.topic)

    def mentions(self, person: str) -> bool:
        return any(mention.open_id == person for mention in self.message.mentions or ())


class ButtonValue(Struct):
    """What one of our buttons carries: a folder to bind, or an answer to an approval."""

    chat: str = ""
    bind: str | None = None  # Empty for no folder.
    choice: str = ""
    approval: str = ""


class ButtonAction(Struct):
    value: ButtonValue | str | None = None


class Click(Struct):
    """The event `card.action.trigger`."""

    operator: Person
    action: ButtonAction


class Status(Struct):
    """What every answer of the API has."""

    code: int
    msg: str | None = None
    data: Any = None


class Token(Struct):
    tenant_access_token: str
    expire: float


class Bot(Struct):
    open_id: str


class BotInfo(Struct):
    bot: Bot


class Sent(Struct):
    message_id: str = ""


class Uploaded(Struct):
    image_key: str = ""
    file_key: str = ""


class MadeCard(Struct):
    card_id: str


class FetchedBody(Struct):
    content: str = ""


class FetchedMessage(Struct):
    message_id: str
    msg_type: str
    body: FetchedBody = field(default_factory=FetchedBody)
    mentions: list[Mention] | None = None


class Fetched(Struct):
    items: list[FetchedMessage]
