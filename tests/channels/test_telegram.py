import os
import re
import shutil
import signal
import subprocess
import threading

import pytest
from tests.channels.telegram_standin import OWNER, TOKEN, error
from tests.computer.sites import Site
from tests.harness import PROGRAM, require, until

from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call

SESSION = f"telegram:{OWNER}"
PNG = b"\x89PNG\r\n\x1a\n picture"


async def start(duo, telegram, **changes):
    for name, value in (telegram.variables() | {"TELEGRAM_OWNER": str(OWNER)} | changes).items():
        duo.environment.set(name, value)
    return await duo.op("channel telegram start")


async def shown(duo, telegram, text):
    return await duo.until(
        lambda: next((each for each in telegram.sent if text in each.get("text", "")), None)
    )


def test_install_names_pairing_as_the_next_step(cli):
    assert "`duoduo channel telegram pair`" in cli("channel", "install", "telegram").stdout


async def test_replies_files_and_buttons_survive_refusals(duo, model, telegram, project):
    await start(duo, telegram)
    files = {"a.png": PNG, "odd.png": b"not a picture", "empty.txt": b""}
    for name, content in files.items():
        (duo.home.workspace / name).write_bytes(content)
    model.will(
        Say(calls=[("Attach", {"path": name}) for name in files]),
        "😀" * 3000 + " [a](https://a.example/b)",
    )
    slow = error(429, "Too Many Requests", retry_after=1)
    broken = error(400, "Bad Request: can't parse entities")
    telegram.upon("sendMessage", slow, error(502, "Bad Gateway"), None, broken)
    telegram.say("send them")
    await shown(duo, telegram, "I could not send empty.txt")
    first, second, photo, document, _ = telegram.sent
    assert (first["text"] + second["text"]).count("😀") == 3000
    assert second["entities"] == []
    assert "https://a.example/b" in second["text"]
    assert photo["photo"] == ("a.png", PNG)
    assert document["document"] == ("odd.png", b"not a picture")

    await duo.op("session config", words=[SESSION, "set", f"workspace={project}"])
    model.will(call("Write", path="x.txt", content="x"), "written")
    telegram.say("write")
    allow, always, deny = (await shown(duo, telegram, "May I do this?"))["buttons"]
    assert allow["text"] == "Allow"
    assert always["text"] == "Always allow"
    assert deny["text"] == "Deny"
    telegram.click(allow["callback_data"], sender=7)
    await duo.until(lambda: "answerCallbackQuery" in telegram.calls)
    assert await duo.op("approvals list")
    telegram.click(allow["callback_data"])
    await shown(duo, telegram, "written")
    assert (project / "x.txt").read_text() == "x"


async def test_status_tells_the_truth_and_the_offset_waits_for_the_spine(duo, telegram):
    async def has_problem(words):
        return words in " ".join(await duo.problems())

    async def last_receive():
        return (await duo.op("channel telegram status"))["last_receive"]

    with pytest.raises(Refusal, match="bad_token"):
        await start(duo, telegram, TELEGRAM_BOT_TOKEN="1:a-wrong-token")
    duo.configure({"telegram.poll_seconds": 1}, "config/telegram.md")
    hung = threading.Event()
    telegram.upon(
        "getUpdates",
        None,
        *[lambda normal: hung.wait(30) and (200, {"ok": True, "result": []})] * 20,
    )
    await start(duo, telegram)
    await duo.until(last_receive)
    duo.clock.jump(90)
    await duo.op("channel notice", kind="telegram", session=SESSION, text="Sending still works")
    await shown(duo, telegram, "Sending still works")
    assert (await duo.op("channel telegram status"))["last_receive_age"] >= 90
    await duo.until(lambda: has_problem("Timed out"))
    await duo.until(lambda: len(telegram.faults["getUpdates"]) < 19)  # It tried again.
    telegram.faults.clear()
    hung.set()

    blocked = duo.files(SESSION)
    blocked.parent.mkdir(exist_ok=True)
    blocked.write_text("A file where the folder belongs, so that nothing can be stored.")
    telegram.say(document=telegram.file(b"data", file_name="a.txt"))
    await duo.until(lambda: has_problem("storage_failed"))
    assert len(telegram.updates) == 1
    assert not duo.events("channel.message")
    blocked.unlink()
    await duo.until(lambda: duo.events("agent.result") and not telegram.updates)
    telegram.upon("getUpdates", error(409, "Conflict: terminated by other getUpdates request"))
    await duo.until(lambda: has_problem("Another program or device is using this bot's token"))
    assert TOKEN.partition(":")[2].encode() not in duo.stored_bytes()


@pytest.mark.usefixtures("initialised")
def test_pairing_and_then_kills_at_each_step(cli, model, telegram):
    def status(name="channel telegram status"):
        return cli.client.operate(name, {}, print)

    def kill(name):
        os.kill(status(name)["pid"], signal.SIGKILL)

    cli.variables |= telegram.variables()
    assert (
        "pairing_expired" in cli("channel", "telegram", "pair", "--minutes", "0", status=2).stderr
    )
    command = [PROGRAM, "channel", "telegram", "pair"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=cli.variables, stdout=pipe, stderr=pipe, text=True
    ) as pairing:
        invitation = next(line for line in pairing.stderr if "t.me/duo_bot" in line)
        code = re.search(r"t.me/duo_bot\?start=(\w+)", invitation)[1]
        telegram.say("WRONGCODE1", sender=7)
        telegram.say(code, sender=8, chat=-5)
        telegram.say(f"/start {code}")
        telegram.say(code, sender=9)
        assert f"({OWNER}) can chat with @duo_bot" in pairing.communicate()[0]
    assert f"TELEGRAM_OWNER='{OWNER}'" in cli.home.env_file.read_text()

    # The channel dies before Telegram has taken the reply, and then the daemon dies with a turn
    # under way.
    model.will("first", Say("cut", hold=threading.Event()), "second")
    telegram.upon(
        "sendMessage", lambda normal: kill("channel telegram status") or error(502, "Bad Gateway")
    )
    message = telegram.say("one")
    until(lambda: len(telegram.sent) == 2)
    telegram.say("two")
    until(lambda: len(model.requests) == 2)
    kill("daemon status")
    telegram.push(message=message)
    until(lambda: not cli.client.is_up())
    cli("daemon", "start")
    until(lambda: len(telegram.sent) == 3 and not telegram.updates)
    assert [text.split()[0] for text in telegram.texts()] == ["Paired.", "first", "second"]
    assert [
        event["payload"]["text"] for event in cli.spine() if event["type"] == "channel.message"
    ] == ["one", "two"]
    cli("channel", "telegram", "unpair")
    telegram.webhook = "https://elsewhere.example"
    said = cli("channel", "telegram", "doctor", status=1).stdout
    assert "FAIL No account is paired" in said
    assert "ok   The token" in said
    assert "FAIL This bot has a webhook" in said


@pytest.mark.heavy
async def test_an_approvals_picture_comes_before_its_question(duo, model, telegram):
    require(shutil.which("chromium"), "Chromium")
    duo.configure({"computer.enabled": True, "before_acting": "act"})
    await start(duo, telegram)
    with Site() as site:
        site.pages["/"] = "<button>Pay</button>"
        model.will(call("Browser", action="open", url=site.url))
        model.will(call("Browser", action="click", ref="e1"))
        telegram.say(f"Pay at {site.url}")
        question = await shown(duo, telegram, 'Click button "Pay"')
    assert "photo" in telegram.sent[telegram.sent.index(question) - 1]
