"""Erasing every copy of some words: in the spine, memory, files, checkpoints and Git's history."""

import asyncio
import mmap
import os
import shutil
import stat
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from duoduo.events import Event, Redacted, WorkspaceChanged
from duoduo.memory import rulings
from duoduo.memory.memory import Memory
from duoduo.pacing import give_way
from duoduo.refusal import Refusal
from duoduo.sessions import edits
from duoduo.sessions.conversations import Conversations
from duoduo.store import header_cache
from duoduo.store.git_rewrite import GitRewrite
from duoduo.store.redaction import Redaction, files_of
from duoduo.store.unwanted_words import MIN_CHARS, UnwantedWords
from duoduo.tools.checkpoints import Checkpoints, path_of
from duoduo.wording import plural
from duoduo_base import atomic

MAX_EDITED_BYTES = 100_000_000
# Where Claude Code logs its calls to duoduo's tools, under the user's own folder.
_VENDOR_LOGS = (
    ".cache/claude-cli-nodejs/*/mcp-logs-duoduo",
    "Library/Caches/claude-cli-nodejs/*/mcp-logs-duoduo",
)


@dataclass
class Found:
    """Where the words are."""

    events: list[Event]
    files: list[Path]  # Text is starred out. A binary of duoduo's own is deleted.
    checkpoints: list[str]
    git_objects: int
    left: list[Path]  # The owner's files, which are not changed.

    def add(self, more: "Found") -> None:
        self.events = list({event.id: event for event in self.events + more.events}.values())
        self.files = list(dict.fromkeys(self.files + more.files))
        self.checkpoints += more.checkpoints
        self.git_objects += more.git_objects
        self.left = list(dict.fromkeys(self.left + more.left))

    def rows(self) -> list[str]:
        counts = Counter(event.session_key for event in self.events)
        rows = [f"{plural(counts[key], 'event')} in {key}" for key in sorted(counts)]
        rows += map(str, self.files)
        if self.checkpoints:
            rows.append(plural(len(self.checkpoints), "undo checkpoint"))
        if self.git_objects:
            rows.append("the kernel's Git history, whose commits get new ids")
        return rows


