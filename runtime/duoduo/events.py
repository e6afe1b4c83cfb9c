"""The event, which is the one record of anything that happens, and every body that it can have.

`Body` is a tagged union. Code that must decide for each kind of event ends its `match` with
`assert_never`, so adding a member makes mypy name those places.
"""

from enum import StrEnum
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeGuard,
    TypeVar,
    assert_never,
    get_args,
)

import msgspec
from msgspec import Struct

from duoduo.decoding import VERSION, check_version
from duoduo.event_types import EventType

Json = dict[str, Any]
Origin = Literal["owner", "assistant", "guest", "task", "internal"]
ORIGINS: tuple[Origin, ...] = get_args(Origin)  # The most trusted first.
OWNER = "owner"  # The audience of every conversation that only the owner can read.
EVERYONE = "*"  # Among audiences: the events of every conversation, which only the owner may see.


class Part(Struct, frozen=True, omit_defaults=True):
    """A value inside a body. A field that has its default is not written."""


class Attachment(Part, frozen=True):
    name: str
    file: str  # Relative to the session's folder of files, so that a home can be moved.
    type: str
    size: int


class StepCall(Part, frozen=True):
    """A tool call as the model made it."""

    id: str
    name: str
    arguments: str
    extra: Json | None = None  # The provider's own fields, which go back to the same model only.


class Opaque(Part, frozen=True):
    """A provider's own data, such as reasoning. It goes back unread, to the model that made it."""

    format: str  # An encoder leaves out the formats that are not its own.
    data: Any


class WaitingCall(Part, frozen=True):
    call_id: str
    name: str
    arguments: str


class Facts(Part, frozen=True):
    """What a tool tells the rest of duoduo, beside the text that the model reads."""

    links: tuple[str, ...] = ()  # Addresses that may now be opened unasked.
    reads: tuple[str, ...] = ()  # Pages of memory that were read.
    recalls: tuple[str, ...] = ()  # Lines of memory that were shown.
    sender: str = ""  # The file or page that the text came from.
    attachment: Attachment | None = None  # A file that goes with the reply.
    fleeting: bool = False  # It shows a page or a window as it was, so it soon leaves the prompt.


class TurnUsage(Part, frozen=True):
    """A turn's model calls, added up. What no call reported stays None."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cost: float | None = None
    model: str | None = None
    window: int | None = None
    context: int | None = None  # How full the window was at the last call.


Standing = Literal["stated", "inferred", "claimed"]


class Line(Part, frozen=True):
    """One version of one line of memory."""

    id: str
    audience: str
    page: str
    text: str
    standing: Standing
    origin: Origin
    speaker: str
    gradients: tuple[str, ...]  # Empty for a line that the owner typed.
    ruled: int  # The place on the spine of its newest evidence. Only later evidence overrules it.
    ts: str  # When it was said.
    until: str = ""  # The local day or the moment after which it no longer holds.


class LineOp(StrEnum):
    ADD = "add"
    REWRITE = "rewrite"
    RETIRE = "retire"
    AMEND = "amend"  # The model improved on what code saved a moment ago.
    SUPPORT = "support"  # It was said again.
    LINK = "link"
    MOVE = "move"
    SHELVE = "shelve"
    END = "end"  # Its time has passed.
    CONFIRM = "confirm"
    WITHDRAW = "withdraw"  # Its evidence was undone, edited or redacted.
    FORGET = "forget"
    # The owner's edits by hand.
    TYPE = "type"
    RESTORE = "restore"
    DELETE = "delete"


# By path: the state before and after. A state is `hash:mode`, or empty for no file.
FileChanges = dict[str, tuple[str, str]]


class RestoreFiles(Part, frozen=True, tag_field="action", tag="restore"):
    changes: FileChanges
    listed_in: str = ""  # The file in var/changes/ that holds them instead, if they are many.


class AdoptDefault(Part, frozen=True, tag_field="action", tag="refresh"):
    id: str
    adopt: bool


class AcceptSkill(Part, frozen=True, tag_field="action", tag="skill"):
    path: str
    digest: str


class SendNotification(Part, frozen=True, tag_field="action", tag="notify"):
    target: str  # Empty for the owner.
    text: str
    sender: str
    force: bool
    untrusted: bool


class ChangeJob(Part, frozen=True, tag_field="action", tag="job"):
    name: str
    text: str  # The whole file. Empty removes it.
    base: str  # The digest of the job that this replaces.


class ChangeKernel(Part, frozen=True, tag_field="action", tag="kernel"):
    path: str
    base: str  # The digest of the content that this replaces.
    content: str


class ConfirmCandidates(Part, frozen=True, tag_field="action", tag="remember"):
    gradients: tuple[str, ...]


class ForgetFact(Part, frozen=True, tag_field="action", tag="forget"):
    lines: tuple[str, ...]
    text: str  # Each wording of the fact, one a line.
    rest: str = ""  # What else those lines say, which stays.


# A change that waits for the owner's approval while no turn waits for it.
Action = (
    RestoreFiles
    | AdoptDefault
    | AcceptSkill
    | SendNotification
    | ChangeJob
    | ChangeKernel
    | ConfirmCandidates
    | ForgetFact
)


class Decision(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class RunOutcome(StrEnum):
    SUCCESS = "success"
    HELD = "held"  # By a spending cap or a pause.
    TIMEOUT = "timeout"
    INVALID_OUTPUT = "invalid_output"
    ERROR = "error"


class Payload(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What every body has. A field that has its default is not written."""

    TYPE: ClassVar[EventType]
    keys: tuple[str, ...] = ()  # A second event under any of these keys is a repeat.
    shared: bool = False  # Others can read the conversation. The door stamps this.

    def to_json(self) -> Json:
        payload: Json = msgspec.to_builtins(self)
        return payload

    @classmethod
    def from_json(cls, payload: Json) -> Self:
        # Some servers count tokens in strings, and those are on the spine as they came.
        return msgspec.convert(payload, cls, strict=False)


