"""Telling what the sender of a Telegram message wrote from what they only pass on."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from telegram import Message, MessageEntity

# Apps cut a paste at 4,096 characters, or at a paragraph as early as half way there.
SHORTEST_CUT_PART = 2000
CUT_PARTS_WITHIN = timedelta(seconds=5)
_SET_APART = (MessageEntity.BLOCKQUOTE, MessageEntity.EXPANDABLE_BLOCKQUOTE, MessageEntity.PRE)
_MARKS: dict[str, str] = {MessageEntity.STRIKETHROUGH: "~~", MessageEntity.SPOILER: "||"}
_UNITS = "utf-16-le"  # What Telegram counts offsets in, at two bytes each.


class Words(NamedTuple):
    own: str
    set_apart: str  # Blockquotes and code blocks, whose marks Telegram takes out of the text.


class Styled:
    """A text whose struck-out and hidden words get the marks that Telegram took out."""

    def __init__(self, text: str, entities: Sequence[MessageEntity]) -> None:
        self._encoded = text.encode(_UNITS, "replace")
        self._marked = [entity for entity in entities if entity.type in _MARKS]
        self.length = len(self._encoded) // 2

    @staticmethod
    def of(message: Message) -> "Styled":
        text = message.text or message.caption or ""
        return Styled(text, [*message.entities, *message.caption_entities])

    def whole(self) -> str:
        return self.part(0, self.length)

    def part(self, start: int, end: int) -> str:
        pieces = []
        position = start
        for offset, mark in self._marks_within(start, end):
            pieces += [self._bare(position, offset), mark]
            position = offset
        return "".join([*pieces, self._bare(position, end)])

    def _marks_within(self, start: int, end: int) -> list[tuple[int, str]]:
        marks = []
        for entity in self._marked:
            first = max(start, entity.offset)
            last = min(end, entity.offset + entity.length)
            if first < last:
                marks += [(first, _MARKS[entity.type]), (last, _MARKS[entity.type])]
        return sorted(marks, key=lambda mark: mark[0])

    def _bare(self, start: int, end: int) -> str:
        return self._encoded[2 * start : 2 * end].decode(_UNITS, "replace")


def split(message: Message) -> Words:
    styled = Styled.of(message)
    own = []
    set_apart = []
    position = 0
    for entity in sorted(_blocks(message), key=lambda entity: entity.offset):
        start = max(position, entity.offset)  # One may lie inside another.
        end = max(start, entity.offset + entity.length)
        own.append(styled.part(position, start))
        set_apart.append(styled.part(start, end))
        position = end
    own.append(styled.part(position, styled.length))
    return Words(_joined(own), _joined(set_apart))


class Pastes:
    """Notices the later parts of a long paste, which arrive as messages of their own."""

    def __init__(self) -> None:
        self._previous: Message | None = None
        self._later_parts: set[int] = set()

    def may_continue_one(self, message: Message) -> bool:
        if not message.edit_date:
            if self._previous and _follows_a_cut(message, self._previous):
                self._later_parts.add(message.message_id)
            self._previous = message
        return message.message_id in self._later_parts


def _follows_a_cut(message: Message, previous: Message) -> bool:
    is_long = len((previous.text or "").encode(_UNITS)) >= 2 * SHORTEST_CUT_PART
    is_next = message.message_id > previous.message_id
    return is_long and is_next and message.date - previous.date <= CUT_PARTS_WITHIN


def _blocks(message: Message) -> list[MessageEntity]:
    """Inline code is part of its sentence, unless it is a row of words by itself."""
    marked = {**message.parse_entities(), **message.parse_caption_entities()}
    rows = (message.text or message.caption or "").split("\n")
    blocks = []
    for entity, text in marked.items():
        is_row = "\n" in text or (" " in text and text in rows)
        if entity.type in _SET_APART or (entity.type == MessageEntity.CODE and is_row):
            blocks.append(entity)
    return blocks


def _joined(parts: list[str]) -> str:
    return "\n".join(filter(None, (part.strip("\n") for part in parts)))
