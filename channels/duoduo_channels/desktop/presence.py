"""Whether the owner is at the desktop, judged by the pointer and by their use of the companion."""

import time

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QCursor

_LOOK_EVERY_MS = 2000


class Presence(QObject):
    changed = Signal(bool)

    def __init__(self) -> None:
        super().__init__()
        self.away_minutes = 10.0
        self.is_present = False
        self._last_sign = time.time()  # Not the monotonic clock, which stops while asleep.
        self._pointer = QCursor.pos()
        timer = QTimer(self, interval=_LOOK_EVERY_MS)
        timer.timeout.connect(self._look)
        timer.start()

    def noticed(self) -> None:
        self._last_sign = time.time()
        self._judge()

    def _look(self) -> None:
        if QCursor.pos() != self._pointer:
            self._pointer = QCursor.pos()
            self._last_sign = time.time()
        self._judge()

    def _judge(self) -> None:
        is_present = time.time() - self._last_sign < 60 * self.away_minutes
        if is_present != self.is_present:
            self.is_present = is_present
            self.changed.emit(is_present)