class Bookkeeping(Payload, frozen=True):
    """A record that only its own feature reads. Nobody is sent it, and no model learns from it."""


class Message(Payload, frozen=True):
    """Something said to duoduo."""

    TYPE = EventType.MESSAGE
    text: str
    sender: str = ""
    quoted: str = ""  # Forwarded or quoted words, which are never the sender's own.
    attachments: tuple[Attachment, ...] = ()
    passive: bool = False  # For the record only; it asks for no reply.
    command: str | None = None
    urgent: bool = False  # A command that skips the queue.
    local_only: bool = False  # Overheard speech, which must not leave this machine.
    for_answers: bool = False  # A model that answers may see it all the same, wherever that runs.
    no_wait: bool = False  # In an outage it fails, and does not wait for the model to return.
    unsure: bool = False  # The channel cannot tell whether the sender wrote this or passed it on.
    edits: str = ""  # The sender's id for the earlier message that this is a new wording of.
    meta: Json = {}  # The channel's own.
    ref: str = ""  # An imported message's name in its source.
    hops: int = 0  # How often a notification has been passed on.
    untrusted: bool = False  # A notification that began with a guest.
    to: str = ""  # For a job's run: the conversation that gets the result.
    late: str = ""  # For a job's run: how late it is, in words.
    links: tuple[str, ...] = ()  # For a job's run: the addresses in its mission.

    @property
    def stays_local(self) -> bool:
        return self.local_only and not self.for_answers

    @property
    def is_speech(self) -> bool:
        """Whether these are words to learn from and to search, and not only a command."""
        return self.command in (None, "remember")


class Experience(Payload, frozen=True):
    """Another assistant's report. It expects no reply."""

    TYPE = EventType.EXPERIENCE
    text: str
    sender: str = ""
    passive: bool = False
    ref: str = ""


class Input(Payload, frozen=True):
    """The moment at which the model is shown messages."""

    TYPE = EventType.INPUT
    messages: tuple[str, ...]
    runtime: str
    notes: str = ""
    clock: bool = False  # The notes tell the time.
    recalls: tuple[str, ...] = ()  # The lines of memory that the notes repeat.
    board: tuple[str, ...] | None = None  # A digest of each row, if the board has changed.


class Step(Payload, frozen=True):
    """A model's answer that calls tools."""

    TYPE = EventType.STEP
    text: str
    calls: tuple[StepCall, ...]
    model: str
    reasoning: str = ""
    opaque: tuple[Opaque, ...] = ()


class ToolUse(Payload, frozen=True):
    TYPE = EventType.TOOL_USE
    call_id: str
    name: str
    arguments: str


