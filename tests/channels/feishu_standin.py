"""Feishu's long connection and HTTP API on loopback. docs/testing.md lists what it enforces."""

import base64
import itertools
import json
import queue
import re
import threading
from contextlib import suppress
from functools import partial

from tests.channels.loopback import Loopback
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

APP = "cli_dummy"
SECRET = "dummy-app-secret-0000"
TICKET = "dummy-ticket-1111"
BOT = "ou_bot"
OWNER = "ou_owner"
GUEST = "ou_guest"
DM = "oc_dm"
GROUP = "oc_group"
SCOPES = {
    "im:message",
    "im:message:send_as_bot",
    "im:message.p2p_msg:readonly",
    "im:message.group_at_msg:readonly",
    "im:message.group_msg",
    "im:resource",
    "cardkit:card:write",
    "application:application:self_manage",
}
# Any one of a call's scopes admits it.
NEEDS = {
    "send": {"im:message", "im:message:send_as_bot"},
    "reply": {"im:message", "im:message:send_as_bot"},
    "fetch": {"im:message", "im:message:readonly"},
    "download": {"im:message", "im:message:readonly"},
    "upload": {"im:resource", "im:resource:upload"},
    "create": {"cardkit:card:write"},
    "change": {"cardkit:card:write"},
    "application": {"application:application:self_manage"},
}
UPLOAD_BYTES = {"image": 10 * 2**20, "file": 30 * 2**20}


def error(code, status=400, *headers):
    return status, {"code": code, "msg": "refused by the stand-in"}, *headers


def too_fast():
    return error(99991400, 429, ("x-ogw-ratelimit-reset", 1))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def pack(*fields):
    """Protocol buffers, written apart from the SDK's own code."""
    return b"".join(
        varint(tag << 3) + varint(value)
        if isinstance(value, int)
        else varint(tag << 3 | 2) + varint(len(value)) + value
        for tag, value in fields
    )


def unpack(data):
    rest = iter(data)

    def number(first):
        return first if first < 128 else first & 127 | number(next(rest)) << 7

    for first in rest:
        key = number(first)
        value = number(next(rest))
        yield key >> 3, bytes(itertools.islice(rest, value)) if key & 7 else value


def frame(method, payload=b"", **headers):
    pairs = [(5, pack((1, name.encode()), (2, value.encode()))) for name, value in headers.items()]
    return pack((1, 0), (2, 0), (3, 1), (4, method), *pairs, (8, payload))


def nodes(value):
    if isinstance(value, dict):
        if "tag" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from nodes(each)


def words(message):
    """What a message shows."""
    if "card" not in message:
        return message["content"].get("text", "")
    return "\n".join(node["content"] for node in nodes(message["card"]) if "content" in node)


def buttons(message):
    found = (node for node in nodes(message.get("card")) if node["tag"] == "button")
    return {node["text"]["content"]: node["behaviors"][0]["value"] for node in found}


