"""The sessions that exist, and the little state that each has beside its events."""

import asyncio
import os
import re
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from duoduo.home import Home
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.session_kinds import SessionKinds
from duoduo.store.changed_files import Stamp, is_settled, stamp_of
from duoduo.store.state_files import State, read_state, write_state
from duoduo_base import atomic

_KEY = re.compile(r"(?:[a-z][a-z0-9_-]{0,31}:[^\x00-\x1f\x7f\ud800-\udfff]{1,200}|[\w.-]{1,200})")


class Access(IntEnum):
    """How much a conversation may know."""

    OWN = 1  # It is shared, and has only its own memory.
    FULL = 2  # It is shared, and has the owner's memory too.
    PRIVATE = 3


class Session(State):
    key: str
    alias: str = ""
    workspace: str = ""  # Given by a terminal or an editor.
    shared: bool = False  # Others can read or hear it. Once true, it stays true.
    had_access: Access | None = None  # Once it is shared: the most that its history was made with.
    narrowed_at: int = 0  # The event at which it last had to start afresh.
    overrides: dict[str, str] = {}  # From /model and /effort.
    last_read: str = ""


class _StateFile(NamedTuple):
    stamp: Stamp | None
    session: Session | None = None
    problem: str = ""


class SessionRegistry:
    def __init__(self, home: Home, kinds: SessionKinds) -> None:
        self._home = home
        self._kinds = kinds
        self._known: dict[str, Session] = {}
        self._folder = home.var / "sessions"
        self._files: dict[str, _StateFile] | None = None  # By folder, as they were last read.
        self._listed: list[Session] | None = None
        self._shared: set[str] | None = None
        self._folder_stamp: Stamp | None = None

    def get(self, key: str) -> Session | None:
        if key not in self._known:
            session = self._read(self._home.session(key) / "state.json")
            if session is None:
                return None
            self._known[key] = session
        return self._known[key]

    def is_sound(self, key: str) -> bool:
        try:
            self.get(key)
        except Failure:
            return False
        return True

    def open(self, key: str) -> Session:
        """The session with this key, taken out of the archive or created if need be."""
        if not _KEY.fullmatch(key):
            raise Refusal(
                "bad_session",
                "A session key is KIND:NAME, such as stdio:notes, up to 200 characters.",
            )
        if not self._kinds.of(key).takes_messages:
            raise Refusal(
                "kernel_target",
                f"{key} belongs to the kernel and takes no messages. Choose a conversation.",
            )
        if not self.get(key) and self._archived(key).exists():
            self._archived(key).rename(self._home.session(key))
            atomic.sync(self._home.session(key).parent)
        return self.get(key) or self._save(Session(key))

    def update(self, session: Session) -> None:
        if session != self.get(session.key):
            self._save(session)

    def share(self, key: str) -> None:
        session = self.open(key)
        if not session.shared:
            has_history = (self._home.session(key) / "events").exists()
            had_access = Access.PRIVATE if has_history else None
            self.update(structs.replace(session, shared=True, had_access=had_access))

    def set_alias(self, key: str, alias: str) -> None:
        if len(alias) > 80 or not alias.isprintable():
            raise Refusal("bad_value", "An alias is up to 80 visible characters.")
        for other in self.all() if alias else ():
            names = (other.alias.casefold(), other.key.removeprefix("stdio:"))
            if other.key != key and alias.casefold() in names:
                raise Refusal("alias_taken", f"{alias} already means {other.key}.")
        self.update(structs.replace(self.open(key), alias=alias))

    def all(self) -> list[Session]:
        """Every session whose state can be read. `problems` names the others."""
        if self._listed is None or stamp_of(self._folder) != self._folder_stamp:
            return self._list()
        return self._listed

    def shared(self) -> list[str]:
        """The keys of the conversations that others can read."""
        if self._shared is None:
            self._shared = {session.key for session in self.all() if session.shared}
        return sorted(self._shared)

    async def load(self) -> None:
        """Read them all in a thread, so that the first `all` need not."""
        files = await asyncio.to_thread(self._read_files, {}, recheck=True)
        if self._files is None:
            self._files = files

    async def recheck(self) -> None:
        """Look at every state file again, in a thread."""
        files = await asyncio.to_thread(self._read_files, self._files or {}, recheck=True)
        if files != self._files:
            self._files = files
            self._listed = None
            self._shared = None

    def problems(self) -> list[str]:
        """As of the last `recheck`."""
        return sorted(each.problem for each in (self._files or {}).values() if each.problem)

    def in_folder(self, name: str) -> Session | None:
        """None if its state cannot be read."""
        return self._read_file(f"{self._folder}/{name}/state.json", None).session

    def resolve(self, target: str) -> Session:
        """Find a session by key, by terminal name or by alias."""
        found = self.get(target) or self.get(f"stdio:{target}")
        if found:
            return found
        sessions = self.all()
        for session in sessions:
            if target and session.alias.casefold() == target.casefold():
                return session
        if not self._kinds.named(target.partition(":")[0]).takes_messages:
            raise Refusal(
                "kernel_target", f"{target} belongs to the kernel. Choose a conversation."
            )
        names = [session.alias or session.key for session in sessions]
        raise unknown("unknown_session", "session", target, names)

    def archive(self, key: str) -> Path:
        target = self._archived(key)
        atomic.make_folder(target.parent)
        self._home.session(key).rename(target)
        atomic.sync(target.parent)
        self._known.pop(key, None)
        self._files = {
            name: each for name, each in (self._files or {}).items() if name != target.name
        }
        self._listed = None
        return target

    def wake(self, key: str) -> Session | None:
        """The session that a new event belongs to, if it has state. An archived one comes back."""
        return self.open(key) if self._kinds.of(key).takes_messages else None

    def _archived(self, key: str) -> Path:
        return self._home.var / "archive" / self._home.session(key).name

    def _read(self, path: Path) -> Session | None:
        session = read_state(path, Session)
        if session is not None and session.last_read:
            try:
                datetime.fromisoformat(session.last_read)
            except ValueError:
                cause = f"{path} is damaged (last_read is not a time). Mend it."
                raise Failure("damaged_state", cause) from None
        return session

    def _list(self) -> list[Session]:
        stamp = stamp_of(self._folder)
        self._folder_stamp = stamp if is_settled(stamp) else None
        self._files = self._read_files(self._files or {}, recheck=False)
        stored = [each.session for each in self._files.values() if each.session]
        # What has been opened is current, even if its file was saved since it was listed.
        sessions = [self._known.get(each.key, each) for each in stored]
        self._listed = sorted(sessions, key=lambda session: session.key)

        return self._listed

    def _read_files(self, earlier: dict[str, _StateFile], recheck: bool) -> dict[str, _StateFile]:
        """A file that was sound is looked at again only with `recheck`."""
        files = {}
        for name in os.listdir(self._folder) if self._folder.is_dir() else ():
            known = earlier.get(name)
            if known and known.session and not recheck:
                files[name] = known
            else:
                files[name] = self._read_file(f"{self._folder}/{name}/state.json", known)
        return files

    def _read_file(self, path: str, known: _StateFile | None) -> _StateFile:
        stamp = stamp_of(path)
        if stamp is None:
            return _StateFile(None)
        if known and known.stamp == stamp:
            return known
        trusted = stamp if is_settled(stamp) else None
        try:
            return _StateFile(trusted, self._read(Path(path)))
        except Failure as failure:
            return _StateFile(trusted, problem=failure.message)

    def _save(self, session: Session) -> Session:
        write_state(self._home.session(session.key) / "state.json", session)
        self._known[session.key] = session
        self._listed = None
        if session.shared and self._shared is not None:
            self._shared.add(session.key)
        return session
