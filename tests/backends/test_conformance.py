"""What every runtime must do. Each case runs on all five, with the real programs."""

import base64
import json
import re
import shutil
import threading

import psutil
import pytest
from tests.backends.runtimes import OTHER, children, gone, said, usage, variables
from tests.computer.sites import Site
from tests.harness import MAIN, Cli, require, until
from tests.tools.test_mcp import COMMAND

from duoduo.store import descriptors
from duoduo.testing.script import Say, call, text_of
from duoduo.tools import sandbox

pytestmark = pytest.mark.heavy
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1E"
    "AAAAAElFTkSuQmCC"
)


def talk(request):
    return [
        (m["role"], text_of(m))
        for m in request.messages
        if m["role"] in ("user", "assistant") and text_of(m)
    ]


async def test_a_turn_streams_uses_our_tools_and_lands_in_the_same_events(agent, server, runtime):
    deltas = await agent.deltas()
    server.will(
        Say("Writing.", calls=[("Write", {"path": "a.txt", "content": "一\u2028two"})]),
        Say(
            calls=[
                ("Edit", {"path": "a.txt", "old": "two", "new": "2"}),
                ("Read", {"path": "missing"}),
            ]
        ),
        Say(chunks=["All ", "done."]),
    )
    assert (await agent.say("go")).text == "All done."
    await agent.until(lambda: deltas == ["Writing.", "All ", "done."])
    assert (agent.home.workspace / "a.txt").read_text() == "一\u20282"
    assert len(server.requests) == 3
    kinds = [
        e.type
        for e in agent.events(session=MAIN)
        if e.type.startswith("agent.") and e.type != "agent.step"
    ]
    assert kinds == ["agent.input", *["agent.tool_use", "agent.tool_result"] * 3, "agent.result"]
    results = agent.events("agent.tool_result")
    assert sorted((e.payload["name"], e.payload["error"], e.source) for e in results) == [
        ("Edit", False, runtime),
        ("Read", True, runtime),
        ("Write", False, runtime),
    ]
    assert all(
        any(result.text in sent for sent in server.requests[-1].results) for result in results
    )
    assert [step.text for step in agent.events("agent.step")] == ["Writing.", ""]
    await agent.restart()
    await agent.say("again")
    assert [len(m["tool_calls"]) for m in server.requests[-1].messages if m.get("tool_calls")] == [
        1,
        2,
    ]


async def test_the_calls_of_one_step_run_once_each_and_in_order(agent, server):
    made = [{"query": letter} for letter in "abcd"]
    for _ in range(25):
        server.will(Say(calls=[("Recall", arguments) for arguments in made]))
        assert (await agent.say("go")).text == "ok"
    assert [
        json.loads(use.payload["arguments"]) for use in agent.events("agent.tool_use")
    ] == made * 25
    assert len(agent.events("agent.step")) == 25


async def test_history_and_a_changed_board_survive_a_restart_and_a_model_switch(
    agent, server, runtime
):
    (agent.home.workspace / "note").write_text("seventeen")
    server.will(call("Read", path="note"), "first answer")
    await agent.say("first question")
    board = agent.home.kernel / "memory/CLAUDE.md"
    board.write_text(f"{board.read_text()}- I drink oolong.\n")
    await agent.say("second question")
    assert "I drink oolong." in server.requests[-1].user
    assert server.requests[-1].system == server.requests[0].system
    await agent.restart()
    await agent.say(f"/model {OTHER.get(runtime, 'other')}")
    await agent.say("/effort low")
    await agent.say("third question")
    last = server.requests[-1]
    assert last.body["model"] == "other"
    assert last.body["reasoning_effort"] == "low"
    assert said(last).count("I drink oolong.") == 1
    assert "seventeen" in last.results[0]
    assert ("assistant", "first answer") in talk(last)
    assert re.search("first q.*second q.*third q", said(last))


