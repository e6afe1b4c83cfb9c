"""What the page asks of the daemon, without a browser."""

import random
import threading

import pytest
from tests.harness import MAIN
from tests.web.scene import WEB, priced

from duoduo.operations.registry import Caller
from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call


def texts(stretch):
    return [entry["text"] for entry in stretch["entries"]]


async def titles(duo, **options):
    listed = await duo.op("conversation list", **options)
    return [row["title"] for row in listed["conversations"]]


async def an_overlapping_exchange(duo, number):
    slow = Say(f"slow {number}", hold=threading.Event())
    duo.model.will(slow)
    asked = len(duo.model.requests)
    await duo.send(f"question {number}", WEB)
    await duo.until(lambda: len(duo.model.requests) > asked)
    await duo.say("/status", WEB)
    follow_up = await duo.send(f"follow-up {number}", WEB)
    slow.hold.set()
    await duo.answer(follow_up)


async def a_muddled_past(duo, chance):
    for number in range(45):
        match chance.choice(["plain", "tools", "overlap", "overlap", "/undo", "/clear"]):
            case "plain":
                await duo.say(f"question {number}", WEB)
            case "tools":
                duo.model.will(call("Read", path="a"), call("Read", path="b"))
                await duo.say(f"question {number}", WEB)
            case "overlap":
                await an_overlapping_exchange(duo, number)
            case command:
                await duo.say(command, WEB)


@pytest.mark.parametrize("seed", [1, 2])
async def test_stretches_join_to_the_whole_in_either_direction(duo, seed):
    chance = random.Random(seed)
    await a_muddled_past(duo, chance)
    whole = (await duo.op("conversation stretch", key=WEB, count=10_000))["entries"]
    said = [entry["text"] for entry in whole]
    for place, text in enumerate(said):
        if text.startswith("follow-up"):
            assert said[place + 1] == "ok"

    stretch = await duo.op("conversation stretch", key=WEB, count=1)
    backwards = stretch["entries"]
    while stretch["earlier"]:
        count = chance.randint(1, 9)
        stretch = await duo.op(
            "conversation stretch", key=WEB, before=stretch["start"], count=count
        )
        backwards = stretch["entries"] + backwards
    assert backwards == whole

    stretch = await duo.op("conversation stretch", key=WEB, after=0, count=0)
    forwards = stretch["entries"]
    assert stretch["later"]
    while stretch["later"]:
        stretch = await duo.op("conversation stretch", key=WEB, after=stretch["end"], count=0)
        kept = [entry for entry in forwards if entry["seq"] < stretch["start"]]
        forwards = kept + stretch["entries"]
    assert forwards == whole


async def test_the_list_is_the_same_after_a_restart_and_leaves_out_what_is_gone(duo):
    await duo.say("Remember that my locker code is 4417.", "web:a")
    await duo.say("a slip", "web:b")
    await duo.say("/undo", "web:b")
    await duo.say("what I meant", "web:b")
    await duo.say("put away", "web:c")
    await duo.op("session archive", target="web:c")
    await duo.op("job add", name="tea", schedule="daily", message="Tea.", to="web:b")
    await duo.op("job run", name="tea")
    assert await titles(duo, query="LOCKER code") == ["Remember that my locker code is 4417."]
    await duo.op("memory forget", line="locker code")
    before = await duo.op("conversation list")
    await duo.restart()
    assert await duo.op("conversation list") == before
    assert [row["key"] for row in before["conversations"]] == ["web:b", "web:a"]
    assert before["conversations"][0]["title"] == "what I meant"
    assert "4417" not in str(before)
    assert "4417" not in str(await duo.op("conversation stretch", key="web:a"))
    assert await titles(duo, query="4417") == []
    assert await titles(duo, archived=True) == ["put away"]
    assert (await duo.op("conversation list", count=1))["more"]


async def test_looking_at_a_conversation_neither_creates_nor_restores_it(duo):
    await duo.say("put away", WEB)
    await duo.op("session archive", target=WEB)
    for key in (WEB, "web:new"):
        await duo.op("conversation about", key=key)
        await duo.op("conversation read", key=key, through=100)
    assert texts(await duo.op("conversation stretch", key=WEB)) == ["put away", "ok"]
    assert await duo.op("session list") == []


async def test_only_the_last_message_is_asked_again_and_a_refusal_undoes_nothing(duo):
    first = await duo.send("one", WEB)
    await duo.answer(first)
    last = await duo.send("two", WEB)
    await duo.answer(last)
    with pytest.raises(Refusal, match="not_last"):
        await duo.op("conversation again", message=first)
    with pytest.raises(Refusal, match="empty_message"):
        await duo.op("conversation again", message=last, text=" ")
    assert texts(await duo.op("conversation stretch", key=WEB)) == ["one", "ok", "two", "ok"]


async def test_the_pages_operations_are_the_owners_alone(duo):
    async with duo.socket_for(Caller("session", MAIN, origins=())) as shell:
        duo.client = shell
        for name in ("conversation list", "page channels", "page run", "channel set"):
            with pytest.raises(Refusal, match="owner_only"):
                await duo.op(name)


async def test_the_page_runs_only_set_up_commands_and_sets_only_channels_variables(duo):
    with pytest.raises(Refusal, match="bad_arguments"):
        await duo.op("page run", name="web")
    with pytest.raises(Refusal, match="bad_value"):
        await duo.op("channel set", name="ALADUO_BASE_URL", value="x")


@pytest.mark.usefixtures("initialised")
def test_usage_gives_a_total_on_the_command_line(cli, model):
    model.owner = ""  # So that it has prices.
    cli("chat", "-m", "hi")
    assert "Total for 30 days: 1 call" in cli("usage").stdout
    assert "cost unknown" in cli("usage").stdout
    model.will(priced("Dear."))
    cli("chat", "-m", "hi")
    assert "$0.0097 and 1 call of unknown cost" in cli("usage").stdout
    looked_up = (cli.home.var / "cache/prices.json").stat()
    cli("daemon", "restart")
    model.will(priced("Dear."))
    cli("chat", "-m", "hi")
    assert "and 1 call of unknown cost" in cli("usage").stdout
    assert (cli.home.var / "cache/prices.json").stat().st_mtime_ns == looked_up.st_mtime_ns


async def test_the_spine_is_searched_to_its_beginning(duo, tmp_path):
    oldest = await duo.send('a "heron" by the pond', "web:garden", passive=True)
    row = '{"conversation": "c", "ts": "2020-01-01", "speaker": "owner", "text": "row %d"}\n'
    (tmp_path / "many.jsonl").write_text("".join(row % number for number in range(5200)))
    await duo.op("import transcript", file=str(tmp_path / "many.jsonl"))
    for wanted in ({"text": oldest}, {"text": 'pond "heron"'}, {"session": "GARD"}):
        assert [event["id"] for event in await duo.op("spine tail", **wanted)] == [oldest]
    assert len(await duo.op("spine tail", count=5100)) == 5100
