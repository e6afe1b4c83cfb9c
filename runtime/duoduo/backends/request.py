"""From stored history to a prompt that any server accepts."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from duoduo.backends import inputs, readings
from duoduo.backends.backend import TurnInProgress
from duoduo.backends.history import History
from duoduo.events import (
    Answer,
    Event,
    Input,
    Opaque,
    Reply,
    Step,
    StepCall,
    ToolResult,
    ToolUse,
    Withheld,
    is_a,
    is_answer,
)
from duoduo.memory import words
from duoduo.model_message import (
    Image,
    MessagePart,
    ModelMessage,
    Prompt,
    Text,
    ToolCall,
    ToolOutput,
    from_assistant,
)

IMAGE_TOKENS = 1200
UNKNOWN_OUTCOME = "Interrupted, outcome unknown. Check what happened before you try this again."
UNSEEN_IMAGES = "[You cannot see images. Say so if they matter.]"
MISSING_IMAGES = "[A picture is left out, because it could not be sent. Say so if it matters.]"
OUTDATED = "[Old view left out.]"
# The formats of the opaque data that chat completions leaves on the spine.
REASONING_CONTENT = "reasoning_content"
CALL_FIELDS = "call_fields"


class ModelLimits(Struct, frozen=True):
    model: str
    window: int
    sees_images: bool = True
    left_out: Withheld = msgspec.field(
        default_factory=Withheld
    )  # Beside what the history itself withholds.


class Block(Struct, frozen=True):
    """Messages that stay together, such as a call and its results."""

    first: Event
    last_seq: int
    messages: list[ModelMessage]


def blocks(history: History, files: Path, limits: ModelLimits) -> list[Block]:
    """Whatever the history holds, every call has exactly one result and every result its call."""
    encoder = _Encoder(history, files, limits)
    found: list[Block] = []
    for index, event in enumerate(history.events):
        if event.seq in history.encoded:
            found.append(Block(event, event.seq, [history.encoded[event.seq]]))
        elif is_a(event, Input):
            found.append(Block(event, event.seq, [encoder.kept_user(event)]))
        elif is_a(event, Step):
            found.append(encoder.step(event, _until_next_step(history.events, index)))
        elif is_answer(event) and found and not is_answer(found[-1].first):
            history.encoded[event.seq] = encoder.answer(event)
            found.append(Block(event, event.seq, [history.encoded[event.seq]]))
    return found


def summary_of(history: History, left_out: Withheld | None = None) -> str:
    summary = history.compaction
    if summary is None or summary.seq in history.left_out(left_out).events:
        return ""
    if history.hosted and summary.body.local_only:
        return ""
    return summary.body.text


def assemble(
    system: str, history: History, kept: list[Block], left_out: Withheld | None = None
) -> Prompt:
    summary = summary_of(history, left_out)
    if summary:
        heading = "# Earlier in this conversation\nA record, not a request."
        system = f"{system}\n\n{heading}\n\n{summary}"
    messages: list[ModelMessage] = []
    for block in kept:
        for message in block.messages:
            # Some chat templates insist that the user and the assistant take turns.
            if messages and messages[-1].role == message.role == "user":
                messages[-1] = ModelMessage("user", messages[-1].parts + message.parts)
            else:
                messages.append(message)
    return Prompt(system, tuple(messages))


def of_turn(turn: TurnInProgress, limits: ModelLimits) -> Prompt:
    kept = blocks(turn.history, turn.files, limits)
    return assemble(turn.setup.system, turn.history, kept, limits.left_out)


def size(prompt: Prompt) -> int:
    """A cautious count of tokens."""
    return 6 + words.tokens(prompt.system) + size_of(prompt.messages)


def size_of(messages: Iterable[ModelMessage]) -> int:
    return sum(6 + sum(map(_part_size, message.parts)) for message in messages)


def as_text(block: Block) -> str:
    """A block as a summariser reads it."""
    rows = []
    for message in block.messages:
        text = " ".join(filter(None, map(_part_text, message.parts)))
        rows.append(f"{message.role}: {text}")
    return "\n".join(rows)


def user(history: History, shown: Event[Input], files: Path, limits: ModelLimits) -> ModelMessage:
    return _Encoder(history, files, limits).user(shown)


class _Encoder:
    """Turns events into messages for one model."""

    def __init__(self, history: History, files: Path, limits: ModelLimits) -> None:
        self._history = history
        self._files = files
        self._limits = limits
        self._left_out = history.left_out(limits.left_out)
        self._withdrawn = Withheld(events=self._left_out.events)
        conditions = (limits, self._left_out, history.hosted, history.new_rows, history.compaction)
        if history.encoded_under != conditions:
            history.encoded_under = conditions
            history.encoded = {}

    def kept_user(self, shown: Event[Input]) -> ModelMessage:
        """Plain messages are encoded once, and not again for each later call."""
        history = self._history
        message = self.user(shown)
        has_files = any(said.body.attachments for said in history.said(shown))
        takes_new_rows = bool(history.new_rows) and shown is history.inputs()[0]
        if not has_files and not takes_new_rows:
            history.encoded[shown.seq] = message
        return message

    def user(self, shown: Event[Input]) -> ModelMessage:
        text = inputs.input_text(
            self._history, shown, self._files, self._left_out, self._limits.window
        )
        text, images = self._with_pictures(text or "[Removed.]", shown)
        return ModelMessage("user", (Text(text), *images))

    def answer(self, event: Event[Answer]) -> ModelMessage:
        body = event.body
        if event.seq in self._left_out.events:
            return from_assistant(inputs.LEFT_OUT)
        if isinstance(body, Reply):
            text = Text(body.text or "[No reply needed.]")
            return ModelMessage("assistant", (*self._opaque(event.seq, body), text))
        if body.cut:
            return from_assistant(body.text)
        if body.code == "content_refused":  # The server's words may quote what it refused.
            return from_assistant("[This turn ended without a reply: it was refused.]")
        return from_assistant(f"[This turn ended without a reply: {body.text}]")

    def step(self, step: Event[Step], later: list[Event]) -> Block:
        calls = _calls(step.body, later)
        results = {event.body.call_id: event for event in later if is_a(event, ToolResult)}
        room = self._limits.window // 4 // max(1, len(calls))
        outputs = tuple(self._output(call, results.get(call.id), room) for call in calls)
        messages = [self._calling(step, calls), ModelMessage("tool", outputs)]
        last_seq = max((result.seq for result in results.values()), default=step.seq)
        return Block(step, last_seq, messages)

    def _calling(self, step: Event[Step], calls: list[StepCall]) -> ModelMessage:
        is_left_out = step.seq in self._left_out.events
        parts: list[MessagePart] = [*self._opaque(step.seq, step.body)]
        if step.body.text and not is_left_out:
            parts.append(Text(step.body.text))
        for call in calls:
            arguments = "{}" if is_left_out else _valid(call.arguments)
            fields = None
            if call.extra and self._replays(step.seq, step.body):
                fields = Opaque(CALL_FIELDS, call.extra)
            parts.append(ToolCall(call.id, call.name, arguments, fields))
        return ModelMessage("assistant", tuple(parts))

    def _replays(self, seq: int, made: Step | Reply) -> bool:
        is_withheld = seq in self._left_out.reasoning or seq in self._left_out.events
        return made.model == self._limits.model and not is_withheld

    def _opaque(self, seq: int, made: Step | Reply) -> list[Opaque]:
        if not self._replays(seq, made):
            return []
        if made.reasoning:
            return [Opaque(REASONING_CONTENT, made.reasoning), *made.opaque]
        return list(made.opaque)

    def _output(self, call: StepCall, result: Event[ToolResult] | None, room: int) -> ToolOutput:
        if result is None:
            return ToolOutput(call.id, call.name, UNKNOWN_OUTCOME)
        if result.seq in self._left_out.events:
            return ToolOutput(call.id, call.name, inputs.LEFT_OUT, error=True)
        if result.seq in self._left_out.outdated:
            heading = result.body.text.partition("\n")[0]
            return ToolOutput(call.id, call.name, f"{heading}\n{OUTDATED}", error=result.body.error)
        text = words.clip(result.body.text, room)
        text, images = self._with_pictures(text if text.strip() else "(no output)", result)
        return ToolOutput(call.id, call.name, text, images, result.body.error)

    def _with_pictures(self, text: str, event: Event) -> tuple[str, tuple[Image, ...]]:
        """An event's pictures, and its text with a word on those that the model will not see."""
        attached = inputs.pictures(self._history, [event], self._files, self._withdrawn)
        if not attached:
            return text, ()
        if not self._limits.sees_images:
            return f"{text}\n\n{UNSEEN_IMAGES}", ()
        wanted = [each for each in attached if each.file not in self._left_out.pictures]
        images = tuple(filter(None, [readings.load(each, self._files) for each in wanted]))
        if len(images) < len(attached):
            return f"{text}\n\n{MISSING_IMAGES}", images
        return text, images