class ToolResult(Payload, frozen=True):
    """In JSON, the facts stand beside the other fields."""

    TYPE = EventType.TOOL_RESULT
    call_id: str
    name: str
    error: bool
    text: str
    images: tuple[Attachment, ...] = ()
    whole: Attachment | None = None  # All of a text that was clipped.
    facts: Facts = Facts()

    def to_json(self) -> Json:
        payload = super().to_json()
        payload.update(payload.pop("facts", {}))
        return payload

    @classmethod
    def from_json(cls, payload: Json) -> Self:
        return super().from_json({**payload, "facts": payload})


class Reply(Payload, frozen=True):
    TYPE = EventType.REPLY
    text: str
    in_reply_to: tuple[str, ...]
    command: str | None = None
    attachments: tuple[Attachment, ...] = ()
    silent: bool = False  # There is nothing to deliver.
    usage: TurnUsage | None = None
    footer: str = ""
    model: str = ""  # The model that the reasoning and the opaque data belong to.
    reasoning: str = ""
    opaque: tuple[Opaque, ...] = ()


class Failed(Payload, frozen=True):
    """An answer that says why there is no reply."""

    TYPE = EventType.FAILED
    text: str
    code: str
    in_reply_to: tuple[str, ...]
    refused: bool | None = None  # None for a job that failed outside a turn.
    cut: bool = False  # The text begins with as much of the reply as had been streamed.
    withdrawn: bool = False  # The message left while a turn went on, so this ends no turn.
    command: str | None = None
    usage: TurnUsage | None = None
    footer: str = ""


class Notice(Payload, frozen=True):
    """Something said to a conversation outside a turn."""

    TYPE = EventType.NOTICE
    text: str
    silent: bool = False
    attachments: tuple[Attachment, ...] = ()
    footer: str = ""
    saved_from: str = ""  # The message whose request to remember this reports on.
    job: str = ""  # The job whose result this is.
    reminder: bool = False  # That job is a reminder, so it can be snoozed.
    approval: str = ""  # A job's request for approval, which this passes on.
    rule: str = ""  # What always allowing that request would grant.
    mail: str = ""  # For mail to an assistant: who sent it.
    returned: str = ""  # The mail that came back.
    outage: bool = False  # It says that a message waits for the model to return.


class Delta(Payload, frozen=True):
    """Part of a reply as it streams. It is never stored."""

    TYPE = EventType.DELTA
    text: str


class Retrying(Bookkeeping, frozen=True):
    """Why a turn waits, and when it tries again. It is never stored."""

    TYPE = EventType.RETRYING
    text: str


class Withheld(Bookkeeping, frozen=True):
    """Parts of the history that are left out of later requests, as refused or withdrawn."""

    TYPE = EventType.WITHHELD
    events: tuple[int, ...] = ()  # Their words.
    pictures: tuple[str, ...] = ()  # By file.
    reasoning: tuple[int, ...] = ()  # The opaque data of these events.
    outdated: tuple[int, ...] = ()  # Fleeting results, of which only the first line stays.


class Compacted(Payload, frozen=True):
    """A summary that replaces the history up to `through`, except for the events in `keep`."""

    TYPE = EventType.COMPACTED
    text: str
    through: int
    keep: tuple[int, ...]
    runtime: str
    began: str = ""  # When the conversation did.
    local_only: bool = False  # It covers words that must not leave this machine.
    freed: int = 0  # About how many tokens shorter the history is for it.


class Cleared(Payload, frozen=True):
    TYPE = EventType.CLEARED
    retracts: tuple[int, ...] = ()  # After a narrower audience: what may repeat private memory.


class Undone(Payload, frozen=True):
    TYPE = EventType.UNDONE
    exchanges: int
    retracts: tuple[int, ...]  # Events that nothing may learn from any more.
    drops: tuple[int, ...]  # Events that leave the conversation.


class Redacted(Payload, frozen=True):
    TYPE = EventType.REDACTED
    event: str
    retracts: tuple[int, ...]
    drops: tuple[int, ...]


