"""The real daemon at work on a small disk of its own, while seeded faults strike it.

Run it as `python -m tests.faults COUNT SEED` in a mount namespace, which `run` arranges.
"""

import itertools
import json
import mmap
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from duoduo.refusal import Failure
from duoduo.testing.model import ScriptedModel
from duoduo.testing.script import Say, call
from tests import partitions
from tests.harness import Cli, until

IN_A_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]
PRIVATE = "zebracode"
DAY = 86_400
# The daemon on a clock whose offset is in a shared file, and whose waits are twenty times shorter.
DAEMON = """
import mmap, os, struct, sys, time
from duoduo.clock import Clock
from duoduo.daemon.process import main
offset = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 8)
later = Clock.later
Clock.time = lambda self: time.time() + struct.unpack("d", offset)[0]
Clock.later = lambda self, seconds, callback: later(self, seconds / 20, callback)
main()
"""


def can_run():
    probe = [*IN_A_NAMESPACE, "mount", "-t", "tmpfs", "probe", tempfile.gettempdir()]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def run(count, seed):
    """Returns what happened, with a list of `violations`."""
    command = [*IN_A_NAMESPACE, sys.executable, "-m", "tests.faults", str(count), str(seed)]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


class Sender(threading.Thread):
    """Sends each message again under the same id until it is acknowledged, as a channel does."""

    def __init__(self, client, name, seed):
        super().__init__()
        self.acknowledged = {}
        self.stopping = threading.Event()
        self._client = client
        self._name = name
        self._chance = random.Random(f"{seed} {name}")

    def run(self):
        for number in itertools.count():
            text = self._text(number)
            session = f"stdio:{self._name}{number // 25}"
            while not self._send(session, text):
                time.sleep(0.05)
            if self.stopping.wait(self._chance.uniform(0.1, 0.9)):
                return

    def _text(self, number):
        if self._name == "group":
            return f"group-{number}: what is the vault word?"
        if number % 5 == 0:
            return f"Remember that the {self._word()} is {self._word()}"
        kind = "tool" if number % 5 == 1 else "say"
        return f"{kind}-{self._name}{number}"

    def _word(self):
        return "".join(self._chance.choices("bdfgklmnprtvz", k=9))

    def _send(self, session, text):
        try:
            event = self._client.send(session, text, id=text, shared=self._name == "group")
        except Failure:
            return False
        self.acknowledged[event] = text
        return True


