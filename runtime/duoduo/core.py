"""The wiring: one home with everything that works on it. Features meet here and nowhere else."""

import asyncio
import functools
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import structs

from duoduo.accounts import Accounts
from duoduo.assistants import MAILBOX
from duoduo.assistants.service import Assistants
from duoduo.backends.runtimes import Runtimes
from duoduo.clock import Clock
from duoduo.events import (
    AcceptSkill,
    Action,
    AdoptDefault,
    ChangeJob,
    ChangeKernel,
    ConfirmCandidates,
    Event,
    ForgetFact,
    Json,
    Message,
    RestoreFiles,
    SendNotification,
)
from duoduo.home import Home
from duoduo.jobs.job_commands import JobCommands
from duoduo.jobs.job_permissions import JobPermissions
from duoduo.jobs.routines import Routines
from duoduo.jobs.scheduler import Scheduler
from duoduo.lifecycle.drift import Drift
from duoduo.lifecycle.refresh import Refresh
from duoduo.memory.memory import Memory
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import owner
from duoduo.sessions.commands import Commands, recognised
from duoduo.sessions.conversations import Conversations
from duoduo.sessions.directory import Directory
from duoduo.sessions.notify import Notifier
from duoduo.sessions.permissions import PermissionRules
from duoduo.sessions.remembering import Remembering
from duoduo.sessions.spending import Spending
from duoduo.sessions.turn import Runner
from duoduo.sessions.turn_builder import TurnBuilder
from duoduo.store import keys, sign_in
from duoduo.store.door import Incoming
from duoduo.store.file_inbox import FileInbox
from duoduo.store.store import Store
from duoduo.subconscious.cadence import Subconscious
from duoduo.tool import Permissions, Tool
from duoduo.tools import file_undo
from duoduo.tools.approvals import Approvals
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.kernel_changes import KernelChanges
from duoduo.tools.key_files import KeyFiles
from duoduo.tools.mcp_servers import McpServers
from duoduo.tools.skills import Skills
from duoduo.tools.web import Web
from duoduo.tools.workbenches import Workbenches

if TYPE_CHECKING:
    from duoduo.computer.service import Computer
    from duoduo.tools.fetch import Fetcher


class Serving(Protocol):
    """What only a running daemon adds."""

    def session_socket(self, permissions: Permissions) -> AbstractAsyncContextManager[Path]: ...

    def problems(self) -> list[str]: ...

    def status(self) -> Json:
        """Its own sections of `daemon status`."""


def public_fetcher() -> "Fetcher":
    from duoduo.tools.fetch import Fetcher

    return Fetcher()


