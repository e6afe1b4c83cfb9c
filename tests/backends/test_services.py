"""Conversations on each API, and on a stand-in for each service."""

import json
import random
import subprocess
import sys

import pytest
from tests.backends import services
from tests.backends.services import SERVICES, chunk, picture

from duoduo.backends.builtin import dialects
from duoduo.backends.builtin.think_tags import ThinkTags
from duoduo.testing.script import Say, call

BOTH = [("Recall", {"query": "first"}), ("Recall", {"query": "second"})]

pytestmark = pytest.mark.usefixtures("sdks")


def queries(duo):
    return [json.loads(use.payload["arguments"])["query"] for use in duo.events("agent.tool_use")]


def profile(service):
    return {"endpoint": service.url, "api": service.api, "credential": service.key}


@pytest.mark.parametrize("kind", SERVICES)
async def test_parallel_calls_a_picture_a_compaction_and_a_restart(duo, kind):
    with kind() as service:
        await duo.restart(**service.variables())
        service.will(Say(calls=BOTH, reasoning="one"), Say("It is grey.", reasoning="two"))
        attached = picture()
        assert (await duo.say("What is this?", attachments=[attached])).text == "It is grey."
        assert queries(duo) == ["first", "second"]
        assert (attached["data"] in service.requests[-1].text) == service.sees
        await duo.restart()
        assert (await duo.say("And now?")).text == "ok"
        assert len(service.requests[-1].results) == 2
        service.will("They spoke of grey.", Say(calls=BOTH, reasoning="three"), "done")
        assert "Compacted" in (await duo.say("/compact")).text
        assert (await duo.say("Go on.")).text == "done"
        await duo.restart()
        assert (await duo.say("Thanks.")).text == "ok"
        assert "They spoke of grey." in service.requests[-1].system
        assert len(service.rejected) <= 3, "one lesson for each start of the daemon"


async def test_switching_model_replays_opaque_data_to_its_own_model_only(duo):
    with services.OpenAI() as gpt, services.Anthropic() as claude, services.DeepSeek() as deepseek:
        sealed = {gpt.name: b'encrypted_content":', claude.name: b"signature", deepseek.name: b"DS"}
        duo.configure({f"profile.{each.name}": profile(each) for each in (gpt, claude, deepseek)})
        for service in (gpt, claude, deepseek) * 2:
            await duo.say(f"/model {service.name}")
            thought = "DS" if service is deepseek else "thought"
            service.will(Say(calls=BOTH, reasoning=thought), service.name)
            assert (await duo.say("go")).text == service.name
        for service in (gpt, claude, deepseek):
            sent = service.requests[-1].raw
            assert [name for name in sealed if sealed[name] in sent] == [service.name]
            assert service.rejected == []


@pytest.mark.parametrize("kind", [services.Gemini, services.Mistral, services.Kimi])
async def test_a_gateway_that_renames_the_model_teaches_its_dialect(duo, model, kind):
    model.will(Say(calls=BOTH), "first")
    await duo.say("go")
    with kind(name="default") as service:
        await duo.restart(**service.variables())
        assert (await duo.say("again")).text == "ok"
        assert (await duo.say("again")).text == "ok"
        assert len(service.rejected) == 1


async def test_an_old_env_file_finds_responses_behind_a_gateway(duo):
    with services.OpenAI(api="") as service:
        await duo.restart(**service.variables())
        assert (await duo.say("hi")).payload["usage"]["window"] == 922_000
        assert service.requests[-1].path == "responses"


@pytest.mark.parametrize(
    ("host", "api"),
    [
        ("api.openai.com", "responses"),
        ("mine.openai.azure.com", "responses"),
        ("api.anthropic.com", "anthropic"),
        ("api.openai.com.example", "chat"),
    ],
)
def test_the_api_follows_the_host(host, api):
    assert dialects.of(f"https://{host}/v1", "m").api == api


async def test_calls_with_no_index_both_run(duo):
    with services.Gemini(index=None) as service:
        await duo.restart(**service.variables())
        service.will(Say(calls=BOTH))
        await duo.say("go")
    assert queries(duo) == ["first", "second"]


@pytest.mark.parametrize(("sent", "counted"), [("12", 12), (12.0, 12), ("many", None), (-3, None)])
async def test_an_odd_token_count_never_costs_the_reply(duo, model, sent, counted):
    model.will(Say("fine", usage={"prompt_tokens": sent, "completion_tokens": "1"}))
    answer = await duo.say("go")
    assert answer.text == "fine"
    assert answer.payload["usage"].get("input") == counted


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<think>3 x 4</think>It is 12.", "It is 12."),
        ("3 x 4\n</think>\n\nIt is 12.", "It is 12."),
        ("Write <think>x</think> there.", "Write <think>x</think> there."),
        ("<th", "<th"),
    ],
)
async def test_thinking_in_the_text_is_not_shown(duo, model, written, shown):
    model.will(Say(chunks=list(written)))
    assert (await duo.say("go")).text == shown


