"""Learning how the name is heard, from someone who says it a few times."""

import time
from dataclasses import dataclass, field

from duoduo_channels.ambient import notes
from duoduo_channels.ambient.room import Room
from duoduo_perception.judge import mishearing

TIMES = 3
SECONDS = 60  # After so long, what is said is the room's talk again.


@dataclass
class Lesson:
    left: int = TIMES
    began: float = field(default_factory=time.time)

    def hear(self, room: Room, text: str, name: str) -> str:
        """Gives what to show. Nothing if the text is too long to be the name alone."""
        spelling = mishearing.spelling_of(text)
        if not spelling:
            return ""
        self.left -= 1
        if notes.teach(room, spelling, name):
            return f"Heard as “{spelling}”. That now counts as {name}."
        return f"Heard as “{spelling}”, which counts as {name} already."
