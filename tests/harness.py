"""The real product on a temporary home: in the test's own event loop, or as processes."""

import asyncio
import functools
import inspect
import json
import os
import re
import stat
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from duoduo.client import Client
from duoduo.clock import Clock
from duoduo.core import public_fetcher
from duoduo.daemon.reactor import Daemon
from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.operations.registry import Caller
from duoduo.store import descriptors, locks
from duoduo.testing.clock import FakeClock

PROGRAM = str(Path(sys.executable).with_name("duoduo"))
MAIN = "stdio:main"


def require(present, what):
    """A missing system program skips the test for users and fails it in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def git(home, *arguments):
    """Run Git in a home's kernel, as its owner would."""
    identity = ["-c", "user.name=owner", "-c", "user.email=owner@localhost"]
    command = ["git", "-C", str(home.kernel), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def copy_home(source, target):
    """Like `shutil.copytree`, in half the time, for a home that has no links and never changes."""
    os.makedirs(target, 0o700)
    for name, mode, content in _entries(source):
        path = f"{target}/{name}"
        if content is None:
            os.mkdir(path, mode)
        else:
            file = os.open(path, os.O_WRONLY | os.O_CREAT, mode)
            os.write(file, content)
            os.close(file)


@functools.cache
def _entries(root):
    """Each path under a folder, with its mode and, for a file, its content."""
    found = []
    for path in sorted(root.rglob("*")):
        content = None if path.is_dir() else path.read_bytes()
        found.append((str(path.relative_to(root)), stat.S_IMODE(path.stat().st_mode), content))
    return found


def until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@dataclass(frozen=True)
class Stored:
    """An event as docs/files.md describes it, read with none of duoduo's code."""

    v: int
    seq: int
    id: str
    ts: str
    type: str
    origin: str
    source: str
    session_key: str
    payload: dict

    @property
    def text(self):
        return self.payload.get("text", "")


class SpineReader:
    """Reads a home's spine from its files, parsing only what was added since the last look."""

    def __init__(self, home):
        self._folder = home.var / "events"
        self._content = b""
        self._events = []

    def read(self):
        paths = sorted(self._folder.glob("*.jsonl"))
        content = b"".join(_whole_lines(path.read_bytes()) for path in paths)
        if not content.startswith(self._content):
            self._content = b""
            self._events = []
        added = content[len(self._content) :].split(b"\n")[:-1]
        self._events += [Stored(**json.loads(line)) for line in added]
        self._content = content
        return self._events


def _whole_lines(content):
    return content[: content.rfind(b"\n") + 1]


class Duo:
    """The daemon in this event loop, on a clock that the test moves.

    A test reaches it as a user or a channel does: through its sockets and its files.
    """

    def __init__(self, root, model):
        self.home = Home(root / "home", root / "config" / ".env")
        self.model = model
        self.clock = FakeClock()
        self.client = Client(self.home.socket)
        self.environment = Environment(self.home.env_file)
        self.variables = {
            "PATH": os.environ["PATH"],
            "ALADUO_PORT": "0",
            "ALADUO_CADENCE_INTERVAL_MS": "1000000000000",
            **model.variables(),
        }
        self.fetcher = None  # Set this to stand in for the public web.
        self._spine = SpineReader(self.home)
        self._skipped = 0
        self._stack = AsyncExitStack()

    async def start(self):
        daemon = Daemon(
            self.home, self.clock, self.variables, lambda: self.fetcher or public_fetcher()
        )
        await self._stack.enter_async_context(daemon.running())
        self._sockets = daemon.sockets
        await asyncio.sleep(0)

    async def stop(self):
        await self._stack.aclose()

    async def restart(self, **variables):
        await self.stop()
        self.variables |= variables
        await self.start()

    @asynccontextmanager
    async def socket_for(self, caller):
        """A client on a scoped socket, such as the daemon gives a channel or a shell."""
        path = self.home.sockets / f"t-{os.urandom(3).hex()}.sock"
        async with self._sockets.listening(path, caller):
            yield Client(path)

    async def send(self, text, session=MAIN, **fields):
        """Post through the owner's socket, and return the event's id."""
        return await asyncio.to_thread(self.client.send, session, text, **fields)

    async def admit(self, text, session, origin, **fields):
        """Post as a channel of the session's kind, which may speak with this origin."""
        caller = Caller("channel", session.partition(":")[0], origins=(origin,))
        async with self.socket_for(caller) as client:
            return await asyncio.to_thread(client.send, session, text, origin=origin, **fields)

    async def answer(self, message, advance=0):
        def found():
            for event in reversed(self.events()):
                if message in event.payload.get("in_reply_to", ()):
                    return event
            return None

        return await self.until(found, advance)

    async def say(self, text, session=MAIN, **fields):
        return await self.answer(await self.send(text, session, **fields))

    async def op(self, name, /, **arguments):
        """Run an operation on the owner's socket. One that streams gives the list of its items."""
        items = []

        def report(kind, value):
            if kind == "item":
                items.append(value)

        result = await asyncio.to_thread(self.client.operate, name, arguments, report)
        return items if result is None else result

    async def until(self, condition, advance=0):
        """Wait for a condition, which may be async. Between looks, `advance` seconds pass."""
        started = time.monotonic()
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            waited = time.monotonic() - started
            assert waited < 100, "it never happened"
            # Looking takes time from what is waited for, so a long wait looks less often.
            await asyncio.sleep(0.003 if advance else min(0.003 + waited / 10, 0.05))
            await self.clock.advance(advance)

    def has_undecided(self):
        """Whether the spine has an open request for approval. Asking the daemon costs far more."""
        return len(self.events("approval.requested")) > len(self.events("approval.decided"))

    async def asked(self):
        """Wait for a request for approval, and return the newest."""
        await self.until(self.has_undecided)
        waiting = await self.until(lambda: self.op("approvals list"))
        return self.event(waiting[-1]["id"])

    async def idle(self, session):
        await self.until(lambda: not self.mailbox(session, "inbox"))

    async def delivered(self, session):
        """Wait until every message is answered, and the session's channel has sent each reply."""
        await self.idle(session)
        await self.until(lambda: not self.mailbox(session, "outbox"))

    async def deltas(self):
        """A list that from now on fills with the text that is streamed to any session."""
        stream = await asyncio.to_thread(self.client.events)
        heard = []

        def listen():
            with closing(stream):
                for event in stream:
                    if event["type"] == "agent.delta":
                        heard.append(event["payload"]["text"])

        threading.Thread(target=listen, daemon=True).start()
        return heard

    async def drain(self):
        return await self.op("tick", drain=True)

    async def setting(self, name):
        """A global setting as the owner is shown it."""
        shown = await self.op("session config", words=["get", name], global_=True)
        return shown["settings"][name]["value"]

    async def problems(self):
        return (await self.op("daemon status"))["problems"]

    async def session(self, key):
        """A session's row in `session list`."""
        return next(each for each in await self.op("session list") if each["key"] == key)

    def events(self, type=None, session=None):
        return [
            event
            for event in self._spine.read()[self._skipped :]
            if type in (None, event.type) and session in (None, event.session_key)
        ]

    def skip_past_events(self):
        """From now on, `events` gives only what is stored after this."""
        self._skipped = len(self._spine.read())

    def event(self, event_id):
        return next(event for event in self.events() if event.id == event_id)

    def mailbox(self, session, box):
        """The numbers of the events in a session's inbox or outbox."""
        return sorted(int(path.name) for path in self.home.session(session).glob(f"{box}/*"))

    def files(self, session):
        """Where a session's attachments are."""
        return self.home.var / "files" / self.home.session(session).name

    def configure(self, settings, path="config/global.md"):
        descriptors.update(self.home.kernel / path, settings)

    def memory_folder(self, audience="owner"):
        return (
            self.home.kernel if audience == "owner" else self.home.instance(audience)
        ) / "memory"

    def lines(self, audience="owner", page="CLAUDE.md"):
        """The lines in a page's file, each with its `text` and `id`."""
        path = self.memory_folder(audience) / page
        content = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        found = re.findall(r"^[-*] +(.+?)(?: <!-- id:(\w+) -->)?$", content, re.MULTILINE)
        return [SimpleNamespace(text=text, id=line_id) for text, line_id in found]

    def board(self, audience="owner"):
        return [line.text for line in self.lines(audience)]

    def gradients(self, audience="owner"):
        paths = sorted(self.memory_folder(audience).glob("gradients/*/*.json"))
        return [json.loads(path.read_text()) for path in paths]

    def git(self, *arguments):
        return git(self.home, *arguments)

    def commit(self):
        """Commit the test's own edits to the kernel, as an owner might."""
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "Edit by hand")

    def stored_bytes(self):
        """Everything under the home, and every object of the kernel's Git, reachable or not."""
        contents = [path.read_bytes() for path in self.home.root.rglob("*") if path.is_file()]
        objects = ["git", "-C", self.home.kernel, "cat-file", "--batch-all-objects", "--batch"]
        return b"".join(contents) + subprocess.run(objects, check=True, capture_output=True).stdout


