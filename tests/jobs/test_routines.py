import random
import shutil
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import httpx2
import pytest
from tests import crashing
from tests.harness import MAIN, Cli

from duoduo.client import DaemonDown
from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call
from duoduo.tools.fetch import Fetcher

TASKS = """
from pathlib import Path
from invoke import task
@task
def look(context):
    print(Path("../workspace/feed").read_text())
"""


async def add(duo, name="news", schedule="daily 10:00", **more):
    return await duo.op(
        "job add",
        name=name,
        schedule=schedule,
        **{"message": "Report the news.", "to": MAIN, "tz": "UTC"} | more,
    )


async def later(duo, seconds):
    """Jump ahead, as a machine that slept would, and let whatever is due finish."""

    async def all_done():
        listed = [*await duo.op("job list"), *await duo.op("job tasks")]
        return not any(each.get("running") for each in listed)

    await wake_after(duo, seconds)
    await duo.until(all_done)
    await duo.op("job list")  # By now, the results have been passed on.


async def wake_after(duo, seconds):
    """The daemon looks at the clock every 30 seconds."""
    duo.clock.jump(seconds - 30)
    await duo.clock.advance(30)


def told(duo, session=MAIN):
    return [event.text for event in duo.events("agent.notice", session)]


async def test_saving_a_file_is_enough_and_the_conversation_knows_the_result(duo, model):
    await duo.say("hi")
    text = "\ufeff---\r\nSchedule: 9:30\r\ntz: utc\r\nmodel: small\r\n---\r\nList the news.\r\n"
    (duo.home.kernel / "jobs" / "news.md").write_bytes(text.encode())
    model.will("1. Rain\n2. Elections")
    await duo.clock.advance(1799)
    assert len(model.requests) == 1
    await duo.clock.advance(1)
    assert await duo.until(lambda: told(duo)) == ["Routine news:\n\n1. Rain\n2. Elections"]
    assert model.requests[1].body["model"] == "small"
    assert "List the news." in model.requests[1].user
    assert duo.events("channel.message", "job:news")[0].origin == "internal"
    (job,) = await duo.op("job list")
    assert job["status"] == "sent"
    assert job["next_run"] == "2027-01-05T09:30:00+00:00"
    await duo.say("expand the second item")
    assert "2. Elections" in model.requests[-1].user
    await duo.say("thanks")
    assert model.requests[-1].text.count("Elections") == 1


async def test_a_job_with_nothing_to_say_is_silent_and_an_attachment_travels(duo, model):
    await add(duo)
    (duo.home.workspace / "chart").write_bytes(b"CHART")
    model.will(call("Skip"), call("Attach", path="chart"), "see the chart")
    assert (await duo.op("job run", name="news"))["status"] == "silent"
    assert told(duo) == []
    await duo.op("job run", name="news")
    (sent,) = duo.events("agent.notice", MAIN)[0].payload["attachments"]
    assert (duo.files(MAIN) / sent["file"]).read_bytes() == b"CHART"


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Shanghai"]
)
@pytest.mark.timeout(400)
@pytest.mark.heavy
async def test_a_simulated_year_fires_once_a_day_at_the_right_wall_time(duo, zone):
    chance, local = random.Random(zone), ZoneInfo(zone)
    hour = (
        1 if zone in ("America/New_York", "Australia/Lord_Howe") else 2
    )  # An hour that these zones repeat.
    await add(duo, schedule=f"45 {hour} * * *", tz=zone)
    first = datetime.fromisoformat((await duo.op("job next", name="news"))[0]).date()
    expected = []
    for day in (first + timedelta(days=n) for n in range(366)):
        due = datetime(day.year, day.month, day.day, hour, 45, tzinfo=local)
        skipped = datetime.fromtimestamp(due.timestamp(), local).hour != hour
        moment = (
            due.timestamp() - 45 * 60 * skipped
        )  # A time that does not exist fires as the gap ends.
        roll = chance.random()
        if roll < 0.03:
            await later(duo, moment + 3600 - duo.clock.time())  # Asleep through it.
            continue
        expected.append(moment)
        await later(duo, moment - 1 - duo.clock.time())
        await later(duo, 1)
        if roll > 0.97:
            await duo.restart()
        if roll > 0.94:
            await later(duo, -7200)
            await later(duo, 7200)
    fired = [
        datetime.fromisoformat(event.ts).timestamp() for event in duo.events("channel.message")
    ]
    assert fired == expected
    assert len(expected) == 366 - len(duo.events("job.missed"))
    assert len(told(duo)) == 366  # A run's result, or the news that it was missed.


