"""Descriptors: Markdown files with settings in YAML frontmatter and a prompt as the body."""

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import frontmatter
from frontmatter.default_handlers import BaseHandler
from msgspec import Struct, structs
from ruamel.yaml.nodes import MappingNode, Node

from duoduo.refusal import Refusal
from duoduo.store import files, yaml_header
from duoduo_base import atomic

MAX_BYTES = 256_000
_BOM = "\ufeff"
_OPENING = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*\r?$\n?", re.MULTILINE)


class Descriptor(Struct, frozen=True):
    path: Path
    values: dict[str, Any] = {}  # Nested keys are joined with dots.
    lines: dict[str, int] = {}
    body: str = ""

    def where(self, key: str) -> str:
        return f"{self.path} line {self.lines.get(key, 1)}"


class _Bounds(NamedTuple):
    header_start: int
    header_end: int
    body_start: int


class _Handler(BaseHandler):
    """Frontmatter in YAML 1.2, where `off` and `10:30` are text, with the line of each key.

    The library's own handler would also take a header that is never closed for part of the body.
    """

    FM_BOUNDARY = _OPENING

    def __init__(self, path: Path, first_line: int) -> None:
        super().__init__()
        self._path = path
        self._first_line = first_line
        self.lines: dict[str, int] = {}

    def split(self, text: str) -> tuple[str, str]:
        bounds = _bounds(text, self._path)
        return text[bounds.header_start : bounds.header_end], text[bounds.body_start :]

    def load(self, fm: str) -> dict[str, Any]:
        found = yaml_header.read(fm, self._path, self._first_line)
        for key, setting in found.items():
            self.lines[key] = self._first_line + setting.name.start_mark.line
        return {key: setting.value for key, setting in found.items() if setting.value is not None}


_BY_TEXT: dict[str, Descriptor] = {}
_MOST_TEXTS = 512


def load(path: Path) -> Descriptor:
    return parse(files.read(path), path)


@functools.lru_cache(maxsize=512)
def parse(text: str, path: Path) -> Descriptor:
    """Many descriptors have the same text, and YAML is slow to read."""
    known = _BY_TEXT.get(text)
    if known is None:
        first_line = text.count("\n", 0, _bounds(text, path).header_start) + 1
        handler = _Handler(path, first_line)
        values, body = frontmatter.parse(text, handler=handler)
        known = Descriptor(path, values, handler.lines, body)
        if len(_BY_TEXT) >= _MOST_TEXTS:
            _BY_TEXT.clear()
        _BY_TEXT[text] = known
    return structs.replace(known, path=path)


def edited(path: Path, changes: dict[str, Any]) -> str:
    """The file's text with each key set, or removed for None. Every other byte stays as it is."""
    load(path)
    text = path.read_bytes().decode() if path.exists() else ""
    for key, value in changes.items():
        text = _edit(text, path, key, value)
    parse(files.decode(text.encode(), path), path)
    return text


def update(path: Path, changes: dict[str, Any]) -> None:
    atomic.write(path, edited(path, changes))


def with_body(text: str, body: str) -> str:
    """A descriptor's text with another body, and its frontmatter byte for byte."""
    start = _bounds(text, Path()).body_start
    if text[start:].replace("\r\n", "\n").strip() == body:
        return text
    return f"{text[:start]}{body}\n"


def render(values: dict[str, Any], body: str) -> str:
    header = "".join(f"{_spell(key)}: {_spell(value)}\n" for key, value in values.items())
    return f"---\n{header}---\n{body.strip()}\n"


def _edit(text: str, path: Path, key: str, value: Any) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if value is not None and not _OPENING.match(text):
        bom = _BOM if text.startswith(_BOM) else ""
        text = f"{bom}---{newline}---{newline}{text.removeprefix(_BOM)}"
    start, end, _ = _bounds(text, path)
    header = text[start:end]
    setting = yaml_header.read(header, path, 1).get(key)
    if setting is not None:
        header = _replaced(header, setting, value)
    elif value is not None:
        header += f"{_spell(key)}: {_spell(value)}{newline}"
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
    return f"{header[:name_end]}: {_spell(value)}{header[value_end:]}"


def _end_of(node: Node, header: str) -> int:
    """Where a value ends. A block's own end mark would swallow the comments after it."""
    is_block = isinstance(node.value, list) and not getattr(node, "flow_style", True)
    if is_block and node.value:
        last = node.value[-1]
        return _end_of(last[1] if isinstance(node, MappingNode) else last, header)
    return len(header[: node.end_mark.index].rstrip())


def _spell(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./@+-]*", value)
    if is_word and yaml_header.parser().load(value) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _bounds(text: str, path: Path) -> _Bounds:
    if len(text) > MAX_BYTES:
        raise Refusal("bad_descriptor", f"{path} line 1: a descriptor may hold up to 256 KB.")
    opening = _OPENING.match(text)
    if not opening:
        return _Bounds(0, 0, 0)
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        cause = "the frontmatter has no closing `---` line"
        raise Refusal("bad_descriptor", f"{path} line 1: {cause}.")
    return _Bounds(opening.end(), closing.start(), closing.end())
