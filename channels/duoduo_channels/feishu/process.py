"""The process card: a turn's status and tool names while it runs. No answer depends on it."""

import asyncio
import logging
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import msgspec

from duoduo.channel import Host
from duoduo.events import (
    Answer,
    ApprovalRequested,
    Delta,
    Event,
    Failed,
    Input,
    Message,
    Reply,
    Retrying,
    ToolResult,
    ToolUse,
)
from duoduo.refusal import Refusal
from duoduo_base import atomic
from duoduo_channels.feishu import cards
from duoduo_channels.feishu.api import UNREACHABLE, Api, Destination, Rejected, dumps
from duoduo_channels.feishu.shapes import MadeCard
from duoduo_channels.feishu.topics import Topics

log = logging.getLogger(__name__)
PACE_SECONDS = 0.25  # A card takes ten changes a second.
KEEP_SECONDS = 86_400
SHOWN_TOOLS = 30
# Feishu's, the credentials', a full disk's, and an answer in an unknown shape.
_FAULTS = (*UNREACHABLE, Rejected, Refusal, OSError, ValueError)


class Mode(StrEnum):
    OFF = "off"
    REPLACE = "replace"
    KEEP = "keep"


class CardState(msgspec.Struct, omit_defaults=True):
    """What lets the next process finish a card that this one began."""

    session: str
    mode: Mode
    began: float
    card: str = ""
    closed: bool = False
    topic: str = ""


