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
