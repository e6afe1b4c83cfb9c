"""See what duoduo is doing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure

if TYPE_CHECKING:
    from duoduo.core import Core
    from duoduo.events import Answer
    from duoduo.sessions.work import Work

_NOT_THE_MODELS_FAULT = ("cancelled", "task_failed", "cap_reached", "background_paused")
_WORKING = layout.table("session", "seconds", "tool", "request", empty="Resting.")
_HEALTH = layout.table("part", "ok", "text", empty="")


class Health(NamedTuple):
    part: str
    ok: bool
    text: str
    connection: str = ""  # Its name in `connect list`, if it is one.


def _show(now: dict[str, Any]) -> str:
    return layout.with_problems([_WORKING(now["working"]), _HEALTH(now["health"])], now["problems"])


@operation("now", show=_show)
async def now(
    context: Context,
    *,
    brief: Annotated[bool, Option("Do not look through the home's files for problems.")] = False,
) -> dict[str, Any]:
    """Show the turns in progress, and the health of the sandbox, model, channels and connections.

    This calls no model and no service.
    """
    core = context.core
    problems = [] if brief else await core.problems()
    health = [_sandbox(core), await _model(core), *_spending(core)]
    health += [*_connections(context), *_channels(context)]
    return {
        "working": [_work(core, key, work) for key, work in core.conversations.working.items()],
        "health": [each._asdict() for each in health],
        "problems": problems,
    }


def _work(core: "Core", key: str, work: "Work") -> dict[str, Any]:
    from duoduo.events import ToolUse
    from duoduo.sessions.directory import shortened

    return {
        "session": key,
        "seconds": round(core.store.clock.time() - work.started),
        "tools": [use.body.name for use in core.store.timeline.open_turn(key, ToolUse)],
        "tool": work.turn.tool if work.turn else "",
        "request": shortened(_mission(core, key) or work.messages[0].text, 200),
    }


def _mission(core: "Core", key: str) -> str:
    """What a routine or a task is for. Its message wraps that in instructions for the model."""
    from duoduo.session_kinds import JOB

    name = key.partition(":")[2]
    if JOB.holds(key):
        with suppress(Failure):  # Its file may have gone since it began.
            return core.routines.state(name).task.mission or core.routines.find(name)[0].mission
    return ""


def _spending(core: "Core") -> list[Health]:
    return [Health("Spending", False, stop.text) for stop in core.spending.stops() if stop.cap]


def _sandbox(core: "Core") -> Health:
    from duoduo.tools import sandbox

    if sandbox.available(core.store.environment.process.get("PATH", os.defpath)):
        return Health("Sandbox", True, "Commands are confined.")
    return Health("Sandbox", False, sandbox.install_hint())


async def _model(core: "Core") -> Health:
    from duoduo.store import keys

    try:
        settings = core.store.config.host()
        runtime = settings[keys.RUNTIME]
        model = await core.runner.runtimes[runtime].describe(settings)
    except Failure as failure:
        return Health("Model", False, failure.message)
    name = f"{model.name} on {runtime}."
    if model.account:
        name = f"{model.name} on {runtime}, using a {model.account}."
    return _how_it_answers(core, name)


def _how_it_answers(core: "Core", name: str) -> Health:
    from duoduo.events import Failed

    for work in core.conversations.working.values():
        if work.turn and work.turn.waiting:
            return Health("Model", False, f"{name} {work.turn.waiting}")
    last = _last_model_answer(core)
    if last is None:
        return Health("Model", True, f"{name} Not used lately.")
    if isinstance(last, Failed):
        return Health("Model", False, f"{name} {last.text}")
    return Health("Model", True, f"{name} Its last turn went through.")


def _last_model_answer(core: "Core") -> "Answer | None":
    from duoduo.events import Failed, Reply

    for event in islice(core.store.spine.backwards(), 100):
        match event.body:
            case Failed(code=code) if code in _NOT_THE_MODELS_FAULT:
                continue
            case Reply(command=None) | Failed(command=None) as answer:
                return answer
    return None


def _connections(context: Context) -> Iterator[Health]:
    from duoduo.operations.connect import list_connections

    try:
        connections = list_connections(context)
    except Failure as failure:
        yield Health("Connections", False, failure.message)
        return
    for each in connections:
        name = each["name"]
        trouble = _trouble_of(context.core, name)
        yield Health(_title_of(name), not trouble, trouble or each["detail"], connection=name)


def _trouble_of(core: "Core", connection: str) -> str:
    if connection.startswith("mcp."):
        return "Not available." if core.mcp.is_down(connection.removeprefix("mcp.")) else ""
    return core.accounts.troubles.get(connection) or core.web.troubles.get(connection, "")


def _title_of(connection: str) -> str:
    if connection.startswith("mcp."):
        return f"MCP server {connection.removeprefix('mcp.')}"
    return "GitHub" if connection == "github" else connection.capitalize()


def _channels(context: Context) -> Iterator[Health]:
    for status in context.supervisor.report() if context.supervisor else ():
        text = status.state.capitalize()
        if status.last_receive:
            text += f"; last heard {status.last_receive_age} s ago"
        yield Health(status.kind.capitalize(), not status.problems, f"{text}.")
