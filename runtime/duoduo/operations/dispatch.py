"""Getting an operation to where it runs: this process, or the daemon."""

import inspect
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from duoduo import detached
from duoduo.client import Client, DaemonDown
from duoduo.home import Home
from duoduo.operations import registry
from duoduo.operations.registry import Caller, Context, Operation, Report
from duoduo.refusal import Failure, Refusal, explained

DAEMON = [sys.executable, "-P", "-m", "duoduo.daemon"]


def run(home: Home, operation: Operation, arguments: dict[str, Any], report: Report) -> Any:
    context = Context(home, Caller(), report)
    scoped = "ALADUO_SOCKET" in os.environ
    if operation.where == "caller" and not scoped:
        _adopt_network(home)
        return _spread(operation.call(context, arguments), report)
    while True:
        try:
            return Client.for_home(home).operate(operation.name, arguments, report)
        except DaemonDown as down:
            if down.reached or scoped:
                raise
        if operation.when_down:
            return operation._replace(function=operation.when_down).call(context, arguments)
        if operation.where == "daemon":
            ensure_daemon(home)
            continue
        from duoduo.store import locks

        with locks.held(home.run / "writer.lock", wait=False) as is_writer:
            if is_writer:
                return _run_alone(context, operation, arguments)
        time.sleep(0.05)  # A daemon is starting or stopping, or another command is at work.


def call(context: Context, name: str, /, **arguments: Any) -> Any:
    """Run another operation, from one that runs in the caller's process."""
    return run(context.home, registry.find(name), arguments, context.report)


def present(home: Home, operation: Operation, given: dict[str, Any], as_json: bool) -> int:
    """Run an operation for a person or a script, print its result, and return the exit status."""

    def output(value: Any) -> None:
        text = json.dumps(value) if as_json else printable(operation.show(value))
        if text:
            print(text)

    def report(kind: str, value: Any) -> None:
        if kind == "item":
            output(value)
        else:
            print(printable(value), file=sys.stderr)

    try:
        with explained():
            arguments = _prepared(operation, given)
            with _with_sign_of_life(operation, report) as reporting:
                result = run(home, operation, arguments, reporting)
    except Failure as failure:
        print(printable(str(failure)), file=sys.stderr)
        return failure.exit_status
    if result is not None:
        output(result)
    return 1 if operation.failed(result) else 0


def _with_sign_of_life(operation: Operation, report: Report) -> AbstractContextManager[Report]:
    """An operation in the caller's process may ask questions, and says itself what it is doing."""
    if operation.where == "caller" or not (sys.stderr.isatty() and sys.stdout.isatty()):
        return nullcontext(report)
    from duoduo.operations.waiting import Stopwatch

    return Stopwatch(report).running()


def printable(text: str) -> str:
    """Text from people and models must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def start_daemon(home: Home) -> int:
    """Start the daemon in the background, and return its process id once it answers."""
    errors = home.var / "daemon.err"
    pid = detached.start(DAEMON, {**os.environ, **home.variables()}, errors)
    if pid is None:
        raise Failure("daemon_failed", f"The daemon stopped while starting. See {errors}.")
    return pid


def ensure_daemon(home: Home) -> None:
    while not Client.for_home(home).is_up():
        try:
            start_daemon(home)
        except Refusal as refusal:
            if refusal.code != "daemon_running":
                raise
            time.sleep(0.1)  # Another command got there first.


async def perform(context: Context, operation: Operation, arguments: dict[str, Any]) -> Any:
    """Run an operation where the core is open."""
    if operation.where == "caller":
        raise registry.owner_only(operation)
    async with context.core.store.git.commits_awaited():
        result = operation.call(context, arguments)
        return await result if inspect.isawaitable(result) else result


def _run_alone(context: Context, operation: Operation, arguments: dict[str, Any]) -> Any:
    import asyncio

    from duoduo.clock import Clock
    from duoduo.core import Core

    async def alone() -> Any:
        _adopt_network(context.home)
        core = Core(context.home, Clock())
        try:
            result = await perform(context._replace(opened=core), operation, arguments)
            return core.store.door.mask()(_spread(result, context.report))
        finally:
            await core.close()

    return asyncio.run(alone())


def _adopt_network(home: Home) -> None:
    from duoduo.environment import Environment

    Environment(home.env_file).adopt_network()


def _spread(result: Any, report: Report) -> Any:
    if not isinstance(result, Iterator):
        return result
    for item in result:
        report("item", item)
    return None


def _prepared(operation: Operation, given: dict[str, Any]) -> dict[str, Any]:
    """Paths and files mean what they mean to the caller, not to the daemon."""
    arguments = {}
    for parameter in operation.parameters():
        value = given.get(parameter.name)
        if value is None and parameter.option.here:
            value = "."
        if value is None:
            continue
        if parameter.option.reads:
            value = _read(value, parameter.option.lines)
        elif parameter.type is Path:
            value = str(Path(value).expanduser().absolute())
        arguments[parameter.name] = list(value) if isinstance(value, tuple) else value
    return arguments


def _read(name: str, has_lines: bool) -> str:
    is_pasted = name == "-" and sys.stdin.isatty()
    if is_pasted and has_lines:
        print("Paste it, then press Enter and Ctrl-D.", file=sys.stderr)
    elif is_pasted:
        import getpass

        return getpass.getpass("Paste it and press Enter (it is not shown): ")
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return content.decode("utf-8-sig")
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    # The name is left out in case a credential was given where its file belongs.
    advice = "Give a file, or - for standard input."
    raise Refusal("unreadable_file", f"Cannot read that file ({cause}). {advice}")
