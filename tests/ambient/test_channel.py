import json
from pathlib import Path

import httpx2
import pytest
from tests.ambient.rooms import messages, opened, start, until
from websockets.exceptions import ConnectionClosed, InvalidStatus

SCENE = [
    {"scene": 1, "speaker": "V1", "text": "Duoduo, how cold is it?"},
    {"scene": 1, "speaker": "assistant", "text": "Four degrees."},
    {"scene": "b", "speaker": "V1", "text": "And tomorrow?", "extra": "\u2028"},
    {"scene": 1, "speaker": "V1", "text": "And tomorrow?"},
]


def judged(cli, content, status=0):
    (cli.folder / "scenes").write_bytes(content.encode())
    return cli("channel", "ambient", "judge", "scenes", "--json", status=status)


def test_judge_prints_each_line_back_judged_from_its_own_scene(cli):
    done = judged(
        cli, "\ufeff" + "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in SCENE)
    )
    verdicts = [True, False, False, True]
    assert list(map(json.loads, done.stdout.splitlines())) == [
        a | {"addressed": b} for a, b in zip(SCENE, verdicts, strict=True)
    ]
    assert (
        "line 2 must be" in judged(cli, json.dumps(SCENE[0]) + '\n{"text": "hi"}', status=2).stderr
    )


def test_judge_ends_when_its_reader_has_gone(cli):
    (cli.folder / "scenes").write_text("\n".join(map(json.dumps, SCENE * 2000)))
    assert (
        cli(
            "-c", "duoduo channel ambient judge scenes --json | head -n 1", program="sh"
        ).stdout.count("\n")
        == 1
    )


def test_judge_uses_the_endpoint_and_says_when_it_could_not(cli, model):
    cli.variables |= {
        "ALADUO_JUDGE_" + name.removeprefix("ALADUO_"): value
        for name, value in model.variables().items()
    }
    model.will("no", "yes", "perhaps")
    done = judged(cli, "\n".join(map(json.dumps, SCENE)))
    assert [json.loads(line)["addressed"] for line in done.stdout.splitlines()] == [
        False,
        False,
        True,
        True,
    ]
    assert "The local judge decides" in done.stderr


@pytest.mark.usefixtures("served")
def test_rooms_are_named_safely_and_adding_one_again_keeps_its_notes(cli):
    room = cli.json("channel", "ambient", "room", "add", "Lab", "--language", "zh-CN")
    notes = Path(room["folder"], "notes.md")
    notes.write_text("V1 is Ada.")
    assert cli.json("channel", "ambient", "room", "add", "lab")["url"] == room["url"]
    assert notes.read_text() == "V1 is Ada."
    assert "ambient.language: zh" in notes.with_name("descriptor.md").read_text()
    assert "bad_name" in cli("channel", "ambient", "room", "add", "../x", status=2).stderr
    assert "unknown_room" in cli("channel", "ambient", "replay", "attic", "a.wav", status=2).stderr
    assert "model_missing" in cli("channel", "ambient", "replay", "lab", "a.wav", status=2).stderr


@pytest.mark.usefixtures("initialised")
def test_a_page_needs_its_own_token_types_as_a_guest_and_sees_what_is_down(cli, model):
    room = start(cli)
    other = cli.json("channel", "ambient", "room", "add", "attic")["url"]
    page = httpx2.get(room["url"], trust_env=False)
    assert "script-src" not in page.headers["content-security-policy"]
    assert "Transcript" in page.text
    for url in (room["url"].partition("?")[0], other.replace("attic", "lab"), room["url"] + "%FF"):
        assert httpx2.get(url, trust_env=False).status_code == 401
        with pytest.raises(InvalidStatus), opened(url):
            pass
    status = cli.json("channel", "ambient", "status")
    assert status["details"]["transcription"].startswith("down")
    assert "model_missing" in status["problems"][0]
    assert "FAIL" in cli("channel", "ambient", "doctor", status=1).stdout

    notes = Path(room["folder"], "notes.md")
    with opened(room["url"]) as page:
        assert "model_missing" in page.next("state")["problems"][0]
        for name in ("Ada", "Bo"):
            notes.write_bytes(f"\ufeffV1 is {name}.\r\n<!-- V2 is nobody -->".encode())
            page.send("typed", text="Who is V1?")
            assert page.next("line", speaker="assistant")["text"] == "ok"
            assert f"V1 is {name}." in model.requests[-1].user
            assert "nobody" not in model.requests[-1].user
        assert "spoken aloud" in model.requests[-1].system
        page.send("typed", text="/allow 1")
        assert "Only the owner" in page.next("line", speaker="assistant")["text"]
        page.send("take", rate="fast")
        with pytest.raises(ConnectionClosed):
            page.next("never")
    assert {(event["origin"], event["payload"]["shared"]) for event in messages(cli)} == {
        ("guest", True)
    }

    cli.client.operate(
        "channel notice",
        {"kind": "ambient", "session": "ambient:lab", "text": "Tea is ready."},
        print,
    )
    cli("channel", "ambient", "restart")
    with opened(room["url"]) as page:
        assert [line["text"] for line in page.next("room")["lines"]].count("Tea is ready.") == 1
    until(lambda: not list(cli.home.session("ambient:lab").glob("outbox/*")))
