"""What a turn and the runtime that answers it may ask of each other."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from duoduo.backends.history import History
from duoduo.events import B, Event, Input, Line, Reply
from duoduo.home import Home
from duoduo.refusal import Failure
from duoduo.store.keys import EFFORTS, Effort
from duoduo.store.settings import Settings
from duoduo.tool import Outcome, Permissions, Tool

# The codes that say nothing of the request: the model's service was away or broke off.
OUTAGES = ("endpoint_unreachable", "model_unavailable", "model_stalled", "model_cut_off")


class Outage(Failure):
    """The model gave nothing, and the same request may well succeed later."""

    def __init__(self, code: str, message: str, retry_after: float = 0) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after  # Seconds, if the server said.


class Account(StrEnum):
    KEY = "key"  # Billed by the token.
    SIGN_IN = "sign-in"  # A subscription.


class Model(Struct, frozen=True):
    name: str  # Empty when the runtime chooses for itself.
    capable: bool = True  # It can call tools and judge.
    max_effort: Effort = "max"
    local: bool = False  # What it is sent stays on the owner's machine or network.
    account: Account | None = None  # What a vendor's program pays with.

    def effort_for(self, wanted: Effort | None) -> Effort | None:
        """A level that the model does not have runs as `high`."""
        if wanted and EFFORTS.index(wanted) > EFFORTS.index(self.max_effort):
            return "high"
        return wanted


class Usage(Struct, frozen=True):
    """One model call. What the runtime did not report stays None."""

    model: str | None = None  # The model that served, which may not be the one requested.
    input: int | None = None  # Includes cached tokens.
    output: int | None = None
    cached: int | None = None
    cost: float | None = None
    window: int | None = None
    estimate: int | None = None  # Stands in for unreported tokens in the caps, and nowhere else.
    cache_writes: int | None = None  # Among the input, as the cached tokens are.
    subscription: bool = False

    @property
    def tokens(self) -> int:
        return (self.input or 0) + (self.output or 0) + (self.estimate or 0)


NO_REPLY = Reply("", in_reply_to=(), silent=True)  # A tool ended the turn.


class Setup(Struct, frozen=True):
    """Everything that is decided before a turn starts."""

    settings: Settings
    permissions: Permissions
    model: Model
    system: str
    tools: Sequence[Tool] = ()
    background: bool = False  # Nobody is waiting, and the background caps apply.
    board: Sequence[Line] = ()  # As it stood when the system prompt was made.
    memory_seq: int = 0  # The last change to memory at that time.


class TurnInProgress(Protocol):
    """What a runtime may ask of the turn that it is answering."""

    setup: Setup
    history: History  # It ends with the live request, and grows with each recorded event.
    home: Home
    files: Path  # Where the history's attachments are.
    retries: int  # How often to try a busy server again before giving up with an `Outage`.

    def step(self, counts: bool = True) -> None:
        """Call before each model call. Raises at a spending cap or at the step limit."""

    def join(self) -> Event[Input] | None:
        """Take in the follow-ups that have arrived, as one more input. The reply covers them."""

    def delta(self, text: str) -> None:
        """Stream part of the reply."""

    def masked(self, text: str) -> str:
        """The text without the owner's secrets."""

    def record(self, body: B) -> Event[B]: ...

    def record_usage(self, usage: Usage) -> None: ...

    def notice(self, text: str, once: str = "") -> None:
        """Tell the conversation. A repeat of the name `once` is dropped."""

    def tell_owner(self, text: str) -> None:
        """Tell the owner: in this conversation, if it is theirs alone."""

    def retrying(self, failure: Failure, when: str) -> None:
        """Show why nothing is happening. Whatever the failed call streamed is void."""

    async def call(self, call_id: str, name: str, arguments: str) -> Outcome:
        """Run one of our tools: checked, approved, recorded, masked and clipped."""


class Backend(Protocol):
    async def describe(self, settings: Settings) -> Model:
        """The model that these settings select. This starts nothing."""

    async def prepare(self, settings: Settings) -> Model:
        """The same, just before a turn. A local model's first use tries whether it is capable."""

    async def choices(self, settings: Settings) -> list[str]:
        """The models that could be selected in its place."""

    async def window(self, settings: Settings) -> int | None:
        """That model's context window, if it can be known without a model call."""

    async def run(self, turn: TurnInProgress) -> Reply:
        """Answer the turn. The caller fills in which messages the reply is to."""

    async def compact(self, turn: TurnInProgress) -> str:
        """Shorten the history and say what was done."""

    async def close(self) -> None: ...