class Feishu(Loopback):
    def __enter__(self):
        super().__enter__()
        self.sent = []
        self.cards = {}
        self.files = {}
        self.messages = {}
        self.streamed = []
        self.scopes = set(SCOPES)
        self.token = "t-dummy-access-1"
        self.elapsed = 0
        self.connection = None
        self.app = {
            "callback_info": {
                "callback_type": "websocket",
                "subscribed_callbacks": ["card.action.trigger"],
            }
        }
        events = [{"event_type": "im.message.receive_v1"}]
        self.versions = [
            {"version": "1.0", "status": 1, "publish_time": "1700000000", "event_infos": events}
        ]
        self._numbers = itertools.count(1)
        self._acks = queue.Queue()
        self._uuids = {}
        self._sockets = serve(self._connected, "127.0.0.1", 0, close_timeout=0.1)
        threading.Thread(target=self._sockets.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._sockets.shutdown()
        super().__exit__()

    def begin_anew(self):
        super().begin_anew()
        self.scopes = set(SCOPES)

    def variables(self):
        return {
            "FEISHU_APP_ID": APP,
            "FEISHU_APP_SECRET": SECRET,
            "FEISHU_DOMAIN": self.url,
            "FEISHU_BOT_OWNER": OWNER,
        }

    def message(self, content, sender=OWNER, chat=DM, type="text", mention=None, **fields):
        number = next(self._numbers)
        name = f"om_{number}"
        group = "group" in chat
        if mention is None:
            mention = group
        bot = {"key": "@_user_1", "id": {"open_id": BOT}, "name": "duoduo"}
        if isinstance(content, str):
            content = {"text": f"@_user_1 {content}" if mention else content}
        body = json.dumps(content)
        self._keep(name, chat, type, body)
        message = {
            "message_id": name,
            "create_time": str(1_800_000_000_000 + number),
            "chat_id": chat,
            "chat_type": "group" if group else "p2p",
            "message_type": type,
            "content": body,
            "mentions": [bot] if mention else [],
            **fields,
        }
        who = {"sender_id": {"open_id": sender}, "sender_type": "user"}
        return {"sender": who, "message": message}

    def _keep(self, name, chat, type, content):
        body = {"content": content}
        self.messages[name] = [
            {"message_id": name, "chat_id": chat, "msg_type": type, "body": body}
        ]

    def push(self, event, type="im.message.receive_v1"):
        """Deliver an event and return its answer, for which Feishu waits three seconds."""
        name = str(next(self._numbers))
        payload = json.dumps(
            {"schema": "2.0", "header": {"event_id": name, "event_type": type}, "event": event}
        )
        connection = self.connection
        if connection is None:
            raise ConnectionError("the channel is not connected")
        connection.send(
            frame(
                1, payload.encode(), type="event", message_id=name, trace_id=name, sum="1", seq="0"
            )
        )
        ack = self._acks.get(timeout=3)
        assert ack["code"] == 200
        return json.loads(base64.b64decode(ack["data"])) if ack.get("data") else None

    def say(self, *arguments, **fields):
        event = self.message(*arguments, **fields)
        is_group = event["message"]["chat_type"] == "group"
        needed = "im:message.group_at_msg:readonly" if is_group else "im:message.p2p_msg:readonly"
        if needed in self.scopes:
            self.push(event)
        return event

    def click(self, value, sender=OWNER):
        return self.push(
            {"operator": {"open_id": sender}, "action": {"value": value}}, "card.action.trigger"
        )

    def _connected(self, connection):
        self.connection = connection
        with suppress(ConnectionClosed):
            for data in connection:
                fields = dict(unpack(data))
                if fields[4]:
                    self._acks.put(json.loads(fields[8]))
                else:
                    connection.send(frame(0, type="pong"))
        if self.connection is connection:
            self.connection = None

    def route(self, verb, path, request):
        if path == "/callback/ws/endpoint":
            return self._endpoint(request)
        if path == "/open-apis/auth/v3/tenant_access_token/internal":
            return self._sign_in(request)
        if request["_auth"] != f"Bearer {self.token}":
            return error(99991663)
        for pattern, function in self._routes().items():
            match = re.fullmatch(pattern, f"{verb} {path.removeprefix('/open-apis/')}")
            if match:
                needed = NEEDS.get(function.__name__)
                if needed and needed.isdisjoint(self.scopes):
                    return error(99991672)
                if self.is_too_fast(pattern, 50, seconds=1):
                    return too_fast()
                answer = self.handle(function.__name__, partial(function, request, *match.groups()))
                return answer if isinstance(answer, tuple) else (200, {"code": 0, "data": answer})
        return 404, b"404 page not found"

    def _endpoint(self, request):
        port = self._sockets.socket.getsockname()[1]
        url = f"ws://127.0.0.1:{port}/?device_id=1&service_id=1&ticket={TICKET}"
        config = {
            "ReconnectCount": -1,
            "ReconnectInterval": 1,
            "ReconnectNonce": 1,
            "PingInterval": 120,
        }
        code = 0 if request["AppSecret"] == SECRET else 514
        return 200, {"code": code, "data": {"URL": url, "ClientConfig": config}}

    def _sign_in(self, request):
        if request["app_id"] != APP or request["app_secret"] != SECRET:
            return error(10014, 200)
        return 200, {"code": 0, "tenant_access_token": self.token, "expire": 7200}

    def _routes(self):
        return {
            "GET bot/v3/info": self.bot,
            "POST im/v1/messages": self.send,
            r"POST im/v1/messages/(\w+)/reply": self.reply,
            r"GET im/v1/messages/(\w+)": self.fetch,
            r"GET im/v1/messages/(\w+)/resources/(\w+)": self.download,
            "POST im/v1/(image|file)s": self.upload,
            "POST cardkit/v1/cards": self.create,
            r"(?:PUT|PATCH) cardkit/v1/cards/(\w+)(|/settings|/elements/\w+/content)": self.change,
            f"GET application/v6/applications/{APP}(|/app_versions)": self.application,
            "GET event/v1/connection": self.online,
        }

    def refuse(self, code, cause):
        self.violations.append(cause)
        return error(code)

    def invalid(self, card, request):
        texts = [node["content"] for node in nodes(card) if node["tag"] == "markdown"]
        prose = re.sub(r"(?s)```.*?```", "", "".join(texts))
        if request["_size"] > 30_000 or len(list(nodes(card))) > 200:
            return self.refuse(230025, "the card is too large")
        if card["schema"] != "2.0" or len(re.findall(r"(?m)^\| ?-+", prose)) > 3 or "![" in prose:
            return self.refuse(230099, "too many tables, or an image that was not uploaded")
        return None

    def bot(self, request):
        return 200, {"code": 0, "bot": {"open_id": BOT}}

    def send(self, request):
        to = request["receive_id"]
        if request["receive_id_type"] != {"ou": "open_id", "oc": "chat_id"}[to[:2]]:
            return self.refuse(230001, "the wrong type of id")
        return self._post(request, {"to": to})

    def reply(self, request, name):
        if name not in self.messages:
            return error(230011)
        place = {"to": self.messages[name][0]["chat_id"]}
        if request.get("reply_in_thread") is True:
            place["topic"] = name
        return self._post(request, place)

    def _post(self, request, place):
        message = {**place, "type": request["msg_type"], "content": json.loads(request["content"])}
        if len(request["uuid"]) > 50:
            return self.refuse(230001, "the uuid is too long")
        if re.search(r"<at\s", request["content"]) or request["_size"] > 150_000:
            return self.refuse(230001, "a mention, or too much text")
        if request["uuid"] in self._uuids:
            return {"message_id": self._uuids[request["uuid"]]}
        if self.is_too_fast(place["to"], 5, seconds=1):
            return error(230020)
        if message["type"] == "interactive":
            entity = self.cards.get(message["content"].get("data", {}).get("card_id"))
            message["card"] = entity["card"] if entity else message["content"]
            refusal = self.invalid(message["card"], request)
            if refusal:
                return refusal
        message["id"] = self._uuids[request["uuid"]] = f"om_{next(self._numbers)}"
        self._keep(message["id"], place["to"], message["type"], request["content"])
        self.sent.append(message)
        return {"message_id": message["id"]}

    def fetch(self, request, name):
        if name not in self.messages:
            return error(230011)
        first, *rest = self.messages[name]
        if "group" in first["chat_id"] and "im:message.group_msg" not in self.scopes:
            return error(230027)
        is_as_written = request.get("card_msg_content_type") == "user_card_content"
        if first["msg_type"] == "interactive" and not is_as_written:
            first = {**first, "body": {"content": json.dumps({"title": None, "elements": []})}}
        return {"items": [first, *rest]}

    def download(self, request, message, key):
        if key not in self.messages[message][0]["body"]["content"] or request["type"] not in (
            "image",
            "file",
        ):
            return self.refuse(234003, "the file is not in that message")
        return (200, self.files[key]) if key in self.files else error(234037)

    def upload(self, request, kind):
        if not request[kind][1] or not (
            request.get("image_type") or (request["file_type"] and request["file_name"])
        ):
            return error(234010)
        if len(request[kind][1]) > UPLOAD_BYTES[kind]:
            return self.refuse(234006, "the upload is too large")
        key = f"{kind}_{next(self._numbers)}"
        self.files[key] = request[kind][1]
        return {f"{kind}_key": key}

    def create(self, request):
        card = json.loads(request["data"])
        name = str(next(self._numbers))
        self.cards[name] = {"card": card, "sequence": 0, "made": self.elapsed}
        return self.invalid(card, request) or {"card_id": name}

    def change(self, request, name, part):
        entity = self.cards[name]
        if self.is_too_fast(f"card {name}", 10, seconds=1):
            return too_fast()
        if not entity["sequence"] < request["sequence"] < 2**31:
            return self.refuse(300317, "the sequence did not rise")
        entity["sequence"] = request["sequence"]
        card = entity["card"]
        if part == "/settings":
            card["config"] |= json.loads(request["settings"])["config"]
        elif part:
            self.streamed.append(request["content"])
            if self.elapsed - entity["made"] >= 600 or not card["config"]["streaming_mode"]:
                return error(200850, 200)
            (element,) = (
                node for node in nodes(card) if node.get("element_id") == part.split("/")[2]
            )
            element["content"] = request["content"]
        else:
            new = json.loads(request["card"]["data"])
            refusal = self.invalid(new, request)
            if refusal:
                return refusal
            card.update(new)
        return {}

    def application(self, request, part):
        if "lang" not in request:
            return error(99992402)
        if not part:
            return {"app": self.app}
        granted = [{"scope": scope} for scope in sorted(self.scopes)]
        return {"items": [{**version, "scopes": granted} for version in self.versions]}

    def online(self, request):
        return {"online_instance_cnt": int(bool(self.connection))}
