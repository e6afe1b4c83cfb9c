"""From Feishu's events to the door: messages, `/setup`, and clicks on buttons."""

import asyncio
import logging
import re
from typing import Any

import msgspec

from duoduo.events import Answer
from duoduo.refusal import Refusal
from duoduo_channels import chat
from duoduo_channels.feishu import cards, content
from duoduo_channels.feishu.api import Api, Destination, Rejected, digest
from duoduo_channels.feishu.people import People
from duoduo_channels.feishu.reading import Enclosures
from duoduo_channels.feishu.sending import Sender
from duoduo_channels.feishu.shapes import Arrival, ButtonValue, Click, Pushed
from duoduo_channels.feishu.spool import Spool
from duoduo_channels.link import Link

log = logging.getLogger(__name__)
ClickAnswer = dict[str, Any]  # In Feishu's format.
ANSWER_SECONDS = 2  # Of the three that Feishu waits for the answer to a click.
_SETUP = re.compile(r"(?is)/setup(?:\s+(.*))?")
_SETUP_LOCKED = (
    "This chat always works in the default workspace, so that you have a way back in. "
    "/setup is locked."
)


class Receiver:
    def __init__(self, api: Api, link: Link, people: People, sender: Sender, bot: str) -> None:
        self._api = api
        self._link = link
        self._people = people
        self._sender = sender
        self._bot = bot
        self._spool = Spool(link, self._pass_on)

    async def take(self, pushed: Pushed) -> ClickAnswer | None:
        """Returns once the event may be acknowledged, with the answer to a click."""
        match pushed.header.event_type:
            case "card.action.trigger":
                return await self._click(msgspec.convert(pushed.event, Click))
            case "im.message.receive_v1":
                await self._screen(msgspec.convert(pushed.event, Arrival))
        return None

    async def _screen(self, arrival: Arrival) -> None:
        if not self._is_addressed(arrival):
            return
        if self._people.is_owner(arrival.person) or await self._is_admitted(arrival):
            await self._spool.put(arrival)
        else:
            who = f"{arrival.person} in {arrival.place}"
            log.info("Turned away %s", who)
            self._link.host.report(**{"last turned away": who})

    def _is_addressed(self, arrival: Arrival) -> bool:
        if arrival.sender.sender_type != "user" or not arrival.person:
            return False
        return arrival.is_direct or arrival.mentions(self._bot)

    async def _is_admitted(self, arrival: Arrival) -> bool:
        admits = self._people.admits
        return await asyncio.to_thread(admits, arrival.person, arrival.place, arrival.is_direct)

    async def _click(self, click: Click) -> ClickAnswer:
        try:
            if not self._people.is_owner(click.operator.open_id):
                raise Refusal("owner_only", "Only the owner can answer this.")
            return await self._press(click.action.value)
        except Refusal as refusal:
            return {"toast": {"type": "error", "content": refusal.message}}

    async def _press(self, value: ButtonValue | str | None) -> ClickAnswer:
        match value:
            case ButtonValue(bind=str(key), chat=place) if place:
                outcome = await asyncio.to_thread(self._people.choose, place, key)
                return _click_answer("Setup", outcome)
            case ButtonValue() if value.choice in chat.CHOICES and value.chat and value.approval:
                return await self._decide(value)
        raise Refusal("unknown_button", "This button is not one of mine.")

    async def _decide(self, value: ButtonValue) -> ClickAnswer:
        session = f"feishu:{value.chat}"
        command = chat.decision(value.choice, value.approval)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                sending = self._link.send(session, command, id=f"click {command}")
                answer = await self._answer_to(session, await asyncio.shield(sending))
        except TimeoutError:
            return _click_answer("", "The outcome follows in the chat.")
        question = self._sender.shown.get(value.approval, "")
        if answer.text.startswith(("Allowed.", "Denied.")):
            return _click_answer(question, f"You chose: {chat.CHOICES[value.choice]}")
        return _click_answer(question, f"This click changed nothing. {answer.text}")

    async def _answer_to(self, session: str, message: str) -> Answer:
        async with self._link.events(session=session, after=message) as events:
            while True:
                body = (await anext(events)).typed.body
                if isinstance(body, Answer) and message in body.in_reply_to:
                    return body

    async def _pass_on(self, arrival: Arrival) -> None:
        self._sender.topics.enter(arrival.session, arrival.topic)
        async with chat.answered(self._link, arrival.session, arrival.message.message_id):
            if arrival.is_direct:
                await asyncio.to_thread(self._people.meet, arrival.person, arrival.place)
            answer = await self._handle(arrival)
            if answer:
                await self._link.notice(arrival.session, answer, once=_name_of(arrival))

    async def _handle(self, arrival: Arrival) -> str:
        """Gives the channel's own answer, if the message is not one for the model."""
        message = arrival.message
        said = content.read(message.message_type, message.content, message.mentions, self._bot)
        setup = _SETUP.fullmatch(said.text) if said else None
        if setup:
            return await self._setup(arrival, setup[1] or "")
        if not await self._is_admitted(arrival):
            return "This group is not connected yet. Mention me with /setup."
        if said is None and message.message_type != "merge_forward":
            return chat.unsupported(message.message_type)
        enclosures = Enclosures(self._api, self._bot)
        text = ""
        if said is None or message.message_type == "interactive":
            # A bundle or a card can only be a forward, and is fetched like a quotation.
            await enclosures.add_quote(message.message_id)
        else:
            text = await self._own_words(arrival, said, enclosures)
            await self._add_parent(arrival, enclosures)
        await self._admit(arrival, text, enclosures)
        return ""

    async def _setup(self, arrival: Arrival, search: str) -> str:
        is_owner = self._people.is_owner(arrival.person)
        if is_owner and arrival.is_direct:
            return _SETUP_LOCKED
        if not is_owner and not (arrival.is_direct and self._people.owner):
            return "Only the owner can use /setup here."
        try:
            await self._send_setup_card(arrival, search)
        except Rejected as error:
            return f"I could not show the setup card. {error}"
        if is_owner:
            return "I have sent the choices to your direct chat with me."
        return "I have asked the owner to choose a project for this chat."

    async def _send_setup_card(self, arrival: Arrival, search: str) -> None:
        people = self._people
        card = await asyncio.to_thread(people.setup_card, arrival.place, arrival.person, search)
        # The card names the owner's projects, so nobody else is sent it.
        await self._api.send(Destination(people.owner), "interactive", card, _name_of(arrival))

    async def _own_words(
        self, arrival: Arrival, said: content.Content, enclosures: Enclosures
    ) -> str:
        """A voice note's words take the place of its file."""
        await enclosures.add_files(arrival.message.message_id, said.resources)
        if arrival.message.message_type != "audio" or not enclosures.files:
            return said.text
        words = await chat.spoken_words(self._link, enclosures.files.pop())
        await chat.show_heard(self._link, arrival.session, words, _name_of(arrival))
        return words

    async def _add_parent(self, arrival: Arrival, enclosures: Enclosures) -> None:
        parent = arrival.message.parent_id
        if parent in self._sender.shown:  # One of our own needs no scope and no request.
            enclosures.quoted = self._sender.shown[parent]
        elif parent:
            await enclosures.add_quote(parent)

    async def _admit(self, arrival: Arrival, text: str, enclosures: Enclosures) -> None:
        if enclosures.missed:
            missed = "\n".join(enclosures.missed)
            await self._link.notice(arrival.session, missed, once=f"{_name_of(arrival)} missed")
        if text or enclosures.quoted or enclosures.files:
            await self._store(arrival, text, enclosures)
        elif not enclosures.missed:  # A bare mention.
            await self._store(arrival, "/help", enclosures)

    async def _store(self, arrival: Arrival, text: str, enclosures: Enclosures) -> None:
        is_owner = self._people.is_owner(arrival.person)
        meta = {"feishu_message": arrival.message.message_id}
        if arrival.topic:
            meta["feishu_topic"] = arrival.topic
        event = await self._link.admit(
            arrival.session,
            text,
            id=_name_of(arrival),
            ids=[arrival.message.message_id],
            origin="owner" if is_owner else "guest",
            sender="" if is_owner else arrival.person,
            shared=not (is_owner and arrival.is_direct),
            # A single forward arrives exactly like typed text. A reply or a mention cannot be one.
            unsure=arrival.is_direct and not arrival.is_reply,
            quoted=enclosures.for_the_model(),
            files=enclosures.files,
            meta=meta,
        )
        if event:
            self._sender.topics.enter(arrival.session, arrival.topic, event)


def _name_of(arrival: Arrival) -> str:
    """Feishu has been seen to deliver one message again under a new id."""
    message = arrival.message
    return digest(arrival.place, arrival.person, message.create_time, message.content)


def _click_answer(question: str, outcome: str) -> ClickAnswer:
    """If the question is still known, its card loses the buttons."""
    answer: ClickAnswer = {"toast": {"type": "info", "content": outcome}}
    if question:
        card = cards.card(cards.literal(question), cards.literal(outcome, small=True))
        answer["card"] = {"type": "raw", "data": card}
    return answer
