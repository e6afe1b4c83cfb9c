"""The companion's process. `duoduo channel desktop start` runs it."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from duoduo.detached import Starter
from duoduo.refusal import Failure
from duoduo_channels.__main__ import host_of
from duoduo_channels.desktop import KIND, system

if TYPE_CHECKING:
    from PySide6.QtCore import QObject


def show(starter: Starter) -> None:
    from PySide6.QtWidgets import QApplication

    from duoduo_channels.desktop.companion import Companion

    application = QApplication(["duoduo", "-platform", system.platform()])
    application.setApplicationName("duoduo")
    application.setQuitOnLastWindowClosed(False)
    companion = Companion(host_of(KIND), os.environ.get("ALADUO_REMOTE_NAME", ""))
    _on_signal(signal.SIGUSR1, companion.come_forward, application)
    starter.ready()
    application.exec()


def _on_signal(number: int, handle: Callable[[], None], owner: "QObject") -> None:
    """Python runs no handler while Qt's loop sleeps, so the signal wakes it through a socket."""
    from PySide6.QtCore import QSocketNotifier

    reading, writing = socket.socketpair()
    writing.setblocking(False)
    signal.set_wakeup_fd(writing.detach())
    signal.signal(number, lambda number, frame: None)

    def woken() -> None:
        if number in reading.recv(64):
            handle()

    notifier = QSocketNotifier(reading.fileno(), QSocketNotifier.Type.Read, owner)
    notifier.activated.connect(woken)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    starter = Starter()
    try:
        system.check()
        show(starter)
    except Failure as failure:
        starter.failed(failure)
        sys.exit(failure.exit_status)


if __name__ == "__main__":
    main()
