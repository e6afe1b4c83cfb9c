"""The child's end: it takes steps from standard input, and ends when that does."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec

from duoduo.computer import steps
from duoduo.computer.steps import Forget, Question, Result, Step, Stop, ToChild, Verdict, Weight
from duoduo.refusal import Failure, Refusal

log = logging.getLogger(__name__)
CLOSING_SECONDS = 6
_DECODER: msgspec.json.Decoder[ToChild] = msgspec.json.Decoder(ToChild)


class Owner:
    """The way from one step to the daemon's rules, and through them to the owner."""

    def __init__(self, number: int, send: Callable[[Question], None]) -> None:
        self._number = number
        self._send = send
        self.verdicts: asyncio.Queue[Verdict] = asyncio.Queue()

    async def ask(
        self, weight: Weight, subject: str, summary: str, picture: bytes = b"", url: str = ""
    ) -> None:
        """Raises a Refusal for anything but a yes."""
        self._send(Question(self._number, weight, subject, summary, picture, url))
        verdict = await self.verdicts.get()
        if verdict.code:
            raise Refusal(verdict.code, verdict.message)

    async def ask_to_look(self, subject: str) -> None:
        await self.ask(Weight.LOOK, subject, f"Look at {subject}")


class Driver(Protocol):
    def perform(self, step: Step, owner: Owner) -> Awaitable[Result]: ...

    def forget(self, session: str) -> Awaitable[None]: ...

    def close(self) -> Awaitable[None]: ...

    def must_stay(self) -> bool: ...


class _Server:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # A library's chatter must not enter an answer.
        self._owners: dict[int, Owner] = {}
        self._steps: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        reader = asyncio.StreamReader(limit=steps.MAX_LINE_BYTES)
        loop = asyncio.get_running_loop()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        while (line := await reader.readline()).endswith(b"\n"):
            await self._take(_DECODER.decode(line))
        for task in self._steps.values():
            task.cancel()
        await asyncio.wait([asyncio.ensure_future(self._driver.close())], timeout=CLOSING_SECONDS)
        os.killpg(0, signal.SIGKILL)  # Itself, a thread that is stuck, and any helper.

    async def _take(self, message: ToChild) -> None:
        match message:
            case Step(number):
                self._owners[number] = Owner(number, self._send)
                self._steps[number] = asyncio.create_task(self._answer(message))
            case Verdict(number) if number in self._owners:
                self._owners[number].verdicts.put_nowait(message)
            case Stop(number) if number in self._steps:
                self._steps[number].cancel()
            case Forget(session):
                await self._driver.forget(session)

    async def _answer(self, step: Step) -> None:
        try:
            result = await self._result(step)
        finally:
            del self._owners[step.number]
            del self._steps[step.number]
        result.number = step.number
        result.must_stay = self._driver.must_stay()
        self._send(result)

    async def _result(self, step: Step) -> Result:
        try:
            return await self._driver.perform(step, self._owners[step.number])
        except Failure as failure:
            return Result(text=str(failure), error=True)
        except Exception as error:
            log.exception("The step %s failed", step.action)
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            return Result(text=f"The step failed ({cause}). Look again.", error=True)

    def _send(self, message: Question | Result) -> None:
        self._output.write(msgspec.json.encode(message) + b"\n")
        self._output.flush()


def serve(driver: Driver) -> None:
    asyncio.run(_Server(driver).run())


def needed(value: str | None, step: Step, name: str) -> str:
    if not value:
        raise Refusal("bad_arguments", f"`{step.action}` needs `{name}`.")
    return value


def stale(ref: str) -> Refusal:
    return Refusal("stale_ref", f"{ref[:40]} is no longer there, so look again and use a new ref.")


def changed() -> Refusal:
    cause = "The target changed before the step could be taken, so nothing was done. Look again."
    return Refusal("target_changed", cause)
