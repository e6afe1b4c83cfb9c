"""Schedules that follow the calendar, as a cron expression and what cron cannot say."""

import calendar
import re
from datetime import date, time

from msgspec import Struct, structs

from duoduo.jobs import time_words
from duoduo.jobs.time_words import DAY_SETS, WEEKDAY, only_time, weekday_number, without
from duoduo.starting import lazy_pattern

_ALIASES = {
    "hourly": "0 * * * *",
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SYNONYMS = {
    r"\b(?:fortnightly|biweekly|every fortnight)\b": "every 2 weeks",
    r"\bquarterly\b": "every 3 months",
    r"\b(?:monthly|(?:once )?a month|of the month)\b": "every month",
    r"\b(?:yearly|annually|(?:once )?a year)\b": "every year",
    r"\beach\b": "every",
}
_COUNTS = {"other": 2, "two": 2, "three": 3, "four": 4, "six": 6}
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4}
_COUNT = "|".join([*_COUNTS, *_ORDINALS, r"\d{1,3}(?:st|nd|rd|th)?"])
_PERIOD = lazy_pattern(rf"\bevery (?:({_COUNT}) )?(day|week|month|year)s?\b")
_ALTERNATE_WEEKDAY = lazy_pattern(rf"\bevery ({_COUNT}) (?={WEEKDAY}\b)")
_NTH_WEEKDAY = lazy_pattern(rf"\b(last|{'|'.join(_ORDINALS)}|[1-4](?:st|nd|rd|th)) ({WEEKDAY})\b")
_DAY_OF_MONTH = lazy_pattern(
    r"\b(?:(last|first|\d\d?(?:st|nd|rd|th))(?: day)?|(?:day|on|the) (\d\d?)(?![:.\d]| ?[ap]m))\b"
)
_CRON = lazy_pattern(r"[\d*][\d*,/-]* [\d*][\d*,/-]* ")
_SHORTEST_MONTH = 28
_MOST_APART = {"day": 366, "week": 104, "month": 60, "year": 10}


class Repeat(Struct, frozen=True):
    cron: str
    unit: str = "day"
    count: int = 1  # Only every so many units count, from the first run on.
    late_day: int = 0  # A day that some months lack. Their last day stands in for it.

    def has_day(self, day: date) -> bool:
        last = calendar.monthrange(day.year, day.month)[1]
        return not self.late_day or day.day == min(self.late_day, last)

    def is_in_step(self, day: date, first: date) -> bool:
        return (self._units(day) - self._units(first)) % self.count == 0

    def _units(self, day: date) -> int:
        match self.unit:
            case "week":
                return (day.toordinal() - 1) // 7
            case "month":
                return day.year * 12 + day.month
            case "year":
                return day.year
        return day.toordinal()


def repeat_of(written: str) -> Repeat:
    if written in _ALIASES:
        return Repeat(_ALIASES[written])
    if _CRON.match(written):
        if len(written.split()) != 5:
            raise ValueError("cron takes five fields")
        return Repeat(written)
    return _in_words(_spelt_out(written.lstrip("@")))


def _spelt_out(text: str) -> str:
    for pattern, meaning in _SYNONYMS.items():
        text = re.sub(pattern, meaning, text)
    if not _PERIOD.search(text):
        text = _ALTERNATE_WEEKDAY.sub(r"every \1 weeks ", text)
    return text


def _in_words(text: str) -> Repeat:
    period = _PERIOD.search(text)
    if not period:
        return _yearly(text) if time_words.day_of_year(text) else _weekly(text)
    unit = period[2]
    count = _number(period[1] or "1")
    if not 1 <= count <= _MOST_APART[unit]:
        raise ValueError(f"runs may be 1 to {_MOST_APART[unit]} {unit}s apart")
    rest = without(period)
    match unit:
        case "year":
            repeat = _yearly(rest)
        case "month":
            repeat = _monthly(rest)
        case "week":
            repeat = _weekly(f"weekly {rest}")
        case _:
            repeat = _weekly(f"daily {rest}")
    return structs.replace(repeat, unit=unit, count=count)


def _number(word: str) -> int:
    return _COUNTS.get(word) or _ORDINALS.get(word) or int(word.rstrip("stndrh"))


def _yearly(text: str) -> Repeat:
    named = time_words.day_of_year(text)
    if named is None:
        return _on_day(only_time(text), 1, "1")
    if named.year:
        raise ValueError("a day of every year takes no year")
    date(2000, named.month, named.day)  # This refuses a day that no year has.
    at = only_time(named.rest)
    if named.month == 2:
        return _on_day(at, named.day, "2")
    return Repeat(f"{at.minute} {at.hour} {named.day} {named.month} *")


def _monthly(text: str) -> Repeat:
    nth = _NTH_WEEKDAY.search(text)
    if nth:
        at = only_time(without(nth))
        which = "L" if nth[1] == "last" else f"#{_number(nth[1])}"
        return Repeat(f"{at.minute} {at.hour} * * {weekday_number(nth[2])}{which}")
    named = _DAY_OF_MONTH.search(text)
    if not named:
        return _on_day(only_time(text), 1, "*")
    at = only_time(without(named))
    if named[1] == "last":
        return Repeat(f"{at.minute} {at.hour} L * *")
    return _on_day(at, _number(named[1] or named[2]), "*")


def _on_day(at: time, day: int, month: str) -> Repeat:
    if day <= _SHORTEST_MONTH:
        return Repeat(f"{at.minute} {at.hour} {day} {month} *")
    return Repeat(f"{at.minute} {at.hour} {_SHORTEST_MONTH}-{day} {month} *", late_day=day)


def _weekly(text: str) -> Repeat:
    at, is_named, words = time_words.time_of_day(text)
    if not words and not is_named:
        raise ValueError("it names no time")
    days = [_days_in(word) for word in words if word not in ("weekly", "week")]
    if words and not days:  # Weekly, with no day named.
        days = ["1"]
    named = ",".join(day for day in days if day != "*")
    return Repeat(f"{at.minute} {at.hour} * * {named or '*'}")


def _days_in(word: str) -> str:
    """The days of a word such as `weekends`, `tue` or `fri-mon`, as cron lists them."""
    if word.removesuffix("s") in DAY_SETS:
        return DAY_SETS[word.removesuffix("s")]
    ends = [weekday_number(part) for part in word.split("-")]
    if len(ends) > 2:
        raise ValueError(f"{word!r} is not understood")
    length = (ends[-1] - ends[0]) % 7 + 1
    return ",".join(str((ends[0] + step) % 7) for step in range(length))
