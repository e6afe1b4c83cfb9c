"""One turn's calls to one model: fitting the request, sending it, and getting past a refusal."""

import hashlib
import re
from dataclasses import dataclass, replace

from msgspec import structs

from duoduo.backends import compaction, inputs, prices, request
from duoduo.backends.backend import TurnInProgress, Usage
from duoduo.backends.builtin import chat_completions, provider
from duoduo.backends.builtin.embedded import Embedded
from duoduo.backends.builtin.knowledge import Knowledge, Known
from duoduo.backends.builtin.provider import Completion, Endpoint, Finish, ModelRequest
from duoduo.backends.builtin.servers import Server
from duoduo.backends.builtin.wire import Busy, Patience, Wire
from duoduo.backends.complaints import Complaint, Reason, Rejected
from duoduo.backends.recovery import Recovery
from duoduo.backends.request import ModelLimits
from duoduo.memory import words
from duoduo.model_message import ModelMessage, Prompt, from_user
from duoduo.refusal import Failure
from duoduo.store import keys
from duoduo.store.prompts import prompt
from duoduo.store.store import Store

MAX_OUTPUT_TOKENS = 32_000  # For an API that has to be given a limit.
MIN_OUTPUT_TOKENS = 256


@dataclass(frozen=True)
class Connections:
    """What every turn's calls share."""

    store: Store
    wire: Wire
    embedded: Embedded
    knowledge: Knowledge