class Scene:
    def __init__(self, root, model, seed):
        self.cli = Cli(root / "disk", model.variables() | {"ALADUO_CADENCE_INTERVAL_MS": "60000"})
        self.struck = Counter()
        self.leaks = 0
        self._model = model
        self._chance = random.Random(seed)
        self._senders = [Sender(self.cli.client, name, seed) for name in ("a", "b", "group")]
        self._ballast = root / "disk" / "ballast"
        self._board = self.cli.home.kernel / "memory" / "CLAUDE.md"
        self._typed = []
        self._model_is_dead = False
        self._offset_file = root / "offset"
        self._offset_file.write_bytes(bytes(8))
        with self._offset_file.open("r+b") as file:
            self._offset = mmap.mmap(file.fileno(), 8)
        self._process = None
        model.script = self._answer

    def play(self, count):
        self._begin()
        faults = [self.kill, self.fill_disk, self.kill_model, self.jump, self.save, self.use_git]
        for fault in self._chance.choices(faults, weights=[2, 3, 3, 4, 4, 4], k=count):
            fault()
            self.struck[fault.__name__] += 1
            self._mend_some()
            self._model.requests.clear()
            time.sleep(self._chance.uniform(0, 0.15))
        self._settle()

    def kill(self):
        self._process.kill()
        self._process.wait()
        if not self._start():  # It may refuse to start on a full disk.
            self._ballast.unlink()
            assert self._start()

    def fill_disk(self):
        """A few pages may stay free, so that some writes succeed and others fail half-way."""
        room = shutil.disk_usage(self._ballast.parent).free - self._chance.choice(
            [0, 0, 4096, 20480]
        )
        with suppress(OSError), self._ballast.open("ab") as file:
            os.posix_fallocate(file.fileno(), file.tell(), max(room, 1))

    def kill_model(self):
        self._model_is_dead = True

    def jump(self):
        seconds = self._chance.choice([0, 0, 90, 3600, -3600, DAY, -DAY, 365 * DAY])
        self._offset[:] = struct.pack("d", seconds)

    def save(self):
        """An editor adds a line to the board. It does not overwrite a newer file."""
        draft = self._board.with_name(".CLAUDE.md.swp")
        line = f"Typed line {self.struck['save']}."
        with suppress(OSError):
            loaded = self._board.read_text()
            draft.write_text(f"{loaded}- {line}\n")
            if self._board.read_text() == loaded:
                draft.replace(self._board)
                self._typed.append(line)
        draft.unlink(missing_ok=True)

    def use_git(self):
        steps = self._chance.choice(
            [
                ["add --all", "commit --message Mine"],
                ["checkout --detach", "status", "checkout main"],
                ["bisect start", "log", "bisect reset"],
                ["gc --quiet"],
            ]
        )
        self._ballast.unlink(missing_ok=True)
        for step in steps:
            self._git(step)
            time.sleep(0.02)
        until(self._is_git_at_rest)

    def violations(self):
        spine = self.cli.spine()
        acknowledged = {}
        for sender in self._senders:
            acknowledged |= sender.acknowledged
        found = [f"{self.leaks} shared requests held the private line"] if self.leaks else []
        found += self._model.rejected
        found += _wrong_answers(spine, acknowledged)
        found += self._lost_lines(acknowledged.values())
        marks = self.cli.home.workspace / "ran"  # In a short run, every call may have been cut.
        ran = Counter(marks.read_text().split() if marks.exists() else ())
        found += [f"tool {name} ran {times} times" for name, times in ran.items() if times > 1]
        if self._git("fsck").returncode:
            found.append("the kernel's Git is damaged")
        return found

    def report(self):
        spine = self.cli.spine()
        types = Counter(event["type"] for event in spine)
        errors = [event["payload"]["code"] for event in spine if event["type"] == "agent.error"]
        results = [event["payload"] for event in spine if event["type"] == "agent.tool_result"]
        texts = [text for sender in self._senders for text in sender.acknowledged.values()]
        return {
            "faults": self.struck,
            "messages": len(texts),
            "stated": sum(text.startswith("Remember") for text in texts),
            "tool_calls": types["agent.tool_use"],
            "tool_results": Counter(result["text"][:60] or "ok" for result in results),
            "routine_runs": sum(_is_routine_run(event) for event in spine),
            "partition_runs": types["partition.run"],
            "errors": Counter(errors),
            "violations": self.violations(),
        }

    def close(self):
        for sender in self._senders:
            sender.stopping.set()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.cli.home.sockets, ignore_errors=True)

    def _begin(self):
        self.cli("session", "config", "--global", "set", "recall.embeddings=false")
        assert self._start()
        self.cli.turn("stdio:main", f"Remember that the vault word is {PRIVATE}")

        for sender in self._senders:
            sender.daemon = True
            sender.start()

    def _start(self):
        reading, writing = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-c", DAEMON, self._offset_file],
            env=self.cli.variables | {"ALADUO_READY_FD": str(writing)},
            pass_fds=[writing],
            stderr=subprocess.DEVNULL,
        )
        os.close(writing)
        with open(reading) as ready:
            is_up = '"pid"' in ready.readline()
        if not is_up:
            self._process.wait()
        return is_up

    def _mend_some(self):
        if self._chance.random() < 0.4:
            self._ballast.unlink(missing_ok=True)
        if self._chance.random() < 0.4:
            self._model_is_dead = False
        if self._chance.random() < 0.05:
            self._renew_routine()

    def _renew_routine(self):
        """A jump of a year ends a routine, so the owner sets it up again and tries it."""
        self._ballast.unlink(missing_ok=True)  # `job run` waits for the run to end.
        self._model_is_dead = False
        routine = {"name": "often", "schedule": "@every 1h", "message": "Report."}
        steps = [
            ("job remove", {"name": "often"}),
            ("job add", routine),
            ("job run", {"name": "often"}),
        ]
        for name, arguments in steps:
            with suppress(Failure):
                self.cli.client.operate(name, arguments, lambda kind, value: None)

    def _settle(self):
        self._ballast.unlink(missing_ok=True)
        self._model_is_dead = False
        self._offset[:] = bytes(8)
        for sender in self._senders:
            sender.stopping.set()
        for sender in self._senders:
            sender.join()
        with suppress(AssertionError):  # What still waits then is reported.
            until(lambda: not any(self.cli.home.var.glob("sessions/*/inbox/*")), seconds=180)
        self.cli("tick", status=None)

    def _answer(self, request):
        is_chat = partitions.role(request) == "chat"
        if is_chat and "group-" in request.text and PRIVATE in request.text:
            self.leaks += 1
        if self._model_is_dead:
            return Say(status=503)
        if not is_chat:
            return partitions.playing()(request)
        for name in re.findall(r"tool-([ab]\d+)", request.text) if request.tools else ():
            if f"echo {name} " not in request.text:
                return call("Shell", command=f"echo {name} >> ran", write=True)
        return "done"

    def _git(self, words):
        identity = ["-c", "user.name=owner", "-c", "user.email=owner@localhost"]
        command = ["git", "-C", self.cli.home.kernel, *identity, *words.split()]
        return subprocess.run(command, capture_output=True)

    def _is_git_at_rest(self):
        """The owner tries again if the daemon held Git's lock just then."""
        git = self.cli.home.kernel / ".git"
        if (git / "BISECT_LOG").exists():
            self._git("bisect reset")
        elif not (git / "HEAD").read_text().startswith("ref:"):
            self._git("symbolic-ref HEAD refs/heads/main")
        else:
            return True
        return False

    def _lost_lines(self, texts):
        pages = "".join(path.read_text() for path in self._board.parent.rglob("*.md"))
        stated = [text.split()[-1] for text in texts if text.startswith("Remember")]
        return [
            f"the line with {word} is lost"
            for word in [PRIVATE, *stated, *self._typed]
            if word not in pages
        ]


