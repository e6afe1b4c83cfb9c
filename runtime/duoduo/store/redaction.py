"""What erasing does to each event: for a message that was sent by mistake, or for a text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from duoduo.events import (
    ApprovalRequested,
    Attachment,
    Compacted,
    Event,
    Input,
    Json,
    Message,
    Notice,
    Reply,
    Step,
    ToolResult,
)
from duoduo.store.store import Store
from duoduo.store.unwanted_words import UnwantedWords, is_distinctive, likely_secrets

# Only these fields hold people's or models' words. The others tie events together and must stay.
_PROSE = {"text", "quoted", "notes", "reasoning", "arguments", "summary", "quote", "content"}
_PROSE |= {"links", "error", "meta"}
_BLANK = "[redacted]"
_NOTHING = UnwantedWords(())


@dataclass
class Redaction:
    store: Store
    everywhere: UnwantedWords
    target: Event | None = None
    ordinary: Sequence[str] = ()  # Phrases of the target that anyone might say.
    nearby: UnwantedWords = _NOTHING  # Erased where they can only have come from the target.
    in_summaries: UnwantedWords = _NOTHING
    _touched: set[str] = field(default_factory=set)  # Sessions in which the words have occurred.

    @staticmethod
    def of_event(store: Store, target: Event, wordings: Iterable[str], text: str) -> "Redaction":
        """`wordings` are what memory made of the event, and `text` is the secret, if known."""
        said = f"{target.text}\n{target.quoted}"
        phrases = {target.text.strip(), target.quoted.strip(), *wordings}
        phrases.update([text] if text else likely_secrets(said))
        ordinary = [phrase for phrase in phrases if not is_distinctive(phrase)]
        return Redaction(
            store,
            everywhere=UnwantedWords(phrases.difference(ordinary)),
            target=target,
            ordinary=ordinary,
            nearby=UnwantedWords(ordinary),
            in_summaries=UnwantedWords(_words_of_its_own(store, target, said)),
        )

    @property
    def since(self) -> int:
        """The first event that it can change."""
        return self.target.seq if self.target else 1

    def affected(self) -> list[Event]:
        self._touched.clear()
        events = self.store.spine.after(self.since - 1)
        return [event for event in events if self._would_change(event)]

    async def apply(self) -> list[Event]:
        self._touched.clear()
        return await self.store.spine.erase(self.since, self._erase)

    def _would_change(self, event: Event) -> bool:
        payload = event.body.to_json()
        return self._erase(event, payload) != payload

    def _erase(self, event: Event, payload: Json) -> Json:
        if self.target and event.seq == self.target.seq:
            erased = _emptied(payload)
        else:
            erased = dict(_rewrite(payload, lambda text: self._star_out(event, text)))
        if erased != payload:
            self._touched.add(event.session_key)
        if event.session_key in self._touched and isinstance(event.body, Step | Reply):
            return _without_opaque(erased)
        return erased

    def _star_out(self, event: Event, text: str) -> str:
        text = self.everywhere.star_out(text)
        if self.target is None or not self._may_repeat(event, self.target):
            return text
        if isinstance(event.body, Compacted):
            text = self.in_summaries.star_out(text)
        # A search result gives the event's id, and then some part of it.
        found = re.compile(rf"(?<={self.target.id}\] ).*")
        return self.nearby.star_out(found.sub(lambda row: "*" * len(row[0]), text))

    def _may_repeat(self, event: Event, target: Event) -> bool:
        if event.session_key == target.session_key or isinstance(event.body, Input):
            return True
        if isinstance(event.body, ToolResult) and target.id in event.text:
            return True
        return not self.store.kinds.of(event.session_key).takes_messages


def files_of(event: Event) -> Sequence[Attachment]:
    body = event.body
    match body:
        case Message() | Reply() | Notice() | ApprovalRequested():
            return body.attachments
        case ToolResult():
            return [*body.images, body.whole] if body.whole else body.images
    return ()


def _words_of_its_own(store: Store, target: Event, said: str) -> set[str]:
    """A summary rewords a message, so it loses each word that no other message has."""
    words = set(re.findall(r"\w+", said))
    for message in store.mailboxes.backwards(target.session_key, Message):
        if message.seq != target.seq:
            words -= set(re.findall(r"\w+", message.text))
    return words


def _emptied(payload: Json) -> Json:
    kept = {name: value for name, value in payload.items() if name != "meta"}
    emptied = dict(_rewrite(kept, _blank))
    for files_field in emptied.keys() & {"attachments", "images"}:
        emptied[files_field] = []
    if "meta" in payload:
        emptied["meta"] = payload["meta"]  # Its channel needs that to deliver the reply.
    return emptied


def _without_opaque(payload: Json) -> Json:
    """A provider's data may hold the words in encrypted form, where nothing can star them out."""
    kept = {name: value for name, value in payload.items() if name != "opaque"}
    if "calls" in kept:
        kept["calls"] = [
            {name: value for name, value in call.items() if name != "extra"}
            for call in kept["calls"]
        ]
    return kept


def _blank(text: str) -> str:
    """A line of the spine cannot grow."""
    return _BLANK if len(text) >= len(_BLANK) else ""


def _rewrite(value: Any, change: Callable[[str], str], prose: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            name: _rewrite(item, change, prose or name in _PROSE) for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(_rewrite(item, change, prose) for item in value)
    if prose and isinstance(value, str):
        return change(value)
    return value
