"""Telling the owner something outside a turn."""

from contextlib import suppress

from duoduo.events import Event
from duoduo.refusal import Failure
from duoduo.store.store import Store

NO_CONVERSATION = "stdio:main"


def tell_owner(store: Store, text: str, once: str = "") -> Event:
    return store.door.notice(owners_conversation(store), text, once=once)


def owners_conversation(store: Store) -> str:
    """The private conversation in which the owner last wrote."""
    private = private_conversations(store)
    if private and last_wrote(store, private[0]):
        return private[0]
    return NO_CONVERSATION


def private_conversations(store: Store) -> list[str]:
    """Those that only the owner reads, from the one in which they wrote last."""
    keys = [
        session.key
        for session in store.sessions.all()
        if not session.shared and store.kinds.of(session.key).has_reader
    ]
    return sorted(keys, key=lambda key: last_wrote(store, key), reverse=True)


def last_wrote(store: Store, key: str) -> int:
    with suppress(Failure):
        return store.mailboxes.owner_wrote(key)
    return 0


def warn(store: Store, key: str, text: str) -> None:
    """Say in a conversation what is wrong: once a day, and never where guests would read it."""
    session = store.sessions.get(key)
    if session and not session.shared:
        store.door.notice(key, text, once=f"{key} {store.clock.today()} {text}")