class Cli:
    """The installed program, in an environment that holds nothing of the developer's."""

    def __init__(self, root, variables):
        self.home = Home(root / "home", root / "config" / ".env")
        self.client = Client(self.home.socket)
        self.folder = root / "project"
        self.folder.mkdir(parents=True, exist_ok=True)
        path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
        self.variables = (
            {"PATH": path, "HOME": str(root / "user"), "LANG": "C.UTF-8", "ALADUO_PORT": "0"}
            | self.home.variables()
            | variables
        )

    def __call__(self, *arguments, status=0, program=PROGRAM, input="", cwd=None):
        done = subprocess.run(
            [program, *map(str, arguments)],
            env=self.variables,
            cwd=cwd or self.folder,
            input=input,
            capture_output=True,
            text=True,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def op(self, name, /, **arguments):
        """Run an operation on the socket of a daemon that is up, with no process for it."""
        return self.client.operate(name, arguments, print)

    def spine(self):
        lines = b"".join(
            path.read_bytes() for path in sorted(self.home.var.glob("events/*.jsonl"))
        ).split(b"\n")
        return [json.loads(line) for line in lines[:-1]]

    def turn(self, session, text):
        with closing(self.client.events(session=session)) as stream:
            sent = self.client.send(session, text)
            return next(
                event for event in stream if sent in event["payload"].get("in_reply_to", ())
            )

    def close(self):
        if (self.home.run / "daemon.lock").exists():
            locks.end_holder(self.home.run / "daemon.lock")  # As `daemon stop` does.


@contextmanager
def serving(cli):
    """The daemon for a program's home, in a thread of this process and on the real clock."""

    @asynccontextmanager
    async def running():
        async with Daemon(cli.home, Clock(), cli.variables).running():
            yield

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(running()):
        yield
