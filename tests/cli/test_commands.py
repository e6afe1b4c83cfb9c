import json
import os
import pty
import select
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from tests.harness import PROGRAM

from duoduo.testing.script import Say, call

INV = str(Path(PROGRAM).with_name("inv"))
HEAVY = (
    "xllamacpp",
    "numpy",
    "onnxruntime",
    "huggingface_hub",
    "gguf",
    "genai_prices",
    "httpx2",
    "mcp",
)


def test_init_adds_what_is_missing_and_overwrites_nothing(cli):
    cli("init")
    identity, playlist = cli.home.kernel / "CLAUDE.md", cli.home.kernel / "subconscious/playlist.md"
    identity.write_text("Mine.")
    playlist.unlink()
    assert cli.json("init")["added"] == ["subconscious/playlist.md"]
    assert identity.read_text() == "Mine."
    assert "Start the kernel" in cli("log", program="git", cwd=cli.home.kernel).stdout


def test_descriptors_are_parsed_again_only_when_they_or_their_cache_change(cli):
    def setting():
        words = ("-X", "importtime", "-m", "duoduo", "session", "config", "--global", "--json")
        done = cli(*words, "get", "before_acting", program=sys.executable)
        return json.loads(done.stdout)["settings"]["before_acting"][
            "value"
        ], "ruamel" in done.stderr

    cli("init")
    assert setting() == ("ask", False)
    (cli.home.kernel / "config/global.md").write_text("---\nbefore_acting: act\n---\n")
    assert setting() == ("act", True)
    assert setting() == ("act", False)
    (cli.home.run / "headers.json").write_text("{broken")
    assert setting() == ("act", True)


def test_chat_and_the_daemons_life(cli, model):
    model.will("one\x1b]0;title\x07")
    first = cli("chat", "-m", "alpha")
    assert first.stdout == "one]0;title\n"
    assert "scripted" in first.stderr
    pid = cli.json("daemon", "status")["pid"]
    for verb in ("start", "run"):
        assert f"daemon_running: Process {pid}" in cli("daemon", verb, status=2).stderr
    assert cli.json("daemon", "restart")["pid"] != pid
    cli(input="bravo")
    assert "alpha" in model.requests[-1].text
    assert str(cli.folder) in model.requests[-1].system
    model.will(Say("no such model", status=404))
    assert cli("chat", "-m", "x", status=1).stdout == ""
    assert "message_too_large" in cli("chat", "-m", "-", input="x" * 1_100_000, status=2).stderr
    assert "serving" in cli("daemon", "logs").stdout
    cli("daemon", "stop")
    stored = [
        json.loads(line)
        for line in cli("spine", "cat", "--type", "channel.message", "--json").stdout.splitlines()
    ]
    assert [event["payload"]["text"] for event in stored] == ["alpha", "bravo", "x"]
    assert cli.json("daemon", "status")["pid"] is None


@pytest.mark.usefixtures("served")
def test_the_manuals_config_commands(cli):
    cli("chat", "--session", "desk", "-m", "hi")
    for line in (
        "--global set codex.model=m1",
        "--kind feishu set claude.effort=high",
        "desk set pi.model=p/m2",
        "--global profile set exact-id 200000",
    ):
        cli("session", "config", *line.split())
    assert "200000" in cli("session", "config", "--global", "profile", "get", "exact-id").stdout
    cli("session", "config", "--global", "unset", "codex.model")
    settings = cli.json("session", "config", "desk", "get")["settings"]
    assert settings["pi.model"] == {"value": "p/m2", "layer": "instance"}
    assert settings["codex.model"]["value"] is None
    assert "Compacted" in cli("session", "compact", "desk").stdout


@pytest.mark.usefixtures("served")
def test_operations_are_tasks_in_the_repository_and_in_the_kernel(cli):
    for folder in (Path(__file__).parents[2], cli.home.kernel):
        assert "cadence" in cli("daemon.status", program=INV, cwd=folder).stdout
        assert cli("tick", "--drain", "--json", program=INV, cwd=folder).stdout == "[]\n"
        assert cli("recall", "x", "-k", "2", program=INV, cwd=folder).stdout == "Nothing found.\n"
    assert (
        "stale" in cli("memory.check", "ARGS=--dry-run", program="make", cwd=cli.home.kernel).stdout
    )


