"""Frontmatter that has been parsed before, by the digest of its file's text.

While no descriptor has changed, a process then starts without loading a YAML library at all.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from duoduo.home import Home, defaults
from duoduo_base import atomic

MAX_HEADERS = 512
_READERS = ("frontmatter_text.py", "header_bounds.py", "yaml_header.py")


class Header(Struct, frozen=True):
    source: str  # The file in which it was first met.
    values: dict[str, Any]
    lines: dict[str, int]
    body_start: int


class _Saved(Struct):
    reader: list[int]  # Another build may read the same text differently.
    headers: dict[str, Header]


_headers: dict[str, Header] = {}


def find(text: str) -> Header | None:
    return _headers.get(_digest(text))


def keep(text: str, header: Header) -> None:
    """It takes the place of what the same file held before."""
    if len(_headers) >= MAX_HEADERS:
        _headers.clear()
    for digest, earlier in list(_headers.items()):
        if earlier.source == header.source:
            _headers.pop(digest, None)
    _headers[_digest(text)] = header


def load(home: Home) -> None:
    saved = _read(home)
    if saved and saved.reader == _reader():
        _headers.update(saved.headers)


def save(home: Home) -> None:
    """A full disk only means that the next process parses them again."""
    folders = (f"{home.kernel}/", f"{defaults()}/")
    saved = _Saved(_reader(), {})
    for digest, header in list(_headers.items()):
        is_current = header.source.startswith(folders) and os.path.exists(header.source)
        if is_current and _survives_json(header.values):
            saved.headers[digest] = header
    if saved != _read(home):
        with suppress(OSError):
            atomic.write(_path(home), json.dumps(msgspec.to_builtins(saved)), durable=False)


def discard(home: Home) -> None:
    _headers.clear()
    _path(home).unlink(missing_ok=True)


def _read(home: Home) -> _Saved | None:
    try:
        return msgspec.convert(json.loads(_path(home).read_bytes()), _Saved)
    except (OSError, ValueError):
        return None


def _survives_json(value: object) -> bool:
    """YAML also has dates, and names that are not text."""
    if isinstance(value, dict):
        return all(isinstance(name, str) and _survives_json(each) for name, each in value.items())
    if isinstance(value, list):
        return all(map(_survives_json, value))
    return value is None or isinstance(value, str | int | float)


def _reader() -> list[int]:
    return [Path(__file__).with_name(name).stat().st_mtime_ns for name in _READERS]


def _path(home: Home) -> Path:
    return home.run / "headers.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