async def test_undo_redaction_compaction_and_clear_follow_the_spine(agent, server):
    await agent.say("keep apples")
    secret = await agent.send("the password is hunter2-x")
    await agent.answer(secret)
    await agent.say("drop bananas")
    await agent.say("/undo")
    await agent.op("spine redact", event_id=secret)
    await agent.say("next")
    assert "apples" in said(server.requests[-1])
    assert not re.search("bananas|hunter2", server.requests[-1].text)
    assert not [
        p
        for p in agent.home.root.parent.rglob("*")
        if p.is_file() and p.stat().st_size < 9e6 and b"hunter2" in p.read_bytes()
    ]
    server.script = lambda request: Say(status=400)
    assert (await agent.say("/compact")).payload["code"] == "compaction_failed"
    server.script = lambda request: (
        "They spoke of fruit." if "running summary" in request.system else "ok"
    )
    assert "Compacted" in (await agent.say("/compact")).text
    assert "apples" in said(server.requests[-1])
    await agent.say("and now")
    assert "spoke of fruit" in said(server.requests[-1])
    assert "apples" not in said(server.requests[-1])
    await agent.say("/clear")
    await agent.say("afresh")
    assert not re.search("fruit|and now", said(server.requests[-1]))


async def test_a_follow_up_joins_during_a_tool_and_waits_during_the_final_text(
    agent, server, tmp_path
):
    (private := tmp_path / "diary.txt").write_text("PRIVATE")
    hold, final = threading.Event(), Say(chunks=["whole ", "reply"], stall_after=3)
    server.will(Say(calls=[("Recall", {"query": "x"})], hold=hold), final, "later reply")
    first = await agent.send("start")
    await agent.until(lambda: server.requests)
    second = await agent.send(f"use metric units @{private}")
    hold.set()
    await agent.until(lambda: len(server.requests) == 2)
    third = await agent.send("one more thing")
    final.resume.set()
    answer = await agent.answer(first)
    assert answer.text == "whole reply"
    assert answer.payload["in_reply_to"] == [first, second]
    assert "use metric units" in said(server.requests[1])
    assert (await agent.answer(third)).text == "later reply"
    assert len(server.requests) == 3
    assert said(server.requests[2]).count("use metric units") == 1
    assert "PRIVATE" not in server.requests[2].text


async def test_cancel_ends_the_turn_and_books_an_estimate(agent, server):
    heard = await agent.deltas()
    server.will(Say(chunks=["never ", "quite ", "finished ", "here"], stall_after=4))
    message = await agent.send("a long one")
    await agent.until(lambda: heard)
    assert (await agent.say("/cancel")).text == "Cancelled."
    assert children(agent.home) == []
    assert (await agent.answer(message)).payload["code"] == "cancelled"
    assert agent.events("model.usage")[0].payload["estimate"] > 0
    assert (await agent.say("again")).text == "ok"


async def test_usage_is_per_turn_with_the_served_model_and_no_invented_price(
    agent, server, runtime
):
    def served(model, *counts, **more):
        return Say(model=model, headers={"openai-model": model}, usage=usage(*counts), **more)

    server.will(
        served("claude-sonnet-4-6", 1000, 10, calls=[("Recall", {"query": "x"})]),
        served("claude-sonnet-4-6", 2000, 20, 1000, text="one"),
        served("unheard-of", 3000, 30, text="two"),
    )
    first, second = [(await agent.say(text)).payload["usage"] for text in ("a", "b")]
    assert [first[part] for part in ("input", "output", "cached", "model")] == [
        3000,
        30,
        1000,
        "claude-sonnet-4-6",
    ]
    assert first["cost"] == pytest.approx((2000 * 3 + 1000 * 0.3 + 30 * 15) / 1e6)
    assert [second[part] for part in ("input", "output", "model")] == [
        3000,
        30,
        "unheard-of",
    ]
    assert "cost" not in second


async def test_provider_errors_and_empty_replies_are_errors_and_the_next_message_works(
    agent, server
):
    for status, codes in (
        (500, "model_unavailable"),
        (401, "auth_failed"),
        (200, "bad_model_output model_error"),
    ):
        server.script = lambda request, status=status: Say(status=status)
        answer = await agent.answer(await agent.send("hello", no_wait=True), advance=0.01)
        assert answer.type == "agent.error", answer.text
        assert answer.payload["code"] in codes.split(), answer.text
    server.script = lambda request: "ok"
    assert (await agent.say("hello")).text == "ok"


async def test_a_full_window_is_compacted_and_the_turn_answered(agent, server):
    server.script = lambda request: "A summary." if "running summary" in request.system else "ok"
    for letter in "abc":
        await agent.say(f"{letter}word " * 9000)
    server.window = 30_000
    assert (await agent.say("still there?")).text == "ok"
    assert "A summary." in said(server.requests[-1])
    assert all("maximum context length" in fault for fault in server.rejected)
    server.rejected.clear()


