"""A terminal's end of one session: sending a message once, and reading until it is answered."""

import base64
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from duoduo.client import Client, DaemonDown
from duoduo.event_types import ANSWERS, OUTGOING
from duoduo.home import Home
from duoduo.operations import dispatch
from duoduo.refusal import Refusal
from duoduo.remote import machine

if TYPE_CHECKING:
    from duoduo.remote.link import Link

# An event as JSON. The typed ones would cost `chat -m` the time it takes to import msgspec.
ReceivedEvent = dict[str, Any]
RECONNECTS = 3
RESTART_SECONDS = 15
MAX_FILE_BYTES = 50_000_000


class Piped(NamedTuple):
    """What arrived on standard input."""

    content: bytes


File = Path | Piped


class Conversation:
    def __init__(self, home: Home, name: str | None, workspace: Path | None) -> None:
        """With a daemon on another machine, `workspace` is a folder there."""
        self.home = home
        self.link = _link(home)
        self.folder = Path.cwd()  # Where the files to attach are.
        if self.link:
            self.workspace = Path(self.link.machine.workspace) / (workspace or "")
            self.client: Client = self.link.client
        else:
            self.folder = (workspace or self.folder).resolve()
            self.workspace = self.folder
            self.client = Client.for_home(home)
        name = name or _name_of(self.workspace)
        self.key = f"stdio:{name.removeprefix('stdio:')}"

    def reach_daemon(self) -> None:
        """Start it if it is not running."""
        if self.link:
            self.link.reach_daemon()
        else:
            dispatch.ensure_daemon(self.home)

    def whereabouts(self) -> str:
        """Empty for a daemon on this machine."""
        if not self.link:
            return ""
        place = f"This chat works on {self.link.machine.name}, in {self.workspace}."
        return f"{place} {self.link.version_warning()}".strip()

    def fields(self, files: Sequence[File]) -> dict[str, Any]:
        """What goes with a message's text."""
        return {"workspace": str(self.workspace), "attachments": [*map(_attachment, files)]}

    def send(
        self, text: str, files: Sequence[File] = (), message_id: str = "", no_wait: bool = False
    ) -> str:
        message_id = message_id or os.urandom(8).hex()
        fields = self.fields(files)
        return self.client.send(self.key, text, id=message_id, no_wait=no_wait, **fields)

    def exchange(
        self, text: str, files: Sequence[File] = ()
    ) -> Iterator[tuple[ReceivedEvent, bool]]:
        """Each event up to the answer, and whether it is that answer. A restart loses nothing.

        The message does not wait out an outage, since its sender would be gone by then.
        """
        message_id = os.urandom(8).hex()
        seen: set[str] = set()
        start = {"unread": "1"}
        for _ in range(RECONNECTS):
            self.reach_daemon()
            with (
                suppress(DaemonDown),
                closing(self.client.events(session=self.key, **start)) as stream,
            ):
                sent = self.send(text, files, message_id, no_wait=True)
                start = {"after": sent}
                for event in stream:
                    is_the_answer = _answers(event, sent)
                    if _is_new(event, seen):
                        yield event, is_the_answer
                    self.acknowledge(event)
                    if is_the_answer:
                        return
            if not self._comes_back():
                break
        raise DaemonDown(reached=True)

    def acknowledge(self, event: ReceivedEvent) -> None:
        if event["type"] in OUTGOING:
            with suppress(DaemonDown):  # It is then shown once more, which is better than never.
                self.client.acknowledge(event)

    def operate(self, name: str, /, **arguments: object) -> Any:
        return self.client.operate(name, arguments, lambda kind, value: None)

    def attachments(self, event: ReceivedEvent) -> list[Path]:
        """Where an event's files are on this machine."""
        names = [each["file"] for each in event["payload"].get("attachments", ())]
        if self.link:
            return [self.link.fetch(self.key, name) for name in names]
        folder = self.home.files(self.key)
        return [folder / name for name in names]

    def _comes_back(self) -> bool:
        """Wait for a restart. A daemon that the owner stopped is not started behind their back."""
        deadline = time.monotonic() + RESTART_SECONDS
        while not self.client.is_up() and time.monotonic() < deadline:
            time.sleep(0.1)
        return self.client.is_up()


def _link(home: Home) -> "Link | None":
    remote = machine.in_use(home)
    if remote is None:
        return None
    from duoduo.remote.link import Link

    return Link(home, remote)


def _name_of(workspace: Path) -> str:
    folder = "".join(filter(str.isprintable, workspace.name))[:60] or "root"
    return f"{folder}-{zlib.crc32(bytes(workspace)):08x}"


def _answers(event: ReceivedEvent, message: str) -> bool:
    return event["type"] in ANSWERS and message in event["payload"]["in_reply_to"]


def _is_new(event: ReceivedEvent, seen: set[str]) -> bool:
    """An event that is only live has no id, and never comes twice."""
    if event["id"] in seen:
        return False
    if event["id"]:
        seen.add(event["id"])
    return True


def _attachment(file: File) -> dict[str, str]:
    if isinstance(file, Piped):
        name = "standard input"
        content = file.content
    else:
        name = file.name
        content = _content_of(file)
    if len(content) > MAX_FILE_BYTES:
        raise Refusal("attachment_too_large", f"{name} is over 50 MB.")
    return {"name": name, "data": base64.b64encode(content).decode()}


def _content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot attach {path}: {error.strerror}.") from None
