"""One run of a job: starting it exactly once, with the right reach."""

import asyncio
import difflib
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from duoduo.jobs import kernel_tasks
from duoduo.jobs.job import SESSION_KEYS, Job, State
from duoduo.jobs.routines import Routines
from duoduo.refusal import Failure
from duoduo.sessions.conversations import Conversations
from duoduo.store import events, files
from duoduo.store.events import Event
from duoduo.store.mailboxes import dedup_key
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.tool import Reach
from duoduo.tools import folders
from duoduo.tools.web import LINK

STARTED = "job.started"  # A task that needs no model is about to run.


class Runs:
    """A run is a turn in the session `job:NAME`, so it has every promise that a conversation has."""

    def __init__(self, routines: Routines, conversations: Conversations) -> None:
        self._routines = routines
        self._conversations = conversations
        self._store = routines.store
        self.helpers: dict[str, asyncio.Task[None]] = {}  # By job: a task or a `when` check that is running.

    def is_running(self, name: str) -> bool:
        return name in self.helpers or bool(self._store.boxes.count(f"job:{name}", "inbox"))

    def has_started(self, name: str, occasion: str) -> bool:
        return self._store.boxes.first_with(dedup_key(f"job:{name}", occasion)) is not None

    def start(self, job: Job, occasion: str, late: str = "", *, by_hand: bool = False) -> None:
        """`occasion` names this run on the spine, so that no crash and no clock can start it twice."""
        if job.get("when") or job.get("task"):
            self.helpers[job.name] = asyncio.create_task(self._without_model(job, occasion, late, by_hand))
        else:
            self._ask(job, occasion, late)

    def hand_over(self, name: str, parent: Reach, mission: str) -> None:
        """Start a background task with its parent's reach."""
        task = {"parent": parent.session, "trusted": parent.trusted, "mission": mission}
        self._routines.save(name, State(last_run=self._store.clock.time(), settled=self._store.spine.seq, task=task))
        self._message(name, parent.session, prompt(self._store.home, "task", mission=mission), name, {})

    def surroundings(self, key: str, trusted: bool) -> tuple[Settings, Reach]:
        """A job sees what the conversation that gets its results may see, and no more."""
        stage, name = self._conversations.stage, key.partition(":")[2]
        own = (self._store.door.files(key),)
        if task := self._routines.state(name).task:
            settings, reach = stage.surroundings(task["parent"], trusted and task["trusted"])
            return settings, replace(reach, session=key, readable=reach.readable + own)
        job, state = self._routines.find(name)
        values = {key: job.get(key) for key in SESSION_KEYS if job.get(key)}
        settings = self._store.config.host("job").under("job", job.path, values)
        reader = self._store.roster.open(self._routines.destination(job))
        reach = stage.surroundings(reader.key, trusted)[1] if reader.shared else stage.reach(key, settings, trusted)
        if job.get("workspace") and not reader.shared:
            workspace = self._workspace(job)
            reach = replace(
                reach, workspace=workspace, own_workspace=workspace.is_relative_to(self._store.home.workspace)
            )
        granted = tuple(job.get("needs", ())) if state.granted == job.digest else ()
        return settings, replace(reach, session=key, readable=reach.readable + own, granted=granted)

    def _ask(self, job: Job, occasion: str, late: str, changes: str = "") -> None:
        previous = next((e.text for e in self._store.boxes.backwards(job.session, events.RESULT) if e.text), "")
        destination = self._routines.destination(job)
        last = next(self._store.boxes.backwards(job.session, events.MESSAGE), None)
        same_reader = last is not None and last.payload.get("to") == destination
        text = prompt(self._store.home, "job", name=job.name, mission=job.mission, late=late)
        quoted = [
            f"What changed:\n{changes}" * bool(changes),
            f"Its last report:\n{previous[:1500]}" * bool(previous and same_reader),
        ]
        details = {"late": late, "links": LINK.findall(job.mission), "quoted": "\n\n".join(filter(None, quoted))}
        self._message(job.name, destination, text, occasion, {key: value for key, value in details.items() if value})

    def _message(self, name: str, destination: str, text: str, occasion: str, details: dict[str, Any]) -> None:
        session = f"job:{name}"
        if self._store.roster.open(destination).shared:
            self._store.roster.update(session, shared=True)
        payload = {"text": text, "to": destination, "keys": [dedup_key(session, occasion)], **details}
        # Each run starts afresh, so a job's cost does not grow with its age.
        drafts = [(events.CLEARED, {}), (events.MESSAGE, payload)]
        self._store.door.record_all([Event(0, "", "", kind, "internal", "job", session, each) for kind, each in drafts])

    async def _without_model(self, job: Job, occasion: str, late: str, by_hand: bool) -> None:
        started = None
        try:
            seen = (
                await kernel_tasks.observe(self._store, job.get("when"), self._workspace(job))
                if job.get("when")
                else ""
            )
            changes = self._changes(job, seen) if job.get("when") else ""
            if job.get("when") and changes is None and not by_hand:
                self._remember(job, seen, status="unchanged", failures=0)
                return
            if job.get("task"):
                payload = {"task": job.get("task"), "late": late, "keys": [dedup_key(job.session, occasion)]}
                started = self._store.door.record(job.session, STARTED, payload, source="job")
            else:
                self._ask(job, occasion, late, changes or "")
            if job.get("when"):
                self._remember(job, seen)
            if started:
                self.answer(
                    job.session, events.RESULT, await kernel_tasks.run_task(self._store, job.get("task")), started
                )
        except (Failure, OSError) as error:
            self.answer(job.session, events.ERROR, getattr(error, "message", str(error)), started)
        finally:
            del self.helpers[job.name]

    def _changes(self, job: Job, seen: str) -> str | None:
        """How what is watched differs from last time. None if it does not, or if this is the first look."""
        before = self._routines.state(job.name).watched
        if before is None or not before.startswith(_watch_key(job, "")[:8]) or before == _watch_key(job, seen):
            return None
        rows = difflib.unified_diff(files.read(self._seen_path(job)).split("\n"), seen.split("\n"), lineterm="", n=1)
        return "\n".join(list(rows)[2:])[:8000]

    def _remember(self, job: Job, seen: str, **changes: Any) -> None:
        state = self._routines.state(job.name)
        if state.watched != _watch_key(job, seen):
            files.write(self._seen_path(job), self._store.door.mask()(seen))
        self._routines.save(job.name, replace(state, watched=_watch_key(job, seen), **changes))

    def _seen_path(self, job: Job) -> Path:
        return self._store.home.var / "jobs" / f"{job.name}.seen"

    def _workspace(self, job: Job) -> Path:
        home = self._store.home
        return folders.check(home.workspace / Path(job.get("workspace") or ".").expanduser(), home)

    def answer(self, session: str, kind: str, text: str, started: Event | None, code: str = "task_failed") -> None:
        payload = {"text": text, "in_reply_to": [started.id] if started else []}
        self._store.door.record(session, kind, payload | ({"code": code} if kind == events.ERROR else {}), source="job")


def _watch_key(job: Job, seen: str) -> str:
    """Starts with what is watched, so that watching something else begins with a first look."""
    return "".join(
        hashlib.sha256(part.encode()).hexdigest()[:size] for part, size in ((repr(job.get("when")), 8), (seen, 24))
    )
