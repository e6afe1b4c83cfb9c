"""The latest step and its picture, for the owner who watches. Only one picture is kept."""

import os
import shutil

from msgspec import Struct

from duoduo.events import Attachment
from duoduo.store.store import Store
from duoduo_base import atomic

_FOLDER = "screen"  # Among a session's files.


class Latest(Struct, frozen=True):
    session: str
    step: str
    ts: str
    picture: Attachment | None


class Watching:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.latest: Latest | None = None

    def note(self, session: str, step: str, picture: bytes) -> None:
        self.clear()
        now = self._store.clock.now().isoformat(timespec="milliseconds")
        self.latest = Latest(session, step, now, self._keep(session, picture))

    def forget(self, session: str) -> None:
        if self.latest and self.latest.session == session:
            self.clear()

    def clear(self) -> None:
        if self.latest:
            folder = self._store.door.files(self.latest.session) / _FOLDER
            shutil.rmtree(folder, ignore_errors=True)
        self.latest = None

    def _keep(self, session: str, picture: bytes) -> Attachment | None:
        if not picture:
            return None
        file = f"{_FOLDER}/{os.urandom(6).hex()}.jpg"  # A new name, so that no viewer caches it.
        # A daemon that was killed has left its last one.
        shutil.rmtree(self._store.door.files(session) / _FOLDER, ignore_errors=True)
        atomic.write(self._store.door.files(session) / file, picture)
        return Attachment("screen.jpg", file, "image/jpeg", len(picture))
