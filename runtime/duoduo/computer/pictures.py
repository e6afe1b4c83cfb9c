"""A screenshot, with secret fields painted over and a step's control marked."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

MAX_SIDE = 1600
_MARGIN = 4


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def moved(self, x: float, y: float) -> "Box":
        return Box(self.x + x, self.y + y, self.width, self.height)

    @property
    def middle(self) -> tuple[int, int]:
        return round(self.x + self.width / 2), round(self.y + self.height / 2)

    def holds(self, x: float, y: float) -> bool:
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height

    def overlap(self, other: "Box") -> float:
        """The area that the two share."""
        across = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        down = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(0, across) * max(0, down)

    def is_much_like(self, other: "Box") -> bool:
        return self.overlap(other) > 0.8 * max(self.overlap(self), other.overlap(other))

    def corners(self, margin: float = 0) -> tuple[float, float, float, float]:
        right = self.x + self.width + margin
        bottom = self.y + self.height + margin
        return self.x - margin, self.y - margin, right, bottom


def finished(shot: bytes, hidden: Sequence[Box], mark: Box | None = None) -> bytes:
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    for box in hidden:
        pen.rectangle(box.corners(1), fill="black")
    if mark:
        pen.rectangle(mark.corners(_MARGIN), outline="red", width=_MARGIN)
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    output = io.BytesIO()
    picture.save(output, "JPEG", quality=75)
    return output.getvalue()
