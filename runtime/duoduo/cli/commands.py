"""Operations as click commands. Only the one in use is loaded."""

import os
import sys
from typing import Any

import click

from duoduo import __version__
from duoduo.home import Home
from duoduo.operations import dispatch, registry
from duoduo.operations.registry import Operation, Parameter
from duoduo.refusal import Failure, explained
from duoduo.remote import machine

_HELP = "duoduo, a standing personal agent. Alone it opens a chat. It answers a question in quotes."
_CHAT_OPTIONS = ("-m", "--message", "--session", "--workspace", "--attach")
# These are about this machine, even while the daemon in use is another's.
_OWN_COMMANDS = ("chat", "web", "remote", "service", "upgrade", "restore", "uninstall")
_GUESSED_COMMANDS = ("help", "version", "status", "start", "stop", "restart", "config", "logs")


class Words(click.Group):
    """The commands that continue some leading words."""

    def __init__(self, words: tuple[str, ...] = (), **settings: Any) -> None:
        super().__init__(words[-1] if words else "duoduo", **settings)
        self._words = words

    def list_commands(self, ctx: click.Context) -> list[str]:
        if not self._words:
            return ["chat", *registry.groups()]
        names = (tuple(name.split()) for name in registry.load(self._words[0]))
        depth = len(self._words)
        return list(
            dict.fromkeys(
                name[depth] for name in names if name[:depth] == self._words and name[depth:]
            )
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        words = (*self._words, cmd_name)
        name = " ".join(words)
        if name == "chat":
            from duoduo.cli.chat import chat

            return chat
        known = registry.load(words[0])
        if name in known:
            return _command(known[name])
        if any(each.startswith(f"{name} ") for each in known):
            return Words(words, help=registry.summary(name))
        return None


def _command(operation: Operation) -> click.Command:
    def run(json: bool, **given: Any) -> None:
        home = Home.from_environment()
        if operation.name == "model connect" and not json:
            from duoduo.cli import first_run

            if first_run.should_ask(given):
                sys.exit(first_run.connect(home, given))
        sys.exit(dispatch.present(home, operation, given, json))

    parameters = [
        *map(_parameter, operation.parameters()),
        click.Option(["--json"], is_flag=True, help="Print JSON."),
    ]
    return click.Command(
        operation.name.split()[-1], callback=run, params=parameters, help=operation.help
    )


def _parameter(parameter: Parameter) -> click.Parameter:
    kind = parameter.type if parameter.type in (int, float) else str
    if parameter.form == "option":
        return _option(parameter, kind)
    count = -1 if parameter.form == "arguments" else 1
    return click.Argument([parameter.name], type=kind, nargs=count, required=parameter.required)


def _option(parameter: Parameter, kind: type) -> click.Option:
    flags = parameter.option.flags or ["--" + parameter.name.replace("_", "-")]
    names = [*flags, parameter.name]
    text = parameter.option.help
    if parameter.type is bool:
        return click.Option(names, is_flag=True, help=text)
    if parameter.default and not parameter.required:
        text += f" [default: {parameter.default}]"
    return click.Option(names, type=kind, required=parameter.required, help=text)


def root() -> click.Group:
    group = Words(help=_HELP)
    with_help = click.help_option("-h", "--help")(group)
    return click.version_option(__version__, prog_name="duoduo")(with_help)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    arguments = _with_command(sys.argv[1:])
    try:
        with explained():
            _run_remotely(arguments)
            root().main(arguments, prog_name="duoduo")
    except Failure as failure:
        print(dispatch.printable(str(failure)), file=sys.stderr)
        sys.exit(failure.exit_status)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os._exit(0)


def _run_remotely(arguments: list[str]) -> None:
    """While another machine's daemon is in use, most commands run there. This then exits."""
    if arguments[0] in _OWN_COMMANDS or arguments[:2] == ["daemon", "run"]:
        return
    home = Home.from_environment()
    remote = machine.in_use(home)
    if remote is None or _stays_here(arguments):
        return
    from duoduo.remote.link import Link

    print(f"On {remote.name}:", file=sys.stderr)
    sys.exit(Link(home, remote).run_in_terminal(arguments))


def _stays_here(arguments: list[str]) -> bool:
    from duoduo import channel

    if "--help" in arguments or "-h" in arguments or arguments[0] == "--version":
        return True
    kinds = [kind for kind, each in channel.registered().items() if each.channel.stays_here]
    return arguments[0] == "channel" and any(word in kinds for word in arguments[1:3])


def _with_command(arguments: list[str]) -> list[str]:
    """With no command, the arguments are those of `chat`."""
    if not arguments or arguments[0].partition("=")[0] in _CHAT_OPTIONS:
        return ["chat", *arguments]
    only_options_follow = len(arguments) == 1 or arguments[1].partition("=")[0] in _CHAT_OPTIONS
    if only_options_follow and _is_question(arguments[0]):
        return ["chat", "-m", *arguments]
    return arguments


def _is_question(word: str) -> bool:
    """A misspelt command is not one, so that it costs no model call."""
    commands = ["chat", *registry.groups(), *_GUESSED_COMMANDS]
    if word in commands or word.startswith("-"):
        return False
    from difflib import get_close_matches

    return " " in word or not get_close_matches(word.lower(), commands, cutoff=0.75)
