"""A project's own secrets: `.env` and key files. No tool reads one before the owner allows it."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from duoduo.store import keys
from duoduo.store.store import Store
from duoduo.tool import Ask, Permissions
from duoduo.tools import git_access
from duoduo.tools.approvals import Approvals
from duoduo.tools.folder_survey import REBUILDABLE
from duoduo.tools.key_names import is_key_file, may_hold_keys

if TYPE_CHECKING:
    from duoduo.tools.key_history import History

NEED = "secrets"  # What a routine's `needs` must name.


class Keys(Struct, frozen=True):
    """What one yes of the owner's opens: a folder's key files, or Git history that holds some."""

    root: Path
    paths: tuple[Path, ...] = ()
    history_concern: str = ""

    @property
    def subject(self) -> str:
        return f"{'Git history' if self.history_concern else 'key files'} in {self.root}"

    def is_named_in(self, command: str) -> bool:
        names = ["git", ".git"] if self.history_concern else [path.name for path in self.paths]
        return any(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", command) for name in names)


class _Folder(NamedTuple):
    changed_ns: int
    candidates: list[Path]
    children: list[Path]
    repositories: list[Path]


class KeyFiles:
    def __init__(self, store: Store, approvals: Approvals) -> None:
        self._store = store
        self._approvals = approvals
        self._folders: dict[Path, dict[Path, _Folder]] = {}  # What each root held last time.
        self._histories: dict[Path, History] = {}
        self._searching = asyncio.Lock()

    def ask_for(self, permissions: Permissions, wanted: Keys, summary: str) -> Ask | None:
        """What reading them takes."""
        if self._is_open(permissions, wanted):
            return None
        warning = "This can show passwords or keys to the model."
        if wanted.history_concern:
            warning = f"The repository's history {wanted.history_concern}. {warning}"
        if permissions.connected:
            until = "until you remove that under `duoduo approvals always`"
            scope = f"Allowing this covers the {wanted.subject} from now on, {until}."
        else:
            scope = "Others can read this conversation."
        return Ask(f"{summary}\n{warning} {scope}", needs=(NEED,))

    def allowed(self, permissions: Permissions, wanted: Keys) -> None:
        """The owner has allowed it. Their word lasts only for private conversations."""
        if permissions.connected and not self._is_open(permissions, wanted):
            self._approvals.set_always([*self._rules(), _rule(wanted)])

    async def closed(self, permissions: Permissions) -> list[Keys]:
        """What this turn may not read unasked."""
        found = []
        for root in (permissions.workspace, *permissions.folders):
            if not self._is_open(permissions, Keys(root)):
                async with self._searching:
                    found += await asyncio.to_thread(self._find, root)
        return [each for each in found if each.paths and not self._is_open(permissions, each)]

    def _rules(self) -> list[str]:
        return self._store.config.host()[keys.ALWAYS]

    def _is_open(self, permissions: Permissions, wanted: Keys) -> bool:
        """Who may read the key files may read their history too, but not the other way round."""
        if not permissions.connected:
            return False
        rules = self._rules()
        return (
            NEED in permissions.granted
            or _rule(wanted) in rules
            or _rule(Keys(wanted.root)) in rules
        )

    def _find(self, root: Path) -> list[Keys]:
        listed = self._walk(root)
        candidates = (path for folder in listed for path in folder.candidates)
        files = sorted(_real_files(filter(is_key_file, candidates)))
        repositories = [git for folder in listed for git in folder.repositories]
        repositories += git_access.main_repository(root)
        return [Keys(root, tuple(files)), self._in_history(root, repositories)]

    def _walk(self, root: Path) -> list[_Folder]:
        """A folder is listed again only when it has changed."""
        earlier = self._folders.get(root, {})
        current = {}
        waiting = [root]
        while waiting:
            path = waiting.pop()
            with suppress(OSError):
                changed = path.stat().st_ctime_ns
                known = earlier.get(path)
                current[path] = (
                    known if known and known.changed_ns == changed else _list(path, changed)
                )
                waiting += current[path].children
        self._folders[root] = current
        return list(current.values())

    def _in_history(self, root: Path, repositories: list[Path]) -> Keys:
        concerns = {}
        for repository in sorted(repositories):
            for git in [repository, *_submodules(repository)]:
                concern = self._history(git).concern()
                if concern:
                    concerns[git] = concern
        return Keys(root, tuple(concerns), next(iter(concerns.values()), ""))

    def _history(self, git: Path) -> "History":
        from duoduo.tools.key_history import History  # libgit2 takes 10 MB.

        return self._histories.setdefault(git, History(git))


def _rule(wanted: Keys) -> str:
    return f"Read {wanted.subject}"


def _list(folder: Path, changed_ns: int) -> _Folder:
    listed = _Folder(changed_ns, [], [], [])
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if may_hold_keys(entry.name):
                    listed.candidates.append(Path(entry))
            elif entry.name.endswith(".git") and os.path.isdir(f"{entry.path}/objects"):
                listed.repositories.append(Path(entry))
            elif entry.name not in REBUILDABLE:
                listed.children.append(Path(entry))
    return listed


def _submodules(git: Path) -> Iterator[Path]:
    """Git keeps theirs under `modules`, by names that may have slashes."""
    for folder, children, files in os.walk(git / "modules"):
        if "HEAD" in files and "objects" in children:
            yield Path(folder)
            children[:] = [name for name in children if name == "modules"]


def _real_files(paths: Iterator[Path]) -> set[Path]:
    """For a link named like a key file, it is the target that holds the secrets."""
    reals = {Path(os.path.realpath(path)) for path in paths}
    return {real for real in reals if real.is_file()}
