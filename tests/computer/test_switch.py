import json

import pytest
from tests.harness import MAIN


async def test_it_is_off_until_it_is_turned_on(duo):
    assert (await duo.op("computer status"))["on"] is False
    assert (await duo.op("computer on"))["on"] is True
    await duo.restart()
    status = await duo.op("computer status")
    assert status["on"] is True
    assert status["latest"] is None
    assert (await duo.op("computer off"))["on"] is False


async def test_each_missing_thing_is_named(duo):
    duo.configure({"computer.browser": "/no/such/browser"})
    no_browser, no_display = (await duo.op("computer on"))["missing"]
    assert "No Chromium, Chrome or Edge" in no_browser
    assert "no display" in no_display


async def offered(duo, model, answering):
    await duo.answer(await answering)
    return {"Browser", "Desktop"} & set(model.requests[-1].tools)


async def test_only_the_owners_private_conversations_get_the_tools(duo, model):
    assert await offered(duo, model, duo.send("hi")) == set()
    await duo.op("computer on")
    assert await offered(duo, model, duo.send("hi")) == {"Browser", "Desktop"}
    for tool in model.requests[-1].body["tools"]:
        if tool["function"]["name"] in ("Browser", "Desktop"):
            assert len(json.dumps(tool)) < 1500
    assert await offered(duo, model, duo.admit("hi", MAIN, "assistant")) == set()
    assert await offered(duo, model, duo.admit("hi", "feishu:group", "guest")) == set()
    assert await offered(duo, model, duo.admit("hi", "feishu:group", "owner")) == set()


@pytest.mark.parametrize(("needs", "tools"), [("write", set()), ("browser", {"Browser"})])
async def test_a_routine_gets_a_tool_only_if_it_was_granted(duo, model, needs, tools):
    await duo.op("computer on")
    await duo.op("job add", name="check", schedule="daily 9am", message="Check", needs=needs)
    await duo.op("job run", name="check")
    await duo.until(lambda: model.requests)
    assert {"Browser", "Desktop"} & set(model.requests[0].tools) == tools


@pytest.mark.usefixtures("initialised")
def test_while_it_is_off_the_daemon_loads_none_of_it(cli):
    cli.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    cli("chat", "-m", "hi")
    imported = (cli.home.var / "daemon.err").read_text()
    assert "duoduo.core" in imported
    assert "duoduo.computer" not in imported


def test_signing_in_needs_a_display_and_a_web_address(cli):
    assert "no_display" in cli("computer", "sign-in", "example.org", status=2).stderr
    assert "bad_address" in cli("computer", "sign-in", "file:///x", status=2).stderr
