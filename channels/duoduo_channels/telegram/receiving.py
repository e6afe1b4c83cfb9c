"""From an update to a message at the door. Only the paired account's direct messages get there."""

import re
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from telegram import Bot, CallbackQuery, Message, Update
from telegram.error import BadRequest, TelegramError
from telegram.helpers import effective_message_type

from duoduo.refusal import Refusal
from duoduo_channels import chat
from duoduo_channels.link import File, Link
from duoduo_channels.telegram import own_words

MAX_MEGABYTES = 20  # Telegram lets a bot download no more.


class Content(NamedTuple):
    text: str
    files: list[File]
    set_apart: str = ""
    heard: str = ""  # The part of the text that was spoken.
    missed: str = ""  # What the model is told of files that did not arrive.


class Receiver:
    def __init__(self, bot: Bot, link: Link, owner: int | None) -> None:
        self._bot = bot
        self._link = link
        self._owner = owner
        self._session = f"telegram:{owner}"
        self._pastes = own_words.Pastes()

    async def take(self, updates: list[Update]) -> None:
        """One update, or an album's. Returns only when nothing of them remains to be stored."""
        update = updates[0]
        if not self._is_owners(update):
            await _turn_away(update)
        elif update.callback_query:
            await self._click(update.callback_query)
        elif update.message:
            messages = [each.message for each in updates if each.message]
            await self._take(messages, self._name_of(_captioned(messages)))
        elif update.edited_message and _is_new_wording(update.edited_message):
            edited = update.edited_message
            original = self._name_of(edited)
            await self._take([edited], f"{original} edit {update.update_id}", edits=original)

    async def _take(self, messages: list[Message], name: str, edits: str = "") -> None:
        async with chat.answered(self._link, self._session, name):
            await self._pass_on(messages, name, edits)

    def _is_owners(self, update: Update) -> bool:
        user = update.effective_user
        place = update.effective_chat
        if not user or not place:
            return False
        return place.type == "private" and user.id == place.id == self._owner

    def _name_of(self, message: Message) -> str:
        """Numbers start again with another bot, so its id is part of the name."""
        bot_id = self._bot.token.partition(":")[0]
        return f"{bot_id} {message.message_id}"

    async def _click(self, query: CallbackQuery) -> None:
        choice, _, approval = (query.data or "").partition(":")
        if choice in chat.CHOICES and re.fullmatch(r"[\w-]+", approval):
            command = chat.decision(choice, approval)
            await self._link.admit(self._session, command, id=f"click {query.data}")
        with suppress(TelegramError):  # A click that waited through a restart is too old to answer.
            await query.answer()
        with suppress(TelegramError):
            await query.edit_message_reply_markup(None)

    async def _pass_on(self, messages: list[Message], name: str, edits: str) -> None:
        message = messages[0]
        unsure = self._pastes.may_continue_one(message)
        own = _merged([await self._readable_content(each) for each in messages])
        if not (own.text or own.files or own.set_apart):
            return
        if own.heard:
            await chat.show_heard(self._link, self._session, own.heard, name)
        earlier = await self._quoted_content(message)
        if message.forward_origin or message.via_bot:
            text = ""
            quoted = _joined("\n\n", earlier.text, own.text, own.set_apart, own.missed)
        else:
            text = _as_our_command(own.text)
            quoted = _joined("\n\n", earlier.text, own.set_apart, own.missed)
        files = own.files + earlier.files
        await self._link.send(
            self._session, text, id=name, quoted=quoted, files=files, unsure=unsure, edits=edits
        )

    async def _readable_content(self, message: Message) -> Content:
        """A caption, and the rest of an album, still count when a file does not arrive."""
        try:
            return await self._content(message)
        except Refusal as refusal:
            once = f"{self._name_of(message)} file"
            await self._link.notice(self._session, refusal.message, once=once)
            return _written(message)._replace(missed=chat.not_received(refusal.message))

    async def _content(self, message: Message) -> Content:
        written = _written(message)
        files = await self._files(message)
        if message.voice or message.video_note:
            heard = await chat.spoken_words(self._link, files[0])
            return written._replace(text=_joined("\n", heard, written.text), heard=heard)
        if not _words(message) and not files:
            kind = effective_message_type(message) or "unknown"
            raise Refusal("unsupported", chat.unsupported(kind))
        return written._replace(files=files)

    async def _quoted_content(self, message: Message) -> Content:
        earlier = message.reply_to_message
        text = ""
        missed = ""
        files: list[File] = []
        if earlier:
            text = _words(earlier)
            try:
                files = await self._files(earlier)
            except Refusal as refusal:
                missed = chat.not_received(refusal.message)
        if message.quote:
            text = own_words.Styled(message.quote.text, message.quote.entities or ()).whole()
        return Content(_joined("\n", text, missed), files)

    async def _files(self, message: Message) -> list[File]:
        if message.photo:
            largest = message.photo[-1]
            return [await self._download("photo.jpg", largest.file_id, largest.file_size)]
        note = message.voice or message.video_note
        if note:
            name = chat.VOICE_NOTE if message.voice else "video note.mp4"
            return [await self._download(name, note.file_id, note.file_size)]
        file = message.document or message.audio or message.video
        if not file:
            return []
        name = file.file_name or ("video.mp4" if message.video else "file")
        return [await self._download(name, file.file_id, file.file_size)]

    async def _download(self, name: str, file_id: str, size: int | None) -> File:
        if size and size > MAX_MEGABYTES * 2**20:
            raise chat.too_large(name, MAX_MEGABYTES)
        fetch = partial(self._fetch, name, file_id)
        # The library raises RuntimeError when Telegram gives no path for the file.
        return name, await chat.patiently(fetch, name, (TelegramError, RuntimeError))

    async def _fetch(self, name: str, file_id: str) -> bytes:
        try:
            file = await self._bot.get_file(file_id)
            return bytes(await file.download_as_bytearray())
        except BadRequest as error:
            if "too big" in error.message:
                raise chat.too_large(name, MAX_MEGABYTES) from None
            raise


