"""State that duoduo keeps as JSON. Each file has a version and the fields of one struct."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from duoduo.decoding import VERSION, check_version, decode
from duoduo.refusal import Failure, Refusal
from duoduo.store import files
from duoduo_base import atomic


class State(Struct, forbid_unknown_fields=True):
    """A misspelt key makes a file damaged. Passing over it would silently lose its value."""


class Cursor(State):
    """How far along the spine something has come."""

    seq: int = 0


class _Versioned(Struct):
    v: int


S = TypeVar("S", bound=Struct)


def encode_state(state: Struct, *, one_line: bool = False) -> str:
    fields = {"v": VERSION, **msgspec.to_builtins(state)}
    return json.dumps(fields, ensure_ascii=False, indent=None if one_line else 1) + "\n"


def write_state(path: Path, state: Struct) -> None:
    atomic.write(path, encode_state(state))


def read_state(path: Path, kind: type[S]) -> S | None:
    """None only if there is no such file."""
    try:
        return decode_state(files.content_of(path), kind, path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _damaged(path, str(error)) from None


def decode_state(content: bytes, kind: type[S], path: Path) -> S:
    try:
        fields = json.loads(content)
        check_version(decode(fields, _Versioned, "damaged_state", "its version").v, path)
        del fields["v"]
        return decode(fields, kind, "damaged_state", "its fields")
    except Refusal as refusal:
        raise _damaged(path, refusal.message.removesuffix(".")) from None
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from None


def _damaged(path: Path, cause: str) -> Failure:
    return Failure("damaged_state", f"{path} is damaged ({cause}). Mend it, or restore a backup.")


class StateFile(Generic[S]):
    """One file whose fields all have defaults, which apply until it is first saved."""

    def __init__(self, path: Path, kind: type[S]) -> None:
        self.path = path
        self._kind = kind

    def load(self) -> S:
        return read_state(self.path, self._kind) or self._kind()

    def load_or(self, stand_in: Callable[[], S]) -> S:
        """For state that can be worked out again. `problems` names the file until it is saved."""
        try:
            return self.load()
        except Failure as failure:
            if failure.code != "damaged_state":
                raise
            return stand_in()

    def save(self, state: S) -> None:
        write_state(self.path, state)

    def problems(self) -> list[str]:
        try:
            self.load()
        except Failure as failure:
            return [failure.message]
        return []
