"""Telegram: direct messages with one paired account."""

from collections.abc import Iterable
from typing import Annotated, Any

from duoduo.channel import Channel, Check, Command, Host, Setting


async def pair(
    host: Host, *, minutes: Annotated[float, "How long the code is valid, up to 10."] = 10
) -> Any:
    """Check the bot's token, show a one-time code, and admit the account that sends it."""
    from duoduo_channels.telegram import pairing

    return await pairing.pair(host, min(minutes, 10))


def unpair(host: Host) -> dict[str, str]:
    """Stop the channel and forget the paired account."""
    host.call("channel telegram stop")
    host.environment.set("TELEGRAM_OWNER", None)
    text = "The channel is stopped and the account is forgotten."
    if host.environment.get("TELEGRAM_OWNER"):
        text += " Also remove TELEGRAM_OWNER from your environment."
    return {"text": text}


def doctor(host: Host) -> Iterable[Check]:
    import asyncio

    from duoduo_channels.telegram import bot

    return asyncio.run(bot.check(host))


channel = Channel(
    "Direct messages with one paired Telegram account",
    serve="duoduo_channels.telegram.polling:serve",
    modules=("telegram", "telegramify_markdown", "segno"),
    origins=("owner",),
    variables=("TELEGRAM_", "ALADUO_WHISPER_"),
    required=("TELEGRAM_BOT_TOKEN",),
    settings={"poll_seconds": Setting("count", 25)},
    commands={"pair": Command(pair), "unpair": Command(unpair)},
    doctor=doctor,
    after_install="With TELEGRAM_BOT_TOKEN set, run `duoduo channel telegram pair`.",
)
