"""A conversation as a person reads it: its events, with each tool call beside its result."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple, assert_never

from msgspec import Struct

from duoduo.events import (
    ApprovalRequested,
    Attachment,
    Body,
    Bookkeeping,
    Cleared,
    Compacted,
    Delta,
    Event,
    Experience,
    Failed,
    Input,
    Message,
    Notice,
    Origin,
    Redacted,
    Reply,
    Step,
    ToolResult,
    ToolUse,
    TurnUsage,
    Undone,
)
from duoduo.memory.forgotten import Forgotten
from duoduo.sessions.work import streamed_and_cause
from duoduo.store.session_folder import SessionFolder
from duoduo.store.store import Store

SHOWN = (Message, Step, ToolUse, ToolResult, Notice, Reply, Failed)
_METERED_WITHIN = 50  # Answers. Where none of these reports its use, the runtime reports none.


class TranscriptEntry(Struct, omit_defaults=True):
    id: str
    seq: int
    ts: str
    type: str
    origin: Origin
    speaker: str
    text: str  # For a tool call, its result.
    unread: bool
    command: str | None = None
    waiting: bool = False  # A message that no turn has taken up yet.
    quoted: str = ""
    attachments: tuple[Attachment, ...] = ()
    footer: str = ""
    usage: TurnUsage | None = None
    code: str = ""  # This and the next two are a failure's.
    cause: str = ""
    streamed: str = ""
    job: str = ""
    name: str = ""  # This and the rest are a tool call's.
    arguments: str | None = None
    done: bool | None = None
    error: bool | None = None


class ContextUse(NamedTuple):
    tokens: int | None = None
    window: int | None = None


def entries(store: Store, forgotten: Forgotten, key: str, limit: int) -> list[TranscriptEntry]:
    """About the last `limit` entries since the conversation was cleared, oldest first."""
    newest = islice(store.timeline.backwards(key, *SHOWN), limit)
    unread = set(SessionFolder.of(store, key).waiting("outbox"))
    return entries_of(map(forgotten.from_event, reversed(list(newest))), unread)


def entries_of(events: Iterable[Event], unread: Collection[int]) -> list[TranscriptEntry]:
    found = []
    calls: dict[str, TranscriptEntry] = {}
    for event in events:
        body = event.body
        if isinstance(body, ToolResult):
            _add_result(calls.pop(body.call_id, None), body)
        elif _has_an_entry(body):
            entry = _entry(event, event.seq in unread)
            found.append(entry)
            if isinstance(body, ToolUse):
                calls[body.call_id] = entry
    return found


def context_use(folder: SessionFolder, retracted: Collection[int]) -> ContextUse:
    """How full the window is: what the last call reported, less what was compacted since."""
    freed = 0
    for event in islice(folder.newest_first(Reply, Failed, Compacted, Cleared), _METERED_WITHIN):
        if event.seq in retracted:
            continue
        match event.body:
            case Cleared():
                break
            case Compacted() as compacted:
                freed += compacted.freed
            case Reply(command=None, usage=usage) | Failed(command=None, usage=usage):
                if usage and usage.context is not None:
                    return ContextUse(max(0, usage.context - freed), usage.window)
    return ContextUse()


def _has_an_entry(body: Body) -> bool:
    match body:
        case Message() | Experience() | Step() | ToolUse() | Failed() | Cleared():
            return True
        case Reply() | Notice():
            return not body.silent
        case ToolResult() | Input() | Delta() | ApprovalRequested():
            return False
        case Compacted() | Undone() | Redacted() | Bookkeeping():
            return False
        case _:
            assert_never(body)


def _entry(event: Event, unread: bool) -> TranscriptEntry:
    entry = TranscriptEntry(
        event.id, event.seq, event.ts, event.type, event.origin, event.speaker, event.text, unread
    )
    body = event.body
    if isinstance(body, Message | Reply | Failed):
        entry.command = body.command
    if isinstance(body, Message | Reply | Notice):
        entry.attachments = body.attachments
    if isinstance(body, Reply | Failed | Notice):
        entry.footer = body.footer
    match body:
        case Message():
            entry.quoted = body.quoted
        case ToolUse():
            entry.name = body.name
            entry.arguments = body.arguments
            entry.done = False
        case Failed():
            entry.code = body.code
            entry.usage = body.usage
            entry.streamed, entry.cause = streamed_and_cause(body)
        case Reply():
            entry.usage = body.usage
        case Notice():
            entry.job = body.job
    return entry


def _add_result(call: TranscriptEntry | None, result: ToolResult) -> None:
    if call:
        call.done = True
        call.text = result.text
        call.error = result.error
        call.attachments = result.images
