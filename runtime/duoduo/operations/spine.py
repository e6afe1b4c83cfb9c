"""Read the log, or erase something that should never have been in it."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated, Any

from duoduo.home import kind_of
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal

if TYPE_CHECKING:
    from duoduo.events import Event
    from duoduo.lifecycle.erasure import Found
    from duoduo.memory.forgotten import Forgotten

_SECRET = Option("A file that holds the secret, or - to type or pipe it.", reads=True)


def _line(event: dict[str, Any]) -> str:
    text = event["payload"].get("text") or json.dumps(event["payload"], ensure_ascii=False)
    start = " ".join(text[:400].split())[:160]
    when = datetime.fromisoformat(event["ts"]).astimezone().strftime("%Y-%m-%dT%H:%M:%S")
    return f"{when} {event['id']} {event['session_key']} {event['type']} {start}"


def _lines(events: list[dict[str, Any]]) -> str:
    return "\n".join(map(_line, events))


def _whole(event: dict[str, Any]) -> str:
    return json.dumps(event, ensure_ascii=False, indent=2)


def _visible(context: Context, event: "Event") -> bool:
    """A session's shell sees its audience's conversations, without what was retracted."""
    if context.caller.role == "owner":
        return True
    store = context.core.store
    if not store.kinds.of(event.session_key).shown_to_shell:
        return False
    is_allowed = context.sees_everything() or event.audience in context.audiences()
    return is_allowed and event.seq not in store.mailboxes.retracted()


def _withheld(context: Context) -> "Forgotten":
    """Only the owner's own terminal still sees what is forgotten."""
    from duoduo.memory.forgotten import Forgotten

    if context.caller.role == "owner":
        return Forgotten([], [])
    return context.core.memory.memory_pages.forgotten()


@operation("spine cat", show=_line, inside=True)
def cat(
    context: Context,
    *,
    session: Annotated[str, Option("A session's key, name or alias.")] = "",
    type: Annotated[str, Option("An event type, such as channel.message.")] = "",
    date: Annotated[str, Option("A UTC day, as 2026-12-31.")] = "",
) -> Iterator[dict[str, Any]]:
    """Print events, oldest first."""
    store = context.core.store
    if date and not re.fullmatch(r"\d{4}-\d\d-\d\d", date):
        raise Refusal("bad_value", "Give the date as year, month and day, such as 2026-12-31.")
    if session and ":" not in session and context.caller.role == "owner":
        session = store.sessions.resolve(session).key
    withheld = _withheld(context)  # Here, since the events are read in another thread.

    def is_wanted(event: "Event") -> bool:
        is_chosen = session in ("", event.session_key) and type in ("", event.type)
        return is_chosen and event.ts.startswith(date) and _visible(context, event)

    wanted = filter(is_wanted, _so_far(context, session))
    return (withheld.from_event(event).to_json() for event in wanted)


def _so_far(context: Context, session: str) -> Iterator["Event"]:
    """The events that are stored now: one session's, if it has a list of them, or else all."""
    store = context.core.store
    last = store.spine.seq
    is_indexed = session and store.home.session(session).exists()
    events = store.mailboxes.since(session, 0) if is_indexed else store.spine.after(0)
    yield from takewhile(lambda event: event.seq <= last, events)


@operation("spine show", show=_whole, inside=True)
def show(context: Context, event_id: str) -> dict[str, Any]:
    """Print one event whole."""
    event = context.core.store.spine.require(event_id)
    if not _visible(context, event):
        raise Refusal("wrong_audience", f"{event_id} is not this conversation's to read.")
    return _withheld(context).from_event(event).to_json()


