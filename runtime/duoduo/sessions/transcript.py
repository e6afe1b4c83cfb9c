"""A conversation as a person reads it: what was said since the last clear, with each tool call beside its result."""

from itertools import islice
from typing import Any

from duoduo.store import events
from duoduo.store.store import Store

_SHOWN = (events.MESSAGE, events.STEP, events.TOOL_USE, events.TOOL_RESULT, events.NOTICE, *events.ANSWERS)
MAX_TEXT = 30_000


def entries(store: Store, key: str, limit: int) -> list[dict[str, Any]]:
    """About the last `limit` entries, oldest first."""
    found, results, dropped = [], {}, set[int]()
    for event in islice(store.boxes.backwards(key, *_SHOWN, events.CLEARED, events.UNDONE), limit):
        payload = event.payload
        dropped.update(payload.get("drops", ()))
        if event.type == events.CLEARED:
            break
        if event.type == events.TOOL_RESULT:
            results[payload["call_id"]] = event
        elif event.seq not in dropped and event.type != events.UNDONE and not payload.get("silent"):
            entry = {
                "id": event.id,
                "ts": event.ts,
                "type": event.type,
                "origin": event.origin,
                "speaker": event.speaker,
            }
            entry["text"] = event.text[:MAX_TEXT] + "…" * (len(event.text) > MAX_TEXT)
            details: dict[str, Any] = {
                name: payload[name]
                for name in ("attachments", "footer", "usage", "code", "job", "quoted")
                if name in payload
            }
            if event.type == events.TOOL_USE:
                result = results.get(payload["call_id"])
                details = {"name": payload["name"], "arguments": payload["arguments"][:MAX_TEXT], "done": bool(result)}
                details |= {"text": result.text, "error": result.payload["error"]} if result else {}
            found.append(
                entry
                | details
                | {"unread": event.type in events.OUTGOING and store.boxes.holds(key, "outbox", event.seq)}
            )
    return found[::-1]