class ProcessCard:
    def __init__(self, api: Api, path: Path, state: CardState) -> None:
        self._api = api
        self._path = path
        self._state = state
        self._sequence = 0
        self._status = "Thinking…"
        self._tools: list[str] = []
        self._changed = asyncio.Event()
        self._usable = True
        self.session = state.session
        self.topic = state.topic
        self.finished = False
        self.task = asyncio.create_task(self._run())

    def show(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._changed.set()

    def show_tool(self, name: str) -> None:
        self._tools.append(name)
        self._status = "Working…"
        self._changed.set()

    def finish(self, status: str) -> None:
        self.finished = True
        self.show(status)

    async def become(self, answer: cards.Card) -> bool:
        """Whether the answer took this card's place."""
        await asyncio.wait([self.task])
        if self._usable and self._state.mode == Mode.REPLACE:
            with suppress(Rejected):
                await self._replace(answer)
                return True
        return False

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    async def _run(self) -> None:
        try:
            if not self._state.card:
                await self._create()
            await self._stream()
            if not self._state.closed:
                await self._close()
        except _FAULTS as error:  # After ten minutes, for one, Feishu ends the stream.
            log.info("The process card in %s stops here: %s", self.session, error)
            self._usable = False
            await self._leave_trace()

    async def _create(self) -> None:
        element = {**self._trace(), "element_id": "trace"}
        card = cards.card(element, summary=self._status, streaming=True)
        made = await self._api.call("POST", "/cardkit/v1/cards", MadeCard, json=_wrapped(card))
        place = Destination(self.session.partition(":")[2], self.topic)
        content = {"type": "card", "data": {"card_id": made.card_id}}
        await self._api.send(place, "interactive", content, made.card_id)
        self._state.card = made.card_id
        self._save()

    async def _stream(self) -> None:
        while not self.finished:
            await self._changed.wait()
            await asyncio.sleep(0 if self.finished else PACE_SECONDS)
            self._changed.clear()
            if not self.finished:
                await self._send_trace()

    async def _close(self) -> None:
        await self._send_trace()
        self._state.closed = True
        self._save()
        settings = {"config": cards.config(self._status, streaming=False)}
        await self._change("PATCH", "/settings", settings=dumps(settings))

    async def _leave_trace(self) -> None:
        """One last change, so that the card does not say for ever that work goes on."""
        while not self.finished:
            self._changed.clear()
            await self._changed.wait()
        if self._state.card:
            with suppress(*_FAULTS):
                await self._replace(cards.card(self._trace(), summary=self._status))

    async def _send_trace(self) -> None:
        await self._change("PUT", "/elements/trace/content", content=self._trace()["content"])

    async def _replace(self, card: cards.Card) -> None:
        await self._change("PUT", "", card=_wrapped(card))

    def _save(self) -> None:
        atomic.write(self._path, msgspec.json.encode(self._state))

    async def _change(self, method: str, path: str, **body: object) -> None:
        url = f"/cardkit/v1/cards/{self._state.card}{path}"
        await self._api.call(method, url, object, json={**body, "sequence": self._next_sequence()})

    def _next_sequence(self) -> int:
        """Counting milliseconds keeps it rising across a restart, with no write for each change."""
        age = int(1000 * (time.time() - self._state.began))
        self._sequence = max(self._sequence + 1, age)
        return self._sequence

    def _trace(self) -> cards.Card:
        tools = [_listed(name) for name in self._tools[-SHOWN_TOOLS:]]
        return cards.markdown("\n".join([*tools, "", self._status]).strip())


def _listed(tool: str) -> str:
    name = tool[:60].replace("`", "")
    return f"- `{name}`"


def _wrapped(card: cards.Card) -> dict[str, str]:
    return {"type": "card_json", "data": dumps(card)}


def _recent_state(path: Path) -> CardState | None:
    try:
        state = msgspec.json.decode(path.read_bytes(), type=CardState)
    except ValueError:
        return None
    return state if time.time() - state.began < KEEP_SECONDS else None


class ProcessCards:
    """Each card goes by the id of the message that began its turn."""

    def __init__(self, api: Api, host: Host, topics: Topics) -> None:
        self._topics = topics
        self._api = api
        self._host = host
        self._folder = host.folder / "cards.v1"
        self._folder.mkdir(exist_ok=True)
        self._own: set[str] = set()  # Unanswered messages that came in through this channel.
        self._working: set[str] = set()  # Sessions in a turn, which a message can only join.
        self._cards: dict[str, ProcessCard] = {}
        self._resume()

    def of(self, answer: Answer) -> ProcessCard | None:
        for message in answer.in_reply_to:
            if message in self._cards:
                return self._cards[message]
        return None

    def forget(self, answer: Answer) -> None:
        for message in answer.in_reply_to:
            if message in self._cards:
                self._cards.pop(message).forget()

    def watch(self, event: Event) -> None:
        session = event.session_key
        live = self._live(session)
        body = event.body
        match body:
            case Message(meta={"feishu_message": _}):
                self._own.add(event.id)
            case Input():
                self._turn_began(session, body)
            case Reply() | Failed():
                self._answered(session, body)
            case ToolUse() if live:
                live.show_tool(body.name)
            case ToolResult() if live:
                live.show("Thinking…")
            case Delta() if live:
                live.show("Writing…")
            case Retrying() if live:
                live.show("Waiting for the model…")
            case ApprovalRequested() if live:
                live.show("Waiting for approval…")

    def _resume(self) -> None:
        for path in self._folder.glob("*.json"):
            state = _recent_state(path)
            if state:
                self._cards[path.stem] = ProcessCard(self._api, path, state)
            else:
                path.unlink()

    def _live(self, session: str) -> ProcessCard | None:
        for card in self._cards.values():
            if card.session == session and not card.finished:
                return card
        return None

    def _turn_began(self, session: str, shown: Input) -> None:
        is_busy = session in self._working or self._live(session)
        if not is_busy and shown.messages and shown.messages[0] in self._own:
            self._begin(session, shown.messages[0])
        self._working.add(session)

    def _answered(self, session: str, answer: Answer) -> None:
        self._own.difference_update(answer.in_reply_to)
        if not answer.command:
            self._working.discard(session)
        card = self.of(answer)
        if card is None:
            return
        card.finish("Done." if isinstance(answer, Reply) else "Stopped.")
        if isinstance(answer, Reply) and answer.silent:
            card.task.add_done_callback(lambda _: self.forget(answer))

    def _begin(self, session: str, message: str) -> None:
        mode = self._mode(session)
        if mode != Mode.OFF:
            state = CardState(session, mode, time.time(), topic=self._topics.current(session))
            self._cards[message] = ProcessCard(self._api, self._folder / f"{message}.json", state)

    def _mode(self, session: str) -> Mode:
        try:
            return Mode(self._host.settings(session)["feishu.process_card"])
        except Refusal as refusal:  # `daemon status` names the file and line too.
            log.warning("There is no process card: %s", refusal)
            return Mode.OFF
