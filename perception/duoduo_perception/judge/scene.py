"""What a judge is shown."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta

ASSISTANT = "assistant"
MAX_REMARKS = 12
MAX_CHARS = 600
Seconds = Annotated[float, Meta(gt=-1e18, lt=1e18)]  # Any finite time.


@dataclass(frozen=True)
class Remark:
    speaker: str
    text: str
    ago: Seconds = 0  # From its end to the start of the remark being judged.
    addressed: bool = False  # An earlier remark that was taken as a request.

    @property
    def brief(self) -> str:
        """Who is addressed shows at the ends of a long speech."""
        text = " ".join(self.text.split())
        if len(text) <= MAX_CHARS:
            return text
        half = MAX_CHARS // 2
        return f"{text[:half]} … {text[-half:]}"


@dataclass(frozen=True)
class Scene:
    name: str
    notes: str
    earlier: tuple[Remark, ...]
    last: Remark  # The one to judge.


class Verdict(NamedTuple):
    addressed: bool
    doubtful: bool = False
