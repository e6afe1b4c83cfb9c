"""Keeping a model's Markdown as text: what looks like a tag reaches the reader, and is inert."""

import re
from collections.abc import Callable
from typing import NamedTuple

from markdown_it import MarkdownIt

_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
# A code span or an escaped character. A pattern that starts with this steps over them.
VERBATIM = r"(?<!`)(?P<ticks>`+)(?!`)(?:[^\n]|\n(?!\s*\n)){1,2000}?(?<!`)(?P=ticks)(?!`)|\\[^\n]"
_INLINE = re.compile(VERBATIM + r"|<(?P<url>https?://[^\s<>]+)>|!\[|\|\||[<$]")


_HARMLESS = {"<": "&#60;", "\\<": "&#60;", "![": "["}


class Block(NamedTuple):
    start: int  # The first line.
    end: int  # The line after the last.
    fence: str


def lines_of(text: str) -> list[str]:
    """Lines with their ends, counted as the parser counts them."""
    return re.findall(r"[^\n]*\n|[^\n]+", re.sub(r"\r\n?", "\n", text))


def blocks(text: str, *types: str) -> list[Block]:
    found = []
    for token in _PARSER.parse(text):
        if token.type in types and token.map:
            start, end = token.map
            found.append(Block(start, end, token.markup))
    return found


def escaped(text: str, replace: Callable[[re.Match[str]], str] = lambda match: match[0]) -> str:
    """Outside code, `<` becomes an entity and an image a link. `replace` gets `$` and `||`."""

    def change(match: re.Match[str]) -> str:
        url = match["url"]
        if url:
            return f"[{url}]({url})"
        return _HARMLESS.get(match[0]) or replace(match)

    return in_prose(text, _INLINE, change)


def in_prose(text: str, pattern: re.Pattern[str], change: Callable[[re.Match[str]], str]) -> str:
    """Change each match that lies outside a block of code."""
    lines = lines_of(text)
    parts = []
    done = 0
    for code in blocks(text, "fence", "code_block"):
        parts.append(pattern.sub(change, "".join(lines[done : code.start])))
        parts.extend(lines[code.start : code.end])
        done = code.end
    parts.append(pattern.sub(change, "".join(lines[done:])))
    return "".join(parts)
