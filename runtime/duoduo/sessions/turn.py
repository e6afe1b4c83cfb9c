"""One turn, for a conversation, a job or a partition: its limits, its tool calls and its records."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from duoduo.backends.history import History
from duoduo.backends.runtimes import Runtimes
from duoduo.backends.seam import Reply, Setup, Usage
from duoduo.clock import Deadline
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.sessions.spending import Spending
from duoduo.store import attachments, events
from duoduo.store.events import Event, Origin
from duoduo.store.store import Store
from duoduo.tool import Call, Outcome, Tool
from duoduo.tools.approvals import Approvals

log = logging.getLogger(__name__)
MAX_OUTPUT_CHARS = 16_000


@dataclass(frozen=True)
class Runner:
    """What every turn shares."""

    store: Store
    runtimes: Runtimes
    approvals: Approvals
    spending: Spending


class Turn:
    def __init__(self, runner: Runner, setup: Setup, history: History, join: Callable[["Turn"], Event | None]) -> None:
        self.setup = setup
        self.history = history
        self.session = setup.reach.session
        self.files = runner.store.door.files(self.session)
        self.usages: list[Usage] = []
        self.token_limit: int | None = None
        self.tool = ""  # The tool that is running now.
        self._runner = runner
        self._door = runner.store.door
        self._join = join
        self._mask = self._door.mask()
        self._steps = 0
        self._deadline: Deadline | None = None

    async def run(self, seconds: float) -> Reply:
        runtime = self.setup.settings["runtime"]
        try:
            async with self._runner.store.clock.limit(seconds) as self._deadline:
                reply = await self._runner.runtimes[runtime].run(self)
        except TimeoutError:
            raise Failure("time_limit", f"The turn was stopped at its limit of {seconds:.0f} seconds.") from None
        except Failure as failure:
            self._runner.spending.note_failure(failure, self.setup.background)
            raise
        finally:
            self._deadline = None
        self._emit(self._mask.flush())
        return reply

    def step(self, counts: bool = True) -> None:
        self._emit(self._mask.flush())
        self._steps += counts
        if self._steps > (limit := self.setup.settings["turn.steps"]):
            raise Failure("step_limit", f"The turn was stopped at its limit of {limit} steps. Say so to continue.")
        if self.token_limit is not None and self.tokens() >= self.token_limit:
            raise Failure("token_limit", "The run was stopped at its token budget.")
        self._runner.spending.check(self.setup.background)

    def tokens(self) -> int:
        return sum((usage.input or 0) + (usage.output or 0) + (usage.estimate or 0) for usage in self.usages)

    def join(self) -> Event | None:
        return self._join(self)

    def show(self, messages: Sequence[Event], notes: str, **details: Any) -> Event:
        """Put messages before the model. From here on they are part of the history."""
        self.history.messages |= {message.id: message for message in messages}
        payload = {"messages": [message.id for message in messages], "runtime": self.setup.settings["runtime"]}
        return self.record(events.INPUT, payload | {k: v for k, v in {"notes": notes, **details}.items() if v})

    def delta(self, text: str) -> None:
        self._emit(self._mask.feed(text))

    def record(self, type: str, payload: dict[str, Any], origin: Origin = "internal") -> Event:
        event = self._door.record(self.session, type, payload, origin=origin, source=self.setup.settings["runtime"])
        self.history.add(event)
        return event

    def book(self, usage: Usage) -> None:
        self.usages.append(usage)
        self._runner.spending.book(self.session, usage, self.setup.background)

    def notice(self, text: str) -> None:
        self._door.notice(self.session, text)

    async def call(self, call_id: str, name: str, arguments: str) -> Outcome:
        self._emit(self._mask.flush())
        use, started = {"call_id": call_id, "name": name, "arguments": arguments}, False
        try:
            tool = self._find(name)
            call = await self._approve(tool, Call(tool.check(arguments)), use)
            self.record(events.TOOL_USE, use)  # Once this is stored, no restart runs the call again.
            started, self.tool = True, name
            outcome = await tool.run(call)
        except Failure as failure:
            outcome = Outcome(str(failure), error=True, origin="internal")
        except OSError as error:
            outcome = Outcome(f"{error.strerror or error}: {error.filename or ''}".strip(": "), error=True)
        except Exception as error:
            log.exception("%s failed", name)
            outcome = Outcome(f"{name} failed: {error!r}", error=True, origin="internal")
        finally:
            self.tool = ""
        if not started:
            self.record(events.TOOL_USE, use)
        payload = {"call_id": call_id, "name": name, "error": outcome.error, **outcome.facts, **self._clipped(outcome)}
        # A partition only ever reads memory, and what it reads must not come back as experience.
        origin: Origin = "internal" if self.session.startswith("partition:") else outcome.origin
        stored = self.record(events.TOOL_RESULT, payload, origin)
        return Outcome(stored.text, outcome.error, outcome.origin, outcome.ends_turn, outcome.facts)

    def _find(self, name: str) -> Tool:
        tools = {tool.name: tool for tool in self.setup.tools}
        if name not in tools:
            raise unknown("unknown_tool", "tool", name, tools)
        return tools[name]

    async def _approve(self, tool: Tool, call: Call, use: dict[str, str]) -> Call:
        approvals, reach = self._runner.approvals, self.setup.reach
        if not (ask := await tool.asks(call)) or approvals.is_granted(ask, reach):
            return call
        request = approvals.request(reach, ask, f"{self.history.live()[0].id} {use['call_id']}", use)
        if request not in self.history.live():
            self.history.add(request)
        left = self._deadline.pause() if self._deadline else 0  # The owner's time to think is not the turn's.
        self.tool = f"{tool.name} (waiting for approval)"
        answer = await approvals.wait(request)
        if self._deadline:
            self._deadline.reset(left)
        if answer != "allowed":
            raise Refusal("not_approved", f"The owner did not allow this ({answer}). Do not try another way.")
        if await tool.asks(call) not in (ask, None):
            raise Refusal("not_approved", "The target changed while the owner was deciding, so nothing was done.")
        return Call(call.arguments, approved=True)

    def _clipped(self, outcome: Outcome) -> dict[str, Any]:
        mask = self._door.mask()
        text = mask(outcome.text)  # Before clipping, which could cut a secret in two.
        if len(text) <= MAX_OUTPUT_CHARS:
            return {"text": text}
        (whole,) = attachments.store(self.files, [("output.txt", text.encode(errors="replace")[:40_000_000])], mask)
        note = f"\n[Clipped from {len(text):,} characters. All of it is in {self.files / whole['file']}]"
        return {"text": f"{text[:10_000]}\n[…]\n{text[-4000:]}{note}", "whole": whole}

    def _emit(self, text: str) -> None:
        if text:
            now = self._runner.store.clock.now().isoformat(timespec="milliseconds")
            self._door.announce(Event(0, "", now, events.DELTA, "internal", "daemon", self.session, {"text": text}))
