"""What a connected assistant may see: which events and how much of each, which pages, and which conversations."""

from itertools import islice
from typing import Any

from duoduo.home import kind_of
from duoduo.memory.book import Book
from duoduo.memory.memory import shareable
from duoduo.sessions.assistants import KIND
from duoduo.store import events
from duoduo.store.events import OWNER, Event
from duoduo.store.roster import Session
from duoduo.store.store import Store

Json = dict[str, Any]
PAGE_CHARS = 100_000
MAX_SCANNED = 20_000  # One page reads no more of the spine than this, however little of it is visible.
_INTERNAL_KINDS = ("kernel", "partition", "global", "job")


def view(event: Event) -> Json | None:
    """What an assistant may know of an event. Only the fields that are named here ever leave."""
    if kind_of(event.session_key) in _INTERNAL_KINDS or not (shared := shareable(event)):
        return None
    payload = shared.payload
    if "command" in payload and (event.type, payload["command"]) != (events.MESSAGE, "remember"):
        return None
    head = {"id": event.id, "ts": event.ts, "session": event.session_key, "type": event.type}
    if event.type == events.TOOL_RESULT:
        outcome = "error" if payload.get("error") else "ok"
        return head | {"type": "agent.tool_call", "name": str(payload.get("name"))[:64], "outcome": outcome}
    if event.type == events.ERROR:
        return head | {"code": payload.get("code")}
    said = event.type in (events.MESSAGE, events.EXPERIENCE) and event.origin in ("owner", "guest", "assistant")
    if not said and (event.type != events.RESULT or payload.get("silent")):
        return None
    more = {"quoted": payload.get("quoted"), "attachments": [each["name"] for each in payload.get("attachments", ())]}
    return head | {"speaker": event.speaker, "text": event.text} | {k: v for k, v in more.items() if v}


def page(store: Store, retracted: set[int], after: int | None, session: str, limit: int) -> Json:
    """A page of events, oldest first. With no cursor it is the newest ones."""
    last, found, size = store.spine.seq, list[Json](), 0

    def shown(event: Event) -> Json | None:
        return view(event) if session in ("", event.session_key) and event.seq not in retracted else None

    if after is None:
        recent = store.boxes.backwards(session) if session else store.spine.after(max(0, last - MAX_SCANNED))
        newest = sorted(event.seq for event in islice(recent, MAX_SCANNED) if shown(event))[-limit:]
        after = newest[0] - 1 if newest else last
    for event in islice(store.spine.after(after), MAX_SCANNED):
        if event.seq > last or len(found) >= limit or size > PAGE_CHARS:
            break
        after = event.seq
        if item := shown(event):
            found.append(item)
            size += len(item.get("text", "")) + len(item.get("quoted", ""))
    return {"events": found, "next": after, "more": after < last}


def pages(book: Book) -> list[str]:
    """The board and the dossiers. Gradients are left out, since they quote tool output, and so is any link."""
    book.reconcile(OWNER)
    folder = book.folder(OWNER).resolve()
    return [name for name in book.page_names(OWNER) if (folder / name).resolve() == folder / name]


def conversations(store: Store) -> list[Session]:
    """Mail makes duoduo speak, so it goes only where the owner alone is listening."""
    kinds = (*_INTERNAL_KINDS, KIND)
    return [each for each in store.roster.all() if not each.shared and kind_of(each.key) not in kinds]