async def _turn_away(update: Update) -> None:
    if update.callback_query:
        with suppress(TelegramError):
            await update.callback_query.answer("Only the paired account can answer this.")


def _captioned(messages: list[Message]) -> Message:
    """The one that an edit of the album's caption will name."""
    return next((message for message in messages if message.caption), messages[0])


def _merged(contents: list[Content]) -> Content:
    return Content(
        _joined("\n", *(each.text for each in contents)),
        [file for each in contents for file in each.files],
        _joined("\n", *(each.set_apart for each in contents)),
        _joined("\n", *(each.heard for each in contents)),
        _joined("\n", *(each.missed for each in contents)),
    )


def _as_our_command(text: str) -> str:
    without_bot_name = re.sub(r"^(/\w+)@\w+", r"\1", text)
    return re.sub(r"^/start\b.*", "/help", without_bot_name)


def _is_new_wording(edited: Message) -> bool:
    """A moving location is an edit too. A command other than /remember is not run again."""
    text = edited.text or edited.caption or ""
    is_command = re.match(r"/(?!remember\b)\w+(?:@\w+)?(?:\s|$)", text)
    return bool(text and edited.edit_date and not is_command)


def _written(message: Message) -> Content:
    words = own_words.split(message)
    return Content(_joined("\n", words.own, *_hidden_addresses(message)), [], words.set_apart)


def _words(message: Message) -> str:
    return _joined("\n", own_words.Styled.of(message).whole(), *_hidden_addresses(message))


def _hidden_addresses(message: Message) -> list[str | None]:
    return [entity.url for entity in (*message.entities, *message.caption_entities)]


def _joined(separator: str, *texts: str | None) -> str:
    return separator.join(text for text in texts if text)
