"""One home, opened for writing."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec import structs

from duoduo.channel import environment_of
from duoduo.clock import Clock
from duoduo.home import Home
from duoduo.refusal import Failure
from duoduo.session_kinds import SessionKind, SessionKinds
from duoduo.store import header_cache, kernel
from duoduo.store.door import Door
from duoduo.store.kernel_repository import KernelRepository
from duoduo.store.mailboxes import Mailboxes
from duoduo.store.projections import Projections
from duoduo.store.session_registry import SessionRegistry
from duoduo.store.settings import Config, Settings
from duoduo.store.spine import Spine
from duoduo.store.timeline import Timeline


class Store:
    """The caller holds the writer lock."""

    def __init__(
        self,
        home: Home,
        clock: Clock,
        process: Mapping[str, str] = os.environ,
        kinds: Iterable[SessionKind] = (),
    ) -> None:
        self.home = home
        self.clock = clock
        self.kinds = SessionKinds(kinds)
        self.environment = environment_of(home, process)
        self.git = KernelRepository(home.kernel, self.environment, clock)
        header_cache.load(home)
        kernel.prepare(home, self.git)
        self.config = Config(home, self.git)
        self.spine = Spine(home.var / "events", clock)
        self.projections = Projections(self.spine, home.var / "index")
        self.sessions = SessionRegistry(home, self.kinds)
        self.mailboxes = Mailboxes(home, self.projections, self.sessions)
        self.timeline = Timeline(self.mailboxes)
        self.door = Door(home, self.environment, self.projections, self.mailboxes, self.sessions)

    def settings(self, session: str) -> Settings:
        state = self.sessions.get(session)
        return self.config.session(session, state.overrides if state else {})

    def mark_read(self, key: str) -> None:
        # To the minute, so that a busy conversation does not rewrite its state at each turn.
        now = self.clock.now().isoformat(timespec="minutes")
        with suppress(OSError, Failure):  # Having been read is not worth failing a request for.
            session = self.sessions.get(key)
            if session:
                self.sessions.update(structs.replace(session, last_read=now))

    def close(self) -> None:
        try:
            self.projections.checkpoint()
        finally:
            self.spine.close()
            self.git.close()
        header_cache.save(self.home)
