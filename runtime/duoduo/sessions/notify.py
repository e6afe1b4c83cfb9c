"""Reaching a session from outside it, and knowing who reads which."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from duoduo.home import kind_of
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import assistants
from duoduo.store import events
from duoduo.store.door import Message
from duoduo.store.events import EVERYONE, Event
from duoduo.store.roster import Session
from duoduo.store.store import Store
from duoduo.tool import Ask, Call, Outcome, Reach, Tool, schema

MAX_HOPS = 4  # Sessions that answer each other's notifications must not do so for ever.
NO_CONVERSATION = "stdio:main"


class Notifier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._subscribers: Counter[str] = Counter()  # By session key, or by kind for a channel's process.
        self.assistants = assistants.Assistants(store, lambda: owners_conversation(store))

    @contextmanager
    def subscribed(self, name: str, *, is_session: bool) -> Iterator[None]:
        self._subscribers[name] += 1
        try:
            yield
        finally:
            self._subscribers -= Counter([name])
            if is_session:
                self.mark_read(name)

    def subscribers(self, session: str) -> int:
        return self._subscribers[session] + (self._subscribers[kind_of(session)] if ":" in session else 0)

    def mark_read(self, session: str) -> None:
        if self._store.roster.get(session):
            with suppress(OSError):  # To the minute, so that a busy conversation does not rewrite its state each turn.
                self._store.roster.update(session, last_read=self._store.clock.now().isoformat(timespec="minutes"))

    def send(
        self, target: str, text: str, sender: str | None, *, force: bool = False, untrusted: bool = False
    ) -> Event:
        """Wake a session, or mail an assistant. `sender` is the session that writes, or None for the owner."""
        session = self._resolve(target)
        if kind_of(session.key) == assistants.KIND:
            return self.assistants.post(session.key, text, sender or "owner")
        if not force and kind_of(session.key) != "job" and self._abandoned(session):
            read = [each.alias or each.key for each in self._store.roster.all() if not self._abandoned(each)]
            raise Refusal(
                "no_reader",
                f"Nobody has read {session.key} since {session.last_read or 'it began'}. "
                f"Sessions with a reader: {', '.join(read) or 'none'}. Use --force to send anyway.",
            )
        waking = self._store.boxes.inbox(sender) if sender else []
        if (hops := 1 + max((message.payload.get("hops", 0) for message in waking), default=0)) > MAX_HOPS:
            raise Refusal("notify_loop", f"This notification has already been passed on {MAX_HOPS} times.")
        source = f"session:{sender}" if sender else "cli"
        # Words that began with a guest keep the guest's reach, wherever they are passed on to.
        extra = {"hops": hops, "untrusted": untrusted}
        return self._store.door.admit(Message(session.key, text, "internal", source, extra=extra))

    def needs_approval(self, reach: Reach, target: str) -> bool:
        """A guest's turn may not write to other sessions unasked, and nothing goes to a group or outside unasked."""
        if not reach.connected:
            return target != reach.session
        session = self._resolve(target) if target else None
        outward = session and (session.shared or kind_of(session.key) == assistants.KIND)
        return bool(session and outward and session.key != reach.session)

    def deliver(self, data: dict[str, Any]) -> str:
        """Send what `describe` recorded."""
        if not data["target"]:
            tell_owner(self._store, f"From {data['sender']}: {data['text']}")
            return "The owner has been told."
        sent = self.send(data["target"], data["text"], data["sender"], force=data["force"], untrusted=data["untrusted"])
        return f"Sent to {sent.session_key}."

    def describe(self, reach: Reach, target: str, text: str, force: bool = False) -> dict[str, Any]:
        return {
            "target": target,
            "text": text,
            "sender": reach.session,
            "force": force,
            "untrusted": not reach.connected,
        }

    def tools(self, reach: Reach) -> list[Tool]:
        async def ask(call: Call) -> Ask | None:
            target = call.get("session", "")
            summary = f"Notify {target or 'the owner'} from {reach.session}:\n{call['text']}"
            return Ask(summary, "", ("Notify",)) if self.needs_approval(reach, target) else None

        async def notify(call: Call) -> Outcome:
            return Outcome(self.deliver(self.describe(reach, call.get("session", ""), call["text"])), origin="internal")

        async def skip(call: Call) -> Outcome:
            return Outcome("The turn ends with no reply.", origin="internal", ends_turn=True)

        description = "Wake another session by key or alias, or with no `session` alert the owner. Not for replies."
        with suppress(Failure):  # Tether reports a damaged list; it must not stop a conversation.
            mailboxes = [each.mailbox for each in self.assistants.all() if each.reads_mail]
            if mailboxes and EVERYONE in reach.audiences:
                description += f" To mail or answer another assistant, give its address: {', '.join(mailboxes)}."
        return [
            Tool("Notify", description, schema({"text": "string"}, {"session": "string"}), notify, ask),
            Tool("Skip", "End the turn silently, when a message needs no reply.", schema({}), skip),
        ]

    def _resolve(self, target: str) -> Session:
        if kind_of(target) == assistants.KIND:
            return self._store.roster.open(self.assistants.named(target).mailbox)
        return self._store.roster.resolve(target)

    def _abandoned(self, session: Session) -> bool:
        hours = self._store.environment.number("ALADUO_NOTIFY_UNCONSUMED_HOURS", -1)
        if hours < 0 or self.subscribers(session.key):
            return False
        since = self._store.clock.now() - timedelta(hours=hours)
        return not session.last_read or datetime.fromisoformat(session.last_read) < since


def tell_owner(store: Store, text: str, once: str = "") -> Event:
    return store.door.notice(owners_conversation(store), text, once=once)


def owners_conversation(store: Store) -> str:
    """The private conversation in which the owner last wrote."""
    latest, key = 0, NO_CONVERSATION
    for session in store.roster.all():
        with suppress(Failure):
            last = next(store.boxes.backwards(session.key, events.MESSAGE), None)
            if (
                last
                and last.origin == "owner"
                and not session.shared
                and kind_of(session.key) != "job"
                and last.seq > latest
            ):
                latest, key = last.seq, session.key
    return key
