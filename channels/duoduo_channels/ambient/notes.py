"""The lines of `notes.md` that a page writes: whose a badge is, and how the name is heard."""

import re

from duoduo.refusal import Refusal
from duoduo_base import atomic
from duoduo_channels.ambient.room import MAX_NOTES_CHARS, Room
from duoduo_perception.judge import mishearing
from duoduo_perception.judge.name import marked

_PERSON = r"[^\W\d_][\w'’ .-]{0,39}"
_NAMING = re.compile(
    r"(?i)\b(V\d+(?:(?:, ?|,? and )V\d+)*) (?:is|are(?: both| all)?) "
    r"(?!V\d|not\b)(\w[\w'’ .-]{0,39}?)(?=\.?\s*$|[.,;] )",
    re.MULTILINE,
)


def names(notes: str) -> dict[str, str]:
    """By badge, from sentences such as "V2 and V4 are both Bo"."""
    found = {}
    for badges, person in _NAMING.findall(notes):
        for badge in re.findall(r"V\d+", badges.upper()):
            found[badge] = person
    return found


def name_badge(room: Room, badge: str, given: str) -> None:
    """Takes the place of a row that says only who that badge is."""
    person = " ".join(given.split()).rstrip(".")
    if not re.fullmatch(_PERSON, person):
        raise Refusal("bad_name", "A name is up to 40 letters, spaces, hyphens and apostrophes.")
    earlier = re.compile(rf"\ufeff?{badge} is [^.]{{1,40}}\.?\s*")
    _add_row(room, f"{badge} is {person}.", in_place_of=earlier)


def teach(room: Room, spelling: str, name: str) -> bool:
    """Whether these words were new as a way to hear the name."""
    if marked(spelling, name, room.notes()) in ("@", "="):
        return False
    _add_row(room, mishearing.note(spelling, name))
    return True


def _add_row(room: Room, new: str, in_place_of: re.Pattern[str] | None = None) -> None:
    if len(room.notes()) + len(new) >= MAX_NOTES_CHARS:
        raise Refusal("notes_too_long", f"The notes are full. Shorten {room.notes_file}.")
    text = room.notes_file.read_bytes().decode() if room.notes_file.exists() else ""
    end = "\r\n" if "\r\n" in text else "\n"
    rows = [row for row in text.splitlines() if not (in_place_of and in_place_of.fullmatch(row))]
    if text.rfind("<!--") > text.rfind("-->"):
        rows.append("-->")
    atomic.write(room.notes_file, end.join([*rows, new, ""]).encode())
