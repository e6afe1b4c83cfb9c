import random

import pytest

from duoduo.client import Client
from duoduo.events import Delta, Event, Failed, Input, Reply, Retrying, ToolResult, ToolUse
from duoduo.refusal import Refusal
from duoduo_channels.desktop.activity import Activity, Mood
from duoduo_channels.desktop.preferences import Place, Screen, corner

LAPTOP = Screen("laptop", 0, 0, 1280, 800)
MONITOR = Screen("monitor", 1280, -200, 2560, 1440)


def test_its_place_waits_for_a_screen_that_went_away():
    place = Place("monitor", 2000, 1000)
    assert corner(place, [LAPTOP, MONITOR], 240, 130) == (3280, 800)
    assert corner(place, [LAPTOP], 240, 130) == (1008, 638)
    assert corner(place, [MONITOR._replace(x=0, y=0, width=1920, height=1080)], 240, 130) == (
        1680,
        950,
    )


@pytest.mark.parametrize("seed", range(20))
def test_it_works_exactly_while_some_turn_does(seed):
    chance = random.Random(seed)
    during = [Delta("x"), ToolUse("1", "Read", "{}"), ToolResult("1", "Read", False, "")]
    activity = Activity()
    working = set()
    for number in range(200):
        session = chance.choice(["desktop:main", "stdio:a", "job:b"])
        if session not in working:
            body = Input((), "builtin")
            working.add(session)
        elif chance.random() < 0.5:
            body = chance.choice([Reply("ok", ()), Failed("stopped", "cancelled", ())])
            working.remove(session)
        else:
            body = chance.choice([*during, Reply("status", (), command="status")])
        activity.hear(Event(session, body, id=f"e{number}"))
        assert (activity.look().mood == Mood.WORKING) == bool(working)


def test_an_outage_is_shown_with_its_reason_until_the_model_answers():
    activity = Activity()
    activity.hear(Event("stdio:a", Retrying("The server is busy.")))
    assert activity.look().label == "Blocked: The server is busy."
    activity.hear(Event("stdio:a", Reply("ok", ())))
    assert activity.look().mood == Mood.IDLE


@pytest.mark.parametrize("display", [{}, {"DISPLAY": "not a display"}])
@pytest.mark.usefixtures("initialised")
def test_no_display_is_one_sentence(cli, display):
    cli.variables |= display
    printed = cli("channel", "desktop", "start", status=1).stderr
    assert printed.startswith("no_display: ")
    assert printed.count("\n") == 1
    assert not cli.json("channel", "desktop", "status")["enabled"]


@pytest.mark.usefixtures("initialised")
def test_a_library_that_cannot_be_loaded_is_named_with_its_package(cli, tmp_path):
    (tmp_path / "libxcb-cursor.so.0").write_text("")
    cli.variables |= {"DISPLAY": "not a display", "LD_LIBRARY_PATH": str(tmp_path)}
    printed = cli("channel", "desktop", "start", status=1).stderr
    assert "libxcb-cursor.so.0" in printed
    assert "libxcb-cursor0" in printed


@pytest.mark.usefixtures("served")
def test_its_socket_speaks_in_no_other_conversation(cli):
    cli.client.operate("channel socket", {"kind": "desktop", "on": True}, print)
    window = Client(cli.home.sockets / "c-desktop.sock")
    with pytest.raises(Refusal, match="out_of_scope"):
        window.send("stdio:main", "hello")
    with pytest.raises(Refusal, match="owner_only"):
        window.operate("session config", {"words": ["get"], "global_": True}, print)


def test_the_trial_of_a_model_is_no_work_to_show():
    activity = Activity()
    activity.hear(Event("kernel:probe", Input((), "builtin")))
    assert activity.look().mood == Mood.IDLE
