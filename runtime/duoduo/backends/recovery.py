"""Getting one turn past a refused request, without harm to any other.

A guess lasts for the turn. A part of the history is left out for good only once a request has
gone through without it, or when it is the very message that was refused.
"""

from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from duoduo.backends import inputs
from duoduo.backends.backend import TurnInProgress
from duoduo.backends.complaints import Complaint, Reason, Rejected
from duoduo.backends.history import History
from duoduo.backends.request import ModelLimits
from duoduo.events import (
    Attachment,
    Event,
    Failed,
    Input,
    Reply,
    Step,
    ToolResult,
    Withheld,
    is_a,
    is_answer,
)
from duoduo.memory import words
from duoduo.refusal import Failure

LARGE_TOKENS = 8000  # From this size, a refusal that gives no known reason may be about length.
MAX_SHORTENINGS = 4
MAX_SINGLE_PICTURES = 4  # How many new pictures are tried one at a time.
_DEAD_ENDS = ("window_too_small", "compaction_failed")
_REFUSALS = ("content_refused", "model_rejected", "model_error")


class Trial(NamedTuple):
    """Something to leave out of the next request, and what the owner would call it."""

    left_out: Withheld
    name: str


class Recovery:
    def __init__(self, turn: TurnInProgress) -> None:
        self._turn = turn
        self._guessed_window: int | None = None
        self._shortenings = 0
        self._tried: list[Trial] = []
        self._trial: Trial | None = None
        self._rejection: Rejected | None = None

    def limits(self, known: ModelLimits) -> ModelLimits:
        """What is known of the model, with this turn's guesses."""
        window = min(known.window, self._guessed_window or known.window)
        left_out = self._trial.left_out if self._trial else Withheld()
        return structs.replace(known, window=window, left_out=left_out)

    def adjust(self, rejection: Rejected, size: int) -> None:
        """Change something for another try, or raise."""
        self._rejection = rejection
        self._trial = None
        for trial in _trials(self._turn.history, self._turn.files, rejection.complaint):
            if trial not in self._tried:
                self._tried.append(trial)
                self._trial = trial
                return
        if not self._shorten(rejection, size):
            raise self._given_up(rejection)

    def explain(self, failure: Failure) -> Failure:
        """When a guess leads nowhere, the server's own refusal is the one to report."""
        is_guess = self._guessed_window is not None
        if self._rejection and is_guess and failure.code in _DEAD_ENDS:
            return self._given_up(self._rejection)
        return failure

    def succeeded(self) -> None:
        if self._trial and self._rejection:
            self._turn.record(self._trial.left_out)
            if self._trial.name:
                outcome = f"{self._trial.name} is left out of this conversation from now on."
                self._turn.tell_owner(f"{outcome} {self._rejection.message}")
        self._trial = None
        self._tried = []
        self._shortenings = 0
        self._rejection = None

    def _shorten(self, rejection: Rejected, size: int) -> bool:
        reason = rejection.complaint.reason
        if reason == Reason.TOO_LONG:
            allowed = MAX_SHORTENINGS
        elif reason == Reason.UNKNOWN and size >= LARGE_TOKENS:
            allowed = 1
        else:
            return False
        self._shortenings += 1
        stated = rejection.complaint.stated_limit if reason == Reason.TOO_LONG else None
        # A request within the stated limit shows that the server counts more tokens than we do.
        self._guessed_window = stated if stated and stated < size else size * 3 // 4
        return self._shortenings <= allowed

    def _given_up(self, rejection: Rejected) -> Failure:
        """Take out a message that would only have the next request refused too."""
        history = self._turn.history
        reason = rejection.complaint.reason
        messages = [message for message in history.live_messages() if message.seq]
        is_large = sum(words.tokens(message.text) for message in messages) >= LARGE_TOKENS
        is_to_blame = reason == Reason.FILTER or (reason == Reason.TOO_LONG and is_large)
        if not messages or not is_to_blame:
            return rejection
        self._turn.record(Withheld(events=_words_of(history, _unaccepted(history.events))))
        outcome = "That message is left out of later requests, so the conversation can go on."
        if not self._turn.setup.permissions.connected:
            session = self._turn.setup.permissions.session
            self._turn.tell_owner(f"A message in {session} was refused. {rejection.message}")
        return Failure(rejection.code, f"{rejection.message} {outcome}")