async def test_late_runs(duo, model):
    await add(duo)
    await add(duo, "reminder", "@in 20m", message="Call the dentist.")
    await later(duo, 3600 + 601)
    listed = {job["name"]: job for job in await duo.op("job list")}
    assert listed["news"]["status"] == "missed"
    assert listed["reminder"]["status"] == "sent"
    assert listed["reminder"]["next_run"] is None
    assert len(model.requests) == 1
    assert "Monday 4 January 2027 at 10:00 was missed" in told(duo)[0]
    assert "late" in told(duo)[1]
    await later(duo, 86_400 - 2)
    assert len(model.requests) == 2


async def test_a_reminder_arrives_even_when_the_model_is_down(duo, model):
    await add(duo, "reminder", "@in 20m", message="Call the dentist.")
    model.will(Say(status=400))
    await later(duo, 1200)
    assert "Call the dentist." in told(duo)[0]


async def test_three_failures_pause_it_and_resuming_starts_from_now(duo, model):
    await add(duo, schedule="@every 1h")
    model.script = lambda request: Say(status=400)
    for _ in range(5):
        await later(duo, 3600)
    assert len(model.requests) == 3
    assert "paused" in told(duo)[-1]
    assert (await duo.op("job show", name="news"))["status"] == "paused"
    assert (await duo.op("job resume", name="news"))["next_run"] == "2027-01-04T15:00:00+00:00"
    await later(duo, 3600)
    assert (await duo.op("job show", name="news"))["status"] == "failed"
    assert not duo.events("job.missed")


async def test_each_run_starts_with_a_fresh_history(duo, model):
    await add(duo, schedule="@every 1h")
    for _ in range(2):
        await later(duo, 3600)
    assert [len(request.messages) for request in model.requests] == [2, 2]


async def test_the_zone_is_stored_and_a_run_by_hand_moves_nothing(duo):
    await duo.restart(TZ="Europe/Warsaw")
    before = (await add(duo, tz=""))["next_run"]
    await duo.op("job run", name="news")
    await duo.restart(TZ="UTC")
    assert (
        (await duo.op("job show", name="news"))["next_run"] == before == "2027-01-05T10:00:00+01:00"
    )
    assert "Europe/Warsaw" in duo.git("show", "HEAD:jobs/news.md")


async def test_a_broken_file_is_named_and_hides_no_other(duo, model):
    await add(duo, "a")
    await add(duo, "c")
    (path := duo.home.kernel / "jobs" / "b.md").write_text(
        text := "---\nschedule: */5 * * * *\n---\nGo."
    )
    model.script = lambda request: "listed" if request.after_tool else call("Job", action="list")
    await later(duo, 3600)
    await later(duo, 30)
    (problem,) = (await duo.op("daemon status"))["problems"]
    assert len(told(duo)) == 2
    assert "b.md line 2" in problem
    assert "quotes" in problem
    assert path.read_text() == text


async def test_limits(duo):
    for number in range(10):
        await add(duo, f"j{number}")
    with pytest.raises(Refusal, match="too_many_jobs"):
        await add(duo, "more")
    (duo.home.kernel / "jobs" / "by-hand.md").write_text("---\nschedule: daily\n---\nGo.")
    assert "by-hand.md does not run" in (await duo.op("daemon status"))["problems"][0]
    await duo.op("job pause", name="j0")
    assert (await duo.op("job show", name="by-hand"))["next_run"]
    await duo.op("job remove", name="by-hand")
    for arguments in (
        {"name": "j1"},
        {"name": "../x"},
        {"schedule": "in 200 years"},
        {"schedule": "2020-01-01"},
        {"tz": "Mars"},
    ):
        with pytest.raises(Refusal):
            await add(duo, **arguments)


