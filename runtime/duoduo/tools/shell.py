"""The Shell tool. A command is read-only and offline unless the call says otherwise.

The sandbox is what guards. A command's words only decide whether to ask before it meets a guard.
"""

import functools
import os
import re
import shlex
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

from duoduo.refusal import Refusal
from duoduo.store import keys
from duoduo.store.store import Store
from duoduo.tool import Ask, Call, Outcome, Permissions, Tool, all_of, schema
from duoduo.tools import folders, running
from duoduo.tools.background import Background, Guards
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.key_files import KeyFiles, Keys
from duoduo.tools.masked_text import refuse_copied_mask
from duoduo.tools.running import Launch, Process
from duoduo.tools.shell_advice import with_advice
from duoduo.tools.shell_plan import Plan
from duoduo.tools.shell_setup import ENVIRONMENT, ShellSetup, Sockets
from duoduo.tools.workbenches import Workbenches

MAX_OUTPUT_BYTES = 20_000_000
MAX_COMMAND_CHARS = 30_000
START_SECONDS = 2  # A background command that fails at once says so in its own call.
_DESCRIPTION = (
    "Run a sandboxed command in the workspace or an added `folder`. It is offline and read-only "
    "(bar /tmp) unless you set `network` or `write`, which may ask the owner. "
    "Tests need neither; git commit needs `write`."
)
_USES_PYTHON = re.compile(r"\b(python|pip)")
_NO_SANDBOX = "There is no sandbox, so this command can do anything that you can."
_HISTORY = "This may change the repository's history, which /undo cannot bring back."
_LATER_CHANGES = "It goes on after this turn, and /undo cannot bring back what it changes then."


