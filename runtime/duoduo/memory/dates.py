"""A line's days: the one on which it was said, and the one after which it no longer holds."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby

from duoduo.events import Line
from duoduo.refusal import Refusal
from duoduo.starting import lazy_pattern

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY = "|".join(_WEEKDAYS)
_STAMP = lazy_pattern(r" \(said \d{4}-\d\d-\d\d\)")
_RELATIVE = lazy_pattern(
    rf"""\b(?:today|tonight|tomorrow|yesterday|ago|on\ (?:{_WEEKDAY})
        |(?:this|next|last|coming)\ (?:{_WEEKDAY}|week|weekend|month|year|morning|afternoon|evening)
        |in\ \w+\ (?:hour|day|week|month|year)s?
        |heute|morgen|übermorgen|gestern|nächste[nrs]?|hoy|mañana|ayer|próxim[oa]|amanhã|hoje
        |aujourd.hui|demain|prochaine?)\b
      | [今明昨后後前][天晚早日年] | [下上这這本][个個]?(?:[周週月]|星期) | 来[週月年]""",
    re.IGNORECASE | re.VERBOSE,
)
# With these, a day is where something starts or repeats, not where it ends.
_LASTING = lazy_pattern(
    r"\b(?:from|start\w*|since|as of|after(?! tomorrow)|begin\w*|every|always|never|birthday)\b"
    r"|起|开始|開始|以后|以後|每|生日",
    re.IGNORECASE,
)
_DAYS_AHEAD = (
    (re.compile(r"\bnext week(?:end)?\b|下[个個]?(?:[周週]|星期)"), 14),
    (re.compile(r"\bthis week(?:end)?\b"), 7),
    (re.compile(r"\bday after tomorrow\b|[后後]天"), 2),
    (re.compile(r"\btomorrow\b|^Tomorrow\b|明[天早晚]"), 1),
    (re.compile(r"\b(?:tonight|today at \d|this (?:afternoon|evening))|^Tonight\b|今晚"), 0),
)
_NAMED_DAY = lazy_pattern(rf"\b(this|next) ({_WEEKDAY})\b", re.IGNORECASE)


def day_of(ts: str) -> date:
    return datetime.fromisoformat(ts).astimezone().date()


def stamped(text: str, ts: str) -> str:
    """A text with a relative date carries its day, so that even the bare file shows it."""
    if _RELATIVE.search(text) and not _STAMP.search(text):
        return f"{text} (said {day_of(ts)})"
    return text


def unstamped(text: str) -> str:
    return _STAMP.sub("", text) if "(said " in text else text


def stamp_of(text: str) -> str:
    return "".join(_STAMP.findall(text))


def shown(line: Line) -> str:
    """One line with its day."""
    return line.text if stamp_of(line.text) else f"{line.text} (said {day_of(line.ts)})"


def listed(lines: Sequence[Line]) -> str:
    """Lines as a model reads them, each under its day: no list of words knows every language."""
    return "\n".join(rows_under_days(lines))


def rows_under_days(lines: Sequence[Line]) -> Iterator[str]:
    """One text for each line. The first of each day begins with that day."""
    for day, run in groupby(lines, lambda line: day_of(line.ts)):
        heading = f"Said on {day:%A} {day}:\n"
        for line in run:
            yield heading + row(line)
            heading = ""


def row(line: Line) -> str:
    text = stamped(line.text, line.ts)
    return f"- {text} (inferred)" if line.standing == "inferred" else f"- {text}"


def ending(text: str, ts: str) -> str:
    """The last day of something that is plainly a single event ahead. Empty if there is doubt."""
    if _LASTING.search(text):
        return ""
    said = day_of(ts)
    ahead = [days for pattern, days in _DAYS_AHEAD if pattern.search(text)]
    for which, weekday in _NAMED_DAY.findall(text.lower()):
        days = (_WEEKDAYS.index(weekday) - said.weekday()) % 7
        ahead.append(days + 7 if which == "next" else days)
    return str(said + timedelta(days=max(ahead))) if ahead else ""


def checked_until(until: str, now: datetime) -> str:
    until = until.strip()
    try:
        is_past = bool(until) and _end(until) <= now
    except (ValueError, OverflowError):
        raise Refusal("bad_value", "Give `until` as 2026-12-31 or 2026-12-31T15:00.") from None
    if is_past:
        raise Refusal("bad_value", f"{until} has passed. Today is {day_of(now.isoformat())}.")
    return until


def has_ended(line: Line, now: datetime) -> bool:
    return bool(line.until) and _end(line.until) <= now


def _end(until: str) -> datetime:
    if len(until) <= len("2026-12-31"):
        return datetime.combine(date.fromisoformat(until), time.max).astimezone()
    return datetime.fromisoformat(until).astimezone()
