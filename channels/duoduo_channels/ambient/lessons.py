"""Learning how the name is heard, from someone who says it a few times."""

import time
from dataclasses import dataclass, field

from duoduo_channels.ambient import notes
from duoduo_channels.ambient.room import Room
from duoduo_channels.ambient.talk import Said
from duoduo_perception.judge import mishearing
from duoduo_perception.judge.local import UNKNOWN, may_be_same

TIMES = 3
SECONDS = 60  # After so long, what is said is the room's talk again.


@dataclass
class Lesson:
    left: int = TIMES
    began: float = field(default_factory=time.time)
    teacher: str = UNKNOWN  # The first badge that takes part.

    def hear(self, room: Room, said: Said, name: str) -> str:
        """Gives what to show. Nothing for what is the room's talk, and not the name alone."""
        spelling = mishearing.spelling_of(said.text)
        is_another = not may_be_same(self.teacher, said.speaker)
        if not spelling or is_another or not mishearing.may_stand_for(spelling, name):
            return ""
        if self.teacher == UNKNOWN:
            self.teacher = said.speaker
        self.left -= 1
        if notes.teach(room, spelling, name):
            return f"Heard as “{spelling}”. That now counts as {name}."
        return f"Heard as “{spelling}”, which counts as {name} already."
