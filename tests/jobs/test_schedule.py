import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from duoduo import zones
from duoduo.jobs import schedule
from duoduo.refusal import Refusal

BERLIN = ZoneInfo("Europe/Berlin")
FRIDAY = datetime(2026, 10, 23, 9, tzinfo=BERLIN).timestamp()


def times(text, count, zone=BERLIN, start=FRIDAY):
    parsed, moment, found = schedule.parse(text, zone, start), start, []
    while len(found) < count and (moment := parsed.after(moment, start)):
        found.append(parsed.local(moment))
    return found


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (
            [
                "9:00",
                "09:00",
                "9am",
                "9 AM",
                "daily 9.00",
                "Every day at 9",
                "every morning",
                "daily",
            ],
            "10-24T09:00:00+02:00",
        ),
        (
            ["Weekdays", "weekdays at 9am", "0 9 * * 1-5", "Mon-Fri 09:00", "0 9 * * MON-FRI"],
            "10-26T09:00:00+01:00",
        ),
        (
            ["weekly", "every Monday", "weekly on mon at 9:00", "mondays and thursdays"],
            "10-26T09:00:00+01:00",
        ),
        (["weekly sunday 6:30pm", "sun,tue 18:30", "sunday at 6:30 p.m."], "10-25T18:30:00+01:00"),
        (["@daily", "midnight", "12am"], "10-24T00:00:00+02:00"),
        (["@every 2h30m", "every 150 minutes", "every 2 hours and 30 min"], "10-23T11:30:00+02:00"),
        (
            [
                "@in 20m",
                "in 20 minutes",
                "today 9:20",
                "once 2026-10-23 09:20",
                "2026-10-23T07:20Z",
            ],
            "10-23T09:20:00+02:00",
        ),
        (["tomorrow at noon", "2026/10/24 12pm", "weekends 12:00"], "10-24T12:00:00+02:00"),
    ],
    ids=range(8),
)
def test_schedules_as_people_type_them(spellings, expected):
    assert {text: times(text, 1) for text in spellings} == {
        text: [f"2026-{expected}"] for text in spellings
    }


