"""The Telegram process. The offset moves past an update only once the daemon has stored it."""

import asyncio
import logging
import time
from contextlib import suppress

from telegram import Bot, BotCommand, Update
from telegram.error import Conflict, InvalidToken, RetryAfter, TelegramError

from duoduo.channel import Host
from duoduo.client import DaemonDown
from duoduo.refusal import Failure
from duoduo_base.backoff import Backoff
from duoduo_channels.link import Link
from duoduo_channels.outbox import Outbox
from duoduo_channels.telegram import albums
from duoduo_channels.telegram.bot import (
    UNPAIRED,
    connect,
    explain,
    owner_of,
    pause_of,
    token_refused,
)
from duoduo_channels.telegram.receiving import Receiver
from duoduo_channels.telegram.sending import Sender

log = logging.getLogger(__name__)
MAX_PAUSE_SECONDS = 30
# Two readers take turns, so one good poll does not show that the other has gone.
RIVAL_SECONDS = 120


async def serve(host: Host) -> None:
    bot = connect(host)
    owner = owner_of(host)
    link = Link(host)
    sender = Sender(bot, link, owner)
    outbox = Outbox(
        link, lambda event: sender.parts(event.typed), lambda event: sender.watch(event.typed)
    )
    poller = Poller(bot, link, Receiver(bot, link, owner))
    await asyncio.gather(outbox.run(), poller.run(after=outbox.following))


class Poller:
    def __init__(self, bot: Bot, link: Link, receiver: Receiver) -> None:
        self._bot = bot
        self._link = link
        self._receiver = receiver
        self._backoff = Backoff(0.5, MAX_PAUSE_SECONDS)
        self._offset: int | None = None
        self._rival_seen: float | None = None
        self._introduced = False

    async def run(self, after: asyncio.Event) -> None:
        await after.wait()
        seconds = self._link.host.settings()["telegram.poll_seconds"]
        while True:
            try:
                await self._poll(seconds)
            except InvalidToken:
                raise token_refused() from None
            except DaemonDown:
                raise
            except (TelegramError, Failure) as error:
                await self._report(error)
                await self._pause(error)

    async def _poll(self, seconds: int) -> None:
        groups = await self._fetch(seconds if self._introduced else 0, seconds)
        if not self._introduced:
            await self._introduce()
        for group in await self._complete(groups, seconds):
            await self._receiver.take(group)
            self._offset = group[-1].update_id + 1
        await self._report_success()

    async def _fetch(self, wait: int, patience: int) -> list[list[Update]]:
        updates = await self._bot.get_updates(
            self._offset,
            timeout=wait,
            # Beyond the poll's own time. A poll that hangs is then opened again.
            read_timeout=min(10, patience),
            allowed_updates=["message", "edited_message", "callback_query"],
        )
        return albums.grouped(updates)

    async def _complete(self, groups: list[list[Update]], patience: int) -> list[list[Update]]:
        """An album at the end may still be arriving. It waits with Telegram, unconfirmed."""
        while groups and albums.album_of(groups[-1][0]):
            if len(groups) > 1:
                return groups[:-1]
            await asyncio.sleep(albums.SETTLE_SECONDS)
            earlier = groups
            groups = await self._fetch(0, patience)
            if groups == earlier:
                break
        return groups

    async def _introduce(self) -> None:
        account = await self._bot.get_me()
        await self._offer_commands()
        owner = owner_of(self._link.host)
        await self._link.problem("pairing", "" if owner else UNPAIRED)
        self._link.host.report(bot=f"@{account.username}", owner=owner)
        self._introduced = True

    async def _offer_commands(self) -> None:
        commands = await self._link.call("channel commands")
        with suppress(TelegramError):  # Commands work without their menu.
            await self._bot.set_my_commands([BotCommand(*each) for each in commands.items()])

    async def _report_success(self) -> None:
        self._link.host.received()
        self._backoff.succeeded()
        if self._rival_seen and time.monotonic() - self._rival_seen > RIVAL_SECONDS:
            self._rival_seen = None
            await self._link.problem("rival", "")

    async def _report(self, error: TelegramError | Failure) -> None:
        if isinstance(error, TelegramError):
            text = explain(error)
        else:
            text = f"A message is waiting: {error}"
        log.warning("%s", text)
        if isinstance(error, Conflict):
            self._rival_seen = time.monotonic()
            await self._link.problem("rival", text)
        else:
            await self._link.problem("receive", text)

    async def _pause(self, error: Exception) -> None:
        pause = self._backoff.failed()
        await asyncio.sleep(pause_of(error) if isinstance(error, RetryAfter) else pause)
