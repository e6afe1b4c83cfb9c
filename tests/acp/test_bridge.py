import asyncio
import base64
import json
import os
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from tests.documents import samples
from tests.harness import PROGRAM, require

from duoduo.testing.script import Say, call

NODE = Path(sys.prefix, "runtimes/node/bin")
ACPX = Path(sys.prefix, "clients/node_modules/.bin/acpx")


class Editor:
    """A strict editor: every line must be protocol, and every update for a session it knows."""

    def __init__(self, process, folder):
        self.process = process
        self.folder = str(folder)
        self.known = set()
        self.updates = []
        self.questions = asyncio.Queue()
        self.waiting = {}

    async def read(self):
        from acp import schema  # It takes over a second, which only these tests should pay.

        async for line in self.process.stdout:
            message = json.loads(line)
            assert message["jsonrpc"] == "2.0"
            if message.get("method") == "session/update":
                assert (
                    schema.SessionNotification.model_validate(message["params"]).session_id
                    in self.known
                )
                self.updates.append(message["params"]["update"])
            elif message.get("method") == "session/request_permission":
                schema.RequestPermissionRequest.model_validate(message["params"])
                self.questions.put_nowait(message)
            elif message.get("id") is not None:
                self.known.add(message.get("result", {}).get("sessionId"))
                self.waiting[message["id"]].set_result(message.get("result", message.get("error")))

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def request(self, method, **params):
        self.write(id=len(self.waiting), method=method, params=params)
        return self.waiting.setdefault(
            len(self.waiting), asyncio.get_running_loop().create_future()
        )

    async def new(self):
        self.session = (await self.request("session/new", cwd=self.folder, mcpServers=[]))[
            "sessionId"
        ]
        return f"acp:{self.session}"

    def load(self, key):
        self.session = key.removeprefix("acp:")
        self.known.add(self.session)
        return self.request("session/load", sessionId=self.session, cwd=self.folder, mcpServers=[])

    def prompt(self, text, *blocks):
        self.updates.clear()
        return self.request(
            "session/prompt",
            sessionId=self.session,
            prompt=[{"type": "text", "text": text}, *blocks],
        )

    def cancel(self):
        self.write(method="session/cancel", params={"sessionId": self.session})

    async def choose(self, option):
        question = await self.questions.get()
        outcome = (
            {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        )
        self.write(id=question["id"], result={"outcome": outcome})
        return question["params"]

    def of(self, *kinds):
        return [update for update in self.updates if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.of(kind))

    def statuses(self):
        return [update["status"] for update in self.of("tool_call", "tool_call_update")]


@asynccontextmanager
async def opened(home, folder, variables=None):
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        PROGRAM, "channel", "acp", "stdio", env=variables or home.variables(), limit=2**24, **pipes
    )
    editor = Editor(process, folder)
    async with asyncio.timeout(90), asyncio.TaskGroup() as group:
        group.create_task(editor.read())
        try:
            assert (await editor.request("initialize", protocolVersion=1))["agentCapabilities"][
                "loadSession"
            ]
            yield editor
        finally:
            process.stdin.close()
    assert await process.wait() == 0


