"""Descriptors: Markdown files with settings in YAML frontmatter and a prompt as the body."""

import functools
from pathlib import Path
from typing import Any

from msgspec import Struct

from duoduo.store import files, header_cache
from duoduo.store.header_bounds import bounds_of
from duoduo_base import atomic


class Descriptor(Struct, frozen=True):
    path: Path
    values: dict[str, Any] = {}  # Nested keys are joined with dots.
    lines: dict[str, int] = {}
    body: str = ""

    def where(self, key: str) -> str:
        return f"{self.path} line {self.lines.get(key, 1)}"


def load(path: Path) -> Descriptor:
    return parse(files.read(path), path)


@functools.lru_cache(maxsize=512)
def parse(text: str, path: Path) -> Descriptor:
    text = text.replace("\r\n", "\n")
    header = header_cache.find(text)
    if header is None:
        from duoduo.store import frontmatter_text

        header = frontmatter_text.read(text, path)
        header_cache.keep(text, header)
    return Descriptor(path, header.values, header.lines, text[header.body_start :].strip())


def edited(path: Path, changes: dict[str, Any]) -> str:
    """The file's text with each key set, or removed for None. Every other byte stays as it is."""
    from duoduo.store import frontmatter_text

    load(path)
    text = path.read_bytes().decode() if path.exists() else ""
    for key, value in changes.items():
        text = frontmatter_text.edit(text, path, key, value)
    parse(files.decode(text.encode(), path), path)
    return text


def update(path: Path, changes: dict[str, Any]) -> None:
    atomic.write(path, edited(path, changes))


def with_body(text: str, body: str) -> str:
    """A descriptor's text with another body, and its frontmatter byte for byte."""
    start = bounds_of(text, Path()).body_start
    if text[start:].replace("\r\n", "\n").strip() == body:
        return text
    return f"{text[:start]}{body}\n"


def render(values: dict[str, Any], body: str) -> str:
    from duoduo.store.frontmatter_text import spell

    header = "".join(f"{spell(key)}: {spell(value)}\n" for key, value in values.items())
    return f"---\n{header}---\n{body.strip()}\n"
