"""The whole room, with the real models."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from tests.ambient.rooms import messages, opened, start, until
from tests.harness import require
from tests.perception.sounds import ADA, BO, OWN, furnish, saved, talk, truncate

from duoduo.testing.script import Say
from duoduo_perception.audio import to_pcm
from duoduo_perception.install import install
from duoduo_perception.models import Models

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
FOR = (
    ADA,
    "I think duo duo handled the release very well because it stopped before any customer noticed.",
)
AGAINST = (BO, "No, duo duo was far too slow, and it should have called an engineer right away.")
QUESTION = (
    ADA,
    "Duo duo, what do you think about the way that the release was handled last night?",
)
OBJECTION = (BO, "Wait a moment, can you explain that more simply for me?")
LONG = "Both of you have a point. " + " ".join(
    f"Reason number {n} takes quite a while to explain." for n in range(40)
)


def test_in_a_browser_it_sits_out_an_argument_answers_when_asked_and_is_interrupted(
    cli, model, tmp_path
):
    chromium = shutil.which("chromium")
    require(chromium, "chromium")
    furnish(cli.home.root)
    room = start(cli)
    Path(room["folder"], "notes.md").write_text("V1 is Ada. V2 is Bo.")
    cli("session", "config", "--global", "set", "ambient.ask_model=false")
    model.will(LONG, "In short, it was slow but safe.")
    microphone = saved(tmp_path / "microphone.wav", talk(FOR, AGAINST), 48_000)
    fake = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        arguments = [*fake, f"--use-file-for-fake-audio-capture={microphone}%noloop"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        page = browser.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console",
            lambda message: "Content Security" in message.text and errors.append(message.text),
        )

        def speak(turn):
            """Chromium reads the file anew each time that the microphone opens."""
            page.get_by_role("button", name="Mute", exact=True).click()
            saved(microphone, talk(turn), 48_000)
            page.get_by_role("button", name="Unmute").click()

        page.goto(room["url"])
        page.get_by_role("button", name="Use this microphone").click()
        expect(page.get_by_role("log")).to_contain_text("engineer")
        assert set(page.locator(".line b").all_inner_texts()) == {"Ada", "Bo"}
        expect(page.get_by_role("status")).to_have_text("Listening")
        assert model.requests == []

        speak(QUESTION)
        expect(page.get_by_role("status")).to_have_text("Speaking")
        shown = model.requests[0].user.split("\n")
        assert "> V1 is Ada. V2 is Bo." in shown
        assert any(row.startswith("> V1:") and "customer" in row for row in shown)
        assert any(row.startswith("> V2:") and "too slow" in row for row in shown)

        speak(OBJECTION)
        expect(page.get_by_role("log")).to_contain_text("In short")
        (heard,) = (
            each["payload"]["meta"]["heard"] for each in messages(cli) if each["origin"] == "task"
        )
        assert heard.startswith("Both of")
        assert LONG.startswith(heard)
        assert len(heard) < len(LONG) / 2
        assert f'only this much of it: "{heard}"' in model.requests[1].user

        page.get_by_label("Message").fill("<img src=x onerror=alert(1)>")
        page.get_by_label("Message").press("Enter")
        expect(page.get_by_role("log")).to_contain_text("<img src=x")
        page.screenshot(path=tmp_path / "room.png")
        page.get_by_role("button", name="Mute", exact=True).click()
        cli("channel", "ambient", "stop")
        expect(page.get_by_role("status")).to_have_text("Reconnecting…")
        cli("channel", "ambient", "start")
        expect(page.get_by_role("status")).to_have_text("Muted")
        with opened(room["url"]) as tablet:
            tablet.take()
            expect(page.get_by_role("status")).to_have_text("Another device has the microphone")
        assert errors == []
    overheard = [each["payload"] for each in messages(cli) if "customer" in json.dumps(each)]
    assert [(each.get("passive"), each["local_only"]) for each in overheard] == [
        (True, True),
        (None, True),
    ]
    for path in filter(Path.is_file, cli.home.root.rglob("*")):
        with path.open("rb") as file:
            assert file.read(4) != b"RIFF", path


def test_a_dead_judge_a_killed_leg_and_a_restart_lose_nothing_and_it_ignores_its_echo(cli, model):
    furnish(cli.home.root)
    judge = {
        "ALADUO_JUDGE_" + name.removeprefix("ALADUO_"): value
        for name, value in model.variables().items()
    }
    room = start(cli, **judge | {"ALADUO_JUDGE_API_KEY": "refused"})
    Path(room["folder"], "descriptor.md").write_text("---\nambient.share_overheard: yes\n---\n")

    def status():
        return cli.json("channel", "ambient", "status")

    (leg,) = (
        each
        for each in psutil.Process(status()["pid"]).children()
        if "duoduo_perception.whisper" in each.cmdline()
    )
    leg.kill()
    with opened(room["url"]) as page:
        page.take()
        assert "room_busy" in cli("channel", "ambient", "replay", "lab", "a.wav", status=2).stderr
        page.play(to_pcm(talk(FOR, AGAINST)))
        until(lambda: len(messages(cli)) == 2)
        until(
            lambda: (
                "401" in str(status()["problems"])
                and "restarts: 1" in status()["details"]["transcription"]
            )
        )
    cli("channel", "ambient", "restart")
    reply = "Would you like me to set a timer for the next release?"
    stream = Say(chunks=[reply + " ", "That is all."], stall_after=2)
    model.will(stream)
    # Made now, since a reply is given up when its page is silent for ten seconds.
    echo = to_pcm(talk((OWN, reply)))
    stop = to_pcm(talk((BO, "Please stop.")))
    with opened(room["url"]) as page:
        page.take()
        page.play(to_pcm(talk(QUESTION)))
        first = page.next("play")
        assert "> V2:" in model.requests[0].user
        page.play(echo)
        page.next("hold"), page.next("resume")
        stream.resume.set()
        page.send("progress", id=first["id"], share=1)
        page.send("progress", id=page.next("play")["id"], share=0.6)
        time.sleep(1.5)  # Sent at once, its closing silence would date it before the reply.
        page.play(stop)
        page.next("hush")
        until(lambda: "stop" in messages(cli)[-1]["payload"]["text"].lower())
    assert messages(cli)[-2]["payload"]["meta"] == {"heard": f"{reply} That is"}
    assert messages(cli)[-1]["payload"]["passive"]
    assert [each["payload"]["sender"] for each in messages(cli)][:3] == ["V1", "V2", "V1"]
    assert len(model.requests) == 1
    assert not any(
        "timer" in each["payload"]["text"] for each in messages(cli) if each["origin"] == "guest"
    )
    assert not any(
        each["payload"].get("local_only") for each in messages(cli) if each["origin"] == "guest"
    )


def test_damaged_models_show_on_the_page_leave_a_gap_on_the_spine_and_install_mends_them(cli):
    models = furnish(cli.home.root)
    truncate(models.presence), truncate(models.whisper)
    with opened(start(cli)["url"]) as page:
        page.take()
        assert "silero.onnx is truncated" in page.next("state", holder="nobody")["problems"][-1]
        install(
            Models({"ALADUO_HOME": str(cli.home.root), "ALADUO_WHISPER_MODEL": "own.bin"}),
            [],
            print,
        )
        page.take()
        page.play(to_pcm(talk(AGAINST)))
        assert "untranscribed" in page.next("note")["text"]
        gap = until(lambda: messages(cli))[0]["payload"]["meta"]["gap"]
    assert 3 < gap["end"] - gap["start"] < 7


def test_replay_on_another_hosts_service_keeps_badges_from_one_run_to_the_next(cli, tmp_path):
    furnish(tmp_path / "far")
    token = {"ALADUO_PERCEPTION_TOKEN": "a-long-dummy-token"}
    command = [sys.executable, "-m", "duoduo_perception", "serve", "--port", "0"]
    far = token | {"ALADUO_HOME": str(tmp_path / "far"), "HOME": str(tmp_path)}
    with subprocess.Popen(command, env=far, stdout=subprocess.PIPE, text=True) as service:
        try:
            cli.variables |= token | {"ALADUO_PERCEPTION_URL": service.stdout.readline().strip()}
            cli("channel", "ambient", "room", "add", "lab")

            def replay(*arguments):
                done = cli("channel", "ambient", "replay", "lab", saved(*arguments), "--json")
                assert "Listening at 0 of" in done.stderr
                return [
                    (line["speaker"], line["addressed"])
                    for line in map(json.loads, done.stdout.splitlines())
                ]

            assert replay(tmp_path / "a.flac", talk(FOR, AGAINST), 44_100, 2) == [
                ("V1", False),
                ("V2", False),
            ]
            assert replay(tmp_path / "b.wav", talk(AGAINST, QUESTION)) == [
                ("V2", False),
                ("V1", True),
            ]
        finally:
            service.terminate()
