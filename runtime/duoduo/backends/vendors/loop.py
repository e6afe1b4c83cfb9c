"""A vendor's agent as a runtime. A child is filled from the spine and then thrown away.

So undo, clear, redaction, compaction, a changed board and a crash need nothing from the vendor.
"""

import asyncio
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
from msgspec import structs

from duoduo.backends import compaction, prices, request
from duoduo.backends.backend import Model, Outage, TurnInProgress
from duoduo.backends.complaints import Reason, Rejected
from duoduo.backends.recovery import Recovery
from duoduo.backends.request import ModelLimits
from duoduo.backends.vendors.agent import Agent, Launch, ListedTool, OwnersSetup
from duoduo.backends.vendors.exchange import Exchange
from duoduo.backends.vendors.pool import Pool
from duoduo.environment import Environment
from duoduo.events import Reply
from duoduo.memory import words
from duoduo.model_message import ModelMessage, Prompt, from_assistant, from_user
from duoduo.refusal import Failure, Refusal
from duoduo.store import keys
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.store.store import Store

ASSUMED_WINDOW = 200_000
START_SECONDS = 90


class Vendor:
    def __init__(self, store: Store, kind: type[Agent]) -> None:
        self._store = store
        self._kind = kind
        self._name = kind.program.name
        self._pool = Pool(store, kind)
        self._reported: dict[str, int] = {}  # Windows by model, as the program gave them.
        self._stated: dict[str, int] = {}  # The same, as a refusal stated them.

    async def describe(self, settings: Settings) -> Model:
        self._kind.program.require(self._store.home, self._store.environment)
        owners = self._owners(settings)
        max_effort = owners.profile.max_effort or self._kind.max_effort(owners.model)
        return Model(owners.model, max_effort=max_effort, account=self._kind.account(owners))

    async def prepare(self, settings: Settings) -> Model:
        return await self.describe(settings)

    async def choices(self, settings: Settings) -> list[str]:
        return self._kind.models(self._owners(settings))

    async def window(self, settings: Settings) -> int | None:
        name = settings[keys.model(self._name)] or ""
        return settings[keys.profile(name)].window or self._reported.get(name)

    async def run(self, turn: TurnInProgress) -> Reply:
        launch = await self._launch(turn)
        tools = words.tokens(json.dumps(msgspec.to_builtins(launch.tools)))
        summarise = functools.partial(self._summary, turn)
        recovery = Recovery(turn)
        while True:
            limits = recovery.limits(await self._limits(turn))
            try:
                sent = await compaction.fit(turn, limits, tools, summarise)
                return await self._converse(turn, launch, sent, limits, recovery.succeeded)
            except Rejected as rejection:
                self._learn(launch.owners.model, rejection)
                recovery.adjust(rejection, request.size(request.of_turn(turn, limits)) + tools)
            except Failure as failure:
                raise recovery.explain(failure) from None

    async def compact(self, turn: TurnInProgress) -> str:
        summarise = functools.partial(self._summary, turn)
        try:
            return await compaction.on_request(turn, await self._limits(turn), summarise)
        except Outage as outage:
            raise compaction.not_compacted(outage) from None

    async def close(self) -> None:
        await self._pool.close()

    def _owners(self, settings: Settings) -> OwnersSetup:
        return owners_setup(self._kind, settings, self._store.environment)

    async def _launch(self, turn: TurnInProgress) -> Launch:
        store = self._store
        setup = turn.setup
        path = self._kind.program.require(store.home, store.environment)
        version = await asyncio.to_thread(self._kind.program.check, path, store.environment)
        if not setup.permissions.trusted:
            self._require_known_tools(version)
        return Launch(
            home=store.home,
            owners=self._owners(setup.settings),
            mask=store.door.mask(),
            program=path,
            cwd=self._pool.cwd,
            tools=[
                ListedTool(tool.name, tool.description, tool.parameters) for tool in setup.tools
            ],
            effort=setup.model.effort_for(setup.settings[keys.effort(self._name)]) or "",
        )

    def _require_known_tools(self, version: str) -> None:
        program = self._kind.program
        if version != program.version and not program.allowlists:
            raise Refusal(
                "runtime_unverified",
                f"{self._name} {version} may have tools that read private files, so it serves no "
                f"guest or partition. {program.remedy()}",
            )

    async def _limits(self, turn: TurnInProgress) -> ModelLimits:
        name = turn.setup.model.name
        window = await self.window(turn.setup.settings)
        if not window and name:
            await prices.load(name)
            window = prices.window(name)
        window = window or ASSUMED_WINDOW
        return ModelLimits(name, min(window, self._stated.get(name, window)))

    def _learn(self, model: str, rejection: Rejected) -> None:
        limit = rejection.complaint.stated_limit
        if limit and rejection.complaint.reason == Reason.TOO_LONG:
            self._stated[model] = limit

    async def _summary(self, turn: TurnInProgress, text: str, words_allowed: int) -> str:
        """A summary gets a child of its own, which has no tools and is not kept."""
        turn.step(counts=False)
        system = prompt(self._store.home, "compact", words=words_allowed)
        launch = replace(await self._launch(turn), tools=[], system=system)
        limits = await self._limits(turn)
        agent = await self._pool.create(launch)
        size = words.tokens(system + text)
        exchange = Exchange(agent, turn, self._store.clock, limits, size, False, lambda: None)
        try:
            reply = await self._ask(exchange, [], from_user(text))
        finally:
            await self._pool.end(agent)
        return reply.text

    async def _converse(
        self,
        turn: TurnInProgress,
        launch: Launch,
        sent: Prompt,
        limits: ModelLimits,
        on_accepted: Callable[[], None],
    ) -> Reply:
        turn.step()
        session = turn.setup.permissions.session
        launch = replace(launch, system=self._system(sent, launch))
        past, message = self._split(sent)
        agent = self._pool.resume(session, launch, _digest(past)) or await self._pool.create(launch)
        size = request.size(sent)
        exchange = Exchange(agent, turn, self._store.clock, limits, size, True, on_accepted)
        try:
            reply = await self._ask(exchange, past, message)
        except BaseException:
            await self._pool.end(agent)
            raise
        if reply.silent or turn.setup.background:
            await self._pool.end(agent)
        else:
            known = [*request.of_turn(turn, limits).messages, from_assistant(reply.text)]
            self._pool.keep(session, agent, _digest(known))
        return reply

    def _system(self, sent: Prompt, launch: Launch) -> str:
        if not launch.tools:
            return sent.system
        return f"{sent.system}\n\n{prompt(self._store.home, 'hosted')}"

    def _split(self, sent: Prompt) -> tuple[Sequence[ModelMessage], ModelMessage]:
        """What a child is filled with, and what it is then asked."""
        last = sent.messages[-1]
        if last.role == "user" and self._kind.takes(last):
            return sent.messages[:-1], last
        return sent.messages, from_user(prompt(self._store.home, "above"))

    async def _ask(
        self, exchange: Exchange, past: Sequence[ModelMessage], message: ModelMessage
    ) -> Reply:
        agent = exchange.agent
        try:
            async with self._store.clock.limit(START_SECONDS):
                if not agent.child.alive:
                    await agent.start(past)
                await agent.ask(message)
            _announce_effort(agent, exchange.turn)
            reply = await exchange.follow()
        except TimeoutError:
            cause = f"{self._name} stopped responding and was ended. Ask again."
            raise Failure("runtime_stalled", cause) from None
        finally:
            if agent.window:
                self._reported[agent.launch.owners.model] = agent.window
        if not reply.text and not reply.silent:
            cause = "The model gave an empty reply. Try again, or choose another."
            raise Failure("bad_model_output", cause)
        return reply


def owners_setup(kind: type[Agent], settings: Settings, environment: Environment) -> OwnersSetup:
    program = kind.program
    model = settings[keys.model(program.name)] or ""
    profile = settings[keys.profile(model)]
    if profile.credential:
        profile = structs.replace(profile, credential=environment.expand(profile.credential))
    variables = program.environment(environment)
    return OwnersSetup(program.own_home(environment), variables, model, profile)


def _announce_effort(agent: Agent, turn: TurnInProgress) -> None:
    wanted = agent.launch.effort
    if agent.effort != wanted:
        used = agent.effort or "its own level"
        text = f"This model has no {wanted} effort, so it runs at {used}."
        turn.notice(text, once=f"{agent.launch.owners.model} {text}")


def _digest(messages: Sequence[ModelMessage]) -> str:
    return hashlib.sha256(ascii(list(messages)).encode()).hexdigest()
