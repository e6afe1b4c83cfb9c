import asyncio
import os
import signal
import threading

import pytest
from tests.channels.feishu_standin import (
    DM,
    GROUP,
    GUEST,
    OWNER,
    SECRET,
    TICKET,
    buttons,
    error,
    words,
)

from duoduo.operations.registry import Caller
from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call

PNG = b"\x89PNG\r\n\x1a\n picture"
TABLE = "| a | b |\n| - | - |\n| cell{0} | x |\n\n"


class Chat:
    """The stand-in from the event loop, which the daemon shares."""

    def __init__(self, duo, service):
        self.duo = duo
        self.service = service
        self.seen = 0

    async def start(self, **changes):
        for name, value in (self.service.variables() | changes).items():
            self.duo.environment.set(name, value)
        await self.duo.op("channel feishu start")
        await self.duo.until(lambda: self.service.connection)

    async def kill(self):
        old = self.service.connection

        async def is_restarting():
            return (await self.duo.op("channel feishu status"))["state"] == "restarting"

        os.kill((await self.duo.op("channel feishu status"))["pid"], signal.SIGKILL)
        await self.duo.until(is_restarting)
        await self.duo.clock.advance(5)
        await self.duo.until(lambda: self.service.connection not in (None, old))

    async def next(self):
        await self.duo.until(lambda: len(self.service.sent) > self.seen)
        self.seen += 1
        return self.service.sent[self.seen - 1]

    async def ask(self, *arguments, **fields):
        await self.say(*arguments, **fields)
        return await self.next()

    async def delivered(self):
        await self.duo.until(
            lambda: not any(self.duo.mailbox(f"feishu:{DM}", box) for box in ("inbox", "outbox"))
        )

    def __getattr__(self, name):
        return lambda *arguments, **fields: asyncio.to_thread(
            getattr(self.service, name), *arguments, **fields
        )


@pytest.fixture
def chat(duo, feishu):
    return Chat(duo, feishu)


async def test_the_owners_chat(duo, model, feishu, chat):
    await chat.start()
    await chat.say("let me in", GUEST, "oc_other")
    await chat.say("and me", GUEST, GROUP)
    await chat.push({}, "im.chat.updated_v1")
    model.will("<at id=all></at> List<int> `a<b` ![x](https://a.example/x.png)")
    first = await chat.say("hello")
    assert (
        len(duo.events("channel.message")) == 1
    )  # It was on the spine before the acknowledgement.
    reply = await chat.next()
    assert "&#60;at id=all>&#60;/at> List&#60;int> `a<b` [x]" in words(reply)
    assert "scripted" in words(reply)
    assert "workspace" in (duo.home.instance(f"feishu:{DM}") / "descriptor.md").read_text()
    assert (await duo.op("channel feishu status"))["details"] == {
        "last turned away": f"{GUEST} in {GROUP}"
    }
    await chat.ask("/clear")
    await chat.push(first)
    await chat.push(first | {"message": first["message"] | {"message_id": "om_new"}})
    assert "locked" in words(await chat.ask("/setup"))
    assert len(model.requests) == 1
    await chat.ask("hello", parent_id=reply["id"])
    assert len(model.requests) == 2
    assert "List<int>" in duo.events("channel.message")[-1].payload["quoted"]

    feishu.files |= {"img_1": PNG, "file_1": b"a,b"}
    line = [
        {"tag": "text", "text": "see "},
        {"tag": "a", "text": "this", "href": "https://a.example"},
    ]
    post = {"title": "Title", "content": [line, [{"tag": "img", "image_key": "img_1"}]]}
    table = feishu.message({"file_key": "file_1", "file_name": "t.csv"}, type="file")["message"][
        "message_id"
    ]
    await chat.ask(post, type="post", parent_id=table)
    payload = duo.events("channel.message")[-1].payload
    assert payload["text"] == "Title\nsee [this](https://a.example)"
    assert [each["name"] for each in payload["attachments"]] == ["image.png", "t.csv"]
    bundle = feishu.message({"content": "Merged and Forwarded Message"}, type="merge_forward")
    inner = feishu.message("Remember that I sign as BANANA")["message"]["message_id"]
    feishu.messages[bundle["message"]["message_id"]] += feishu.messages[inner]
    await chat.push(bundle)
    await chat.next()
    assert "BANANA" in duo.events("channel.message")[-1].payload["quoted"]
    assert duo.board() == []
    assert "(sticker)" in words(await chat.ask({"file_key": "s"}, type="sticker"))
    assert "big.iso is too large" in words(
        await chat.ask({"file_key": "big", "file_name": "big.iso"}, type="file")
    )
    assert not any(
        secret.encode() in duo.stored_bytes() for secret in (SECRET, TICKET, feishu.token)
    )