def _trials(history: History, files: Path, complaint: Complaint) -> list[Trial]:
    """What could be to blame, the likeliest and smallest first."""
    new = inputs.pictures(history, _unaccepted(history.events), files)
    every = inputs.pictures(history, history.events, files)
    trials = []
    match complaint.reason:
        case Reason.PICTURE:
            largest_first = sorted(new, key=lambda picture: picture.size, reverse=True)
            singles = [[picture] for picture in largest_first[:MAX_SINGLE_PICTURES]]
            trials = [_without_pictures(group) for group in [*singles, new, every]]
        case Reason.TOO_LONG if complaint.status == 413 and not complaint.stated_limit:
            # The limit is in bytes, of which pictures have far more than their tokens suggest.
            older = [picture for picture in every if picture not in new]
            trials = [_without_pictures(older), _without_pictures(every)]
        case Reason.REASONING:
            trials = _reasoning_trials(history)
        case Reason.FILTER:
            trials = [*_refused_earlier(history), *_filter_trials(history)]
        case Reason.UNKNOWN:
            trials = [*_refused_earlier(history), _without_pictures(new)]
    return [trial for trial in trials if trial.left_out != Withheld()]


def _without_pictures(pictures: list[Attachment]) -> Trial:
    names = ", ".join(sorted({picture.name for picture in pictures}))
    files = tuple(picture.file for picture in pictures)
    return Trial(Withheld(pictures=files), f"The picture {names}")


def _reasoning_trials(history: History) -> list[Trial]:
    """A signature binds reasoning to all that came before it, so any edit of that voids it."""
    earlier = history.events[: len(history.events) - len(history.live())]
    trials = []
    for events in (earlier, history.events):
        made = tuple(event.seq for event in events if isinstance(event.body, Step | Reply))
        trials.append(Trial(Withheld(reasoning=made), ""))
    return trials


def _refused_earlier(history: History) -> list[Trial]:
    """Earlier turns that the server refused, and whose words are still being sent."""
    live = history.live()
    earlier = [event for event in _unaccepted(history.events) if event not in live]
    if not any(is_a(event, Failed) and event.body.code in _REFUSALS for event in earlier):
        return []
    return [Trial(Withheld(events=_words_of(history, earlier)), "An earlier message")]


def _filter_trials(history: History) -> list[Trial]:
    unaccepted = _unaccepted(history.live())
    results = tuple(event.seq for event in unaccepted if is_a(event, ToolResult))
    trials = [Trial(Withheld(events=results), "A tool's result")]
    answers = [event for event in history.events if is_answer(event)]
    last = answers[-1] if answers else None
    if is_a(last, Failed) and last.body.code == "content_refused":
        # Two refusals in a row point to something older than either message.
        earlier = [event for event in history.events if event.seq <= last.seq]
        summary = (history.compaction.seq,) if history.compaction else ()
        recent = _words_of(history, _last_exchange(earlier))
        trials.append(Trial(Withheld(events=recent), "The last exchange that was answered"))
        everything = (*summary, *_words_of(history, earlier))
        trials.append(Trial(Withheld(events=everything), "All that came before this message"))
    return trials


def _unaccepted(events: list[Event]) -> list[Event]:
    """What has come since the model last answered a request."""
    start = len(events)
    while start and not isinstance(events[start - 1].body, Step | Reply):
        start -= 1
    return events[start:]


def _last_exchange(events: list[Event]) -> list[Event]:
    """From the start of the last exchange that got a reply."""
    start = len(events) - len(_unaccepted(events)) - 1
    while start > 0 and not is_answer(events[start - 1]):
        start -= 1
    return events[max(0, start) :]


def _words_of(history: History, events: list[Event]) -> tuple[int, ...]:
    """The events that hold the words, leaving aside those that are withheld already."""
    found: list[int] = []
    for event in events:
        if is_a(event, Input):
            found += [message.seq for message in history.said(event)]
        elif isinstance(event.body, Step | ToolResult | Reply):
            found.append(event.seq)
    gone = history.left_out().events
    return tuple(seq for seq in found if seq and seq not in gone)
