"""The door. Every input is stamped here, and is on the disk before anyone acts on it."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct, structs

from duoduo.environment import Environment
from duoduo.events import Attachment, B, Event, Experience, Message, Notice, Origin
from duoduo.home import Home
from duoduo.refusal import Failure, Refusal
from duoduo.store import attachments
from duoduo.store.mailboxes import Mailboxes, dedup_key
from duoduo.store.projections import Projections
from duoduo.store.secrets import Mask
from duoduo.store.session_registry import SessionRegistry

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 1_000_000
Listener = Callable[[Event], None]


class Incoming(Struct, frozen=True):
    """A message that is not stored yet."""

    session: str
    body: Message | Experience
    origin: Origin
    source: str
    ids: Sequence[str] = ()  # The sender's names for it. Any repeat returns the first event.
    files: Sequence[tuple[str, bytes]] = ()


class Door:
    def __init__(
        self,
        home: Home,
        environment: Environment,
        projections: Projections,
        mailboxes: Mailboxes,
        sessions: SessionRegistry,
    ) -> None:
        self._home = home
        self._environment = environment
        self._projections = projections
        self._mailboxes = mailboxes
        self._sessions = sessions
        self.listeners: list[Listener] = []

    def admit(self, incoming: Incoming) -> Event:
        """Store a message from outside. A repeat returns the event that was stored first."""
        _check_size(incoming)
        if incoming.files:
            attachments.refuse_secrets(incoming.files, self.mask())
        keys = tuple(dedup_key(incoming.session, name) for name in incoming.ids)
        try:
            self._projections.catch_up()
            for key in keys:
                first = self._mailboxes.first_with(key)
                if first:
                    return first
            self._sessions.open(incoming.session)
            if incoming.body.shared or incoming.origin == "guest":
                self._sessions.share(incoming.session)
            stored = attachments.store(self.files(incoming.session), incoming.files)
        except OSError as error:
            raise _not_stored(error) from None
        # What is in memory must equal what is stored, and half a surrogate pair cannot be stored.
        text = incoming.body.text.encode(errors="replace").decode()
        body = structs.replace(incoming.body, text=text, keys=keys)
        if stored:
            body = structs.replace(body, attachments=stored)
        return self.record(incoming.session, body, origin=incoming.origin, source=incoming.source)

    def record(
        self, session: str, body: B, *, origin: Origin = "internal", source: str = "daemon"
    ) -> Event[B]:
        (event,) = self.record_all([Event(session, body, origin, source)])
        return event

    def record_all(self, drafts: Sequence[Event[B]]) -> list[Event[B]]:
        """Store several events under one fsync."""
        mask = self.mask()
        try:
            self._projections.catch_up()
            stamped = [self._stamp(draft, mask) for draft in drafts]
        except OSError as error:
            raise _not_stored(error) from None
        stored = self._projections.spine.append(stamped)
        try:
            self._projections.apply(stored)
        except OSError:
            log.exception("The event is stored, but its mailbox is behind until the disk has room")
        for event, _ in stored:
            self.announce(event)
        return [event for event, _ in stored]

    def notice(
        self,
        session: str,
        notice: Notice | str,
        *,
        once: str = "",
        attach: Sequence[tuple[str, Path]] = (),
    ) -> Event:
        """Tell a conversation something outside a turn. A repeat of the name `once` is dropped."""
        if isinstance(notice, str):
            notice = Notice(notice)
        keys = (dedup_key("notice", once),) if once else ()
        first = self._mailboxes.first_with(keys[0]) if keys else None
        if first:
            return first
        copies: tuple[Attachment, ...] = ()
        for name, path in attach:
            copies += attachments.store(self.files(session), [(name, path.read_bytes())])
        return self.record(session, structs.replace(notice, keys=keys, attachments=copies))

    def announce(self, event: Event) -> None:
        for listener in list(self.listeners):
            try:
                listener(event)
            except Exception:  # The event is committed, so the sender must not see an error.
                log.exception("A listener failed on %s", event.id)

    def mask(self) -> Mask:
        return Mask(self._environment)

    def files(self, session: str) -> Path:
        """Where a session's attachments and long tool output are kept."""
        return self._home.files(session)

    def _stamp(self, draft: Event[B], mask: Mask) -> Event[B]:
        payload = mask(draft.body.to_json())
        session = self._sessions.wake(draft.session_key)
        if session and session.shared:
            payload["shared"] = True
        return structs.replace(draft, body=draft.body.from_json(payload))


def _check_size(incoming: Incoming) -> None:
    words = incoming.body.text
    if isinstance(incoming.body, Message):
        words += incoming.body.quoted
    if len(words.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        raise Refusal(
            "message_too_large",
            "A message may hold up to 1 MB of text. Attach longer text as a file.",
        )
    if not words.strip() and not incoming.files:
        raise Refusal("empty_message", "The message is empty.")


def _not_stored(error: OSError) -> Failure:
    return Failure(
        "storage_failed", f"Nothing was stored: {error.strerror}. Free some disk space and retry."
    )