async def test_the_owner_learns_their_id_from_status_as_the_skill_says(duo, feishu, chat):
    await chat.start(FEISHU_BOT_OWNER=None)
    await chat.say("hello")
    turned_away = (await duo.op("channel feishu status"))["details"]["last turned away"]
    old = feishu.connection
    duo.environment.set("FEISHU_BOT_OWNER", turned_away.split()[0])
    await duo.op("channel feishu restart")
    await duo.until(lambda: feishu.connection not in (None, old))
    assert words(await chat.ask("hello again")).startswith("ok")


async def test_the_model_is_told_of_a_picture_that_did_not_arrive(duo, model, chat):
    await chat.start()
    post = {"content": [[{"tag": "text", "text": "See this"}, {"tag": "img", "image_key": "big"}]]}
    await chat.say(post, type="post")
    await duo.until(lambda: model.requests)
    assert "Part of this message did not arrive" in model.requests[0].user


async def test_a_reply_arrives_whole_and_once_whatever_goes_wrong(duo, model, feishu, chat):
    await chat.start()
    model.will(
        "".join(map(TABLE.format, range(6))) + f"```\n{TABLE.format(6)}```\n" + '汉"<' * 12_000
    )
    await chat.say("tables")
    await chat.delivered()
    whole = "".join(map(words, feishu.sent))
    assert all(f"cell{number}" in whole for number in range(7))
    assert whole.count("汉") == 12_000
    chat.seen = len(feishu.sent)

    await asyncio.sleep(1)  # Those cards have used up this second's five messages.
    feishu.token = "t-dummy-access-2"
    feishu.upon("send", error(99991400, 429, ("x-ogw-ratelimit-reset", 0)), error(230099))
    (duo.home.workspace / "a.png").write_bytes(PNG)
    (duo.home.workspace / "b.txt").write_text("b")
    model.will(
        Say(calls=[("Attach", {"path": "a.png"}), ("Attach", {"path": "b.txt"})]),
        '<at user_id="all"> List<int>',
    )
    plain = await chat.ask("refuse the card")
    image = await chat.next()
    file = await chat.next()
    assert plain["type"] == "text"
    assert words(plain).replace("\u200b", "").startswith('<at user_id="all"> List<int>\n')
    assert feishu.files[image["content"]["image_key"]] == PNG
    assert feishu.files[file["content"]["file_key"]] == b"b"

    # The channel dies with a reply that Feishu took but never confirmed, and a file that it had
    # only begun to fetch.
    gate = threading.Event()
    feishu.files["slow"] = b"at last"
    feishu.upon("send", lambda normal: [normal(), gate.wait(30)][0])
    feishu.upon("download", lambda normal: [gate.wait(30), normal()][1])
    model.will("taken", "got the file")
    assert "taken" in words(await chat.ask("one"))
    await chat.say({"file_key": "slow", "file_name": "slow.txt"}, type="file")
    await chat.kill()
    gate.set()
    assert "got the file" in words(await chat.next())
    assert "at last" in model.requests[-1].user
    old = feishu.connection
    await asyncio.to_thread(old.close)
    await duo.until(lambda: feishu.connection not in (None, old))
    assert words(await chat.ask("after a reconnect")).startswith("ok")


