"""A room while the channel runs: its open pages, the one microphone, and the replies going out."""

import asyncio
import time
from collections import deque
from datetime import datetime
from functools import partial
from typing import NamedTuple

from websockets.asyncio.server import ServerConnection

from duoduo.events import ApprovalRequested, Delta, Event, Failed, Input, Notice, Reply, Step
from duoduo.refusal import Refusal
from duoduo_channels.ambient import lessons, notes
from duoduo_channels.ambient.judging import Judge
from duoduo_channels.ambient.microphone import Microphone
from duoduo_channels.ambient.page_protocol import (
    Claimed,
    HeldBy,
    Lost,
    Note,
    ShownSpeech,
    State,
    Take,
    Thinking,
    Welcome,
    tell,
)
from duoduo_channels.ambient.playback import Playback
from duoduo_channels.ambient.record import Record
from duoduo_channels.ambient.room import Room, Settings
from duoduo_channels.ambient.sentences import Sentences
from duoduo_channels.ambient.talk import Said
from duoduo_channels.link import Link
from duoduo_perception.client import Address
from duoduo_perception.judge import local, mishearing
from duoduo_perception.judge.scene import ASSISTANT, Remark, Scene

FRESH_SECONDS = 60  # An older reply is shown, but nobody is still waiting to hear it.
_SORRY = {"en": "Sorry, I could not answer that.", "zh": "抱歉，我没能回答。"}
_NEEDS_APPROVAL = {"en": "That needs my owner's approval.", "zh": "这需要主人批准。"}


class Holder(NamedTuple):
    page: ServerConnection
    microphone: Microphone


