import sys

import httpx2
import pytest
from tests.accounts import servers
from tests.accounts.servers import PASSWORD
from tests.accounts.talking import ids_in, look_after, use, use_with_approval
from tests.harness import MAIN

from duoduo.refusal import Failure

USERS = [f"user{number}" for number in range(20)]
STANDUP = """BEGIN:VCALENDAR
VERSION:2.0
PRODID:test
BEGIN:VEVENT
UID:standup
DTSTAMP:20260101T000000Z
DTSTART;TZID=America/New_York:20270104T090000
DTEND;TZID=America/New_York:20270104T093000
RRULE:FREQ=WEEKLY
SUMMARY:Standup
END:VEVENT
END:VCALENDAR
"""
MARCH = {"start": "2027-03-08", "end": "2027-03-29"}


@pytest.fixture(scope="module")
def radicale(tmp_path_factory):
    with servers.radicale(tmp_path_factory.mktemp("radicale"), USERS) as url:
        yield url


@pytest.fixture
async def dav(duo, radicale):
    user = USERS.pop()
    base = f"{radicale}/{user}/work/"
    with httpx2.Client(base_url=base, auth=(user, PASSWORD), trust_env=False) as client:
        client.request("MKCALENDAR", "").raise_for_status()
        client.put("standup.ics", content=STANDUP).raise_for_status()
        given = {"user": user, "password": PASSWORD, "tz": "Europe/Berlin"}
        await duo.op("connect calendar", source=radicale, **given)
        yield client


def times_in(listing):
    return [row.split("] ")[1].split(" | ")[0] for row in listing.split("\n")[1:]]


async def test_one_occurrence_moves_or_goes_and_the_series_stays(duo, dav):
    listing = await use(duo, "Calendar", "list", **MARCH)
    assert [each[9:20] for each in times_in(listing)] == [
        "03-08 15:00",
        "03-15 14:00",  # New York's clocks change before Berlin's.
        "03-22 14:00",
        "03-29 15:00",
    ]
    move = {"id": ids_in(listing)[1], "start": "2027-03-16 10:00"}
    question, _ = await use_with_approval(duo, "Calendar", "move", **move)
    assert "only this occurrence to Tue 2027-03-16 10:00-10:30" in question
    listing = await use(duo, "Calendar", "list", **MARCH)
    await use_with_approval(duo, "Calendar", "cancel", id=ids_in(listing)[2])
    listing = await use(duo, "Calendar", "list", **MARCH)
    assert [each[9:20] for each in times_in(listing)] == [
        "03-08 15:00",
        "03-16 10:00",
        "03-29 15:00",
    ]
    await use_with_approval(duo, "Calendar", "cancel", id=ids_in(listing)[1])
    listing = await use(duo, "Calendar", "list", **MARCH)
    assert [each[9:20] for each in times_in(listing)] == ["03-08 15:00", "03-29 15:00"]
    await use_with_approval(duo, "Calendar", "cancel", id=ids_in(listing)[0], series=True)
    assert dav.get("standup.ics").status_code == 404


async def test_creating_free_time_and_a_conflict(duo, dav):
    event = {"title": "Lunch; with, Ann", "start": "2027-01-04 12:00"}
    await use_with_approval(duo, "Calendar", "create", "/deny", **event)
    await use_with_approval(duo, "Calendar", "create", **event)
    assert (await use(duo, "Calendar", "free")).split("\n")[1:] == [
        "Mon 2027-01-04 10:00-12:00",
        "Mon 2027-01-04 13:00-15:00",
        "Mon 2027-01-04 15:30-18:00",
    ]
    lunch, standup = ids_in(await use(duo, "Calendar", "list"))
    await use_with_approval(duo, "Calendar", "move", id=lunch, start="2027-01-05")
    moved = await use(duo, "Calendar", "list", start="2027-01-05")
    assert "12:00-13:00 | Lunch; with, Ann" in moved

    def edit_elsewhere():
        dav.put("standup.ics", content=STANDUP.replace("Standup", "Review")).raise_for_status()

    _, result = await use_with_approval(
        duo, "Calendar", "cancel", meanwhile=edit_elsewhere, id=standup
    )
    assert "calendar_conflict" in result
    assert "Review" in await use(duo, "Calendar", "list")


async def test_a_watcher_runs_once_ahead_of_an_event_and_status_names_trouble(duo, model, dav):
    await duo.op("job add", name="soon", when="calendar 30m standup", message="Prepare.", to=MAIN)
    await look_after(duo, 4 * 3600)
    duo.environment.set("ALADUO_CALENDAR_PASSWORD", "no-longer-valid-7")
    await look_after(duo, 1800)
    assert "refused the sign-in" in (await duo.problems())[0]
    assert not model.requests
    duo.environment.set("ALADUO_CALENDAR_PASSWORD", PASSWORD)
    for _ in range(3):
        await look_after(duo, 600)
    (request,) = model.requests
    assert "15:00-15:30 | Standup" in request.user
    assert await duo.problems() == []


@pytest.mark.parametrize("line_end", ["\r\n", "  \r"])
async def test_an_ics_file_as_people_save_it_is_read_only(duo, project, line_end):
    others = (
        "BEGIN:VEVENT\nUID:b\nDTSTART;VALUE=DATE:20270104\nSUMMARY:Fête\nEND:VEVENT\n"
        "BEGIN:VEVENT\nUID:c\nDTSTART:20200101T000000Z\nRRULE:FREQ=SECONDLY\nEND:VEVENT\n"
    )
    text = STANDUP.replace("END:VCALENDAR", f"{others}\nEND:VCALENDAR").replace("\n", line_end)
    (project / "my.ics").write_bytes(text.encode("utf-8-sig"))
    await duo.op("connect calendar", url="my.ics", folder=str(project), tz="UTC")
    listing = await use(duo, "Calendar", "list")
    assert times_in(listing) == ["Mon 2027-01-04, all day", "Mon 2027-01-04 14:00-14:30"]
    assert "Fête" in listing
    assert "unreadable: 1 event" in listing
    assert "read_only" in await use(duo, "Calendar", "cancel", id=ids_in(listing)[0])
    (project / "page.ics").write_text("<html>Sign in</html>")
    for source, code in (("page.ics", "bad_calendar"), ("me@gmail.com", "needs_oauth")):
        with pytest.raises(Failure, match=code):
            await duo.op("connect calendar", source=source, folder=str(project))


async def test_an_ics_address_is_kept_out_of_the_home(duo, project):
    (project / "s3cr3t9Xq71.ics").write_text(STANDUP)
    port = servers.free_port()
    serve = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", project, str(port)]
    with servers.running(serve, port):
        await duo.op(
            "connect calendar", source=f"http://127.0.0.1:{port}/s3cr3t9Xq71.ics", tz="UTC"
        )
        assert "Standup" in await use(duo, "Calendar", "list")
    assert "calendar_unreachable" in await use(duo, "Calendar", "list")
    assert b"s3cr3t9Xq71" not in duo.stored_bytes()
