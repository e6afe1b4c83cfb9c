"""Which labels and keys make a step sensitive. Such a step asks the owner, whatever is allowed."""

import functools
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from duoduo.refusal import Refusal

MAX_REPEATS = 100
_MODIFIERS = {
    "control": "Control",
    "ctrl": "Control",
    "shift": "Shift",
    "alt": "Alt",
    "option": "Alt",
    "meta": "Meta",
    "cmd": "Meta",
    "command": "Meta",
    "super": "Meta",
}
_MOVING = ("ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Home", "End", "PageUp", "PageDown")
_NAMED = (*_MOVING, "Tab", "Escape", "Space", "Enter", "Backspace", "Delete", "Insert")
_KEYS = {name.lower(): name for name in (*_NAMED, *(f"F{number}" for number in range(1, 13)))}
_KEYS.update(up="ArrowUp", down="ArrowDown", left="ArrowLeft", right="ArrowRight", esc="Escape")
_KEYS.update({"return": "Enter", "del": "Delete", " ": "Space"})
_HARMLESS_SHORTCUTS = ("a", "c", "f", "z", *_MOVING)  # With Control or Command.
_CHORD = re.compile(r"(?P<modifiers>(?:\w+\s*\+\s*)*)(?P<key>\w+|.)(?:\s*\*\s*(?P<times>\d{1,9}))?")


_SECRET_NAME = re.compile(
    r"pass ?(word|wd|code|phrase)|\b(pass|pwd?|pin|otp|cv[vc]2?|csc)\b|(card|cc) ?(num|no\b)"
    r"|(credit|debit) card|(^|\.)card$|security code|密码|卡号"
)

_STATIC_FILE = re.compile(r"\.(html?|md|txt|pdf|css|m?js|png|jpe?g|gif|svg|webp|ico)$")


class Chord(Struct, frozen=True):
    modifiers: tuple[str, ...]
    key: str
    times: int = 1

    @property
    def name(self) -> str:
        return "+".join((*self.modifiers, self.key))

    @property
    def in_words(self) -> str:
        return self.name if self.times == 1 else f"{self.name} {self.times} times"

    def is_sensitive(self, in_field: bool) -> bool:
        """Only keys that are known to be harmless are not. Outside a field, a letter commands."""
        held = set(self.modifiers) - {"Shift"}
        if held:
            return held not in ({"Control"}, {"Meta"}) or self.key not in _HARMLESS_SHORTCUTS
        if self.key in (*_MOVING, "Tab", "Escape"):
            return False
        if self.key == "Space" or len(self.key) == 1:
            return not in_field and self.key not in "0123456789+-*/=.,"
        return True


def chord(text: str) -> Chord:
    """Reads keys such as `Enter`, `ctrl+s` or `ArrowDown*3`."""
    found = _CHORD.fullmatch(text.strip() or text)
    if found is None:
        raise _bad_key(text)
    held = re.findall(r"\w+", found["modifiers"].lower())
    key = _KEYS.get(found["key"].lower(), found["key"])
    times = int(found["times"] or 1)
    is_key = key in _KEYS.values() or len(key) == 1
    if not is_key or not set(held) <= _MODIFIERS.keys() or not 1 <= times <= MAX_REPEATS:
        raise _bad_key(text)
    if held and len(key) == 1:
        key = key.lower()
    return Chord(tuple(dict.fromkeys(_MODIFIERS[name] for name in held)), key, times)


def _bad_key(text: str) -> Refusal:
    examples = f"Enter, Control+a or ArrowDown*3 (up to {MAX_REPEATS} times)"
    return Refusal("bad_key", f"{text[:40]!r} is not a key. Give one, such as {examples}.")


def has_word(label: str, where: Literal["anywhere", "desktop"] = "anywhere") -> bool:
    return _pattern(where).search(_plain(label)) is not None


def names_a_secret(name: str) -> bool:
    """Whether a field of this name holds a password or a card's details."""
    return _SECRET_NAME.search(_plain(name)) is not None


def is_command(url: str) -> bool:
    """Whether an address such as `/delete?id=3` or `/cart/pay` acts when it is merely opened."""
    parts = urlsplit(url)
    if _STATIC_FILE.search(parts.path):
        return False
    pieces = re.split(r"[/.]", parts.path) + re.findall(r"(?:action|do|op)=([^&]*)", parts.query)
    phrases = [_plain(piece).split() for piece in pieces]
    return any(0 < len(words) <= 2 and words[0] in _listed("commands") for words in phrases)


def _plain(label: str) -> str:
    """Without case, invisible characters, or the joints of `payNow` and `pay_now`."""
    normal = unicodedata.normalize("NFKC", label)
    seen = "".join(char for char in normal if unicodedata.category(char) != "Cf")
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", " ", seen)
    return parted.lower()


@functools.cache
def _pattern(where: str) -> re.Pattern[str]:
    words = _listed("anywhere") | _listed(where)
    return re.compile("|".join(map(_word_pattern, sorted(words))))


@functools.cache
def _listed(name: str) -> frozenset[str]:
    lists = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return frozenset(word.strip() for word in lists[name].split(","))


def _word_pattern(word: str) -> str:
    has_no_spaces = unicodedata.east_asian_width(word[0]) == "W"
    return word if has_no_spaces else rf"\b{word}\b"
