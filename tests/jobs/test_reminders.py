import asyncio
import json
import random
from contextlib import asynccontextmanager, closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from tests.harness import MAIN

from duoduo.refusal import Refusal
from duoduo.testing.script import call

DAY = 86_400
PHONE = "telegram:me"


async def remind(duo, schedule, text="Call the dentist", **more):
    return await duo.op("job remind", schedule=schedule, text=text, **{"tz": "UTC", **more})


async def wake_after(duo, seconds):
    """The daemon looks at the clock every 30 seconds."""
    duo.clock.jump(seconds - 30)
    await duo.clock.advance(30)
    await duo.op("job tasks")


def told(duo, session=None):
    return [event.text for event in duo.events("agent.notice", session)]


def reminded(duo, session=None):
    return [event.text for event in duo.events("agent.notice", session) if "job" in event.payload]


def unread(duo, session):
    waiting = duo.mailbox(session, "outbox")
    return [event.text for event in duo.events("agent.notice") if event.seq in waiting]


@asynccontextmanager
async def reading(duo, session):
    with closing(await asyncio.to_thread(duo.client.events, session=session)):
        yield


async def test_the_owners_reminder_needs_no_approval_and_one_command_takes_it_back(duo, model):
    birthday = {"schedule": "every year on 14 June", "mission": "Ann's birthday", "name": "ann"}
    model.will(call("Job", action="remind", timezone="UTC", **birthday))
    await duo.say("remind me of Ann's birthday")
    assert not duo.events("approval.requested")
    assert "Monday 14 June 2027 at 09:00" in told(duo, MAIN)[0]
    assert "/drop ann" in told(duo, MAIN)[0]
    await wake_after(duo, 161 * DAY)
    assert reminded(duo) == ["Reminder: Ann's birthday"]
    await duo.say("/drop ann")
    assert await duo.op("job list") == []


async def test_a_guests_reminder_waits_for_the_owner(duo, model):
    model.will(call("Job", action="remind", schedule="in 20m", mission="Pay me"))
    await duo.answer(await duo.admit("remind him", "room:a", "guest"))
    assert "Create the reminder" in (await duo.asked()).text
    assert await duo.op("job list") == []


async def test_the_owners_reminder_for_a_group_stays_there(duo, model):
    await duo.say("hi")
    model.will(call("Job", action="remind", schedule="in 20m", mission="Leave now"))
    await duo.answer(await duo.admit("remind us", "room:a", "owner", shared=True))
    async with reading(duo, MAIN):
        await wake_after(duo, 1200)
        await wake_after(duo, 30)
    assert reminded(duo, "room:a") == reminded(duo) == ["Reminder: Leave now"]


async def test_reminders_do_not_count_as_routines(duo):
    duo.configure({"job.max_active": 1, "job.max_total": 1}, "config/job.md")
    first = await remind(duo, "1 March 2038")
    second = await remind(duo, "daily")
    await duo.op("job add", name="news", schedule="daily", message="News.")
    await remind(duo, "in 20m")
    assert [first["name"], second["name"]] == ["call-the-dentist", "call-the-dentist-2"]
    assert all(job["next_run"] for job in await duo.op("job list"))


async def test_a_simulated_year_brings_each_reminder_once_with_no_model(duo, model):
    zone = ZoneInfo("Europe/Berlin")
    days = [datetime(2027, 1, 5, tzinfo=zone) + timedelta(days=n) for n in range(365)]
    schedules = {
        "monthly on the 1st": lambda day: day.day == 1,
        "every 14 June": lambda day: (day.month, day.day) == (6, 14),
        "every other sunday 2:30": lambda day: (
            day.weekday() == 6 and (day - days[0]).days % 14 == 5
        ),
        "sundays 2:30": lambda day: day.weekday() == 6,  # The hour that clocks skip and repeat.
        "24 Dec 2027": lambda day: (day.month, day.day) == (12, 24),
    }
    for text in schedules:
        await remind(duo, text, text, tz=zone.key)
    chance = random.Random(20)
    expected = []
    owed = set()
    for day in days:
        owed |= {text for text, is_due in schedules.items() if is_due(day)}
        if not owed or (chance.random() < 0.6 and day != days[-1]):
            continue  # Asleep.
        noon = day.replace(hour=12, tzinfo=zone).timestamp()
        await wake_after(duo, noon - duo.clock.time())
        expected += [(day.date(), text) for text in owed]
        owed.clear()
        mishap = chance.random()
        if mishap < 0.1:
            await duo.restart()
        elif mishap < 0.4:
            error = chance.choice([12 * 3600, 40 * DAY])
            await wake_after(duo, -error)
            await wake_after(duo, error)
    arrived = [
        (datetime.fromisoformat(event.ts).date(), event.text.rpartition(": ")[2])
        for event in duo.events("agent.notice")
    ]
    assert sorted(arrived) == sorted(expected)
    assert not model.requests


