import os
import shutil
import threading
from contextlib import suppress

import pytest
from tests import crashing
from tests.harness import MAIN, Cli, require

from duoduo.client import DaemonDown
from duoduo.testing.script import Say, call
from duoduo.tools import sandbox

TEXTS = ["Remember that my code is 4417. tool-1", "second"]
SHARDS = 4


@pytest.fixture(autouse=True)
def bubblewrap():
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")


@pytest.mark.heavy
@pytest.mark.timeout(400)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_at_every_commit_point_loses_and_doubles_nothing(tmp_path, model, shard):
    model.script = crashing.script
    (template := Cli(tmp_path / "template", {}))("init")
    for trap in range(1 + shard, 1000, SHARDS):
        cli, acknowledged, delivered = Cli(tmp_path / str(trap), model.variables()), set(), set()
        shutil.copytree(template.home.root, cli.home.root)
        for life in (trap, 0):
            answered = [
                name for event in cli.spine() for name in event["payload"].get("in_reply_to", ())
            ]
            calls = len(model.requests)
            with crashing.start(cli, life) as process:
                with suppress(DaemonDown):
                    acknowledged.update(cli.client.send(MAIN, text, id=text) for text in TEXTS)
                    crashing.settle(cli)
                    crashing.read_outbox(cli, MAIN, delivered)
                process.terminate()
            if life and process.returncode == 0:
                assert trap > 30, "the traps no longer catch the commit points"
                return
            if len(answered) == len(TEXTS):
                assert len(model.requests) == calls, "a stored reply cost a second model call"
        assert crashing.violations(cli, acknowledged, delivered) == [], f"killed at point {trap}"
        assert (cli.home.kernel / "memory/CLAUDE.md").read_text().count("4417") == 1
        shutil.rmtree(cli.home.sockets)


def test_a_kill_inside_a_tool_with_messages_queued(cli, model):
    model.will(call("Shell", command="echo x >> ran; sleep 60", write=True))
    with crashing.start(cli) as process:
        sent = [cli.client.send(MAIN, "A")]
        while not (cli.home.workspace / "ran").exists():
            threading.Event().wait(0.01)
        sent += [cli.client.send(MAIN, text) for text in "BC"]
        process.kill()
    model.will(Say("all three"))
    cli("daemon", "start")
    crashing.settle(cli)
    assert [
        event["payload"]["in_reply_to"] for event in cli.spine() if event["type"] == "agent.result"
    ] == [sent]
    assert "outcome unknown" in model.requests[-1].results[0]
    assert "restart" in model.requests[-1].user
    assert (cli.home.workspace / "ran").read_text() == "x\n"
    assert "Earlier: all three" in cli("chat", "--session", "main", "-m", "hi").stderr