async def test_a_proposal_is_confirmed_granted_until_it_changes_and_expires(duo, model, project):
    async def resolver(host):
        return ["93.184.216.34"]

    duo.fetcher = Fetcher(
        resolver, httpx2.MockTransport(lambda request: httpx2.Response(200, text="HEADLINE"))
    )
    proposal = {
        "name": "news",
        "schedule": "every morning at 10",
        "timezone": "UTC",
        "needs": ["news.example"],
    }
    model.will(call("Job", action="add", mission="Read the news.", **proposal))
    await duo.say("every morning at 10, read the news", workspace=str(project))
    card = (await duo.asked()).text
    for part in (
        "Read the news.",
        "At 10:00 every day",
        "2027-01-04T10:00",
        MAIN,
        "news.example",
        "Expires: 2027-01-11",
    ):
        assert part in card
    assert await duo.op("job list") == []
    await duo.say("/allow")
    model.script = lambda request: (
        request.results[0] if request.after_tool else call("WebFetch", url="https://news.example/")
    )
    await later(duo, 3600)
    assert told(duo) == ["Routine news:\n\nHEADLINE"]
    assert str(project) in card
    assert str(project) in model.requests[-1].system
    model.will("ok")
    await duo.say("did that go through?")
    assert "Saved the routine news" in model.requests[-1].user
    path = duo.home.kernel / "jobs" / "news.md"
    path.write_text(path.read_text() + "And more.")
    await wake_after(duo, 86_400)
    request = await duo.asked()
    await duo.until(lambda: request.id in told(duo)[-1])
    await duo.say(f"/deny {request.id}")
    await later(duo, 0)
    for _ in range(2):
        await later(duo, 6 * 86_400)
    assert sum("expired" in text for text in told(duo)) == 1
    assert (await duo.op("job list"))[0]["status"] == "expired"


async def test_edits_and_deletions_are_confirmed_and_some_keys_are_the_owners(duo, model):
    path = duo.home.kernel / "jobs" / "news.md"
    path.write_text("---\n# mine\nschedule: daily\ntimezone: UTC\n---\nReport.\n")
    model.will(
        call("Job", action="add", name="x", schedule="daily", mission="m", task="look"),
        call("Job", action="add", name="x", schedule="daily", mission="m", days=31),
        call("Shell", command="echo 'task: look' | duoduo kernel propose jobs/x.md --from -"),
        call("Job", action="edit", name="news", schedule="weekdays 7am"),
    )
    await duo.say("go")
    assert [result.partition(":")[0] for result in model.requests[-1].results[:3]] == [
        "bad_arguments",
        "bad_value",
        "kernel_path",
    ]
    await duo.say("/allow")
    assert (
        path.read_text() == '---\n# mine\nschedule: "weekdays 7am"\ntimezone: UTC\n---\nReport.\n'
    )
    model.will(
        call("Job", action="add", name="child", schedule="daily", mission="m"),
        call("Job", action="background", mission="m"),
    )
    await duo.op("job run", name="news")
    assert "job_in_job" in model.requests[-1].results[1]
    assert len(await duo.op("job list")) == 1
    model.will(call("Job", action="remove", name="news"))
    await duo.say("stop it")
    assert path.exists()
    await duo.say("/allow")
    assert not path.exists()


async def test_a_job_for_a_group_knows_only_what_the_group_knows(duo, model):
    await duo.say("Remember that my locker code is 4417.")
    await duo.answer(
        await duo.admit("Remember that the van is red.", "room:a", "owner", shared=True)
    )
    await add(duo, to="room:a")
    model.will(call("Recall", query="locker code"))
    await duo.op("job run", name="news")
    assert "van is red" in model.requests[-1].system
    assert "4417" not in model.requests[-1].text


async def test_a_task_runs_with_no_model(duo, model):
    (duo.home.kernel / "tasks.py").write_text(TASKS + (duo.home.kernel / "tasks.py").read_text())
    await add(duo, message="", task="look")
    assert "feed" in (await duo.op("job run", name="news"))["text"]
    (duo.home.workspace / "feed").write_text("all well")
    await later(duo, 3600)
    assert told(duo)[-1] == "Routine news:\n\nall well"
    assert not model.requests


