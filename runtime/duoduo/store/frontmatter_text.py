"""Reading and editing frontmatter as text. Importing this loads two YAML libraries."""

import json
import re
from pathlib import Path
from typing import Any

import frontmatter
from frontmatter.default_handlers import BaseHandler
from ruamel.yaml.nodes import MappingNode, Node

from duoduo.store import yaml_header
from duoduo.store.header_bounds import OPENING, bounds_of
from duoduo.store.header_cache import Header

_BOM = "\ufeff"


class _Handler(BaseHandler):
    """Frontmatter in YAML 1.2, where `off` and `10:30` are text, with the line of each key.

    The library's own handler would also take a header that is never closed for part of the body.
    """

    FM_BOUNDARY = OPENING

    def __init__(self, path: Path, first_line: int) -> None:
        super().__init__()
        self._path = path
        self._first_line = first_line
        self.lines: dict[str, int] = {}

    def split(self, text: str) -> tuple[str, str]:
        bounds = bounds_of(text, self._path)
        return text[bounds.header_start : bounds.header_end], text[bounds.body_start :]

    def load(self, fm: str) -> dict[str, Any]:
        found = yaml_header.read(fm, self._path, self._first_line)
        for key, setting in found.items():
            self.lines[key] = self._first_line + setting.name.start_mark.line
        return {key: setting.value for key, setting in found.items() if setting.value is not None}


def read(text: str, path: Path) -> Header:
    bounds = bounds_of(text, path)
    handler = _Handler(path, first_line=text.count("\n", 0, bounds.header_start) + 1)
    values, _ = frontmatter.parse(text, handler=handler)
    return Header(str(path), values, handler.lines, bounds.body_start)


def edit(text: str, path: Path, key: str, value: Any) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if value is not None and not OPENING.match(text):
        bom = _BOM if text.startswith(_BOM) else ""
        text = f"{bom}---{newline}---{newline}{text.removeprefix(_BOM)}"
    start, end, _ = bounds_of(text, path)
    header = text[start:end]
    setting = yaml_header.read(header, path, 1).get(key)
    if setting is not None:
        header = _replaced(header, setting, value)
    elif value is not None:
        header += f"{spell(key)}: {spell(value)}{newline}"
    return text[:start] + header + text[end:]


def _replaced(header: str, setting: yaml_header.Setting, value: Any) -> str:
    name_start = setting.name.start_mark.index
    name_end = setting.name.end_mark.index
    written = header[setting.node.start_mark.index : setting.node.end_mark.index]
    if setting.value is None and not written:
        value_end = header.index(":", name_end) + 1
    else:
        value_end = _end_of(setting.node, header)
    line_start = header.rfind("\n", 0, name_start) + 1
    starts_its_line = not header[line_start:name_start].strip()
    if value is None and starts_its_line:
        next_line = header.index("\n", value_end) + 1
        return header[:line_start] + header[next_line:]
    return f"{header[:name_end]}: {spell(value)}{header[value_end:]}"


def _end_of(node: Node, header: str) -> int:
    """Where a value ends. A block's own end mark would swallow the comments after it."""
    is_block = isinstance(node.value, list) and not getattr(node, "flow_style", True)
    if is_block and node.value:
        last = node.value[-1]
        return _end_of(last[1] if isinstance(node, MappingNode) else last, header)
    return len(header[: node.end_mark.index].rstrip())


def spell(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./@+-]*", value)
    if is_word and yaml_header.parser().load(value) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False)
