"""One look at what a job's `when` names, compared with the last look."""

import hashlib

from duoduo.jobs import kernel_tasks
from duoduo.jobs.job import Job, JobStatus
from duoduo.jobs.routines import Routines
from duoduo.store import files
from duoduo_base import atomic

MAX_CHANGES_CHARS = 8000


class Watch:
    def __init__(self, routines: Routines, job: Job) -> None:
        self._routines = routines
        self._store = routines.store
        self._job = job
        self._path = routines.store.home.var / "jobs" / f"{job.name}.seen"
        self._seen = ""

    async def look(self) -> str | None:
        """What changed. None if nothing did or this is the first look; empty with no `when`."""
        import difflib

        when = self._job.settings.when
        if not when:
            return ""
        workspace = self._routines.workspace(self._job)
        self._seen = await kernel_tasks.observe(self._store, when, workspace)
        before = self._routines.state(self._job.name).watched
        if before is None or not before.startswith(self._subject()) or before == self._digest():
            return None
        old = files.read(self._path).split("\n")
        diff = difflib.unified_diff(old, self._seen.split("\n"), lineterm="", n=1)
        return "\n".join(list(diff)[2:])[:MAX_CHANGES_CHARS]

    def is_of_an_account(self) -> bool:
        """A watcher that already looks at a task or a file named `mail` goes on doing so."""
        watched = self._routines.state(self._job.name).watched or ""
        return self._job.names_an_account and not watched.startswith(self._subject())

    def remember(self, *, unchanged: bool = False) -> None:
        if not self._job.settings.when:
            return
        state = self._routines.state(self._job.name)
        if state.watched != self._digest():
            mask = self._store.door.mask()
            atomic.write(self._path, mask(self._seen))
        state.watched = self._digest()
        if unchanged:
            state.status = JobStatus.UNCHANGED
            state.failures = 0
        self._routines.save(self._job.name, state)

    def _subject(self) -> str:
        return hashlib.sha256(repr(self._job.settings.when).encode()).hexdigest()[:8]

    def _digest(self) -> str:
        """It starts with what is watched, so watching something else begins with a first look."""
        return self._subject() + hashlib.sha256(self._seen.encode()).hexdigest()[:24]
