"""The Feishu process: the SDK's long connection in a thread of its own, beside delivery."""

import asyncio
import json
import logging
import time
from typing import Any

import msgspec
from lark_channel.core.enum import LogLevel  # type: ignore[import-untyped]
from lark_channel.ws.client import Client  # type: ignore[import-untyped]
from lark_channel.ws.exception import ClientException  # type: ignore[import-untyped]

from duoduo.channel import Host
from duoduo.refusal import Failure, Refusal
from duoduo_base.backoff import Backoff
from duoduo_channels.feishu.api import UNREACHABLE, Api, Rejected
from duoduo_channels.feishu.people import NO_OWNER, People
from duoduo_channels.feishu.receiving import Receiver
from duoduo_channels.feishu.sending import Sender
from duoduo_channels.feishu.shapes import Pushed
from duoduo_channels.link import Link
from duoduo_channels.outbox import Outbox

SILENT_SECONDS = 420  # Feishu answers a ping every two minutes.


class Connection(Client):  # type: ignore[misc]
    """The SDK acknowledges an event when its handler returns, and asks again if that raises."""

    def __init__(self, api: Api, host: Host, receiver: Receiver) -> None:
        # At INFO the SDK would log the connection's address, which holds a ticket.
        super().__init__(
            api.app_id,
            api.secret,
            LogLevel.WARNING,
            self,
            api.domain,
            handshake_timeout=20,
            trust_env_proxy=True,
        )
        logging.getLogger("Lark").propagate = False
        self._host = host
        self._receiver = receiver
        self._ours = asyncio.get_running_loop()
        self.heard = time.monotonic()
        self.on_reconnecting = self._report_outage

    def _do_without_validation(self, payload: bytes) -> Any:
        """In place of the SDK's dispatcher, which fails each kind of event that is new to it."""
        pushed = msgspec.convert(json.loads(payload), Pushed)
        taking = asyncio.run_coroutine_threadsafe(self._receiver.take(pushed), self._ours)
        return taking.result()

    def _report_outage(self) -> None:
        self._host.problem("receive", "The connection to Feishu is down; reconnecting.")

    async def _connect(self) -> None:
        await super()._connect()
        self._hear()

    async def _handle_message(self, frame: bytes) -> None:
        await super()._handle_message(frame)
        self._hear()

    def _hear(self) -> None:
        self.heard = time.monotonic()
        self._host.received()


def serve(host: Host) -> None:
    # `asyncio.run` would wait for the SDK's thread.
    asyncio.new_event_loop().run_until_complete(_serve(host))


async def _serve(host: Host) -> None:
    api = Api(host)
    link = Link(host)
    people = People(host)
    bot = await _identify(api, link)
    sender = Sender(api, link, people)
    outbox = Outbox(
        link,
        lambda event: sender.parts(event.typed),
        lambda event: sender.watch(event.typed),
    )

    async def listen() -> None:
        await outbox.following.wait()
        receiver = Receiver(api, link, people, sender, bot)
        if not people.owner:
            await link.problem("owner", NO_OWNER)
        await _listen(Connection(api, host, receiver))

    await asyncio.gather(outbox.run(), listen())


async def _listen(connection: Connection) -> None:
    try:
        await asyncio.gather(asyncio.to_thread(connection.start), _watch(connection))
    except ClientException as error:
        text = f"Feishu refused the long connection ({error})."
        raise Refusal("connection_refused", text) from None


async def _identify(api: Api, link: Link) -> str:
    """The bot's own id, by which a mention is known."""
    backoff = Backoff(2, 60)
    while True:
        try:
            return await api.bot_id()
        except Rejected as error:
            text = f"Switch on the app's bot feature and release it. {error}"
            raise Refusal("no_bot", text) from None
        except UNREACHABLE as error:
            await link.problem("receive", f"Feishu cannot be reached: {error!r}")
            await asyncio.sleep(backoff.failed())


async def _watch(connection: Connection) -> None:
    """The SDK can give up reconnecting without a word. A new process then starts afresh."""
    while True:
        left = connection.heard + SILENT_SECONDS - time.monotonic()
        if left <= 0:
            text = f"Nothing has come from Feishu for {SILENT_SECONDS // 60} minutes."
            raise Failure("connection_silent", text)
        await asyncio.sleep(left)
