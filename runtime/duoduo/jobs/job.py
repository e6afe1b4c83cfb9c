"""A job's file, and its run state."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duoduo.refusal import Refusal, unknown
from duoduo.store import descriptors, keys

NAME = re.compile(r"\w[\w .-]{0,59}")
SESSION_KEYS = ("runtime", "model", "effort")
_KEYS = {
    "schedule": keys.text,
    "timezone": keys.text,
    "to": keys.text,
    "enabled": keys.flag,
    "expires": keys.text,
    "needs": keys.texts,
    "workspace": keys.text,
    "runtime": keys.choice(*keys.RUNTIMES),
    "model": keys.text,
    "effort": keys.choice(*keys.EFFORTS),
    "task": keys.text,
    "when": lambda value: keys.texts(value) if isinstance(value, list) else keys.text(value),
    "proposed_in": keys.text,
}
_SYNONYMS = {"tz": "timezone", "time_zone": "timezone", "zone": "timezone", "cron": "schedule"}


@dataclass(frozen=True)
class Job:
    name: str
    path: Path
    values: dict[str, Any]
    mission: str

    @property
    def session(self) -> str:
        return f"job:{self.name}"

    @property
    def digest(self) -> str:
        """What a grant is tied to. Pausing and resuming do not count as a change."""
        values = sorted((key, value) for key, value in self.values.items() if key != "enabled")
        return hashlib.sha256(repr((values, self.mission)).encode()).hexdigest()[:16]

    def get(self, key: str, default: Any = "") -> Any:
        return self.values.get(key, default)


@dataclass
class State:
    """Kept in `var/jobs/NAME.json`. A background task has only this, and no file in the kernel."""

    timing: str = ""  # The schedule and zone that `anchor` and `next` were worked out for.
    zone: str = ""  # This machine's zone when a file that names none was first seen.
    anchor: float = 0
    next: float | None = None
    active: bool = False
    last_run: float = 0
    status: str = ""  # sent, silent, unchanged, missed, failed, paused, expired or cancelled
    detail: str = ""
    failures: int = 0
    granted: str = ""  # The digest of the file for which the owner granted its needs.
    watched: str | None = None  # The digest of what `when` last gave.
    settled: int = 0  # The last event of its session that has been passed on.
    task: dict[str, Any] = field(default_factory=dict)  # For a background task: its parent, trust and mission.


def parse(text: str, path: Path) -> Job:
    if not NAME.fullmatch(path.stem):
        raise Refusal("bad_job", f"{path}: a job's name is up to 60 letters, digits, spaces, dots and hyphens.")
    descriptor, values = descriptors.parse(text, path), {}
    for written, value in descriptor.values.items():
        key = _SYNONYMS.get(written, written)
        try:
            if key not in _KEYS:
                raise unknown("unknown_key", "setting", key, _KEYS)
            values[key] = _KEYS[key](value)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{descriptor.where(written)}: {refusal.message}") from None
    if "when" in values:
        values.setdefault("schedule", "@every 5m")
    if "schedule" not in values:
        raise Refusal("bad_job", f'{path} line 1: the frontmatter needs a schedule, such as `schedule: "daily 9:00"`.')
    if not descriptor.body and "task" not in values:
        raise Refusal("bad_job", f"{path}: write the mission below the frontmatter, or name a `task`.")
    return Job(path.stem, path, values, descriptor.body)