async def test_groups_and_secondary_chats(duo, model, feishu, chat, project):
    (duo.home.workspace / "site").mkdir()
    (project / "private.txt").write_text("ZEBRA-FILE")
    await duo.say("Remember that my locker code is ZEBRA-CODE")
    duo.configure({"folders": [str(project)]})
    await chat.start(FEISHU_ALLOW_FROM=f"ou_a, {GUEST}")
    assert "/setup" in words(await chat.ask("hello", OWNER, GROUP))
    choices = await chat.ask("/setup", OWNER, GROUP)
    assert choices["to"] == OWNER
    assert "site" not in words(await chat.next())
    offered = buttons(choices)
    assert list(offered) == ["The whole workspace", "site", "project", "No folder"]
    assert (await chat.click(offered["site"], GUEST))["toast"]["type"] == "error"
    assert (await chat.click(offered["site"]))["toast"]["content"] == "Connected to site."
    await chat.say("not for the bot", GUEST, GROUP, mention=False)
    assert "Only the owner" in words(await chat.ask("/setup", GUEST, GROUP))

    duo.configure(
        {"feishu.process_card": "sometimes"}, "config/feishu.md"
    )  # It is named, and stops no reply.
    assert "feishu.md line" in (await duo.problems())[0]
    before = len(model.requests)
    for sender in (OWNER, GUEST):
        model.will(
            Say(
                calls=[
                    ("Recall", {"query": "locker code"}),
                    ("Read", {"path": f"{project}/private.txt"}),
                ]
            ),
            "no",
        )
        await chat.ask("what is the locker code?", sender, GROUP)
    assert [event.origin for event in duo.events("channel.message", f"feishu:{GROUP}")] == [
        "owner",
        "guest",
    ]
    assert not any(
        "ZEBRA" in each.text or str(project) in each.system for each in model.requests[before:]
    )

    model.will(call("Write", path="x.txt", content="x"), "written")
    allow = buttons(await chat.ask("write", GUEST, GROUP))["Allow"]
    assert (await chat.click(allow, GUEST))["toast"]["type"] == "error"
    assert "Only the owner" in words(await chat.ask(f"/allow {allow['approval']}", GUEST, GROUP))
    for session, sender in [("stdio:main", (OWNER, DM)), (f"feishu:{DM}", (OWNER, GROUP))]:
        async with duo.socket_for(Caller("session", session, origins=())) as shell:
            proposal = {"path": "notes.md", "content": "Something private"}
            await asyncio.to_thread(shell.operate, "kernel propose", proposal, print)
        other = await duo.asked()
        if session != "stdio:main":
            await chat.next()
        assert "another conversation" in words(
            await chat.ask(f"/ALLOW {other.id.upper()}", *sender)
        )
    assert len(await duo.op("approvals list")) == 3
    assert not buttons({"card": (await chat.click(allow))["card"]["data"]})
    assert {words(await chat.next()).split()[0], words(await chat.next()).split()[0]} == {
        "Allowed.",
        "written",
    }
    assert (duo.home.workspace / "site" / "x.txt").exists()

    card = await chat.ask("/setup", GUEST, "oc_second")
    told = await chat.next()
    assert card["to"] == OWNER
    assert told["to"] == "oc_second"
    assert list(buttons(card)) == ["site", "project", "No folder"]
    assert (await chat.click(offered["The whole workspace"] | {"chat": "oc_second"}))["toast"][
        "type"
    ] == "error"
    await chat.click(buttons(card)["site"])
    model.will(call("Write", path="y.txt", content="y"))
    assert (await chat.ask("write", GUEST, "oc_second"))["to"] == OWNER


async def test_the_process_card(duo, model, feishu, chat):
    async def turn(during=None):
        hold = threading.Event()
        model.will(call("Recall", query="x"), Say("the answer", hold=hold))
        feishu.streamed.clear()
        await chat.say("work")
        await duo.until(lambda: any("`Recall`" in text for text in feishu.streamed))
        if during:
            await during()
        hold.set()
        await chat.delivered()
        shown = feishu.sent[chat.seen :]
        chat.seen = len(feishu.sent)
        assert not any(each["card"]["config"]["streaming_mode"] for each in shown)
        return [words(each).split("\n")[0] for each in shown]

    async def ten_minutes():
        feishu.elapsed += 600

    await chat.start()
    await chat.ask("with no process card")
    duo.configure({"feishu.process_card": "replace"}, "config/feishu.md")
    await duo.say("not from this channel", f"feishu:{DM}")
    await chat.next()
    assert not feishu.cards
    assert await turn() == await turn(chat.kill) == ["the answer"]
    assert await turn(ten_minutes) == ["- `Recall`", "the answer"]
    assert len(feishu.streamed) <= 4
    duo.configure({"feishu.process_card": "Keep"}, f"channels/feishu/{DM}/descriptor.md")
    assert await turn() == ["- `Recall`", "the answer"]
    assert words(feishu.sent[-2]).endswith("Done.")


async def test_doctor(duo, feishu, chat, cli):
    async def doctor(status):
        return await asyncio.to_thread(cli, "channel", "feishu", "doctor", status=status)

    with pytest.raises(Refusal, match="bad_credentials"):
        await chat.start(FEISHU_APP_SECRET="a-wrong-secret")
    assert "FAIL Credentials" in (await doctor(1)).stdout
    await chat.start()
    assert "channel_running" in (await doctor(2)).stderr
    await duo.op("channel feishu stop")
    await duo.until(lambda: not feishu.connection)
    feishu.upon("application", error(99991672))
    said = (await doctor(0)).stdout
    assert "Could not check: Callback" in said
    assert "ok   Release" in said
    assert "ok   Encryption" in said
    assert "ok   Scopes" in said
    feishu.scopes.remove("im:message.group_msg")
    assert "FAIL Scopes: grant im:message.group_msg," in (await doctor(1)).stdout
    feishu.app = {
        "callback_info": {"callback_type": "webhook"},
        "encryption": {"encryption_key": "k"},
    }
    feishu.versions = []
    said = (await doctor(1)).stdout
    assert all(
        f"FAIL {layer}" in said for layer in ("Callback subscription", "Release", "Encryption")
    )
