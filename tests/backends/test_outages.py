"""An outage loses nothing."""

import asyncio
import json

import pytest
from tests.backends.proxies import proxy
from tests.harness import MAIN, until

from duoduo.testing.model import ScriptedModel
from duoduo.testing.script import Say, call


def go_down(model):
    model.script = lambda request: Say(status=503)


def come_back(model):
    model.script = lambda request: "back"


async def told(duo, count=1):
    def notices():
        return [each for each in duo.events("agent.notice") if each.payload.get("outage")]

    await duo.until(lambda: len(notices()) >= count, advance=0.1)
    return notices()[-1]


async def test_a_fallback_answers_and_is_named(duo, model):
    with ScriptedModel(name="spare", key="another-dummy-key") as spare:
        profile = {"endpoint": spare.url, "credential": spare.key}
        duo.configure({"builtin.fallback": ["broken", "spare"], "profile.spare": profile})
        go_down(model)
        spare.will(call("Recall", query="x"), "from the spare")
        answer = await duo.say("hi")
    assert answer.text == "from the spare"
    assert "spare" in answer.payload["footer"]
    assert [request.body["model"] for request in model.requests] == ["scripted", "broken"]
    come_back(model)
    assert (await duo.say("hi")).text == "back"


async def test_overheard_text_never_falls_back_to_a_hosted_model(duo, model, tmp_path):
    with ScriptedModel() as hosted, proxy(tmp_path, hosted.url, ["models.example"]) as way_out:
        await duo.restart(HTTPS_PROXY=way_out.address, SSL_CERT_FILE=str(way_out.certificate))
        profile = {"endpoint": "https://models.example/v1", "credential": hosted.key}
        duo.configure({"builtin.fallback": "hosted", "profile.hosted": profile})
        go_down(model)
        assert (await duo.say("plain", "stdio:other")).text == "ok"
        message = await duo.send("well?", quoted="OVERHEARD", local_only=True)
        await told(duo)
        come_back(model)
        assert (await duo.answer(message, advance=1)).text == "back"
        assert len(hosted.requests) == 1


async def test_messages_wait_across_a_restart_and_are_answered(duo, model):
    go_down(model)
    first = await duo.send("first")
    assert "waits" in (await told(duo)).text
    second = await duo.send("second")
    await told(duo, 2)
    assert "Retrying" in (await duo.say("/status")).text
    await duo.restart()
    await duo.clock.advance(3000)
    come_back(model)
    assert (await duo.answer(first, advance=1)).payload["in_reply_to"] == [first, second]


async def test_the_wait_ends_after_an_hour(duo, model):
    go_down(model)
    message = await duo.send("hi")
    await told(duo)
    duo.clock.jump(3600)
    assert (await duo.answer(message, advance=1)).payload["code"] == "model_unavailable"


async def test_cancel_withdraws_a_waiting_message(duo, model):
    go_down(model)
    message = await duo.send("WITHDRAWN")
    await told(duo)
    await duo.say("/cancel")
    assert (await duo.answer(message)).payload["code"] == "cancelled"
    come_back(model)
    await duo.say("next")
    assert "WITHDRAWN" not in model.requests[-1].text


async def test_a_message_that_cannot_wait_withdraws_only_itself(duo, model):
    go_down(model)
    patient = await duo.send("patient")
    await told(duo)
    assert (await duo.say("WITHDRAWN", no_wait=True)).type == "agent.error"
    come_back(model)
    assert (await duo.answer(patient, advance=1)).payload["in_reply_to"] == [patient]
    assert "WITHDRAWN" not in model.requests[-1].text


async def test_another_model_can_be_chosen_while_a_message_waits(duo, model):
    model.script = lambda request: "other" if request.body["model"] == "other" else Say(status=503)
    message = await duo.send("hi")
    await told(duo)
    await duo.say("/model other")
    assert (await duo.answer(message)).text == "other"


@pytest.mark.usefixtures("initialised")
def test_chat_m_shows_its_retries_fails_and_leaves_nothing_waiting(cli):
    with ScriptedModel() as gone:
        cli.variables["ALADUO_BASE_URL"] = gone.url
    errors = cli("chat", "-m", "hi", status=1).stderr
    assert "Retrying in" in errors
    assert "endpoint_unreachable" in errors
    until(lambda: not list(cli.home.var.glob("sessions/*/inbox/*")))


async def test_an_outage_never_pauses_a_routine(duo, model):
    duo.configure({"job.max_failures": 1})
    await duo.say("hi")
    await duo.op("job add", name="feed", schedule="every 2h", message="Check.", to=MAIN)
    go_down(model)
    duo.clock.jump(7200)
    await told(duo)
    duo.clock.jump(3600)
    await duo.until(lambda: duo.events("agent.error"), advance=1)
    come_back(model)
    await duo.until(lambda: duo.events("agent.result", "job:feed"), advance=30)
    (job,) = await duo.op("job list")
    assert "paused" not in json.dumps(job)


async def test_an_outage_is_no_signals_failure(duo, model):
    await duo.say("I cycle to work.")
    go_down(model)
    ticking = asyncio.create_task(duo.drain())
    await duo.until(ticking.done, advance=1)
    partitions = (await duo.op("daemon status"))["subconscious"]["partitions"]
    assert "held" in [each["outcome"] for each in partitions]
    assert [each for each in partitions if each["failures"]] == []


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.usefixtures("sdks")
async def test_text_before_a_break_is_kept_marked_and_seen(duo, model, api):
    await duo.restart(ALADUO_API=api)
    model.will(Say(chunks=["The first ", "half", " never"], cut_after=3 if api == "chat" else 4))
    answer = await duo.say("go")
    assert answer.text.startswith("The first half\n\n[Cut off here.")
    await duo.restart()
    await duo.say("go on")
    assert "The first half" in model.requests[-1].text


async def test_text_before_a_stop_is_kept(duo, model):
    heard = await duo.deltas()
    model.will(Say(chunks=["The first half", " never"], stall_after=2))
    message = await duo.send("go")
    await duo.until(lambda: heard)
    await duo.say("/cancel")
    assert (await duo.answer(message)).text.startswith("The first half\n\n[Cut off here.")
