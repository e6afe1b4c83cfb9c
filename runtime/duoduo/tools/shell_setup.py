"""Setting a planned command up: what it sees, what it may write, and its environment."""

import asyncio
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec import structs

from duoduo.refusal import Refusal
from duoduo.store.store import Store
from duoduo.tool import Permissions
from duoduo.tools import folders, git_access, sandbox, toolchain
from duoduo.tools.running import Launch
from duoduo.tools.sandbox import Confinement
from duoduo.tools.shell_plan import Plan
from duoduo.tools.toolchain import Toolchain
from duoduo.tools.workbenches import Workbenches
from duoduo_base import atomic, network

Sockets = Callable[[Permissions], AbstractAsyncContextManager[Path]]
ENVIRONMENT = ".venv"


class ShellSetup:
    def __init__(
        self,
        store: Store,
        benches: Workbenches,
        sockets: Sockets | None,
        permissions: Permissions,
    ) -> None:
        self._store = store
        self._benches = benches
        self._sockets = sockets
        self._permissions = permissions
        self._own_programs = store.home.var / "cache" / "programs"

    def program(self) -> str | None:
        return sandbox.available(self._store.environment.process.get("PATH", os.defpath))

    @asynccontextmanager
    async def prepared(self, plan: Plan) -> AsyncIterator[Launch]:
        self._benches.of(self._permissions).prepare()
        self._write_own_program()
        tools = await asyncio.to_thread(self._toolchain, plan)
        git = git_access.access(plan.root, writes=plan.writes, may_commit=plan.may_commit())
        async with AsyncExitStack() as stack:
            stack.callback(git.remove_planted)
            variables = self._variables(plan, tools)
            socket = None
            if self._sockets:
                socket = await stack.enter_async_context(self._sockets(self._permissions))
                variables["ALADUO_SOCKET"] = str(socket)
            confinement = self._confinement(plan, tools, git, socket)
            if self._benches.is_being_written():
                confinement = _pinned(confinement, stack)
            descriptors = tuple(confinement.descriptors.values())
            yield Launch(self._words(plan, confinement), plan.folder, variables, descriptors)

    def _toolchain(self, plan: Plan) -> Toolchain:
        permissions = self._permissions
        if not permissions.connected:
            return Toolchain()
        roots = [permissions.workspace, *permissions.folders, self._store.home.workspace]
        return toolchain.of_owner(self._store.environment.process, plan.folder, roots)

    def _confinement(
        self, plan: Plan, tools: Toolchain, git: git_access.Access, socket: Path | None
    ) -> Confinement:
        permissions = self._permissions
        bench = self._benches.of(permissions)
        projects = [permissions.workspace, *permissions.folders, *git.readable]
        if plan.root != self._store.home.workspace:
            projects += self._own_environment()
        readable = [*permissions.readable, self._own_programs]
        readable += network.certificate_paths(self._network_variables(plan))
        writable = [plan.root, *git.writable] if plan.writes else []
        if plan.may_install():
            writable += self._own_environment()
        return Confinement(
            plan.folder,
            readable=tuple(readable),
            projects=tuple(projects),
            writable=tuple(writable),
            frozen=(*plan.guarded(), *git.frozen),
            hidden=(*plan.hidden(), *tools.hidden),
            toolchain=tools.shown,
            scratch=bench.scratch,
            network=plan.is_online,
            loopback=bench.loopback_pid,
            socket=socket,
        )

    def _words(self, plan: Plan, confinement: Confinement) -> list[str]:
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        # The home folder is made inside, as an earlier command may have left a link in its place.
        words = ["/bin/sh", "-c", 'mkdir -p "$HOME"; exec "$@"', "sh", shell, "-c", plan.command]
        program = self.program()
        if program:
            return sandbox.wrap(program, confinement, self._store.home, words)
        if not plan.call.approved:
            raise Refusal("no_sandbox", sandbox.install_hint())
        return words

    def _variables(self, plan: Plan, tools: Toolchain) -> dict[str, str]:
        temporary = self._temporary_folder()
        variables = {
            **tools.variables,
            **self._network_variables(plan),
            "PATH": self._search_path(plan, tools),
            "HOME": str(temporary / "home"),
            "TMPDIR": str(temporary),
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "PYTHONUNBUFFERED": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,  # Else one command could redirect a later commit.
            "UV_LINK_MODE": "copy",  # Its cache is on another mount.
        }
        for environment in self._own_environment():
            variables["WORKSPACE_PYTHON"] = str(environment / "bin" / "python")
        if not plan.writes:
            variables.update(_caches_in(temporary))
        return variables

    def _temporary_folder(self) -> Path:
        if sys.platform == "linux" and self.program():
            return Path("/tmp")
        return self._benches.of(self._permissions).scratch

    def _search_path(self, plan: Plan, tools: Toolchain) -> str:
        """The project's environment is active, as it would be in the owner's terminal."""
        places = dict.fromkeys([plan.folder, plan.root, *self._own_workspace(plan)])
        environments = [place / name / "bin" for place in places for name in (ENVIRONMENT, "venv")]
        first = [self._own_programs, *filter(os.path.isdir, environments)]
        last = plan.folder / "node_modules" / ".bin"
        return os.pathsep.join(map(str, [*first, *tools.search_path, last]))

    def _own_workspace(self, plan: Plan) -> list[Path]:
        return [self._store.home.workspace] if plan.is_own and self._own_environment() else []

    def _own_environment(self) -> list[Path]:
        """The lasting Python environment, which every private conversation may use."""
        path = self._store.home.workspace / ENVIRONMENT
        is_real = path.is_dir() and not path.is_symlink()
        return [path] if self._permissions.connected and is_real else []

    def _network_variables(self, plan: Plan) -> dict[str, str]:
        return self._store.environment.network() if plan.is_online else {}

    def _write_own_program(self) -> None:
        """`duoduo` alone is on the path, and not the Python that it runs on."""
        path = self._own_programs / "duoduo"
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -m duoduo "$@"\n'
        if not path.exists() or path.read_text() != script:
            atomic.write(path, script)
            path.chmod(0o700)


def _caches_in(temporary: Path) -> dict[str, str]:
    """Tests and linters then run without leave to write."""
    return {
        "PYTEST_ADDOPTS": "-p no:cacheprovider",
        "COVERAGE_FILE": str(temporary / "coverage"),
        "MYPY_CACHE_DIR": str(temporary / "mypy-cache"),
        "RUFF_CACHE_DIR": str(temporary / "ruff-cache"),
        "CARGO_TARGET_DIR": str(temporary / "cargo-target"),
        "UV_NO_SYNC": "1",
    }


def _pinned(confinement: Confinement, stack: AsyncExitStack) -> Confinement:
    """A background command could swap a checked path for a link before it is mounted."""
    descriptors = {}
    for path in {*confinement.writable, *confinement.frozen, *confinement.projects}:
        descriptors[path] = folders.descriptor_of(path)
        stack.callback(os.close, descriptors[path])
    return structs.replace(confinement, descriptors=descriptors)
