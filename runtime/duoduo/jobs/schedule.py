"""Schedules as people write them, and the instants that they mean."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from duoduo.jobs import one_offs, repeats, time_words
from duoduo.jobs.repeats import Repeat
from duoduo.refusal import Refusal
from duoduo.starting import lazy_pattern

EXAMPLES = (
    'Write it like "daily 9:00", "weekdays 9am", "tomorrow 5pm", "in 20m", "every 2h30m", '
    '"monthly on the 1st", "every 14 June" or "0 9 * * 1-5".'
)
MIN_MINUTES = 5
MAX_MINUTES = 1440
MAX_YEARS_AHEAD = 100
MAX_CHARS = 200
_MAX_DAYS_PASSED_OVER = 1000
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"
_SPAN = rf"(\d{{1,7}}(?:\.\d{{1,2}})?)? ?({_UNIT})(?![a-z]) ?"
_RELATIVE = lazy_pattern(rf"@?(?P<how>every|(?:once )?in) (?P<spans>(?:{_SPAN})++)")
_CALENDAR_PERIOD = lazy_pattern(r"(?:day|(?:\d+ |second )?weeks?|(?!1 )\d+ days|second day)")


class Schedule(Struct, frozen=True):
    """Exactly one of a repeat by the calendar, an interval and a single instant."""

    zone: ZoneInfo
    repeat: Repeat | None = None
    seconds: int = 0
    once: float = 0

    def after(self, moment: float, anchor: float) -> float | None:
        """The first run later than a moment. Intervals and alternate weeks count from `anchor`."""
        if self.repeat:
            return self._next_repeat(self.repeat, moment, anchor)
        if self.seconds:
            intervals = max(1, (moment - anchor) // self.seconds + 1)
            return anchor + intervals * self.seconds
        return self.once if self.once > moment else None

    def local(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, self.zone).isoformat(timespec="seconds")

    def spoken(self, moment: float) -> str:
        local = datetime.fromtimestamp(moment, self.zone)
        return f"{local:%A} {local.day} {local:%B %Y at %H:%M}"

    def in_words(self) -> str:
        if self.repeat:
            return f"{self._repeat_in_words(self.repeat)} ({self.zone.key})"
        if self.seconds:
            return _interval_in_words(self.seconds)
        moment = datetime.fromtimestamp(self.once, self.zone)
        return f"Once, on {moment:%A %Y-%m-%d at %H:%M} ({self.zone.key})"

    def _next_repeat(self, repeat: Repeat, moment: float, anchor: float) -> float | None:
        first = next(self._candidates(repeat, anchor), None) if repeat.count > 1 else None
        for each in islice(self._candidates(repeat, moment), _MAX_DAYS_PASSED_OVER):
            if first is None or repeat.is_in_step(each.date(), first.date()):
                return each.timestamp()
        return None

    def _candidates(self, repeat: Repeat, moment: float) -> Iterator[datetime]:
        for each in CronSim(repeat.cron, datetime.fromtimestamp(moment, self.zone)):
            # Inside a repeated hour cronsim can give a time that has passed.
            if each.timestamp() > moment and repeat.has_day(each.date()):
                yield each

    def _repeat_in_words(self, repeat: Repeat) -> str:
        fields = repeat.cron.split()
        if repeat.late_day:
            fields[2] = str(repeat.late_day)
        parts = [CronSim(" ".join(fields), datetime.now(self.zone)).explain()]
        if repeat.late_day:
            parts.append("or on the last day of a shorter month")
        if repeat.count > 1:
            parts.append(f"but only once in {repeat.count} {repeat.unit}s")
        return ", ".join(parts)


def parse(text: str, zone: ZoneInfo, now: float, *, at_means_once: bool = True) -> Schedule:
    """`now` gives meaning to "in 20m" and "tomorrow".

    A routine that release 0.1 stored as "at 5pm" repeats, which `at_means_once=False` keeps.
    """
    try:
        if len(text) > MAX_CHARS:
            raise ValueError(f"it has over {MAX_CHARS} characters")
        written = time_words.plain(text)
        return _relative(written, zone, now) or _by_calendar(written, zone, now, at_means_once)
    except (ValueError, CronSimError, OverflowError) as error:
        cause = f"Cannot use the schedule {text[:80]!r}: {error}."
        raise Refusal("bad_schedule", f"{cause} {EXAMPLES}") from None


def check_ahead(schedule: Schedule, now: float) -> None:
    if not schedule.once:
        return
    if schedule.once <= now:
        cause = f'{schedule.spoken(schedule.once)} has passed. Give a later time, such as "in 20m".'
        raise Refusal("bad_schedule", cause)
    if schedule.once > now + MAX_YEARS_AHEAD * 366 * 86_400:
        cause = f"A one-off must lie within the next {MAX_YEARS_AHEAD} years."
        raise Refusal("bad_schedule", cause)


def _interval_in_words(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    words = ["Every"]
    if hours:
        words.append(f"{hours} h")
    if minutes:
        words.append(f"{minutes} min")
    return " ".join(words)


def _relative(written: str, zone: ZoneInfo, now: float) -> Schedule | None:
    """Such as "in 20m" or "every 2h30m". "Every day" is a time of day, not an interval."""
    written = written.replace("half an hour", "30m").replace(" an hour", " 1h")
    for number, word in enumerate(_NUMBER_WORDS, 1):
        written = re.sub(rf"\b{word}\b", str(number), written)
    match = _RELATIVE.fullmatch(written.replace(" and ", " "))
    if not match:
        return None
    spans = re.findall(_SPAN, match["spans"])
    seconds = round(sum(float(count or 1) * _UNIT_SECONDS[unit[0]] for count, unit in spans))
    if match["how"] != "every":
        return _once(zone, int(now) + seconds)
    if _CALENDAR_PERIOD.fullmatch(match["spans"]):
        return None
    if seconds % 60 or not MIN_MINUTES <= seconds // 60 <= MAX_MINUTES:
        raise ValueError(f"an interval is {MIN_MINUTES} to {MAX_MINUTES:,} whole minutes")
    return Schedule(zone, seconds=seconds)


def _once(zone: ZoneInfo, moment: float) -> Schedule:
    if datetime.fromtimestamp(moment, zone).year <= 1970:
        raise ValueError("that is too long ago")
    return Schedule(zone, once=moment)


def _by_calendar(written: str, zone: ZoneInfo, now: float, at_means_once: bool) -> Schedule:
    moment = one_offs.moment_of(written, datetime.fromtimestamp(now, zone), at_means_once)
    if moment:
        return _once(zone, moment.timestamp())
    schedule = Schedule(zone, repeats.repeat_of(written))
    if schedule.after(now, now) is None:
        raise ValueError("it never comes due")
    return schedule