async def test_many_missed_times_make_one_late_reminder(duo):
    await remind(duo, "daily 10:00")
    await wake_after(duo, 5 * DAY)
    await wake_after(duo, 3600)
    assert reminded(duo) == [
        "Reminder (late; it was due on Monday 4 January 2027 at 10:00): Call the dentist",
        "Reminder: Call the dentist",
    ]


async def test_a_clock_that_is_a_year_ahead_for_a_moment_loses_nothing(duo, model):
    await remind(duo, "today 10:00", "once")
    await remind(duo, "daily 10:00", "daily")
    for name, schedule in (("one-off", "today 10:00"), ("routine", "daily 10:00")):
        await duo.op("job add", name=name, schedule=schedule, message="Go.", tz="UTC")
    ending = {"schedule": "daily 10:00", "expires": "2027-02-01", "tz": "UTC"}
    await duo.op("job add", name="ending", message="Go.", **ending)
    await wake_after(duo, 365 * DAY)
    await duo.until(lambda: len(reminded(duo)) == 3)
    await wake_after(duo, -365 * DAY)
    await wake_after(duo, 3600)
    await duo.until(lambda: len(reminded(duo)) == 8)
    on_time = duo.events("agent.notice")[-5:]
    names = sorted(event.payload["job"] for event in on_time)
    assert names == ["daily", "ending", "once", "one-off", "routine"]


async def test_an_unread_reminder_follows_the_owner_to_private_places(duo):
    await duo.say("hi", "stdio:closed")
    await remind(duo, "in 20m", to="stdio:closed")
    await duo.answer(await duo.admit("hi", PHONE, "owner"))
    await duo.op("session notify", target=PHONE, message="ping")
    await duo.idle(PHONE)
    await duo.answer(await duo.admit("hi", "room:a", "owner", shared=True))
    async with reading(duo, "room:a"):
        await wake_after(duo, 1200)
    assert unread(duo, PHONE) == ["Reminder: Call the dentist"]
    await duo.say("hi", "stdio:desk")
    await wake_after(duo, 30)
    assert unread(duo, "stdio:desk") == ["Reminder: Call the dentist"]
    assert unread(duo, PHONE) == []
    async with reading(duo, "stdio:closed"):
        await wake_after(duo, 30)
    assert unread(duo, "stdio:closed") == ["Reminder: Call the dentist"]
    assert told(duo, "room:a") == []


async def test_a_private_reminder_stays_out_of_a_chat_that_others_joined(duo):
    await duo.answer(await duo.admit("hi", PHONE, "owner"))
    await remind(duo, "in 20m", to=PHONE)
    await duo.answer(await duo.admit("hello", PHONE, "guest"))
    await wake_after(duo, 1200)
    assert reminded(duo, PHONE) == []
    assert reminded(duo, MAIN) == ["Reminder: Call the dentist"]


async def test_snoozing(duo):
    await remind(duo, "in 20m", name="dentist")
    await wake_after(duo, 1200)
    assert "at 09:30" in (await duo.say("/snooze")).text
    await duo.restart()
    await wake_after(duo, 600)
    assert "Tuesday 5 January 2027 at 08:00" in (await duo.say("/snooze dentist 8am")).text
    await wake_after(duo, DAY)
    await wake_after(duo, DAY)
    assert len(reminded(duo)) == 3
    with pytest.raises(Refusal, match="bad_schedule"):
        await duo.op("job snooze", name="dentist", until="every day")


