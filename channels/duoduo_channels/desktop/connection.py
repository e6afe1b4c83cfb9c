"""The companion's end of the socket. It works in a thread of its own, and reports by signals."""

import asyncio
import base64
import logging
import os
import sys
import threading
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from PySide6.QtCore import QObject, Signal

from duoduo.channel import Host
from duoduo.client import Client, DaemonDown
from duoduo.events import ApprovalDecided, ApprovalRequested, is_outgoing
from duoduo.refusal import Failure, Refusal, explained
from duoduo.remote.machine import waiting_folder
from duoduo.waiting import WaitingMessages
from duoduo_base.backoff import Backoff
from duoduo_channels.desktop import KIND, SESSION
from duoduo_channels.desktop.activity import Approval, Turn
from duoduo_channels.link import Link

log = logging.getLogger(__name__)


class Connection(QObject):
    """Every public method returns at once."""

    connected = Signal(list, float)  # The turns under way, and the minutes until "away".
    lost = Signal()
    heard = Signal(object)  # An event.
    approvals_listed = Signal(list)
    picture_fetched = Signal(str, bytes)  # An approval's id, and its picture.
    waiting_counted = Signal(int)
    reported = Signal(str)  # A sentence for the owner.

    def __init__(self, host: Host, remote: str) -> None:
        super().__init__()
        self._client = Client.for_home(host.home)
        self._link = Link(host, self._client.path)
        self._waiting = WaitingMessages(host.folder / "waiting")
        if remote:
            self._waiting = WaitingMessages(waiting_folder(host.home, remote, "desktop"))
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._missed_through = 0  # Later events come in order, in the stream of everything.
        self._owner_is_here = asyncio.Event()
        self._owner_is_away = asyncio.Event()

    def start(self) -> None:
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.waiting_counted.emit(self._waiting.count())
        self.later(self._stay_connected())

    def later(self, work: Coroutine[Any, Any, None]) -> None:
        def begin() -> None:
            task = self._loop.create_task(self._reporting(work))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(begin)

    def send(self, text: str, files: Sequence[Path] = ()) -> None:
        """The message is on this machine's disk when this returns, or else it raises."""
        with explained():
            self._waiting.add(SESSION, text, attachments=[*map(_attachment, files)])
        self.later(self._send_waiting())

    def set_present(self, is_present: bool) -> None:
        becomes = self._owner_is_here if is_present else self._owner_is_away
        ends = self._owner_is_away if is_present else self._owner_is_here
        self._loop.call_soon_threadsafe(ends.clear)
        self._loop.call_soon_threadsafe(becomes.set)

    def acknowledge(self, event_ids: Sequence[str]) -> None:
        if event_ids:
            self.later(self._link.delivered(SESSION, *event_ids))

    def decide(self, approval: str, *, allow: bool, always: bool = False) -> None:
        self.later(self._decide(approval, allow, always))

    def fetch_pictures(self, approval: Approval) -> None:
        self.later(self._fetch_pictures(approval))

    def snooze(self, reminder: str, length: str) -> None:
        self.later(self._snooze(reminder, length))

    def run_command(self, *words: str) -> None:
        """What the owner could have typed, such as `daemon start`."""
        self.later(_run_command(words))

    async def _reporting(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Failure as failure:
            self.reported.emit(failure.message)

    async def _stay_connected(self) -> None:
        backoff = Backoff(first=0.25, longest=2)
        while True:
            try:
                await self._follow(backoff)
            except* DaemonDown:
                pass
            except* Exception:  # Whatever it was, giving up would hide every approval.
                log.exception("The connection failed")
            if not backoff.failures:
                self.lost.emit()
            await asyncio.sleep(backoff.failed())

    async def _follow(self, backoff: Backoff) -> None:
        async with self._link.events() as events, asyncio.TaskGroup() as beside:
            await self._greet()
            backoff.succeeded()
            beside.create_task(self._read_while_present())
            self.later(self._send_waiting())
            async for event in events:
                self.heard.emit(event.typed)
                if isinstance(event.typed.body, ApprovalRequested | ApprovalDecided):
                    await self._list_approvals()

    async def _greet(self) -> None:
        self._missed_through = await self._link.call("channel open", kind=KIND, session=SESSION)
        settings = await self._link.call("channel settings", kind=KIND)
        now = await self._link.call("now")
        turns = msgspec.convert(now["working"], list[Turn])
        self.connected.emit(turns, float(settings[f"{KIND}.away_minutes"]))
        await self._list_approvals()

    async def _read_while_present(self) -> None:
        """Only a stream of the conversation itself counts as someone reading it."""
        while True:
            await self._owner_is_here.wait()
            async with asyncio.TaskGroup() as group:
                reading = group.create_task(self._read_outbox())
                await self._owner_is_away.wait()
                reading.cancel()

    async def _read_outbox(self) -> None:
        async with self._link.events(session=SESSION, unread="1") as events:
            async for event in events:
                if event.typed.seq <= self._missed_through and is_outgoing(event.typed):
                    self.heard.emit(event.typed)

    async def _list_approvals(self) -> None:
        listed = await self._link.call("approvals list")
        self.approvals_listed.emit(msgspec.convert(listed, list[Approval]))

    async def _decide(self, approval: str, allow: bool, always: bool) -> None:
        try:
            if allow:
                await self._link.call("approvals allow", id=approval, always=always)
            else:
                await self._link.call("approvals deny", id=approval)
        finally:
            with suppress(DaemonDown):
                await self._list_approvals()

    async def _fetch_pictures(self, approval: Approval) -> None:
        for each in approval.attachments:
            content = await self._link.attachment(approval.session_key, each.file)
            self.picture_fetched.emit(approval.id, content)

    async def _snooze(self, reminder: str, length: str) -> None:
        done = await self._link.call("job snooze", name=reminder, until=length)
        self.reported.emit(done["text"])

    async def _send_waiting(self) -> None:
        try:
            await asyncio.to_thread(self._waiting.send_all, self._client)
        except DaemonDown:
            pass
        except Refusal:
            self.later(self._send_waiting())  # Those behind it.
            raise
        finally:
            self.waiting_counted.emit(self._waiting.count())


def _attachment(path: Path) -> dict[str, str]:
    return {"name": path.name, "data": base64.b64encode(path.read_bytes()).decode()}


async def _run_command(words: Sequence[str]) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "ALADUO_SOCKET"}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "duoduo", *words),
        env=variables,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,  # The page's address holds its token.
        stderr=asyncio.subprocess.PIPE,
    )
    _, printed = await process.communicate()
    if process.returncode:
        raise Failure("command_failed", printed.decode(errors="replace").strip())
