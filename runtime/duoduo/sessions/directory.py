"""The list of conversations, the latest first, each with a title and a preview.

The order is read from the disk once, in a thread, and then follows the door. Only the rows that
are asked for are read, so a listing costs the same however many conversations there are.
"""

import asyncio
import textwrap
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from duoduo.events import Event, Failed, Message, Notice, Reply
from duoduo.home import kind_of
from duoduo.memory.forgotten import Forgotten
from duoduo.memory.memory_pages import MemoryPages
from duoduo.refusal import Failure
from duoduo.sessions.work import streamed_and_cause
from duoduo.store.session_folder import ARCHIVED, IN_USE, SessionFolder
from duoduo.store.store import Store

TITLE_CHARS = 60
PREVIEW_CHARS = 160
_SPOKEN = (Message, Reply, Failed, Notice)
_LOOKED_AT = 200  # Events from either end, for words that can stand for a conversation.


class Listed(Struct):
    key: str
    title: str
    preview: str
    archived: bool
    ts: str = ""
    unread: int = 0
    folder: str = ""


class Describer:
    """Finds titles and previews, without what was undone or forgotten. Any thread may use it."""

    def __init__(self, forgotten: Forgotten, retracted: Collection[int]) -> None:
        self._forgotten = forgotten
        self._retracted = retracted

    def title(self, folder: SessionFolder) -> str:
        """Its alias, or else its first words. Empty if it has neither."""
        state = folder.state()
        if state and state.alias:
            return state.alias
        asked = self._first_words(folder.oldest_first(Message))
        return shortened(asked or self._first_words(folder.oldest_first(Notice)), TITLE_CHARS)

    def listed(self, key: str, folder: SessionFolder) -> Listed:
        latest = next(folder.newest_first(*_SPOKEN), None)
        state = folder.state()
        return Listed(
            key=key,
            title=self.title(folder) or key,
            preview=shortened(self._first_words(folder.newest_first(*_SPOKEN)), PREVIEW_CHARS),
            ts=latest.ts if latest else "",
            unread=0 if folder.is_archived else len(folder.waiting("outbox")),
            archived=folder.is_archived,
            folder=state.workspace if state else "",
        )

    def _first_words(self, events: Iterator[Event]) -> str:
        for event in islice(events, _LOOKED_AT):
            if event.seq not in self._retracted and _is_speech(event):
                words = _words_of(self._forgotten.from_event(event))
                if words.strip():
                    return words
        return ""


class Directory:
    def __init__(self, memory_pages: MemoryPages) -> None:
        self._memory_pages = memory_pages
        self._store = memory_pages.store
        self._latest: dict[str, int] = {}  # By key: the last event in which something was said.
        self._scanning = asyncio.Lock()
        self._is_scanned = False
        # By key: the title to search in, and the state of things that it was found under.
        self._titles: dict[str, tuple[tuple[int, int], str]] = {}
        self._store.door.listeners.append(self._on_event)

    def describer(self) -> Describer:
        return Describer(self._memory_pages.forgotten(), self._store.mailboxes.retracted())

    async def newest(self, count: int, *, archived: bool, kind: str = "") -> list[Listed]:
        describer = self.describer()
        folders = self._folders(await self._order(), kind)

        def read() -> list[Listed]:
            wanted = (pair for pair in folders if pair[1].is_archived == archived)
            return list(islice(_readable(describer, wanted), count))

        return await asyncio.to_thread(read)

    async def titled(self, query: str, count: int, kind: str = "") -> list[Listed]:
        """Those, archived or not, that have each of these words in their title or their key."""
        describer = self.describer()
        folders = self._folders(await self._order(), kind)
        words = query.casefold().split()

        def fits(key: str, title: str) -> bool:
            return all(word in f"{title} {key}".casefold() for word in words)

        def read() -> list[Listed]:
            likely = (pair for pair in folders if fits(pair[0], self._title(describer, *pair)))
            found = (row for row in _readable(describer, likely) if fits(row.key, row.title))
            return list(islice(found, count))

        return await asyncio.to_thread(read)

    def _on_event(self, event: Event) -> None:
        if isinstance(event.body, _SPOKEN) and _is_listed(self._store, event.session_key):
            self._latest[event.session_key] = event.seq

    async def _order(self) -> list[str]:
        async with self._scanning:
            if not self._is_scanned:
                found = await asyncio.to_thread(_scan, self._store)
                found.update(self._latest)
                self._latest = found
                self._is_scanned = True
        return sorted(self._latest, key=self._latest.__getitem__, reverse=True)

    def _folders(self, keys: list[str], kind: str) -> Iterator[tuple[str, SessionFolder]]:
        wanted = (key for key in keys if kind in ("", kind_of(key)))
        return ((key, SessionFolder.of(self._store, key)) for key in wanted)

    def _title(self, describer: Describer, key: str, folder: SessionFolder) -> str:
        stamp = (self._latest[key], folder.state_changed())
        known_under, title = self._titles.get(key, (None, ""))
        if known_under != stamp:
            with suppress(Failure):
                title = describer.title(folder)
            self._titles[key] = (stamp, title)
        return title


def _scan(store: Store) -> dict[str, int]:
    latest = {}
    for shelf in (ARCHIVED, IN_USE):
        for path in (store.home.var / shelf).glob("*"):
            with suppress(Failure, NotADirectoryError):  # `daemon status` names what is damaged.
                event = next(SessionFolder(store, path).newest_first(*_SPOKEN), None)
                if event and _is_listed(store, event.session_key):
                    latest[event.session_key] = event.seq
    return latest


def _is_listed(store: Store, key: str) -> bool:
    kind = store.kinds.of(key)
    return kind.has_reader and not kind.is_mailbox


def _readable(
    describer: Describer, folders: Iterator[tuple[str, SessionFolder]]
) -> Iterator[Listed]:
    for key, folder in folders:
        try:
            yield describer.listed(key, folder)
        except Failure as failure:
            yield Listed(key, key, failure.message, folder.is_archived)


def _is_speech(event: Event) -> bool:
    body = event.body
    return not isinstance(body, Message | Reply | Failed) or body.command in (None, "remember")


def _words_of(event: Event) -> str:
    match event.body:
        case Failed() as failure:
            streamed, cause = streamed_and_cause(failure)
            return streamed or cause
        case Message(text="", attachments=files) | Reply(text="", attachments=files):
            return ", ".join(each.name for each in files)
    return event.text


def shortened(text: str, width: int) -> str:
    """On one line, and cut between words where the script has spaces."""
    line = " ".join(text[: 20 * width].split())
    if len(line) <= width:
        return line
    return textwrap.wrap(line, width - 1)[0] + "…"