async def test_limits_stop_a_loop_and_skip_costs_no_further_call(agent, server):
    agent.configure({"turn.steps": 3})
    server.will(Say(calls=[("Skip", {})], usage=usage(500, 5)))
    skipped = await agent.say("fyi")
    assert skipped.payload["silent"]
    assert skipped.payload["usage"]["input"] == 500
    assert len(server.requests) == 1
    server.script = lambda request: call("Recall", query="again")
    assert (await agent.say("loop")).payload["code"] == "step_limit"
    assert len(server.requests) <= 4
    server.script = lambda request: call("no_such_tool")
    assert (await agent.say("loop on a tool that is not there")).payload["code"] == "step_limit"


async def test_writes_ask_the_owner_and_nothing_private_can_be_reached(
    agent, server, project, tmp_path
):
    require(sandbox.available(agent.variables["PATH"]), "bubblewrap")
    agent.environment.set("ALADUO_OTHER_TOKEN", "private-token-value")
    server.will(
        call(
            "Shell", command=f"export -p; /bin/cat {agent.home.env_file}; echo x > {tmp_path}/out"
        ),
        call("Read", path=str(agent.home.env_file)),
        call("Write", path=str(tmp_path / "out"), content="x"),
        call("Shell", command="echo once >> log", write=True),
    )
    message = await agent.send("go", workspace=str(project))
    request = await agent.asked()
    await agent.clock.advance(3500)
    assert "echo once" in request.text
    assert not (project / "log").exists()
    await agent.op("approvals allow", id=request.id)
    assert (await agent.answer(message)).text == "ok"
    assert (project / "log").read_text() == "once\n"
    shown = "\n".join(server.requests[-1].results)
    assert "PATH=" in shown
    assert not re.search(rf"private-token|\[secret\]|{server.key}", shown)
    assert not (tmp_path / "out").exists()


async def test_an_approval_survives_a_restart_and_a_connections_tool_is_served(agent, server):
    await agent.op("connect mcp", name="my-notes", command=COMMAND)
    server.will(call("my-notes__erase", name="all"))
    message = await agent.send("erase them")
    request = await agent.asked()
    await agent.restart()
    await agent.op("approvals allow", id=request.id)
    assert (await agent.answer(message)).text == "ok"
    assert server.requests[-1].results == ["erased all"]


async def test_without_a_sandbox_every_command_asks(agent, server, tmp_path):
    for name in ("bwrap", "sandbox-exec"):
        (tmp_path / "bin" / name).unlink(missing_ok=True)
    server.will(call("Shell", command=f"echo x > {tmp_path}/out"))
    message = await agent.send("go")
    await agent.op("approvals deny", id=(await agent.asked()).id)
    assert (await agent.answer(message)).text == "ok"
    assert not (tmp_path / "out").exists()


async def test_a_guests_text_stays_text_and_an_image_reaches_the_model(agent, server, tmp_path):
    (private := tmp_path / "user" / "diary.txt").write_text("PRIVATE")
    for text in ("hello", f"show @{private} and @ {private}"):
        await agent.answer(await agent.admit(text, "room:a", "guest"))
    assert (await agent.say("/context is a word I like")).text == "ok"
    await agent.say("look", attachments=[{"name": "dot.png", "data": PNG}])
    await agent.restart()
    await agent.say("and again")
    assert all(PNG[:8] in said(request) for request in server.requests[-2:])
    await agent.answer(await agent.admit("well?", "room:a", "guest"))
    assert all(f"show @{private}" in said(server.requests[number]) for number in (1, -1))
    assert not any("PRIVATE" in request.text for request in server.requests)


async def test_a_picture_in_a_tool_result_is_seen_live_and_after_a_restart(agent, server):
    (agent.home.workspace / "chart").write_bytes(base64.b64decode(PNG))
    server.will(call("Read", path="chart"), "It is a square.")
    await agent.say("look at the chart")
    assert PNG[:8] in said(server.requests[-1])
    await agent.restart()
    await agent.say("look again")
    assert said(server.requests[-1]).count(PNG[:8]) == 1


