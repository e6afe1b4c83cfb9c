"""Pairing: whoever sends the bot the code on the owner's screen is the owner."""

import asyncio
import getpass
import io
import math
import secrets
import sys
import time
from contextlib import suppress
from typing import TypedDict

import segno
from telegram import Bot, Update, User
from telegram.error import InvalidToken, NetworkError, TelegramError

from duoduo.channel import Host
from duoduo.refusal import Failure, Refusal
from duoduo_channels.telegram.bot import connect, explain, owner_of, token_refused

_ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"


class Paired(TypedDict):
    owner: int
    text: str


async def pair(host: Host, minutes: float) -> Paired:
    _require_unpaired(host)
    try:
        bot = await _checked_bot(host)
        user = await _invite(host, bot, minutes)
    except InvalidToken:
        raise token_refused() from None
    except TelegramError as error:
        token = host.environment.get("TELEGRAM_BOT_TOKEN").strip()
        raise Failure("pairing_failed", explain(error).replace(token, "[secret]")) from None
    return await _admit(host, bot, user)


def _require_unpaired(host: Host) -> None:
    owner = owner_of(host)
    if owner:
        text = f"Account {owner} is paired. Run `duoduo channel telegram unpair` first."
        raise Refusal("already_paired", text)


async def _checked_bot(host: Host) -> Bot:
    """A token that is typed now, or lies in this shell, is stored once Telegram has accepted it."""
    if not host.environment.get("TELEGRAM_BOT_TOKEN"):
        host.environment.process["TELEGRAM_BOT_TOKEN"] = _ask_for_token(host)
    bot = connect(host)
    await bot.get_me()  # From here on, `bot.username` is known.
    if host.environment.stored().get("TELEGRAM_BOT_TOKEN", "").strip() != bot.token:
        host.environment.set("TELEGRAM_BOT_TOKEN", bot.token)
    return bot


def _ask_for_token(host: Host) -> str:
    if not sys.stdin.isatty():
        text = f"Set TELEGRAM_BOT_TOKEN in {host.home.env_file}. @BotFather gives it."
        raise Refusal("missing_variable", text)
    return getpass.getpass("The token from @BotFather (not shown): ")


async def _invite(host: Host, bot: Bot, minutes: float) -> User:
    await asyncio.to_thread(host.call, "channel telegram stop")  # A token allows one reader.
    code = "".join(secrets.choice(_ALPHABET) for _ in range(10))
    host.progress(_invitation(bot.username, code, minutes))
    return await _sender_of(bot, code, time.time() + 60 * minutes)


def _invitation(name: str, code: str, minutes: float) -> str:
    link = f"https://t.me/{name}?start={code}"
    picture = io.StringIO()
    segno.make_qr(link).terminal(picture, compact=True)
    return (
        f"{picture.getvalue()}\nScan this, or open {link} and press Start.\n"
        f"Or send @{name} the code {code}. It works once, for {minutes:g} minutes."
    )


async def _admit(host: Host, bot: Bot, user: User) -> Paired:
    host.environment.set("TELEGRAM_OWNER", str(user.id))
    with suppress(TelegramError):
        welcome = "Paired. Only you can talk to me here. /help lists the commands."
        await bot.send_message(user.id, welcome)
    started = await asyncio.to_thread(host.call, "channel telegram start")
    text = f"Only {user.full_name} ({user.id}) can chat with @{bot.username}. {started['text']}"
    return Paired(owner=user.id, text=text)


async def _sender_of(bot: Bot, code: str, deadline: float) -> User:
    offset = None
    while time.time() < deadline:
        for update in await _updates_before(bot, offset, deadline):
            offset = update.update_id + 1
            user = _who_gave(code, update)
            if user:
                # This confirms the code's message, and leaves later ones for the channel.
                with suppress(NetworkError):
                    await bot.get_updates(offset, limit=1)
                return user
    text = "The code expired unused. Run `duoduo channel telegram pair` again."
    raise Refusal("pairing_expired", text)


async def _updates_before(bot: Bot, offset: int | None, deadline: float) -> tuple[Update, ...]:
    seconds = math.ceil(min(deadline - time.time(), 20))
    try:
        updates = await bot.get_updates(offset, timeout=seconds, allowed_updates=["message"])
    except NetworkError:
        await asyncio.sleep(1)
        return ()
    return updates if time.time() < deadline else ()


def _who_gave(code: str, update: Update) -> User | None:
    message = update.message
    if not message or message.chat.type != "private" or message.forward_origin:
        return None
    given = (message.text or "").removeprefix("/start").strip().upper()
    if secrets.compare_digest(given.encode(), code.encode()):
        return message.from_user
    return None
