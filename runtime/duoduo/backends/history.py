"""A conversation as the model knows it, rebuilt from the timeline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import assert_never, cast

from duoduo.events import (
    ApprovalRequested,
    B,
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
    Redacted,
    Reply,
    Step,
    ToolResult,
    ToolUse,
    Undone,
    Withheld,
    is_a,
    is_answer,
)
from duoduo.model_message import ModelMessage

# What `rebuild` must be given.
READ = (
    Message,
    Input,
    Step,
    ToolUse,
    ToolResult,
    ApprovalRequested,
    Reply,
    Failed,
    Compacted,
    Withheld,
)


@dataclass
class History:
    events: list[Event] = field(default_factory=list)
    # What the inputs among the events point to, by id.
    messages: dict[str, Event[Message]] = field(default_factory=dict)
    compaction: Event[Compacted] | None = None
    withheld: list[Event[Withheld]] = field(default_factory=list)
    # Rows of the board that the system prompt lacks, by digest. The turn's builder sets them.
    new_rows: dict[str, str] = field(default_factory=dict, compare=False)
    hosted: bool = field(default=False, compare=False)  # Its model is. The builder sets this too.
    # What old events were last turned into for a model, by number, and under which conditions.
    encoded: dict[int, ModelMessage] = field(default_factory=dict, compare=False)
    encoded_under: object = field(default=None, compare=False)

    @property
    def runtime(self) -> str:
        """The runtime that made this history. Empty while there is none."""
        if self.compaction:
            return self.compaction.body.runtime
        inputs = self.inputs()
        return inputs[0].body.runtime if inputs else ""

    @property
    def began(self) -> str:
        """The time of its first message, as far as that is known. Empty while there is none."""
        if self.compaction:
            return self.compaction.body.began or self.compaction.ts
        first = next(iter(self.messages.values()), None)
        return first.ts if first else ""

    @property
    def local_only(self) -> bool:
        """Whether it holds words that must not leave this machine."""
        if self.hosted:  # They are then left out.
            return False
        if self.compaction and self.compaction.body.local_only:
            return True
        return any(message.body.stays_local for message in self.messages.values())

    def left_out(self, also: Withheld | None = None) -> Withheld:
        """Everything that is withheld, as one record."""
        records = [event.body for event in self.withheld]
        if also:
            records.append(also)
        return Withheld(
            events=tuple(seq for record in records for seq in record.events),
            pictures=tuple(file for record in records for file in record.pictures),
            reasoning=tuple(seq for record in records for seq in record.reasoning),
            outdated=tuple(seq for record in records for seq in record.outdated),
        )

    def boards(self) -> list[tuple[str, ...]]:
        """The states that the board has had in this history, oldest first."""
        return [shown.body.board for shown in self.inputs() if shown.body.board is not None]

    def inputs(self) -> list[Event[Input]]:
        return _of_kind(self.events, Input)

    def fleeting(self) -> list[Event[ToolResult]]:
        """The outlines and pictures of pages and windows that are still sent, oldest first."""
        outdated = set(self.left_out().outdated)
        results = _of_kind(self.events, ToolResult)
        return [each for each in results if each.body.facts.fleeting and each.seq not in outdated]

    def live(self) -> list[Event]:
        """The events of the turn that has no answer yet."""
        start = len(self.events)
        while start and not is_answer(self.events[start - 1]):
            start -= 1
        return self.events[start:]

    def live_messages(self) -> list[Event[Message]]:
        """The messages that the turn is answering."""
        inputs = [event for event in self.live() if is_a(event, Input)]
        withdrawn = self.left_out().events
        said = [message for shown in inputs for message in self.said(shown)]
        return [message for message in said if message.seq not in withdrawn]

    def said(self, shown: Event[Input]) -> list[Event[Message]]:
        return [self.messages[name] for name in shown.body.messages if name in self.messages]

    def add(self, event: Event) -> None:
        if is_a(event, Compacted):
            self.compaction = event
            self.events = [kept for kept in self.events if _survives(kept, event.body)]
            said = [message for shown in self.inputs() for message in self.said(shown)]
            self.messages = {message.id: message for message in said}
            start = _start(event.body)
            self.withheld = [record for record in self.withheld if record.seq >= start]
        elif is_a(event, Withheld):
            self.withheld.append(event)
        elif _belongs(event.body):
            self.events.append(event)


def rebuild(newest_first: Iterable[Event], find: Callable[[str], Event | None]) -> History:
    """Read back only as far as the last summary, so the cost does not grow with a session's age."""
    history = History()
    passed: dict[str, Event] = {}
    for event in newest_first:
        summary = history.compaction.body if history.compaction else None
        if summary and event.seq < _start(summary):
            break
        if is_a(event, Message):
            passed[event.id] = event
        elif is_a(event, Compacted):
            history.compaction = history.compaction or event
        elif is_a(event, Withheld):
            history.withheld.insert(0, event)
        elif _belongs(event.body) and (summary is None or _survives(event, summary)):
            history.events.append(event)
    history.events.reverse()
    for shown in history.inputs():
        for name in shown.body.messages:
            message = passed.get(name) or find(name)
            if is_a(message, Message):
                history.messages[name] = message
    return history


def _of_kind(events: list[Event], kind: type[B]) -> list[Event[B]]:
    return cast("list[Event[B]]", [event for event in events if isinstance(event.body, kind)])


def _belongs(body: Body) -> bool:
    match body:
        case Input() | Step() | ToolUse() | ToolResult():
            return True
        case Reply():
            return body.command is None
        case Failed():
            return body.command is None and not body.withdrawn
        case ApprovalRequested():
            return body.call is not None
        case Message():  # The model sees it when an input points to it.
            return False
        case Experience() | Notice() | Delta() | Bookkeeping():
            return False
        case Compacted() | Cleared() | Undone() | Redacted():
            return False
        case _:
            assert_never(body)


def _start(summary: Compacted) -> int:
    return min((summary.through, *summary.keep))


def _survives(event: Event, summary: Compacted) -> bool:
    return event.seq > summary.through or event.seq in summary.keep
