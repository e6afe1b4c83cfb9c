"""Setting a turn up: its reach, its prompt, its tools, and the notes that go beside a message."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path

from duoduo.backends.history import History
from duoduo.backends.runtimes import Runtimes
from duoduo.backends.seam import Setup
from duoduo.home import kind_of
from duoduo.memory import pages, provenance, weave, words
from duoduo.memory.ledger import Line
from duoduo.memory.memory import Memory
from duoduo.refusal import Refusal
from duoduo.store import events, files
from duoduo.store.events import EVERYONE, OWNER, Event
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.tool import Reach, Tool
from duoduo.tools import folders
from duoduo.tools.approvals import APPLIED, Approvals
from duoduo.tools.skills import Skills

Provider = Callable[[Reach], list[Tool] | Awaitable[list[Tool]]]
MAX_REPORTS = 4  # How many of the jobs' results since its last turn a conversation is told about.
CLOCK_NOTE_AFTER = timedelta(minutes=10)


def is_trusted(message: Event) -> bool:
    return message.origin not in ("guest", "assistant") and not message.payload.get("untrusted")


def is_background(message: Event) -> bool:
    """No person is waiting for the answer."""
    return message.origin not in ("owner", "guest")


class Stage:
    def __init__(self, memory: Memory, runtimes: Runtimes, approvals: Approvals, skills: Skills) -> None:
        self._store = memory.store
        self._book = memory.book
        self._runtimes = runtimes
        self._approvals = approvals
        self._skills = skills
        self.providers: list[Provider] = []
        # For a kind of session that works on another's behalf: its settings and reach, from its key and its trust.
        self.delegates: dict[str, Callable[[str, bool], tuple[Settings, Reach]]] = {}

    async def prepare(self, key: str, history: History, first: Event) -> Setup:
        settings, reach = self.delegates.get(kind_of(key), self.surroundings)(key, is_trusted(first))
        for warning in settings.warnings:
            self.warn(key, warning)
        if history.runtime not in ("", runtime := settings["runtime"]):
            raise Refusal(
                "runtime_mismatch",
                f"This conversation was made by {history.runtime} and is now set to {runtime}. "
                f"Send /clear to start afresh on {runtime}, or set the runtime back.",
            )
        model = await self._runtimes[runtime].describe(settings)
        tools = await self.tools(reach) if model.capable else []
        began = (history.compaction or next(iter(history.messages.values()), first)).ts
        system = self.system(settings, reach, began if model.capable else None)
        return Setup(settings, reach, model, system, tools, background=is_background(first))

    def surroundings(self, key: str, trusted: bool) -> tuple[Settings, Reach]:
        settings = self._store.settings(key)
        return settings, self.reach(key, settings, trusted)

    async def tools(self, reach: Reach) -> list[Tool]:
        tools: list[Tool] = []
        for provider in self.providers:
            provided = provider(reach)
            tools += await provided if inspect.isawaitable(provided) else provided
        return tools

    def reach(self, key: str, settings: Settings, trusted: bool) -> Reach:
        home, session = self._store.home, self._store.roster.open(key)
        private = trusted and not session.shared
        named, layer = settings.resolve("workspace")
        bound = named if layer == "instance" else session.workspace
        if chosen := bound or (named if private else ""):
            workspace = folders.check(home.workspace / Path(chosen).expanduser(), home)
        else:
            workspace = home.workspace if private else home.var / "scratch" / home.session(key).name
            files.make_folder(workspace)
        audiences = (
            (OWNER, EVERYONE) if not session.shared else (OWNER, key) if settings["memory"] == "full" else (key,)
        )
        memories = [self._book.folder(audience) for audience in audiences if audience != EVERYONE]
        return Reach(
            session=key,
            audiences=audiences,
            trusted=trusted,
            workspace=workspace,
            own_workspace=not chosen or workspace.is_relative_to(home.workspace),
            before_acting=settings["before_acting"],
            folders=self._added(key, settings) if private else (),
            readable=(*memories, self._store.door.files(key), *(self._skills.roots if private else ())),
            connected=private,
        )

    def system(self, settings: Settings, reach: Reach, began: str | None) -> str:
        """Identity, board, kind, instance. A model that has no tools is spared what only tools can use."""
        home = self._store.home
        parts = [files.read(home.kernel / "CLAUDE.md").strip()]
        if board := self.board(reach):
            rows = "\n".join(
                f"- {line.text}" + (" (inferred)" if line.standing == "inferred" else "") for line in board
            )
            parts.append(prompt(home, "board", lines=rows))
            if began and (linked := {line.audience for line in board if pages.links(line.text)}):
                parts.append(
                    prompt(home, "links", folder=" or ".join(str(self._book.folder(a)) for a in sorted(linked)))
                )
        parts += settings.prompts()
        if began:
            added = ", ".join(map(str, reach.folders)) or "none"
            parts.append(prompt(home, "tools", workspace=reach.workspace, folders=added, began=_local(began)))
            parts.append(self._skill_list(reach))
        if EVERYONE not in reach.audiences:
            parts.append(prompt(home, "shared"))
        return self._store.door.mask()("\n\n".join(filter(None, parts)))

    def board(self, reach: Reach) -> list[Line]:
        lines = []
        for audience in (audience for audience in reach.audiences if audience != EVERYONE):
            try:
                board = self._book.board(audience)
            except Refusal as refusal:
                self.warn(reach.session, f"{refusal.message} The board's last readable lines apply.")
                board = self._book.lines(audience, pages.BOARD)
            # A board that was overfilled by hand is shelved at the next tick; until then it must not fill the window.
            room = 2 * weave.budget(self._book, audience)["board.tokens"]
            lines += [line for line in board if (room := room - words.tokens(line.text)) >= 0]
        return lines

    def notes(self, setup: Setup, history: History, messages: Sequence[Event]) -> tuple[list[str], dict[str, object]]:
        """What goes beside new messages, and what is stored about that. Small models miss lines that are far away."""
        notes, details = [], dict[str, object]()
        stamps = [shown.ts for shown in history.inputs()[:1]] + [e.ts for e in history.inputs() if "clock" in e.payload]
        stamps += [history.compaction.ts] if history.compaction else []
        now = self._store.clock.now()
        if setup.model.capable and stamps and now - datetime.fromisoformat(max(stamps)) > CLOCK_NOTE_AFTER:
            notes.append(f"[It is now {_local(now.isoformat())}.]")
            details["clock"] = True
        recent = self._store.boxes.backwards(setup.reach.session, events.NOTICE, APPLIED, events.INPUT, events.CLEARED)
        since = list(takewhile(lambda event: event.type in (events.NOTICE, APPLIED), recent))
        notes += [f"[The owner allowed {e.payload['id']}. {e.text[:300]}]" for e in since[::-1] if e.type == APPLIED]
        reports = (event for event in since if "job" in event.payload)
        for report in reversed(list(islice(reports, MAX_REPORTS))):
            text = words.clip(report.text, 1500).replace("\n", "\n> ")
            notes.append(prompt(self._store.home, "report", job=report.payload["job"], at=_local(report.ts), text=text))
        kept = [line for audience in setup.reach.audiences for line in self._book.lines(audience)]
        shelved = [line for line in kept if line.page == pages.SHELF or line.page.startswith("topics/")]
        first = min((message.seq for message in messages), default=0)
        known = [line for line in self.board(setup.reach) + shelved if not line.gradients or line.ruled < first]
        if lines := provenance.relevant(known, " ".join(message.text for message in messages)):
            notes.append(prompt(self._store.home, "beside", lines="\n".join(f"- {line.text}" for line in lines)))
            details["recalls"] = [line.id for line in lines if line.id]
        return notes, details

    def warn(self, key: str, text: str) -> None:
        """Say what is wrong once a day, and never where guests would read it."""
        if (session := self._store.roster.get(key)) and not session.shared:
            self._store.door.notice(key, text, once=f"{key} {self._store.clock.today()} {text}")

    def _added(self, key: str, settings: Settings) -> tuple[Path, ...]:
        usable = []
        for name in settings["folders"]:
            try:
                usable.append(folders.check(self._store.home.workspace / Path(name).expanduser(), self._store.home))
            except Refusal as refusal:
                self.warn(key, f"An added folder is left out. {refusal.message}")
        return tuple(usable)

    def _skill_list(self, reach: Reach) -> str:
        rows = []
        for skill in self._skills.find(reach.workspace, private=reach.connected):
            if skill.state == "loaded":
                rows.append(f"- {skill.name} ({skill.path}): {skill.description}")
            elif skill.state == "broken":
                self.warn(reach.session, f"A skill is left out. {skill.description}")
            elif reach.connected and self._store.roster.get(reach.session):
                summary = f"Load the workspace skill {skill.name} from {skill.path}:\n{skill.description}"
                data = {"path": str(skill.path), "digest": skill.digest}
                self._approvals.propose(reach.session, summary, "skill", data, name=skill.digest)
        return prompt(self._store.home, "skills", skills="\n".join(rows)) if rows else ""


def _local(ts: str) -> str:
    return datetime.fromisoformat(ts).astimezone().strftime("%A %Y-%m-%d %H:%M %Z")
