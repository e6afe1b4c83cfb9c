"""A conversation as the model knows it, rebuilt from the spine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duoduo.store import events
from duoduo.store.events import Event

KEPT = (events.INPUT, events.STEP, events.TOOL_USE, events.TOOL_RESULT, events.ASKED, *events.ANSWERS)
READ = (*KEPT, events.MESSAGE, events.COMPACTED, events.CLEARED, events.UNDONE, events.REDACTED)
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
INLINE_BYTES = 8000


@dataclass
class History:
    events: list[Event] = field(default_factory=list)
    messages: dict[str, Event] = field(default_factory=dict)  # What the inputs among the events point to.
    compaction: Event | None = None

    @property
    def runtime(self) -> str:
        """The runtime that made this history; empty while there is none."""
        makers = [*filter(None, [self.compaction]), *self.inputs()[:1]]
        return str(makers[0].payload["runtime"]) if makers else ""

    def inputs(self) -> list[Event]:
        return [event for event in self.events if event.type == events.INPUT]

    def live(self) -> list[Event]:
        """The events of the turn that has no answer yet."""
        start = len(self.events)
        while start and self.events[start - 1].type not in events.ANSWERS:
            start -= 1
        return self.events[start:]

    def said(self, shown: Event) -> list[Event]:
        return [self.messages[name] for name in shown.payload["messages"] if name in self.messages]

    def add(self, event: Event) -> None:
        if event.type == events.COMPACTED:
            self.compaction = event
            self.events = [kept for kept in self.events if _survives(kept, event)]
            self.messages = {message.id: message for shown in self.inputs() for message in self.said(shown)}
        elif _belongs(event):
            self.events.append(event)


def rebuild(newest_first: Iterable[Event], find: Callable[[str], Event | None]) -> History:
    """Read back only as far as the last clear or summary, so the cost does not grow with the session's age."""
    history, dropped, passed = History(), set[int](), {}
    for event in newest_first:
        summary = history.compaction
        if event.type == events.CLEARED or (
            summary and event.seq < min(summary.payload["keep"] + [summary.payload["through"]])
        ):
            break
        dropped.update(event.payload.get("drops", ()))
        if event.type == events.MESSAGE:
            passed[event.id] = event
        elif event.seq in dropped:
            continue
        elif event.type == events.COMPACTED:
            history.compaction = summary or event
        elif _belongs(event) and (not summary or _survives(event, summary)):
            history.events.append(event)
    history.events.reverse()
    wanted = (name for shown in history.inputs() for name in shown.payload["messages"])
    history.messages = {name: message for name in wanted if (message := passed.get(name) or find(name))}
    return history


def input_text(history: History, shown: Event, files: Path) -> str:
    """One input as the model reads it: our notes, then each message, labelled unless it is the owner's."""
    parts = [shown.payload.get("notes", "")]
    for message in history.said(shown):
        if quoted := message.payload.get("quoted"):
            parts.append("[Quoted or forwarded; not the sender's own words]\n> " + quoted.replace("\n", "\n> "))
        plain = (message.origin == "owner" and not message.payload.get("shared")) or not message.seq
        # Indenting keeps a sender from forging another speaker's label at the start of a line.
        indented = message.text if message.origin == "internal" else message.text.replace("\n", "\n  ")
        parts.append(message.text if plain else f"[From {message.speaker}]\n  {indented}")
        parts += [_attachment_text(attachment, files) for attachment in message.payload.get("attachments", ())]
    return "\n\n".join(filter(None, parts))


def input_images(history: History, shown: Event) -> list[dict[str, Any]]:
    attached = (each for message in history.said(shown) for each in message.payload.get("attachments", ()))
    return [each for each in attached if each["type"] in IMAGE_TYPES and each["size"] <= 10_000_000]


def _attachment_text(attachment: dict[str, Any], files: Path) -> str:
    path = files / attachment["file"]
    label = f"[Attached file, {attachment['size']} bytes: {path}]"
    if attachment["size"] <= INLINE_BYTES and attachment["type"] not in IMAGE_TYPES and path.exists():
        content: bytes = path.read_bytes()
        if b"\0" not in content:
            return f"{label}\n> " + content.decode("utf-8-sig", "replace").replace("\n", "\n> ")
    return label


def _belongs(event: Event) -> bool:
    return event.type in KEPT and not event.payload.get("command") and "action" not in event.payload


def _survives(event: Event, summary: Event) -> bool:
    return bool(event.seq > summary.payload["through"] or event.seq in summary.payload["keep"])
