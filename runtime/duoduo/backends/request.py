"""From stored history to a request that any server accepts. These are pure functions of the history."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duoduo.backends.history import History, input_images, input_text
from duoduo.backends.seam import Turn
from duoduo.memory import words
from duoduo.store import events
from duoduo.store.events import Event

Message = dict[str, Any]
IMAGE_TOKENS = 1200
UNKNOWN_OUTCOME = "Interrupted, outcome unknown. Check what happened before you try this again."


@dataclass(frozen=True)
class Shape:
    """What differs between servers."""

    model: str
    window: int
    rejects: frozenset[str] = frozenset()  # Optional parts that this server has refused.


@dataclass(frozen=True)
class Block:
    """Messages that stay together, such as a call and its results."""

    first: Event
    last_seq: int
    messages: list[Message]


def blocks(history: History, files: Path, shape: Shape) -> list[Block]:
    """Whatever the history holds, every call has exactly one result and every result has its call."""
    found: list[Block] = []
    for index, event in enumerate(history.events):
        if event.type == events.INPUT:
            found.append(Block(event, event.seq, [user(history, event, files, shape)]))
        elif event.type == events.STEP:
            found.append(_step(event, _until_next_step(history.events, index), shape))
        elif event.type in events.ANSWERS and found and found[-1].first.type not in events.ANSWERS:
            failed = event.type == events.ERROR
            text = f"[This turn ended without a reply: {event.text}]" if failed else event.text or "[No reply needed.]"
            found.append(Block(event, event.seq, [_assistant(text, event, shape)]))
    return found


def messages(system: str, history: History, kept: list[Block]) -> list[Message]:
    if history.compaction:
        system += f"\n\n# Earlier in this conversation\nA record, not a request.\n\n{history.compaction.text}"
    merged: list[Message] = [{"role": "system", "content": system}]
    for message in (message for block in kept for message in block.messages):
        # Some chat templates insist that the user and the assistant take turns.
        if message["role"] == merged[-1]["role"] == "user":
            merged[-1] = {"role": "user", "content": _joined(merged[-1]["content"], message["content"])}
        else:
            merged.append(message)
    return merged


def of_turn(turn: Turn, shape: Shape) -> list[Message]:
    return messages(turn.setup.system, turn.history, blocks(turn.history, turn.files, shape))


def size(sent: list[Message]) -> int:
    total = 0
    for message in sent:
        for part in parts(message["content"] or ""):
            total += words.tokens(part["text"]) if "text" in part else IMAGE_TOKENS
        total += 6 + words.tokens(message.get("reasoning_content", ""))
        total += sum(12 + words.tokens(call["function"]["arguments"]) for call in message.get("tool_calls", ()))
    return total


def as_text(block: Block) -> str:
    rows = []
    for message in block.messages:
        text = " ".join(part.get("text", "[image]") for part in parts(message["content"] or ""))
        calls = [
            f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", ())
        ]
        rows.append(f"{message['role']}: {' '.join([text, *calls]).strip()}")
    return "\n".join(rows)


def user(history: History, event: Event, files: Path, shape: Shape) -> Message:
    text = input_text(history, event, files) or "[Removed.]"
    images = [each for each in input_images(history, event) if (files / each["file"]).exists()]
    if images and "image_url" in shape.rejects:
        return {"role": "user", "content": f"{text}\n\n[You cannot see images. Say so if they matter.]"}
    urls = [f"data:{e['type']};base64,{base64.b64encode((files / e['file']).read_bytes()).decode()}" for e in images]
    shown = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": parts(text) + shown if shown else text}


def _assistant(text: str | None, event: Event, shape: Shape) -> Message:
    message: Message = {"role": "assistant", "content": text}
    reasoning = event.payload.get("reasoning")
    if reasoning and event.payload.get("model") == shape.model and "reasoning_content" not in shape.rejects:
        message["reasoning_content"] = reasoning
    return message


def _step(step: Event, later: list[Event], shape: Shape) -> Block:
    results = {event.payload["call_id"]: event for event in later if event.type == events.TOOL_RESULT}
    made = {call["id"]: call for call in step.payload["calls"]}
    # A vendor's program hands its calls over one by one, so its step lists only the first.
    for use in (event.payload for event in later if event.type == events.TOOL_USE):
        made.setdefault(use["call_id"], use | {"id": use["call_id"]})
    calls, answers = [], []
    room = shape.window // 4 // max(1, len(made))
    for call in made.values():
        function = {"name": call["name"], "arguments": _valid(call["arguments"])}
        extra = call.get("extra", {}) if step.payload.get("model") == shape.model else {}
        calls.append({"id": call["id"], "type": "function", "function": function, **extra})
        text = words.clip(results[call["id"]].text, room) if call["id"] in results else UNKNOWN_OUTCOME
        answers.append({"role": "tool", "tool_call_id": call["id"], "content": text or "(no output)"})
    last = max([step.seq, *(result.seq for result in results.values())])
    return Block(step, last, [_assistant(step.text or None, step, shape) | {"tool_calls": calls}, *answers])


def _until_next_step(stored: list[Event], index: int) -> list[Event]:
    end = index + 1
    while end < len(stored) and stored[end].type not in (events.STEP, *events.ANSWERS):
        end += 1
    return stored[index + 1 : end]


def _valid(arguments: str) -> str:
    """Servers refuse a history that holds broken JSON. The call's result already says what was wrong with it."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def parts(content: str | list[Message]) -> list[Message]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _joined(first: str | list[Message], second: str | list[Message]) -> str | list[Message]:
    return (
        f"{first}\n\n{second}" if isinstance(first, str) and isinstance(second, str) else parts(first) + parts(second)
    )
