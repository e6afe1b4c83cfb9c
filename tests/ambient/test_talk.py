"""What a room does with what is said, with a perception service that hears what a test writes."""

import json
import os
import pty
import subprocess
import time
from pathlib import Path

import httpx2
import pytest
from tests.ambient.rooms import choose_port, messages, opened, until
from tests.ambient.written_sound import WrittenSound
from tests.harness import PROGRAM, serving
from websockets.exceptions import ConnectionClosed

from duoduo.channel import Host
from duoduo.environment import Environment
from duoduo.testing.script import call
from duoduo_channels.ambient.commands import add_room

HOSTED = "builtin.model=scripted:cloud"  # As Ollama names a model that it passes on.
DOUBTFUL = [
    {"scene": 1, "speaker": "V1", "text": "Duoduo, will it rain?"},
    {"scene": 1, "speaker": "assistant", "text": "No, it stays dry."},
    {"scene": 1, "speaker": "V2", "text": "How tall is Everest?"},
    {"scene": 1, "speaker": "V1", "text": "I like this song."},
]


@pytest.fixture
def room(cli, initialised):
    with WrittenSound() as service:
        choose_port(cli)
        cli.variables |= service.variables()
        with serving(cli):
            configure(cli, "ambient.ask_model=false")
            room = add_room(host_of(cli), "lab")
            cli.op("channel ambient start")
            yield room


def host_of(cli):
    environment = Environment(cli.home.env_file, cli.variables)
    return Host(cli.home, "ambient", environment, lambda name, given: cli.op(name, **given))


def configure(cli, setting):
    cli.op("session config", words=["set", setting], global_=True)


def say(page, speaker, text):
    """No faster than real time, or the room would date a line before what the test did last."""
    sound = json.dumps([speaker, text]).encode()
    time.sleep(len(sound) / 2 / 16_000)
    page.connection.send(sound)


def ask(page, text):
    page.send("typed", text=text)
    page.next("line", speaker="assistant")


def notes(room):
    return Path(room["folder"], "notes.md")


def test_restarts_keep_every_line_and_answer(cli, room):
    def after_restart():
        cli.op("channel ambient restart")
        with opened(room["url"]) as page:
            return [(line["speaker"], line["text"]) for line in page.next("room")["lines"]]

    with opened(room["url"]) as page:
        page.take()
        say(page, "V1", "A new room.")
        until(lambda: messages(cli))
    assert after_restart() == [("V1", "A new room.")]
    with opened(room["url"]) as page:
        ask(page, "Well?")
    assert after_restart() == [("V1", "A new room."), ("typed", "Well?"), ("assistant", "ok")]


def test_the_name_is_learnt_from_a_lesson_and_from_a_line_that_was_nearly_a_request(
    cli, model, room
):
    with opened(room["url"]) as page:
        page.take()
        page.send("teach", on=True)
        page.next("state", lesson=3)

        for text in (
            "Ma jaw.",
            "Thank you.",
            "This is just talk among the two of us.",
            "Duoduo!",
            "Ma jaw?",
        ):
            say(page, "V1", text)
        page.next("state", lesson=0)
        assert "Thank you" not in notes(room).read_text()
        assert notes(room).read_text().count('"Ma jaw" is how duoduo gets misheard.') == 1
        say(page, "V1", "Ma jaw, why is the sky blue?")
        page.next("line", speaker="assistant")

        say(page, "V2", "Do it or why is the sea salty?")
        page.send("claim", id=page.next("line", nearly=True)["id"])
        page.next("line", speaker="assistant")
        assert model.requests[-1].user.endswith("Duoduo, why is the sea salty?")
        say(page, "V3", "Do it or who built Rome?")
        assert page.next("line", speaker="V3")["addressed"]
    assert messages(cli)[0]["payload"]["text"] == "Thank you."


@pytest.mark.parametrize("erased", [0, 1], ids=["as overheard", "as asked"])
def test_a_claimed_line_is_one_line_after_a_restart_and_is_erased_as_one(cli, room, erased):
    with opened(room["url"]) as page:
        page.take()
        say(page, "V2", "Do it or why is the sea salty?")
        page.send("claim", id=page.next("line", nearly=True)["id"])
        page.next("line", speaker="assistant")
    cli.op("channel ambient restart")
    with opened(room["url"]) as page:
        (heard,) = [line for line in page.next("room")["lines"] if line.get("speaker") == "V2"]
    assert (heard["text"], heard["nearly"]) == ("Do it or why is the sea salty?", False)

    cli.op("spine redact", event_id=messages(cli)[erased]["id"])
    assert "salty" not in json.dumps(cli.spine())


def test_naming_a_badge_writes_one_line_in_the_notes(room):
    notes(room).write_bytes("\ufeffV1 is Eve.\r\nV2 and V4 are both Bo. We rent.".encode())
    with opened(room["url"]) as page:
        page.send("name", badge="V1", name="Ada")
        page.send("name", badge="V1", name=" Ada  O'Neil ")
        page.next("state", names={"V1": "Ada O'Neil", "V2": "Bo", "V4": "Bo"})
        page.send("name", badge="V3", name="x <!-- y")
        assert "A name is up to" in page.next("note")["text"]
    assert notes(room).read_bytes() == b"V2 and V4 are both Bo. We rent.\r\nV1 is Ada O'Neil.\r\n"