async def test_snoozing_never_brings_a_reminder_forward(duo):
    await remind(duo, "1 March 2028", name="passport")
    assert "is not due until" in (await duo.say("/snooze passport 2h")).text
    await duo.say("/snooze passport 2 March 2028")
    assert await duo.op("job next", name="passport") == ["2028-03-02T09:00:00+00:00"]


@pytest.mark.parametrize(
    ("wording", "due"), [("in one minute", "09:01"), ("in 1.5 hours", "10:30")]
)
async def test_a_span_in_words_or_with_a_fraction(duo, wording, due):
    await remind(duo, wording, name="tea")
    assert await duo.op("job next", name="tea") == [f"2027-01-04T{due}:00+00:00"]


async def test_a_file_with_no_break_spaces(duo):
    text = "---\r\nRemind:\u00a0yes\r\nschedule:\u00a0at\u00a05pm\r\ntz: UTC\r\n---\r\nTea\r\n"
    (duo.home.kernel / "jobs/tea.md").write_bytes(text.encode())
    assert (await duo.op("job next", name="tea")) == ["2027-01-04T17:00:00+00:00"]


async def test_a_routine_that_was_stored_as_at_5pm_still_repeats(duo, model):
    state = {"v": 1, "timing": "at 5pm UTC", "anchor": 1.0, "next": duo.clock.time() + 8 * 3600}
    (duo.home.var / "jobs").mkdir(exist_ok=True)
    (duo.home.var / "jobs/old.json").write_text(json.dumps(state))
    (duo.home.kernel / "jobs/old.md").write_text("---\nschedule: at 5pm\ntimezone: UTC\n---\nGo.")
    model.will(call("Job", action="edit", name="old", mission="Go on."))
    await duo.say("reword it")
    await duo.say("/allow")
    assert len(await duo.op("job next", name="old")) == 5


async def test_a_routine_lasts_until_stopped_or_asks_before_it_lapses(duo, model):
    routine = {"action": "add", "mission": "Go.", "timezone": "UTC"}
    model.will(
        call("Job", name="birthday", schedule="every 14 June", **routine),
        call("Job", name="always", schedule="every 14 June", days=0, **routine),
        call("Job", name="week", schedule="daily", needs=["a.example"], **routine),
    )
    await duo.say("set them up")
    assert "would expire before its first run" in model.requests[-1].results[0]
    assert "until you stop it" in model.requests[-1].results[1]
    for request in await duo.op("approvals list"):
        await duo.say(f"/allow {request['id']}")
    await wake_after(duo, 6.5 * DAY)
    assert sum("Do you still want it? `/keep week`" in text for text in told(duo)) == 1
    await duo.say("/keep week")
    listed = await duo.op("job list")
    assert [(job["expires"], job["granted"]) for job in listed] == [(None, True), (None, True)]


async def test_a_new_routine_does_not_inherit_a_deleted_ones_report(duo, model):
    model.will("OLD REPORT")
    for _ in range(2):
        await duo.op("job add", name="news", schedule="daily", message="News.", to=MAIN)
        await duo.op("job run", name="news")
        await duo.op("job remove", name="news")
    assert "OLD REPORT" not in model.requests[-1].text


@pytest.mark.parametrize(
    ("schedule", "runs"),
    [
        ("5pm", 1),
        ("Friday 3pm", 1),
        ("next week", 1),
        ("March 2099", 1),
        ("fridays 3pm", 3),
        ("daily 5pm", 3),
        ("0 9 * * *", 3),
    ],
)
async def test_a_reminder_repeats_only_when_its_schedule_says_so(duo, schedule, runs):
    await duo.op("job add", name="tea", schedule=schedule, say="Tea", tz="UTC")
    assert (await duo.op("job show", name="tea"))["reminder"]
    assert len(await duo.op("job next", name="tea", count=3)) == runs