def _is_routine_run(event):
    return event["type"] == "channel.message" and event["session_key"] == "job:often"


def _wrong_answers(spine, acknowledged):
    found = []
    if [event["seq"] for event in spine] != list(range(1, len(spine) + 1)):
        found.append("the spine has a gap")
    answers = Counter(name for event in spine for name in event["payload"].get("in_reply_to", ()))
    found += [f"{name} has {answers[name]} answers" for name in acknowledged if answers[name] != 1]
    messages = [event for event in spine if event["type"] == "channel.message"]
    stored = Counter(event["payload"]["text"] for event in messages)
    found += [
        f"{text} is stored {stored[text]} times"
        for text in acknowledged.values()
        if stored[text] != 1
    ]
    errors = [event["payload"] for event in spine if event["type"] == "agent.error"]
    return found + [error["text"] for error in errors if error["code"] == "internal_error"]


def main(count, seed):
    with tempfile.TemporaryDirectory(prefix="duoduo-") as folder, ScriptedModel() as model:
        disk = Path(folder, "disk")
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "faults", disk], check=True)
        scene = Scene(Path(folder), model, seed)
        try:
            scene.play(count)
            print(json.dumps(scene.report()))
        finally:
            scene.close()
            subprocess.run(["umount", "--lazy", disk], check=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
