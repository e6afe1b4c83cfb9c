"""The words of a schedule: times of day, days of the week, and days of the year."""

import re
import unicodedata
from datetime import time
from typing import NamedTuple

from duoduo.starting import lazy_pattern

DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
WEEKDAY = r"(?:sun|mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?)(?:day)?"
DAY_SETS = {"daily": "*", "day": "*", "weekday": "1-5", "workday": "1-5", "weekend": "0,6"}
PARTS_OF_DAY = {"morning": 9, "afternoon": 15, "evening": 18, "night": 20}

_MONTH = "|".join([*MONTHS, "sept", *(name[:3] for name in MONTHS)])
_DAY = r"(?<![\w:.])(?P<day>\d\d?)(?:st|nd|rd|th)?(?![\w:]|\.\d| ?[ap]\.?m\b)"
_YEAR = r"(?:,? (?P<year>\d{4})\b)?"
_DAY_FIRST = lazy_pattern(rf"{_DAY}\.? (?:of )?(?P<month>{_MONTH})\b\.?{_YEAR}")
_MONTH_FIRST = lazy_pattern(rf"\b(?P<month>{_MONTH})\.? (?:the )?{_DAY}{_YEAR}")
_MONTH_ALONE = lazy_pattern(rf"^(?:in )?(?P<month>{_MONTH})\.? (?P<year>\d{{4}})\b")
_CLOCK = r"(?P<hour>\d{1,2})(?:[:.](?P<minute>\d\d)(?::00)?)? ?(?:(?P<half>[ap])\.?m\.?)?"
_TIME = lazy_pattern(rf"(?<![\w:.-])(?:{_CLOCK}|(?P<word>noon|midnight))(?![\w:-])")
_PART_OF_DAY = lazy_pattern(rf"\b(?:in the )?({'|'.join(PARTS_OF_DAY)})s?\b")
_RANGE = lazy_pattern(
    rf"(?:from )?\b({WEEKDAY}s?) ?(?:-|to|through|thru|till?|until) ?(?={WEEKDAY})"
)
_FILLER = ("", "every", "each", "at", "on", "and", "the", "of", "o'clock", "@")


class DayOfYear(NamedTuple):
    month: int
    day: int
    year: int | None
    rest: str  # The text without it.


class TimeOfDay(NamedTuple):
    at: time  # 09:00 if the text names none.
    is_named: bool
    words: list[str]  # The other words that matter.


def plain(text: str) -> str:
    """Lower case, with ordinary spaces and hyphens, and with "mon to fri" as "mon-fri"."""
    text = unicodedata.normalize("NFKC", text).lower()
    text = re.sub("[\u200b-\u200f\u2060\ufeff]", " ", text)
    text = re.sub("[\u2010-\u2015]", "-", text)
    return _RANGE.sub(r"\1-", " ".join(text.split()))


def without(match: re.Match[str]) -> str:
    return f"{match.string[: match.start()]} {match.string[match.end() :]}"


def day_of_year(text: str) -> DayOfYear | None:
    """Such as "14 June" or "June 14th, 2028". "June 2028" is its first day."""
    match = _DAY_FIRST.search(text) or _MONTH_FIRST.search(text) or _MONTH_ALONE.search(text)
    if not match:
        return None
    month = [name[:3] for name in MONTHS].index(match["month"][:3]) + 1
    day = int(match.groupdict().get("day", 1))
    year = int(match["year"]) if match["year"] else None
    return DayOfYear(month, day, year, without(match))


def weekday_number(word: str) -> int:
    """As cron counts, from 0 for Sunday."""
    for number, name in enumerate(DAYS):
        if len(word) >= 3 and f"{name}s".startswith(word):
            return number
    raise ValueError(f"{word!r} is not understood")


def time_of_day(text: str) -> TimeOfDay:
    part = _PART_OF_DAY.search(text)
    usual_hour = PARTS_OF_DAY[part[1]] if part else 9
    if part:
        text = without(part)
    at = time(usual_hour)
    match = _TIME.search(text)
    if match:
        if match[0].strip().isdigit() and text[: match.start()].endswith("every "):
            raise ValueError(f"every {match['hour']} has no unit")
        at = _clock_time(match, is_after_noon=usual_hour > 12)
        text = without(match)
    words = [word for word in re.split(r"[ ,:]+", text) if word not in _FILLER]
    return TimeOfDay(at, bool(match or part), words)


def only_time(text: str) -> time:
    """The time of day in a text that should hold nothing else."""
    found = time_of_day(text)
    if found.words:
        raise ValueError(f"{found.words[0]!r} is not understood")
    return found.at


def _clock_time(match: re.Match[str], is_after_noon: bool) -> time:
    if match["word"]:
        return time(12 if match["word"] == "noon" else 0)
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"{match[0]} is not a time")
        hour %= 12
        if match["half"] == "p":
            hour += 12
    elif is_after_noon and 1 <= hour < 12:
        hour += 12
    return time(hour, int(match["minute"] or 0))
