"""Turning stored events and series into what happens in a period, in the owner's zone."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import recurring_ical_events

from duoduo.calendars.dav import Resource
from duoduo.documents import plain_text
from duoduo.documents.document import Source
from duoduo.refusal import Failure

Component = Any  # Of icalendar, whose properties are looked up by name.
SERIES_PROPERTIES = ("RRULE", "RDATE", "EXDATE", "EXRULE")
_TOO_OFTEN = ("SECONDLY", "MINUTELY")  # An invitation like that would take hours to expand.


@dataclass(frozen=True)
class Span:
    start: datetime
    end: datetime
    all_day: bool = False

    def in_words(self) -> str:
        day = f"{self.start:%a %Y-%m-%d}"
        if self.all_day:
            last = (self.end - timedelta(days=1)).date()
            return f"{day} to {last}, all day" if last > self.start.date() else f"{day}, all day"
        if self.end.date() == self.start.date():
            return f"{day} {self.start:%H:%M}-{self.end:%H:%M}"
        return f"{day} {self.start:%H:%M} to {self.end:%a %Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Occurrence:
    resource: Resource
    event: Component
    span: Span
    repeats: bool

    @property
    def key(self) -> str:
        """The same for as long as the occurrence keeps its time."""
        first_planned = self.event["RECURRENCE-ID"].dt if self.repeats else ""
        identity = f"{self.resource.url} {self.text('UID')} {first_planned}"
        return f"{self.span.start.timestamp():.0f}_{_digest(identity)}"

    @property
    def id(self) -> str:
        """It names the version too, so an edit of an event that has changed since is refused."""
        return f"{self.key}_{_digest(self.resource.etag)}"

    @property
    def title(self) -> str:
        return self.text("SUMMARY") or "(no title)"

    @property
    def is_busy(self) -> bool:
        return self.text("TRANSP").upper() != "TRANSPARENT"

    def text(self, name: str) -> str:
        return " ".join(str(self.event.get(name, "")).split())

    def guests(self) -> list[str]:
        named = self.event.get("ATTENDEE", [])
        listed = named if isinstance(named, list) else [named]
        return ["".join(str(each).split()).rpartition(":")[2] for each in listed]

    def row(self) -> str:
        details = [self.span.in_words(), self.title, self.text("LOCATION"), self.resource.calendar]
        if self.repeats:
            details.append("repeats")
        return f"[{self.id}] {' | '.join(filter(None, details))}"


@dataclass
class Listing:
    occurrences: list[Occurrence] = field(default_factory=list)
    unreadable: int = 0


def parsed(resource: Resource) -> Component:
    try:
        text = plain_text.parse(Source("The calendar", _unfolded(resource.content))).text
        calendar = icalendar.Calendar.from_ical(_tidied(text).encode())
        if calendar.name == "VCALENDAR":
            return calendar
    except (ValueError, Failure):
        pass
    raise Failure("bad_calendar", "The calendar's content is not in the iCalendar (ICS) format.")


def add_to(listing: Listing, resource: Resource, period: Span, zone: ZoneInfo) -> None:
    """One series that cannot be read is counted, and hides no other."""
    calendar = parsed(resource)
    by_uid = defaultdict(list)
    for number, event in enumerate(calendar.walk("VEVENT")):
        by_uid[str(event.get("UID", number))].append(event)
    for series in by_uid.values():
        repeats = any(
            name in each for each in series for name in ("RRULE", "RDATE", "RECURRENCE-ID")
        )
        try:
            listing.occurrences += [
                Occurrence(resource, event, _span(event, zone), repeats)
                for event in _expanded(calendar, series, period)
                if str(event.get("STATUS", "")).upper() != "CANCELLED"
            ]
        except (ValueError, KeyError, OverflowError):
            listing.unreadable += 1


def in_zone(moment: date, zone: ZoneInfo) -> datetime:
    """A day, and a time that names no zone, are the owner's own."""
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time(), zone)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _tidied(text: str) -> str:
    """With any line ends, and without the spaces that an editor leaves before them."""
    joined = re.sub(r"\n[ \t]", "", text.replace("\r\n", "\n").replace("\r", "\n").strip())
    return "".join(f"{line.rstrip()}\r\n" for line in joined.split("\n"))


def _unfolded(content: bytes) -> bytes:
    """Some programs fold a line in the middle of a character."""
    return content.replace(b"\r\n ", b"").replace(b"\r\n\t", b"")


def _expanded(calendar: Component, series: list[Component], period: Span) -> list[Component]:
    alone: Component = icalendar.Calendar()
    alone.update(calendar)
    for event in series:
        if any(word in str(event.get("RRULE", "")).upper() for word in _TOO_OFTEN):
            raise ValueError("it repeats too often")
        alone.add_component(event)
    return list(recurring_ical_events.of(alone).between(period.start, period.end))


def _span(event: Component, zone: ZoneInfo) -> Span:
    all_day = not isinstance(event.start, datetime)
    return Span(in_zone(event.start, zone), in_zone(event.end, zone), all_day)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
