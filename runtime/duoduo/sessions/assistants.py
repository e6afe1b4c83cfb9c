"""The outside assistants that the owner has connected, and their mail. A mailbox is an outbox in which no turn runs."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from duoduo.channel import MAIL_SCOPES
from duoduo.home import kind_of
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.store import events, files
from duoduo.store.events import Event, Origin
from duoduo.store.mailboxes import dedup_key
from duoduo.store.store import Store

KIND = "tether"
CLOSED = "mailbox.closed"
MAX_TEXT_CHARS = 100_000
MAX_UNREAD = 500


@dataclass(frozen=True)
class Connection:
    name: str
    digest: str  # Of its token, which is stored nowhere.
    scopes: list[str]
    client: str
    label: str  # What the client calls itself.
    address: str  # The public address at which it was approved.
    since: str

    @property
    def mailbox(self) -> str:
        return f"{KIND}:{self.name}"

    @property
    def reads_mail(self) -> bool:
        return set(MAIL_SCOPES) <= set(self.scopes)


class Assistants:
    def __init__(self, store: Store, owners_conversation: Callable[[], str]) -> None:
        self._store = store
        self._owners_conversation = owners_conversation
        self._path = store.home.var / "channels" / KIND / "tokens.json"
        self._marks: dict[str, dict[str, int]] = {"mail": {}, "closed": {}}  # When each last happened, by name.
        self._latest = 0
        self._changed = asyncio.Event()
        store.door.listeners.append(self._on_event)

    def all(self) -> list[Connection]:
        try:
            state = files.read_state(self._path)
            return [Connection(**each) for each in state["connections"]] if self._path.exists() else []
        except (OSError, KeyError, TypeError) as error:
            raise Failure("damaged_state", f"{self._path} cannot be read ({error}). Repair or delete it.") from None

    def named(self, name: str) -> Connection:
        known = {each.name: each for each in self.all()}
        if (wanted := name.strip().lower().removeprefix(f"{KIND}:")) not in known:
            raise unknown("unknown_assistant", "connected assistant", wanted, known)
        return known[wanted]

    def check_free(self, name: str, client: str) -> None:
        """A client may take its own name again, which replaces its token."""
        if any(each.name == name and each.client != client for each in self.all()):
            raise Refusal("name_taken", f"Another connection is called {name}. Choose another name, or revoke it.")

    def connect(self, new: Connection) -> None:
        self.check_free(new.name, new.client)
        self.settle()  # Mail for an earlier holder of the name must not reach this one.
        earlier = self.all()
        self._store.roster.open(new.mailbox)
        old = next((each for each in earlier if each.name == new.name), None)
        self._save([*(each for each in earlier if each != old), replace(new, since=(old or new).since)])
        if old:
            self._store.door.record(new.mailbox, CLOSED, {})

    def revoke(self, *ended: Connection) -> None:
        if ended:
            self._save([each for each in self.all() if each not in ended])
        for each in ended:
            self._store.door.record(each.mailbox, CLOSED, {})
        self.settle()

    def post(self, name: str, text: str, sender: str, origin: Origin = "internal", once: str = "") -> Event:
        """Leave mail for an assistant. `sender` is a session's key, a mailbox, or `owner`."""
        mailbox = (reader := self.named(name)).mailbox
        if not reader.reads_mail:
            raise Refusal("no_reader", f"{mailbox} was connected without mail. The owner can connect it again.")
        keys = [dedup_key(mailbox, once)] if once else []
        if keys and (first := self._store.boxes.first_with(keys[0])):
            return first
        if len(self.unread(mailbox)) >= MAX_UNREAD:
            raise Refusal("mailbox_full", f"{mailbox} has {MAX_UNREAD} unread mails. Send this once it has read them.")
        payload = {"text": checked(text), "mail": sender, "keys": keys}
        return self._store.door.record(mailbox, events.NOTICE, payload, origin=origin, source=KIND)

    def unread(self, mailbox: str) -> list[Event]:
        retracted = self._store.boxes.retracted()
        return [e for e in self._store.boxes.outbox(mailbox) if sender_of(e) and e.seq not in retracted]

    async def changes(self, after: int | None) -> dict[str, Any]:
        while after is not None and self._latest <= after:
            self._changed.clear()
            await self._changed.wait()
        return {"next": self._latest} | {
            what: [name for name, seq in marks.items() if after is not None and seq > after]
            for what, marks in self._marks.items()
        }

    def settle(self) -> None:
        """Return the mail that nobody will read or answer. It also finishes what a crash cut short."""
        live = {each.mailbox for each in self.all()}
        for key in (session.key for session in self._store.roster.all()):
            for error in islice(self._store.boxes.backwards(key, events.ERROR), 1):
                self._return_unanswered(error)
            if kind_of(key) == KIND and key not in live and (left := self._store.boxes.outbox(key)):
                for mail in self.unread(key):
                    self._return(mail, sender_of(mail), "that connection has ended")
                self._store.door.record(key, events.DELIVERED, {"events": [event.seq for event in left]})

    def _on_event(self, event: Event) -> None:
        if event.type == events.ERROR:  # Later, so that other listeners see events in their order.
            asyncio.get_running_loop().call_soon(self._return_unanswered, event)
        elif kind_of(event.session_key) == KIND and (event.type == CLOSED or sender_of(event)):
            name, self._latest = event.session_key.partition(":")[2], event.seq
            self._marks["closed" if event.type == CLOSED else "mail"][name] = event.seq
            self._changed.set()

    def _return_unanswered(self, error: Event) -> None:
        for message in map(self._store.spine.find, error.payload.get("in_reply_to", ())):
            if message and (message.origin, message.source) == ("assistant", KIND) and "sender" in message.payload:
                cause = f"its turn ended with {error.payload.get('code')}"
                self._return(message, f"{KIND}:{message.payload['sender']}", cause)

    def _return(self, mail: Event, sender: str, cause: str) -> None:
        store, keys = self._store, [dedup_key("returned", mail.id)]
        if "returned" in mail.payload or store.boxes.first_with(keys[0]):
            return
        text = f"Mail {mail.id} to {mail.session_key} came back, because {cause}. It began: {mail.text[:200]}"
        payload: dict[str, Any] = {"text": text, "returned": mail.id, "keys": keys}
        if kind_of(sender) != KIND:
            reads = sender != "owner" and kind_of(sender) != "job"
            store.door.record(sender if reads else self._owners_conversation(), events.NOTICE, payload)
        elif any(each.mailbox == sender and each.since <= mail.ts for each in self.all()):  # Not a later namesake.
            store.door.record(sender, events.NOTICE, payload | {"mail": "duoduo"}, source=KIND)

    def _save(self, connections: list[Connection]) -> None:
        files.write_state(self._path, {"connections": [asdict(each) for each in connections]})


def sender_of(event: Event) -> str:
    """Who mailed this, if it is mail. A routine's result is; its questions and failures are not."""
    return str(event.payload.get("mail") or (f"job:{event.payload['job']}" if "job" in event.payload else ""))


def checked(text: str) -> str:
    if not text.strip():
        raise Refusal("empty_message", "The text is empty.")
    if len(text) > MAX_TEXT_CHARS:
        raise Refusal("message_too_large", f"The text may hold up to {MAX_TEXT_CHARS:,} characters.")
    return text.encode(errors="replace").decode()
