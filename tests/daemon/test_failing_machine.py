"""A full disk and a wrong clock lose nothing, and are named for what they are."""

import resource
import subprocess
import sys
import threading

import psutil
import pytest
from tests import faults
from tests.harness import MAIN, PROGRAM, require, until

from duoduo.testing.script import Say

YEAR = 365 * 86_400


def allow_writes(pid, allowed):
    limit = resource.RLIM_INFINITY if allowed else 0
    psutil.Process(pid).rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


@pytest.mark.skipif(sys.platform != "linux", reason="needs another process's limits")
@pytest.mark.usefixtures("initialised")
def test_an_answer_that_finishes_on_a_full_disk_is_held(cli, model):
    pid = cli.json("daemon", "start")["pid"]
    model.will(Say("the one answer", hold=(gate := threading.Event())))
    stream = cli.client.events(session=MAIN)
    cli.client.send(MAIN, "hi")
    until(lambda: model.requests)
    allow_writes(pid, False)
    gate.set()
    waiting = next(event for event in stream if event["type"] == "agent.retry")
    allow_writes(pid, True)
    answer = next(event for event in stream if "in_reply_to" in event["payload"])
    stream.close()
    assert "space" in waiting["payload"]["text"]
    assert answer["payload"]["text"] == "the one answer"
    assert len(model.requests) == 1
    assert [event["type"] for event in cli.spine()].count("model.usage") == 1


@pytest.mark.parametrize("mount", ["full", "read-only"])
@pytest.mark.usefixtures("initialised")
def test_commands_name_a_disk_that_takes_no_writes(cli, tmp_path, mount):
    require(faults.can_run(), "user namespaces")
    cli("chat", "-m", "/remember I cycle")
    cli("daemon", "stop")
    root = cli.home.root
    spoil = f"cat /dev/zero > {root}/ballast" if mount == "full" else f"mount -o remount,ro {root}"
    script = f"""
        cp -a {root} {tmp_path}/copy; mount -t tmpfs -o size=4m home {root}
        cp -a {tmp_path}/copy/. {root}; {spoil} 2>/dev/null
        {PROGRAM} chat -m hi; {PROGRAM} doctor; {PROGRAM} backup {tmp_path}/saved.tar.gz
        {PROGRAM} daemon stop
    """
    done = subprocess.run(
        [*faults.IN_A_NAMESPACE, "sh", "-c", script],
        env=cli.variables,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr + done.stdout
    assert "storage_failed" in done.stderr
    cli("restore", tmp_path / "saved.tar.gz", "--to", tmp_path / "restored")
    assert "I cycle" in (tmp_path / "restored/kernel/memory/CLAUDE.md").read_text()


async def test_one_message_with_the_clock_a_year_ahead(duo, model):
    duo.clock.jump(YEAR)
    await duo.say("hi")
    duo.clock.jump(-YEAR)
    await duo.say("/remember I cycle")
    for _ in range(2):
        duo.clock.jump(86_400)
        await duo.say("hi")
    assert "2027-01-06" in model.requests[-1].user
    assert "2028" not in model.requests[-1].system
    (line,) = (await duo.op("memory report"))["lines"]
    assert line["worked_days"] == 3


@pytest.mark.heavy
@pytest.mark.timeout(400)
def test_mixed_faults_break_no_promise():
    require(faults.can_run(), "user namespaces")
    assert faults.run(150, seed=1)["violations"] == []
