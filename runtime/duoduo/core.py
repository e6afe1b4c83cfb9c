"""The wiring: one home with everything that works on it. Features meet here and nowhere else."""

import os
from collections.abc import Callable, Mapping

from duoduo.backends.runtimes import Runtimes
from duoduo.clock import Clock
from duoduo.home import Home, kind_of
from duoduo.jobs.job_tool import JobTool
from duoduo.jobs.routines import Routines
from duoduo.jobs.scheduler import Scheduler
from duoduo.lifecycle.drift import Drift
from duoduo.lifecycle.refresh import Refresh
from duoduo.memory.memory import Memory
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import assistants
from duoduo.sessions.commands import Commands, recognised
from duoduo.sessions.conversations import Conversations
from duoduo.sessions.notify import Notifier
from duoduo.sessions.spending import Spending
from duoduo.sessions.stage import Stage
from duoduo.sessions.turn import Runner
from duoduo.store.door import Message
from duoduo.store.dropbox import Dropbox
from duoduo.store.events import Event
from duoduo.store.store import Store
from duoduo.subconscious import reflexes
from duoduo.subconscious.cadence import Subconscious
from duoduo.tools.approvals import Approvals
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.file_tools import FileTools
from duoduo.tools.kernel_changes import KernelChanges
from duoduo.tools.mcp_servers import McpServers
from duoduo.tools.shell import Shell, Sockets
from duoduo.tools.skills import Skills
from duoduo.tools.web import Web


class Core:
    """The caller holds the writer lock. Nothing runs by itself until the daemon calls `start`."""

    def __init__(self, home: Home, clock: Clock, process: Mapping[str, str] = os.environ) -> None:
        self.store = store = Store(home, clock, process)
        self.memory = Memory(store)
        self.runner = Runner(store, Runtimes(store), Approvals(store), Spending(store))
        self.approvals, self.spending = self.runner.approvals, self.runner.spending
        self.checkpoints = Checkpoints(store)
        self.kernel_changes = KernelChanges(store, self.approvals)
        self.drift = Drift(store)
        self.refresh = Refresh(store)
        self.skills = Skills(store)
        self.notifier = Notifier(store)
        self.web = Web(store)
        self.mcp = McpServers(store)
        self.dropbox = Dropbox(home.var / "inbox", store.door)
        self.subconscious = Subconscious(self.runner, self.memory, self.checkpoints)
        self.sockets: Sockets | None = None  # The daemon gives each shell a socket of its own.

        self.stage = Stage(self.memory, self.runner.runtimes, self.approvals, self.skills)
        self.conversations = Conversations(self.runner, self.stage)
        self.routines = Routines(store, self.notifier.assistants)
        self.scheduler = Scheduler(self.routines, self.conversations)
        self.stage.delegates["job"] = self.scheduler.runs.surroundings
        self.stage.providers += [
            lambda reach: FileTools(self.memory.book, self.checkpoints, reach).tools(),
            lambda reach: [Shell(store, self.checkpoints, self.sockets, reach).tool()],
            self.memory.tools,
            self.web.tools,
            self.notifier.tools,
            lambda reach: [JobTool(self.scheduler, self.approvals, reach).tool()],
            self.mcp.tools,
        ]
        self.approvals.actions |= {
            "restore": self.checkpoints.restore,
            "refresh": self.refresh.decide,
            "skill": self.skills.accept,
            "notify": self.notifier.deliver,
            "job": self.scheduler.apply,
        }
        self.conversations.command = Commands(self.conversations, self.memory, self.checkpoints).run
        self.conversations.on_message.append(lambda message: reflexes.remember(self.memory, message))

        # What the slow rescan calls, and what status asks for faults.
        self.sweeps: list[Callable[[], object]] = [
            store.journal.catch_up,
            self.approvals.settle,
            self.conversations.rescan,
            self.scheduler.poll,
            store.journal.checkpoint,
        ]
        self.monitors: list[Callable[[], list[str]]] = [
            store.config.problems,
            store.spine.problems,
            lambda: list(store.roster.damaged.values()),
            self.dropbox.problems,
            self.memory.problems,
            self.subconscious.problems,
            self.spending.problems,
            self.mcp.problems,
            self.routines.problems,
        ]
        self.reports: dict[str, Callable[[], object]] = {}  # Further sections of `daemon status`, by name.
        self.reports["settings_changed"] = lambda: sorted({each.area for each in self.drift.differences()})
        store.journal.catch_up()

    def start(self) -> None:
        self.drift.start()
        self.conversations.start()
        self.scheduler.start()

    def submit(self, message: Message) -> Event:
        if kind_of(message.session) == assistants.KIND:
            raise Refusal("bad_session", "That is an assistant's mailbox. Write to it with `duoduo session notify`.")
        return self.store.door.admit(recognised(message))

    def problems(self) -> list[str]:
        found = []
        for monitor in self.monitors:
            try:
                found += monitor()
            except Failure as failure:
                found.append(failure.message)
        return self.store.door.mask()(list(dict.fromkeys(found)))

    async def close(self) -> None:
        await self.scheduler.stop()
        await self.conversations.stop()
        await self.mcp.close()
        await self.runner.runtimes.close()
        self.store.close()
