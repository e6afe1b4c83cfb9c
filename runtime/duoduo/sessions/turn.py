"""One turn, for a conversation, a job or a partition: its limits, tool calls and records."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec import Struct, structs

from duoduo.backends.backend import Outage, Setup, Usage
from duoduo.backends.history import History
from duoduo.backends.runtimes import Runtimes
from duoduo.clock import Deadline
from duoduo.events import (
    ApprovalRequested,
    Attachment,
    B,
    Decision,
    Delta,
    Event,
    Input,
    Message,
    Origin,
    Reply,
    Retrying,
    Step,
    ToolResult,
    ToolUse,
    WaitingCall,
)
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.sessions.audience import Narrowed
from duoduo.sessions.notes import Notes
from duoduo.sessions.owner import tell_owner
from duoduo.sessions.spending import Spending
from duoduo.store import attachments, keys
from duoduo.store.secrets import MIN_LENGTH
from duoduo.store.store import Store
from duoduo.tool import Ask, Call, Outcome, Tool
from duoduo.tools.approvals import Approvals

log = logging.getLogger(__name__)

MAX_OUTPUT_CHARS = 16_000
MAX_KEPT_OUTPUT_BYTES = 40_000_000
RETRIES = 5


class Runner(Struct, frozen=True):
    """What every turn shares."""

    store: Store
    runtimes: Runtimes
    approvals: Approvals
    spending: Spending


class Turn:
    """`join` takes in follow-ups. A turn that has no inbox leaves it out."""

    def __init__(
        self,
        runner: Runner,
        setup: Setup,
        history: History,
        join: Callable[["Turn"], Event[Input] | None] = lambda turn: None,
        token_limit: int | None = None,
    ) -> None:
        self.setup = setup
        self.history = history
        self.session = setup.permissions.session
        self.home = runner.store.home
        self.files = runner.store.door.files(self.session)
        self.usages: list[Usage] = []
        self.tool = ""  # The tool that is running now.
        self.retries = RETRIES
        self.waiting = ""  # Why it waits for the model, while it does.
        self.has_narrowed: Callable[[], bool] = lambda: False  # Then nothing more may leave it.
        self._streamed = ""  # Of the model call that is under way.
        self._runner = runner
        self._door = runner.store.door
        self._runtime = setup.settings[keys.RUNTIME]
        self._join = join
        self._token_limit = token_limit
        self._mask = self._door.mask()
        self._steps = 0
        self._deadline: Deadline | None = None

    async def run(self, seconds: float) -> Reply:
        """For a turn whose reply is not stored."""
        try:
            return await self.run_to_reply(seconds)
        finally:
            with suppress(Failure):  # A full disk must not cost the reply that was paid for.
                self._runner.spending.store_held()

    async def run_to_reply(self, seconds: float) -> Reply:
        """The last call's usage is still held, to be stored with the answer."""
        try:
            reply = await self._run_within(seconds)
        except Outage as outage:
            if self._streamed.strip():  # Another try would begin the reply a second time.
                raise Failure("model_cut_off", outage.message) from None
            raise
        except Failure as failure:
            self._runner.spending.note_failure(failure, self.setup.background)
            raise
        self._emit(self._mask.flush())
        return reply

    def streamed(self) -> str:
        """What has come of a reply that did not end, less what may be half a secret."""
        held = self._mask.flush()
        return self._streamed + held if len(held) < MIN_LENGTH else self._streamed

    @property
    def shown_so_far(self) -> str:
        """What readers have been sent of the model call that is under way."""
        return self._streamed

    async def resume(self) -> str:
        """Take up a turn that a restart cut, and say what became of its calls.

        A call that was waiting for approval goes on. One that had started is never repeated.
        """
        started: dict[str, str] = {}
        finished: set[str] = set()
        asked: dict[str, WaitingCall] = {}
        for event in self.history.live():
            match event.body:
                case ToolUse(call_id, name):
                    started[call_id] = name
                case ToolResult(call_id):
                    finished.add(call_id)
                case ApprovalRequested(call=WaitingCall() as call):
                    asked[call.call_id] = call
        report = []
        for call_id, name in started.items():
            if call_id not in finished:
                report.append(f"{name} was running; its outcome is unknown.")
        for call in asked.values():
            if call.call_id not in started:
                outcome = await self.call(call.call_id, call.name, call.arguments)
                returned = outcome.text[:500]
                report.append(
                    f"{call.name} was waiting for approval and has now returned: {returned}"
                )
        self._runner.approvals.cancel(self.session)  # Nothing waits for what is still open.
        return " ".join(report)

    def step(self, counts: bool = True) -> None:
        self._emit(self._mask.flush())
        self._streamed = ""
        if counts:
            self._steps += 1
        limit = self.setup.settings[keys.TURN_STEPS]
        if self._steps > limit:
            cause = f"The turn was stopped at its limit of {limit} steps. Say so to continue."
            raise Failure("step_limit", cause)
        if self._token_limit is not None and self.tokens() >= self._token_limit:
            raise Failure("token_limit", "The run was stopped at its token budget.")
        self._runner.spending.check(self.setup.background)

    def tokens(self) -> int:
        return sum(usage.tokens for usage in self.usages)

    def join(self) -> Event[Input] | None:
        return self._join(self)

    def show(self, messages: Sequence[Event[Message]], notes: Notes) -> Event[Input]:
        """Put messages before the model. From here on they are part of the history."""
        for message in messages:
            self.history.messages[message.id] = message
        shown = Input(
            messages=tuple(message.id for message in messages),
            runtime=self._runtime,
            notes="\n\n".join(notes.texts),
            clock=notes.tell_time,
            recalls=tuple(notes.recalls),
            board=notes.board,
        )
        return self.record(shown)

    def show_unstored(self, text: str) -> None:
        """Put a text of our own before the model, without keeping it on the spine."""
        self.show([Event(self.session, Message(text), id="brief")], Notes())

    def delta(self, text: str) -> None:
        self._emit(self._mask.feed(text))

    def masked(self, text: str) -> str:
        mask = self._door.mask()
        return mask(text)

    def record(self, body: B, origin: Origin = "internal") -> Event[B]:
        if self.has_narrowed():
            raise Narrowed
        event = self._runner.spending.store_with(Event(self.session, body, origin, self._runtime))
        self.history.add(event)
        if isinstance(body, Step):
            self._streamed = ""
        return event

    def record_usage(self, usage: Usage) -> None:
        self.waiting = ""
        self.usages.append(usage)
        self._runner.spending.hold_usage(self.session, usage, self.setup.background)

    def notice(self, text: str, once: str = "") -> None:
        self._door.notice(self.session, text, once=once and f"{self.session} {once}")

    def tell_owner(self, text: str) -> None:
        store = self._runner.store
        if self.setup.permissions.connected and store.kinds.of(self.session).has_reader:
            self.notice(text)
        else:
            tell_owner(store, f"In {self.session}: {text}")

    def retrying(self, failure: Failure, when: str) -> None:
        self._mask.flush()
        self._streamed = ""
        cause = failure.message if self.setup.permissions.connected else "The model is away."
        self.waiting = self._mask(f"Retrying {when}. {cause}")
        self._announce(Retrying(self.waiting))

    async def call(self, call_id: str, name: str, arguments: str) -> Outcome:
        self._emit(self._mask.flush())
        self._streamed = ""
        use = ToolUse(call_id, name, arguments)
        started = False
        try:
            tool = self._find(name)
            call = await self._approve(tool, Call(tool.check(arguments)), use)
            self.record(use)  # Once this is stored, no restart runs the call again.
            started = True
            self.tool = name
            outcome = await tool.run(structs.replace(call, confirm=self._confirmer(use)))
        except (Failure, OSError) as error:
            outcome = _as_outcome(error)
        except Exception as error:
            log.exception("%s failed", name)
            outcome = Outcome(f"{name} failed: {error!r}", error=True, origin="internal")
        finally:
            self.tool = ""
        if not started:
            self.record(use)
        stored = self._record_result(use, outcome)
        return structs.replace(outcome, text=stored.body.text)

    async def _run_within(self, seconds: float) -> Reply:
        try:
            async with self._runner.store.clock.limit(seconds) as deadline:
                self._deadline = deadline
                return await self._runner.runtimes[self._runtime].run(self)
        except TimeoutError:
            if self.waiting:
                raise Outage("model_unavailable", self.waiting) from None
            if not self.usages and not self.setup.model.local and self.setup.background:
                cause = f"The model's service sent nothing for {seconds:.0f} seconds."
                raise Outage("model_stalled", cause) from None
            cause = f"The turn was stopped at its limit of {seconds:.0f} seconds."
            raise Failure("time_limit", cause) from None
        finally:
            self._deadline = None

    def _find(self, name: str) -> Tool:
        tools = {tool.name: tool for tool in self.setup.tools}
        if name not in tools:
            raise unknown("unknown_tool", "tool", name, tools)
        return tools[name]

    async def _approve(self, tool: Tool, call: Call, use: ToolUse) -> Call:
        ask = await tool.asks(call)
        if ask is None or self._is_granted(ask):
            return call
        await self._ask_owner(ask, use, use.call_id)
        if await tool.asks(call) not in (ask, None):
            cause = "The target changed while the owner was deciding, so nothing was done."
            raise Refusal("not_approved", cause)
        return Call(call.arguments, approved=True)

    def _confirmer(self, use: ToolUse) -> Callable[[Ask], Awaitable[None]]:
        """How a running call asks. Each question is a new one, even in the same words."""
        numbers = itertools.count(1)

        async def confirm(ask: Ask) -> None:
            if not self._is_granted(ask):
                await self._ask_owner(ask, use, f"{use.call_id} {next(numbers)}")
                self.tool = use.name

        return confirm

    def _is_granted(self, ask: Ask) -> bool:
        return self._runner.approvals.is_granted(ask, self.setup.permissions)

    async def _ask_owner(self, ask: Ask, use: ToolUse, question: str) -> None:
        approvals = self._runner.approvals
        name = f"{self.history.live()[0].id} {question}"
        waiting = WaitingCall(use.call_id, use.name, use.arguments)
        request = approvals.request(self.setup.permissions, ask, name, waiting)
        if request not in self.history.live():
            self.history.add(request)
        self.tool = f"{use.name} (waiting for approval)"
        if await self._decision_on(request) != Decision.ALLOWED:
            raise Refusal("not_approved", approvals.why_not(request))

    async def _decision_on(self, request: Event[ApprovalRequested]) -> Decision:
        """The owner's time to think is not the turn's."""
        left = self._deadline.pause() if self._deadline else 0
        decision = await self._runner.approvals.wait(request)
        if self._deadline:
            self._deadline.reset(left)
        return decision

    def _record_result(self, use: ToolUse, outcome: Outcome) -> Event[ToolResult]:
        text, whole = self._clipped(outcome.text)
        images = tuple(attachments.store_image(self.files, image) for image in outcome.images)
        result = ToolResult(
            use.call_id, use.name, outcome.error, text, images, whole, outcome.facts
        )
        # What is read while tending memory must not come back as experience.
        if self._runner.store.kinds.of(self.session).tends_memory:
            return self.record(result, "internal")
        return self.record(result, outcome.origin)

    def _clipped(self, output: str) -> tuple[str, Attachment | None]:
        """What the model reads of a tool's output, and the file with all of it if that is more."""
        mask = self._door.mask()
        text = mask(output)  # Before clipping, which could cut a secret in two.
        if len(text) <= MAX_OUTPUT_CHARS:
            return text, None
        content = text.encode(errors="replace")[:MAX_KEPT_OUTPUT_BYTES]
        (whole,) = attachments.store(self.files, [("output.txt", content)])
        note = f"[Clipped from {len(text):,} characters. All of it is in {self.files / whole.file}]"
        return f"{text[:10_000]}\n[…]\n{text[-4000:]}\n{note}", whole

    def _emit(self, text: str) -> None:
        if text and not self.has_narrowed():
            self.waiting = ""
            self._streamed += text
            self._announce(Delta(text))

    def _announce(self, body: Delta | Retrying) -> None:
        now = self._runner.store.clock.now().isoformat(timespec="milliseconds")
        self._door.announce(Event(self.session, body, ts=now))


def _as_outcome(error: Failure | OSError) -> Outcome:
    if isinstance(error, Failure):
        return Outcome(str(error), error=True, origin="internal")
    cause = f"{error.strerror or error}: {error.filename or ''}".strip(": ")
    return Outcome(cause, error=True)
