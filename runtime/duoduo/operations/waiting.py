"""Showing a person at a terminal that a slow command is still at work."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from duoduo.operations.registry import Report

QUIET_SECONDS = 2
_CLEAR_ROW = "\r\x1b[K"


class Stopwatch:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._ended = threading.Event()
        self._writing = threading.Lock()
        self._is_shown = False

    @contextmanager
    def running(self) -> Iterator[Report]:
        """Gives a `report` that keeps the count out of the way of what it prints."""
        threading.Thread(target=self._count, daemon=True).start()
        try:
            yield self._pass_on
        finally:
            with self._writing:
                self._ended.set()
                self._clear()

    def _pass_on(self, kind: str, value: object) -> None:
        with self._writing:
            if kind == "item":  # The result has begun, and a pager may have the screen.
                self._ended.set()
            self._clear()
            self._report(kind, value)

    def _count(self) -> None:
        began = time.monotonic()
        self._ended.wait(QUIET_SECONDS)
        while not self._ended.wait(1):
            with self._writing:
                if not self._ended.is_set():
                    sys.stderr.write(f"{_CLEAR_ROW}Working for {time.monotonic() - began:.0f} s…")
                    self._is_shown = True

    def _clear(self) -> None:
        if self._is_shown:
            sys.stderr.write(_CLEAR_ROW)
            self._is_shown = False
