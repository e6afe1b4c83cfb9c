"""Read, Write, Edit and Attach."""

import difflib
from pathlib import Path

from duoduo.memory.activation import page_key
from duoduo.memory.book import Book
from duoduo.refusal import Refusal
from duoduo.store import attachments
from duoduo.store.events import EVERYONE
from duoduo.store.secrets import MASK
from duoduo.tool import Ask, Call, Outcome, Reach, Tool, schema
from duoduo.tools import folders
from duoduo.tools.checkpoints import Checkpoints

MAX_FILE_BYTES = 20_000_000
PAGE_CHARS = 14_000


class FileTools:
    def __init__(self, book: Book, checkpoints: Checkpoints, reach: Reach) -> None:
        self._book = book
        self._store = book.store
        self._checkpoints = checkpoints
        self._reach = reach

    def tools(self) -> list[Tool]:
        path = {"path": "string"}
        return [
            self.reader(),
            Tool(
                "Write", "Create or replace a text file.", schema(path | {"content": "string"}), self._write, self._ask
            ),
            Tool(
                "Edit",
                "Replace the one occurrence of `old` in a file with `new`.",
                schema(path | {"old": "string", "new": "string"}),
                self._write,
                self._ask,
            ),
            Tool("Attach", "Send a file to the user with your reply.", schema(path), self._attach),
        ]

    def reader(self) -> Tool:
        base = "the memory folder" if self._reach.session.startswith("partition:") else "the workspace"
        description = f"Read a text file. Paths are relative to {base}; `offset` is a character position."
        return Tool("Read", description, schema({"path": "string"}, {"offset": "integer"}), self._read)

    async def _read(self, call: Call) -> Outcome:
        real, _ = folders.locate(call["path"], self._reach, self._store.home)
        text = self._store.door.mask()(self._text(real).removeprefix("\ufeff"))
        start = max(0, int(call.get("offset", 0)))
        page = text[start : start + PAGE_CHARS]
        if (end := start + len(page)) < len(text):
            page += f"\n[{len(text) - end:,} more characters; continue with offset={end}]"
        for audience in set(self._reach.audiences) - {EVERYONE}:
            if real.is_relative_to(folder := self._book.folder(audience)):
                return Outcome(
                    page, origin="internal", facts={"reads": [page_key(audience, str(real.relative_to(folder)))]}
                )
        ours = real.is_relative_to(self._store.home.kernel)
        return Outcome(page, origin="internal" if ours else "task", facts={"sender": real.name})

    async def _ask(self, call: Call) -> Ask | None:
        real, root, old, new = self._plan(call)
        tool = "Edit" if "old" in call.arguments else "Write"
        if folders.ask_to_write(self._reach, root, tool, f"{tool} {real}") is None:
            return None
        return folders.ask_to_write(self._reach, root, tool, f"{tool} {real}\n{diff(old, new, str(real))}")

    async def _write(self, call: Call) -> Outcome:
        real, root, _, _ = self._plan(call)
        async with self._checkpoints.around(self._reach.session, root, only=real):
            content = self._plan(call)[3].encode(errors="replace")
            folders.write_bytes(real, content)
        return Outcome(f"Wrote {len(content):,} bytes to {real}.")

    async def _attach(self, call: Call) -> Outcome:
        real, _ = folders.locate(call["path"], self._reach, self._store.home)
        door, content = self._store.door, folders.read_bytes(real, attachments.MAX_BYTES)
        (stored,) = attachments.store(door.files(self._reach.session), [(real.name, content)], door.mask())
        return Outcome(f"{real.name} will go with your reply.", origin="internal", facts={"attachment": stored})

    def _plan(self, call: Call) -> tuple[Path, Path, str, str]:
        """The file, its folder, and its text before and after."""
        real, root = folders.locate(call["path"], self._reach, self._store.home, write=True)
        if "old" not in call.arguments:
            old = folders.read_bytes(real, MAX_FILE_BYTES).decode(errors="replace") if real.exists() else ""
            if MASK in call["content"] and self._store.door.mask()(old) != old:
                raise Refusal("masked_content", f"This would overwrite a real secret with {MASK}. Use Edit.")
            return real, root, old, call["content"]
        text, old, new = self._text(real), call["old"], call.get("new", "")
        if old not in text and "\r\n" in text:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        # Counting in the masked text keeps Edit from being used to guess a secret letter by letter.
        found = self._store.door.mask()(text).count(old) if old else 0
        if found != 1 or text.count(old) != 1:
            raise Refusal("no_single_match", f"`old` must occur exactly once in {real}; it occurs {found} times.")
        return real, root, text, text.replace(old, new)

    def _text(self, real: Path) -> str:
        content = folders.read_bytes(real, MAX_FILE_BYTES)
        try:
            if b"\0" not in content:
                return content.decode()
        except UnicodeDecodeError:
            pass
        raise Refusal("binary_file", f"{real} is binary or not UTF-8 text. Inspect it with Shell, or Attach it.")


def diff(old: str, new: str, name: str) -> str:
    return "\n".join(difflib.unified_diff(old.split("\n"), new.split("\n"), name, name, lineterm="", n=2))
