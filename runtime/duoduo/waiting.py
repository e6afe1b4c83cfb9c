"""Messages typed while the daemon may be out of reach. Each is a file until it is sent."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from duoduo.client import Client
from duoduo.refusal import Refusal
from duoduo_base import atomic


class WaitingMessages:
    """Each has its id from the start, so the daemon takes it once however often it is sent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sending = threading.Lock()

    def add(self, session: str, text: str, **fields: Any) -> None:
        message_id = os.urandom(8).hex()
        message = {"session": session, "text": text, "id": message_id, **fields}
        order = max([time.time_ns(), *(_order_of(path) + 1 for path in self._paths())])
        atomic.write(self._folder / f"{order}-{message_id}.json", json.dumps(message))

    def count(self) -> int:
        return len(self._paths())

    def send_all(self, client: Client) -> None:
        """Oldest first. After a failure the rest still wait; a refused message is dropped."""
        with self._sending:
            while paths := self._paths():
                _send(client, paths[0])

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*-*.json"), key=_order_of)


def _order_of(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _send(client: Client, path: Path) -> None:
    try:
        message = json.loads(path.read_bytes())
    except FileNotFoundError:  # Another window has just sent it.
        return
    try:
        client.request("POST", "/v1/messages", message)
    except Refusal:
        atomic.remove(path)
        raise
    atomic.remove(path)
