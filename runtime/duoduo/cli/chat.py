"""`duoduo chat`: one message, or a conversation."""

import os
import select
import shlex
import sys
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from duoduo.cli.conversation import MAX_FILE_BYTES, Conversation, File, Piped, ReceivedEvent
from duoduo.event_types import EventType
from duoduo.home import Home
from duoduo.operations.dispatch import printable
from duoduo.refusal import Failure, Refusal

INTERRUPTED = 130  # The exit status after Ctrl-C.
PIPE_SECONDS = 2  # A program may hand down a pipe that it never writes to or closes.
_STANDARD_INPUT = Path("-")


@click.command()
@click.option(
    "-m", "--message", help="Send this and print the reply; - reads it from standard input."
)
@click.option("--session", help="The session's name. By default, each folder has one of its own.")
@click.option(
    "--workspace",
    type=click.Path(path_type=Path),
    help="Default: this folder, or the other machine's workspace while a remote is in use.",
)
@click.option(
    "--attach",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A file or image to send with -m; - is standard input.",
)
def chat(
    message: str | None, session: str | None, workspace: Path | None, attach: Sequence[Path]
) -> None:
    """Talk to duoduo. This starts the daemon if it is not running."""
    conversation = Conversation(Home.from_environment(), session, workspace)
    try:
        _refuse_other_channels(conversation, session or "")
        _prepare(conversation, workspace)
        if message is None and sys.stdin.isatty() and sys.stdout.isatty():
            from duoduo.cli.terminal import Terminal

            Terminal(conversation, list(attach)).run()
        else:
            _say(conversation.whereabouts())
            _once(conversation, _text(message), _files(message, attach))
    except Failure as failure:
        _say(str(failure))
        sys.exit(failure.exit_status)


def _refuse_other_channels(conversation: Conversation, name: str) -> None:
    """Such a key would only name a new terminal chat, and a /clear there would seem to work."""
    home = conversation.home
    if conversation.link or name == conversation.key or ":" not in name:
        return
    if home.session(name).exists() and not home.session(conversation.key).exists():
        advice = f"Open it with `duoduo web --session {shlex.quote(name)}`."
        raise Refusal("bad_session", f"{name} is not a terminal chat. {advice}")


def _prepare(conversation: Conversation, workspace: Path | None) -> None:
    if "ALADUO_SOCKET" in os.environ:
        cause = "A session cannot speak as the owner. Use `duoduo session notify`."
        raise Refusal("owner_only", cause)
    if conversation.link:
        conversation.reach_daemon()
        return
    if workspace and not workspace.is_dir():
        raise Refusal("bad_workspace", f"{workspace} is not a folder.")
    if not conversation.client.is_up():
        from duoduo.cli.first_run import choose_model

        choose_model(conversation.home)


def _text(message: str | None) -> str:
    if message is None or message == "-":
        return sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    return message


def _files(message: str | None, attach: Sequence[Path]) -> list[File]:
    """What is piped in beside a message goes with it."""
    files: list[File] = [path for path in attach if path != _STANDARD_INPUT]
    if message in (None, "-") or sys.stdin is None or sys.stdin.isatty():
        return files
    is_meant = _STANDARD_INPUT in attach or sys.stderr.isatty()
    if not is_meant and not select.select([sys.stdin], [], [], PIPE_SECONDS)[0]:
        _say("Nothing came on standard input, so it is left out. `--attach -` waits for it.")
        return files
    content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if content.strip():
        files.append(Piped(content))
    return files


def _once(conversation: Conversation, text: str, files: Sequence[File]) -> None:
    """Standard output gets the reply and nothing else."""
    failure = None
    try:
        for event, is_the_answer in conversation.exchange(text, files):
            payload = event["payload"]
            if not is_the_answer:
                _show_aside(conversation, event)
            elif event["type"] == EventType.FAILED:
                failure = Failure.from_json({"message": payload["text"], **payload})
            else:
                _show_reply(conversation, event)
    except KeyboardInterrupt:
        with suppress(Failure):
            conversation.send("/cancel")
        sys.exit(INTERRUPTED)
    if failure:
        raise failure


def _show_reply(conversation: Conversation, reply: ReceivedEvent) -> None:
    print(printable(reply["payload"]["text"]), flush=True)
    for path in conversation.attachments(reply):
        _say(str(path))
    _say(reply["payload"].get("footer", ""))


def _show_aside(conversation: Conversation, event: ReceivedEvent) -> None:
    match event["type"]:
        case EventType.APPROVAL_REQUESTED:
            _approve(conversation, event)
        case EventType.NOTICE | EventType.RETRYING if not event["payload"].get("silent"):
            _say(event["payload"]["text"])
        case EventType.REPLY | EventType.FAILED:
            _say(f"Earlier: {event['payload']['text']}")


def _approve(conversation: Conversation, request: ReceivedEvent) -> None:
    _say(f"Approval needed: {request['payload']['text']}")
    for path in conversation.attachments(request):
        _say(f"Picture: {path}")
    turn_waits = request["payload"].get("call") is not None
    if not (sys.stdin.isatty() and turn_waits):
        _say(f"Answer with `duoduo approvals allow {request['id']}` or `deny`.")
        return
    _drop_typed()
    _say("Allow it once? [y/N]")
    verb = "allow" if click.getchar().lower().startswith("y") else "deny"
    with suppress(Refusal):  # It was answered elsewhere meanwhile.
        _say(conversation.operate(f"approvals {verb}", id=request["id"])["text"])
    time.sleep(0.5)
    _drop_typed()  # The rest of a "yes".


def _drop_typed() -> None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _say(text: str) -> None:
    if text:
        print(printable(text), file=sys.stderr)