def test_think_tags_are_parted_wherever_the_stream_breaks():
    chance = random.Random(3)
    for _ in range(300):
        thought = f"<think>{''.join(chance.choices('a</think', k=9))}</think>\n"
        answer = "A" + "".join(chance.choices(["<think>", "</think>", " b"], k=3))
        rest = thought + answer
        tags = ThinkTags()
        shown = ""
        while rest:
            size = chance.randint(1, 9)
            shown += tags.feed(rest[:size])
            rest = rest[size:]
        assert (tags.thought, shown) == (thought, answer)


async def test_a_reply_that_a_filter_cut_is_marked(duo, model):
    model.will(Say(frames=[chunk({"content": "Half"}, "content_filter")]))
    assert "content filter" in (await duo.say("go")).text.removeprefix("Half")


async def test_claude_on_a_router_gets_cache_markers_and_others_do_not(duo, model):
    await duo.say("hi")
    await duo.say("/model anthropic/claude-sonnet-4.6")
    await duo.say("hi")
    assert [request.text.count("cache_control") for request in model.requests] == [0, 3]


async def test_the_cache_is_hit_and_its_writes_are_priced(duo):
    with services.Anthropic() as claude:
        await duo.restart(**claude.variables())
        first = await duo.say("word " * 2000)
        second = await duo.say("hi")
    assert second.payload["usage"]["cached"] == first.payload["usage"]["input"]
    booked = sum(event.payload["cost"] for event in duo.events("model.usage"))
    assert booked == pytest.approx(claude.dollars)


async def test_effort_reaches_anthropic_and_stale_thinking_is_dropped(duo):
    with services.Anthropic() as claude:
        await duo.restart(**claude.variables())
        await duo.say("/effort low")
        claude.will(Say("one", reasoning="hm"))
        await duo.say("hi")
        assert claude.requests[0].sent["output_config"] == {"effort": "low"}
        (duo.home.kernel / "CLAUDE.md").write_text("You are someone else.")
        assert [(await duo.say("hi")).text for _ in range(2)] == ["ok", "ok"]
        assert len(claude.rejected) == 1


async def test_a_large_picture_is_scaled_to_what_anthropic_takes(duo):
    with services.Anthropic() as claude:
        await duo.restart(**claude.variables())
        await duo.say("look", attachments=[picture(2500, 20)] * 20)
        assert (await duo.say("look", attachments=[picture(9000, 90)])).text == "ok"
        assert claude.requests[-1].raw.count(b"image/png") == 21
        assert claude.rejected == []


async def test_history_is_compacted_at_the_working_size(duo, model):
    duo.configure({"working_tokens": 8000})
    model.script = lambda request: Say("ok")
    for _ in range(8):
        await duo.say("word " * 800)
    assert duo.events("session.compacted")
    assert max(each.payload["input"] for each in duo.events("model.usage")) < 8000
    assert (await duo.say("word " * 20_000)).text == "ok"


async def test_local_weights_get_no_hosted_models_price_or_window(duo, model):
    await duo.say("/model deepseek-r1:8b")
    usage = (await duo.say("hi")).payload["usage"]
    assert "cost" not in usage
    assert usage["window"] == 32_768


async def test_redaction_removes_reasoning_that_may_hold_the_words(duo):
    with services.OpenAI() as gpt:
        await duo.restart(**gpt.variables())
        gpt.will(Say(calls=BOTH, reasoning="hunter2-x"), Say("ok", reasoning="hunter2-x"))
        message = await duo.send("my password is hunter2-x")
        await duo.answer(message)
        await duo.op("spine redact", event_id=message)
        await duo.say("next")
        assert b'"encrypted_content"' not in gpt.requests[-1].raw
    assert b"encrypted_content" not in duo.stored_bytes()


@pytest.mark.usefixtures("initialised")
def test_the_sdks_take_nothing_from_the_shell(cli):
    with services.OpenAI() as gpt:
        cli.variables |= gpt.variables() | {"OPENAI_ORG_ID": "org-mine", "OPENAI_API_KEY": "mine"}
        gpt.will(call("Recall", query="x"))
        assert cli("chat", "-m", "hi").stdout == "ok\n"
        assert "mine" not in json.dumps(gpt.requests[-1].headers)


def test_no_sdk_is_imported_until_it_is_used():
    modules = "duoduo.daemon.reactor, duoduo.backends.builtin.loop"
    code = f"import sys, {modules}; print(sys.modules.keys() & {{'openai', 'anthropic', 'PIL'}})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("api", ["responses", "anthropic"])
async def test_silent_reasoning_is_no_stall(duo, model, api):
    await duo.restart(ALADUO_API=api)
    say = Say("worth it", reasoning="long", stall_after=2)
    model.will(say)
    message = await duo.send("go")
    await duo.until(lambda: model.requests)
    await duo.say("/status")
    await duo.clock.advance(180)
    say.resume.set()
    assert (await duo.answer(message)).text == "worth it"
