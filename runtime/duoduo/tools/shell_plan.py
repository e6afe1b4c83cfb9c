"""A Shell call, with what it would meet in the turn's folders."""

from dataclasses import dataclass
from pathlib import Path

from duoduo.tool import Call
from duoduo.tools import git_access
from duoduo.tools.checkpoints import Unprotected
from duoduo.tools.key_files import Keys


@dataclass(frozen=True)
class Plan:
    call: Call
    folder: Path
    root: Path  # The turn's folder that it runs in.
    is_own: bool  # The root is the agent's own workspace.
    closed_keys: list[Keys]  # Those that are not open to this turn.
    unprotected: Unprotected | None

    @property
    def command(self) -> str:
        return str(self.call["command"])

    @property
    def writes(self) -> bool:
        return bool(self.call.get("write"))

    @property
    def is_online(self) -> bool:
        return bool(self.call.get("network"))

    @property
    def in_background(self) -> bool:
        return bool(self.call.get("background"))

    @property
    def names_own_python(self) -> bool:
        return "WORKSPACE_PYTHON" in self.command

    def may_install(self) -> bool:
        """Whether the lasting Python environment is writable, from whichever workspace."""
        return self.names_own_python and self.is_online and self.call.approved

    def may_commit(self) -> bool:
        return self.is_own or self.call.approved or git_access.only_adds_history(self.command)

    def wants_history(self) -> bool:
        """Whether it would fail on a read-only `.git` unless the owner approves it."""
        if not self.writes or self.may_commit() or not git_access.repositories(self.root):
            return False
        return git_access.may_write_history(self.command)

    def wanted_keys(self) -> list[Keys]:
        return [each for each in self.closed_keys if each.is_named_in(self.command)]

    def hidden(self) -> tuple[Path, ...]:
        opened = self.wanted_keys() if self.call.approved else []
        closed = [each for each in self.closed_keys if each not in opened]
        return tuple(path for each in closed for path in each.paths)

    def risk(self) -> Unprotected | None:
        """What the command may destroy for good, which the owner must be asked about."""
        found = self.unprotected
        if found and (not found.can_be_guarded or found.is_named_in(self.command)):
            return found
        return None

    def guarded(self) -> list[Path]:
        """What stays read-only because no checkpoint could bring it back."""
        return self.unprotected.paths if self.unprotected and not self.risk() else []
