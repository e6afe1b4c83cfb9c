"""What a room puts on the spine: all speech with its speaker, gaps, and interrupted replies."""

import asyncio
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from duoduo.events import Event, Failed, Message, Notice, Reply
from duoduo.refusal import Failure, Refusal
from duoduo_channels.ambient.judging import main_model
from duoduo_channels.ambient.page_protocol import Note
from duoduo_channels.ambient.room import Room, Sending, Settings
from duoduo_channels.ambient.talk import Said, Talk, context
from duoduo_channels.link import Link, known
from duoduo_perception.judge.scene import ASSISTANT

READ_BACK = 1500  # Events, of which an exchange takes about seven.
FULL_DISK_SECONDS = 2


class Record:
    def __init__(self, room: Room, link: Link) -> None:
        self._room = room
        self._link = link
        self.talk = Talk()
        self.restored: set[str] = set()  # Replies that were read back, and may be in the outbox.

    async def speech(self, said: Said, settings: Settings, notes: str) -> None:
        if said.addressed:
            await self._request(said, settings, notes)
        else:
            await self._keep(said, passive=True, **_marks(settings.send_overheard))

    async def spoken(self, heard: str, whole: bool) -> None:
        if heard:
            self.talk.lines.append(Said.now(ASSISTANT, heard))
        if not whole:
            self.talk.cut_short = heard
            await self._remark(
                f'The spoken reply was interrupted. The room heard: "{heard}"', heard=heard
            )

    async def gap(self, start: float, end: float, cause: str) -> str:
        text = f"{end - start:.0f} s of this room went untranscribed: {cause}"
        await self._remark(text, gap={"start": round(start, 2), "end": round(end, 2)})
        return text

    async def restore(self) -> list[Said | Note]:
        """Read the recent talk back from the spine. Gives it as a page shows it."""
        try:
            stored = await self._link.call(
                "channel history", kind="ambient", session=self._room.session, last=READ_BACK
            )
        except Refusal:  # An archived session has none.
            return []
        events = [event.typed for event in map(known, stored) if event]
        lines = [line for event in events for line in self._restore(event)]
        self.talk.lines.extend(line for line in lines if isinstance(line, Said))
        return [line for line in lines if isinstance(line, Note) or not line.repeats]

    def _restore(self, event: Event) -> Iterator[Said | Note]:
        moment = datetime.fromisoformat(event.ts).timestamp()
        body = event.body
        match body:
            case Message(meta={"heard": str(heard)}):
                self.talk.cut_short = heard
                yield Note.interrupted(heard)
            case Message(meta={"gap": _}):
                yield Note(body.text)
            case Message() if event.origin == "guest":
                if not body.passive:
                    self.talk.cut_short = None
                addressed = not body.passive
                yield Said(body.sender, body.text, moment, moment, addressed, repeats=body.edits)
            case Reply() | Notice() | Failed() if body.text:
                self.restored.add(event.id)
                yield Said(ASSISTANT, body.text, moment, moment)

    async def _request(self, said: Said, settings: Settings, notes: str) -> None:
        overheard = self.talk.overheard(said.start, settings)
        withheld = bool(overheard) and not await self._may_send(settings)
        quoted = context(notes, overheard, self.talk.cut_short, withheld=withheld)
        self.talk.cut_short = None
        # On a request, the marks cover the talk that it quotes.
        holds_talk = bool(overheard) and not withheld
        marks = _marks(settings.send_overheard) if holds_talk else {}
        await self._keep(said, quoted=quoted, **marks)

    async def _may_send(self, settings: Settings) -> bool:
        """The daemon would keep the talk from a hosted model too, but the notes along with it."""
        if settings.send_overheard != Sending.NEVER:
            return True
        return (await main_model(self._room)).local

    async def _keep(self, said: Said, **fields: object) -> None:
        self.talk.lines.append(said)
        meta = {"seconds": round(said.end - said.start, 2)}
        fields |= {"origin": "guest", "sender": said.speaker, "edits": said.repeats, "meta": meta}
        await self._send(said.text, said.id, **fields)

    async def _remark(self, text: str, **meta: Any) -> None:
        name = uuid.uuid4().hex
        await self._send(
            text, name, origin="task", sender="room", passive=True, local_only=True, meta=meta
        )

    async def _send(self, text: str, name: str, **fields: Any) -> str:
        session = self._room.session
        while True:
            try:
                return await self._link.send(session, text, id=name, shared=True, **fields)
            except Refusal:
                raise
            except Failure:  # A full disk. The line waits, and its id makes the repeat harmless.
                await asyncio.sleep(FULL_DISK_SECONDS)


def _marks(sending: Sending) -> dict[str, bool]:
    return {
        "local_only": sending != Sending.ALWAYS,
        "for_answers": sending == Sending.WITH_REQUESTS,
    }
