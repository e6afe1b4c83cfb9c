"""The kernel's Git repository, as the event loop sees it. The only writes are add and commit.

A commit is made in a thread. Whoever asked for it goes on, and waits for it only before answering.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from duoduo.clock import Clock
from duoduo.environment import Environment
from duoduo.refusal import Failure, Refusal
from duoduo.store import files, locks
from duoduo.store.changed_files import ChangedFiles, Stamp, stamp_of
from duoduo.store.secrets import Mask

if TYPE_CHECKING:
    from duoduo.store.git_log import GitLog
    from duoduo.store.git_writer import GitWriter, Wanted

T = TypeVar("T")
AUDIT_SECONDS = 3600  # How often Git itself looks at every file, old gradients included.
# What Git keeps in its folder while the owner is in the middle of something.
_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "REVERT_HEAD": "a revert",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "sequencer": "a revert or cherry-pick",
    "BISECT_LOG": "a bisect",
}
_MOVED_BY_GIT = ("index", "HEAD", "refs/heads")
_ASKED_FOR: ContextVar[list[Future[Any]] | None] = ContextVar("commits", default=None)


class KernelRepository:
    """pygit2 is imported at its first use, so it costs a starting daemon nothing."""

    def __init__(self, kernel: Path, environment: Environment, clock: Clock) -> None:
        self._kernel = kernel
        self._git = kernel / ".git"
        self._environment = environment
        self._clock = clock
        self.failure: Failure | None = None  # Of the last commit.
        self._changed = ChangedFiles(kernel, self._is_ignored)
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="git")
        self._newest: Future[Any] | None = None
        self._audits = 0
        self._audited = (0.0, -1)  # When, and after how many surprises.
        self._scanned_after = 0  # Likewise, in surprises.
        self._conflicts = (-1, False)
        # The thread holds this while it works. It guards what follows.
        self._working = threading.Lock()
        self._writer: GitWriter | None = None
        self._held_back: set[Path] = set()  # Files that were not committed, for a secret in them.
        self._left_out: deque[str] = deque()  # The files of commits that failed.
        self._left_as: list[Stamp | None] = []
        self._surprises = 0  # How often Git was not as we left it, or a commit failed.

    def unfinished_work(self) -> str:
        """What the owner is in the middle of, as far as a look at Git's folder tells."""
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in _UNFINISHED.keys() & os.listdir(self._git):
                return f"is in the middle of {_UNFINISHED[name]}"
            if not files.content_of(f"{self._git}/HEAD").startswith(b"ref:"):
                return "is on a detached HEAD"
        return ""

    def obstacle(self) -> str:
        """Why nothing may be written to the kernel now. Empty if it may."""
        state = self.unfinished_work()
        if not state and self._has_conflicts():
            state = "has a conflict"
        return f"Git in {self._kernel} {state}, so nothing is written there." if state else ""

    def require_ready(self) -> None:
        obstacle = self.obstacle()
        if obstacle:
            raise Refusal("git_busy", f"{obstacle} Finish or abort that, and try again.")

    def epoch(self) -> int:
        """It rises whenever any file at all may have changed behind our back."""
        return self._surprises_now() + self._audits

    def problems(self) -> list[str]:
        mask = Mask(self._environment)
        found = [
            f"{path} holds a secret from .env, so Git does not record it. Write ${{NAME}} instead."
            for path in sorted(self._held_back)
            if path.is_file() and mask.is_in(path.read_bytes())
        ]
        failure = self.failure
        return [*found, failure.message] if failure else found

    def note(self, path: Path) -> None:
        """Say that a gradient was written or removed. Other files are noticed without this."""
        if path.is_relative_to(self._kernel):
            self._changed.note([str(path.relative_to(self._kernel))])

    def commit(self, message: str, author: str, only: Iterable[Path] | None = None) -> None:
        """Ask for a commit of what has changed, or only of the given files.

        If it fails, nothing is lost: `problems` says so, and a later tick commits the files.
        """
        from duoduo.store.git_writer import Wanted

        self.require_ready()
        if only is None:
            versions = self._scan().take()
        else:
            versions = [self._changed.version(str(each.relative_to(self._kernel))) for each in only]
        if not versions:
            return
        wanted = Wanted(versions, message, author, int(self._clock.time()), Mask(self._environment))
        asked = self._in_turn(lambda writer: self._commit_and_pack(writer, wanted))
        waiting = _ASKED_FOR.get()
        if waiting is not None:
            waiting.append(asked)

    async def has_changes(self, *, thorough: bool = False) -> bool:
        if thorough or self._is_audit_due():
            await self._audit()
        versions = self._scan().take()
        if not versions:
            return False
        mask = Mask(self._environment)
        names = await _result(self._in_turn(lambda writer: writer.would_commit(versions, mask)))
        self._changed.note(names)
        if not names:
            self.failure = None
        return bool(names)

    @asynccontextmanager
    async def commits_awaited(self) -> AsyncIterator[None]:
        """Leave the block only once the commits that it asked for itself are made."""
        asked: list[Future[Any]] = []
        token = _ASKED_FOR.set(asked)
        try:
            yield
        finally:
            _ASKED_FOR.reset(token)
        if asked:
            with suppress(Failure):
                await _result(asked[-1])

    async def settled(self) -> None:
        """Wait until no commit is under way."""
        while self._newest and not self._newest.done():
            with suppress(Failure):
                await _result(self._newest)

    def wait(self) -> None:
        """The same where there is no event loop. It raises if the last commit failed."""
        if self._newest:
            self._newest.result()

    async def read(self, look: Callable[["GitLog"], T]) -> T:
        """Look into the history, in another thread."""
        from duoduo.store.git_log import GitLog

        await self.settled()
        return await asyncio.to_thread(lambda: look(GitLog(self._kernel)))

    @asynccontextmanager
    async def objects_held(self) -> AsyncIterator[None]:
        """Nothing is packed during the block, and no commit is under way as it begins."""
        from duoduo.store import git_packing

        while (held := locks.lock(git_packing.lock_of(self._kernel))) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        try:
            await self.settled()
            yield
        finally:
            os.close(held)

    async def rewrite(self, work: Callable[[], T]) -> T:
        """Run something that changes the repository, between two commits."""

        def in_turn(writer: "GitWriter") -> T:
            self._surprises += 1
            writer.close()
            return work()

        async with self.objects_held():
            return await _result(self._in_turn(in_turn))

    def close(self) -> None:
        self._thread.shutdown()

    def _in_turn(self, work: Callable[["GitWriter"], T]) -> Future[T]:
        future = self._thread.submit(self._do, work)
        self._newest = future
        return future

    def _do(self, work: Callable[["GitWriter"], T]) -> T:
        from duoduo.store.git_writer import GitWriter

        with self._working:
            self._writer = self._writer or GitWriter(self._kernel, self._held_back)
            self._notice_surprise()
            try:
                return work(self._writer)
            except Failure as failure:
                self.failure = failure
                self._surprises += 1
                raise
            finally:
                self._left_as = self._stamps()

    def _commit_and_pack(self, writer: "GitWriter", wanted: "Wanted") -> None:
        from duoduo.store import git_packing

        try:
            if self.unfinished_work():  # The owner began it just now.
                raise Failure("git_busy", f"Git in {self._kernel} was busy. The next tick retries.")
            writer.commit(wanted)
        except Failure:
            self._left_out.extend(version.name for version in wanted.versions)
            raise
        self.failure = None
        with suppress(OSError):
            git_packing.start_if_due(self._kernel)

    def _is_audit_due(self) -> bool:
        when, surprises = self._audited
        is_recent = 0 <= self._clock.time() - when < AUDIT_SECONDS
        return not is_recent or surprises != self._surprises_now()

    async def _audit(self) -> None:
        self._audited = (self._clock.time(), self._surprises_now())
        names = await _result(self._in_turn(lambda writer: writer.uncommitted()))
        self._changed.note(names)
        self._audits += 1

    def _scan(self) -> ChangedFiles:
        surprises = self._surprises_now()
        if surprises != self._scanned_after:
            self._scanned_after = surprises
            self._changed.distrust()
        while self._left_out:
            self._changed.note([self._left_out.popleft()])
        return self._changed

    def _surprises_now(self) -> int:
        """While the thread works, what changes in Git's folder is our own doing."""
        if self._working.acquire(blocking=False):
            try:
                self._notice_surprise()
            finally:
                self._working.release()
        return self._surprises

    def _notice_surprise(self) -> None:
        stamps = self._stamps()
        if stamps != self._left_as:
            self._left_as = stamps
            self._surprises += 1
            if self._writer:
                self._writer.close()

    def _stamps(self) -> list[Stamp | None]:
        return [stamp_of(f"{self._git}/{name}") for name in _MOVED_BY_GIT]

    def _has_conflicts(self) -> bool:
        """`git stash pop` leaves one with no other sign."""
        surprises = self._surprises_now()
        if self._conflicts[0] != surprises:
            self._conflicts = (surprises, self._index_has_conflicts())
        return self._conflicts[1]

    def _index_has_conflicts(self) -> bool:
        import pygit2

        try:
            return pygit2.Index(str(self._git / "index")).conflicts is not None
        except (pygit2.GitError, OSError):  # The next commit names what is wrong.
            return False

    def _is_ignored(self, folder: str) -> bool:
        import pygit2

        from duoduo.store.git_writer import open_repository

        try:
            return open_repository(self._kernel).path_is_ignored(folder)
        except (pygit2.GitError, OSError):
            return False


async def _result(future: Future[T]) -> T:
    """A caller that is cancelled does not take the commit with it."""
    return await asyncio.shield(asyncio.wrap_future(future))