@pytest.mark.parametrize(
    "text",
    [
        "",
        "soon",
        "25:00",
        "13pm",
        "every 2m",
        "@every 25h",
        "every 5",
        "* * * *",
        "0 0 * * * *",
        "0 0 30 2 *",
        "01/02/2027",
        "9 and 17",
        "2027-02-30",
        "every 30 feb",
        "31 june",
        "monday 30 oct 2026",
        "monthly on the 32nd",
        "every 0 weeks",
        "next time",
    ],
)
def test_a_bad_schedule_is_refused_with_an_example(text):
    with pytest.raises(Refusal, match="daily 9:00"):
        schedule.parse(text, BERLIN, FRIDAY)


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (
            "at 5pm|today at 5 pm|5pm today|this afternoon at 5|at\u00a05\u202fPM",
            "2026-10-23T17:00",
        ),
        ("at 8am|8am tomorrow|tomorrow morning at 8|in 1 day at 8", "2026-10-24T08:00"),
        ("tonight 8pm|tonight|tonight at 8|8pm tonight", "2026-10-23T20:00"),
        ("tonight at midnight", "2026-10-24T00:00"),
        ("on friday at 3pm|at 3pm on Fri|this friday 15:00", "2026-10-23T15:00"),
        (
            "next friday 3pm|3pm next Friday|friday 30 oct 3pm|on the 30th at 3pm",
            "2026-10-30T15:00",
        ),
        ("14 June 2028|June 14th, 2028 at 9am|9:00 on 14 jun 2028", "2028-06-14T09:00"),
        ("14 june|on June 14", "2027-06-14T09:00"),
        ("in 2 years|in 24 months", "2028-10-23T09:00"),
        ("in an hour|in 60 min", "2026-10-23T10:00"),
    ],
)
def test_these_mean_once(spellings, expected):
    for text in spellings.split("|"):
        assert [each[:16] for each in times(text, 2)] == [expected], text


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("mon to fri 8:30|Monday\u00a0\u2013\u00a0Friday at 8.30", "26-10-26T08:30 26-10-27T08:30"),
        ("at 5pm every day|daily at 5pm|every evening at 5", "26-10-23T17:00 26-10-24T17:00"),
        ("on fridays at 3pm|friday 3pm|at 3pm each friday", "26-10-23T15:00 26-10-30T15:00"),
        ("monthly|monthly on the 1st|1st of each month at 9", "26-11-01T09:00 26-12-01T09:00"),
        ("every month on the 31st|last day of the month", "26-10-31T09:00 26-11-30T09:00"),
        ("last Friday of the month|monthly on the last fri", "26-10-30T09:00 26-11-27T09:00"),
        ("every second tuesday of the month", "26-11-10T09:00 26-12-08T09:00"),
        ("every second week|every 2 weeks|fortnightly", "26-10-26T09:00 26-11-09T09:00"),
        ("every other friday 3pm|every 2 weeks on fri at 3pm", "26-10-23T15:00 26-11-06T15:00"),
        ("every 3 days at 10", "26-10-23T10:00 26-10-26T10:00"),
        ("every 3 months on the 15th|quarterly on 15", "26-11-15T09:00 27-02-15T09:00"),
        ("every 14 June|yearly June 14|14 june each year", "27-06-14T09:00 28-06-14T09:00"),
        ("every 29 feb", "27-02-28T09:00 28-02-29T09:00"),
    ],
)
def test_these_repeat(spellings, expected):
    for text in spellings.split("|"):
        assert [each[2:16] for each in times(text, 2)] == expected.split(), text
        assert schedule.parse(text, BERLIN, FRIDAY).in_words(), text


def test_clock_changes():
    new_york = ZoneInfo("America/New_York")
    autumn, spring = (
        datetime(*day, tzinfo=new_york).timestamp() for day in ((2026, 11, 1), (2027, 3, 14))
    )
    assert times("30 1 * * *", 2, new_york, autumn) == [
        "2026-11-01T01:30:00-04:00",
        "2026-11-02T01:30:00-05:00",
    ]
    assert [each[:10] for each in times("30 2 * * *", 2, new_york, spring)] == [
        "2027-03-14",
        "2027-03-15",
    ]
    assert times("30 1 * * *", 1, new_york, autumn + 7800) == ["2026-11-02T01:30:00-05:00"]
    every = [
        datetime.fromisoformat(each).astimezone(UTC).timestamp()
        for each in times("@every 2h", 3, new_york, autumn)
    ]
    assert every == [autumn + 7200, autumn + 14_400, autumn + 21_600]


def test_zones_by_name():
    assert zones.zone_named("america/new york").key == "America/New_York"
    for name in ("Berlin", "+02:00", "../etc/passwd", "Europe"):
        with pytest.raises(Refusal, match="Europe/Berlin"):
            zones.zone_named(name)


def test_any_text_is_refused_or_gives_a_time():
    chance = random.Random(6)
    parts = [
        "every",
        "@every",
        "in",
        "9",
        "am",
        "99999999",
        "h",
        "*",
        "*/5",
        "mon",
        "-",
        ":",
        "30",
        "tomorrow",
        "at",
        "0",
        "w",
        *["month", "last", "june", "31st", "next", "other", "years", "tonight", "on"],
    ]
    for _ in range(3000):
        text = chance.choice([" ", ""]).join(chance.choices(parts, k=chance.randint(1, 6)))
        try:
            parsed = schedule.parse(text, BERLIN, FRIDAY)
            schedule.check_ahead(parsed, FRIDAY)
        except Refusal:
            continue
        assert parsed.after(FRIDAY, FRIDAY) > FRIDAY
        assert parsed.in_words()
