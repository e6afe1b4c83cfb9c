"""Who can read a conversation, and what must go when more people can or it may know less."""

from msgspec import structs

from duoduo.events import (
    ApprovalRequested,
    Cleared,
    Compacted,
    Delivered,
    Failed,
    Input,
    Message,
    Notice,
    Reply,
    Step,
    ToolResult,
    ToolUse,
)
from duoduo.refusal import Refusal
from duoduo.sessions.owner import tell_owner
from duoduo.store import keys
from duoduo.store.session_registry import Access, Session
from duoduo.store.store import Store
from duoduo_base import atomic

CHANGED = "audience_changed"
_STOPPED = "Who can read this conversation, or what it may know, has changed. Send that again."
_NEUTRAL = "I cannot answer right now. My owner has been told why."
# These say nothing of the owner's machine, keys or spending.
_HARMLESS = {CHANGED, "cancelled", "time_limit", "step_limit"}
_MAY_HOLD_MEMORY = (Input, Step, ToolUse, ToolResult, Reply, Failed, Notice, Compacted)


class Narrowed(Refusal):
    def __init__(self) -> None:
        super().__init__(CHANGED, _STOPPED)


def access(store: Store, key: str) -> Access:
    """What a conversation may know now."""
    session = store.sessions.get(key)
    if session is None or not session.shared:
        return Access.PRIVATE
    return Access.FULL if store.settings(key)[keys.MEMORY] == "full" else Access.OWN


def has_narrowed(store: Store, key: str) -> bool:
    """Whether its history was made with more than it may know now."""
    session = store.sessions.get(key)
    if session is None or not session.shared or not store.kinds.of(key).has_reader:
        return False
    return access(store, key) < _access_of_history(store, session)


def note_access(store: Store, key: str) -> Access:
    """A turn for this conversation begins."""
    current = access(store, key)
    session = store.sessions.get(key)
    if session and session.shared:
        widest = max(current, _access_of_history(store, session))
        store.sessions.update(structs.replace(session, had_access=widest))
    return current


def start_afresh(store: Store, key: str) -> None:
    """No turn may be running in the conversation. A repeat after a crash is harmless."""
    _divert_unread(store, key)
    private = tuple(each.id for each in store.mailboxes.inbox(key) if not each.body.shared)
    if private:
        store.door.record(key, Failed(_STOPPED, CHANGED, private, refused=True))
    _move_files(store, key)
    made = store.mailboxes.backwards(key, *_MAY_HOLD_MEMORY)
    searchable = tuple(event.seq for event in made if event.body.shared)
    cleared = store.door.record(key, Cleared(retracts=searchable))
    session = store.sessions.open(key)
    store.sessions.update(
        structs.replace(session, had_access=access(store, key), narrowed_at=cleared.seq)
    )


def retire(store: Store, key: str) -> None:
    """A conversation's readers are gone for good. Later ones must find nothing of what was said."""
    said = store.mailboxes.backwards(key, Message, *_MAY_HOLD_MEMORY)
    retracts = tuple(event.seq for event in said)
    unread = tuple(event.seq for event in store.mailboxes.outbox(key))
    if unread:
        store.door.record(key, Delivered(unread))
    store.door.record(key, Cleared(retracts=retracts))


def for_its_readers(store: Store, key: str, failure: Failed) -> Failed:
    """In a shared conversation, the cause of a failure goes to the owner instead."""
    session = store.sessions.get(key)
    is_harmless = failure.code in _HARMLESS or (failure.command and failure.refused)
    if session is None or not session.shared or is_harmless:
        return failure
    report = f"A turn in {key} failed: {failure.text}"
    tell_owner(store, report, once=f"{store.clock.today()} {key} {failure.code}")
    return structs.replace(failure, text=_NEUTRAL)


def _access_of_history(store: Store, session: Session) -> Access:
    if session.had_access is not None:
        return session.had_access
    replies = store.timeline.backwards(session.key, Reply)
    if any(not reply.body.shared for reply in replies):
        return Access.PRIVATE
    return access(store, session.key)


def _divert_unread(store: Store, key: str) -> None:
    """What is still to be delivered was written for the old audience, so the owner gets it."""
    unread = []
    for event in store.mailboxes.outbox(key):
        if isinstance(event.body, Reply | Notice) and not _is_plain_notice(event.body):
            text = f"Held back from {key}, whose audience has changed:\n{event.text}"
            tell_owner(store, text, once=f"held back {event.id}")
            unread.append(event.seq)
        elif isinstance(event.body, ApprovalRequested | Failed) and not event.body.shared:
            unread.append(event.seq)
    if unread:
        store.door.record(key, Delivered(tuple(unread)))


def _is_plain_notice(body: Reply | Notice) -> bool:
    """One that was written for a shared conversation, and by no model."""
    return isinstance(body, Notice) and body.shared and not body.job


def _move_files(store: Store, key: str) -> None:
    """A guest's turn can read the conversation's files. Only what was sent in the open stays."""
    messages = store.mailboxes.newest_first(key, Message)
    sent = [
        each for message in messages if message.body.shared for each in message.body.attachments
    ]
    kept = {each.file.partition("/")[0] for each in sent}
    folder = store.door.files(key)
    earlier = folder.with_name(f"{folder.name}.earlier")
    for path in folder.glob("*"):
        if path.name not in kept:
            atomic.make_folder(earlier)
            path.rename(earlier / path.name)
