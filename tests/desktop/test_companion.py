"""The companion on a real X server, with a window manager, a tray and a notification server."""

import os
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from tests.desktop.owner import APPROVAL, BUBBLE, FIGURE, MENU, SESSION
from tests.harness import until

from duoduo.testing.script import Say, call

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(240)]
DRAG_A_FILE = """
import sys
from PySide6.QtCore import QMimeData, QUrl
from PySide6.QtGui import QDrag
from PySide6.QtWidgets import QApplication, QWidget

class Files(QWidget):
    def mouseMoveEvent(self, event):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(sys.argv[1])])
        drag = QDrag(self)
        drag.setMimeData(data)
        drag.exec()

application = QApplication([])
window = Files(windowTitle="files")
window.show()
application.exec()
"""


def events(cli, type, session=None):
    found = [each for each in cli.spine() if each["type"] == type]
    return [each for each in found if session in (None, each["session_key"])]


def said(cli):
    return [each["payload"]["text"] for each in events(cli, "channel.message", SESSION)]


def own_row(cli):
    return next(each for each in cli.json("session", "list") if each["key"] == SESSION)


def ask_from_a_terminal(cli, model, command):
    model.will(call("Shell", command=command, write=True), "ok")
    cli.client.send("stdio:work", "go", workspace=str(cli.folder))
    until(lambda: cli.json("approvals", "list"))


