import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest
from tests.harness import PROGRAM, until

from duoduo.client import Client
from duoduo.gateways.installing import requirements
from duoduo.refusal import Refusal

MANUAL = Path(__file__).parents[2] / "docs" / "channels.md"
RELEASED = Path(__file__).with_name("example_of_0.1.0.txt")
OTHERS = """
from duoduo.channel import Channel
from duoduo.refusal import Refusal

def refuse(host):
    print("the key is", host.environment.get("SOUR_TOKEN"))
    raise Refusal("bad_token", "The platform refused the token.")

def orphaning(host):
    import subprocess
    print("child", subprocess.Popen(["sleep", "600"]).pid)

def stale(host):
    host.call("channel report", kind="stale", version="0.0.1")

editor = Channel("No process", origins=("owner",), operations=("approvals allow", "daemon status"))
sour = Channel("Refuses", serve="others:refuse", required=("SOUR_TOKEN",))
old = Channel("Another version", serve="others:stale")
parent = Channel("Dies and leaves a child", serve="others:orphaning")
future = Channel("Another protocol", protocol=2)
bare = Channel("No extra", modules=("a_module_that_is_absent",))
"""
POINTS = """
[duoduo.channels]
drop = drop_channel:channel
editor = others:editor
sour = others:sour
stale = others:old
future = others:future
parent = others:parent
bare = others:bare
gone = no_such_module:channel
"""


@pytest.fixture
def manual():
    return MANUAL


@pytest.fixture
def cli(cli, initialised, tmp_path, manual):
    """With the manual's example, and some odd channels, installed as an outside package."""
    site = tmp_path / "site"
    info = site / "outside-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text(POINTS)
    (site / "others.py").write_text(OTHERS)
    modules = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", manual.read_text(), re.DOTALL)
    assert sum(code.count("\n") for _, code in modules) < 100
    for name, code in modules:
        (site / name).write_text(code)
    cli.variables["PYTHONPATH"] = str(site)
    return cli


@pytest.mark.parametrize("manual", [RELEASED])
def test_the_example_of_the_first_release_still_works(cli, model):
    folder = cli.home.var / "channels" / "drop"
    cli("channel", "drop", "start")
    cli("channel", "drop", "message", "post", "hi")
    replies = until(lambda: [path for path in folder.glob("*.out") if path.stat().st_size])
    assert [path.read_text() for path in replies] == ["ok"]
    until(lambda: not list(cli.home.var.glob("sessions/*/outbox/*")))


def test_the_manuals_channel_works_and_outlives_kills(cli, model):
    def status():
        return cli.client.operate("channel drop status", {}, print)

    folder = cli.home.var / "channels" / "drop"
    cli.variables |= {"DROP_COLOUR": "red", "TELEGRAM_BOT_TOKEN": "1:not-for-this-channel"}
    assert f"Put NAME.in files in {folder}" in cli("channel", "drop", "start").stdout
    first = status()["pid"]
    given = psutil.Process(first).environ()
    assert given["DROP_COLOUR"] == "red"
    assert not {"ALADUO_API_KEY", "TELEGRAM_BOT_TOKEN"} & set(given)
    assert cli.json("channel", "drop", "message", "post", "hi", "--name", "a") == {
        "text": "Posted a.in."
    }
    assert until(
        lambda: [path.read_text() for path in folder.glob("*.out") if path.stat().st_size]
    ) == ["ok"]
    assert re.search(r"last receive +\d+ s ago", cli("channel", "drop", "status").stdout)

    assert (
        "bad_value"
        in cli("session", "config", "--kind", "drop", "set", "drop.suffix=doc", status=2).stderr
    )
    cli("session", "config", "drop:main", "set", "drop.suffix=txt")
    os.kill(first, signal.SIGKILL)
    cli(
        "channel.drop.message.post",
        "again",
        program=Path(PROGRAM).with_name("inv"),
        cwd=cli.home.kernel,
    )
    until(lambda: list(folder.glob("*.txt")))
    assert status()["restarts"] == 1

    second = psutil.Process(status()["pid"])
    os.kill(cli.json("daemon", "status")["pid"], signal.SIGKILL)
    until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)
    cli("daemon", "start")
    until(lambda: status()["state"] == "running")
    third = status()["pid"]
    assert cli.json("channel", "drop", "stop")["enabled"] is False
    assert not psutil.pid_exists(third)
    assert "ok   The folder exists." in cli("channel", "drop", "doctor").stdout
    assert len(model.requests) == 2


def test_a_channel_that_cannot_run_says_why(cli):
    states = {each["kind"]: each["state"] for each in cli.json("channel", "list")}
    assert states["gone"] == "not installed"
    assert states["bare"] == "not installed"
    assert states["drop"] == "stopped"
    cli("daemon", "start")
    for kind, code in [
        ("gone", "channel_not_installed"),
        ("sour", "missing_variable"),
        ("future", "version_mismatch"),
    ]:
        with pytest.raises(Refusal, match=code):
            cli.client.operate(f"channel {kind} start", {}, print)
    assert (
        "version_mismatch: The channel is 0.0.1"
        in cli("channel", "stale", "start", status=2).stderr
    )
    assert "channel_failed" in cli("channel", "parent", "start", status=1).stderr
    child = int((cli.home.var / "channels" / "parent.log").read_text().split()[-1])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    cli.home.env_file.parent.mkdir()
    cli.home.env_file.write_bytes(b"\xef\xbb\xbfSOUR_TOKEN=a-very-secret-token\r\n")
    assert "bad_token" in cli("channel", "sour", "start", status=2).stderr
    assert "the key is [secret]" in cli("channel", "sour", "logs").stdout
    assert json.loads((cli.home.var / "channels" / "enabled.json").read_text())["kinds"] == []


def test_a_kind_with_no_process_gets_a_scoped_socket(cli, project):
    assert cli.json("channel", "editor", "start")["state"] == "enabled"
    client = Client(cli.home.sockets / "c-editor.sock")

    def configure(session="editor:a", kind="editor", **values):
        return client.operate(
            "channel configure", {"kind": kind, "session": session, "values": values}, print
        )

    assert (
        f"workspace: {project}"
        in (Path(configure(workspace=str(project))) / "descriptor.md").read_text()
    )
    assert client.request("GET", "/v1/status")["channels"][0]["kind"] == "editor"
    for attempt in (
        lambda: configure(memory="full"),
        lambda: configure(workspace=str(cli.home.kernel)),
        lambda: configure("stdio:main"),
        lambda: configure("drop:main", "drop"),
        lambda: client.operate("channel editor stop", {}, print),
    ):
        with pytest.raises(Refusal):
            attempt()
    with pytest.raises(Refusal, match="owner_only"):
        client.operate("approvals allow", {"id": "e1"}, print)


def test_install_asks_for_the_extras_requirements_and_never_for_duoduo(cli):
    names = [re.match(r"[\w-]+", each)[0] for each in requirements("duoduo", "feishu")]
    assert names == ["lark-channel-sdk", "pysocks", "python-socks"]
    assert "unknown_channel" in cli("channel", "install", "duoduo", status=2).stderr
    assert "a_module_that_is_absent" in cli("channel", "bare", "install", status=1).stderr
    assert cli.json("channel", "install", "@openduo/channel-drop")["requirements"] == []
