"""Asking the last question again, as it was or in new words."""

from collections.abc import Iterator

from duoduo.events import Event, Message, is_a
from duoduo.refusal import Refusal
from duoduo.sessions.scrollback import QUIET
from duoduo.store.door import Incoming
from duoduo.store.store import Store


def last_exchange_again(store: Store, message: Event, text: str | None) -> list[Incoming]:
    """The messages to send: an /undo, and then all that the undone reply had answered."""
    key = message.session_key
    if store.mailboxes.count(key, "inbox"):
        raise Refusal("session_busy", "Wait for the reply, or stop it first.")
    _, seqs = store.timeline.last_exchanges(key, 1)
    asked = [event for event in store.mailboxes.load(key, seqs) if is_a(event, Message)]
    if message not in asked or any(event.origin != "owner" for event in asked):
        raise Refusal("not_last", "Only your own last message can be edited or tried again.")
    undo = Message("/undo", meta={QUIET: True})
    sending = [Incoming(key, undo, "owner", message.source, [f"undo {message.id}"])]
    for event in asked:
        wording = text if text is not None and event == message else event.text
        sending.append(_again(store, event, wording))
    return sending


def _again(store: Store, event: Event[Message], text: str) -> Incoming:
    files = list(_files_of(store, event))
    if not text.strip() and not files:
        raise Refusal("empty_message", "The message is empty.")
    body = Message(text, quoted=event.body.quoted)
    return Incoming(event.session_key, body, "owner", event.source, [f"again {event.id}"], files)


def _files_of(store: Store, event: Event[Message]) -> Iterator[tuple[str, bytes]]:
    folder = store.door.files(event.session_key)
    for attachment in event.body.attachments:
        yield attachment.name, (folder / attachment.file).read_bytes()
