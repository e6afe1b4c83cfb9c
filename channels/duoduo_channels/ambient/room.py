"""A room as files: its descriptor and notes in the kernel, and the rest in the channel's folder."""

import fcntl
import hmac
import json
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from urllib.parse import quote

from duoduo.channel import Host
from duoduo.refusal import Refusal, unknown
from duoduo_base import atomic

DEFAULT_PORT = 20235
MAX_NOTES_CHARS = 8000
_COMMENT = re.compile(r"(?s)<!--.*?(?:-->|$)")
_LANGUAGE_NAMES = {"english": "en", "chinese": "zh", "中文": "zh"}


class Sending(StrEnum):
    """When overheard talk may leave the owner's machine and network."""

    NEVER = "never"
    WITH_REQUESTS = "with_requests"  # To the model that answers.
    ALWAYS = "always"  # To a hosted distiller and to Tether as well.


@dataclass(frozen=True)
class Settings:
    name: str
    language: str
    voice: str
    pause_ms: int
    recent_minutes: float
    recent_chars: int
    judge_seconds: float
    ask_model: bool
    send_overheard: Sending


@dataclass(frozen=True)
class Room:
    host: Host
    name: str  # With none, it stands for the defaults of every room.

    @staticmethod
    def all(host: Host) -> list["Room"]:
        return [Room(host, session.partition(":")[2]) for session in host.instances()]

    @staticmethod
    def find(host: Host, name: str) -> "Room":
        rooms = {room.name.lower(): room for room in Room.all(host)}
        if name.lower() not in rooms:
            cause = unknown("unknown_room", "room", name, rooms).message
            raise Refusal(
                "unknown_room", f"{cause} Add one with `duoduo channel ambient room add NAME`."
            )
        return rooms[name.lower()]

    @property
    def session(self) -> str:
        return f"ambient:{self.name}"

    @property
    def folder(self) -> Path:
        return self.host.home.instance(self.session)

    @property
    def notes_file(self) -> Path:
        return self.folder / "notes.md"

    def settings(self) -> Settings:
        given = self.host.settings(self.session if self.name else "")
        code = language(given["ambient.language"])
        return Settings(
            name=given["ambient.name"],
            language=code,
            voice=given["ambient.voice"] or _default_voice(code),
            pause_ms=self._checked_pause(given["ambient.pause_ms"]),
            recent_minutes=given["ambient.recent_minutes"],
            recent_chars=given["ambient.recent_chars"],
            judge_seconds=given["ambient.judge_seconds"],
            ask_model=given["ambient.ask_model"],
            send_overheard=_sending(
                given["ambient.send_overheard"], given["ambient.share_overheard"]
            ),
        )

    def notes(self) -> str:
        text = _COMMENT.sub("", _text_of(self.notes_file)).strip()
        if len(text) > MAX_NOTES_CHARS:
            advice = f"Shorten {self.notes_file} to {MAX_NOTES_CHARS:,} characters."
            raise Refusal("notes_too_long", advice)
        return text

    def token(self) -> str:
        """Each room has its own, so that the tablet in one cannot listen to another."""
        path = self.host.folder / "secret"
        atomic.create(path, secrets.token_hex(32))
        salt = _text_of(self._salt_file)
        return hmac.new(path.read_bytes(), (self.name + salt).encode(), "sha256").hexdigest()[:32]

    def remove(self) -> Path:
        """Gives the place where its files now are. A new room of its name gets a new address."""
        kept = self.host.folder / "removed" / f"{self.folder.name}-{time.time_ns()}"
        kept.parent.mkdir(exist_ok=True)
        atomic.write(self._salt_file, secrets.token_hex(8))
        shutil.move(self.folder, kept)
        self._state("voices").unlink(missing_ok=True)
        return kept

    def url(self) -> str:
        return f"http://127.0.0.1:{port(self.host)}/{quote(self.name)}?token={self.token()}"

    def load(self, what: str) -> dict[str, object] | None:
        path = self._state(what)
        if not path.exists():
            return None
        with suppress(ValueError):
            match json.loads(path.read_bytes()):
                case {"v": 1} as stored:
                    return dict(stored)
        advice = "Restore it from a backup, or delete it and correct the badges in notes.md."
        raise Refusal("unreadable_file", f"{path} is damaged or from a newer version. {advice}")

    def save(self, what: str, state: Mapping[str, object]) -> None:
        if self.folder.exists():  # A microphone outlasts a removed room by a moment.
            atomic.write(self._state(what), json.dumps({"v": 1, **state}))

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Two streams at once could give one badge to two people."""
        with self._state("voices").with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal(
                    "room_busy", f"The room {self.name} is hearing another microphone or replay."
                ) from None
            yield

    def _checked_pause(self, milliseconds: int) -> int:
        if not 200 <= milliseconds <= 5000:
            text = f"ambient.pause_ms must be 200 to 5000. Fix it for the room {self.name}."
            raise Refusal("bad_value", text)
        return milliseconds

    @property
    def _salt_file(self) -> Path:
        return self.host.folder / f"{self.folder.name}.salt"

    def _state(self, what: str) -> Path:
        return self.host.folder / f"{self.folder.name}.{what}.json"


def language(given: str) -> str:
    """Whisper's code for `zh-CN`, `en_GB` or `Chinese`."""
    word = re.split(r"[-_]", given.strip().lower())[0]
    code = _LANGUAGE_NAMES.get(word, word)
    if code not in _LANGUAGES:
        cause = f"{given[:40]!r} is not a language that Whisper knows."
        raise Refusal("bad_value", f"{cause} Give a code such as en, or auto.")
    return code


def port(host: Host) -> int:
    number = int(host.environment.number("ALADUO_AMBIENT_PORT", DEFAULT_PORT))
    if not 0 < number < 65536:
        raise Refusal("bad_environment", "ALADUO_AMBIENT_PORT must be from 1 to 65535.")
    return number


def _sending(chosen: str | None, shared: bool | None) -> Sending:
    if chosen:
        return Sending(chosen)
    return Sending.ALWAYS if shared else Sending.NEVER


def _default_voice(code: str) -> str:
    from duoduo_perception.models import VOICES

    return VOICES.get(code, VOICES["en"])


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError):
        raise Refusal("unreadable_file", f"Cannot read {path}. Save it as UTF-8.") from None


_LANGUAGES = re.findall(
    r"\w+",
    """auto af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha
    haw he hi hr ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt my
    ne nl nn no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt uk
    ur uz vi yi yo zh""",
)
