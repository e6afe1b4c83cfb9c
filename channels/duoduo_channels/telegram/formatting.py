"""Markdown as Telegram's text and entities, cut to fit its limits."""

import re
from typing import NamedTuple

from telegramify_markdown.converter import convert
from telegramify_markdown.entity import MessageEntity, split_entities, utf16_len

from duoduo_channels import markup
from duoduo_channels.telegram import as_meant, tables

MAX_UNITS = 4096  # Of UTF-16.
MAX_ENTITIES = 100


class Piece(NamedTuple):
    text: str
    entities: list[MessageEntity]


def formatted(markdown: str, footer: str = "") -> list[Piece]:
    text, entities = _converted(markdown)
    if footer:
        if text:
            text += "\n\n"
        entities.append(MessageEntity("italic", utf16_len(text), utf16_len(footer)))
    return _cut(text + footer, entities, MAX_UNITS)


def _converted(markdown: str) -> Piece:
    inert = as_meant.with_addresses(markup.escaped(markdown, _literal))
    text, entities = convert(as_meant.with_emphasis(inert), latex_escape=False)
    if not text.strip():
        return Piece(markdown, [])
    text = tables.aligned(text, entities)
    return Piece(text, [entity for entity in entities if _is_harmless(entity)])


def _is_harmless(entity: MessageEntity) -> bool:
    """Telegram's own links mention people or run actions, and it refuses relative ones."""
    if entity.type == "custom_emoji":
        return False
    return not entity.url or entity.url.startswith(as_meant.WEB)


def plain(text: str) -> list[Piece]:
    return _cut(text, [], MAX_UNITS)


def _cut(text: str, entities: list[MessageEntity], units: int) -> list[Piece]:
    pieces = []
    for part, within in split_entities(text, entities, units):
        if len(within) > MAX_ENTITIES and units > 16:
            pieces.extend(_cut(part, within, units // 2))
        else:
            pieces.append(Piece(part, within))
    return pieces


def _literal(match: re.Match[str]) -> str:
    """The converter would read `$` as mathematics and `||` as a spoiler, and drop them."""
    if match[0] == "||":
        line_start = match.string.rfind("\n", 0, match.start()) + 1
        in_table = match.string.startswith("|", line_start)
        return "| |" if in_table else "&#124;&#124;"
    return "&#36;" if match[0] == "$" else match[0]
