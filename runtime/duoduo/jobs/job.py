"""A job's file, and its run state."""

import hashlib
import re
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from duoduo.accounts import CALENDAR, MAIL
from duoduo.decoding import decode_settings
from duoduo.events import Json
from duoduo.refusal import Refusal
from duoduo.session_kinds import JOB
from duoduo.store import descriptors
from duoduo.store.settings import ModelChoice
from duoduo.store.state_files import State

NAME = re.compile(r"\w[\w .-]{0,59}")
NAME_RULE = "name is up to 60 letters, digits, spaces, dots and hyphens"
WATCH_SCHEDULE = "@every 5m"  # For a watcher that names none.
_SYNONYMS = {
    "tz": "timezone",
    "time_zone": "timezone",
    "zone": "timezone",
    "cron": "schedule",
    "reminder": "remind",
}
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f]")


class JobSettings(ModelChoice, frozen=True):
    """The frontmatter. What the file does not give is None or empty, and is not written back."""

    schedule: str = ""
    timezone: str = ""
    to: str = ""
    enabled: bool | None = None
    expires: str = ""
    needs: list[str] | None = None
    workspace: str = ""
    task: str = ""
    when: str | list[str] | None = None
    proposed_in: str = ""
    remind: bool | None = None  # Its text is sent as it is, with no model.

    def written(self) -> Json:
        return dict(msgspec.to_builtins(self))


class Job(Struct, frozen=True):
    name: str
    path: Path
    settings: JobSettings
    mission: str

    @property
    def session(self) -> str:
        return JOB.key(self.name)

    @property
    def enabled(self) -> bool:
        return self.settings.enabled is not False

    @property
    def is_reminder(self) -> bool:
        return bool(self.settings.remind)

    @property
    def names_an_account(self) -> bool:
        """Whether its `when` starts with `mail` or `calendar`."""
        when = self.settings.when
        return isinstance(when, str) and when.lower().partition(" ")[0] in (MAIL, CALENDAR)

    @property
    def digest(self) -> str:
        """What a grant is tied to. Pausing and resuming do not count as a change."""
        values = structs.replace(self.settings, enabled=None).written()
        content = repr((sorted(values.items()), self.mission))
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def text(self) -> str:
        return descriptors.render(self.settings.written(), self.mission)


class JobStatus(StrEnum):
    NOT_RUN = ""
    SENT = "sent"
    SILENT = "silent"
    UNCHANGED = "unchanged"
    MISSED = "missed"
    FAILED = "failed"
    PAUSED = "paused"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class BackgroundTask(State, omit_defaults=True):
    """Work that a conversation handed over. A routine's is blank."""

    parent: str = ""
    trusted: bool = False
    mission: str = ""


class SetBack(State):
    """Where things stood when the clock went far back."""

    left: float
    next: float | None


class JobState(State):
    """Kept in `var/jobs/NAME.json`. A background task has only this, and no file in the kernel."""

    timing: str = ""  # The schedule and zone that `anchor` and `next` were worked out for.
    zone: str = ""  # This machine's zone when a file that names none was first seen.
    anchor: float = 0
    next: float | None = None
    active: bool = False
    last_run: float = 0
    status: JobStatus = JobStatus.NOT_RUN
    detail: str = ""
    failures: int = 0
    granted: str = ""  # The digest of the file for which the owner granted its needs.
    watched: str | None = None  # The digest of what `when` last gave.
    # The last event of its session that has been passed on.
    passed_on: int = msgspec.field(default=0, name="settled")
    task: BackgroundTask = msgspec.field(default_factory=BackgroundTask)
    born: int = 0  # Earlier events in its session are those of a deleted job with the same name.
    planned: float = 0  # When `next` was worked out.
    at_means_once: bool = False  # Release 0.1 read "at 5pm" as every day.
    round: int = 0  # How often a wrong clock has been mended, so that its times come again.
    set_back: SetBack | None = None
    snoozed: float = 0  # Until when a reminder was last put off.
    unread: int = 0  # A reminder's last notice, until somebody has read it.
    last_sent: int = 0  # The same, read or not.

    def occasion(self, what: str) -> str:
        """A name for something that is to happen once."""
        return f"{what} round {self.round}" if self.round else what

    @property
    def is_task(self) -> bool:
        return bool(self.task.parent)


def parse(text: str, path: Path) -> Job:
    if not NAME.fullmatch(path.stem):
        raise Refusal("bad_job", f"{path}: a job's {NAME_RULE}.")
    descriptor = descriptors.parse(_with_plain_header(text), path)
    spelt = {_SYNONYMS.get(written, written): written for written in descriptor.values}
    values = {name: descriptor.values[written] for name, written in spelt.items()}
    settings = decode_settings(
        values, JobSettings, lambda name: descriptor.where(spelt.get(name, ""))
    )
    if not settings.schedule and settings.when is not None:
        settings = structs.replace(settings, schedule=WATCH_SCHEDULE)
    if not settings.schedule:
        example = '`schedule: "daily 9:00"`'
        raise Refusal(
            "bad_job", f"{path} line 1: the frontmatter needs a schedule, such as {example}."
        )
    if not descriptor.body and not settings.task:
        raise Refusal(
            "bad_job", f"{path}: write the mission below the frontmatter, or name a `task`."
        )
    if settings.remind:
        _check_reminder(settings, path)
    return Job(path.stem, path, settings, descriptor.body)


def _with_plain_header(text: str) -> str:
    """Pasted text can have no-break spaces, where YAML takes only plain ones."""
    closing = text.find("\n---", 3)
    return _ODD_SPACE.sub(" ", text[:closing]) + text[closing:]


def _check_reminder(settings: JobSettings, path: Path) -> None:
    for name in ("task", "when", "needs", "expires"):
        if getattr(settings, name):
            cause = f"{path}: a reminder only sends its words, so it takes no `{name}`."
            raise Refusal("bad_job", cause)
