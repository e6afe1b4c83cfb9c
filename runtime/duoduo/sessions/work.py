"""What a session is doing now, and the answers that it can end with."""

import asyncio
from dataclasses import dataclass, field

from msgspec import structs

from duoduo.backends.backend import Usage
from duoduo.events import (
    Answer,
    Event,
    Failed,
    Message,
    Reply,
)
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import outages, spending
from duoduo.sessions.outages import OutageWait
from duoduo.sessions.turn import Turn
from duoduo.store.session_registry import Access

_CUT = "\n\n[Cut off here. "


@dataclass
class Work:
    """What a session is doing now."""

    messages: list[Event[Message]]  # Everything that the answer will cover.
    started: float
    task: asyncio.Task[Answer] = field(init=False)
    turn: Turn | None = None
    access: Access = Access.OWN  # What its reader could know when the turn began.
    outage: OutageWait | None = None
    earlier_usages: list[Usage] = field(default_factory=list)  # Of tries that an outage ended.
    answered: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def reader(self) -> str:
        """The conversation that the answer is for. A job's is not its own."""
        first = self.messages[0]
        return first.body.to or first.session_key


def cancelled(work: Work) -> Failed:
    if work.turn and work.turn.waiting:
        outages.withdraw(work.turn, work.messages)
    return failed(Failure("cancelled", "The user cancelled this turn."))


def with_usage(answer: Answer, usages: list[Usage]) -> Answer:
    usage = spending.summed(usages)
    return structs.replace(answer, usage=usage, footer=spending.footer(usage)) if usage else answer


def with_streamed(answer: Answer, turn: Turn) -> Answer:
    """A reply that was stopped or broke off is kept as far as it came."""
    streamed = turn.streamed().strip()
    if isinstance(answer, Reply) or not streamed or answer.code == "bad_model_output":
        return answer
    return structs.replace(answer, text=f"{streamed}{_CUT}{answer.text}]", cut=True)


def streamed_and_cause(failure: Failed) -> tuple[str, str]:
    if not failure.cut:
        return "", failure.text
    streamed, _, cause = failure.text.rpartition(_CUT)
    return streamed, cause.removesuffix("]")


def failed(failure: Failure) -> Failed:
    refused = isinstance(failure, Refusal)
    return Failed(failure.message, failure.code, in_reply_to=(), refused=refused)
