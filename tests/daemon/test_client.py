"""The client against a server that writes its answer in odd pieces, or breaks off."""

import json
import random
import socket
import threading
from contextlib import closing, contextmanager

import pytest

from duoduo.client import Client, DaemonDown

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def pieces(content, chance):
    while content:
        size = chance.choice([1, 2, 7, 300, 100_000])
        yield content[:size]
        content = content[size:]


def chunked(body, chance):
    chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces(body, chance)]
    return HEAD + b"".join(chunks) + b"0\r\n\r\n"


@contextmanager
def answering(folder, writes):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(10_000)
            for piece in writes:
                connection.sendall(piece)

    path = folder / "s"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        thread = threading.Thread(target=serve)
        thread.start()
        yield Client(path)
        thread.join()


def test_events_arrive_whole_however_they_are_cut(tmp_path_factory):
    chance = random.Random(1)
    folder = tmp_path_factory.mktemp("c")
    for _ in range(20):
        events = [{"text": "é\n" * chance.choice([0, 5, 40_000])} for _ in range(4)]
        body = "".join(f"id: e1\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events).encode()
        with answering(folder, pieces(chunked(body, chance), chance)) as client:
            stream = client.events()
            with closing(stream):
                assert list(stream) == events


def test_an_answer_that_breaks_off_is_never_taken_for_whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    answer = HEAD + b"5\r\n12345\r\n0\r\n\r\n"
    for length in range(len(answer)):
        with answering(folder, [answer[:length]]) as client, pytest.raises(DaemonDown) as down:
            client.request("GET", "/v1/status")
        assert down.value.reached