class ModelCalls:
    def __init__(self, connections: Connections, turn: TurnInProgress, server: Server) -> None:
        self.server = server
        self._connections = connections
        self._turn = turn
        self._recovery = Recovery(turn)
        self._tools = turn.setup.tools if server.model.capable else ()
        self._tools_size = _size_of(chat_completions.encode_tools(self._tools))
        # These two hold for this turn alone.
        self._effort = server.model.effort_for(turn.setup.settings[keys.effort("builtin")])
        self._affordable = MAX_OUTPUT_TOKENS

    async def ask(self, correction: tuple[ModelMessage, ...]) -> Completion:
        """The model's next step on the history, and on any messages of ours that follow it."""
        known = await self._connections.knowledge.of(self.server)
        while True:
            limits = self._recovery.limits(known.limits)
            try:
                completion = await self._ask_once(known, limits, correction)
            except Rejected as rejection:
                if not await self._adapt(known, rejection.complaint):
                    size = request.size(request.of_turn(self._turn, limits)) + self._tools_size
                    self._recovery.adjust(rejection, size)
            except Busy as busy:  # Some servers report a request that they cannot use as a 500.
                if not isinstance(self.server.place, Endpoint):  # Waiting would mend nothing.
                    raise Failure("model_error", busy.message) from None
                if not known.learn(busy.complaint):
                    raise
            except Failure as failure:
                raise self._recovery.explain(failure) from None
            else:
                self._recovery.succeeded()
                self._say_what_is_lacking(known)
                return completion

    async def compact(self) -> str:
        known = await self._connections.knowledge.of(self.server)
        return await compaction.on_request(self._turn, known.limits, self._summariser(known))

    async def _ask_once(
        self, known: Known, limits: ModelLimits, correction: tuple[ModelMessage, ...]
    ) -> Completion:
        fitted = await compaction.fit(self._turn, limits, self._tools_size, self._summariser(known))
        sent = Prompt(fitted.system, fitted.messages + correction)
        size = request.size(sent) + self._tools_size
        asked = replace(self._request(known, sent, size), tools=self._tools)
        if known.dialect.effort == "send":
            asked = replace(asked, effort=self._effort)
        if known.dialect.caching:
            session = self._turn.setup.permissions.session
            asked = replace(asked, cache_key=hashlib.sha256(session.encode()).hexdigest()[:32])
        completion = await self._send(known, asked, size, streams=True)
        if completion.finish == Finish.FILTERED and not completion.text.strip():
            complaint = Complaint(400, "content filter", ("content_filter",))
            raise Rejected(complaint, f"A content filter stopped {asked.model} from answering.")
        return completion

    def _summariser(self, known: Known) -> compaction.Summariser | None:
        async def summarise(text: str, words_allowed: int) -> str:
            instructions = prompt(self._connections.store.home, "compact", words=words_allowed)
            sent = Prompt(instructions, (from_user(text),))
            size = request.size(sent)
            while True:
                try:
                    asked = self._request(known, sent, size)
                    completion = await self._send(known, asked, size, streams=False)
                except Rejected as rejection:
                    if not await self._adapt(known, rejection.complaint):
                        raise
                else:
                    return completion.text

        return summarise if self.server.model.capable else None

    def _request(self, known: Known, sent: Prompt, size: int) -> ModelRequest:
        window = known.limits.window
        left = max(MIN_OUTPUT_TOKENS, window - size)
        limits = [left, self._affordable, known.dialect.max_output, known.facts.max_output]
        max_output = min(filter(None, limits))
        return ModelRequest(self.server.model.name, sent, known.dialect, window, max_output)

    async def _adapt(self, known: Known, complaint: Complaint) -> bool:
        """Whether a refusal has said what to do differently."""
        if (
            known.dialect.api == "ollama"
            and complaint.status == 404
            and not complaint.says("model")
        ):
            await self._connections.knowledge.leave_native_api(known)
            return True
        if self._effort and complaint.says(rf"\W{self._effort}\W") and complaint.says("support"):
            # Only this level is lacking, and other sessions may use another.
            self._effort = None
            return True
        affordable = re.search(r"can only afford (\d+)", complaint.text)
        if affordable and MIN_OUTPUT_TOKENS <= int(affordable[1]) < self._affordable:
            self._affordable = int(affordable[1])
            known.learn(complaint)
            return True
        return complaint.reason not in (Reason.KEY, Reason.FILTER) and known.learn(complaint)

    async def _send(
        self, known: Known, asked: ModelRequest, size: int, streams: bool
    ) -> Completion:
        self._turn.step(counts=False)
        place = self.server.place

        async def attempt(endpoint: Endpoint) -> Completion:
            return await self._attempt(endpoint, asked, size, streams)

        if isinstance(place, Endpoint):
            completion = await attempt(place)
        else:
            asked = replace(asked, sampling=place.request)
            setup = self._turn.setup
            unload_seconds = setup.settings[keys.UNLOAD_SECONDS]
            embedded = self._connections.embedded
            completion = await embedded.serve(place, attempt, setup.background, unload_seconds)
        await self._record_usage(known, self._usage(known, completion, size))
        return completion

    async def _attempt(
        self, endpoint: Endpoint, asked: ModelRequest, size: int, streams: bool
    ) -> Completion:
        settings = self._turn.setup.settings
        patience = Patience(settings[keys.FIRST_TOKEN_SECONDS], settings[keys.STALL_SECONDS])
        on_text = self._turn.delta if streams else _ignore
        completion = Completion()
        try:
            await self._connections.wire.complete(endpoint, asked, patience, completion, on_text)
        except BaseException:
            if completion.begun:  # A call that was cut off reports no usage, but it was paid for.
                self._turn.record_usage(Usage(estimate=size + words.tokens(completion.text)))
            raise
        return completion

    def _usage(self, known: Known, completion: Completion, size: int) -> Usage:
        usage = structs.replace(completion.usage, window=known.limits.window)
        if not usage.model and self.server.model != self._turn.setup.model:
            # A fallback is always named.
            usage = structs.replace(usage, model=self.server.model.name)
        if usage.input is None:
            return structs.replace(usage, estimate=size + words.tokens(completion.text))
        return usage

    async def _record_usage(self, known: Known, usage: Usage) -> None:
        if known.facts.is_priced:
            await prices.record_priced([usage], self.server.url, self._turn.record_usage)
        else:
            self._turn.record_usage(usage)

    def _say_what_is_lacking(self, known: Known) -> None:
        turn = self._turn
        name = self.server.model.name
        is_sent = self._effort and known.dialect.effort == "send"
        wanted = turn.setup.settings[keys.effort("builtin")]
        if wanted and not is_sent:
            text = f"{name} has no effort setting of {wanted}, so it runs at its own level."
            turn.notice(text, once=text)
        pictures = inputs.pictures(turn.history, turn.history.live(), turn.files)
        if pictures and not known.facts.sees_images:
            text = f"{name} cannot see pictures, so they are left out of what it is sent."
            turn.notice(text, once=text)


def _size_of(tools: object) -> int:
    """Servers write schemas more briefly than JSON does."""
    return words.tokens(provider.json_body(tools).decode()) * 5 // 6


def _ignore(text: str) -> None:
    pass
