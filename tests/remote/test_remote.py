import os
import pty
import select
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from tests.desktop.owner import Owner
from tests.desktops import private_desktop
from tests.harness import PROGRAM, until
from tests.lifecycle.test_install import INSTALLER, UV, run
from tests.remote.other_machine import OtherMachine

import duoduo
from duoduo.testing.script import call

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]


@pytest.fixture
def there(tmp_path, model, cli):
    cli.variables["HF_HUB_OFFLINE"] = "1"
    machine = OtherMachine(tmp_path / "there", model.variables())
    yield machine
    cli("remote", "off")
    machine.close()


def messages(cli):
    return [each["payload"]["text"] for each in cli.spine() if each["type"] == "channel.message"]


def keeper_of(cli):
    return psutil.Process(int((cli.home.run / "keeper.lock").read_text()))


def test_the_terminal_and_the_page_talk_to_the_other_daemon(cli, model, there):
    there.start()
    cli("remote", "use", *there.arguments)
    (cli.folder / "notes.txt").write_text("Water the ferns.")
    (there.cli.home.workspace / "plan.txt").write_text("The plan.")
    model.will(call("Attach", path="plan.txt"), "Here it is.")
    done = cli("chat", "-m", "swap", "--attach", "notes.txt")
    assert done.stdout == "Here it is.\n"
    assert f"works on {there.address}, in {there.cli.home.workspace}." in done.stderr
    assert "Water the ferns." in model.requests[0].text
    (fetched,) = [Path(row) for row in done.stderr.splitlines() if row.endswith("plan.txt")]
    assert fetched.is_relative_to(cli.home.root)
    assert fetched.read_text() == "The plan."
    assert cli.json("daemon", "status")["socket"] == str(there.cli.home.socket)
    assert not cli.client.is_up()

    url = cli("web", "--print-url").stdout.strip()
    own_page = there.cli.json("daemon", "status")["page"]["address"]
    assert urlsplit(url).port != urlsplit(own_page).port
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with browser.open(url) as page:
        assert "duoduo" in page.read().decode()
    assert cli("web", "--print-url").stdout.strip() == url

    cli("daemon", "stop")
    assert not there.cli.client.is_up()
    cli("chat", "-m", "again")
    keeper = keeper_of(cli)
    cli("remote", "off")
    until(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE)
    with pytest.raises(OSError, match="refused"):
        browser.open(url)
    cli("chat", "-m", "at home")
    assert messages(there.cli) == ["swap", "again"]
    assert messages(cli) == ["at home"]


def test_what_is_typed_while_the_link_is_down_is_sent_once(cli, model, there):
    there.start()
    cli("remote", "use", *there.arguments)
    ours, theirs = pty.openpty()
    variables = cli.variables | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    chat = subprocess.Popen([PROGRAM], env=variables, start_new_session=True, **streams)

    def sees(text):
        screen = b""
        while text.encode() not in screen:
            assert select.select([ours], [], [], 40)[0], screen
            screen += os.read(ours, 65536)

    try:
        sees("This chat works on")
        there.cut_off()
        sees("reconnecting")
        os.write(ours, b"one\r")
        sees("1 message waiting")
        os.write(ours, b"two\r")
        sees("2 messages waiting")
        model.will("Got them.", "Got them.")
        there.start()
        sees("Got them.")
        there.cut_off()
        sees("reconnecting")
        os.write(ours, b"three\r")
        sees("1 message waiting")
        assert "1 message did not reach" in cli("remote", "off").stdout
    finally:
        chat.kill()
        chat.wait()
        os.close(ours)
        os.close(theirs)
    assert messages(there.cli) == ["one", "two"]


def test_the_companion_follows_the_choice_of_daemon(cli, model, there):
    there.start()
    with private_desktop() as desktop:
        owner = Owner(cli, desktop)
        try:
            owner.start()
            cli("remote", "use", *there.arguments)
            owner.start()
            there.cut_off()
            owner.sees("Reconnecting to")
            owner.write("hello from afar")
            owner.reads("1 message waiting")
            model.will("Hello back.")
            there.start()
            owner.reads("Hello back.")
        finally:
            owner.stop()
    assert messages(there.cli) == ["hello from afar"]
    assert messages(cli) == []


def test_each_way_of_failing_has_its_sentence(cli, there):
    def refusal():
        printed = cli("remote", "use", *there.arguments, status=1).stderr
        assert printed.count("\n") == 1
        return printed

    assert refusal().startswith("remote_unreachable: ")
    there.cli.variables["PATH"] = os.defpath
    there.start()
    assert f"`duoduo remote install {there.address}`" in refusal()
    there.authorized_keys.write_text("")
    assert "ssh-copy-id" in refusal()
    stranger = (there.folder / "owner.pub").read_text()
    there.known_hosts.write_text(f"[127.0.0.1]:{there.port} {stranger}")
    assert refusal().startswith("host_key_changed: ")
    there.known_hosts.write_text("")
    assert refusal().startswith("unknown_host_key: ")
    assert "bad_address" in cli("remote", "use", "--", "-oProxyCommand=true", status=2).stderr
    assert cli.json("remote", "status") == {"remote": None}


def test_differing_versions_are_named(cli, there, tmp_path):
    older = tmp_path / "older" / "duoduo"
    shutil.copytree(Path(duoduo.__file__).parent, older)
    (older / "__init__.py").write_text('__version__ = "0.0.9"\n')
    there.cli.variables["PYTHONPATH"] = str(older.parent)
    there.start()
    named = f"runs duoduo 0.0.9 and this is {duoduo.__version__}"
    assert named in cli("remote", "use", *there.arguments).stdout
    assert named in cli("chat", "-m", "hi").stderr


def test_install_puts_this_build_there_with_its_service(cli, model, there, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    for name in ("systemctl", "loginctl"):
        (programs / name).write_text(
            f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n'
            f'[ "$2" != start ] || (duoduo daemon run </dev/null >/dev/null 2>&1 &)\n'
        )
        (programs / name).chmod(0o755)
    there.cli.variables |= INSTALLER | {"UV_CACHE_DIR": run(UV, "cache", "dir")}
    there.cli.variables["PATH"] = f"{programs}:{os.defpath}"
    there.start()
    assert "Its service is running." in cli("remote", "install", *there.arguments).stdout
    user = Path(there.cli.variables["HOME"])
    (unit,) = user.glob(".config/systemd/user/*.service")
    assert str(user / ".local/share/duoduo/bin/duoduo") in unit.read_text()
    assert "enable-linger" in (tmp_path / "asked").read_text()
    cli("remote", "use", *there.arguments)
    model.will("From the other machine.")
    assert cli("chat", "-m", "hi").stdout == "From the other machine.\n"
