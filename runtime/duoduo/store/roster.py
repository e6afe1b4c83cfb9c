"""The sessions that exist, and the little state that each has beside its events."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from duoduo.home import Home, kind_of
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.store import files
from duoduo.store.events import OWNER

_KEY = re.compile(r"(?:[a-z][a-z0-9_-]{0,31}:[^\x00-\x1f\x7f\ud800-\udfff]{1,200}|[\w.-]{1,200})")
KERNEL_KINDS = ("kernel", "partition", "import", "global")  # These keep records; nobody can write to them.


@dataclass(frozen=True)
class Session:
    key: str
    alias: str = ""
    workspace: str = ""  # Given by a terminal or an editor.
    shared: bool = False  # Others can read or hear it. Once true, it stays true.
    overrides: dict[str, Any] = field(default_factory=dict)  # From /model and /effort.
    last_read: str = ""

    @property
    def audience(self) -> str:
        return self.key if self.shared else OWNER


class Roster:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._known: dict[str, Session] = {}
        self.damaged: dict[Path, str] = {}

    def get(self, key: str) -> Session | None:
        if key not in self._known and (state := files.read_state(self._home.session(key) / "state.json")):
            self._known[key] = Session(**state)
        return self._known.get(key)

    def open(self, key: str) -> Session:
        """The session with this key, taken out of the archive or created if need be."""
        if not _KEY.fullmatch(key):
            raise Refusal("bad_session", "A session key is KIND:NAME, such as stdio:notes, up to 200 characters.")
        if kind_of(key) in KERNEL_KINDS:
            raise Refusal("kernel_target", f"{key} belongs to the kernel and takes no messages. Choose a conversation.")
        if not self.get(key) and (archived := self._archived(key)).exists():
            archived.rename(self._home.session(key))
            files.sync(self._home.session(key).parent)
        return self.get(key) or self._save(Session(key))

    def update(self, key: str, **changes: Any) -> Session:
        session = self.open(key)
        changed = replace(session, **changes)
        return session if changed == session else self._save(changed)

    def all(self) -> list[Session]:
        return sorted(self._stored(), key=lambda session: session.key)

    def resolve(self, target: str) -> Session:
        """Find a session by key, by terminal name or by alias."""
        if found := self.get(target) or self.get(f"stdio:{target}"):
            return found
        sessions = self.all()
        if named := [session for session in sessions if target and session.alias.casefold() == target.casefold()]:
            return named[0]
        if kind_of(target) in KERNEL_KINDS or target in KERNEL_KINDS:
            raise Refusal("kernel_target", f"{target} belongs to the kernel. Choose a conversation.")
        raise unknown("unknown_session", "session", target, [session.alias or session.key for session in sessions])

    def archive(self, key: str) -> Path:
        target = self._archived(key)
        files.make_folder(target.parent)
        self._home.session(key).rename(target)
        files.sync(target.parent)
        self._known.pop(key, None)
        return target

    def wake(self, key: str) -> Session | None:
        """The session that a new event belongs to, if it has any state. An archived one comes back."""
        if kind_of(key) in KERNEL_KINDS:
            return None
        return self.open(key)

    def _archived(self, key: str) -> Path:
        return self._home.var / "archive" / self._home.session(key).name

    def _stored(self) -> Iterator[Session]:
        self.damaged = {}
        for path in self._home.var.glob("sessions/*/state.json"):
            try:
                yield Session(**files.read_state(path))
            except Failure as failure:
                self.damaged[path] = failure.message

    def _save(self, session: Session) -> Session:
        files.write_state(self._home.session(session.key) / "state.json", asdict(session))
        self._known[session.key] = session
        return session
