"""Read, Write, Edit and Attach."""

import asyncio
import difflib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from duoduo.events import EVERYONE, Facts
from duoduo.home import Home
from duoduo.memory.activation import page_key
from duoduo.memory.memory_pages import MemoryPages
from duoduo.model_message import Image
from duoduo.refusal import Refusal
from duoduo.store import attachments
from duoduo.tool import Ask, Call, Outcome, Permissions, Tool, all_of, schema
from duoduo.tools import folders, text_file
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.key_files import KeyFiles, Keys
from duoduo.tools.key_names import is_key_file
from duoduo.tools.masked_text import refuse_copied_mask
from duoduo.tools.text_file import TextFile

if TYPE_CHECKING:
    from duoduo.documents.document import Document

MAX_FILE_BYTES = 20_000_000  # Of one that is changed.
PAGE_CHARS = 14_000


class _Change(NamedTuple):
    old: TextFile
    new: TextFile

    def shown(self) -> str:
        return diff(self.old.text, self.new.text, str(self.new.path))


class Reader:
    """Without `key_files`, as for a partition, the turn has no project."""

    def __init__(
        self, memory_pages: MemoryPages, permissions: Permissions, key_files: KeyFiles | None = None
    ) -> None:
        self._memory_pages = memory_pages
        self._store = memory_pages.store
        self._permissions = permissions
        self._key_files = key_files

    def tool(self) -> Tool:
        tends_memory = self._store.kinds.of(self._permissions.session).tends_memory
        base = "the memory folder" if tends_memory else "the workspace"
        description = (
            f"Read text, a PDF, an Office file or a picture. Paths are relative to {base}; "
            "`offset` is in characters, `pages` like 3-7."
        )
        optional = {"offset": "integer", "pages": "string", "password": "string"}
        parameters = schema({"path": "string"}, optional)
        return Tool("Read", description, parameters, self._read, self._ask)

    def ask_about_keys(self, call: Call, verb: str) -> Ask | None:
        real, root = folders.locate(call["path"], self._permissions, self._store.home)
        if self._key_files and self._holds_keys(call, real, root):
            return self._key_files.ask_for(self._permissions, Keys(root), f"{verb} {real}")
        return None

    def locate(self, call: Call) -> Path:
        """The file of a call that is about to run. An approval of it is noted."""
        real, root = folders.locate(call["path"], self._permissions, self._store.home)
        if self._key_files and call.approved and self._holds_keys(call, real, root):
            self._key_files.allowed(self._permissions, Keys(root))
        return real

    def _holds_keys(self, call: Call, real: Path, root: Path) -> bool:
        """What the owner attached to a message is not among a project's key files."""
        in_project = root in (self._permissions.workspace, *self._permissions.folders)
        as_named = real.with_name(Path(call["path"]).name or real.name)
        return in_project and real.is_file() and (is_key_file(real) or is_key_file(as_named))

    async def _ask(self, call: Call) -> Ask | None:
        return self.ask_about_keys(call, "Read")

    async def _read(self, call: Call) -> Outcome:
        real = self.locate(call)
        document = await _document(real, call, self._store.home)
        offset = max(0, int(call.get("offset", 0)))
        mask = self._store.door.mask()
        part = _page(mask(document.text), offset)
        images = _images_in(part, document, offset)
        return structs.replace(self._outcome(real, part), images=images)

    def _outcome(self, real: Path, page: str) -> Outcome:
        """duoduo's own files teach it nothing, and reading a page of memory counts as its use."""
        for audience in set(self._permissions.audiences) - {EVERYONE}:
            folder = self._memory_pages.folder(audience)
            if real.is_relative_to(folder):
                read = page_key(audience, str(real.relative_to(folder)))
                return Outcome(page, origin="internal", facts=Facts(reads=(read,)))
        if real.is_relative_to(self._store.home.kernel):
            return Outcome(page, origin="internal", facts=Facts(sender=real.name))
        return Outcome(page, facts=Facts(sender=real.name))


