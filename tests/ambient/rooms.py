"""A started channel with one room, and a page without a browser."""

import json
import socket
from contextlib import contextmanager
from functools import partial

from tests import harness
from websockets.sync.client import connect

SESSION = "ambient:lab"


def choose_port(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cli.variables["ALADUO_AMBIENT_PORT"] = str(free.getsockname()[1])


def start(cli, **variables):
    choose_port(cli)
    cli.variables |= variables
    cli("daemon", "start")
    cli("session", "config", "--global", "set", "recall.embeddings=false")
    room = cli.json("channel", "ambient", "room", "add", "lab")
    assert room["url"] in cli("channel", "ambient", "start").stdout
    return room


until = partial(harness.until, seconds=90)  # Speech models are slow to load.


def messages(cli):
    return [
        event
        for event in cli.spine()
        if event["type"] == "channel.message" and event["session_key"] == SESSION
    ]


class Page:
    def __init__(self, connection):
        self.connection = connection

    def send(self, type, **fields):
        self.connection.send(json.dumps({"type": type, **fields}))

    def next(self, type, **wanted):
        while True:
            message = json.loads(self.connection.recv(90))
            if message["type"] == type and wanted.items() <= message.items():
                return message

    def take(self, rate=16_000):
        self.send("take", rate=rate, force=True)
        self.next("state", holder="you")

    def play(self, pcm):
        for offset in range(0, len(pcm), 32_000):
            self.connection.send(pcm[offset : offset + 32_000])


@contextmanager
def opened(url):
    with connect(
        url.replace("http", "ws", 1), proxy=None, max_size=None, max_queue=None
    ) as connection:
        yield Page(connection)
