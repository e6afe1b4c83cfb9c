"""The notes that go beside new messages. A small model misses what is far away in its prompt."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from duoduo.backends.history import History
from duoduo.events import ApprovalApplied, Event, Input, Line, Message, Notice
from duoduo.home import Home
from duoduo.memory import dates, pages, words
from duoduo.memory.forgotten import Forgotten
from duoduo.store.prompts import prompt
from duoduo.store.store import Store

MAX_REPORTS = 4  # How many of the jobs' results since its last turn a conversation is told about.
TELL_TIME_AFTER = timedelta(minutes=10)


class Notes(Struct):
    texts: list[str] = []
    tell_time: bool = False
    recalls: list[str] = []  # The ids of the lines of memory in them.

    board: tuple[str, ...] | None = None  # A digest of each of its rows, if it has changed.

    def add_time(self, history: History, now: datetime) -> None:
        """Tell the time, if the model was last told it a while ago."""
        inputs = history.inputs()
        told = [shown.ts for shown in inputs if shown.body.clock]
        if inputs or history.compaction:  # The system prompt says when the conversation began.
            told.insert(0, history.began or inputs[0].ts)
        # The clock may have been wrong, in either direction.
        if told and abs(now - datetime.fromisoformat(told[-1])) > TELL_TIME_AFTER:
            self.texts.append(f"[It is now {local_time(now.isoformat())}.]")
            self.tell_time = True

    def add_news(self, store: Store, session: str, forgotten: Forgotten) -> None:
        """What the owner allowed and what jobs reported since the model last saw a message."""
        allowed = []
        reports: list[str] = []
        for event in store.timeline.backwards(session, Notice, ApprovalApplied, Input):
            match forgotten.from_event(event).body:
                case Input():
                    break
                case ApprovalApplied(approval, text):
                    allowed.append(f"[The owner allowed {approval}. {text[:300]}]")
                case Notice(text, job=job) if job and len(reports) < MAX_REPORTS:
                    quoted = words.clip(text, 1500).replace("\n", "\n> ")
                    when = local_time(event.ts)
                    reports.append(prompt(store.home, "report", job=job, at=when, text=quoted))
        self.texts += reversed(allowed)
        self.texts += reversed(reports)

    def add_saved(self, store: Store, messages: Sequence[Event[Message]]) -> None:
        """What code did with a request to remember, so that the model claims no more."""
        for message in messages:
            if message.body.edits:
                self.texts.append("[The message below is a new wording of an earlier one.]")
            report = store.mailboxes.saved_report(message)
            if report:
                self.texts.append(f"[{report.body.text}]")

    def add_memory(self, home: Home, lines: Sequence[Line]) -> None:
        """A board's lines stand under their days in the prompt already. The others do here."""
        if not lines:
            return
        if any(line.standing == "claimed" for line in lines):
            self.texts.append(prompt(home, "claims"))
        rows = [dates.row(line) for line in lines if pages.is_board(line.page)]
        rows.append(dates.listed([line for line in lines if not pages.is_board(line.page)]))
        self.texts.append(prompt(home, "beside", lines="\n".join(rows).strip()))
        self.recalls = [line.id for line in lines if line.id]


def local_time(ts: str) -> str:
    return datetime.fromisoformat(ts).astimezone().strftime("%A %Y-%m-%d %H:%M %Z")
