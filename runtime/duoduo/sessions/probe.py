"""Trying a model: does our prompt fit, and can it call a tool?"""

import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from msgspec import structs

from duoduo.backends.backend import Model, Setup
from duoduo.backends.builtin.proofs import echo_tool
from duoduo.backends.history import History
from duoduo.channel import Check
from duoduo.events import EVERYONE, OWNER
from duoduo.memory import words
from duoduo.refusal import Failure
from duoduo.session_kinds import KERNEL
from duoduo.sessions.turn import Runner, Turn
from duoduo.sessions.turn_builder import TurnBuilder
from duoduo.store import keys
from duoduo.store.prompts import prompt
from duoduo.store.settings import Settings
from duoduo.tool import Permissions

SESSION = KERNEL.key("probe")
PROBE_SECONDS = 300  # A server on this machine may have to load the model first.
PROBE_RETRIES = 2
CONVERSATION_ROOM = 2000  # Tokens that must be left beside our own prompt.


@dataclass(frozen=True)
class Findings:
    name: str
    model: Model
    calls_tools: bool
    room: Check | None  # None if the window is not known.


async def probe(runner: Runner, builder: TurnBuilder) -> AsyncIterator[Check]:
    """Check the model that is configured."""
    try:
        found = await examine(runner, builder, runner.store.config.host())
    except Failure as failure:
        yield Check(False, failure.message)
        return
    if found.room:
        yield found.room
    if found.model.account:
        yield Check(True, f"{found.name} is using a {found.model.account}.")
    yield _tools_check(found)


async def examine(
    runner: Runner, builder: TurnBuilder, settings: Settings, must_answer: bool = False
) -> Findings:
    """A model that is not capable is called only if it `must_answer`. No fallback stands in."""
    store = runner.store
    settings = settings.under("probe", store.config.global_path(), {keys.FALLBACK.name: []})
    backend = runner.runtimes[settings[keys.RUNTIME]]
    model = await backend.prepare(settings)
    name = model.name or settings[keys.RUNTIME]
    setup = await _setup(runner, builder, settings, model)
    calls_tools = False
    if model.capable or must_answer:
        calls_tools = await _calls_a_tool(runner, setup)
    window = await backend.window(settings)  # Some servers know it only once the model is loaded.
    return Findings(name, model, calls_tools, _fits(setup, name, window) if window else None)


async def _setup(runner: Runner, builder: TurnBuilder, settings: Settings, model: Model) -> Setup:
    store = runner.store
    permissions = Permissions(
        SESSION, (OWNER, EVERYONE), True, store.home.workspace, True, connected=True
    )
    tools = await builder.tools(permissions) if model.capable else []
    now = store.clock.now().isoformat()
    system = builder.system(settings, permissions, model, now, builder.board(permissions))
    return Setup(settings, permissions, model, system, tools)


def _tools_check(found: Findings) -> Check:
    if not found.model.capable:
        effect = "it gets no tools, and memory learns by code alone"
        return Check(True, f"{found.name} is marked not capable: {effect}.")
    if found.calls_tools:
        return Check(True, f"{found.name} answers and can call tools.")
    command = "duoduo session config --global set builtin.capable=false"
    advice = f"Choose another, or for an endpoint run `{command}`."
    return Check(False, f"{found.name} called no tool. {advice}")


def _fits(setup: Setup, name: str, window: int) -> Check:
    schemas = [(tool.name, tool.description, tool.parameters) for tool in setup.tools]
    size = words.tokens(setup.system + json.dumps(schemas))
    text = f"Our prompt and tools take about {size:,} tokens of {name}'s window of {window:,}."
    if size + CONVERSATION_ROOM <= window:
        return Check(True, text)
    shortage = f"That leaves under {CONVERSATION_ROOM:,} to talk in."
    return Check(False, f"{text} {shortage} Raise the server's context size.")


async def _calls_a_tool(runner: Runner, setup: Setup) -> bool:
    word = os.urandom(3).hex()
    heard: list[str] = []
    setup = structs.replace(
        setup,
        permissions=replace(setup.permissions, trusted=False),
        system=prompt(runner.store.home, "probe"),
        tools=[echo_tool(heard)],
    )
    turn = Turn(runner, setup, History())
    turn.retries = PROBE_RETRIES
    turn.show_unstored(word)
    try:
        await turn.run(PROBE_SECONDS)
    except Failure as failure:
        if failure.code != "bad_model_output":
            raise
    return word in heard