class ApprovalRequested(Payload, frozen=True):
    """A question for the owner, about either a tool call or an action.

    In JSON, an action is its name under `action` and its fields under `data`.
    """

    TYPE = EventType.APPROVAL_REQUESTED
    text: str
    expires: str
    rule: str  # What "always allow" would grant. Empty for a step that always asks.
    call: WaitingCall | None = None
    action: Action | None = None
    attachments: tuple[Attachment, ...] = ()  # A picture of what the step would act on.

    def to_json(self) -> Json:
        payload = super().to_json()
        if self.action is not None:
            data = payload["action"]
            payload["action"] = data.pop("action")
            payload["data"] = data
            if isinstance(self.action, RestoreFiles):
                payload["data"] = data.pop("changes")
                payload.update(data)
        return payload

    @classmethod
    def from_json(cls, payload: Json) -> Self:
        match payload:
            case {"action": "restore", "data": changes}:
                listed_in = payload.get("listed_in", "")
                action = {"action": "restore", "changes": changes, "listed_in": listed_in}
                payload = {**payload, "action": action}
            case {"action": name, "data": dict(data)}:
                payload = {**payload, "action": {"action": name, **data}}
        return super().from_json(payload)


class ApprovalDecided(Bookkeeping, frozen=True):
    TYPE = EventType.APPROVAL_DECIDED
    id: str
    answer: Decision
    applies: bool = False  # An action is still to be carried out.
    reason: str = ""  # The owner's, for a denial.


class ApprovalApplied(Bookkeeping, frozen=True):
    TYPE = EventType.APPROVAL_APPLIED
    id: str
    text: str


class Delivered(Bookkeeping, frozen=True):
    TYPE = EventType.DELIVERED
    events: tuple[int, ...]


class ModelUsage(Bookkeeping, frozen=True):
    """One model call. What the runtime did not report stays None."""

    TYPE = EventType.MODEL_USAGE
    background: bool
    model: str | None = None
    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cost: float | None = None
    window: int | None = None
    estimate: int | None = None
    cache_writes: int | None = None
    subscription: bool = False  # A sign-in paid for it, so no dollar cap counts it.


class WorkspaceChanged(Bookkeeping, frozen=True):
    TYPE = EventType.WORKSPACE_CHANGED
    changes: FileChanges
    uncertain: tuple[str, ...] = ()  # Paths that someone else may have changed meanwhile.
    commits: tuple[str, ...] = ()  # In words. Undo leaves them.
    listed_in: str = ""  # The file in var/changes/ that holds the paths instead, if they are many.


class MemoryChanged(Bookkeeping, frozen=True):
    TYPE = EventType.MEMORY_CHANGED
    op: LineOp
    by: str
    live: bool  # False if the line is gone.
    line: Line
    from_page: str = msgspec.field(name="from")
    because: tuple[str, ...] = ()  # The gradients that called for it.
    buries: tuple[int, ...] = ()  # Evidence that may not teach again.
    unburies: tuple[int, ...] = ()
    retracts: tuple[int, ...] = ()


class MemorySeen(Bookkeeping, frozen=True):
    """A partition has dealt with these gradients or findings."""

    TYPE = EventType.MEMORY_SEEN
    by: str
    items: tuple[str, ...]


class MemoryForgotten(Bookkeeping, frozen=True):
    """From here on, readers leave a fact out of what was said before."""

    TYPE = EventType.MEMORY_FORGOTTEN
    id: str
    text: str  # Each wording of the fact, one a line.
    asked_in: str = ""  # The message that asked for it. The rest of that turn forgets too.
    reverted: bool = False


class MessageEdited(Bookkeeping, frozen=True):
    TYPE = EventType.MESSAGE_EDITED
    retracts: tuple[int, ...]  # The message's earlier wordings, and the replies to them.


class PartitionRan(Bookkeeping, frozen=True):
    TYPE = EventType.PARTITION_RAN
    partition: str
    outcome: RunOutcome
    done: tuple[str, ...]
    tokens: int
    error: str


class JobStarted(Bookkeeping, frozen=True):
    """A task that needs no model is about to run."""

    TYPE = EventType.JOB_STARTED
    task: str
    late: str


class JobMissed(Bookkeeping, frozen=True):
    TYPE = EventType.JOB_MISSED
    due: str


class MailboxClosed(Bookkeeping, frozen=True):
    TYPE = EventType.MAILBOX_CLOSED