class FileTools:
    def __init__(
        self,
        memory_pages: MemoryPages,
        checkpoints: Checkpoints,
        key_files: KeyFiles,
        permissions: Permissions,
    ) -> None:
        self._store = memory_pages.store
        self._checkpoints = checkpoints
        self._permissions = permissions
        self._reader = Reader(memory_pages, permissions, key_files)

    def tools(self) -> list[Tool]:
        write = schema({"path": "string", "content": "string"})
        edit = schema({"path": "string", "old": "string", "new": "string"})
        edit_help = "Replace the one occurrence of `old` in a file with `new`."
        attach_help = "Send a file to the user with your reply."
        return [
            self._reader.tool(),
            Tool("Write", "Create or replace a text file.", write, self._write, self._ask_to_write),
            Tool("Edit", edit_help, edit, self._write, self._ask_to_write),
            Tool(
                "Attach", attach_help, schema({"path": "string"}), self._attach, self._ask_to_attach
            ),
        ]

    async def _ask_to_write(self, call: Call) -> Ask | None:
        tool = "Edit" if "old" in call.arguments else "Write"
        real, root = self._target(call)
        for_keys = self._reader.ask_about_keys(call, tool)
        if for_keys:
            summary = f"{for_keys.summary}\n{_as_given(call, real)}"
            for_writing = folders.ask_to_write(self._permissions, root, tool, summary)
            return all_of(summary, [for_keys, for_writing])
        change = await self._change(call)
        if folders.ask_to_write(self._permissions, root, tool, f"{tool} {real}") is None:
            return None
        summary = f"{tool} {real}\n{change.shown()}"
        return folders.ask_to_write(self._permissions, root, tool, summary)

    async def _write(self, call: Call) -> Outcome:
        real = self._reader.locate(call)
        _, root = self._target(call)
        async with self._checkpoints.around(self._permissions.session, root, only=real):
            content = (await self._change(call)).new.content
            folders.write_through_links(real, content)
        return Outcome(f"Wrote {real}; it now has {len(content):,} bytes.")

    async def _ask_to_attach(self, call: Call) -> Ask | None:
        return self._reader.ask_about_keys(call, "Attach")

    async def _attach(self, call: Call) -> Outcome:
        real = self._reader.locate(call)
        door = self._store.door
        content = folders.read_bytes(real, attachments.MAX_BYTES)
        folder = door.files(self._permissions.session)
        attachments.refuse_secrets([(real.name, content)], door.mask())
        (stored,) = attachments.store(folder, [(real.name, content)])
        text = f"{real.name} will go with your reply."
        return Outcome(text, origin="internal", facts=Facts(attachment=stored))

    def _target(self, call: Call) -> tuple[Path, Path]:
        return folders.locate(call["path"], self._permissions, self._store.home, write=True)

    async def _change(self, call: Call) -> _Change:
        real, _ = self._target(call)
        if "old" in call.arguments:
            old = await _editable(real)
            new = self._edited(old, call["old"], call.get("new", ""))
        else:
            content = folders.read_bytes(real, MAX_FILE_BYTES) if real.exists() else b""
            old = await text_file.load(real, content) or TextFile(real)
            new = old.rewritten(call["content"])
        refuse_copied_mask(self._store, self._permissions.session, new.text, old.text)
        return _Change(old, new)

    def _edited(self, file: TextFile, old: str, new: str) -> TextFile:
        pattern = text_file.pattern_of(old)
        # Counting in the masked text keeps Edit from being used to guess a secret letter by letter.
        mask = self._store.door.mask()
        found = len(pattern.findall(mask(file.text))) if old else 0
        if found != 1 or len(pattern.findall(file.text)) != 1:
            cause = f"`old` must occur exactly once in {file.path}; it occurs {found} times."
            raise Refusal("no_single_match", cause)
        return file.replaced(pattern, new)


def diff(old: str, new: str, name: str) -> str:
    rows = difflib.unified_diff(_rows(old), _rows(new), name, name, lineterm="", n=2)
    return "\n".join(rows)


def _rows(text: str) -> list[str]:
    """A Windows line end would be spelt out on every line."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _as_given(call: Call, real: Path) -> str:
    """A diff, or even whether `old` occurs, would give away what a key file holds."""
    return call.get("content") or diff(call.get("old", ""), call.get("new", ""), str(real))


async def _editable(real: Path) -> TextFile:
    file = await text_file.load(real, folders.read_bytes(real, MAX_FILE_BYTES))
    if file is None:
        raise Refusal("binary_file", f"{real} is not plain text. Change it with Shell.")
    return file


async def _document(real: Path, call: Call, home: Home) -> "Document":
    from duoduo.documents import document, reader

    first, last = document.page_range(call.get("pages", ""))
    options = document.Options(first, last, password=call.get("password"))
    content = await asyncio.to_thread(folders.read_bytes, real, document.MAX_BYTES)
    return await reader.read(content, real.name, options, home)


def _images_in(part: str, document: "Document", offset: int) -> tuple[Image, ...]:
    """Those of the pages that begin in this part of the text."""
    if document.page_count == 1:
        return () if offset else document.images
    pages = [page for page in document.pages if f"[Page {page.number} of " in part]
    return tuple(image for page in pages for image in page.images)


def _page(text: str, start: int) -> str:
    end = start + PAGE_CHARS
    if end >= len(text):
        return text[start:]
    return f"{text[start:end]}\n[{len(text) - end:,} more characters; continue with offset={end}]"
