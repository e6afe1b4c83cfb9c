"""Erasing a payload from the spine, for a password that was pasted by mistake."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from duoduo.store import events
from duoduo.store.door import Door
from duoduo.store.events import Event
from duoduo.store.spine import Spine

# Only these fields hold prose. The others tie events together and must stay.
_PROSE = {"text", "quoted", "notes", "reasoning", "arguments", "summary", "quote", "content", "before", "after"}


def redact(spine: Spine, door: Door, target: Event, copies: Iterable[str]) -> list[Event]:
    """Erase an event's words, the given copies of them in later events, and the summaries that may repeat them."""
    phrases = {phrase for phrase in (target.text.strip(), *copies) if len(phrase) >= 6}
    phrases |= {json.dumps(phrase, ensure_ascii=False)[1:-1] for phrase in phrases}
    ordered = sorted(phrases, key=len, reverse=True)

    def scrub(text: str) -> str:
        for phrase in ordered:
            text = text.replace(phrase, "*" * len(phrase))
        return text

    def erase(event: Event) -> Event:
        if event.seq == target.seq or (event.type == events.COMPACTED and event.session_key == target.session_key):
            payload = _rewrite(event.payload, lambda text: "[redacted]" if len(text) >= 10 else "")
            return replace(event, payload=payload | ({"attachments": []} if "attachments" in payload else {}))
        return replace(event, payload=_rewrite(event.payload, scrub))

    later = (event for event in spine.after(target.seq) if event.session_key == target.session_key)
    summaries = [event.seq for event in later if event.type == events.COMPACTED]
    payload = {"event": target.id, "retracts": [target.seq, *summaries], "drops": summaries}
    door.record(target.session_key, events.REDACTED, payload, origin="owner")
    for stored in [*target.payload.get("attachments", ()), *filter(None, [target.payload.get("whole")])]:
        shutil.rmtree((door.files(target.session_key) / stored["file"]).parent, ignore_errors=True)
    return spine.erase(target.seq, erase)


def _rewrite(value: Any, change: Any, prose: bool = False) -> Any:
    if isinstance(value, dict):
        return {name: _rewrite(item, change, prose or name in _PROSE) for name, item in value.items()}
    if isinstance(value, list):
        return [_rewrite(item, change, prose) for item in value]
    return change(value) if prose and isinstance(value, str) else value
