"""The wordings of an edited message. A new one takes back what the earlier ones taught."""

from duoduo.events import Event, Message, MessageEdited, is_a, is_answer
from duoduo.memory import rulings
from duoduo.memory.memory import Memory
from duoduo.store.mailboxes import Mailboxes, dedup_key


def take_back_earlier_wordings(memory: Memory, edit: Event[Message]) -> None:
    seqs = _wordings_and_answers(memory.store.mailboxes, edit)
    if not seqs:
        return
    _retract(memory, edit, seqs)
    before = _texts(memory, edit.audience)
    with memory.run("edit") as writer:
        rulings.withdraw(writer, seqs)
    for text in before - _texts(memory, edit.audience):
        memory.store.door.notice(edit.session_key, f"Taken back after your edit: {text}")


def _retract(memory: Memory, edit: Event[Message], seqs: set[int]) -> None:
    key = dedup_key(edit.session_key, f"edited by {edit.id}")
    if not memory.store.mailboxes.first_with(key):
        memory.store.door.record(edit.session_key, MessageEdited(tuple(sorted(seqs)), keys=(key,)))


def _texts(memory: Memory, audience: str) -> set[str]:
    return {line.text for line in memory.memory_pages.lines(audience)}


def wordings(mailboxes: Mailboxes, event: Event) -> list[Event]:
    """A message as it was first sent, and each edit of it. Any other event stands alone."""
    original = _original(mailboxes, event) or event
    later = mailboxes.backwards(event.session_key, Message, after=original.seq)
    edits = [each for each in later if _original(mailboxes, each) == original]
    return [original, *reversed(edits)]


def _original(mailboxes: Mailboxes, edit: Event) -> Event | None:
    if not is_a(edit, Message) or not edit.body.edits:
        return None
    original = mailboxes.first_with(dedup_key(edit.session_key, edit.body.edits))
    return original if original and original.seq < edit.seq else None


def _wordings_and_answers(mailboxes: Mailboxes, edit: Event[Message]) -> set[int]:
    earlier = [each for each in wordings(mailboxes, edit) if each.seq < edit.seq]
    if not earlier or earlier[0].origin != "owner":
        return set()
    ids = {event.id for event in earlier}
    later = mailboxes.since(edit.session_key, earlier[0].seq)
    answers = [each for each in later if is_answer(each) and ids >= set(each.body.in_reply_to)]
    return {event.seq for event in [*earlier, *answers]}
