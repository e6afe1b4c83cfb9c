"""Learning by code alone. Explicit statements take this path whatever the model; the rest, when it is not capable."""

from contextlib import suppress

from duoduo.memory import gate, lints, statements
from duoduo.memory.book import Book
from duoduo.memory.gate import Proposal
from duoduo.memory.gradients import Basis, Gradient
from duoduo.memory.memory import Memory
from duoduo.memory.weave import Weave
from duoduo.refusal import Failure, Refusal
from duoduo.store import events
from duoduo.store.events import OWNER, Event

MAX_STATEMENTS = 20


def remember(memory: Memory, message: Event) -> None:
    """Save what the owner asked to keep, now, and tell the conversation."""
    said = _explicit(message)
    once = f"remember {message.id}"
    if not said or memory.store.door.noticed(once):
        return
    report = []
    with memory.run("remember") as weave:
        for text in said:
            try:
                for audience in dict.fromkeys([OWNER, message.audience]):
                    gradient = _admit(memory.book, message, audience, text, "explicit")
                    before = {line.id: line.text for line in memory.book.lines(audience)}
                    line = None if gradient.id in memory.book.ledger.woven else weave.keep(gradient)
                old = before.get(line.id, line.text) if line else gradient.text
                report.append(f"Saved to memory: {gradient.text}" + (f" (replaces: {old})" * (old != gradient.text)))
            except Failure as failure:
                report.append(f"Not saved: {text[:60]} ({failure.message})")
    memory.store.door.notice(message.session_key, "\n".join(report), once=once, silent="command" in message.payload)


def distil(book: Book, event: Event, audience: str, *, alone: bool) -> list[Gradient]:
    """`alone` means that no model will read this event."""
    found: list[tuple[str, Basis]] = [(text, "explicit") for text in _explicit(event)]
    if event.type == events.EXPERIENCE and event.origin == "assistant" and (alone or event.source == "import"):
        found.append((event.text[: statements.MAX_STATEMENT], "explicit"))
    elif alone and event.type == events.MESSAGE and event.origin == "owner":
        asked = " ".join(text for text, _ in found)
        found += [(text, "candidate") for text in statements.candidates(event.text) if not asked or asked not in text]
    gradients = []
    for text, basis in found[:MAX_STATEMENTS]:
        with suppress(Refusal):  # Withdrawn evidence, or too long for a line: there is nothing to learn.
            gradients.append(_admit(book, event, audience, text, basis))
    return gradients


def weave_plain(weave: Weave, gradient: Gradient, *, alone: bool) -> bool:
    """Weave a gradient that needs no judgement. Returns whether it is dealt with."""
    if gradient.id in weave.book.ledger.woven:
        return True
    if gradient.basis == "proposed" and not (alone and gradient.direction == "new" and not gradient.about):
        return False
    with suppress(Refusal):
        if gradient.basis != "candidate":
            weave.keep(gradient)
        elif earlier := lints.repetition(gradient, lints.waiting_candidates(weave.book, gradient.audience)):
            weave.keep(gradient, earlier)
    return True


def _explicit(event: Event) -> list[str]:
    spoken = event.type == events.MESSAGE and event.payload.get("command", "remember") == "remember"
    return statements.explicit(event.text)[:MAX_STATEMENTS] if spoken and event.origin == "owner" else []


def _admit(book: Book, event: Event, audience: str, text: str, basis: Basis) -> Gradient:
    return gate.admit(book, Proposal(audience, "new", text, [(event.id, text)], basis=basis))
