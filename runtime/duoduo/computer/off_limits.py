"""Apps, pages and files that are the owner's alone. Through them the agent could approve itself."""

import fnmatch
import functools
import os
import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct

from duoduo.computer.steps import Reach
from duoduo.refusal import Refusal

APPROVALS = "a place where approvals are answered"
# The word, but not as a part of a path such as ~/.duoduo/workspace/notes.txt.
_OWN_TITLE = re.compile(r"(?<![\w./-])duoduo(?![\w/-]|\.\w)", re.IGNORECASE)
_APPROVAL = re.compile(r"(?:/allow|approvals allow|Approval) e\d+-[0-9a-f]{4}\b")
_PATH = re.compile(r"(?<![\w.])[~/][^\s\"']*")


class _Web(Struct):
    addresses: list[str]


class _Lists(Struct):
    apps: dict[str, str]
    web: _Web


@functools.cache
def _lists() -> _Lists:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Lists)


def handed_over(what: str, kind: str) -> Refusal:
    return Refusal("handed_off", f"{what} is {kind}, so ask the owner to do this step by hand.")


def kind_of_app(*names: str) -> str:
    """Why an app is off limits. Empty if it is not."""
    words = set(re.findall(r"[^\W_]+", " ".join(names).lower()))
    for kind, listed in _lists().apps.items():
        if not words.isdisjoint(listed.split()):
            return kind
    return ""


def is_own_title(title: str) -> bool:
    return _OWN_TITLE.search(title) is not None


def shows_approval(text: str) -> bool:
    return _APPROVAL.search(text) is not None


def is_chat_address(url: str) -> bool:
    parts = urlsplit(url)
    address = (parts.hostname or "").rstrip(".") + unquote(parts.path).lower()
    return any(fnmatch.fnmatchcase(address, f"{each}*") for each in _lists().web.addresses)


def is_own_file(name: str, reach: Reach) -> bool:
    """Whether a path lies among duoduo's settings, keys and state."""
    real = Path(os.path.realpath(os.path.expanduser(name)))
    if reach.workspace and real.is_relative_to(reach.workspace):
        return False
    return any(Path(str(real).lower()).is_relative_to(own.lower()) for own in reach.own_paths)


def names_own_file(text: str, reach: Reach) -> bool:
    return any(is_own_file(path[:4000], reach) for path in _PATH.findall(text.replace("\0", "")))
