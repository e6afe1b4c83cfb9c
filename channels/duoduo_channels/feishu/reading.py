"""Gathering what goes with one message: its files, and the message that it quotes."""

from functools import partial

from msgspec import ValidationError

from duoduo.refusal import Refusal
from duoduo_channels import chat
from duoduo_channels.feishu import content
from duoduo_channels.feishu.api import UNREACHABLE, Api, Rejected
from duoduo_channels.feishu.shapes import FetchedMessage
from duoduo_channels.link import File

MAX_FILES = 20
_PASSING = (*UNREACHABLE, ValidationError)
_LACKS_SCOPE = 230027
_GROUP_SCOPE = "In a group, the app needs the scope im:message.group_msg for that."
# Feishu gives an image no name.
_SIGNATURES = {b"\x89PNG": ".png", b"GIF8": ".gif", b"RIFF": ".webp"}


class Enclosures:
    def __init__(self, api: Api, bot: str) -> None:
        self._api = api
        self._bot = bot
        self.files: list[File] = []
        self.quoted = ""
        self.missed: list[str] = []  # A sentence for each thing that did not come through.

    async def add_files(self, message: str, resources: list[content.Resource]) -> None:
        if len(resources) > MAX_FILES:
            self.missed.append(f"I took only the first {MAX_FILES} files.")
        for resource in resources[:MAX_FILES]:
            try:
                self.files.append(await self._download(message, resource))
            except Refusal as refusal:
                self.missed.append(refusal.message)

    async def add_quote(self, message: str) -> None:
        """A quoted message, or the messages in a forwarded bundle."""
        texts = []
        for item in await self._fetch(message):
            if item.msg_type == "merge_forward":
                continue
            said = content.read(item.msg_type, item.body.content, item.mentions, self._bot)
            texts.append(said.text if said and said.text else f"[{item.msg_type}]")
            if said and item.message_id == message:  # Files inside a bundle cannot be downloaded.
                await self.add_files(message, said.resources)
        self.quoted = "\n".join(texts)

    def for_the_model(self) -> str:
        parts = [self.quoted, *map(chat.not_received, self.missed)]
        return "\n".join(filter(None, parts))

    async def _fetch(self, message: str) -> list[FetchedMessage]:
        fetch = partial(self._api.fetch, message)
        try:
            return await chat.patiently(fetch, "the quoted message", _PASSING)
        except Rejected as error:
            advice = f" {_GROUP_SCOPE}" if error.code == _LACKS_SCOPE else ""
            self.missed.append(f"I could not read the quoted message.{advice} {error}")
        except Refusal as refusal:
            self.missed.append(refusal.message)
        return []

    async def _download(self, message: str, resource: content.Resource) -> File:
        name = resource.name
        fetch = partial(self._api.download, message, resource.type, resource.key, name)
        data = await chat.patiently(fetch, name, _PASSING)
        if resource.type == "image":
            name += _SIGNATURES.get(data[:4], ".jpg")
        return name, data
