"""One home, opened for writing."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path

from duoduo.clock import Clock
from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.store import files, kernel
from duoduo.store.audit import Audit
from duoduo.store.door import Door
from duoduo.store.journal import Journal
from duoduo.store.mailboxes import Mailboxes
from duoduo.store.roster import Roster
from duoduo.store.settings import Config, Settings
from duoduo.store.spine import Spine


class Store:
    """The caller holds the writer lock. Add any projection before the first `journal.catch_up`."""

    def __init__(self, home: Home, clock: Clock, process: Mapping[str, str] = os.environ) -> None:
        self.home = home
        self.clock = clock
        self.environment = Environment(home.env_file, process)
        self.audit = Audit(home.kernel, self.environment, clock)
        kernel.make_folders(home)
        if not (home.kernel / ".git").exists():
            kernel.initialise(home, self.audit)
        kernel.follow_release(home, self.audit)
        self.config = Config(home, self.audit)
        self.spine = Spine(home.var / "events", clock)
        self.journal = Journal(self.spine, home.var / "index")
        self.roster = Roster(home)
        self.boxes = Mailboxes(home, self.journal)
        self.door = Door(home, self.environment, self.journal, self.boxes, self.roster)

    def settings(self, session: str) -> Settings:
        state = self.roster.get(session)
        return self.config.session(session, state.overrides if state else {})

    def close(self) -> None:
        try:
            self.journal.checkpoint()
        finally:
            self.spine.close()


def lock(path: Path, *, wait: bool = False) -> int | None:
    """Take a lock that ends with the process, or when the returned descriptor is closed. None if it is held."""
    files.make_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