class Core:
    """The caller holds the writer lock. Nothing runs by itself until the daemon calls `start`."""

    def __init__(
        self,
        home: Home,
        clock: Clock,
        process: Mapping[str, str] = os.environ,
        daemon: Serving | None = None,
        fetcher: Callable[[], "Fetcher"] = public_fetcher,
    ) -> None:
        store = Store(home, clock, process, kinds=[MAILBOX])
        self.store = store
        self.daemon = daemon
        self.memory = Memory(store)
        self.approvals = Approvals(store, self._carry_out)
        self.spending = Spending(store)
        self.runner = Runner(store, Runtimes(store), self.approvals, self.spending)
        self.checkpoints = Checkpoints(store)
        self.key_files = KeyFiles(store, self.approvals)
        self.benches = Workbenches(store)
        self.kernel_changes = KernelChanges(store, self.approvals)
        self.drift = Drift(store)
        self.refresh = Refresh(store)
        self.skills = Skills(store)
        self.assistants = Assistants(self.memory, fetcher)
        self.notifier = Notifier(store, self.assistants.mail)
        self.web = Web(store, fetcher)
        self.mcp = McpServers(store)
        self.accounts = Accounts(store)
        self.file_inbox = FileInbox(home.var / "inbox", store.door)
        self.routines = Routines(store, self.assistants.mail)
        self._computer: Computer | None = None

        memory_pages = self.memory.memory_pages
        self.directory = Directory(memory_pages)
        rules = PermissionRules(memory_pages, self.skills)
        borrow = JobPermissions(self.routines, rules).borrow
        self._remembering = Remembering(self.memory, self.approvals, rules)
        self.subconscious = Subconscious(self.runner, self.memory, self._remembering)
        self.builder = TurnBuilder(
            self.memory, self.runner, self.skills, rules, borrow, self._tools
        )
        remember = self._remembering.on_message
        self.conversations = Conversations(self.runner, self.builder, self._run_command, remember)
        self.scheduler = Scheduler(
            self.routines, self.conversations, self.notifier.subscribers, self.accounts
        )
        for_jobs = JobCommands(self.scheduler).handlers()
        self._commands = Commands(
            self.conversations, self.memory, self._remembering, self.checkpoints, for_jobs
        )
        store.projections.catch_up()

    def start(self) -> None:
        self.drift.start()
        self.conversations.start()
        self.scheduler.start()

    def computer(self) -> "Computer":
        """Its code is loaded at the first use."""
        from duoduo.computer.service import Computer

        if self._computer is None:
            self._computer = Computer(self.store, self._page_address)
        return self._computer

    async def warm_up(self) -> None:
        """Read in threads what an old home has much of, before anything needs it in a hurry."""
        await self.memory.load()
        keys = [session.key for session in self.store.sessions.all()]
        await asyncio.to_thread(lambda: [owner.last_wrote(self.store, key) for key in keys])

    def submit(self, incoming: Incoming) -> Event:
        """Take a message for a conversation."""
        if self.store.kinds.of(incoming.session).is_mailbox:
            raise Refusal(
                "bad_session",
                "That is an assistant's mailbox. Write to it with `duoduo session notify`.",
            )
        if isinstance(incoming.body, Message):
            incoming = structs.replace(incoming, body=recognised(incoming.body, incoming.origin))
        return self.store.door.admit(incoming)

    def sweeps(self) -> list[Callable[[], object]]:
        """What the slow rescan calls, to finish whatever a crash or a lost hint left undone."""
        return [
            self.store.projections.catch_up,
            self.approvals.finish_due,
            self.memory.apply_waiting,
            self.conversations.stop_narrowed,
            self.conversations.rescan,
            self.scheduler.poll,
            self.benches.remove_unused,
            self.store.projections.checkpoint,
        ]

    async def problems(self) -> list[str]:
        store = self.store
        await store.sessions.recheck()
        monitors: list[Callable[[], list[str]]] = [
            store.config.problems,
            store.spine.problems,
            store.git.problems,
            store.sessions.problems,
            store.projections.checkpoint_file.problems,
            functools.partial(sign_in.problems, store.home),
            self.file_inbox.problems,
            self.memory.problems,
            self.subconscious.problems,
            self.spending.problems,
            self.mcp.problems,
            self.accounts.problems,
            self.routines.problems,
            self.skills.accepted.problems,
            self.assistants.connections.problems,
            self.drift.problems,
        ]
        if self.daemon:
            monitors.append(self.daemon.problems)
        found = []
        for monitor in monitors:
            try:
                found += monitor()
            except Failure as failure:
                found.append(failure.message)
        mask = store.door.mask()
        return mask(list(dict.fromkeys(found)))

    async def close(self) -> None:
        await self.scheduler.stop()
        await self.conversations.stop()
        await self.approvals.close()
        if self._computer:
            await self._computer.close()
        await self.benches.close()
        await self.memory.close()
        await self.mcp.close()
        await self.accounts.close()
        await self.runner.runtimes.close()
        self.store.close()

    async def _tools(self, permissions: Permissions) -> list[Tool]:
        from duoduo.jobs.job_tool import JobTool
        from duoduo.tools.file_tools import FileTools
        from duoduo.tools.shell import Shell

        sockets = self.daemon.session_socket if self.daemon else None
        memory_pages = self.memory.memory_pages
        return [
            *FileTools(memory_pages, self.checkpoints, self.key_files, permissions).tools(),
            *Shell(
                self.store, self.checkpoints, self.key_files, self.benches, sockets, permissions
            ).tools(),
            *self.memory.tools(permissions),
            *self._remembering.tools(permissions),
            *self.web.tools(permissions),
            *self.notifier.tools(permissions),
            JobTool(self.scheduler, self.approvals, permissions).tool(),
            *self.accounts.tools(permissions),
            *self._computer_tools(permissions),
            *await self.mcp.tools(permissions),
        ]

    def _computer_tools(self, permissions: Permissions) -> list[Tool]:
        if not self.store.config.host()[keys.COMPUTER]:
            return []
        from duoduo.computer.computer_tools import ComputerTools

        computer = self.computer()
        return ComputerTools(computer, self.store, self.web, self.checkpoints, permissions).tools()

    def _page_address(self) -> str | None:
        return self.daemon.status()["page"]["address"] if self.daemon else None

    async def _run_command(self, message: Event[Message]) -> str:
        return await self._commands.run(message)

    async def _carry_out(self, action: Action) -> str:
        match action:
            case RestoreFiles():
                return await asyncio.to_thread(file_undo.restore, self.checkpoints, action)
            case AdoptDefault():
                return self.refresh.decide(action)
            case AcceptSkill():
                return self.skills.accept(action)
            case SendNotification():
                return self.notifier.deliver(action)
            case ChangeJob():
                return self.scheduler.apply(action)
            case ConfirmCandidates() | ForgetFact():
                return self._remembering.carry_out(action)
            case ChangeKernel():
                return self.kernel_changes.apply(action)
