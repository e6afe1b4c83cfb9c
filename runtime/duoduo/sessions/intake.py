"""What is done for each message as it arrives, before its turn and even during another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from duoduo.events import Event, Message

log = logging.getLogger(__name__)


class Intake:
    """`take_in` runs for a message until it has once got through."""

    def __init__(self, take_in: Callable[[Event[Message]], Awaitable[None]]) -> None:
        self._take_in = take_in
        self._unfinished: dict[str, asyncio.Task[None]] = {}

    def begin(self, message: Event[Message]) -> None:
        attempt = self._unfinished.get(message.id)
        if attempt is None or attempt.done():
            attempt = asyncio.create_task(self._attempt(message))
            attempt.add_done_callback(_log_failure)
            self._unfinished[message.id] = attempt

    def is_done(self, message: Event[Message]) -> bool:
        return message.id not in self._unfinished

    async def finish(self, message: Event[Message]) -> None:
        """An attempt that failed is made again, and its failure is then the turn's."""
        if not self.is_done(message):
            self.begin(message)
            await asyncio.shield(self._unfinished[message.id])

    def attempts(self) -> list[asyncio.Task[None]]:
        return list(self._unfinished.values())

    async def _attempt(self, message: Event[Message]) -> None:
        await self._take_in(message)
        del self._unfinished[message.id]


def _log_failure(attempt: asyncio.Task[None]) -> None:
    if not attempt.cancelled() and attempt.exception():
        log.warning("A message is taken in at its turn: %r", attempt.exception())
