"""An owner at a private desktop, who sees the companion's windows and uses mouse and keyboard."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from PIL import ImageGrab
from tests.harness import require, until

FIGURE = "^duoduo: "
BUBBLE = "^duoduo bubble$"
APPROVAL = "^duoduo asks for approval$"
MENU = "^duoduo menu$"
SESSION = "desktop:main"


class Owner:
    def __init__(self, cli, desktop):
        self.cli = cli
        self.desktop = desktop
        self.xdotool = desktop.xdotool
        cli.variables = desktop.variables | cli.variables

    def start(self, label="Idle"):
        self.pid = self.cli.json("channel", "desktop", "start")["pid"]
        self.sees(label)

    def stop(self):
        self.cli("channel", "desktop", "stop")

    def start_notification_server(self):
        require(shutil.which("dunst"), "dunst")
        settings = self.desktop.folder / "dunstrc"
        settings.write_text("[global]\nmarkup = full\norigin = top-left\ndmenu = grep -m1 1.hour\n")
        self.desktop.start("dunst", "-conf", str(settings))
        until(lambda: "org.freedesktop.Notifications" in self.bus_names())

    def start_tray(self):
        require(shutil.which("trayer"), "trayer")
        self.desktop.start("trayer", "--edge", "top", "--align", "right", "--widthtype", "request")
        until(lambda: self.desktop.windows("^panel$"))

    def bus_names(self):
        bus = ("--session", "--print-reply", "--dest=org.freedesktop.DBus", "/")
        return self.run("dbus-send", *bus, "org.freedesktop.DBus.ListNames")

    def run(self, *command):
        variables = self.desktop.variables
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

    def notifications(self):
        """The bodies of those that are showing, which this closes as their user would."""
        until(lambda: self.run("dunstctl", "count", "displayed").strip() not in ("", "0"))
        self.run("dunstctl", "close-all")
        history = self.run("dbus-send", *_DUNST, "org.dunstproject.cmd0.NotificationListHistory")
        return [row.split('"', 1)[1][:-1] for row in _after(history, 'string "body"')]

    def label(self):
        found = self.desktop.windows(FIGURE)
        return self.xdotool("getwindowname", found[0]).removeprefix("duoduo: ") if found else None

    def sees(self, label):
        until(lambda: (self.label() or "").startswith(label))

    def window(self, title):
        return until(lambda: self.desktop.windows(title))[0]

    def box(self, title):
        rows = self.xdotool("getwindowgeometry", "--shell", self.window(title)).split()
        fields = {name.lower(): int(value) for name, value in (row.split("=") for row in rows)}
        return SimpleNamespace(**fields)

    def point_at_figure(self):
        box = self.box(FIGURE)
        self.xdotool("mousemove", box.x + box.width // 2 + 12, box.y + box.height // 2)

    def open_bubble(self):
        self.point_at_figure()
        self.xdotool("click", 1)
        until(lambda: self.xdotool("getactivewindow") == self.window(BUBBLE))

    def write(self, text):
        self.xdotool("type", "--delay", 5, text)
        self.xdotool("key", "Return")

    def controls(self):
        script = str(Path(__file__).with_name("controls.py"))
        listed = json.loads(self.run(sys.executable, script, str(self.pid)) or "[]")
        return [SimpleNamespace(**each) for each in listed]

    def control(self, name):
        def usable():
            return [each for each in self.controls() if each.name == name and each.enabled]

        return until(usable)[0]

    def click(self, name):
        self.xdotool("mousemove", *self.control(name).centre, "click", 1)

    def reads(self, text):
        until(lambda: any(text in each.value + each.name for each in self.controls()), 20)

    def choose_from_menu(self, key):
        self.point_at_figure()
        self.xdotool("click", 3)
        self.window(MENU)
        self.xdotool("key", key)

    def picture(self, name):
        """Set DUODUO_SCREENSHOTS to a folder, to look at what the tests saw."""
        folder = os.environ.get("DUODUO_SCREENSHOTS")
        if folder:
            screen = ImageGrab.grab(xdisplay=self.desktop.variables["DISPLAY"])
            screen.save(Path(folder) / f"desktop-{name}.png")


_DUNST = (
    "--session",
    "--print-reply",
    "--dest=org.freedesktop.Notifications",
    "/org/freedesktop/Notifications",
)


def _after(printed, marker):
    rows = [row.strip() for row in printed.splitlines()]
    return [rows[number + 1] for number, row in enumerate(rows) if row == marker]
