"""A desktop of a test's own: an X display, a D-Bus session, a window manager and accessibility.

Use the fixture with `from tests.desktops import desktop`, and give `desktop.variables` to whatever
should appear on it.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness import require, until

PROGRAMS = ("Xvfb", "dbus-daemon", "dbus-send", "openbox", "xdotool")
BUS_LAUNCHER = "/usr/libexec/at-spi-bus-launcher"


class Desktop:
    def __init__(self, folder):
        self.folder = folder
        self._started = []
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "XDG_RUNTIME_DIR": str(folder),
            "XDG_SESSION_TYPE": "x11",
            "GSETTINGS_BACKEND": "memory",
            "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
        }

    def open(self):
        screen = ("-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset")
        self.variables["DISPLAY"] = ":" + self._first_line("Xvfb", "-displayfd", "1", *screen)
        bus = ("--session", "--nofork", "--print-address", f"--address=unix:dir={self.folder}")
        self.variables["DBUS_SESSION_BUS_ADDRESS"] = self._first_line("dbus-daemon", *bus)
        self.start(BUS_LAUNCHER, "--launch-immediately", "--a11y=1")
        self.start("openbox", "--sm-disable")
        until(self._has_accessibility_bus)
        until(self._manager_answers)

    def start(self, *command, stdout=subprocess.DEVNULL):
        """Run a program on this desktop until the desktop closes."""
        process = subprocess.Popen(
            command,
            env=self.variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def xdotool(self, *arguments):
        """What xdotool prints. That is nothing if it fails."""
        return self._output("xdotool", *arguments)

    def windows(self, title):
        """The ids of the visible windows whose titles match a regular expression."""
        return self.xdotool("search", "--onlyvisible", "--name", title).split()

    def close(self):
        for process in reversed(self._started):
            is_display = process is self._started[0]  # It must get to remove its socket.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM if is_display else signal.SIGKILL)
            process.wait()

    def _first_line(self, *command):
        with self.start(*command, stdout=subprocess.PIPE).stdout as output:
            return output.readline().decode().strip()

    def _manager_answers(self):
        """openbox overlooks a window that appears while it is still starting."""
        self.xdotool("set_num_desktops", 1)
        return self.xdotool("get_num_desktops") == "1"

    def _has_accessibility_bus(self):
        bus = ("--session", "--print-reply", "--dest=org.freedesktop.DBus", "/")
        return "org.a11y.Bus" in self._output("dbus-send", *bus, "org.freedesktop.DBus.ListNames")

    def _output(self, *command):
        words = [str(word) for word in command]
        done = subprocess.run(words, env=self.variables, capture_output=True, text=True, timeout=30)
        return done.stdout.strip()


@contextmanager
def private_desktop():
    for program in (*PROGRAMS, BUS_LAUNCHER):
        require(shutil.which(program), program)
    # The folder holds sockets, whose paths must be short.
    with tempfile.TemporaryDirectory(prefix="desk-", ignore_cleanup_errors=True) as folder:
        opened = Desktop(Path(folder))
        try:
            opened.open()
            yield opened
        finally:
            opened.close()


@pytest.fixture
def desktop():
    with private_desktop() as opened:
        yield opened