class LiveRoom:
    def __init__(self, room: Room, settings: Settings, link: Link, address: Address) -> None:
        self.room = room
        self.settings = settings
        self.notes = ""
        self.record = Record(room, link)
        self.judge = Judge(room)
        self._link = link
        self._device = ""  # The last one to hold the microphone.
        self._lesson: lessons.Lesson | None = None
        self._address = address
        self._pages: set[ServerConnection] = set()
        self._watched = asyncio.Event()
        self._holder: Holder | None = None
        self._handing_over = asyncio.Lock()
        self._shown: deque[ShownSpeech | Note] = deque(maxlen=200)
        self._problems: dict[str, str] = {}
        self._sentences = Sentences()
        self._answering = False
        self._streamed = False  # The present answer has been spoken as it came.
        self._silenced = False  # It was interrupted, so the rest of it stays unspoken.

    async def restore(self) -> None:
        for line in await self.record.restore():
            self._shown.append(ShownSpeech.of(line) if isinstance(line, Said) else line)

    def join(self, page: ServerConnection) -> None:
        self._pages.add(page)
        self._watched.set()
        tell([page], Welcome(self.room.name, self.settings.name, list(self._shown)))
        self._show_state()

    async def leave(self, page: ServerConnection) -> None:
        self._pages.discard(page)
        if not self._pages:
            self._watched.clear()
        await self.release(page)

    def microphone(self, page: ServerConnection) -> Microphone | None:
        if self._holder and self._holder.page is page:
            return self._holder.microphone
        return None

    async def take(self, page: ServerConnection, request: Take) -> None:
        """Without force, a page only resumes: not if another device has held it in between."""
        async with self._handing_over:
            if request.force or self._may_resume(page, request.device):
                await self._take_from_holder(page)
                self._device = request.device
                self._hand_to(page, request.rate)
            else:
                tell([page], Lost())
            self._show_state()

    def _may_resume(self, page: ServerConnection, device: str) -> bool:
        if self._device:
            return device == self._device
        return not self._holder or self._holder.page is page

    async def _take_from_holder(self, page: ServerConnection) -> None:
        holder = self._holder
        if holder:
            if holder.page is not page:
                tell([holder.page], Lost())
            await holder.microphone.release()

    async def release(self, page: ServerConnection) -> None:
        microphone = self.microphone(page)
        if microphone:
            await microphone.release()

    async def refresh(self) -> None:
        """Read the descriptor and notes. A mistake is reported, and the last good one applies."""
        try:
            self.settings = await asyncio.to_thread(self.room.settings)
            self._use_notes(self.room.notes())
            await self.problem("files", "")
        except Refusal as refusal:
            await self.problem("files", str(refusal))

    async def typed(self, text: str) -> None:
        await self.refresh()
        await self.interrupt()
        await self.said(Said.now("typed", text, addressed=True))

    async def claim(self, line_id: str) -> None:
        """Answer a line after all, and learn what the name was taken for in it."""
        line = self._offered(line_id)
        if line is None:
            return
        line.nearly = False
        line.addressed = True
        tell(self._pages, Claimed(line_id))
        await self.refresh()
        text = self._with_name_learnt(line.text)
        await self.refresh()
        await self.interrupt()
        request = Said.now(line.speaker, text, addressed=True, repeats=line.id)
        await self.record.speech(request, self.settings, self.notes)

    async def name_badge(self, badge: str, person: str) -> None:
        notes.name_badge(self.room, badge, person)
        await self.refresh()

    def teach(self, on: bool) -> None:
        self._lesson = lessons.Lesson() if on and self._holder else None
        if self._lesson:
            asyncio.get_running_loop().call_later(lessons.SECONDS, self._end_lesson, self._lesson)
        self._show_state()

    async def learn_from(self, said: Said) -> bool:
        """Whether this was the name, said for a lesson."""
        lesson = self._lesson
        if lesson is None or said.end < lesson.began:
            return False
        try:
            outcome = lesson.hear(self.room, said, self.settings.name)
        except Refusal as refusal:
            outcome = refusal.message
        if outcome:
            self._show(Note(outcome))
            await self.refresh()
        if not lesson.left:
            self._lesson = None
        self._show_state()
        return bool(outcome)

    async def said(self, said: Said) -> None:
        self._show(ShownSpeech.of(said))
        await self.record.speech(said, self.settings, self.notes)
        await asyncio.to_thread(self.room.host.received)

    async def interrupt(self) -> None:
        if self._playback:
            await self._playback.interrupt()

    async def spoken(self, heard: str, whole: bool) -> None:
        if not whole:
            self._silenced = self._answering
            self._show(Note.interrupted(heard))
        await self.record.spoken(heard, whole)

    async def gap(self, start: float, end: float, cause: str) -> None:
        self._show(Note(await self.record.gap(start, end, cause)))

    async def problem(self, name: str, text: str) -> None:
        if self._problems.get(name, "") != text:
            self.show_problem(name, text)
            in_status = f"{self.room.name}: {text}" if text else ""
            await self._link.problem(f"{self.room.name} {name}", in_status)

    def show_problem(self, name: str, text: str) -> None:
        self._problems[name] = text
        self._show_state()

    def watch(self, event: Event) -> None:
        """Speak a reply as it streams."""
        match event.body:
            case Input():
                self._begin_answer()
            case Delta(text=text):
                self._streamed = True
                self._say(*self._sentences.add(text))
            case Step():
                self._streamed = False
                self._say(*self._sentences.finish(), None)
            case Notice() | ApprovalRequested():
                self._say_rest(event)
            case Reply() | Failed():
                self._say_rest(event)
                self._end_answer()

    async def deliver(self, event: Event) -> None:
        """A reply stays in the outbox until a page is open to show it."""
        await self._watched.wait()
        if event.id in self.record.restored:
            return
        text = _NEEDS_APPROVAL["en"] if isinstance(event.body, ApprovalRequested) else event.text
        self._show(ShownSpeech.of(Said.now(ASSISTANT, text)))

    @property
    def _playback(self) -> Playback | None:
        return self._holder.microphone.playback if self._holder else None

    def _use_notes(self, text: str) -> None:
        if text != self.notes:
            self.notes = text
            self._show_state()

    def _offered(self, line_id: str) -> ShownSpeech | None:
        for line in self._shown:
            if isinstance(line, ShownSpeech) and line.id == line_id and line.nearly:
                return line
        return None

    def _with_name_learnt(self, text: str) -> str:
        name = self.settings.name
        spelling = local.misheard_name(Scene(name, self.notes, (), Remark("", text)))
        if not spelling:
            return text
        try:
            if notes.teach(self.room, spelling, name):
                self._show(Note(f"“{spelling}” now counts as {name}."))
        except Refusal as refusal:
            self._show(Note(refusal.message))
        return mishearing.replaced(text, spelling, name)

    def _end_lesson(self, lesson: lessons.Lesson) -> None:
        if self._lesson is lesson:
            self.teach(False)

    def _begin_answer(self) -> None:
        self._answering = True
        self._silenced = False
        tell(self._pages, Thinking(on=True))

    def _end_answer(self) -> None:
        self._answering = False
        self._streamed = False
        self._silenced = False
        tell(self._pages, Thinking(on=False))

    def _say_rest(self, event: Event) -> None:
        sentences = self._sentences.finish()
        if _is_fresh(event):
            sentences += self._sentences.add(self._unsaid(event))
            sentences += self._sentences.finish()
        self._say(*sentences, None)

    def _unsaid(self, event: Event) -> str:
        language = self.settings.language
        match event.body:
            case Failed(command=None):
                return _SORRY.get(language, _SORRY["en"])
            case ApprovalRequested():
                return _NEEDS_APPROVAL.get(language, _NEEDS_APPROVAL["en"])
            case Reply(silent=True) | Notice(silent=True):
                return ""
            case Reply() if self._streamed:
                return ""
        return event.text

    def _say(self, *sentences: str | None) -> None:
        if self._playback and not self._silenced:
            self._playback.say(*sentences)

    def _hand_to(self, page: ServerConnection, rate: int) -> None:
        microphone = Microphone(self, self._address, rate, partial(tell, [page]))
        self._holder = Holder(page, microphone)
        microphone.task.add_done_callback(lambda _: self._released(microphone))

    def _released(self, microphone: Microphone) -> None:
        if self._holder and self._holder.microphone is microphone:
            self._holder = None
            self._lesson = None
            if not self._handing_over.locked():
                self._show_state()

    def _show(self, frame: ShownSpeech | Note) -> None:
        self._shown.append(frame)
        tell(self._pages, frame)

    def _show_state(self) -> None:
        problems = [text for text in self._problems.values() if text]
        names = notes.names(self.notes)
        left = self._lesson.left if self._lesson else 0
        for page in self._pages:
            tell([page], State(self._held_by(page), problems, names, left))

    def _held_by(self, page: ServerConnection) -> HeldBy:
        if not self._holder:
            return HeldBy.NOBODY
        return HeldBy.YOU if self._holder.page is page else HeldBy.OTHER


def _is_fresh(event: Event) -> bool:
    return time.time() - datetime.fromisoformat(event.ts).timestamp() <= FRESH_SECONDS
