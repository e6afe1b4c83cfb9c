"""Setting a turn up: its permissions, model, prompt and tools."""

import hashlib
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import accumulate

from duoduo.backends.backend import Model, Setup
from duoduo.backends.history import History
from duoduo.events import EVERYONE, AcceptSkill, Event, Line, Message
from duoduo.memory import budget, dates, pages, words
from duoduo.memory.memory import Memory
from duoduo.memory.reminders import Stored
from duoduo.refusal import Refusal
from duoduo.sessions.notes import Notes, local_time
from duoduo.sessions.owner import warn
from duoduo.sessions.permissions import PermissionRules, is_background, is_trusted
from duoduo.sessions.turn import Runner
from duoduo.store import files, keys
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.tool import Permissions, Tool
from duoduo.tools.skills import Skill, Skills, SkillState, in_prompt

MAX_COMPARED = 5  # How many of the messages that wait are compared with memory by meaning.
# The settings and permissions of a session that works for another, from its key and its trust.
Borrow = Callable[[str, bool], tuple[Settings, Permissions]]


class TurnBuilder:
    def __init__(
        self,
        memory: Memory,
        runner: Runner,
        skills: Skills,
        rules: PermissionRules,
        borrow: Borrow,
        tools: Callable[[Permissions], Awaitable[list[Tool]]],
    ) -> None:
        self._store = runner.store
        self._runner = runner
        self.memory_pages = memory.memory_pages
        self._reminders = memory.reminders
        self._skills = skills
        self._borrow = borrow
        self.rules = rules
        self.tools = tools

    async def prepare(self, history: History, first: Event[Message]) -> Setup:
        key = first.session_key
        if self._store.kinds.of(key).works_for_another:
            settings, permissions = self._borrow(key, is_trusted(first))
        else:
            settings, permissions = self.rules.for_session(key, is_trusted(first))
        for warning in settings.warnings:
            warn(self._store, key, warning)
        runtime = settings[keys.RUNTIME]
        _check_runtime(history, runtime)
        model = await self._runner.runtimes[runtime].prepare(settings)
        history.hosted = not model.local
        permissions = replace(permissions, hosted=history.hosted)
        tools = await self.tools(permissions) if model.capable else []
        board = self.board(permissions)
        memory_seq = self.memory_pages.ledger.seq
        history.new_rows = self._new_rows(history, board) if model.capable else {}
        began = self._began(history, first)
        system = self.system(settings, permissions, model, began, board, history.new_rows)
        await self._compare_by_meaning(permissions)
        background = is_background(first)
        return Setup(settings, permissions, model, system, tools, background, board, memory_seq)

    def system(
        self,
        settings: Settings,
        permissions: Permissions,
        model: Model,
        began: str,
        board: list[Line],
        new_rows: Container[str] = (),
    ) -> str:
        """Identity, board, kind, instance. A model with no tools is spared what only they use."""
        home = self._store.home
        parts = [files.read(home.kernel / "CLAUDE.md").strip()]
        known = [line for line in board if _digest(line) not in new_rows]
        if known:
            parts.append(prompt(home, "board", lines=dates.listed(known)))
        if model.capable:
            parts.append(self._links(board))
        parts += settings.prompts()
        if model.capable:
            added = ", ".join(map(str, permissions.folders)) or "none"
            workspace = permissions.workspace
            when = local_time(began)
            parts.append(prompt(home, "tools", workspace=workspace, folders=added, began=when))
            parts.append(self._skill_list(permissions))
        if EVERYONE not in permissions.audiences:
            parts.append(prompt(home, "shared"))
        mask = self._store.door.mask()
        return mask("\n\n".join(filter(None, parts)))

    def notes(self, setup: Setup, history: History, messages: Sequence[Event[Message]]) -> Notes:
        notes = Notes()
        if setup.model.capable:
            notes.add_time(history, self._store.clock.now())
        permissions = setup.permissions
        notes.add_news(self._store, permissions.session, self.memory_pages.forgotten())
        notes.add_saved(self._store, messages)
        shown = {name for each in history.inputs() for name in each.body.recalls}
        is_unchanged = setup.memory_seq == self.memory_pages.ledger.seq
        board = setup.board if is_unchanged else self.board(permissions)
        digests = tuple(map(_digest, board))
        if history.boards()[-1:] != [digests]:
            notes.board = digests
        lines = self._reminders.choose(messages, board, self._stored(permissions), shown)
        notes.add_memory(self._store.home, lines)
        return notes

    def _began(self, history: History, first: Event[Message]) -> str:
        """When the conversation began, leaving out times at which the clock was ahead."""
        now = self._store.clock.now()
        times = [history.began, *(shown.ts for shown in history.inputs()), first.ts]
        past = (ts for ts in times if ts and datetime.fromisoformat(ts) <= now)
        return next(past, now.isoformat())

    def _new_rows(self, history: History, board: list[Line]) -> dict[str, str]:
        """Lines that joined the board since the history began stay out of the system prompt.

        That keeps the prompt's cached prefix. A line that is removed or reworded leaves at once,
        at the price of the cache, because the model must not go on following it.
        """
        boards = history.boards()
        if not boards:
            return {}
        mask = self._store.door.mask()
        added = [line for line in board if _digest(line) not in boards[0]]
        return {_digest(line): mask(dates.listed([line])) for line in added}

    async def _compare_by_meaning(self, permissions: Permissions) -> None:
        stored = self._stored(permissions)
        if stored.lines:
            for message in self._store.mailboxes.inbox(permissions.session)[:MAX_COMPARED]:
                await self._reminders.compare(message, stored)

    def _stored(self, permissions: Permissions) -> Stored:
        boards = pages.boards_in(permissions.workspace, self._store.home)
        return self._reminders.stored(permissions.audiences, boards)

    def board(self, permissions: Permissions) -> list[Line]:
        """The board, and then the pages of the projects that the workspace lies in."""
        lines = []
        for page in pages.boards_in(permissions.workspace, self._store.home):
            for audience in permissions.audiences:
                if audience != EVERYONE:
                    lines += self._within_budget(audience, page, permissions.session)
        return lines

    def _within_budget(self, audience: str, page: str, session: str) -> list[Line]:
        """A board overfilled by hand is shelved at the next tick. It must not fill the window."""
        board = self._read_board(audience, page, session)
        if not board:
            return []
        room = 2 * budget.limits(self.memory_pages, audience)[keys.BOARD_TOKENS]
        sizes = accumulate(words.tokens(line.text) for line in board)
        return [line for line, size in zip(board, sizes, strict=True) if size <= room]

    def _read_board(self, audience: str, page: str, session: str) -> list[Line]:
        try:
            return self.memory_pages.board(audience, page)
        except Refusal as refusal:
            warn(self._store, session, f"{refusal.message} The board's last readable lines apply.")
            return self.memory_pages.lines(audience, page)

    def _links(self, board: list[Line]) -> str:
        """Where the pages are that the board links to."""
        audiences = sorted({line.audience for line in board if pages.links(line.text)})
        if not audiences:
            return ""
        places = " or ".join(str(self.memory_pages.folder(each)) for each in audiences)
        return prompt(self._store.home, "links", folder=places)

    def _skill_list(self, permissions: Permissions) -> str:
        loaded = []
        for skill in self._skills.find(permissions.workspace, private=permissions.connected):
            match skill.state:
                case SkillState.LOADED:
                    loaded.append(skill)
                case SkillState.BROKEN:
                    text = f"A skill is left out. {skill.description}"
                    warn(self._store, permissions.session, text)
                case SkillState.WAITING:
                    self._offer(skill, permissions)
        return in_prompt(self._store.home, loaded)

    def _offer(self, skill: Skill, permissions: Permissions) -> None:
        if permissions.connected and self._store.sessions.get(permissions.session):
            kind = "instructions" if skill.is_guide else "skill"
            question = f"Load the workspace {kind} {skill.name} from {skill.path}:"
            self._runner.approvals.propose(
                permissions.session,
                f"{question}\n{skill.description}",
                AcceptSkill(str(skill.path), skill.digest),
                name=skill.digest,
            )


def _check_runtime(history: History, runtime: str) -> None:
    if history.runtime not in ("", runtime):
        raise Refusal(
            "runtime_mismatch",
            f"This conversation was made by {history.runtime} and is now set to {runtime}. "
            f"Send /clear to start afresh on {runtime}, or set the runtime back.",
        )


def _digest(line: Line) -> str:
    return hashlib.sha256(f"{line.standing} {line.text}".encode(errors="replace")).hexdigest()[:8]