Answer = Reply | Failed
Body = (
    Message
    | Experience
    | Input
    | Step
    | ToolUse
    | ToolResult
    | Reply
    | Failed
    | Notice
    | Delta
    | Retrying
    | Withheld
    | Compacted
    | Cleared
    | Undone
    | Redacted
    | ApprovalRequested
    | ApprovalDecided
    | ApprovalApplied
    | Delivered
    | ModelUsage
    | WorkspaceChanged
    | MemoryChanged
    | MemorySeen
    | MemoryForgotten
    | MessageEdited
    | PartitionRan
    | JobStarted
    | JobMissed
    | MailboxClosed
)
BODIES: dict[str, type[Body]] = {body.TYPE: body for body in get_args(Body)}

B = TypeVar("B", bound=Body)
if TYPE_CHECKING:  # With the default, a bare `Event` is an event with any body.
    import typing_extensions

    AnyBody = typing_extensions.TypeVar("AnyBody", bound=Body, covariant=True, default=Body)
else:
    AnyBody = TypeVar("AnyBody", covariant=True)


class Envelope(Struct):
    """An event as it is stored and sent."""

    v: int
    seq: int
    id: str
    ts: str
    type: str
    origin: Origin
    source: str
    session_key: str
    payload: Json


class Event(Struct, Generic[AnyBody], frozen=True):
    session_key: str
    body: AnyBody
    origin: Origin = "internal"
    source: str = "daemon"  # The way in, such as `stdio` or `session:stdio:notes`.
    ts: str = ""
    seq: int = 0  # The spine gives these two.
    id: str = ""

    @property
    def type(self) -> EventType:
        return self.body.TYPE

    @property
    def audience(self) -> str:
        return self.session_key if self.body.shared else OWNER

    @property
    def text(self) -> str:
        """The words in the event, if it has any."""
        body: Body = self.body
        match body:
            case Message() | Experience() | Step() | ToolResult() | Reply() | Failed() | Notice():
                return body.text
            case Delta() | Compacted() | ApprovalRequested() | ApprovalApplied():
                return body.text
        return ""

    @property
    def quoted(self) -> str:
        """The words that a message only passes on."""
        return self.body.quoted if isinstance(self.body, Message) else ""

    @property
    def sender(self) -> str:
        """The name that a speaker, a file or a page came with."""
        body: Body = self.body
        match body:
            case Message() | Experience():
                return body.sender
            case ToolResult():
                return body.facts.sender
        return ""

    @property
    def speaker(self) -> str:
        """Who said it. Only the owner is ever plainly `owner`, whatever name someone else gives."""
        if self.origin == "owner":
            return "owner"
        if isinstance(self.body, Answer):
            return "duoduo"
        tool = self.body.name if isinstance(self.body, ToolUse | ToolResult) else ""
        name = " ".join((self.sender or tool or self.source).split())
        return f"{name[:60]} ({self.origin})"

    def to_json(self) -> Json:
        return {
            "v": VERSION,
            "seq": self.seq,
            "id": self.id,
            "ts": self.ts,
            "type": self.type.value,
            "origin": self.origin,
            "source": self.source,
            "session_key": self.session_key,
            "payload": self.body.to_json(),
        }


def from_json(data: object) -> Event:
    """Raises ValueError for anything that is not an event."""
    stored = msgspec.convert(data, Envelope)
    check_version(stored.v, "The spine")
    if stored.type not in BODIES:
        raise ValueError(f"there is no event type {stored.type!r}")
    body = BODIES[stored.type].from_json(stored.payload)
    return Event(
        stored.session_key, body, stored.origin, stored.source, stored.ts, stored.seq, stored.id
    )


def is_a(event: Event | None, kind: type[B]) -> TypeGuard[Event[B]]:
    return event is not None and isinstance(event.body, kind)


def is_answer(event: Event) -> TypeGuard[Event[Answer]]:
    return isinstance(event.body, Answer)


def is_outgoing(event: Event) -> bool:
    """Whether the event waits in its session's outbox until a reader has it."""
    body = event.body
    match body:
        case Reply() | Notice():
            return not body.silent
        case Failed() | ApprovalRequested():
            return True
        case Message() | Experience() | Input() | Step() | ToolUse() | ToolResult() | Delta():
            return False
        case Compacted() | Cleared() | Undone() | Redacted() | Bookkeeping():
            return False
        case _:
            assert_never(body)


def seq_of(event_id: str) -> int:
    """Ids look like `e42-9f3a`. Anything else gives 0, which is no event's place."""
    digits = event_id[1:].partition("-")[0]
    if digits.isascii() and digits.isdigit() and len(digits) < 18:
        return int(digits)
    return 0