@operation("spine redact")
async def redact(
    context: Context,
    event_id: str = "",
    *,
    text: Annotated[str, _SECRET] = "",
    yes: Annotated[bool, Option("Erase a text, and not only show where it is.")] = False,
) -> dict[str, Any]:
    """Erase an event or a text for good, with what it taught and every copy that duoduo made."""
    import asyncio
    import importlib

    # On the loop, loading Git's library would hold up every conversation.
    await asyncio.to_thread(importlib.import_module, "duoduo.lifecycle.erasure")
    from duoduo.lifecycle.erasure import Erasure

    core = context.core
    erasure = Erasure(core.memory, core.conversations, core.checkpoints, core.subconscious.lock)
    secret = text.strip()
    if event_id:
        event = core.store.spine.require(event_id)
        answer = core.store.mailboxes.answer_to(event)
        found = await erasure.erase_event(event, secret)
        await _renew_channels(context, [event, *found.events])
        return _report(found, answer)
    if not secret:
        raise Refusal("bad_arguments", "Give an event's id, or the secret itself with `--text -`.")
    if yes:
        found = await erasure.erase_text(secret)
        await _renew_channels(context, found.events)
        return _report(found, None)
    found = await erasure.preview(secret)
    if not found.rows():
        return _report(found, None)
    context.progress("\n  ".join(["This would erase it for good from:", *found.rows()]))
    raise Refusal("not_confirmed", "Nothing has changed yet. Run it again with --yes.")


async def _renew_channels(context: Context, erased: "list[Event]") -> None:
    """A room keeps its recent talk in memory, and would quote it with the next request."""
    if context.supervisor:
        await context.supervisor.renew({kind_of(event.session_key) for event in erased})


def _report(found: "Found", answer: "Event | None") -> dict[str, Any]:
    rows = ["duoduo holds no copy of it."]
    if found.rows():
        rows = ["\n  ".join(["Erased from:", *found.rows()])]
    if found.left:
        rows.append("\n  ".join(["Left as they are, and still holding it:", *map(str, found.left)]))
    if found.git_objects:
        rows.append("Any clone or remote of the kernel, and any backup, still holds it.")
    if found.events:
        rows.append("The next search builds its index anew.")
    if answer:
        rows.append(f"Check its reply with `duoduo spine show {answer.id}`.")
    return {
        "erased": [event.id for event in found.events],
        "replies": [answer.id] if answer else [],
        "files": [str(path) for path in found.files],
        "left": [str(path) for path in found.left],
        "text": "\n".join(rows),
    }


@operation("spine tail", show=_lines)
async def tail(
    context: Context,
    *,
    count: Annotated[int, Option("How many.", ("-n",))] = 50,
    session: Annotated[str, Option("A session's key, or part of one.")] = "",
    type: Annotated[str, Option("The start of an event type, such as agent.")] = "",
    text: Annotated[str, Option("An event's id, or words in any order.")] = "",
) -> list[dict[str, Any]]:
    """Print the newest events that fit, oldest first."""
    events: list[dict[str, Any]] = []
    before = context.core.store.spine.seq + 1
    while before > 1 and len(events) < count:
        found = await search(context, session, type, text, count - len(events), before)
        events += found["events"]
        before = found["reached"]
    return events[::-1]


@operation("spine search", hidden=True)
async def search(
    context: Context,
    session: str = "",
    type: str = "",
    text: str = "",
    count: int = 60,
    before: int = 0,
    after: int = 0,
) -> dict[str, Any]:
    """The newest events that fit between two numbers. To go on, give `reached` as `before`."""
    import asyncio

    from duoduo.store import spine_search
    from duoduo.store.session_folder import SessionFolder

    spine = context.core.store.spine
    wanted = spine_search.Filter(type, session.strip(), text)
    folder = SessionFolder.of(context.core.store, wanted.session)
    end = min(before or spine.seq + 1, spine.seq + 1)
    numbers = range(after + 1, end)
    named = spine_search.named_in(spine, wanted)
    if named:
        found = spine_search.Found([named] if named.seq in numbers else [], numbers.start)
    elif folder.path.exists():
        found = await asyncio.to_thread(spine_search.in_session, folder, wanted, numbers, count)
    else:
        found = await asyncio.to_thread(spine_search.in_spine, spine, wanted, numbers, count)
    events = [event.to_json() for event in found.events]
    return {"events": events, "reached": found.reached, "newest": end - 1}
