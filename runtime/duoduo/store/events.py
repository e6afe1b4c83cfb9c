"""The event: the one record of anything that happens."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from duoduo.store.files import VERSION, check_version

Origin = Literal["owner", "assistant", "guest", "task", "internal"]
ORIGINS: tuple[Origin, ...] = ("owner", "assistant", "guest", "task", "internal")
OWNER = "owner"  # The audience of every conversation that only the owner can read.
EVERYONE = "*"  # Among audiences: the events of every conversation, which only the owner may see.

MESSAGE = "channel.message"
EXPERIENCE = "experience.recorded"  # Another assistant's report; it expects no reply.
INPUT = "agent.input"  # The moment at which the model is shown messages.
STEP = "agent.step"  # A model's answer that calls tools.
TOOL_USE = "agent.tool_use"
TOOL_RESULT = "agent.tool_result"
RESULT = "agent.result"
ERROR = "agent.error"
NOTICE = "agent.notice"
DELTA = "agent.delta"  # Live only, never stored.
USAGE = "model.usage"
COMPACTED = "session.compacted"
CLEARED = "session.cleared"
UNDONE = "session.undone"
DELIVERED = "outbox.delivered"
ASKED = "approval.requested"
DECIDED = "approval.decided"
REDACTED = "spine.redacted"

ANSWERS = (RESULT, ERROR)
OUTGOING = (RESULT, ERROR, NOTICE, ASKED)


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    id: str
    ts: str
    type: str
    origin: Origin
    source: str
    session_key: str
    payload: dict[str, Any]

    @property
    def text(self) -> str:
        return str(self.payload.get("text", ""))

    @property
    def audience(self) -> str:
        return self.session_key if self.payload.get("shared") else OWNER

    @property
    def speaker(self) -> str:
        """Who said it. Only the owner is ever plainly `owner`, whatever name someone else gives."""
        if self.origin == "owner":
            return "owner"
        if self.type in ANSWERS:
            return "duoduo"
        name = " ".join(str(self.payload.get("sender") or self.payload.get("name") or self.source).split())[:60]
        return f"{name} ({self.origin})"

    def to_json(self) -> dict[str, Any]:
        return {"v": VERSION} | {name: getattr(self, name) for name in self.__slots__}

    def encode(self) -> bytes:
        return json.dumps(self.to_json(), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

    @staticmethod
    def decode(line: bytes) -> "Event":
        fields = json.loads(line)
        check_version(fields.pop("v"), "The spine")
        return Event(**fields)


def seq_of(event_id: str) -> int:
    """Ids look like `e42-9f3a`. Anything else gives 0, which is no event's place."""
    digits = event_id[1:].partition("-")[0]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 18 else 0
