"""Telling voices apart. A badge is never merged or named; when in doubt the answer is `V?`."""

from collections import deque
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from duoduo_perception.audio import Floats
from duoduo_perception.presence import FRAME_SECONDS, OFF, Stretch
from duoduo_perception.protocol import Voiceprints
from duoduo_perception.voiceprints import ENCODER, HOP, SIZE, WINDOW

UNSURE = "V?"
# All prints have much in common, and those from one room more. What is left tells people apart.
AVERAGE: Floats = np.loadtxt(
    (files(__package__) / "average_voice.txt").read_text().split("\n"), np.float32
).ravel() / np.float32(1000)
# Cosine similarities of what is left, as between long recordings.
BIND = 0.77  # From here on it is a known voice.
NEW = 0.6  # Below this it is a new one.
MARGIN = 0.04
NOISE = 0.17  # A print from one second of speech is this much less like its speaker.
DOUBT = 0.1  # And it can be this much less like again, by chance.
# Cosine similarities of whole prints.
CHANGE = 0.75  # Two sides of a pause that are less alike than this are two people.
BABBLE = 0.63  # Windows of one voice agree better than this.
BIND_SECONDS = 0.8
NEW_SECONDS = 1.4
CONFIRMED_SECONDS = 3  # Where a short print may differ only by chance.
SIMILAR_SECONDS = 8  # A voice that resembles a known one must differ from it for this long.
SIMILAR_TO_NEW_SECONDS = 20  # Or for this long, if the known one has itself been heard for less.
SIDE_SECONDS = 1.2
CLEARANCE_SECONDS = 0.35  # A window whose centre is nearer to a pause belongs to neither side.
LEARNING_SECONDS = 120  # A voice stops learning here, so it cannot drift toward another person.
MAX_VOICES = 500


class StoredVoice(msgspec.Struct):
    seconds: float
    print: Annotated[list[float], msgspec.Meta(min_length=SIZE, max_length=SIZE)]


class StoredBadges(msgspec.Struct):
    v: int
    encoder: str
    issued: int
    voices: object  # In a shape that depends on the encoder.


@dataclass(eq=False)
class Voice:
    print: Floats
    seconds: float
    times_heard: int = 1  # Before it had a badge.

    def likeness(self, other: "Voice") -> float:
        cosine = float(unit(self.print - AVERAGE) @ unit(other.print - AVERAGE))
        return cosine + NOISE * self.shortness_with(other)

    def shortness_with(self, other: "Voice") -> float:
        return sum(1 / max(voice.seconds, NEW_SECONDS) for voice in (self, other))

    def learn(self, print: Floats, seconds: float) -> None:
        if self.seconds < LEARNING_SECONDS:
            self.print = unit(self.print * self.seconds + print * seconds)
            self.seconds += seconds

    def stored(self) -> StoredVoice:
        return StoredVoice(round(self.seconds, 2), self.print.astype(float).round(5).tolist())


class Match(NamedTuple):
    likeness: float = 0.0
    badge: str = ""


