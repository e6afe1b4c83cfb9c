"""The door. Every input is stamped here and is on the disk before anyone acknowledges it or acts on it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.refusal import Failure, Refusal
from duoduo.store import attachments, events
from duoduo.store.events import Event, Origin
from duoduo.store.journal import Journal
from duoduo.store.mailboxes import Mailboxes, dedup_key
from duoduo.store.roster import Roster
from duoduo.store.secrets import Mask

log = logging.getLogger(__name__)
MAX_MESSAGE_BYTES = 1_000_000
Listener = Callable[[Event], None]


@dataclass(frozen=True)
class Message:
    session: str
    text: str
    origin: Origin
    source: str  # The way in, such as `stdio` or `session:stdio:notes`.
    ids: Sequence[str] = ()  # The sender's names for this message. Any repeat returns the first event.
    sender: str = ""
    quoted: str = ""  # Forwarded or quoted words, which are never the sender's own.
    files: Sequence[tuple[str, bytes]] = ()
    shared: bool = False  # Others can read the conversation.
    passive: bool = False  # For the record only; it asks for no reply.
    type: str = events.MESSAGE
    extra: dict[str, Any] = field(default_factory=dict)


class Door:
    def __init__(
        self, home: Home, environment: Environment, journal: Journal, boxes: Mailboxes, roster: Roster
    ) -> None:
        self._home = home
        self._environment = environment
        self._journal = journal
        self._boxes = boxes
        self._roster = roster
        self.listeners: list[Listener] = []

    def admit(self, message: Message) -> Event:
        if len((message.text + message.quoted).encode(errors="replace")) > MAX_MESSAGE_BYTES:
            raise Refusal("message_too_large", "A message may hold up to 1 MB of text. Attach longer text as a file.")
        if not (message.text.strip() or message.quoted.strip() or message.files):
            raise Refusal("empty_message", "The message is empty.")
        keys = [dedup_key(message.session, name) for name in message.ids]
        try:
            self._journal.catch_up()
            if first := next(filter(None, map(self._boxes.first_with, keys)), None):
                return first
            self._roster.open(message.session)
            if message.shared or message.origin == "guest":
                self._roster.update(message.session, shared=True)
            stored = attachments.store(self.files(message.session), message.files, self.mask())
        except OSError as error:
            raise _not_stored(error) from None
        details = {"sender": message.sender, "quoted": message.quoted, "attachments": stored, "keys": keys}
        details |= {"passive": message.passive, **message.extra}  # type: ignore[dict-item]
        # What is in memory must equal what is stored, and half a surrogate pair cannot be stored.
        payload = {"text": message.text.encode(errors="replace").decode()} | {
            name: value for name, value in details.items() if value
        }
        return self.record(message.session, message.type, payload, origin=message.origin, source=message.source)

    def record(
        self, session: str, type: str, payload: dict[str, Any], *, origin: Origin = "internal", source: str = "daemon"
    ) -> Event:
        return self.record_all([Event(0, "", "", type, origin, source, session, payload)])[0]

    def record_all(self, drafts: Sequence[Event]) -> list[Event]:
        """Store several events under one fsync."""
        mask = self.mask()
        try:
            self._journal.catch_up()
            stamped = [self._stamp(draft, mask) for draft in drafts]
        except OSError as error:
            raise _not_stored(error) from None
        stored = self._journal.spine.append(stamped)
        try:
            self._journal.apply(stored)
        except OSError:
            log.exception("The event is stored, but its mailbox is behind until there is room on the disk")
        for event, _ in stored:
            self.announce(event)
        return [event for event, _ in stored]

    def notice(self, session: str, text: str, *, once: str = "", **details: Any) -> Event:
        """Tell a conversation something outside a turn. With `once`, a repeat under that name tells nobody."""
        if once and (first := self.noticed(once)):
            return first
        details |= {"keys": [dedup_key("notice", once)] if once else []}
        return self.record(session, events.NOTICE, {"text": text} | {k: v for k, v in details.items() if v})

    def noticed(self, once: str) -> Event | None:
        return self._boxes.first_with(dedup_key("notice", once))

    def announce(self, event: Event) -> None:
        for listener in list(self.listeners):
            try:
                listener(event)
            except Exception:  # The event is committed; one listener's fault must not undo that for the sender.
                log.exception("A listener failed on %s", event.id)

    def mask(self) -> Mask:
        return Mask(self._environment)

    def files(self, session: str) -> Path:
        """Where a session's attachments and long tool output are kept."""
        return self._home.var / "files" / self._home.session(session).name

    def _stamp(self, draft: Event, mask: Mask) -> Event:
        session = self._roster.wake(draft.session_key)
        payload = mask(draft.payload) | ({"shared": True} if session and session.shared else {})
        return Event(0, "", draft.ts, draft.type, draft.origin, draft.source, draft.session_key, payload)


def _not_stored(error: OSError) -> Failure:
    return Failure("storage_failed", f"Nothing was stored: {error.strerror}. Free some disk space and retry.")
