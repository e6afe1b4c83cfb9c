"""What is said in the owner's chat and an allowed group. These tests share one Feishu process."""

# ruff: noqa: F811 - The fixtures are imported.
import threading

from tests.channels.feishu_standin import DM, GROUP, GUEST, OWNER, Feishu, buttons, error, words
from tests.channels.test_feishu import PNG, Chat
from tests.sharing import duo, for_each_test, for_the_module, in_one_loop, model, shared  # noqa: F401

from duoduo.testing.script import Say, call

pytestmark = in_one_loop


@for_the_module
async def feishu(shared):
    with Feishu() as service:
        await Chat(shared, service).start(FEISHU_ALLOW_GROUPS=GROUP)
        yield service
        await shared.op("channel feishu stop")


@for_each_test
async def chat(duo, feishu):
    feishu.begin_anew()
    yield Chat(duo, feishu)
    for session in (f"feishu:{DM}", f"feishu:{GROUP}"):
        await duo.delivered(session)
    assert feishu.violations == []


async def test_what_may_be_a_forward_is_remembered_after_one_tap(duo, chat):
    question = await chat.ask("Remember that I sign as BANANA.")
    assert duo.board() == []
    await chat.click(buttons(question)["Allow"])
    assert await duo.until(duo.board) == ["I sign as BANANA."]


async def test_allow_after_deny_does_not_claim_to_have_allowed(duo, chat):
    offered = buttons(await chat.ask("Remember that I sign as BANANA."))
    assert (await chat.click(offered["Deny"]))["toast"]["content"] == "You chose: Deny"
    late = await chat.click(offered["Allow"])
    assert "changed nothing" in late["toast"]["content"]
    assert "already denied" in late["toast"]["content"]
    assert "You chose" not in str(late)
    assert (await chat.click(offered["Deny"]))["toast"]["content"] == "You chose: Deny"
    assert duo.board() == []


async def test_whatever_answers_a_message_stays_in_its_topic(duo, model, feishu, chat):
    first = (await chat.say("one", OWNER, GROUP, thread_id="omt_1"))["message"]["message_id"]
    assert (await chat.next())["topic"] == first
    assert "topic" not in await chat.ask("outside", OWNER, GROUP)
    inside = {"thread_id": "omt_1", "root_id": first, "parent_id": first}
    assert (await chat.ask({}, OWNER, GROUP, "sticker", **inside))["topic"] == first

    hold = threading.Event()
    model.will(call("Write", path="x.txt", content="x"), Say("written", hold=hold))
    question = await chat.ask("write", GUEST, GROUP, **inside)
    assert question["topic"] == first
    await chat.click(buttons(question)["Allow"])
    assert (await chat.next())["topic"] == first
    await duo.until(lambda: not duo.mailbox(f"feishu:{GROUP}", "outbox"))
    await chat.kill()
    hold.set()
    assert (await chat.next())["topic"] == first

    feishu.upon("reply", error(230011))
    assert (await chat.ask("recalled", OWNER, GROUP, thread_id="omt_2"))["to"] == GROUP


async def test_a_quoted_card_gives_its_text_once_the_scope_is_granted(duo, model, feishu, chat):
    table = {
        "tag": "table",
        "columns": [{"name": "a", "display_name": "Host"}],
        "rows": [{"a": "db1"}],
    }
    card = {
        "body": {"elements": [{"tag": "markdown", "content": "Disk is **full**"}, table]},
        "header": {"title": {"tag": "plain_text", "content": "Alert"}},
    }
    alert = feishu.message(card, GUEST, GROUP, "interactive")["message"]["message_id"]
    await chat.ask("why?", OWNER, GROUP, parent_id=alert)
    quoted = duo.events("channel.message")[-1].payload["quoted"]
    assert quoted == "Alert\nDisk is **full**\nHost\ndb1"
    feishu.scopes.remove("im:message.group_msg")
    assert "im:message.group_msg" in words(await chat.ask("why?", OWNER, GROUP, parent_id=alert))


async def test_uploads_keep_to_feishus_sizes(duo, model, chat):
    (duo.home.workspace / "big.png").write_bytes(PNG + bytes(10 * 2**20))
    (duo.home.workspace / "huge.bin").write_bytes(bytes(30 * 2**20 + 1))
    model.will(
        Say(calls=[("Attach", {"path": "big.png"}), ("Attach", {"path": "huge.bin"})]), "here"
    )
    await chat.ask("send them")
    assert (await chat.next())["type"] == "file"
    assert "up to 30 MB" in words(await chat.next())
