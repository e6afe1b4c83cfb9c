"""Which topic each message was in, so that what answers it stays there, even after a restart."""

from pathlib import Path

import msgspec

from duoduo.events import Answer, Event, Input, Message, Notice
from duoduo_base import atomic
from duoduo_channels.feishu.api import digest

REMEMBERED = 500  # Messages of one chat.


class ChatTopics(msgspec.Struct):
    """A topic goes by the id of its first message. An empty one is the chat itself."""

    current: str = ""
    by_event: dict[str, str] = {}


class Topics:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "topics.v1"
        self._folder.mkdir(exist_ok=True)

    def enter(self, session: str, topic: str, event: str = "") -> None:
        """The conversation goes on in this topic. A chat that never had one gets no file."""
        known = self._load(session)
        if topic == known.current and not (topic and event):
            return
        known.current = topic
        if topic and event:
            known.by_event = dict([*known.by_event.items(), (event, topic)][-REMEMBERED:])
        atomic.write(self._path(session), msgspec.json.encode(known))

    def watch(self, event: Event) -> None:
        session = event.session_key
        match event.body:
            case Message(meta={"feishu_topic": str(topic)}):
                self.enter(session, topic, event.id)
            case Input(messages=[*_, last]):
                self.enter(session, self._load(session).by_event.get(last, ""))

    def current(self, session: str) -> str:
        return self._load(session).current

    def of(self, event: Event) -> list[str]:
        """Where an event belongs. One turn may answer messages from several topics."""
        known = self._load(event.session_key)
        body = event.body
        if isinstance(body, Answer) and body.in_reply_to:
            otherwise = known.current if body.command else ""  # A click has no topic of its own.
            topics = (known.by_event.get(message, otherwise) for message in body.in_reply_to)
            return list(dict.fromkeys(topics))
        if isinstance(body, Notice) and body.job:
            return [""]
        return [known.current]

    def _load(self, session: str) -> ChatTopics:
        try:
            return msgspec.json.decode(self._path(session).read_bytes(), type=ChatTopics)
        except (FileNotFoundError, ValueError):  # The reply then goes to the chat.
            return ChatTopics()

    def _path(self, session: str) -> Path:
        return self._folder / f"{digest(session)}.json"
