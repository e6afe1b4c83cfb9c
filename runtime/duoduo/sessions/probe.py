"""Trying the configured model: does our prompt fit, and can it call a tool?"""

import json
import os
from collections.abc import AsyncIterator
from dataclasses import replace

from duoduo.backends.history import History
from duoduo.backends.seam import Setup
from duoduo.memory import words
from duoduo.refusal import Failure
from duoduo.sessions.stage import Stage
from duoduo.sessions.turn import Runner, Turn
from duoduo.store import events
from duoduo.store.events import EVERYONE, OWNER, Event
from duoduo.store.prompts import prompt
from duoduo.tool import Call, Outcome, Reach, Tool, schema

SESSION = "kernel:probe"
PROBE_SECONDS = 120
CONVERSATION_ROOM = 2000  # Tokens that must be left beside our own prompt.


async def probe(runner: Runner, stage: Stage) -> AsyncIterator[tuple[bool, str]]:
    store, word, heard = runner.store, os.urandom(3).hex(), []

    async def echo(call: Call) -> Outcome:
        heard.append(call["word"])
        return Outcome("Heard.", origin="internal", ends_turn=True)

    try:
        settings = store.config.host()
        backend = runner.runtimes[settings["runtime"]]
        model = await backend.describe(settings)
        name = model.name or settings["runtime"]
        reach = Reach(SESSION, (OWNER, EVERYONE), True, store.home.workspace, True, connected=True)
        tools = await stage.tools(reach) if model.capable else []
        system = stage.system(settings, reach, store.clock.now().isoformat() if model.capable else None)
        size = words.tokens(system + json.dumps([(tool.name, tool.description, tool.parameters) for tool in tools]))
        if window := await backend.window(settings):
            fits = size + CONVERSATION_ROOM <= window
            fix = (
                "" if fits else f" That leaves under {CONVERSATION_ROOM:,} to talk in. Raise the server's context size."
            )
            yield fits, f"Our prompt and tools take about {size:,} tokens of {name}'s window of {window:,}.{fix}"
        if not model.capable:
            yield True, f"{name} is marked not capable: it gets no tools, and memory learns by code alone."
            return
        setup = Setup(
            settings,
            reach,
            model,
            prompt(store.home, "probe"),
            [Tool("Echo", "Echo.", schema({"word": "string"}), echo)],
        )
        turn = Turn(runner, replace(setup, reach=replace(reach, trusted=False)), History(), lambda _: None)
        turn.show([Event(0, "brief", "", events.MESSAGE, "internal", "daemon", SESSION, {"text": word})], "")
        await turn.run(PROBE_SECONDS)
    except Failure as failure:
        if failure.code != "bad_model_output":
            yield False, failure.message
            return
    if word in heard:
        yield True, f"{name} answers and can call tools."
    else:
        fix = "Choose another, or for an endpoint run `duoduo session config --global set builtin.capable=false`."
        yield False, f"{name} called no tool. {fix}"