@pytest.mark.parametrize("hosted", [HOSTED, "builtin.hosted=true", "builtin.model=proxy/gemini-3"])
def test_overheard_talk_reaches_a_hosted_model_only_once_that_is_allowed(cli, model, room, hosted):
    def overhear(text):
        say(page, "V1", text)
        page.next("line", text=text)

    notes(room).write_text("V1 is Ada.")
    with opened(room["url"]) as page:
        page.take()
        overhear("The safe holds a ZEBRA.")
        ask(page, "What was said?")
        assert "ZEBRA" in model.requests[-1].user

        configure(cli, hosted)
        first = len(model.requests)
        overhear("The safe holds an OKAPI.")
        model.will(call("Recall", query="safe holds"), "ok")
        ask(page, "And now?")
        assert "V1 is Ada." in model.requests[first].user
        assert "not given it" in model.requests[first].user
        assert not any(
            "ZEBRA" in each.text or "OKAPI" in each.text for each in model.requests[first:]
        )

        cli("channel", "ambient", "room", "add", "lab", "--send-overheard", "with_requests")
        overhear("The safe holds a TAPIR.")
        ask(page, "And now?")
        assert "TAPIR" in model.requests[-1].user
        assert "ZEBRA" not in model.requests[-1].text
    assert messages(cli)[-1]["payload"]["local_only"]


@pytest.mark.parametrize(("answer", "stored"), [("Y", "with_requests"), ("", "never")])
@pytest.mark.usefixtures("initialised")
def test_adding_a_room_asks_once_about_hosted_models(cli, answer, stored):
    def add():
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        command = [PROGRAM, "channel", "ambient", "room", "add", "den"]
        done = subprocess.run(command, stdin=terminal, env=cli.variables, capture_output=True)
        os.close(keyboard)
        os.close(terminal)
        return done.stderr

    assert b"hosted model" in add()
    assert (
        f"send_overheard: {stored}"
        in (cli.home.instance("ambient:den") / "descriptor.md").read_text()
    )
    assert b"hosted model" not in add()


@pytest.mark.usefixtures("served")
def test_a_capable_model_on_this_machine_judges_only_the_doubtful_lines(cli, model):
    def judged():
        done = cli("channel", "ambient", "judge", "scenes", "--json")
        return [json.loads(line)["addressed"] for line in done.stdout.splitlines()]

    (cli.folder / "scenes").write_text("\n".join(map(json.dumps, DOUBTFUL)))
    model.will("Yes.")
    assert judged() == [True, False, True, False]
    assert "Everest" in model.requests[0].user
    assert "Everest" not in json.dumps(cli.spine())
    for setting in ("builtin.capable=false", HOSTED):
        configure(cli, "builtin.capable=true")
        configure(cli, setting)
        assert judged() == [True, False, False, False]
    assert len(model.requests) == 1


def test_a_page_resumes_only_if_no_other_device_took_the_microphone_meanwhile(room):
    with opened(room["url"]) as stale, opened(room["url"]) as page:
        stale.send("take", rate=16_000, force=True, device="a")
        stale.next("state", holder="you")
        page.send("take", rate=16_000, force=False, device="a")
        page.next("state", holder="you")
    with opened(room["url"]) as other:
        other.send("take", rate=16_000, force=True, device="b")
        other.next("state", holder="you")
    with opened(room["url"]) as page:
        page.send("take", rate=16_000, force=False, device="a")
        page.next("lost")
        assert page.next("state")["holder"] != "you"


def test_a_removed_room_loses_its_address_voices_and_talk_and_keeps_its_notes(cli, model, room):
    notes(room).write_text("V1 is Ada.")
    voices = cli.home.var / "channels/ambient/lab.voices.json"
    voices.write_text('{"v": 1}')
    with opened(room["url"]) as page:
        ask(page, "My pin is 4719")
        removed = cli.json("channel", "ambient", "room", "remove", "LAB")
        with pytest.raises(ConnectionClosed):
            page.next("never")
    assert cli.json("channel", "ambient", "room", "list") == []
    assert notes(removed).read_text() == "V1 is Ada."
    assert not voices.exists()
    again = cli.json("channel", "ambient", "room", "add", "lab")
    assert httpx2.get(room["url"], trust_env=False).status_code == 401
    with opened(again["url"]) as page:
        assert page.next("room")["lines"] == []
        model.will(call("Recall", query="pin"), "Hello.")
        ask(page, "Hello again")
    assert "4719" not in model.requests[-1].text


def test_erased_talk_leaves_the_page_and_is_not_quoted_again(cli, model, room):
    with opened(room["url"]) as page:
        page.take()
        say(page, "V1", "The code is QUOKKA-71.")
        until(lambda: messages(cli))
    cli("spine", "redact", "--text", "-", "--yes", input="QUOKKA-71")
    with opened(room["url"]) as page:
        assert "QUOKKA" not in str(page.next("room")["lines"])
        ask(page, "What was said?")
    assert "The code is" in model.requests[-1].text
    assert "QUOKKA" not in json.dumps(cli.spine())
