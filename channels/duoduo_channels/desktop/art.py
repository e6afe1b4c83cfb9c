"""Drawing the two characters, by posing the parts in characters.svg."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from duoduo_channels.desktop.activity import Mood
from duoduo_channels.desktop.preferences import Character

FRAMES = 8  # In one turn of a movement.
SIDE = 100  # Of the frame that one character is drawn in.
_BESIDE = 66  # From one character to the other, which leaves them overlapping like the mark.
_SHOULDER = QPointF(19, 67)
_FEET = QPointF(50, 96)


class Pose(NamedTuple):
    """Arms are in degrees from hanging down."""

    eyes: str
    mouth: str
    left_arm: float = 20
    right_arm: float = 20
    tilt: float = 0
    height: float = 1  # Below 1 it is squashed.


def pose_of(mood: Mood, turn: float) -> Pose:
    """`turn` goes from 0 to 1 through a movement, and is 0 at rest."""
    swing = math.sin(2 * math.pi * turn)
    match mood:
        case Mood.IDLE:
            return Pose("closed" if turn else "open", "smile")
        case Mood.WORKING:
            return Pose("intent", "set", -50 + 22 * swing, -50 - 22 * swing, 0, 1 + 0.02 * swing)
        case Mood.DONE:
            return Pose("glad", "laugh", 125, 125, 0, 1 + 0.04 * swing)
        case Mood.BLOCKED:
            return Pose("worried", "down", 4, 4, 0, 0.93)
        case Mood.INPUT_NEEDED:
            return Pose("open", "smile", 20, 20, -8 + 2 * swing)
        case Mood.APPROVAL:
            return Pose("open", "round", 20, 128 + 14 * swing)


def width_of(character: Character) -> int:
    return SIDE + _BESIDE if character == Character.BOTH else SIDE


def draw(painter: QPainter, character: Character, mood: Mood, frame: int) -> None:
    """In a frame that is SIDE high."""
    pose = pose_of(mood, frame / FRAMES)
    painter.save()
    if character == Character.BOTH:
        _draw_one(painter, Character.MOSS, _mirrored(pose))
        painter.translate(_BESIDE, 0)
        _draw_one(painter, Character.AMBER, pose)
    else:
        _draw_one(painter, character, pose)
    if mood != Mood.IDLE:
        _draw_part(painter, f"sign-{mood}")
    painter.restore()


def icon(mood: Mood, *, is_awake: bool = True) -> QIcon:
    picture = QPixmap(64, 64)
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(64 / SIDE, 64 / SIDE)
        draw(painter, Character.MOSS, mood, 0 if is_awake else 1)
    awake = QIcon(picture)
    return awake if is_awake else QIcon(awake.pixmap(64, 64, QIcon.Mode.Disabled))


def _mirrored(pose: Pose) -> Pose:
    return pose._replace(left_arm=pose.right_arm, right_arm=pose.left_arm, tilt=-pose.tilt)


def _draw_one(painter: QPainter, character: Character, pose: Pose) -> None:
    painter.save()
    painter.translate(_FEET)
    painter.rotate(pose.tilt)
    painter.scale(2 - pose.height, pose.height)
    painter.translate(-_FEET)
    _draw_arms(painter, character, pose, in_front=False)
    for part in (character, "cheeks", f"eyes-{pose.eyes}", f"mouth-{pose.mouth}"):
        _draw_part(painter, part)
    _draw_arms(painter, character, pose, in_front=True)
    painter.restore()


def _draw_arms(painter: QPainter, character: Character, pose: Pose, *, in_front: bool) -> None:
    """An arm that turns inward is in front of the body."""
    for is_right, angle in ((False, pose.left_arm), (True, pose.right_arm)):
        if (angle < 0) != in_front:
            continue
        painter.save()
        if is_right:
            painter.translate(SIDE, 0)
            painter.scale(-1, 1)
        if in_front:
            painter.translate(5, 9)
        painter.translate(_SHOULDER)
        painter.rotate(angle)
        painter.translate(-_SHOULDER)
        _draw_part(painter, f"{character}-arm")
        painter.restore()


def _draw_part(painter: QPainter, name: str) -> None:
    _parts().render(painter, name, _parts().boundsOnElement(name))


@functools.cache
def _parts() -> QSvgRenderer:
    return QSvgRenderer(str(Path(__file__).with_name("characters.svg")))
