"""The converter pads a table's cells by characters, but a Chinese one or an emoji is two wide."""

import re
from itertools import accumulate, pairwise

from rich.cells import cell_len, set_cell_size
from telegramify_markdown.entity import MessageEntity, utf16_len

_BAR = " | "
_CROSSING = "-+-"
_RULE = re.compile(r"-*(?:-\+-+)*")


def aligned(text: str, entities: list[MessageEntity]) -> str:
    """The entities are moved to fit the new text."""
    units = text.encode("utf-16-le", "surrogatepass")
    blocks = [entity for entity in entities if entity.type == "pre" and not entity.language]
    for block in blocks:
        start = 2 * block.offset
        end = start + 2 * block.length
        table = _by_width(units[start:end].decode("utf-16-le", "surrogatepass"))
        units = units[:start] + table.encode("utf-16-le", "surrogatepass") + units[end:]
        _move(entities, block.offset + block.length, utf16_len(table) - block.length)
    return units.decode("utf-16-le", "surrogatepass")


def _move(entities: list[MessageEntity], end: int, growth: int) -> None:
    for entity in entities:
        if entity.offset >= end:
            entity.offset += growth
        elif entity.offset + entity.length >= end:
            entity.length += growth


def _by_width(block: str) -> str:
    lines = block.split("\n")
    if block.isascii() or not _is_table(lines):
        return block
    rule = lines.pop(1)
    rows = [_cells(line, rule) for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = [_BAR.join(map(set_cell_size, row, widths)) for row in rows]
    padded.insert(1, _CROSSING.join("-" * width for width in widths))
    return "\n".join(padded)


def _is_table(lines: list[str]) -> bool:
    if len(lines) < 3 or not _RULE.fullmatch(lines[1]):
        return False
    return all(len(line) == len(lines[1]) for line in lines)


def _cells(line: str, rule: str) -> list[str]:
    """A cell may hold a bar of its own, so the rule says where each begins."""
    starts = accumulate((len(dashes) + len(_BAR) for dashes in rule.split(_CROSSING)), initial=0)
    return [line[start : after - len(_BAR)].rstrip() for start, after in pairwise(starts)]