def test_no_model_library_is_imported_until_it_is_needed(cli):
    listing = "from duoduo.operations import registry as r; [r.load(g) for g in r.groups()]"
    listing += "; import duoduo.cli.chat"
    for code in (listing, "import duoduo.daemon.process"):
        loaded = cli(
            "-c", f"{code}; import sys; print(*sys.modules)", program=sys.executable
        ).stdout.split()
        assert not set(HEAVY) & set(loaded)
    mapped = "".join(
        part.path for part in psutil.Process(cli.json("daemon", "start")["pid"]).memory_maps()
    )
    assert not any(name in mapped for name in HEAVY)


@pytest.mark.usefixtures("initialised")
def test_doctor(cli, model):
    model.script = lambda request: call("Echo", word=request.user)
    assert "can call tools" in cli("doctor", status=None).stdout
    model.window, model.script = 2500, lambda request: "I cannot."
    (cli.home.kernel / "config/stdio.md").write_text("---\n\nruntim: pi\n---\n")
    cli.variables["PATH"] = str(cli.folder)
    failed = "\n".join(
        line for line in cli("doctor", status=1).stdout.splitlines() if line.startswith("FAIL")
    )
    for finding in (
        "stdio.md line 3",
        "Did you mean runtime",
        "window of 2,500",
        "builtin.capable=false",
        "bubblewrap",
    ):
        assert finding in failed


@pytest.fixture
def terminal(cli):
    ours, theirs = pty.openpty()
    started = []

    def converse(*steps):
        """Wait for each text on the screen, and then type its keys."""
        variables = cli.variables | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        started.append(
            subprocess.Popen(
                [PROGRAM],
                env=variables,
                cwd=cli.folder,
                stdin=theirs,
                stdout=theirs,
                stderr=theirs,
                start_new_session=True,
            )
        )
        for expected, keys in steps:
            screen = b""
            while expected.encode() not in screen:
                assert select.select([ours], [], [], 30)[0], screen
                screen += os.read(ours, 65536)
            os.write(ours, keys.encode())
        while started[0].poll() is None:  # A terminal that nobody reads would block it.
            if select.select([ours], [], [], 0.5)[0]:
                os.read(ours, 65536)
            else:  # While it prints, the terminal is not in raw mode, and swallows a Ctrl-D.
                os.write(ours, steps[-1][1].encode())
        return started[0].returncode

    yield converse
    for process in started:
        process.kill()
        process.wait()
    os.close(ours)
    os.close(theirs)


def test_the_first_run_asks_once_and_the_chat_streams_and_cancels(cli, model, terminal):
    cli.variables |= {"OPENAI_API_KEY": "a-key-that-was-not-offered"}
    for name in model.variables():
        del cli.variables[name]
    replies = iter([Say("streaming", stall_after=2, resume=threading.Event()), "finished"])
    model.script = lambda asked: (
        call("Echo", word=asked.user) if asked.tools == ["Echo"] else next(replies)
    )
    steps = [
        ("Choice", "1\n"),
        ("OPENAI", "n\n"),
        ("Key", "\n"),
        ("Choice [", "other\n"),
        ("Address", f"{model.url}\n"),
        ("Key (", f"{model.key}\n"),
        ("by number", "scripted\n"),
    ]
    steps += [
        ("›", "one\x1b\rtwo\r"),
        ("streaming", "\x03"),
        ("Cancelled.", "more\r"),
        ("context", "\x04"),
    ]
    assert terminal(*steps) == 0
    assert model.requests[1].user == "one\ntwo"
    assert model.key in cli.home.env_file.read_text()