@dataclass
class Badges:
    voices: dict[str, Voice] = field(default_factory=dict)
    # A number is never given twice, so a name in the notes cannot pass to someone else.
    issued: int = 0
    _strangers: deque[Voice] = field(default_factory=lambda: deque(maxlen=20))

    def assign(self, windows: Floats, seconds: float, *, clean: bool = True) -> str:
        """Only clean sound teaches a voice or earns a new badge."""
        if seconds < BIND_SECONDS or _is_babble(windows):
            return UNSURE
        voice = Voice(print_of(windows), seconds)
        best, second = self._closest_two(voice)
        if best.likeness >= BIND and self._stands_out(best, second):
            self.voices[best.badge].learn(voice.print, seconds if clean else 0)
            return best.badge
        if not clean or best.likeness >= BIND or len(self.voices) >= MAX_VOICES:
            return UNSURE
        stranger = self._gathered(voice, best.likeness)
        return self._issue(stranger) if self._earns_badge(stranger) else UNSURE

    def to_json(self) -> Voiceprints:
        voices = {badge: voice.stored() for badge, voice in self.voices.items()}
        stored: Voiceprints = msgspec.to_builtins(StoredBadges(1, ENCODER, self.issued, voices))
        return stored

    @staticmethod
    def from_json(data: Voiceprints) -> "Badges":
        """Prints of another encoder are dropped, and their numbers stay spent."""
        stored = msgspec.convert(data, StoredBadges)
        if stored.v != 1:
            raise ValueError(f"its version is {stored.v}")
        badges = Badges(issued=stored.issued)
        if stored.encoder == ENCODER:
            for badge, voice in msgspec.convert(stored.voices, dict[str, StoredVoice]).items():
                badges.voices[badge] = Voice(np.array(voice.print, np.float32), voice.seconds)
        return badges

    def _closest_two(self, voice: Voice) -> list[Match]:
        matches = [Match(known.likeness(voice), badge) for badge, known in self.voices.items()]
        return [*sorted(matches, reverse=True), Match(), Match()][:2]

    def _stands_out(self, best: Match, second: Match) -> bool:
        """Two badges that have grown alike are one person's, and either is right."""
        if best.likeness - second.likeness >= MARGIN:
            return True
        return self.voices[best.badge].likeness(self.voices[second.badge]) >= BIND + 2 * MARGIN

    def _gathered(self, voice: Voice, closest: float) -> Voice:
        """A voice with no badge, together with what was heard of it before."""
        earlier = max(self._strangers, key=voice.likeness, default=None)
        if earlier and earlier.likeness(voice) >= max(BIND, closest + MARGIN):
            earlier.learn(voice.print, voice.seconds)
            earlier.times_heard += 1
            return earlier
        self._strangers.append(voice)
        return voice

    def _earns_badge(self, stranger: Voice) -> bool:
        if stranger.seconds < NEW_SECONDS:
            return False
        return all(_is_someone_else(stranger, known) for known in self.voices.values())

    def _issue(self, voice: Voice) -> str:
        self._strangers.remove(voice)
        self.issued += 1
        badge = f"V{self.issued}"
        self.voices[badge] = voice
        return badge


def _is_someone_else(stranger: Voice, known: Voice) -> bool:
    """The more alike two prints are, and the shorter, the more speech it takes to be sure."""
    likeness = known.likeness(stranger)
    if likeness + DOUBT * known.shortness_with(stranger) < NEW:
        return True
    if stranger.times_heard == 1 or likeness >= BIND:
        return False
    if likeness < NEW:
        return stranger.seconds >= CONFIRMED_SECONDS
    if known.seconds < SIMILAR_SECONDS:
        return stranger.seconds >= SIMILAR_TO_NEW_SECONDS
    return stranger.seconds >= SIMILAR_SECONDS


def change_of_speaker(stretch: Stretch, windows: Floats) -> int | None:
    """The pause, if any, with a clearly different voice on each side.

    The windows cover the voiced frames.
    """
    spoken = np.cumsum(np.array(stretch.scores) >= OFF) * FRAME_SECONDS
    found = None
    lowest = CHANGE
    for pause in stretch.pauses():
        likeness = _likeness_across(windows, spoken[pause], spoken[-1])
        if likeness < lowest:
            found = pause
            lowest = likeness
    return found


def _likeness_across(windows: Floats, moment: float, total: float) -> float:
    """In seconds of speech. With too little on either side, both count as one voice."""
    if not SIDE_SECONDS <= moment <= total - SIDE_SECONDS:
        return 1
    half_window = WINDOW / 200
    centres = np.linspace(half_window, total - half_window, len(windows))
    before = windows[centres < moment - CLEARANCE_SECONDS]
    after = windows[centres > moment + CLEARANCE_SECONDS]
    if not len(before) or not len(after):
        return 1
    return float(print_of(before) @ print_of(after))


def _is_babble(windows: Floats) -> bool:
    """Several people at once average to a print that resembles everybody, so windows must agree."""
    apart = (windows @ windows.T)[np.triu_indices(len(windows), WINDOW // HOP)]
    return bool(len(apart) and apart.mean() < BABBLE)


def print_of(windows: Floats) -> Floats:
    return unit(windows.sum(axis=0))


def unit(vector: Floats) -> Floats:
    return vector / (np.linalg.norm(vector) + np.float32(1e-9))
