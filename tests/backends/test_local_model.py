import asyncio
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import psutil
import pytest
from tests.harness import Cli

from duoduo.backends.builtin import catalogue, download
from duoduo.refusal import Refusal

WEIGHTS = os.urandom(300_000)
FILES = ["mmproj-Q4_K_M.gguf", "m-Q4_K_M.gguf", "q8/m-Q8_0-00001-of-00002.gguf"]
FILES += ["q8/m-Q8_0-00002-of-00002.gguf"]
QWEN = catalogue.find("qwen3-1.7b")


class Hub(BaseHTTPRequestHandler):
    """Breaks off the first download half-way."""

    ranges = None

    def log_message(self, *arguments):
        pass

    def do_HEAD(self, start=0):
        self.send_response(403 if "Qwen3-4B" in self.path else 206 if start else 200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(WEIGHTS).hexdigest()}"')
        self.send_header("Content-Length", str(len(WEIGHTS) - start))
        self.end_headers()

    def list_files(self):
        files = [{"type": "file", "path": name, "size": len(WEIGHTS), "oid": "0"} for name in FILES]
        content = json.dumps(files).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        if "/tree/" in self.path:
            self.list_files()
        elif "/maker/" in self.path:
            self.do_HEAD()
            self.wfile.write(WEIGHTS)
        else:
            self.break_off_once()

    def break_off_once(self):
        self.ranges.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
        self.do_HEAD(start)
        self.wfile.write(WEIGHTS[start:] if start else WEIGHTS[:150_000])


@pytest.fixture
def hub(cli, initialised):
    server = HTTPServer(("127.0.0.1", 0), type("Handler", (Hub,), {"ranges": []}))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    cli.variables |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_OFFLINE": "0",
        "ALADUO_BASE_URL": "",
    }
    yield server.RequestHandlerClass
    server.shutdown()
    server.server_close()


def test_a_download_resumes_and_a_truncated_model_is_named(cli, hub):
    assert "HTTP 403" in cli("model", "pull", "qwen3-4b", status=1).stderr
    assert "resumes" in cli("model", "use", QWEN.name, status=1).stderr
    cli("model", "use", QWEN.name)
    assert hub.ranges == [0, 150_000]
    assert QWEN.path(cli.home).read_bytes() == WEIGHTS
    assert [each["name"] for each in cli.json("model", "list") if each["in_use"]] == [QWEN.name]
    os.truncate(QWEN.path(cli.home), 1000)
    failure = cli("chat", "-m", "kept", status=1).stderr
    assert failure.startswith("model_damaged")
    assert failure.count("\n") == 1
    assert cli.spine()[0]["payload"]["text"] == "kept"


@pytest.mark.parametrize(
    ("typed", "files"), [("maker/M-GGUF", FILES[1:2]), ("hf.co/maker/M-GGUF:q8_0", FILES[2:])]
)
def test_any_model_on_the_hub_can_be_used(cli, hub, typed, files):
    cli("model", "use", typed)
    folder = cli.home.var / "cache/models/hub/maker/M-GGUF"
    assert sorted(folder.rglob("*.gguf")) == [folder / name for name in files]
    (row,) = [each for each in cli.json("model", "list") if each["in_use"]]
    assert row["name"] == f"maker/M-GGUF/{files[0]}"
    assert row["capable"] is None


def test_free_space_is_checked_first(tmp_path):
    with pytest.raises(Refusal, match=r"4,000,000 GB needed, [\d,.]+ GB free"):
        download.check_space(tmp_path, 4 * 10**15)


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("starter"), {})
    return download.pull(catalogue.find(catalogue.STARTER), cli.home, print)


@pytest.mark.heavy
def test_tell_it_once_and_a_new_session_knows(cli, starter):
    cli.variables["ALADUO_BASE_URL"] = ""
    (cli.home.var / "cache").mkdir(parents=True)
    (cli.home.var / "cache" / "models").symlink_to(starter.parent)
    assert "starter model" in cli("chat", "-m", "Remember that my locker code is 4417.").stderr
    cli("tick", "--drain")
    assert "4417" in cli("chat", "--session", "other", "-m", "What is my locker code?").stdout


@pytest.mark.heavy
@pytest.mark.timeout(400)
async def test_the_model_is_private_yields_to_a_conversation_and_unloads(duo, starter):
    (duo.home.var / "cache").mkdir()
    (duo.home.var / "cache" / "models").symlink_to(starter.parent)
    await duo.restart(ALADUO_BASE_URL="")
    await duo.say("Hello")
    (child,) = [
        each
        for each in psutil.Process().children()
        if "duoduo.backends.builtin.llama" in each.cmdline()
    ]
    (address,) = [each.laddr for each in child.net_connections() if each.status == "LISTEN"]
    refused = await asyncio.to_thread(
        httpx2.post, f"http://127.0.0.1:{address.port}/v1/chat/completions", json={}
    )
    assert address.ip == "127.0.0.1"
    assert refused.status_code == 401
    background = await duo.admit("Write a very long story about a dragon.", "inbox:story", "task")
    await duo.until(lambda: duo.events("agent.input", "inbox:story"))
    conversation = await duo.say("What is two plus two?")
    assert conversation.seq < (await duo.answer(background)).seq
    await duo.clock.advance(601)
    await duo.until(lambda: not child.is_running())
