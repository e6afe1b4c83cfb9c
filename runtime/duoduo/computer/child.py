"""The daemon's end of a child process, which starts at the first step and ends when idle."""

import asyncio
import itertools
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import msgspec
from msgspec import structs

from duoduo.clock import Cancel, Clock
from duoduo.computer import steps
from duoduo.computer.steps import Forget, Question, Result, Step, Stop, ToChild, ToDaemon, Verdict
from duoduo.refusal import Failure, Refusal

IDLE_SECONDS = 900
SILENT_SECONDS = 150  # A child keeps its own, shorter limits. This is for one that is stuck.
CLOSING_SECONDS = 8
Judge = Callable[[Question], Awaitable[None]]  # Raises a Refusal for a no.
_DECODER: msgspec.json.Decoder[ToDaemon] = msgspec.json.Decoder(ToDaemon)


class _Running:
    """One life of the process. Several conversations may each have a step under way."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self.inboxes: dict[int, asyncio.Queue[ToDaemon | None]] = {}
        self.reading = asyncio.create_task(self._read())

    def send(self, message: ToChild) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def end(self) -> None:
        """The end of its input tells it to go, as it does when the daemon is killed."""
        assert self._process.stdin
        self._process.stdin.close()
        await asyncio.wait([self.reading], timeout=CLOSING_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self.reading
        await self._process.wait()

    async def _read(self) -> None:
        assert self._process.stdout
        try:
            while (line := await self._process.stdout.readline()).endswith(b"\n"):
                message = _DECODER.decode(line)
                if message.number in self.inboxes:
                    self.inboxes[message.number].put_nowait(message)
        finally:
            for inbox in self.inboxes.values():
                inbox.put_nowait(None)


class Child:
    """`launch` gives the arguments and the environment of the module's process."""

    def __init__(
        self, module: str, launch: Callable[[], tuple[list[str], Mapping[str, str]]], clock: Clock
    ) -> None:
        self._module = module
        self._launch = launch
        self._clock = clock
        self._running: _Running | None = None
        self._changing = asyncio.Lock()
        self._numbers = itertools.count(1)
        self._cancel_timer: Cancel = lambda: None
        self._ending: asyncio.Task[None] | None = None
        self._must_stay = False

    async def perform(self, step: Step, judge: Judge) -> Result:
        self._cancel_timer()
        running = await self._start()
        step = structs.replace(step, number=next(self._numbers))
        running.inboxes[step.number] = asyncio.Queue()
        try:
            running.send(step)
            return await self._follow(running, step.number, judge)
        except BaseException:
            running.send(Stop(step.number))
            raise
        finally:
            del running.inboxes[step.number]
            self._rest()

    def forget(self, session: str) -> None:
        if self._running:
            self._running.send(Forget(session))

    async def close(self) -> None:
        self._cancel_timer()
        async with self._changing:
            await self._end()

    async def _follow(self, running: _Running, number: int, judge: Judge) -> Result:
        while True:
            match await _next(running.inboxes[number]):
                case Question() as question:
                    running.send(await _verdict(question, judge))
                case Result() as result:
                    self._must_stay = result.must_stay
                    return result
                case None:
                    await self.close()
                    cause = "The tool's process ended in mid-step, so check what was done"
                    raise Failure("computer_stopped", f"{cause}: start again with `open`.")

    async def _start(self) -> _Running:
        async with self._changing:
            if self._running is None or self._running.reading.done():
                await self._end()
                self._running = _Running(await self._spawn())
            return self._running

    async def _spawn(self) -> asyncio.subprocess.Process:
        arguments, variables = self._launch()
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", self._module, *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=variables,
            limit=steps.MAX_LINE_BYTES,
            start_new_session=True,
        )

    async def _end(self) -> None:
        if self._running:
            await self._running.end()
        self._running = None
        self._must_stay = False

    def _rest(self) -> None:
        self._cancel_timer()
        if self._running and not self._running.inboxes:
            self._cancel_timer = self._clock.later(IDLE_SECONDS, self._on_idle)

    def _on_idle(self) -> None:
        self._ending = asyncio.create_task(self._end_if_unused())

    async def _end_if_unused(self) -> None:
        if self._must_stay:
            with suppress(Failure):
                await self.perform(Step(0, "", steps.Action.WAIT), nothing_to_ask)
        if not self._must_stay and self._running and not self._running.inboxes:
            await self.close()


async def nothing_to_ask(question: Question) -> None:
    raise Refusal("not_approved", "There is nobody to ask here.")


async def _next(inbox: asyncio.Queue[ToDaemon | None]) -> ToDaemon | None:
    """None if the child has ended or is stuck."""
    with suppress(TimeoutError):
        return await asyncio.wait_for(inbox.get(), SILENT_SECONDS)
    return None


async def _verdict(question: Question, judge: Judge) -> Verdict:
    try:
        await judge(question)
    except Refusal as refusal:
        return Verdict(question.number, refusal.code, refusal.message)
    return Verdict(question.number)
