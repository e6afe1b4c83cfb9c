"""Mail to and from connected assistants. A mailbox is an outbox in which no turn runs."""

import asyncio

from msgspec import structs

from duoduo.assistants import MAILBOX
from duoduo.assistants.connections import Connections
from duoduo.events import (
    Delivered,
    Event,
    Failed,
    Json,
    MailboxClosed,
    Message,
    Notice,
    Origin,
    is_a,
)
from duoduo.refusal import Failure, Refusal
from duoduo.session_kinds import JOB
from duoduo.sessions.owner import owners_conversation
from duoduo.store.mailboxes import dedup_key
from duoduo.store.store import Store

MAX_TEXT_CHARS = 100_000
MAX_UNREAD = 500


class Mail:
    def __init__(self, store: Store, connections: Connections) -> None:
        self._store = store
        self._connections = connections
        # By assistant: the event at which it last got mail, and at which its mailbox last closed.
        self._mailed: dict[str, int] = {}
        self._closed: dict[str, int] = {}
        self._latest = 0
        self._changed = asyncio.Event()
        store.door.listeners.append(self._on_event)

    def mailbox(self, name: str) -> str:
        return self._connections.named(name).mailbox

    def addresses(self) -> list[str]:
        try:
            return [each.mailbox for each in self._connections.all() if each.reads_mail]
        except Failure:  # Status names a damaged list. It must not stop a conversation.
            return []

    def post(
        self, name: str, text: str, sender: str, origin: Origin = "internal", once: str = ""
    ) -> Event:
        """Leave mail for an assistant. `sender` is a session's key, a mailbox, or `owner`."""
        reader = self._connections.named(name)
        mailbox = reader.mailbox
        if not reader.reads_mail:
            raise Refusal(
                "no_reader",
                f"{mailbox} was connected without mail. The owner can connect it again.",
            )
        keys = (dedup_key(mailbox, once),) if once else ()
        first = self._store.mailboxes.first_with(keys[0]) if keys else None
        if first:
            return first
        if len(self.unread(mailbox)) >= MAX_UNREAD:
            raise Refusal(
                "mailbox_full",
                f"{mailbox} has {MAX_UNREAD} unread mails. Send this once it has read them.",
            )
        mail = Notice(checked_text(text), mail=sender, keys=keys)
        return self._store.door.record(mailbox, mail, origin=origin, source=MAILBOX.name)

    def unread(self, mailbox: str) -> list[Event[Notice]]:
        retracted = self._store.mailboxes.retracted()
        return [
            event
            for event in self._store.mailboxes.outbox(mailbox)
            if is_a(event, Notice) and sender_of(event.body) and event.seq not in retracted
        ]

    def close(self, mailbox: str) -> None:
        """End the streams that listen to a mailbox."""
        self._store.door.record(mailbox, MailboxClosed())

    async def changes(self, after: int | None) -> Json:
        """Wait until mailboxes get mail or close, and give their names."""
        if after is None:
            return {"next": self._latest, "mail": [], "closed": []}
        while self._latest <= after:
            self._changed.clear()
            await self._changed.wait()
        return {
            "next": self._latest,
            "mail": [name for name, seq in self._mailed.items() if seq > after],
            "closed": [name for name, seq in self._closed.items() if seq > after],
        }

    def return_unread(self) -> None:
        """Return what waits for ended connections, also where a crash cut that short."""
        live = {each.mailbox for each in self._connections.all()}
        for session in self._store.sessions.all():
            if MAILBOX.holds(session.key) and session.key not in live:
                self._empty(session.key)

    async def return_failed(self) -> None:
        """A crash may have come between a turn's failure and the return of its mail."""
        keys = [session.key for session in self._store.sessions.all()]
        latest = self._store.mailboxes.latest
        for failure in await asyncio.to_thread(lambda: [latest(key, Failed) for key in keys]):
            if failure:
                self._return_unanswered(failure.body)

    def _empty(self, mailbox: str) -> None:
        left = tuple(event.seq for event in self._store.mailboxes.outbox(mailbox))
        for mail in self.unread(mailbox):
            if not mail.body.returned:
                self._return(mail, sender_of(mail.body), "that connection has ended")
        if left:
            self._store.door.record(mailbox, Delivered(left))

    def _on_event(self, event: Event) -> None:
        if isinstance(event.body, Failed):
            # Later, so that other listeners see events in their order.
            asyncio.get_running_loop().call_soon(self._return_unanswered, event.body)
        if not MAILBOX.holds(event.session_key):
            return
        name = event.session_key.partition(":")[2]
        if isinstance(event.body, MailboxClosed):
            self._closed[name] = event.seq
        elif isinstance(event.body, Notice) and sender_of(event.body):
            self._mailed[name] = event.seq
        else:
            return
        self._latest = event.seq
        self._changed.set()

    def _return_unanswered(self, failure: Failed) -> None:
        for message in map(self._store.spine.find, failure.in_reply_to):
            if not is_a(message, Message) or not message.body.sender:
                continue
            if message.origin == "assistant" and message.source == MAILBOX.name:
                cause = f"its turn ended with {failure.code}"
                self._return(message, MAILBOX.key(message.body.sender), cause)

    def _return(self, mail: Event, sender: str, cause: str) -> None:
        key = dedup_key("returned", mail.id)
        if self._store.mailboxes.first_with(key):
            return
        text = f"Mail {mail.id} to {mail.session_key} came back, because {cause}."
        notice = Notice(f"{text} It began: {mail.text[:200]}", returned=mail.id, keys=(key,))
        if MAILBOX.holds(sender):
            if self._was_connected(sender, mail.ts):
                notice = structs.replace(notice, mail="duoduo")
                self._store.door.record(sender, notice, source=MAILBOX.name)
        elif sender != "owner" and self._store.kinds.of(sender).has_reader:
            self._store.door.record(sender, notice)
        else:
            self._store.door.record(owners_conversation(self._store), notice)

    def _was_connected(self, mailbox: str, at: str) -> bool:
        """Whether the assistant that has this mailbox now is not just a later namesake."""
        return any(each.mailbox == mailbox and each.since <= at for each in self._connections.all())


def sender_of(notice: Notice) -> str:
    """Who mailed this, if it is mail. A routine's result is; its questions and failures are not."""
    if notice.job:
        return JOB.key(notice.job)
    return notice.mail


def checked_text(text: str) -> str:
    if not text.strip():
        raise Refusal("empty_message", "The text is empty.")
    if len(text) > MAX_TEXT_CHARS:
        raise Refusal(
            "message_too_large", f"The text may hold up to {MAX_TEXT_CHARS:,} characters."
        )
    return text.encode(errors="replace").decode()