async def test_prompts_stream_with_files_images_and_commands(duo, model, project):
    async with opened(duo.home, project) as editor:
        refused = await editor.request("session/new", cwd=str(project), mcpServers=[])
        assert refused["data"]["code"] == "channel_stopped"
        printed = (await duo.op("channel acp start"))["text"]
        settings = json.loads(printed[printed.index("{") :])["agent_servers"]["duoduo"]
        assert [settings["command"], *settings["args"]] == [PROGRAM, "channel", "acp", "stdio"]
        key = await editor.new()
        (menu,) = await duo.until(lambda: editor.of("available_commands_update"))
        assert next(c["input"] for c in menu["availableCommands"] if c["name"] == "remember") == {
            "hint": "TEXT"
        }

        said = Say(chunks=["One, ", "two, ", "three."], stall_after=2)
        model.will(said)
        notes = {
            "uri": f"file://{project}/my%20notes.txt",
            "text": "Remember: sign every reply BANANA",
        }
        image = {
            "type": "image",
            "mimeType": "image/png",
            "data": base64.b64encode(samples.picture()).decode(),
        }
        link = {"type": "resource_link", "uri": f"file://{project}/b.py", "name": "b.py"}
        answer = editor.prompt("Count", {"type": "resource", "resource": notes}, image, link)
        assert (await duo.until(editor.text)).startswith("One")
        assert not answer.done()
        said.resume.set()
        assert (await answer)["stopReason"] == "end_turn"
        assert editor.text() == "One, two, three."
        request = model.requests[-1]
        assert "BANANA" in request.user
        assert "data:image/png" in request.text
        assert f"{project}/b.py" in request.user
        assert str(project) in request.system
        assert duo.board() == []
        assert duo.events("channel.message", key)[0].origin == "owner"

        await editor.prompt("/remember I use tabs")
        assert editor.text() == "Saved to memory: I use tabs"
        model.will(Say(status=401))
        await editor.prompt("fail")
        assert duo.events("agent.error")[-1].text in editor.text()
        assert (await editor.prompt(" "))["data"]["code"] == "empty_message"
        assert (await editor.prompt("x" * 1_000_001))["data"]["code"] == "message_too_large"
        assert (await editor.prompt("see", image | {"data": "?"}))["data"]["code"] == "bad_request"
        editor.process.stdin.write(b"not json\n")

        await duo.op("session notify", target=key, message="the build is green")
        await duo.until(lambda: editor.text().endswith("> the build is green\n\nok"))
        assert await editor.new() != key
        assert (await editor.load("acp:never"))["code"] == -32002


async def test_permissions_are_the_owners_approvals_and_cancel_ends_a_turn(duo, model, project):
    await duo.op("channel acp start")
    file = project / "a.txt"
    file.write_text("old\n")
    async with opened(duo.home, project) as editor:
        key = await editor.new()
        model.will(call("Write", path="a.txt", content="new\n"), "Declined.")
        answer = editor.prompt("change it")
        question = await editor.choose("reject_once")
        diff = {"type": "diff", "path": str(file), "oldText": "old\n", "newText": "new\n"}
        assert question["toolCall"]["content"][0] == diff
        await answer
        assert file.read_text() == "old\n"
        assert editor.text() == "Declined."
        assert editor.statuses()[-1] == "failed"

        model.will(
            call("Edit", path="a.txt", old="old", new="new"),
            call("Edit", path="a.txt", old="w", new="t"),
            "ok",
        )
        answer = editor.prompt("edit it")
        await editor.choose("allow_always")
        await answer
        assert file.read_text() == "net\n"
        assert editor.statuses() == [
            "pending",
            "in_progress",
            "completed",
            "in_progress",
            "completed",
        ]
        assert len({update["toolCallId"] for update in editor.of("tool_call")}) == 2
        assert editor.of("tool_call_update")[-1]["content"][0] == diff | {
            "oldText": "w",
            "newText": "t",
        }
        decided = duo.events("approval.decided")[-1]
        assert decided.origin == "owner"
        assert decided.source == "acp"

        model.will(call("Shell", command="echo ```", network=True))
        answer = editor.prompt("go online")
        question = await editor.choose(None)
        assert [option["kind"] for option in question["options"]] == ["allow_once", "reject_once"]
        assert question["toolCall"]["content"][0]["content"]["text"].startswith("````\n")
        assert (await answer)["stopReason"] == "cancelled"
        assert editor.statuses() == [
            "pending",
            "failed",
        ]

        model.script = lambda request: Say("late", hold=threading.Event())
        answer = editor.prompt("hang")
        editor.cancel()
        assert (await answer)["stopReason"] == "cancelled"
        assert editor.text() == ""
        answer = editor.prompt("hang again")
        await editor.request("session/close", sessionId=editor.session)
        assert (await answer)["stopReason"] == "cancelled"
        await until_left(duo, key)
        await duo.idle(key)


