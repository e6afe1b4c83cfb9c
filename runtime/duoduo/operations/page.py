"""What the page's views need beside the operations of the command line."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from duoduo.operations import registry
from duoduo.operations.registry import Context, operation
from duoduo.refusal import Failure, Refusal

if TYPE_CHECKING:
    from asyncio import StreamReader
    from asyncio.subprocess import Process

    from duoduo.channel import RegisteredChannel
    from duoduo.core import Core
    from duoduo.events import Event
    from duoduo.jobs.job import Job, JobState

Json = dict[str, Any]
_RUN_FOR_SETTINGS = ("channel", "runtime", "computer")
_RESULT_CHARS = 300


class OfferedService(NamedTuple):
    name: str
    label: str
    kind: Literal["endpoint", "local", "program"]
    url: str = ""
    needs_key: bool = False
    installed: bool = True
    recommended: str = ""


class LastRun(NamedTuple):
    id: str  # That of the event which holds its result.
    key: str
    ts: str
    text: str


@operation("page models", hidden=True)
async def models(context: Context) -> Json:
    """The model in use, whether anyone chose it, and the services to choose from."""
    from duoduo.operations.conversation import model_name
    from duoduo.operations.model import is_chosen
    from duoduo.store import keys

    store = context.core.store
    settings = store.config.host()
    return {
        "chosen": is_chosen(store.home, store.environment),
        "runtime": settings[keys.RUNTIME],
        "model": await model_name(context.core, settings),
        "services": [each._asdict() for each in _services(context)],
    }


def _services(context: Context) -> Iterator[OfferedService]:
    from duoduo.backends import runtimes
    from duoduo.backends.builtin import catalogue
    from duoduo.backends.services import LOCAL, SERVICES

    for name, service in SERVICES.items():
        yield OfferedService(
            name, service.label, "endpoint", service.url, bool(service.key_variable)
        )
    recommended = catalogue.recommended().name
    yield OfferedService(LOCAL, "On this machine, no account", "local", recommended=recommended)
    for name in runtimes.VENDORS:
        program = runtimes.adapter(name).program
        installed = bool(program.locate(context.home, context.core.store.environment))
        if installed or program.wheel or program.npm:
            takes_key = bool(program.key_variable)
            label = f"The {name} program"
            yield OfferedService(name, label, "program", needs_key=takes_key, installed=installed)


@operation("page channels", hidden=True)
def channels(context: Context) -> list[Json]:
    """Each channel's status, its commands, and which of its variables are set. It has no values."""
    from duoduo import channel
    from duoduo.operations.channel import status

    rows = []
    for entry in channel.registered().values():
        row = status(context, entry)
        row["prefixes"] = entry.channel.prefixes
        row["variables"] = _variables(context, entry)
        row["commands"] = list(_commands(entry))
        rows.append(row)
    return rows


def _variables(context: Context, entry: "RegisteredChannel") -> list[Json]:
    environment = context.core.store.environment
    stored = [name for name in environment.stored() if name.startswith(entry.channel.prefixes)]
    names = dict.fromkeys([*entry.channel.required, *stored])
    return [{"name": name, "is_set": bool(environment.get(name))} for name in names]


def _commands(entry: "RegisteredChannel") -> Iterator[Json]:
    """Those that take a file, or that serve an editor on their own input, are for a terminal."""
    for verb in [*entry.channel.commands, "doctor"]:
        command = registry.find(f"channel {entry.kind} {verb}")
        needed = [each for each in command.parameters() if each.required]
        if verb != "stdio" and all(each.type is not Path for each in needed):
            first_line = command.help.partition("\n")[0]
            yield {"verb": verb, "help": first_line, "arguments": [each.name for each in needed]}


@operation("page run", "daemon", hidden=True)
async def run(context: Context, name: str, *words: str) -> Json:
    """Run one of the commands that work in their caller's own process, such as an installer."""
    import asyncio

    command = registry.find(name)
    if command.where != "caller" or name.split()[0] not in _RUN_FOR_SETTINGS:
        raise Refusal("bad_arguments", f"The page does not run `{name}` in this way.")
    process = await _start(context, [*name.split(), "--", *words])
    assert process.stdout
    assert process.stderr
    try:
        output, told = await asyncio.gather(process.stdout.read(), _relay(process.stderr, context))
        await process.wait()
    finally:
        with suppress(ProcessLookupError):  # Unless the page has left, it has ended by now.
            process.terminate()
    text = output.decode(errors="replace").strip()
    if process.returncode:
        raise Failure("command_failed", text or "\n".join(told[-10:]))
    return {"text": text}


async def _start(context: Context, words: list[str]) -> "Process":
    import asyncio
    import sys

    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "duoduo", *words),
        env={**context.core.store.environment.for_child(), **context.home.variables()},
        cwd="/",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )


async def _relay(stream: "StreamReader", context: Context) -> list[str]:
    lines = []
    async for raw in stream:
        lines.append(raw.decode(errors="replace").rstrip("\n"))
        context.progress(lines[-1])
    return lines


@operation("page board", hidden=True)
def board(context: Context, query: str) -> list[Json]:
    """The board's lines that share a word with a query. Recall leaves the board out."""
    from duoduo.memory import words
    from duoduo.operations.memory import report

    def fits(text: str) -> bool:
        shares_a_word = not words.term_set(query).isdisjoint(words.terms(text))
        return shares_a_word or words.plain(query) in words.plain(text)

    return [line for line in report(context)["lines"] if fits(line["text"])]


@operation("page results", hidden=True)
def results(context: Context) -> Json:
    """By routine: how its last run ended, and where that is."""
    from duoduo.sessions.directory import shortened

    core = context.core
    forgotten = core.memory.memory_pages.forgotten()
    found = {}
    for job, state in core.routines.load()[0]:
        event = _last_result(core, job, state)
        if event and event.seq > state.born:
            text = shortened(forgotten.from_event(event).text, _RESULT_CHARS)
            found[job.name] = LastRun(event.id, event.session_key, event.ts, text)._asdict()
    return found


def _last_result(core: "Core", job: "Job", state: "JobState") -> "Event | None":
    from duoduo.events import Failed, Reply

    if job.is_reminder:
        return core.store.spine.get(state.unread or state.last_sent)
    return next(core.store.mailboxes.backwards(job.session, Reply, Failed), None)
