"""What a Feishu message says, and the files that it names."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, convert

from duoduo_channels import chat
from duoduo_channels.feishu.shapes import Mention

_CARD_TEXTS = ("markdown", "lark_md", "plain_text")


class Resource(NamedTuple):
    type: str
    key: str
    name: str


class Content(NamedTuple):
    text: str
    resources: list[Resource]


class _Text(Struct):
    text: str


class _Image(Struct):
    image_key: str


class _File(Struct):
    file_key: str
    file_name: str | None = None


class _Node(Struct):
    """An element of a post. Its tag says which fields it has."""

    tag: str
    text: str | None = None
    style: list[str] | None = None
    href: str | None = None
    user_id: str | None = None
    language: str | None = None
    emoji_type: str | None = None
    image_key: str | None = None
    file_key: str | None = None
    file_name: str | None = None


class _Column(Struct):
    name: str
    display_name: str | None = None


class _Attached(Struct):
    file_key: str = ""
    file_name: str | None = None
    is_folder: bool | None = None


class _Post(Struct):
    content: list[list[_Node]]
    title: str | None = None
    files: list[_Attached] | None = None


def read(type: str, raw: str, mentions: list[Mention] | None, bot: str) -> Content | None:
    """None for a kind of message that cannot be read. The bot's own mention is left out."""
    try:
        content = _decoded(type, json.loads(raw))
    except (ValueError, RecursionError):
        return None
    return Content(_with_names(content.text, mentions or [], bot), content.resources)


def _decoded(type: str, body: object) -> Content:
    match type:
        case "text":
            return Content(convert(body, _Text).text, [])
        case "image":
            return Content("", [_image(convert(body, _Image).image_key)])
        case "file" | "media":
            file = convert(body, _File)
            return Content("", [_file(file.file_key, file.file_name)])
        case "audio":
            return Content("", [_file(convert(body, _File).file_key, chat.VOICE_NOTE)])
        case "interactive":
            return Content("\n".join(filter(None, _card_texts(body))), [])
        case "post":
            post = _post(body)
            return Content(_text_of(post), _resources_of(post))
    raise ValueError(f"a message of the type {type} cannot be read")


def _card_texts(node: object) -> Iterator[str]:
    """The words of a card of either version, or of the digest of it that an event carries."""
    match node:
        case {"tag": tag, "content": str(text)} if tag in _CARD_TEXTS:
            yield text
        case {"tag": "text" | "a", "text": str()}:
            yield _markdown(convert(node, _Node))
        case {"tag": "table", "columns": list(columns), "rows": list(rows)}:
            yield from _table(columns, rows)
        case {"title": str(title), **rest}:
            yield title
            yield from _card_texts(rest)
        case {"header": header, **rest}:
            yield from _card_texts([header, rest])
        case dict():
            yield from _card_texts(list(node.values()))
        case list():
            for child in node:
                yield from _card_texts(child)


def _table(columns: object, rows: object) -> Iterator[str]:
    heads = convert(columns, list[_Column])
    yield " | ".join(head.display_name or head.name for head in heads)
    for row in convert(rows, list[dict[str, object]]):
        yield " | ".join(str(row.get(head.name, "")) for head in heads)


def _with_names(text: str, mentions: list[Mention], bot: str) -> str:
    names = {mention.key: _name(mention, bot) for mention in mentions}
    return re.sub(r"@_user_\d+", lambda match: names.get(match[0], match[0]), text).strip()


def _name(mention: Mention, bot: str) -> str:
    if mention.open_id == bot:
        return ""
    return f"@{mention.name or ''}"


def _image(key: str) -> Resource:
    return Resource("image", key, "image")


def _file(key: str, name: str | None) -> Resource:
    return Resource("file", key, name or "file")


def _post(body: object) -> _Post:
    """A post comes either bare or under the name of its language."""
    match body:
        case {"content": _}:
            return convert(body, _Post)
        case dict() if body:
            first_language = next(iter(body.values()))
            post = convert(first_language, _Post)
            post.files = convert(body.get("files"), list[_Attached] | None)
            return post
    raise ValueError("this is not a post")


def _text_of(post: _Post) -> str:
    lines = ["".join(map(_markdown, nodes)) for nodes in post.content]
    return "\n".join([post.title or "", *lines])


def _resources_of(post: _Post) -> list[Resource]:
    images = []
    files = []
    for nodes in post.content:
        for node in nodes:
            if node.tag == "img" and node.image_key:
                images.append(_image(node.image_key))
            elif node.tag == "media" and node.file_key:
                files.append(_file(node.file_key, node.file_name))
    for attached in post.files or ():
        if not attached.is_folder:
            files.append(_file(attached.file_key, attached.file_name))
    return images + files


def _markdown(node: _Node) -> str:
    text = node.text or ""
    if "lineThrough" in (node.style or ()):
        text = f"~~{text}~~"
    match node.tag:
        case "a":
            return f"[{text}]({node.href})"
        case "at":
            return str(node.user_id)
        case "code_block":
            language = node.language or ""
            return f"```{language.lower()}\n{text}\n```"
        case "emotion":
            return f":{node.emoji_type}:"
        case "hr":
            return "---"
    return text
