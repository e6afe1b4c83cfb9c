"""Schedules that mean one moment, such as "5pm tomorrow" or "14 June 2028"."""

import calendar
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from duoduo.jobs import time_words
from duoduo.jobs.time_words import WEEKDAY, only_time, without
from duoduo.starting import lazy_pattern

_ISO = lazy_pattern(r"\d{4}-\d\d-\d\d[t ]\d\d:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d:?\d\d)?")
_LEAD = lazy_pattern(r"^(?:@?(?:once|at|on):? )+")
_NUMERIC_DATE = lazy_pattern(r"\b(\d{4})[-/](\d\d?)[-/](\d\d?)\b")
_NEAR_DAY = lazy_pattern(r"\b(?:today|tonight|(?:day after )?tomorrow)\b")
_AHEAD = lazy_pattern(r"^@?in (\d{1,5}|an?) (day|week|month|year)s?\b")
_ONE_WEEKDAY = lazy_pattern(rf"\b(?:(next|this) )?({WEEKDAY})\b")
_DAY_OF_MONTH = lazy_pattern(r"\b(\d\d?)(?:st|nd|rd|th)\b")
_REPEATS = lazy_pattern(
    rf"\b(?:every|each|daily|weekly|monthly|yearly|annually|fortnightly|biweekly|quarterly"
    rf"|(?:of|a) (?:the )?(?:month|year)|week(?:day|end)s?|workdays?|(?:morning|evening|night)s"
    rf"|\w+days)\b|\b{WEEKDAY}\b.*\b{WEEKDAY}\b"
)
_NEXT_PERIOD = lazy_pattern(r"^next (?=(?:week|month|year)\b)")
_DAYS_TO_A_LEAP_DAY = 8 * 366


def moment_of(written: str, now: datetime, at_means_once: bool) -> datetime | None:
    """None if the text does not name one moment."""
    written = _NEXT_PERIOD.sub("in 1 ", written)
    rest = _LEAD.sub("", written)
    if _ISO.fullmatch(rest):
        moment = datetime.fromisoformat(rest.upper())
        return moment.replace(tzinfo=moment.tzinfo or now.tzinfo)
    if _REPEATS.search(rest):
        return None
    dated = _by_number(rest, now) or _nearby(rest, now) or _ahead(rest, now) or _by_name(rest, now)
    if dated:
        return dated
    is_once = at_means_once and rest != written
    if is_once or re.search(r"\b(?:next|this) ", rest):
        return _coming(rest, now)
    return None


def as_once(text: str, now: datetime) -> str:
    """For a reminder, a bare "5pm" or "friday" means the next one, and not every one."""
    written = time_words.plain(text)
    if not written or _REPEATS.search(written):
        return text
    try:
        _coming(written, now)
    except ValueError:
        return text
    return text if _LEAD.match(written) else f"at {text}"


def _by_number(text: str, now: datetime) -> datetime | None:
    match = _NUMERIC_DATE.search(text)
    if not match:
        return None
    return datetime.combine(date(*map(int, match.groups())), only_time(without(match)), now.tzinfo)


def _nearby(text: str, now: datetime) -> datetime | None:
    match = _NEAR_DAY.search(text)
    if not match:
        return None
    days = {"tomorrow": 1, "day after tomorrow": 2}.get(match[0], 0)
    if match[0] == "tonight":
        at = only_time(f"night {without(match)}")
        if at < time(6) and now.time() >= at:  # The small hours belong to the night before.
            days = 1
    else:
        at = only_time(without(match))
    return datetime.combine(now.date() + timedelta(days=days), at, now.tzinfo)


def _ahead(text: str, now: datetime) -> datetime | None:
    """Such as "in 3 months" or "in 2 days at 5pm"."""
    match = _AHEAD.match(text)
    if not match:
        return None
    count = int(match[1]) if match[1].isdigit() else 1
    if match[2] in ("day", "week"):
        day = now.date() + timedelta(days=count * (7 if match[2] == "week" else 1))
    else:
        day = _months_later(now.date(), count * (12 if match[2] == "year" else 1))
    rest = without(match).strip()
    at = only_time(rest) if rest else now.time().replace(microsecond=0)
    return datetime.combine(day, at, now.tzinfo)


def _months_later(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    last = calendar.monthrange(year, month + 1)[1]
    return date(year, month + 1, min(day.day, last))


def _by_name(text: str, now: datetime) -> datetime | None:
    named = time_words.day_of_year(text)
    if not named:
        return None
    weekday = _ONE_WEEKDAY.search(named.rest)
    at = only_time(without(weekday) if weekday else named.rest)
    if named.year:
        moment = datetime.combine(date(named.year, named.month, named.day), at, now.tzinfo)
    else:
        moment = _first(now, at, lambda day: (day.month, day.day) == (named.month, named.day))
    if weekday and time_words.weekday_number(weekday[2]) != moment.isoweekday() % 7:
        raise ValueError(f"{moment:%Y-%m-%d} is a {moment:%A}")
    return moment


def _coming(text: str, now: datetime) -> datetime:
    """The next time that a weekday, a day of the month or a time of day comes round."""
    weekday = _ONE_WEEKDAY.search(text)
    if weekday:
        number = time_words.weekday_number(weekday[2])
        passed_over = now.date() if weekday[1] == "next" else None
        at = only_time(without(weekday))
        return _first(now, at, lambda day: day.isoweekday() % 7 == number and day != passed_over)
    of_month = _DAY_OF_MONTH.search(text)
    if of_month:
        return _first(now, only_time(without(of_month)), lambda day: day.day == int(of_month[1]))
    return _first(now, only_time(text.removeprefix("this ")), lambda day: True)


def _first(now: datetime, at: time, fits: Callable[[date], bool]) -> datetime:
    for days in range(_DAYS_TO_A_LEAP_DAY):
        moment = datetime.combine(now.date() + timedelta(days=days), at, now.tzinfo)
        if fits(moment.date()) and moment.timestamp() > now.timestamp():
            return moment
    raise ValueError("there is no such day")
