"""What chat platforms share: who is let in, approval buttons, voice notes and lost files."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

from duoduo.channel import Host
from duoduo.documents import sound
from duoduo.events import ApprovalRequested, Attachment, Event, Failed, Notice, Reply
from duoduo.refusal import Refusal
from duoduo_base import addresses
from duoduo_base.backoff import Backoff
from duoduo_channels.link import File, Link

log = logging.getLogger(__name__)
T = TypeVar("T")
CHOICES = {"allow": "Allow", "always": "Always allow", "deny": "Deny"}
VOICE_NOTE = "voice note.ogg"
FETCH_TRIES = 6  # Over about ten seconds.


@asynccontextmanager
async def answered(link: Link, session: str, name: str) -> AsyncIterator[None]:
    """A message that can never be taken gets a short answer, so that it holds up no other."""
    try:
        yield
    except Refusal as refusal:
        await link.notice(session, refusal.message, once=name)
    except ValueError:
        log.exception("A message in %s has a shape that is not understood", session)
        text = "I could not read that message. Please send it another way."
        await link.notice(session, text, once=name)


def listed(host: Host, variable: str) -> set[str]:
    """The ids in a variable. An empty one admits nobody."""
    return set(re.findall(r"[\w-]+", host.environment.get(variable)))


def address(variable: str, url: str) -> str:
    """An address that a credential may be sent to."""
    try:
        return addresses.protected(url)
    except addresses.UnsafeAddress as error:
        raise Refusal("bad_environment", f"{variable} {error}.") from None


class Question(NamedTuple):
    approval: str
    text: str  # To be shown exactly, not as Markdown.
    choices: dict[str, str]
    attachments: tuple[Attachment, ...] = ()


class Statement(NamedTuple):
    """Anything else that the outbox holds."""

    markdown: str
    footer: str
    attachments: tuple[Attachment, ...] = ()


def to_show(event: Event) -> Question | Statement:
    body = event.body
    match body:
        case ApprovalRequested():
            ways = f"Answer with a button, /allow {event.id} or /deny {event.id}."
            text = f"May I do this?\n\n{body.text}\n\n{ways}"
            return Question(event.id, text, _choices(body.rule), body.attachments)
        case Notice() if body.approval:
            return Question(body.approval, body.text, _choices(body.rule), body.attachments)
        case Reply() | Notice():
            return Statement(body.text, body.footer, body.attachments)
        case Failed():
            return Statement(body.text, body.footer)
    raise ValueError(f"the outbox holds no {event.type}")


def _choices(rule: str) -> dict[str, str]:
    choices = dict(CHOICES)
    if not rule:
        del choices["always"]
    return choices


def decision(choice: str, approval: str) -> str:
    """A click as the command that the owner could have typed."""
    return f"/allow {approval} always" if choice == "always" else f"/{choice} {approval}"


async def spoken_words(link: Link, note: File) -> str:
    _, content = note
    return await sound.transcribe(content, "that voice note", link.host.home)


async def show_heard(link: Link, session: str, words: str, name: str) -> None:
    """So that the sender can tell a wrong answer from a misheard question."""
    await link.notice(session, sound.heard(words), once=f"{name} heard")


def unsupported(what: str) -> str:
    return f"I cannot read this kind of message ({what}). Send text, voice, an image or a file."


def too_large(name: str, megabytes: int) -> Refusal:
    text = f"{name} is too large: I can take up to {megabytes} MB here."
    return Refusal("attachment_too_large", text)


def not_received(cause: str) -> str:
    """For the model, which would otherwise answer as if it had the whole message."""
    return f"[Part of this message did not arrive. {cause}]"


async def patiently(
    fetch: Callable[[], Awaitable[T]], name: str, passing: tuple[type[Exception], ...]
) -> T:
    """Fetch a part of a message, and try again after the faults in `passing`.

    One that keeps failing is refused, so that it cannot hold up the next message.
    """
    backoff = Backoff(0.35, 8)
    for _ in range(FETCH_TRIES):
        await asyncio.sleep(backoff.after(backoff.failures))
        try:
            return await fetch()
        except passing:
            backoff.failed()
    raise Refusal("download_failed", f"I could not fetch {name}. Please send it again.")