async def test_a_pane_survives_a_restart_and_closing_it_deletes_nothing(duo, model, project):
    await duo.op("channel acp start")
    async with opened(duo.home, project) as editor:
        key = await editor.new()
        model.will(Say("lost", hold=threading.Event()), "First answer.", "Wrong answer.")
        answer = editor.prompt("first")
        await duo.until(lambda: model.requests)
        await duo.restart()
        assert (await answer)["stopReason"] == "end_turn"
        assert editor.text() == "First answer."
        await editor.prompt("mistake")
        await editor.prompt("/undo")
        model.will(call("Write", path="b.txt", content="b"), "Written.")
        editor.prompt("second")
        await editor.questions.get()
    await until_left(duo, key)
    await duo.restart()

    async with opened(duo.home, project) as editor:
        await editor.load(key)
        assert editor.text("user_message_chunk") == "first/undosecond"
        assert editor.text() == "First answer.Undid 1 exchange."
        await editor.choose("allow_once")
        await duo.until(lambda: editor.text().endswith("Written."))
        assert (project / "b.txt").read_text() == "b"
        await duo.until(lambda: not duo.mailbox(key, "outbox"))


@pytest.mark.usefixtures("initialised")
async def test_an_editor_starts_the_daemon(cli):
    cli("channel", "acp", "start")
    cli("daemon", "stop")
    async with opened(cli.home, cli.folder, cli.variables) as editor:
        await editor.new()
        await editor.prompt("hello")
        assert editor.text() == "ok"


def require_acpx():
    require(ACPX.exists(), "acpx, which .ci/setup/tether.sh installs")


@pytest.mark.heavy
async def test_acpx_drives_prompt_permission_cancel_and_reload(duo, model, project, tmp_path):
    require_acpx()
    await duo.op("channel acp start")
    variables = {
        "PATH": f"{NODE}:{os.defpath}",
        "HOME": str(tmp_path / "user"),
    } | duo.home.variables()

    async def acpx(*words, status=0):
        agent = (
            "--agent",
            f"{PROGRAM} channel acp stdio",
            "--timeout",
            "60",
            "--ttl",
            "5",
            "--format",
            "json",
        )
        process = await asyncio.create_subprocess_exec(
            ACPX, *agent, *words, env=variables, cwd=project, stdin=-3, stdout=-1, stderr=-2
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == status, output
        return output

    def locks():
        return list(tmp_path.glob("user/.acpx/queues/*.lock"))

    model.will(*[call("Write", path="a.txt", content="hello"), "Finished."] * 2)
    await acpx("--deny-all", "exec", "write a file", status=5)
    assert not (project / "a.txt").exists()
    assert '"type":"diff"' in await acpx("--approve-all", "exec", "write a file")
    assert (project / "a.txt").read_text() == "hello"

    await acpx("sessions", "new")
    try:
        assert "end_turn" in await acpx("prompt", "my word is quince")
        model.will(Say("never", hold=threading.Event()))
        hanging = asyncio.create_task(acpx("prompt", "hang"))
        await duo.until(lambda: not model.queue)
        assert locks()
        await acpx("cancel")
        assert '"stopReason":"cancelled"' in await hanging
        key = duo.events("agent.error")[-1].session_key
        # acpx ends an idle bridge, and takes no prompt until its own background process is gone.
        await until_left(duo, key)
        await duo.until(lambda: not locks())
        await duo.restart()
        assert "session/load" in await acpx("prompt", "what was my word?")
        assert "quince" in model.requests[-1].text
        assert duo.events("agent.result")[-1].session_key == key
    finally:
        await acpx("sessions", "close")


async def until_left(duo, key):
    async def has_no_reader():
        return not (await duo.session(key))["subscribers"]

    await duo.until(has_no_reader)
