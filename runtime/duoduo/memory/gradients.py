"""Text gradients: which way a line should move, and the words that say so."""

from collections.abc import Callable
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Struct

from duoduo.events import Origin, seq_of

Direction = Literal["new", "helped", "missed", "idle", "wrong"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
Basis = Literal[
    "explicit",  # Code found a request in so many words.
    "remembered",  # The model called Remember while the owner was there.
    "proposed",  # A partition's reading.
    "candidate",  # It waits for repetition or the owner's confirmation.
]


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    event: str
    quote: str
    origin: Origin
    speaker: str
    ts: str


class Placement(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What was asked for along with a line's words."""

    project: str = ""  # The page of the project that it belongs to.
    until: str = ""
    replaces: str = ""  # A line's id.


class Gradient(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    ts: str
    audience: str
    direction: Direction
    text: str
    evidence: Annotated[tuple[Evidence, ...], msgspec.Meta(min_length=1)]
    origin: Origin  # The least trusted origin among the evidence.
    basis: Basis
    line: str = ""
    about: str = ""  # Set for a note that belongs in this subject's dossier.
    verbatim: bool = False  # The text is whole sentences of the owner's, not a model's wording.
    unsure: bool = (
        False  # The words may only have been passed on, so repeating them proves nothing.
    )
    placement: Placement = Placement()

    @property
    def seqs(self) -> set[int]:
        return {seq_of(evidence.event) for evidence in self.evidence}

    @property
    def speaker(self) -> str:
        return next(each.speaker for each in self.evidence if each.origin == self.origin)

    @property
    def quotes(self) -> list[str]:
        return [evidence.quote for evidence in self.evidence]

    @property
    def words(self) -> str:
        return " ".join([self.text, *self.quotes])

    @property
    def only_tests(self) -> bool:
        """Whether it speaks of a line's use, and not of what is true."""
        return self.direction in ("helped", "idle")


Test = Callable[[Gradient], bool]
