import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from tests.documents import samples
from tests.harness import serving

from duoduo.refusal import Failure
from duoduo.testing.script import call

KEY = "dummy-connection-key"
SCRIPT = Path(__file__).with_name("notes_server.py")
COMMAND = [sys.executable, str(SCRIPT)]
LONG = "fetch_the_quarterly_report_of_the_northern_sales_region_and_then_"


@contextmanager
def listening(mode):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = subprocess.DEVNULL
    command = [*COMMAND, mode, str(port)]
    with subprocess.Popen(command, stdout=quiet, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "running on" in line)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


async def test_tools_pass_the_gate_with_whole_results_and_distinct_names(duo, model, tmp_path):
    secret = {"token": KEY, "token_variable": "NOTES_TOKEN"}
    safe = f"look, bundle, {LONG}keep, {LONG}shred"
    connected = await duo.op("connect mcp", name="notes", command=COMMAND, safe=safe, **secret)
    assert connected["text"].startswith("Connected to notes, with 5 tools: look, erase")
    model.will(call("notes__look"), call("notes__erase", name="all"))
    message = await duo.send("go")
    assert '{"name": "all"}' in (await duo.asked()).text
    await duo.say("/allow")
    await duo.answer(message)
    assert model.requests[-1].results == ["token: True, model key: False", "erased all"]

    long_names = [name for name in model.requests[-1].tools if "quarterly" in name]
    (tmp_path / "picture").write_bytes(samples.picture())
    model.will(*map(call, long_names), call("notes__bundle", picture=str(tmp_path / "picture")))
    await duo.say("go")
    kept, shredded, bundle = model.requests[-1].results[2:]
    assert (kept, shredded) == ("kept", "shredded")
    assert bundle.startswith("[notes://1]\nBuy oats\n[Link: More, https://notes.example/2]")
    assert "data:image/png" in model.requests[-1].text


async def test_a_server_that_does_not_answer_is_not_added(duo):
    with pytest.raises(Failure, match="broken is not available"):
        await duo.op("connect mcp", name="broken", command=["false"], token=KEY, token_variable="T")
    assert await duo.op("connect list") == []
    assert KEY not in duo.home.env_file.read_text()


async def test_many_tools_are_listed_by_name_and_still_ask(duo, model):
    await duo.op("connect mcp", name="notes", command=[*COMMAND, "many"])
    model.will(
        call("Mcp", tool="notes__tool39"),
        call("Mcp", tool="notes__tool39", arguments={"name": "one"}),
    )
    message = await duo.send("go")
    await duo.op("approvals allow", id=(await duo.asked()).id)
    await duo.answer(message)
    assert "notes__tool39" in model.requests[0].text
    assert "Erases a note" not in model.requests[0].text
    described, erased = model.requests[-1].results
    assert '"required": ["name"]' in described
    assert erased == "erased one"


async def test_no_reply_waits_for_a_server_and_the_model_learns_that_it_is_down(duo, model):
    duo.configure({"mcp.hung": {"command": ["sleep", "600"]}, "mcp.gone": {"command": ["false"]}})
    await duo.say("hi")
    assert "hung has not answered yet" in model.requests[-1].text
    await duo.until(duo.problems)
    await duo.say("hi again")
    assert "gone is down" in model.requests[-1].text


async def test_a_block_pasted_into_the_settings_is_used(duo, model):
    block = {"notes": {"command": COMMAND[0], "args": COMMAND[1:], "safe": ["erase"]}}
    settings = f"---\nrecall.embeddings: false\nmcpServers: {json.dumps(block)}\n---\n"
    (duo.home.kernel / "config" / "global.md").write_text(settings)
    model.will(call("Mcp", tool="notes__erase", arguments={"name": "one"}))
    await duo.say("go")
    assert model.requests[-1].results == ["erased one"]


@pytest.mark.usefixtures("served")
def test_a_pasted_block_with_relative_paths_and_a_key(cli, model):
    (cli.folder / "server.py").symlink_to(SCRIPT)
    server = {"command": sys.executable, "args": ["server.py"], "env": {"NOTES_TOKEN": KEY}}
    block = "\ufeff" + json.dumps({"mcpServers": {"my_notes": server}}, indent=2)
    cli("connect", "mcp", "--from", "-", "--safe", "look", input=block)
    assert KEY not in (cli.home.kernel / "config" / "global.md").read_text()
    model.will(call("my-notes__look"))
    cli("chat", "-m", "go")
    assert model.requests[-1].results == ["token: True, model key: False"]
    cli("connect", "remove", "mcp.my-notes")
    assert KEY not in cli.home.env_file.read_text()


async def test_replacing_a_server_says_so_and_leaves_no_key_behind(duo):
    def block(**more):
        server = {"command": sys.executable, "args": [str(SCRIPT)], **more}
        return f"```json\n{json.dumps({'mcpServers': {'notes': server}})}\n```\n"

    await duo.op("connect mcp", block=block(env={"NOTES_TOKEN": KEY}))
    assert "replaces" in (await duo.op("connect mcp", block=block()))["text"]
    assert KEY not in duo.home.env_file.read_text()


async def test_a_server_over_http(duo, model):
    with listening("http") as url:
        await duo.op("connect mcp", name="notes", url=url, safe="erase")
        model.will(call("notes__erase", name="one"))
        await duo.say("go")
        await duo.stop()
    assert model.requests[-1].results == ["erased one"]


@pytest.mark.usefixtures("initialised")
def test_a_sign_in_happens_in_the_browser_and_is_refreshed(cli, model, tmp_path):
    browser = tmp_path / "browser"
    visit = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1]).read()"
    browser.write_text(f"#!{sys.executable}\n{visit}\n")
    browser.chmod(0o755)
    cli.variables["BROWSER"] = str(browser)
    with listening("oauth") as url:
        connected = cli("connect", "mcp", "notes", "--url", url, "--safe", "erase,expire")
        assert "Sign in to the server in your browser" in connected.stderr
        model.will(call("notes__expire"), call("notes__erase", name="one"))
        with serving(cli):
            cli("chat", "-m", "go")
    assert model.requests[-1].results == ["expired", "erased one"]