async def test_a_job_and_a_partition_run_on_it(agent, server, runtime):
    await agent.answer(told := await agent.send("I cycle to work."))
    other = OTHER.get(runtime, "other")
    await agent.op(
        "job add",
        name="feed",
        schedule="daily 10:00",
        message="Check the feed.",
        to=MAIN,
        model=other,
    )
    server.will("Nothing new.")
    assert (await agent.op("job run", name="feed"))["text"] == "Nothing new."
    assert server.requests[-1].body["model"] == "other"
    assert agent.events("model.usage")[-1].payload["background"]
    assert agent.events("agent.input", "job:feed")[0].source == runtime

    def play(request):
        calls = [("Ack", {"signal": re.search(r"Signal: ([\w.-]+)", said(request))[1]})]
        if "WriteGradient" in request.text and not request.results:
            return Say(
                calls=[("Read", {"path": str(agent.home.kernel / "CLAUDE.md")}), *calls]
            )  # Refused.
        if cited := re.findall(r"- (g\w{8}) direction", said(request)):
            return Say(calls=[("EditBoard", {"op": "add", "gradients": cited}), *calls])
        evidence = [{"event": told, "quote": "I cycle to work."}]
        gradient = {"direction": "new", "text": "I cycle to work.", "evidence": evidence}
        return Say(calls=[*calls, ("WriteGradient", gradient)])

    server.script, before = play, len(server.requests)
    await agent.drain()
    assert agent.board() == ["I cycle to work."]
    assert len(server.requests) == before + 3
    results = agent.events("agent.tool_result", "partition:gradient-distiller")
    assert results[0].payload["error"] is True
    assert results[0].source == runtime
    booked = [
        e.payload for e in agent.events("model.usage") if e.session_key.startswith("partition:")
    ]
    assert len(booked) == 3
    assert all(each["input"] for each in booked)


async def test_the_check_passes_and_a_switch_is_refused_until_clear(agent, server, runtime):
    server.script = lambda request: call("Echo", word=re.search(r"\b[\da-f]{6}\b", request.user)[0])
    checks = await agent.op("model check")
    assert all(each["ok"] for each in checks)
    assert "can call tools" in checks[-1]["text"]
    server.script = lambda request: "ok"
    await agent.say("hello")
    agent.configure({"runtime": (other := "codex" if runtime == "builtin" else "builtin")})
    refused = await agent.say("hello")
    assert refused.payload["code"] == "runtime_mismatch"
    assert runtime in refused.text
    assert other in refused.text
    await agent.say("/clear")
    agent.configure({"runtime": "builtin"})
    assert (await agent.say("hello")).text == "ok"


def test_after_sigkill_no_child_lives_on_and_the_turn_resumes(tmp_path, server, runtime):
    cli = Cli(tmp_path, server.variables() | variables(runtime, tmp_path, server))
    require(sandbox.available(cli.variables["PATH"]), "bubblewrap")

    cli("init")
    descriptors.update(
        cli.home.kernel / "config/global.md", {"runtime": runtime, "recall.embeddings": False}
    )
    try:
        server.will("noted", call("Shell", command="echo once >> log; /bin/sleep 100", write=True))
        # By content, because a child that has lost the daemon may start one more request.
        server.script = lambda request: "resumed" if "restart of duoduo" in said(request) else "ok"
        cli("daemon", "start")
        cli.turn(MAIN, "my cat is Miso")
        cli.client.send(MAIN, "run it")
        until((cli.home.workspace / "log").exists)
        pid = cli.json("daemon", "status")["pid"]
        started = children(cli.home, pid)
        assert len(started) == (runtime != "builtin")
        psutil.Process(pid).kill()
        until(lambda: all(map(gone, started)) and not list(cli.home.run.glob("runtimes/*/tmp*")))
        cli("daemon", "start")
        until(lambda: [e for e in cli.spine() if e["payload"].get("text") == "resumed"])
    finally:
        cli.close()
    (last,) = [request for request in server.requests if "restart of duoduo" in said(request)]
    assert "Miso" in said(last)
    assert "outcome unknown" in last.results[0]
    assert (cli.home.workspace / "log").read_text() == "once\n"


async def test_the_browser_asks_in_mid_step_and_shows_a_picture(agent, server):
    require(shutil.which("chromium"), "Chromium")
    await agent.restart(PATH=f"{agent.variables['PATH']}:/usr/bin")
    agent.configure({"computer.enabled": True})
    with Site() as site:
        site.pages["/"] = "<p>A page</p>"
        server.will(call("Browser", action="open", url=site.url))
        server.will(call("Browser", action="screenshot"))
        message = await agent.send(f"Open {site.url}")
        await agent.op("approvals allow", id=(await agent.asked()).id)
        await agent.answer(message)
    assert "A page" in server.requests[-1].results[0]
    assert agent.events("agent.tool_result")[-1].payload["images"]
