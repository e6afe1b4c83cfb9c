"""Driving duoduo and its peers alike: an empty environment, a temporary home and a dummy key."""

import json
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

import httpx2
from websockets.sync.client import connect

from duoduo.client import Client, DaemonDown
from duoduo.testing.model import ScriptedModel

PEERS = Path(sys.prefix) / "peers"
CHECKOUT = Path(__file__).parents[1]
UV = str(Path(sys.executable).with_name("uv"))
TOKEN = "a-dummy-token-for-the-benchmark-0123456789"


class Agent:
    packages: ClassVar[list[str]] = []
    commands: ClassVar[dict[str, list[str]]]

    def __init__(self, home: Path) -> None:
        self.home = home
        self.name = type(self).__name__.lower()
        self.program = PEERS / self.name / "bin" / self.name
        self.variables = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.http = httpx2.Client(
            headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, verify=False
        )
        self.open = ExitStack()

    @classmethod
    def install(cls) -> None:
        folder = PEERS / cls.__name__.lower()
        if not folder.exists():
            subprocess.run([UV, "venv", "-q", "--python", sys.executable, folder], check=True)
        subprocess.run(
            [UV, "pip", "install", "-q", "--compile-bytecode", "--python", folder, *cls.packages],
            check=True,
        )

    def set_up(self, model: ScriptedModel) -> None: ...

    def is_ready(self) -> bool: ...

    def turn(self) -> None: ...

    def command(self, name: str) -> None:
        words = [self.program, *self.commands[name]]
        done = subprocess.run(
            words, env=self.variables, cwd=self.home, input="", capture_output=True, text=True
        )
        assert not done.returncode
        assert name != "message" or "Hello" in done.stdout, done.stdout + done.stderr

    @contextmanager
    def daemon(self) -> Iterator[subprocess.Popen[bytes]]:
        words = [self.program, *self.commands["daemon"]]
        log = self.home / "daemon.out"
        with (
            log.open("w") as out,
            subprocess.Popen(
                words, env=self.variables, cwd=self.home, stdout=out, stderr=out
            ) as process,
        ):
            try:
                while not self._answers():
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.005)
                with self.open:
                    yield process
            finally:
                process.kill()

    def _answers(self) -> bool:
        with suppress(httpx2.TransportError, DaemonDown):
            return self.is_ready()
        return False


class Duoduo(Agent):
    packages: ClassVar = [
        *("--constraints", str(CHECKOUT / "constraints.txt")),
        *("--reinstall-package", "duoduo", str(CHECKOUT)),
    ]
    commands: ClassVar = {
        "init": ["init"],
        "status": ["daemon", "status"],
        "daemon": ["daemon", "run"],
        "message": ["chat", "-m", "hi"],
    }

    def set_up(self, model: ScriptedModel) -> None:
        self.variables |= model.variables()
        self.client = Client(self.home / ".duoduo/run/daemon.sock")
        self.events: Iterator[dict] | None = None
        self.command("init")

    def is_ready(self) -> bool:
        return self.client.request("GET", "/v1/status")["running"]

    def turn(self) -> None:
        self.events = self.events or iter(
            self.open.enter_context(closing(self.client.events(session="stdio:x")))
        )
        sent = self.client.send("stdio:x", "hi")
        answer = next(
            event for event in self.events if sent in event["payload"].get("in_reply_to", ())
        )
        assert "Hello" in answer["payload"]["text"]


class Nanobot(Agent):
    packages: ClassVar = ["nanobot-ai==0.5.0"]
    commands: ClassVar = {
        "init": ["onboard"],
        "status": ["status"],
        "daemon": ["gateway"],
        "message": ["agent", "-m", "hi"],
    }

    @classmethod
    def install(cls) -> None:
        super().install()
        # Offline it needs a tokenizer's file, which this wheel carries.
        subprocess.run(
            [
                UV,
                "pip",
                "install",
                "-q",
                "--no-deps",
                "--target",
                PEERS / "tokens",
                "llama-index-core",
            ],
            check=True,
        )

    def set_up(self, model: ScriptedModel) -> None:
        self.command("init")
        path = self.home / ".nanobot/config.json"
        config = json.loads(path.read_text())
        config["agents"]["defaults"] |= {"provider": "custom", "model": model.name}
        config["providers"]["custom"] |= {"apiKey": model.key, "apiBase": model.url}
        config["channels"].setdefault("websocket", {})["token"] = TOKEN
        path.write_text(json.dumps(config))
        shutil.copytree(
            next(PEERS.glob("tokens/**/tiktoken_cache")),
            path.parent / "cache/tiktoken",
            dirs_exist_ok=True,
        )
        self.socket = None

    def is_ready(self) -> bool:
        self.token = self.http.get("http://127.0.0.1:8765/webui/bootstrap").json()["token"]
        return True

    def turn(self) -> None:
        if not self.socket:
            self.socket = self.open.enter_context(
                connect(f"ws://127.0.0.1:8765/?client_id=x&token={self.token}")
            )
            self.socket.send(json.dumps({"type": "attach", "chat_id": "x"}))
        message = {
            "type": "message",
            "chat_id": "x",
            "content": "hi",
            "webui": True,
            "turn_id": str(uuid.uuid4()),
        }
        self.socket.send(json.dumps(message))
        heard = ""
        while "turn_end" not in heard:
            heard += self.socket.recv(60)
        assert "Hello" in heard, heard


class Hermes(Agent):
    packages: ClassVar = ["hermes-agent==0.19.0", "aiohttp"]
    commands: ClassVar = {
        "status": ["status"],
        "daemon": ["gateway", "run"],
        "message": ["-z", "hi"],
    }
    sessions = "http://127.0.0.1:8642/api/sessions"

    def set_up(self, model: ScriptedModel) -> None:
        folder = self.home / ".hermes"
        folder.mkdir()
        chosen = {
            "provider": "custom",
            "base_url": model.url,
            "default": model.name,
            "api_key": model.key,
        }
        (folder / "config.yaml").write_text(
            json.dumps({"model": chosen, "security": {"allow_lazy_installs": False}})
        )
        (folder / ".env").write_text(f"API_SERVER_ENABLED=true\nAPI_SERVER_KEY={TOKEN}\n")

    def is_ready(self) -> bool:
        return self.http.post(self.sessions, json={"id": "x"}).is_success

    def turn(self) -> None:
        reply = self.http.post(f"{self.sessions}/x/chat", json={"message": "hi"}).text
        assert "Hello" in reply, reply
