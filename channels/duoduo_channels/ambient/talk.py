"""The room's recent talk: what the judge is shown, and what goes beside a request."""

import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template

from duoduo_channels.ambient.room import Settings
from duoduo_perception.judge.scene import ASSISTANT, MAX_REMARKS, Remark


@dataclass(frozen=True)
class Said:
    speaker: str
    text: str
    start: float
    end: float
    addressed: bool = False
    nearly: bool = False  # The judge was in doubt, and said no.
    repeats: str = ""  # The id of the overheard line that this asks again, as a request.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def now(speaker: str, text: str, *, addressed: bool = False, repeats: str = "") -> "Said":
        moment = time.time()
        return Said(speaker, text, moment, moment, addressed, repeats=repeats)


class Talk:
    def __init__(self) -> None:
        self.lines: deque[Said] = deque(maxlen=1000)
        self.cut_short: str | None = None  # What was heard of the last reply, if not all of it.

    def scene(self, said: Said) -> list[Remark]:
        lines = [*list(self.lines)[-MAX_REMARKS:], said]
        return [
            Remark(each.speaker, each.text, max(0, said.start - each.end), each.addressed)
            for each in lines
        ]

    def overheard(self, now: float, settings: Settings) -> list[Said]:
        """The lines since the last request. Earlier ones went with that one to the model."""
        found = []
        chars = 0
        for said in reversed(self.lines):
            if said.addressed or now - said.end > 60 * settings.recent_minutes:
                break
            if said.speaker == ASSISTANT:
                continue
            chars += len(said.text)
            if chars > settings.recent_chars:
                break
            found.append(said)
        return found[::-1]


def context(notes: str, overheard: list[Said], cut_short: str | None, *, withheld: bool) -> str:
    parts = []
    if notes:
        parts.append(prompt("notes", text=notes))
    if withheld:
        parts.append(prompt("withheld"))
    elif overheard:
        talk = "\n".join(f"{said.speaker}: {said.text}" for said in overheard)
        parts.append(prompt("talk", text=talk))
    if cut_short is not None:
        parts.append(prompt("interrupted", text=f'"{cut_short}"'))
    return "\n\n".join(parts)


def prompt(name: str, **values: str) -> str:
    text = (files(__package__) / "prompts" / f"{name}.md").read_text("utf-8")
    return Template(text.strip()).substitute(values)
