"""Every setting that a descriptor may hold, with its type and default."""

import functools
import ipaddress
import math
import re
from collections import ChainMap, UserDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from duoduo import channel
from duoduo.refusal import Refusal, unknown

RUNTIMES = ("builtin", "claude", "codex", "grok", "pi")
EFFORTS = ("low", "medium", "high", "xhigh", "max")
TIERS = ("haiku", "sonnet", "opus")
_INTERNAL = (".local", ".lan", ".internal", ".intranet", ".home.arpa", ".localhost")


@dataclass(frozen=True)
class Key:
    read: Callable[[Any], Any]  # Turns what a person typed into the value, or refuses it.
    default: Any = None
    harmless: bool = False  # It widens no permission, so a session may propose a change to it.


def choice(*valid: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = str(value).strip().lower()
        if spelt := [name for name in valid if name.replace("_", "-") == re.sub(r"[_ ]", "-", word)]:
            return spelt[0]
        raise unknown("bad_value", "choice", value, valid)

    return read


def flag(value: Any) -> bool:
    return choice("true", "false", "yes", "no", "on", "off")(value) in ("true", "yes", "on")


def amount(value: Any) -> float:
    try:
        number = float(re.sub(r",(?=\d{3}\b)", "", str(value)))
    except ValueError:
        number = -1
    if number < 0 or not math.isfinite(number):
        raise Refusal("bad_value", f"{value!r} is not a number of zero or more.")
    return int(number) if number.is_integer() else number


def count(value: Any) -> int:
    if (number := amount(value)) < 1 or number != int(number):
        raise Refusal("bad_value", f"{value!r} is not a whole number of one or more.")
    return int(number)


def cap(value: Any) -> float | str:
    return "off" if str(value).lower() in ("off", "none", "false") else amount(str(value).removeprefix("$"))


def text(value: Any) -> str:
    if isinstance(value, list | dict) or not str(value).strip() or not str(value).isprintable():
        raise Refusal("bad_value", f"{value!r} is not one line of text.")
    return str(value).strip()


def texts(value: Any) -> list[str]:
    return [text(item) for item in (value if isinstance(value, list) else [value])]


def endpoint(value: Any) -> str:
    """An address that a key may be sent to: https, or http that does not leave the owner's network."""
    try:
        url = urlsplit(text(value))
        host, _ = url.hostname or "", url.port
    except ValueError:
        raise Refusal("bad_endpoint", "The endpoint is not a valid address. Use https://host/v1.") from None
    if "@" in url.netloc:
        raise Refusal("bad_endpoint", "An endpoint must not carry user:pass@. Give the credential separately.")
    if not host or not (url.scheme == "https" or (url.scheme == "http" and is_near(text(value)))):
        raise Refusal("bad_endpoint", "An endpoint must be https, or http to a loopback, private or internal name.")
    return text(value).rstrip("/")


def is_near(url: str) -> bool:
    """Whether an address is on this machine or the owner's own network."""
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host.endswith(_INTERNAL) or ("." not in host and not re.fullmatch(r"\d+|0x[\da-f]+", host))


def table(**fields: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def read(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise Refusal("bad_value", f"This setting is a mapping with the fields {', '.join(fields)}.")
        for name in value.keys() - fields.keys():
            raise unknown("bad_value", "field", name, fields)
        return {name: fields[name](item) for name, item in value.items()}

    return read


def _pairs(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Refusal("bad_value", f"{value!r} is not a mapping of names to text.")
    return {text(name): text(item) for name, item in value.items()}


_OWN: dict[str, Key] = {
    "runtime": Key(choice(*RUNTIMES), "builtin"),
    **{f"{runtime}.model": Key(text, harmless=True) for runtime in RUNTIMES},
    **{f"{runtime}.effort": Key(choice(*EFFORTS), harmless=True) for runtime in RUNTIMES},
    "builtin.capable": Key(flag),
    "builtin.window": Key(count, harmless=True),
    "builtin.local_model": Key(text),
    "builtin.unload_seconds": Key(count, 600, harmless=True),
    "builtin.first_token_seconds": Key(count, 600, harmless=True),
    "builtin.stall_seconds": Key(count, 90, harmless=True),
    "profile.*": Key(
        table(
            window=count,
            endpoint=endpoint,
            credential=text,
            tiers=table(**dict.fromkeys(TIERS, text)),
            max_effort=choice(*EFFORTS),
        )
    ),
    "workspace": Key(text),
    "before_acting": Key(choice("ask", "act", "hand_off"), "ask"),
    "folders": Key(texts, []),
    "always": Key(texts, []),
    "approval.minutes": Key(amount, 60),
    "turn.steps": Key(count, 40),
    "turn.seconds": Key(count, 1800),
    "shell.seconds": Key(count, 120),
    "job.max_active": Key(count, 10),
    "job.max_total": Key(count, 50),
    "job.grace_minutes": Key(count, 10),
    "job.max_failures": Key(count, 3),
    "job.expiry_days": Key(count, 7),
    "job.max_expiry_days": Key(count, 30),
    "job.max_background": Key(count, 5),
    "memory": Key(choice("own", "full"), "own"),
    "board.lines": Key(count, 60, harmless=True),
    "board.tokens": Key(count, 1500, harmless=True),
    "recall.embeddings": Key(flag, True, harmless=True),
    "caps.background.usd": Key(cap, 1),
    "caps.background.tokens": Key(cap, 500_000),
    "caps.total.usd": Key(cap, "off"),
    "caps.total.tokens": Key(cap, "off"),
    "search.provider": Key(choice("searxng", "brave", "tavily")),
    "search.url": Key(endpoint),
    "github.url": Key(endpoint, "https://api.github.com"),
    "github.auth": Key(choice("token", "gh")),
    "mcp.*": Key(table(command=texts, env=_pairs, url=endpoint, headers=_pairs, safe=texts)),
}


class _Declared(UserDict[str, Key]):
    """The keys that channels declare. Finding channels takes time, so it waits until one is asked for."""

    def __init__(self) -> None:
        pass

    @functools.cached_property
    def data(self) -> dict[str, Key]:  # type: ignore[override]
        readers = {reader.__name__: reader for reader in (text, texts, flag, count, amount, endpoint)}
        return {
            f"{kind}.{name}": Key(choice(*type) if isinstance(type, tuple) else readers[type], default)
            for kind, entry in channel.registered().items()
            for name, (type, default) in entry.channel.settings.items()
        }


KEYS: Mapping[str, Key] = ChainMap(_OWN, _Declared())


def find(name: str) -> Key:
    if key := KEYS.get(name) or ("." in name and KEYS.get(name.partition(".")[0] + ".*")):
        return key
    raise unknown("unknown_key", "setting", name, KEYS)
