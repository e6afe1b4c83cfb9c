"""From the outbox to the chat: text, buttons, photos and files, and the typing indicator."""

import asyncio
from contextlib import suppress
from functools import partial

from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, MessageEntity
from telegram.error import BadRequest, RetryAfter, TelegramError

from duoduo.events import ApprovalRequested, Attachment, Event, Failed, Input, Reply, ToolUse
from duoduo.refusal import Failure, Refusal
from duoduo_channels import chat
from duoduo_channels.link import Link
from duoduo_channels.outbox import Later, Part
from duoduo_channels.telegram.bot import pause_of
from duoduo_channels.telegram.formatting import Piece, formatted, plain

TYPING_SECONDS = 4  # Telegram shows the indicator for five.
MAX_PHOTO_BYTES = 10_000_000
_PHOTO_TYPES = ("image/jpeg", "image/png", "image/webp")


class Sender:
    def __init__(self, bot: Bot, link: Link, owner: int | None) -> None:
        self._bot = bot
        self._link = link
        self._chat = owner or 0
        self._session = f"telegram:{owner}"
        self._typing: asyncio.Task[None] | None = None

    def parts(self, event: Event) -> list[Part]:
        if event.session_key != self._session:
            raise Failure("not_paired", "That account is not the paired one.")
        match chat.to_show(event):
            case chat.Question() as question:
                sends = self._question(question)
            case chat.Statement() as statement:
                sends = self._statement(statement)
        return [partial(_paced, send) for send in sends]

    def watch(self, event: Event) -> None:
        if event.session_key != self._session:
            return
        match event.body:
            case Input() | ToolUse():
                self._start_typing()
            case Reply(command=None) | Failed(command=None):
                self._stop_typing()
            case ApprovalRequested(call=call) if call:
                self._stop_typing()

    def _question(self, question: chat.Question) -> list[Part]:
        *first, last = plain(question.text)
        sends: list[Part] = [partial(self._file, picture) for picture in question.attachments]
        sends.extend(partial(self._text, piece) for piece in first)
        sends.append(partial(self._text, last, _buttons(question)))
        return sends

    def _statement(self, statement: chat.Statement) -> list[Part]:
        pieces = formatted(statement.markdown, statement.footer)
        sends: list[Part] = [partial(self._text, piece) for piece in pieces]
        sends.extend(partial(self._file, attachment) for attachment in statement.attachments)
        return sends

    def _start_typing(self) -> None:
        if not self._typing:
            self._typing = asyncio.create_task(self._type())

    def _stop_typing(self) -> None:
        if self._typing:
            self._typing.cancel()
            self._typing = None

    async def _type(self) -> None:
        while True:
            with suppress(TelegramError):
                await self._bot.send_chat_action(self._chat, "typing")
            await asyncio.sleep(TYPING_SECONDS)

    async def _text(self, piece: Piece, buttons: InlineKeyboardMarkup | None = None) -> None:
        # For a preview Telegram would fetch any address that a model was talked into writing.
        send = partial(self._bot.send_message, self._chat, disable_web_page_preview=True)
        entities = [MessageEntity(**entity.to_dict()) for entity in piece.entities]
        try:
            await send(piece.text, entities=entities, reply_markup=buttons)
        except BadRequest:
            for bare in _unformatted(piece):
                await send(bare.text)

    async def _file(self, attachment: Attachment) -> None:
        try:
            content = await self._link.attachment(self._session, attachment.file)
            await self._upload(attachment, content)
        except (BadRequest, Refusal) as error:
            await self._text(Piece(f"I could not send {attachment.name}: {error.message}", []))

    async def _upload(self, attachment: Attachment, content: bytes) -> None:
        if attachment.type in _PHOTO_TYPES and len(content) <= MAX_PHOTO_BYTES:
            with suppress(BadRequest):  # A picture of odd proportions still goes as a file.
                await self._bot.send_photo(self._chat, content, filename=attachment.name)
                return
        await self._bot.send_document(self._chat, content, filename=attachment.name)


def _buttons(question: chat.Question) -> InlineKeyboardMarkup:
    row = [
        InlineKeyboardButton(label, callback_data=f"{choice}:{question.approval}")
        for choice, label in question.choices.items()
    ]
    return InlineKeyboardMarkup([row])


def _unformatted(piece: Piece) -> list[Piece]:
    """The bare text, followed by the addresses that its links hid."""
    links = [entity.url for entity in piece.entities if entity.url]
    return plain("\n".join([piece.text, *links]))


async def _paced(send: Part) -> None:
    try:
        await send()
    except RetryAfter as error:
        raise Later(pause_of(error)) from None