class Erasure:
    """`tending` is the lock that a partition holds while it runs."""

    def __init__(
        self,
        memory: Memory,
        conversations: Conversations,
        checkpoints: Checkpoints,
        tending: asyncio.Lock,
    ) -> None:
        self._tending = tending
        self._memory = memory
        self._store = memory.store
        self._home = memory.store.home
        self._conversations = conversations
        self._copies = checkpoints.copies
        self._lists = checkpoints.lists

    async def preview(self, text: str) -> Found:
        redaction = self._of_text(text)
        found = await self._find(redaction)
        found.events = await asyncio.to_thread(redaction.affected)
        found.left += await asyncio.to_thread(self._in_projects, found.events, _InFiles(redaction))
        return found

    async def erase_text(self, text: str) -> Found:
        redaction = self._of_text(text)
        async with self._at_rest(await asyncio.to_thread(redaction.affected)):
            with self._memory.run("owner") as writer:
                rulings.drop_lines_with(writer, text)
            return await self._erase(redaction)

    async def erase_event(self, event: Event, text: str) -> Found:
        """An edited message goes in all its wordings."""
        found = Found([], [], [], 0, [])
        for wording in await asyncio.to_thread(edits.wordings, self._store.mailboxes, event):
            found.add(await self._erase_one(wording, text))
        return found

    async def _erase_one(self, event: Event, text: str) -> Found:
        async with self._at_rest([event]):
            with self._memory.run("owner") as writer:
                wordings = rulings.purge(writer, event)
            redaction = await asyncio.to_thread(
                Redaction.of_event, self._store, event, wordings, text
            )
            record = Redacted(event.id, retracts=(event.seq,), drops=())
            self._store.door.record(event.session_key, record, origin="owner")
            for stored in files_of(event):
                folder = (self._store.door.files(event.session_key) / stored.file).parent
                shutil.rmtree(folder, ignore_errors=True)
            return await self._erase(redaction)

    def _of_text(self, text: str) -> Redaction:
        if len(text) < MIN_CHARS:
            raise Refusal("bad_value", f"Give a text of at least {MIN_CHARS} characters.")
        return Redaction(self._store, UnwantedWords([text]))

    @asynccontextmanager
    async def _at_rest(self, events: list[Event]) -> AsyncIterator[None]:
        """Whatever has the words before it must not run meanwhile, since it could repeat them."""
        async with self._tending:
            self._store.git.require_ready()
            keys = {event.session_key for event in events}
            for key in keys & self._conversations.working.keys():
                advice = "Wait for it, or /cancel it, and try again."
                raise Refusal("session_busy", f"{key} is in a turn. {advice}")
            with self._conversations.held(keys):
                async with self._memory.recall.discarded():
                    yield

    async def _erase(self, redaction: Redaction) -> Found:
        """The spine goes last: while it holds the words, a run that was cut can be repeated."""
        found = await self._find(redaction)
        words = _InFiles(redaction)
        for path in found.files:
            with suppress(FileNotFoundError):
                _erase_in(path, words)
            await give_way()
        header_cache.discard(self._home)
        for digest in found.checkpoints:
            self._copies.discard(digest)
        if found.git_objects:
            await self._store.git.rewrite(lambda: self._rewrite(words).run())
        found.events = await redaction.apply()
        self._conversations.histories.clear()
        self._conversations.runner.approvals.read_afresh()
        await self._memory.memory_pages.load(afresh=True)
        found.left += await asyncio.to_thread(self._in_projects, found.events, words)
        return found

    async def _find(self, redaction: Redaction) -> Found:
        """Everywhere but on the spine."""
        words = _InFiles(redaction)
        async with self._store.git.objects_held():
            git_objects = await asyncio.to_thread(lambda: self._rewrite(words).affected())
        found = Found([], [], [], git_objects, [])
        await asyncio.to_thread(self._find_files, redaction, words, found)
        return found

    def _rewrite(self, words: "_InFiles") -> GitRewrite:
        return GitRewrite(self._home.kernel, words.star_out)

    def _find_files(self, redaction: Redaction, words: "_InFiles", found: Found) -> None:
        for path in filter(words.are_in, self._own_files()):
            is_too_large = path.stat().st_size > MAX_EDITED_BYTES
            (found.left if is_too_large else found.files).append(path)
        # Only a preview and the owner's yes allow a change to their own files.
        for path in filter(words.are_in, _files_under(self._home.workspace)):
            may_change = redaction.target is None and _is_text(path)
            (found.files if may_change else found.left).append(path)
        for digest in self._copies.digests():
            content = self._copies.read(digest) or b""
            if words.star_out(content) != content:
                found.checkpoints.append(digest)

    def _in_projects(self, events: list[Event], words: "_InFiles") -> list[Path]:
        """The files outside the home that these conversations changed, and that hold the words."""
        changed: set[str] = set()
        for session in {event.session_key for event in events}:
            for record in self._store.mailboxes.newest_first(session, WorkspaceChanged):
                changed.update(self._lists.of(record.body).changes)
        paths = (Path(path_of(key)) for key in sorted(changed))
        outside = (path for path in paths if not path.is_relative_to(self._home.workspace))
        return [path for path in outside if path.is_file() and words.are_in(path)]

    def _own_files(self) -> Iterator[Path]:
        home = self._home
        handled = (self._store.spine.folder, self._copies.folder, home.kernel / ".git" / "objects")
        folders = [home.kernel, home.var]
        user = Path(self._store.environment.process.get("HOME") or home.root)
        for pattern in _VENDOR_LOGS:
            folders += user.glob(pattern)
        for folder in folders:
            yield from _files_under(folder, *handled, home.var / "cache")
        yield from self._store.spine.folder.glob("*.torn")


class _InFiles:
    """In a file, an ordinary phrase is erased only where it stands alone."""

    def __init__(self, redaction: Redaction) -> None:
        self._anywhere = redaction.everywhere
        self._alone = UnwantedWords(redaction.ordinary, only_whole=True)

    def star_out(self, content: bytes) -> bytes:
        return self._alone.star_out_bytes(self._anywhere.star_out_bytes(content))

    def are_in(self, path: Path) -> bool:
        with (
            suppress(OSError, ValueError),  # An empty file has no map.
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            if self._anywhere.may_be_in(content):
                return True
            if self._alone.may_be_in(content) and len(content) <= MAX_EDITED_BYTES:
                return self.star_out(content[:]) != content[:]
        return False


def _files_under(folder: Path, *skipped: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if Path(parent, name) not in skipped]
        for path in (Path(parent, name) for name in sorted(names)):
            with suppress(FileNotFoundError):
                if stat.S_ISREG(path.lstat().st_mode):
                    yield path


def _is_text(path: Path) -> bool:
    return path.stat().st_size <= MAX_EDITED_BYTES and b"\0" not in path.read_bytes()


def _erase_in(path: Path, words: _InFiles) -> None:
    if path.suffix in (".log", ".err"):  # A running program keeps writing to this very file.
        path.write_bytes(words.star_out(path.read_bytes()))
    elif _is_text(path):
        atomic.write(path, words.star_out(path.read_bytes()))
    else:
        atomic.remove(path)
