"""What the companion shows, worked out from the daemon's events. Nothing here draws."""

from collections import deque
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from duoduo.events import (
    Answer,
    Attachment,
    Cleared,
    Delta,
    Event,
    Failed,
    Input,
    Message,
    Notice,
    Reply,
    Retrying,
    Step,
    ToolResult,
    ToolUse,
    is_outgoing,
)
from duoduo.session_kinds import KERNEL, PARTITION
from duoduo_channels.desktop import SESSION

LINES_SHOWN = 40  # The page has the rest, and the bubble says so.


class Mood(StrEnum):
    IDLE = "idle"
    WORKING = "working"
    DONE = "done"
    BLOCKED = "blocked"
    INPUT_NEEDED = "input-needed"
    APPROVAL = "approval"


class Look(NamedTuple):
    mood: Mood
    label: str


IDLE = Look(Mood.IDLE, "Idle")


class Voice(StrEnum):
    OWNER = "owner"
    DUODUO = "duoduo"
    ASIDE = "aside"


class Said(NamedTuple):
    voice: Voice
    text: str


class Approval(Struct):
    """An entry of `approvals list`."""

    id: str
    session_key: str
    summary: str
    always: str | None = None
    attachments: tuple[Attachment, ...] = ()


class Turn(Struct):
    """An entry of what `now` lists as working."""

    session: str
    tool: str = ""


class Activity:
    """Work in any conversation shows. Words show from the companion's own."""

    def __init__(self) -> None:
        self.lines: deque[Said] = deque(maxlen=LINES_SHOWN)
        self.draft = ""
        self.approvals: Sequence[Approval] = ()
        self.unread: list[str] = []  # Ids of events in the companion's outbox.
        self.reminder = ""  # The name of the last one, while it can be snoozed from the bubble.
        self._tools: dict[str, str] = {}  # By working conversation. Empty while the model thinks.
        self._outages: dict[str, str] = {}  # By conversation: why it waits for the model.
        self._outcome = IDLE  # Of the last thing that duoduo said here.
        self._heard: set[str] = set()

    def look(self) -> Look:
        if self.approvals:
            return Look(Mood.APPROVAL, "Waiting for approval")
        for cause in self._outages.values():
            return Look(Mood.BLOCKED, f"Blocked: {cause}")
        if not self._tools:
            return self._outcome
        tool = self._tools.get(SESSION) or max(self._tools.values())
        return Look(Mood.WORKING, f"Working: {tool}" if tool else "Working")

    def is_answering(self) -> bool:
        return SESSION in self._tools

    def begin_with(self, turns: Sequence[Turn]) -> None:
        """What was under way before a break is void."""
        self._tools = {turn.session: turn.tool for turn in turns}
        self._outages = {}
        self.draft = ""

    def hear(self, event: Event) -> bool:
        """False for an event that has come before: what is unread comes again at each return."""
        is_own = event.session_key == SESSION
        if is_own and is_outgoing(event):
            if event.id in self._heard:
                return False
            self._heard.add(event.id)
        if not PARTITION.holds(event.session_key) and not KERNEL.holds(event.session_key):
            self._follow_work(event)
        if is_own:
            self._follow_words(event)
        return True

    def add_notice(self, notice: Notice) -> None:
        self.lines.append(Said(Voice.DUODUO, _with_files(notice.text, notice.attachments)))
        self.reminder = notice.job if notice.reminder else ""
        if self._outcome.mood == Mood.IDLE:
            self._outcome = Look(Mood.DONE, "Reminder" if notice.reminder else "New message")

    def add_aside(self, text: str) -> None:
        self.lines.append(Said(Voice.ASIDE, text))

    def take_unread(self) -> list[str]:
        unread = self.unread
        self.unread = []
        return unread

    def rest(self, *, even_if_open: bool) -> None:
        """A question or a failure goes on showing until the owner deals with it."""
        if even_if_open or self._outcome.mood == Mood.DONE:
            self._outcome = IDLE

    def _follow_work(self, event: Event) -> None:
        session = event.session_key
        match event.body:
            case Input() | Delta() | ToolResult():
                self._tools[session] = ""
                self._outages.pop(session, None)
            case ToolUse(name=name):
                self._tools[session] = name
                self._outages.pop(session, None)
            case Retrying(text=cause):
                self._outages[session] = cause
            case Reply(command=None | "compact") | Failed(command=None, withdrawn=False):
                self._tools.pop(session, None)
                self._outages.pop(session, None)

    def _follow_words(self, event: Event) -> None:
        match event.body:
            case Message() as message if event.origin == "owner":
                self.lines.append(Said(Voice.OWNER, _with_files(message.text, message.attachments)))
                self._outcome = IDLE
                self.reminder = ""
            case Delta(text=text):
                self.draft += text
            case Retrying():
                self.draft = ""
            case Step(text=text):
                self.draft = ""
                if text.strip():
                    self.lines.append(Said(Voice.DUODUO, text))
            case Cleared():
                self.lines.clear()
            case Notice(silent=False) as notice:
                self.unread.append(event.id)
                if not notice.approval:  # Its window says it better.
                    self.add_notice(notice)
            case Reply() | Failed() as answer:
                self._follow_answer(event, answer)

    def _follow_answer(self, event: Event, answer: Answer) -> None:
        if answer.command is None:
            self.draft = ""
        if not is_outgoing(event):
            return
        self.unread.append(event.id)
        self._outcome = _outcome_of(answer)
        if isinstance(answer, Failed):
            self.add_aside(answer.text)
            return
        self.lines.append(Said(Voice.DUODUO, _with_files(answer.text, answer.attachments)))
        if answer.attachments:
            self.add_aside("Double-click me to get the files from the page.")


def _outcome_of(answer: Answer) -> Look:
    if isinstance(answer, Failed):
        if answer.code == "cancelled":
            return IDLE
        reason = answer.text.strip().rpartition("\n\n")[2] if answer.cut else answer.text
        return Look(Mood.BLOCKED, f"Blocked: {reason}")
    if answer.text.rstrip().endswith(("?", "？")):
        return Look(Mood.INPUT_NEEDED, "Input needed")
    return Look(Mood.DONE, "Done")


def _with_files(text: str, attachments: Sequence[Attachment]) -> str:
    rows = [text.strip(), *(f"Attached: {each.name}" for each in attachments)]
    return "\n".join(filter(None, rows))
