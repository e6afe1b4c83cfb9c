"""The values that a request carries, as an approval shows them."""

import email
import email.policy
import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl

from duoduo.computer import sensitive
from duoduo.computer.outline import clipped

MAX_SHOWN_CHARS = 4000
MAX_HIDDEN_FIELD_CHARS = 200
NOT_SHOWN = "(a password or card field, not shown)"


class Value(NamedTuple):
    name: str
    text: str
    secret: bool = False
    limit: int = MAX_SHOWN_CHARS

    def in_words(self) -> str:
        name = " ".join(self.name.split())[:200].rstrip(":") or "data"
        return f"  {name}: {NOT_SHOWN if self.secret else clipped(self.text, self.limit)}"


def of_query(query: str, secret_names: Collection[str]) -> list[Value]:
    return [_value(*pair, secret_names) for pair in parse_qsl(query)]


def of_body(body: bytes, content_type: str, secret_names: Collection[str]) -> list[Value]:
    if "multipart/form-data" in content_type:
        pairs = list(_parts(body, content_type))
    else:
        pairs = _pairs(body.decode(errors="replace"))
    return [_value(name, text, secret_names) for name, text in pairs if text]


def _value(name: str, text: str, secret_names: Collection[str]) -> Value:
    is_secret = name.rpartition(".")[2] in secret_names or name in secret_names
    if is_secret or sensitive.names_a_secret(name):
        return Value(name, "", secret=True)
    return Value(name, text.replace("\r\n", "\n"))


def _pairs(text: str) -> list[tuple[str, str]]:
    """Scripts often label their data wrongly, so its shape decides."""
    try:
        return list(_leaves("", json.loads(text)))
    except (ValueError, RecursionError):
        is_form = re.fullmatch(r"[^=&\s]+=[^&\s]*(&[^=&\s]+=[^&\s]*)*", text)
        return parse_qsl(text) if is_form else [("", text)]


def _leaves(name: str, data: object) -> Iterator[tuple[str, str]]:
    match data:
        case dict() if data:
            for key, inner in data.items():
                yield from _leaves(f"{name}.{key}".lstrip("."), inner)
        case list() if data:
            for inner in data:
                yield from _leaves(name, inner)
        case str():
            yield name, data
        case _:
            yield name, json.dumps(data)


def _parts(body: bytes, content_type: str) -> Iterator[tuple[str, str]]:
    """A file stands for itself by its name."""
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    message = email.message_from_bytes(head + body, policy=email.policy.HTTP)
    if not message.is_multipart():
        yield "", body.decode(errors="replace")
    for part in message.iter_parts():
        name = str(part.get_param("name", "", "content-disposition"))
        content = part.get_payload(decode=True)
        text = content.decode(errors="replace") if isinstance(content, bytes) else ""
        yield name, part.get_filename() or text