class Shell:
    def __init__(
        self,
        store: Store,
        checkpoints: Checkpoints,
        key_files: KeyFiles,
        benches: Workbenches,
        sockets: Sockets | None,
        permissions: Permissions,
    ) -> None:
        self._store = store
        self._checkpoints = checkpoints
        self._key_files = key_files
        self._benches = benches
        self._permissions = permissions
        self._setup = ShellSetup(store, benches, sockets, permissions)

    def tools(self) -> list[Tool]:
        """Nothing that a guest starts may outlast the call."""
        optional = {"write": "boolean", "network": "boolean", "folder": "string"}
        others = []
        if self._permissions.trusted:
            optional["background"] = "boolean"
            others.append(self._benches.tool(self._permissions))
        parameters = schema({"command": "string"}, optional)
        return [Tool("Shell", _DESCRIPTION, parameters, self._run, self._ask), *others]

    async def _plan(self, call: Call) -> Plan:
        self._check(call)
        permissions = self._permissions
        name = call.get("folder") or "."
        folder, root = folders.locate(name, permissions, self._store.home, write=True)
        if not folder.is_dir():
            raise Refusal("no_such_folder", f"{folder} is not a folder.")
        unprotected = None
        if call.get("write"):
            refuse_copied_mask(self._store, permissions.session, call["command"])
            unprotected = await self._checkpoints.unprotected(root)
        is_own = root == permissions.workspace and permissions.own_workspace
        closed_keys = await self._key_files.closed(permissions)
        return Plan(call, folder, root, is_own, closed_keys, unprotected)

    def _check(self, call: Call) -> None:
        if "\0" in call["command"] or len(call["command"]) > MAX_COMMAND_CHARS:
            cause = f"A command is text of up to {MAX_COMMAND_CHARS:,} characters."
            raise Refusal("bad_arguments", cause)
        if call.get("background") and not self._permissions.trusted:
            raise Refusal("owner_only", "Only the owner can have a command run in the background.")

    async def _ask(self, call: Call) -> Ask | None:
        plan = await self._plan(call)
        heading = _heading(plan)
        for_writing = None
        if plan.writes:
            for_writing = folders.ask_to_write(self._permissions, plan.root, "Shell", heading)
        for_network = Ask(heading, needs=("network",)) if plan.is_online else None
        warnings = self._warnings(plan)
        if plan.wants_history() and not self._reaches_owner(for_writing):
            warnings.append(Ask(_HISTORY))
        summary = "\n".join([heading, *(each.summary.strip() for each in warnings)])
        return all_of(summary, [for_writing, for_network, *warnings])

    def _reaches_owner(self, ask: Ask | None) -> bool:
        """Whether no standing permission answers this question in the owner's place."""
        if ask is None or self._permissions.granted:
            return False
        return ask.rule not in self._store.config.host()[keys.ALWAYS]

    def _warnings(self, plan: Plan) -> list[Ask]:
        """The reasons to ask that the command's own words and powers do not show."""
        warnings = []
        for wanted in plan.wanted_keys():
            warnings.append(self._key_files.ask_for(self._permissions, wanted, ""))
        risk = plan.risk()
        if risk:
            warnings.append(Ask(risk.in_words()))
        if self._writes_past_checkpoints(plan):
            warnings.append(Ask(_LATER_CHANGES))
        if not self._setup.program():
            warnings.append(Ask(_NO_SANDBOX))
        return [each for each in warnings if each]

    def _writes_past_checkpoints(self, plan: Plan) -> bool:
        if self._store.kinds.of(self._permissions.session).works_for_another:
            return False  # It ends with the routine's run.
        return plan.in_background and plan.writes and not plan.is_own

    async def _run(self, call: Call) -> Outcome:
        plan = await self._plan(call)
        if plan.risk() and not call.approved:
            raise Refusal("not_approved", "The folder has just grown too large to checkpoint.")
        if call.approved:
            for wanted in plan.wanted_keys():
                self._key_files.allowed(self._permissions, wanted)
        await self._benches.settled()
        if self._lacks_own_environment(plan):
            await self._make_own_environment()
        if plan.in_background:
            return with_advice(await self._start(plan), plan)
        async with AsyncExitStack() as stack:
            if plan.writes:
                await stack.enter_async_context(self._checkpoint(plan))
            launch = await stack.enter_async_context(self._setup.prepared(plan))
            return with_advice(await self._execute(launch), plan)

    def _checkpoint(self, plan: Plan) -> AbstractAsyncContextManager[None]:
        return self._checkpoints.around(self._permissions.session, plan.root, command=plan.command)

    def _lacks_own_environment(self, plan: Plan) -> bool:
        """The agent's own workspace gets its Python environment when it is first wanted."""
        workspace = self._store.home.workspace
        runs_python_there = plan.root == workspace and _USES_PYTHON.search(plan.command)
        if not plan.names_own_python and not runs_python_there:
            return False
        can_be_made = self._permissions.connected and self._setup.program() is not None
        return can_be_made and not os.path.lexists(workspace / ENVIRONMENT)

    async def _make_own_environment(self) -> None:
        workspace = self._store.home.workspace
        command = shlex.join([sys.executable, "-I", "-m", "venv", ENVIRONMENT])
        call = Call({"command": command, "write": True})
        making = Plan(call, workspace, workspace, is_own=True, closed_keys=[], unprotected=None)
        async with self._setup.prepared(making) as launch:
            await self._execute(launch)

    async def _execute(self, launch: Launch) -> Outcome:
        seconds = self._store.settings(self._permissions.session)[keys.SHELL_SECONDS]
        output = bytearray()
        async with running.started(launch) as process:
            try:
                async with self._store.clock.limit(seconds):
                    ending = await _collect(process, output)
            except TimeoutError:
                ending = (
                    f"[Timed out after {seconds} seconds; the command and its children were ended. "
                    "For a server or a long build, set background=true.]"
                )
        text = output.decode(errors="replace")
        return Outcome(f"{text}\n{ending}", error=True) if ending else Outcome(text)

    async def _start(self, plan: Plan) -> Outcome:
        bench = self._benches.of(self._permissions)
        bench.check_room()
        program = self._setup.program()
        if program and sys.platform == "linux" and not plan.is_online:
            await bench.open_loopback(program)
        launch = self._setup.prepared(plan)
        command = Background(plan.command, plan.root, launch, self._guards(plan))
        name = bench.add(command)
        await command.settle(START_SECONDS)
        status = f"Background command {name}: {command.state}."
        if command.task.done():
            return Outcome(f"{await command.read()}[{status}]")
        return Outcome(f"{await command.read()}[{status} {_who_reaches(plan)}]")

    def _guards(self, plan: Plan) -> Guards:
        known = _identities(plan.closed_keys)

        async def has_exposed_keys() -> bool:
            """A cover lies on one file, and not on whatever takes its name later."""
            return not _identities(await self._key_files.closed(self._permissions)) <= known

        if not plan.writes:
            return Guards(has_exposed_keys)
        checkpoint = functools.partial(self._checkpoint, plan)
        return Guards(has_exposed_keys, checkpoint, checkpoints_between_turns=plan.is_own)


def _heading(plan: Plan) -> str:
    powers = " and ".join(power for power in ("write", "network") if plan.call.get(power))
    access = f", with {powers} access" if powers else ""
    verb = "Keep running" if plan.in_background else "Run"
    return f"{verb} in {plan.folder}{access}:\n{plan.command}"


def _who_reaches(plan: Plan) -> str:
    if plan.is_online:
        return "Its ports are open to the owner, and to commands with network=true."
    if sys.platform != "linux":
        return "A server needs network=true here."
    return "Its ports are open to commands without `network`, and not to the owner's browser."


def _identities(closed: list[Keys]) -> set[tuple[Path, int]]:
    return {(path, path.lstat().st_ino) for each in closed for path in each.paths}


async def _collect(process: Process, output: bytearray) -> str:
    """Read all that a command prints. Returns how it ended, if that was not well."""
    async for chunk in running.chunks(process):
        output += chunk
        if len(output) > MAX_OUTPUT_BYTES:
            return "[Stopped: the output passed 20 MB.]"
    status = await process.wait()
    return f"[Exit status {status}]" if status else ""