@pytest.mark.parametrize(("when", "looks"), [("feed", 7 * 24), ("look", 2)])
async def test_a_watcher_wakes_the_model_only_for_a_change(duo, model, when, looks):
    (duo.home.kernel / "tasks.py").write_text(TASKS)
    (feed := duo.home.workspace / "feed").write_text("old item")
    await add(duo, schedule="@every 1h", when=when)
    for _ in range(looks):
        await later(duo, 3600)
    assert not model.requests
    assert not duo.events(session="job:news")
    feed.write_text("new item")
    for _ in range(2):
        await later(duo, 3600)
    (request,) = model.requests
    assert ("+new item" if when == "look" else str(feed)) in request.user


async def test_a_background_task_has_its_parents_reach_and_reports_back(duo, model, project):
    gate = threading.Event()

    def script(request):
        if "handed you this work" in request.user:
            return Say("THE RESULT", hold=gate)
        return (
            "ok"
            if request.after_tool or "hand" not in request.user
            else call("Job", action="background", mission="Dig.")
        )

    model.script = script
    duo.configure({"job.max_background": 2}, "config/job.md")
    for _ in range(3):
        await duo.say("hand it over", workspace=str(project))
    assert "too_many_tasks" in duo.events("agent.tool_result", MAIN)[-1].text
    assert not duo.events("approval.requested")
    first, second = (task["name"] for task in await duo.op("job tasks"))
    await duo.until(lambda: sum("Dig." in request.user for request in model.requests) == 2)
    assert all(str(project) in request.system for request in model.requests)
    model.will(call("Job", action="cancel", name=first))
    await duo.say("stop the first")
    await duo.restart()
    gate.set()
    assert await duo.until(lambda: told(duo)) == [f"Task {second}:\n\nTHE RESULT"]
    assert [task["status"] for task in await duo.op("job tasks")] == ["cancelled", "sent"]


async def test_runs_count_against_the_caps_without_pausing_the_routine(duo, model):
    duo.configure({"caps.background.tokens": 100})
    await add(duo, schedule="@every 1h")
    for _ in range(5):
        await later(duo, 3600)
    assert len(model.requests) == 1
    assert (await duo.op("job show", name="news"))["status"] == "missed"
    assert sum("cap" in text for text in told(duo)) == 1


@pytest.mark.parametrize("shard", range(2))
@pytest.mark.timeout(400)
@pytest.mark.heavy
def test_a_kill_around_a_fire_never_runs_it_twice(tmp_path, model, shard):
    (template := Cli(tmp_path / "template", {}))("init")
    (template.home.kernel / "jobs/once.md").write_text(
        f"---\nschedule: 2020-01-01\nto: {MAIN}\n---\nRemind me."
    )
    for trap in range(1 + shard, 1000, 2):
        cli = Cli(tmp_path / str(trap), model.variables())
        shutil.copytree(template.home.root, cli.home.root)
        for life in (trap, 0):
            with crashing.start(cli, life) as process:
                with suppress(DaemonDown):
                    while (
                        cli.client.operate("job show", {"name": "once"}, print)["status"] != "sent"
                    ):
                        time.sleep(0.01)
                process.terminate()
            if life and process.returncode == 0:
                assert trap > 15
                return
        kinds = [event["type"] for event in cli.spine()]
        assert [
            kinds.count(kind) for kind in ("channel.message", "agent.result", "agent.notice")
        ] == [1, 1, 1], trap
        shutil.rmtree(cli.home.sockets)


async def test_an_assistant_gets_results_and_the_owner_gets_failures(duo, model):
    with pytest.raises(Refusal):
        await add(duo, to="tether:ann")
    scopes = ["sessions:read", "sessions:notify"]
    await duo.op(
        "external connect", digest="d", name="ann", scopes=scopes, client="c", label="c", address=""
    )
    await add(duo, to="tether:ann")
    model.will(Say(status=400), "the news")
    for _ in range(2):
        await duo.op("job run", name="news")
    assert "failed" in told(duo)[0]
    assert told(duo, "tether:ann") == ["Routine news:\n\nthe news"]
    with pytest.raises(Refusal, match="bad_session"):
        await duo.op("session compact", target="tether:ann")
