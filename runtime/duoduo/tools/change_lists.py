"""Long lists of changed files. Each is a file that an event names, so that events stay small."""

import hashlib
from pathlib import Path

import msgspec

from duoduo.events import FileChanges, WorkspaceChanged
from duoduo.refusal import Failure
from duoduo.store.state_files import State, encode_state, read_state
from duoduo_base import atomic

MAX_IN_EVENT = 100


class ChangeList(State):
    changes: FileChanges
    uncertain: tuple[str, ...] = ()


class ChangeLists:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, listed: ChangeList) -> str:
        """Returns its name."""
        return self._write(msgspec.json.encode(listed), ".json", encode_state(listed)).name

    def save_rows(self, rows: list[str]) -> Path:
        """A list for the owner to read."""
        text = "".join(f"{row}\n" for row in rows)
        return self._write(text.encode(), ".txt", text)

    def of(self, record: WorkspaceChanged) -> ChangeList:
        if record.listed_in:
            return self.load(record.listed_in)
        return ChangeList(record.changes, record.uncertain)

    def load(self, name: str) -> ChangeList:
        listed = read_state(self._folder / name, ChangeList)
        if listed is None:
            cause = f"The list of changed files, {self._folder / name}, is gone."
            raise Failure("damaged_state", f"{cause} Restore it from a backup.")
        return listed

    def _write(self, identity: bytes, suffix: str, text: str) -> Path:
        """The name follows from the content, so what an event names never changes."""
        path = self._folder / (hashlib.sha256(identity).hexdigest()[:16] + suffix)
        try:
            atomic.write(path, text)
        except OSError as error:
            cause = f"Nothing was stored: {error.strerror}. Free some disk space and retry."
            raise Failure("storage_failed", cause) from None
        return path