@pytest.mark.usefixtures("served")
def test_another_channels_key_does_not_quietly_name_a_new_terminal_chat(cli):
    cli.turn("web:garden", "hi")
    refused = cli("chat", "--session", "web:garden", "-m", "/clear", status=2)
    assert "duoduo web --session web:garden" in refused.stderr
    assert cli("chat", "--session", "plan:garden", "-m", "hi").stdout == "ok\n"


@pytest.mark.usefixtures("served")
def test_remembering_is_confirmed_once(cli):
    done = cli("chat", "-m", "/remember my locker is 12")
    assert (done.stdout + done.stderr).count("my locker is 12") == 1


@pytest.mark.usefixtures("served")
def test_status_shows_the_liveliest_of_many_sessions_and_counts_the_rest(cli):
    for number in range(40):
        cli.op("conversation open", key=f"stdio:idle-{number}")
    cli.op("conversation open", key="stdio:unread")
    cli.client.send("stdio:unread", "hi")
    shown = cli("daemon", "status").stdout
    assert "stdio:unread" in shown
    assert "And 11 more" in shown
    assert len(cli.json("daemon", "status")["sessions"]) == 41


@pytest.mark.usefixtures("served")
def test_a_slow_command_shows_a_terminal_that_it_is_at_work(cli, model):
    cli.turn("stdio:desk", "hi")
    model.will(Say("A summary.", hold=(gate := threading.Event())))
    ours, theirs = pty.openpty()
    command = [PROGRAM, "session", "compact", "desk"]
    with subprocess.Popen(command, env=cli.variables, stdout=theirs, stderr=theirs) as process:
        screen = b""
        for expected in (b"Working for", b"\x1b[KCompacted"):
            while expected not in screen:
                assert select.select([ours], [], [], 30)[0], screen
                screen += os.read(ours, 65536)
            gate.set()
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0


@pytest.mark.usefixtures("served")
def test_a_question_needs_no_command_and_what_is_piped_in_goes_with_it(cli, model):
    assert cli("Review this", input="-old line\n+new line\n").stdout == "ok\n"
    assert model.requests[-1].user.endswith("> -old line\n> +new line\n> ")
    assert "No such command" in cli("docter", status=2).stderr


@pytest.mark.usefixtures("served")
def test_a_chat_shows_its_history_and_switches_to_another(cli, model, terminal):
    model.will("Lisbon it is", "Forty euros")
    cli("chat", "-m", "plan the trip", "--session", "trip")
    cli("chat", "-m", "add up the bill")
    steps = [
        ("Forty euros", "/sess\t"),
        ("ions", "\r"),
        ("plan the trip", "/sessions trip\r"),
        ("Lisbon it is", "and then?\r"),
        ("context", "\x04"),
    ]
    assert terminal(*steps) == 0
    assert "Lisbon it is" in model.requests[-1].text


@pytest.mark.usefixtures("served")
def test_one_key_approves_a_reason_denies_and_output_unfolds(cli, model, terminal):
    (cli.folder / "numbers.txt").write_text("one\ntwo\nthree\nfour\nfive")
    writes = [call("Write", path=name, content=name) for name in ("first", "second")]
    model.will(call("Read", path="numbers.txt"), *writes, "finished")
    steps = [
        ("›", "read numb\t"),
        ("ers.txt", "\r"),
        ("/deny REASON", "y"),
        ("+second", "/deny put it in docs instead\r"),
        ("finished", "/output 3\r"),
        ("five", "\x04"),
    ]
    assert terminal(*steps) == 0
    assert (cli.folder / "first").exists()
    assert model.requests[-1].results[-1].endswith("said: put it in docs instead")


@pytest.mark.usefixtures("served")
def test_an_approval_outlasts_a_question_about_it_and_a_closed_chat(cli, model, terminal):
    writes = [call("Write", path=name, content=name) for name in ("first", "second")]
    model.will(*writes, "finished")
    asking = [("›", "go\r"), ("+first", "what for?\r"), ("have answered", "yes\r")]
    assert terminal(*asking, ("+second", "\x04")) == 0
    assert terminal(("+second", "yes\r"), ("finished", "\x04")) == 0
    assert (cli.folder / "first").exists()
    assert (cli.folder / "second").exists()
