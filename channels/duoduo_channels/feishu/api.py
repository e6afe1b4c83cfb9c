"""Feishu's HTTP API: its token, and its errors sorted into "wait" and "no"."""

import hashlib
import json
import time
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from duoduo.channel import Host
from duoduo.refusal import Refusal
from duoduo_channels import chat
from duoduo_channels.feishu import shapes
from duoduo_channels.outbox import Later

T = TypeVar("T")
MAX_MEGABYTES = 50
_DOMAINS = {"feishu": "https://open.feishu.cn", "lark": "https://open.larksuite.com"}
_RATE_LIMITS = (99991400, 230020)
_STALE_TOKEN = (99991661, 99991663, 99991664, 99991665, 99991666, 99991668)
_TOO_LARGE = 234037
_TOPIC_GONE = (230011, 230019, 230071, 231003)
UNREACHABLE = (httpx2.HTTPError, ConnectionError, Later)  # Faults that pass.


class Rejected(Exception):
    """Feishu understood the request, and would refuse it again."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"Feishu answered {code}: {message[:300]}")
        self.code = code


class Destination(NamedTuple):
    receiver: str  # A chat or a person.
    topic: str = ""  # The first message of a topic in that chat.


class Api:
    def __init__(self, host: Host) -> None:
        self.domain = _domain(host)
        self.app_id = host.environment.get("FEISHU_APP_ID").strip()
        self.secret = host.environment.get("FEISHU_APP_SECRET").strip()
        self._http = httpx2.AsyncClient(base_url=f"{self.domain}/open-apis", timeout=20)
        self._token = ""
        self._expires = 0.0

    async def aclose(self) -> None:
        await self._http.aclose()

    async def sign_in(self) -> dict[str, str]:
        if time.time() > self._expires:
            token = await self._new_token()
            self._token = token.tenant_access_token
            self._expires = time.time() + token.expire - 300
        return {"Authorization": f"Bearer {self._token}"}

    async def call(self, method: str, path: str, answer: type[T], **request: Any) -> T:
        """Raises ValidationError if Feishu agrees, but not in the shape of `answer`."""
        response = await self._http.request(method, path, headers=await self.sign_in(), **request)
        return msgspec.convert(self._read(response), answer, strict=False)

    async def bot_id(self) -> str:
        info = await self.call("GET", "/bot/v3/info", shapes.BotInfo)
        return info.bot.open_id

    async def send(self, to: Destination, type: str, content: dict[str, Any], name: str) -> str:
        """For an hour, Feishu drops a repeat under the same name."""
        message = {"msg_type": type, "content": dumps(content), "uuid": digest(name, to.receiver)}
        if to.topic:
            try:
                return await self._reply(to.topic, message)
            except Rejected as error:
                if error.code not in _TOPIC_GONE:
                    raise
        query = {"receive_id_type": "open_id" if to.receiver.startswith("ou_") else "chat_id"}
        message["receive_id"] = to.receiver
        sent = await self.call("POST", "/im/v1/messages", shapes.Sent, params=query, json=message)
        return sent.message_id

    async def _reply(self, topic: str, message: dict[str, str]) -> str:
        body = {**message, "reply_in_thread": True}
        sent = await self.call("POST", f"{_path_of(topic)}/reply", shapes.Sent, json=body)
        return sent.message_id

    async def fetch(self, message: str) -> list[shapes.FetchedMessage]:
        """One message, or those in a forwarded bundle."""
        query = {"card_msg_content_type": "user_card_content"}  # A card as it was written.
        fetched = await self.call("GET", _path_of(message), shapes.Fetched, params=query)
        return fetched.items

    async def download(self, message: str, type: str, key: str, name: str) -> bytes:
        path = f"{_path_of(message)}/resources/{quote(key, safe='')}"
        headers = await self.sign_in()
        async with self._http.stream("GET", path, params={"type": type}, headers=headers) as answer:
            if answer.status_code != 200:
                await self._refuse_download(answer, name)
            return await _content(answer, name)

    async def _refuse_download(self, response: httpx2.Response, name: str) -> None:
        await response.aread()
        try:
            self._read(response)
        except Rejected as error:
            if error.code == _TOO_LARGE:
                raise chat.too_large(name, MAX_MEGABYTES) from None
            raise Refusal("download_failed", f"I could not fetch {name}. {error}") from None

    async def _new_token(self) -> shapes.Token:
        credentials = {"app_id": self.app_id, "app_secret": self.secret}
        response = await self._http.post("/auth/v3/tenant_access_token/internal", json=credentials)
        try:
            return msgspec.convert(_checked(response), shapes.Token)
        except Rejected as error:
            text = f"Check FEISHU_APP_ID and FEISHU_APP_SECRET. {error}"
            raise Refusal("bad_credentials", text) from None

    def _read(self, response: httpx2.Response) -> object:
        try:
            return _checked(response)
        except Rejected as error:
            if error.code not in _STALE_TOKEN:
                raise
            self._expires = 0
            raise ConnectionError("Feishu asked for a new access token") from None


def _domain(host: Host) -> str:
    given = host.environment.get("FEISHU_DOMAIN", "feishu").strip()
    return chat.address("FEISHU_DOMAIN", _DOMAINS.get(given.lower(), given))


def _path_of(message: str) -> str:
    return f"/im/v1/messages/{quote(message, safe='')}"


async def _content(response: httpx2.Response, name: str) -> bytes:
    announced = int(response.headers.get("Content-Length", 0))
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if max(announced, len(content)) > MAX_MEGABYTES * 1_000_000:
            raise chat.too_large(name, MAX_MEGABYTES)
    return bytes(content)


def _status(response: httpx2.Response) -> shapes.Status | None:
    try:
        return msgspec.convert(response.json(), shapes.Status)
    except ValueError:
        return None


def _checked(response: httpx2.Response) -> object:
    """What an answer holds. Most put it under `data`, and a few beside `code`."""
    status = _status(response)
    if response.status_code == 429 or (status and status.code in _RATE_LIMITS):
        raise Later(float(response.headers.get("x-ogw-ratelimit-reset") or 1))
    if response.status_code >= 500 or status is None:
        raise ConnectionError(f"Feishu answered with HTTP {response.status_code}")
    if status.code:
        raise Rejected(status.code, str(status.msg))
    return status.data or response.json()


def dumps(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
