"""Telegram's Bot API on loopback. docs/testing.md lists the limits that it enforces."""

import itertools
import json
import re
import time

from tests.channels.loopback import Loopback

TOKEN = "4242:dummy-token_for-the-stand-in"
OWNER = 1001
# Telegram allows a chat one message a second, and short bursts of a length that it does not state.
BURST = 20


def error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return status, body | ({"parameters": parameters} if parameters else {})


def units(text):
    return len(text.encode("utf-16-le")) // 2


def person(number):
    return {"id": number, "is_bot": False, "first_name": f"Person {number}"}


class Telegram(Loopback):
    def __init__(self):
        self.updates = []
        self.sent = []
        self.calls = []
        self.files = {}
        self.commands = []
        self.webhook = ""
        self.burst = BURST
        self.too_fast = 0
        self._numbers = itertools.count(1)
        self._poll = None

    def begin_anew(self):
        super().begin_anew()
        self.calls.clear()
        self.burst = BURST
        self.too_fast = 0

    def variables(self):
        return {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_API_URL": self.url}

    def message(self, text=None, sender=OWNER, chat=None, **fields):
        place = {"id": chat, "type": "group"} if chat else {"id": sender, "type": "private"}
        basics = {
            "message_id": next(self._numbers),
            "date": int(time.time()),
            "chat": place,
            "from": person(sender),
        }
        return basics | ({"text": text} if text else {}) | fields

    def push(self, **update):
        with self.lock:
            self.updates.append({"update_id": next(self._numbers), **update})
            self.lock.notify_all()

    def say(self, *arguments, **fields):
        message = self.message(*arguments, **fields)
        self.push(message=message)
        return message

    def click(self, data, sender=OWNER):
        query = {
            "id": str(next(self._numbers)),
            "from": person(sender),
            "chat_instance": "1",
            "data": data,
        }
        self.push(callback_query=query | {"message": self.message("May I?")})

    def file(self, content, **fields):
        name = f"f{next(self._numbers)}"
        self.files[name] = content
        return {"file_id": name, "file_unique_id": name, "file_size": len(content)} | fields

    def texts(self):
        return [each["text"] for each in self.sent if "text" in each]

    def route(self, verb, path, request):
        if path.startswith(f"/file/bot{TOKEN}/"):
            return 200, self.files[path.rpartition("/")[2]]
        prefix, _, method = path.rpartition("/")
        if prefix != f"/bot{TOKEN}":
            return error(401, "Unauthorized")

        def normal():
            self.calls.append(method)
            result = getattr(self, method)(request)
            return result if isinstance(result, tuple) else (200, {"ok": True, "result": result})

        return self.handle(method, normal)

    def refuse(self, cause):
        self.violations.append(cause)
        return error(400, f"Bad Request: {cause}")

    def getMe(self, request):
        return {"id": 4242, "is_bot": True, "first_name": "duoduo", "username": "duo_bot"}

    def getWebhookInfo(self, request):
        return {
            "url": self.webhook,
            "has_custom_certificate": False,
            "pending_update_count": len(self.updates),
        }

    def getUpdates(self, request):
        if self.webhook:
            return error(409, "Conflict: can't use getUpdates method while webhook is active")
        with self.lock:
            self.updates = [
                each for each in self.updates if each["update_id"] >= int(request.get("offset", 0))
            ]
            self._poll = request
            self.lock.notify_all()
            self.lock.wait_for(
                lambda: self.updates or self._poll is not request, float(request.get("timeout", 0))
            )
            if self._poll is not request:
                return error(409, "Conflict: terminated by other getUpdates request")
            return self.updates[: int(request.get("limit", 100))]

    def getFile(self, request):
        name = request["file_id"]
        if len(self.files[name]) > 20 * 2**20:
            return error(400, "Bad Request: file is too big")
        return {"file_id": name, "file_unique_id": name, "file_path": f"documents/{name}"}

    def setMyCommands(self, request):
        self.commands = json.loads(request["commands"])
        valid = (
            re.fullmatch(r"[a-z0-9_]{1,32}", c["command"]) and 0 < len(c["description"]) <= 256
            for c in self.commands
        )
        return all(valid) or self.refuse("BOT_COMMAND_INVALID")

    def sendMessage(self, request):
        text = request.get("text", "")
        entities = json.loads(request.get("entities", "[]"))
        buttons = [
            b
            for row in json.loads(request.get("reply_markup", "{}")).get("inline_keyboard", ())
            for b in row
        ]
        if not text.strip() or units(text) > 4096:
            return self.refuse("message text is empty or too long")
        if len(entities) > 100 or any(
            each["offset"] + each["length"] > units(text) for each in entities
        ):
            return self.refuse("can't parse entities")
        if any(not 0 < len(each["callback_data"].encode()) <= 64 for each in buttons):
            return self.refuse("BUTTON_DATA_INVALID")
        if any(not re.match(r"https?://|tg://", each.get("url", "tg://")) for each in entities):
            return self.refuse("wrong HTTP URL")
        return self._show(request, text=text, entities=entities, buttons=buttons)

    def sendPhoto(self, request):
        if len(request["photo"][1]) > 10 * 2**20:
            return self.refuse("file is too big for a photo")
        if not request["photo"][1].startswith((b"\x89PNG", b"\xff\xd8")):
            return error(400, "Bad Request: IMAGE_PROCESS_FAILED")
        return self._show(request, photo=request["photo"])

    def sendDocument(self, request):
        if len(request["document"][1]) > 50 * 2**20:
            self.violations.append("a file over 50 MB")
            return error(413, "Request Entity Too Large")
        if not request["document"][1]:
            return error(400, "Bad Request: file must be non-empty")
        return self._show(request, document=request["document"])

    def _show(self, request, **shown):
        if self.is_too_fast(request["chat_id"], self.burst, seconds=self.burst):
            self.too_fast += 1
            return error(429, "Too Many Requests: retry after 1", retry_after=1)
        self.sent.append({"chat": int(request["chat_id"]), **shown})
        return self.message("sent")

    def _accept(self, request):
        return True

    sendChatAction = answerCallbackQuery = editMessageReplyMarkup = _accept
