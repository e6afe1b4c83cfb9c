"""From the outbox to a chat. Whatever Feishu refuses as a card goes again as plain text."""

from contextlib import suppress
from functools import partial

from duoduo.events import Answer, Attachment, Event
from duoduo.refusal import Refusal
from duoduo_channels import chat
from duoduo_channels.feishu import cards
from duoduo_channels.feishu.api import Api, Destination, Rejected
from duoduo_channels.feishu.people import People
from duoduo_channels.feishu.process import ProcessCard, ProcessCards
from duoduo_channels.feishu.shapes import Uploaded
from duoduo_channels.feishu.topics import Topics
from duoduo_channels.link import File, Link
from duoduo_channels.outbox import Part

REMEMBERED = 200
QUESTION_CHARS = 3000  # To a card.
MAX_IMAGE_BYTES = 10 * 2**20
MAX_FILE_BYTES = 30 * 2**20
_CENSORED = (230022, 230028)


class Sender:
    def __init__(self, api: Api, link: Link, people: People) -> None:
        self._api = api
        self._link = link
        self._people = people
        self.topics = Topics(link.host.folder)
        self._process = ProcessCards(api, link.host, self.topics)
        # The text of recent cards, by Feishu's message id or by approval.
        self.shown: dict[str, str] = {}

    def watch(self, event: Event) -> None:
        with suppress(OSError):  # On a full disk, a reply may miss its topic.
            self.topics.watch(event)
        self._process.watch(event)

    def parts(self, event: Event) -> list[Part]:
        chat_id = event.session_key.partition(":")[2]
        places = [Destination(chat_id, topic) for topic in self.topics.of(event)]
        name = f"{event.id} {event.ts}"
        shown = chat.to_show(event)
        if isinstance(shown, chat.Question):
            return self._question(shown, places[0], name)
        if isinstance(event.body, Answer):
            return self._answer(event.body, shown, places, name)
        return self._statement(shown, places[0], name, None)

    def _answer(
        self, answer: Answer, shown: chat.Statement, places: list[Destination], name: str
    ) -> list[Part]:
        async def forget_process_card() -> None:
            self._process.forget(answer)

        process = self._process.of(answer)
        parts = []
        for place in places:
            card_there = process if process and process.topic == place.topic else None
            parts += self._statement(shown, place, name + place.topic, card_there)
        if process:
            parts.append(forget_process_card)
        return parts

    def _statement(
        self, shown: chat.Statement, place: Destination, name: str, process: ProcessCard | None
    ) -> list[Part]:
        parts: list[Part] = []
        for number, (text, footer) in enumerate(_with_footers(shown)):
            card = cards.reply(text, footer)
            whole = f"{text}\n\n{footer}".strip()
            parts.append(partial(self._card, place, card, whole, f"{name} {number}", process))
            process = None  # Only the first piece can take its place.
        parts.extend(partial(self._file, place, attachment) for attachment in shown.attachments)
        return parts

    def _question(self, asked: chat.Question, place: Destination, name: str) -> list[Part]:
        receiver = self._where_owner_is(place)
        origin = "" if receiver == place else f"From the chat {place.receiver}: "
        texts = _cut(origin + asked.text)
        self._remember(asked.approval, texts[-1])
        parts: list[Part] = []
        if receiver == place:  # A picture of the owner's screen is not for a group.
            parts.extend(partial(self._file, place, picture) for picture in asked.attachments)
        for number, text in enumerate(texts, 1):
            elements = [cards.literal(text)]
            if number == len(texts):
                elements.append(_buttons(asked, place))
            card = cards.card(*elements, summary=text)
            parts.append(partial(self._card, receiver, card, text, f"{name} {number}", None))
        return parts

    def _where_owner_is(self, place: Destination) -> Destination:
        owners_chat = self._people.where_owner_is(place.receiver)
        return place if owners_chat == place.receiver else Destination(owners_chat)

    async def _card(
        self,
        receiver: Destination,
        card: cards.Card,
        text: str,
        name: str,
        process: ProcessCard | None,
    ) -> None:
        if process and await process.become(card):
            return
        try:
            self._remember(await self._api.send(receiver, "interactive", card, name), text)
        except Rejected:
            await self._text(receiver, text, name)

    async def _text(self, receiver: Destination, text: str, name: str) -> None:
        try:
            await self._api.send(receiver, "text", {"text": cards.inert(text)}, f"{name} text")
        except Rejected as error:
            if error.code not in _CENSORED:
                raise
            blocked = f"Feishu's content check blocked my reply ({error.code})."
            said = f"{blocked} `duoduo spine cat` shows it."
            await self._api.send(receiver, "text", {"text": said}, f"{name} blocked")

    async def _file(self, place: Destination, attachment: Attachment) -> None:
        try:
            await self._send_file(place, attachment)
            return
        except Rejected as error:
            reason = str(error)
        except Refusal as refusal:
            if refusal.code == "bad_credentials":
                raise
            reason = refusal.message
        await self._text(place, f"I could not send {attachment.name}. {reason}", attachment.file)

    async def _send_file(self, place: Destination, attachment: Attachment) -> None:
        if attachment.size > MAX_FILE_BYTES:
            raise Refusal("attachment_too_large", "Feishu takes files of up to 30 MB.")
        content = await self._link.attachment(f"feishu:{place.receiver}", attachment.file)
        file = (attachment.name, content)
        if attachment.type.startswith("image/") and attachment.size <= MAX_IMAGE_BYTES:
            with suppress(Rejected):  # A format that Feishu cannot show still goes as a file.
                await self._upload(place, attachment.file, "image", file, image_type="message")
                return
        form = {"file_type": "stream", "file_name": attachment.name}
        await self._upload(place, attachment.file, "file", file, **form)

    async def _upload(
        self, place: Destination, name: str, type: str, file: File, **form: str
    ) -> None:
        path = f"/im/v1/{type}s"
        files = {type: file}
        made = await self._api.call("POST", path, Uploaded, data=form, files=files, timeout=300)
        content = {f"{type}_key": made.image_key or made.file_key}
        await self._api.send(place, type, content, f"{name}{place.topic} {type}")

    def _remember(self, name: str, text: str) -> None:
        self.shown[name] = text
        if len(self.shown) > REMEMBERED:
            del self.shown[next(iter(self.shown))]


def _with_footers(shown: chat.Statement) -> list[tuple[str, str]]:
    """The text of each card, and its footer. Only the last has one."""
    texts = cards.pieces(shown.markdown)
    if not texts and not shown.footer:
        return []
    *first, last = texts or [""]
    return [*((text, "") for text in first), (last, shown.footer)]


def _cut(text: str) -> list[str]:
    return [text[start : start + QUESTION_CHARS] for start in range(0, len(text), QUESTION_CHARS)]


def _buttons(asked: chat.Question, place: Destination) -> cards.Card:
    buttons = []
    for choice, label in asked.choices.items():
        value = {"approval": asked.approval, "chat": place.receiver, "choice": choice}
        buttons.append(cards.button(label, value, "primary" if choice == "allow" else "default"))
    return cards.row(buttons)