def _calls(step: Step, later: list[Event]) -> list[StepCall]:
    """A vendor's program hands its calls over one by one, so its step lists only the first."""
    made = {call.id: call for call in step.calls}
    for event in later:
        if is_a(event, ToolUse):
            use = event.body
            made.setdefault(use.call_id, StepCall(use.call_id, use.name, use.arguments))
    return list(made.values())


def _until_next_step(stored: list[Event], index: int) -> list[Event]:
    end = index + 1
    while end < len(stored) and not isinstance(stored[end].body, Step | Answer):
        end += 1
    return stored[index + 1 : end]


def _valid(arguments: str) -> str:
    """Servers refuse a history with broken JSON. The call's result says what was wrong with it."""
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return "{}"
    return arguments if isinstance(parsed, dict) else "{}"


def _part_size(part: MessagePart) -> int:
    match part:
        case Text():
            return words.tokens(part.text)
        case Image():
            return IMAGE_TOKENS
        case ToolCall():
            return 12 + words.tokens(part.arguments)
        case ToolOutput():
            return 6 + sum(map(_part_size, part.content))
        case Opaque():
            counted = words.tokens(str(part.data))
            # Signed or encrypted reasoning is about twice as long as the thought in it.
            return counted if isinstance(part.data, str) else counted // 2


def _part_text(part: MessagePart) -> str:
    match part:
        case Text():
            return part.text
        case Image():
            return "[image]"
        case ToolCall():
            return f"{part.name}({part.arguments})"
        case ToolOutput():
            return " ".join(map(_part_text, part.content))
        case Opaque():
            return ""
