"""A perception service on loopback whose sound is JSON: a speaker and a text. Its judge is real."""

import json
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from duoduo_perception.judge import local
from duoduo_perception.judge.scene import Remark, Scene


class WrittenSound:
    def __enter__(self):
        self._server = serve(self._attend, "127.0.0.1", 0, close_timeout=0.1)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._stream = None
        return self

    def __exit__(self, *error):
        self._server.shutdown()

    def variables(self):
        port = self._server.socket.getsockname()[1]
        return {"ALADUO_PERCEPTION_URL": f"ws://127.0.0.1:{port}"}

    def hear(self, speaker, text):
        """As if the microphone's newest sound had held this."""
        _send(self._stream, "utterance", start=self._now, end=self._now, speaker=speaker, text=text)

    def _attend(self, connection):
        with suppress(ConnectionClosed):
            for frame in connection:
                if isinstance(frame, str):
                    self._answer(connection, json.loads(frame))
                else:
                    self._listen(frame)

    def _listen(self, sound):
        self._now += len(sound) / 2 / self._rate
        if sound.startswith(b'["V'):
            self.hear(*json.loads(sound))

    def _answer(self, connection, request):
        result = {}
        match request["type"]:
            case "listen":
                self._stream = connection
                self._rate = request["rate"]
                self._now = 0
            case "watch":
                _send(connection, "health", legs={})
            case "judge":
                *earlier, last = (Remark(**each) for each in request["talk"])
                scene = Scene(request["name"], request.get("notes", ""), tuple(earlier), last)
                result = local.verdict(scene)._asdict()
            case "speak":
                result = {"wav": ""}
        if "id" in request:
            _send(connection, "result", id=request["id"], **result)


def _send(connection, type, **fields):
    connection.send(json.dumps({"type": type, **fields}))