def test_click_type_stream_and_survive_a_restart(owner, cli, model):
    owner.start_tray()
    owner.start()
    assert owner.xdotool("getactivewindow") != owner.window(FIGURE)
    daemon = psutil.Process(cli.json("daemon", "status")["pid"])
    assert not [each for each in daemon.memory_maps() if "Qt" in each.path]

    markup = '<img src="/etc/hostname"> <b>bold</b>'
    reply = Say(chunks=["First half, ", markup], stall_after=2)
    model.will(reply)
    owner.open_bubble()
    owner.write("hello there")
    owner.reads("First half,")
    owner.sees("Working")
    reply.resume.set()
    owner.sees("Done")
    owner.reads(markup)
    until(lambda: own_row(cli)["unread"] == 0)
    model.will("Which one do you mean?", Say(status=401))
    owner.write("book it")
    owner.sees("Input needed")
    owner.write("the first")
    owner.sees("Blocked: ")
    owner.picture("blocked")

    cli("daemon", "stop")
    until(lambda: owner.label() is None)
    model.will("Back again.")
    owner.xdotool("windowactivate", "--sync", owner.window(BUBBLE))
    owner.write("typed meanwhile")
    owner.reads("1 message waiting")
    tray = owner.box("^panel$")
    owner.xdotool("mousemove", tray.x + tray.width // 2, tray.y + tray.height // 2, "click", 3)
    owner.window(MENU)
    owner.picture("down")
    owner.xdotool("key", "t")
    owner.reads("Back again.")
    assert said(cli) == ["hello there", "book it", "the first", "typed meanwhile"]
    assert cli.json("channel", "desktop", "status")["pid"] == owner.pid


def test_one_command_is_allowed_and_another_declined(owner, cli, model):
    owner.start()
    ask_from_a_terminal(cli, model, "echo '<b>one</b>' > allowed")
    owner.sees("Waiting for approval")
    owner.reads("echo '<b>one</b>' > allowed")
    assert owner.xdotool("getactivewindow") != owner.window(APPROVAL)
    owner.control("Allow once")
    owner.picture("approval")
    owner.click("Allow once")
    until(lambda: events(cli, "agent.result"))
    assert (cli.folder / "allowed").exists()

    ask_from_a_terminal(cli, model, "touch declined")
    owner.control("Decline")
    owner.xdotool("windowactivate", "--sync", owner.window(APPROVAL))
    owner.xdotool("key", "Tab", "space")
    until(lambda: len(events(cli, "agent.result")) == 2)
    assert not (cli.folder / "declined").exists()
    assert [each["payload"]["answer"] for each in events(cli, "approval.decided")] == [
        "allowed",
        "denied",
    ]
    owner.sees("Idle")


def test_input_meant_for_something_else_answers_nothing(owner, cli, model):
    owner.start()
    ask_from_a_terminal(cli, model, "touch first")
    model.will(call("Shell", command="touch again", write=True))
    model.queue.rotate(1)  # The other conversation asks before the first one goes on.
    cli.client.send("stdio:other", "go", workspace=str(cli.folder))
    owner.reads("1 more will follow")

    owner.control("Allow once")
    owner.xdotool("windowactivate", "--sync", owner.window(APPROVAL))
    owner.xdotool("type", "--delay", 20, "yes\n a\t\t \n y\t ok ")
    assert not events(cli, "approval.decided")

    centre = owner.control("Allow once").centre
    owner.xdotool("mousemove", *centre, "click", "--repeat", 8, "--delay", 250, 1)
    owner.reads("touch again")
    assert len(events(cli, "approval.decided")) == 1


def test_a_reminder_comes_as_a_notification_and_can_be_snoozed(owner, cli):
    owner.start_notification_server()
    owner.start()
    until(lambda: own_row(cli)["subscribers"] == 1)
    cli("job", "add", "tea", "--schedule", "every 1d", "--say", "Tea & <b>cake</b>")
    cli("job", "run", "tea")
    assert events(cli, "agent.notice", SESSION)
    owner.sees("Reminder")
    owner.picture("reminder")
    assert owner.notifications() == ["Reminder: Tea &amp; &lt;b&gt;cake&lt;/b&gt;"]
    until(lambda: own_row(cli)["unread"] == 0)

    cli("job", "run", "tea")
    until(lambda: owner.run("dunstctl", "count", "displayed").strip() == "1")
    owner.run("dunstctl", "context")  # Its menu is set to pick the hour.
    owner.reads("Snoozed tea until")


def test_an_owner_who_is_away_is_no_reader(owner, cli):
    cli("session", "config", "--kind", "desktop", "set", "desktop.away_minutes=0.05")
    del cli.variables["DBUS_SESSION_BUS_ADDRESS"]
    owner.start()
    until(lambda: own_row(cli)["subscribers"] == 0)
    cli("job", "add", "tea", "--schedule", "every 1d", "--say", "Tea", "--to", SESSION)
    cli("job", "run", "tea")
    owner.window(BUBBLE)  # With no notification server, the bubble says it.
    assert own_row(cli)["unread"] == 1
    owner.xdotool("mousemove", 10, 10)
    until(lambda: own_row(cli)["unread"] == 0)


def test_dragging_dropping_settings_and_the_menu(owner, cli, model, tmp_path):
    opened = tmp_path / "opened"
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\ncat "${{1#file://}}" > {opened}\n')
    browser.chmod(0o755)
    cli.variables["BROWSER"] = str(browser)
    owner.start()
    before = owner.box(FIGURE)
    owner.point_at_figure()
    owner.xdotool("mousedown", 1, "mousemove_relative", "--", -50, -20, "sleep", 0.2)
    owner.xdotool("mousemove_relative", "--", -50, -20, "sleep", 0.2, "mouseup", 1)
    until(lambda: owner.box(FIGURE).x == before.x - 100)
    owner.choose_from_menu("s")
    owner.click("Amber")
    owner.click("Large")
    until(lambda: owner.box(FIGURE).height > before.height)
    owner.picture("settings")
    owner.click("Close")
    moved = owner.box(FIGURE)
    owner.choose_from_menu("h")
    until(lambda: owner.label() is None)
    owner.start()
    owner.stop()
    owner.start()
    again = owner.box(FIGURE)
    assert (again.x, again.y, again.height) == (moved.x, moved.y, moved.height)

    (tmp_path / "résumé.txt").write_text("Ten years of gardening.")
    owner.desktop.start(sys.executable, "-c", DRAG_A_FILE, str(tmp_path / "résumé.txt"))
    files = owner.box("^files$")
    owner.xdotool("mousemove", files.x + 50, files.y + 50, "mousedown", 1, "sleep", 0.3)
    for _ in range(3):
        owner.xdotool("mousemove_relative", 20, 20, "sleep", 0.2)
    owner.point_at_figure()
    owner.xdotool("sleep", 0.5, "mousemove_relative", 1, 1, "sleep", 0.5, "mouseup", 1)
    owner.reads("Attached: résumé.txt")
    held = threading.Event()
    model.will(Say("Read it.", hold=held))
    owner.click("Send")
    until(lambda: model.requests)
    assert "Ten years of gardening." in model.requests[0].text
    owner.xdotool("key", "Escape")
    until(lambda: not owner.desktop.windows(BUBBLE))
    held.set()
    owner.sees("Done")
    assert own_row(cli)["unread"] == 1
    owner.choose_from_menu("m")
    until(lambda: own_row(cli)["unread"] == 0)
    owner.sees("Idle")

    time.sleep(0.5)  # So that the menu's click is not the first of two.
    owner.point_at_figure()
    owner.xdotool("click", "--repeat", 2, "--delay", 60, 1)
    until(lambda: opened.exists() and "desktop%3Amain" in opened.read_text())


def test_it_opens_at_login_with_the_service(owner, cli, tmp_path):
    systemctl = tmp_path / "bin" / "systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text('#!/bin/sh\n[ "$2" != start ]\n')
    systemctl.chmod(0o755)
    cli.variables["PATH"] = f"{systemctl.parent}{os.pathsep}{cli.variables['PATH']}"
    autostart = Path(cli.variables["HOME"]) / ".config" / "autostart"
    owner.start()
    assert not list(autostart.glob("*"))
    cli("service", "install")
    (entry,) = autostart.glob("*.desktop")
    assert entry.read_text().endswith('"channel" "desktop" "start"\n')
    owner.stop()
    assert not entry.exists()
