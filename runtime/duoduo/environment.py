"""Addresses and credentials: the `.env` file, outranked by the process environment."""

import functools
import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from duoduo import secret_values
from duoduo.refusal import Refusal
from duoduo_base import network

# What a copy from a web page or a chat brings along: zero-width and direction marks.
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
# Lists the variables that a duoduo process took over from `.env`, and so are not the shell's.
_ADOPTED = "DUODUO_ADOPTED"
SET_ASIDE = "UNUSED_"  # Before the name of a variable that was switched off.


def visible(value: str) -> str:
    """A pasted value without its invisible characters. Text in other scripts may need them."""
    if value.isascii():
        return value
    cleaned = _INVISIBLE.sub("", value).strip()
    return cleaned if cleaned.isascii() else value


def looks_like_key(text: str) -> bool:
    """Whether a text has the shape of a model service's key."""
    return secret_values.has_key_shape(visible(text).strip())


class Declared(NamedTuple):
    """What the channels say of their variables."""

    prefixes: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # Credentials whose names do not give them away.


class Environment:
    def __init__(
        self,
        file: Path,
        process: Mapping[str, str] = os.environ,
        declared: Callable[[], Declared] = Declared,
    ) -> None:
        self.file = file
        adopted = [_ADOPTED, *process.get(_ADOPTED, "").split()]
        self._exported = {name: value for name, value in process.items() if name not in adopted}
        self.process = _all_visible(self._exported)
        self.borrowed: set[str] = set()  # Credentials from another program, or from the shell.
        self._declared = declared
        self._content = b""  # Of the file, when it was last read without a fault.
        self._written: dict[str, str] = {}
        self._stored: dict[str, str] = {}
        self._network: dict[str, str] | None = None  # As of that reading.

    def is_ours(self, name: str) -> bool:
        """Whether a variable is duoduo's or a channel's. No other program is given those."""
        return name.startswith(("ALADUO_", *self._declared().prefixes))

    def stored(self) -> dict[str, str]:
        """The file as it is now."""
        try:
            with open(self.file, "rb", buffering=0) as file:  # A turn asks dozens of times.
                content = file.readall()
        except FileNotFoundError:
            content = b""
        if content != self._content:
            self._written = self._parse(content)
            self._stored = _all_visible(self._written)
            self._content = content
            self._network = None
        return self._stored

    def get(self, name: str, default: str = "") -> str:
        values = self.process if name in self.process else self.stored()
        return values.get(name) or default

    def number(self, name: str, default: float) -> float:
        value = self.get(name)
        if value and not re.fullmatch(r"\d+(\.\d+)?", value):
            raise Refusal(
                "bad_environment",
                f"{name} must be a plain number, not {value!r}. Fix it in {self.file}.",
            )
        return float(value) if value else default

    def expand(self, text: str) -> str:
        """Fill in `${NAME}` placeholders, at the moment of use only."""
        return re.sub(r"\$\{(\w+)\}", lambda match: self._placeholder(match[1]), text)

    def network(self) -> dict[str, str]:
        """The proxies and certificates, as variables for any program that connects."""
        stored = self._last_readable()
        if self._network is None:
            self._network = network.variables(self.process, stored)
        return dict(self._network)

    def for_child(self) -> dict[str, str]:
        """The environment of a program of the owner's that duoduo starts."""
        return {**self.process, **self.network()}

    def adopt_network(self) -> None:
        """Put the proxies and certificates where every library in this process looks for them."""
        wanted = self.network()
        for name in os.environ.pop(_ADOPTED, "").split():
            if name not in wanted:
                os.environ.pop(name, None)
        os.environ.update(wanted)
        adopted = [name for name in wanted if not self.process.get(name)]
        if adopted:
            os.environ[_ADOPTED] = " ".join(adopted)

    def secrets(self) -> set[str]:
        """Every value that must never be shown or stored elsewhere."""
        self._last_readable()
        found = self.borrowed | self._exported_secrets
        for name, value in self._written.items():
            if self._is_secret(name, value):
                found.add(value)
        return found

    @functools.cached_property
    def _exported_secrets(self) -> "set[str]":
        found = set()
        for name, value in self._exported.items():
            is_meant = network.is_setting(name) or (
                self.names_a_secret(name) and self.is_ours(name)
            )
            if is_meant and self._is_secret(name, value):
                found.add(value)
        return found

    def set(self, name: str, value: str | None) -> None:
        """Store or remove one variable, keeping the rest of the file."""
        from dotenv import set_key, unset_key

        self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.file.touch(mode=0o600)
        has_bom = self.file.read_bytes().startswith(b"\xef\xbb\xbf")
        encoding = "utf-8-sig" if has_bom else "utf-8"
        if value is not None:
            set_key(self.file, name, visible(value), encoding=encoding)
        elif name in self.stored():
            unset_key(self.file, name, encoding=encoding)
        self.file.chmod(0o600)

    def set_aside(self, name: str) -> None:
        """Switch a variable off, keeping its value in the file under another name."""
        value = self.stored().get(name)
        if value is None:
            return
        kept = SET_ASIDE + name
        while self.stored().get(kept, value) != value:
            kept = SET_ASIDE + kept
        self.set(kept, value)
        self.set(name, None)

    def _last_readable(self) -> dict[str, str]:
        """A typo in the file must switch off neither masking nor a proxy."""
        try:
            return self.stored()
        except Refusal:
            return self._stored

    def _placeholder(self, name: str) -> str:
        value = self.get(name)
        if not value:
            raise Refusal(
                "missing_variable", f"${{{name}}} has no value. Set {name} in {self.file}."
            )
        if name in self.process and self._is_secret(name, value):
            self.borrowed.add(value)
        return value

    def names_a_secret(self, name: str) -> bool:
        return secret_values.names_a_secret(name) or name in self._declared().secrets

    def _is_secret(self, name: str, value: str) -> bool:
        if network.is_setting(name):
            return "@" in value
        return _judged_secret(name, value, self.names_a_secret(name))

    def _parse(self, content: bytes) -> dict[str, str]:
        from dotenv.parser import parse_stream

        try:
            bindings = list(parse_stream(io.StringIO(content.decode("utf-8-sig"), newline=None)))
        except UnicodeDecodeError:
            raise Refusal(
                "bad_environment", f"{self.file} is not UTF-8 text. Save it as UTF-8."
            ) from None
        values = {}
        for binding in bindings:
            if binding.error:
                line = binding.original.line + _leading_lines(binding.original.string)
                raise Refusal(
                    "bad_environment", f"{self.file} line {line} is not NAME=value. Fix that line."
                )
            if binding.key and binding.value:
                values[visible(binding.key)] = binding.value
        return values


@functools.lru_cache(maxsize=512)
def _judged_secret(name: str, value: str, by_name: bool) -> bool:
    return secret_values.is_secret(name, visible(value), by_name=by_name)


def _all_visible(values: Mapping[str, str]) -> dict[str, str]:
    return {name: visible(value) for name, value in values.items()}


def _leading_lines(text: str) -> int:
    """How many blank lines a text starts with."""
    return text.removesuffix(text.lstrip()).count("\n")
