"""The one question of a first run, which `model connect` asks too: which model?"""

import os
import sys
from typing import Any

import click

from duoduo.backends.builtin import catalogue
from duoduo.backends.services import LOCAL, OTHER, SERVICES
from duoduo.environment import Environment
from duoduo.home import Home
from duoduo.operations import dispatch, registry
from duoduo.operations.dispatch import printable
from duoduo.operations.model import is_chosen
from duoduo.refusal import Failure

MAX_SHOWN = 30
Arguments = dict[str, Any]  # Those of the operation `model connect`.


def choose_model(home: Home) -> None:
    if is_chosen(home, Environment(home.env_file)):
        return
    if _is_terminal():
        connect(home, {})
    elif not catalogue.find(catalogue.STARTER).path(home).exists():
        _run(home, "model pull", name=catalogue.STARTER)


def should_ask(given: Arguments) -> bool:
    """Whether there is someone to ask. A key in a file is a script's way."""
    return _is_terminal() and not given["list_"] and not given["key"]


def connect(home: Home, given: Arguments) -> int:
    """Ask until a model has worked. Ctrl-C leaves everything as it was."""
    arguments = {name: value for name, value in given.items() if value}
    while True:
        try:
            _say(_try(home, arguments))
        except Failure as failure:
            _say(f"{failure.message}\nNothing was saved.\n")
            arguments = {}
        else:
            return 0


def _try(home: Home, arguments: Arguments) -> str:
    if "service" not in arguments:
        arguments["service"] = OTHER if "url" in arguments else _ask_service(home)
    service = arguments["service"].lower()
    if service == LOCAL:
        arguments["model"] = _run(
            home, "model pull", name=arguments.get("model") or _ask_local_model()
        )["name"]
    elif service in SERVICES:
        _ask_endpoint(home, service, arguments)
    else:
        _prepare_vendor(home, service, arguments)
    return _connect(home, arguments)


def _connect(home: Home, arguments: Arguments) -> str:
    """A model that fails leaves the address and the key in place for another."""
    while True:
        try:
            return str(_run(home, "model connect", **arguments)["text"])
        except Failure as failure:
            is_model_at_fault = failure.code in ("not_capable", "model_rejected", "bad_value")
            if arguments["service"] not in SERVICES or not is_model_at_fault:
                raise
            _say(failure.message)
            arguments["model"] = _ask_model(home, arguments)


def _ask_service(home: Home) -> str:
    labels = {name: service.label for name, service in SERVICES.items()}
    labels[LOCAL] = "A model that duoduo runs on this machine, with no account"
    labels.update(_vendor_labels(home))
    _say("Which model should duoduo think with?\n")
    names = list(labels)
    _show(list(labels.values()))
    while True:
        typed = _prompt("\nChoice", default=str(names.index(LOCAL) + 1))
        name = _picked(typed, names).lower().replace(" ", "")
        if name in names:
            return name
        _say(f"Give a number from 1 to {len(names)}.")


def _vendor_labels(home: Home) -> dict[str, str]:
    from duoduo.backends import runtimes

    environment = Environment(home.env_file)
    labels: dict[str, str] = {}
    for name in runtimes.VENDORS:
        program = runtimes.adapter(name).program
        if program.locate(home, environment):
            labels[name] = f"{name.capitalize()}, which is installed here, on your sign-in or key"
        elif program.wheel or program.npm:
            labels[name] = f"The {name} program, which is installed first"
    return labels


def _ask_endpoint(home: Home, service: str, arguments: Arguments) -> None:
    if service == OTHER and "url" not in arguments:
        arguments["url"] = _prompt("Address, ending in /v1")
    variable = SERVICES[service].key_variable
    if variable or service == OTHER:
        receiver = arguments.get("url") or SERVICES[service].label
        arguments["key"] = _offered_key(variable, receiver) or _prompt_key()
    arguments["model"] = arguments.get("model") or _ask_model(home, arguments)


def _prepare_vendor(home: Home, service: str, arguments: Arguments) -> None:
    from duoduo.backends import runtimes

    program = runtimes.adapter(service).program
    if not program.locate(home, Environment(home.env_file)):
        _run(home, "runtime install", name=service)
    arguments["key"] = _offered_key(program.key_variable, f"{service}, in place of a sign-in")


def _offered_key(variable: str, receiver: str) -> str:
    """A key that lies in the shell is used only on the owner's word."""
    key = os.environ.get(variable, "")
    if key and click.confirm(f"Give this shell's {variable} to {receiver}?", err=True):
        return key
    return ""


def _ask_model(home: Home, arguments: Arguments) -> str:
    models = _run(home, "model connect", **{**arguments, "model": "", "list_": True})["models"]
    if not models:
        return _prompt("The server lists no models. Model id")
    shown = models
    while True:
        _show(shown[:MAX_SHOWN])
        if len(shown) > MAX_SHOWN:
            _say(f"  and {len(shown) - MAX_SHOWN} more; part of a name narrows the list.")
        typed = _prompt("\nModel, by number or id", default="1" if len(shown) == 1 else None)
        name = _picked(typed, shown[:MAX_SHOWN])
        shown = [model for model in models if name.lower() in model.lower()]
        if name in models or not shown:
            return name


def _ask_local_model() -> str:
    entries = list(catalogue.entries().values())
    _show([_describe(entry) for entry in entries])
    default = str(entries.index(catalogue.recommended()) + 1)
    typed = _prompt("\nModel, by number, GGUF file or hub name", default=default)
    return _picked(typed, [entry.name for entry in entries])


def _describe(entry: catalogue.LocalModel) -> str:
    text = f"{entry.name}: {entry.download_mb / 1000:.1f} GB, about {entry.speed} tokens a second"
    return text if entry.capable else f"{text}; only a demonstration"


def _picked(typed: str, names: list[str]) -> str:
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    return numbered.get(typed, typed)


def _show(labels: list[str]) -> None:
    for number, label in enumerate(labels, 1):
        _say(f"{number:4}  {label}")


def _prompt(question: str, default: str | None = None) -> str:
    return str(click.prompt(question, default=default, err=True)).strip()


def _prompt_key() -> str:
    question = "Key (it is not shown; empty for none, or for this address's last one)"
    return str(click.prompt(question, default="", hide_input=True, show_default=False, err=True))


def _is_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _run(home: Home, operation: str, **arguments: Any) -> Any:
    return dispatch.run(home, registry.find(operation), arguments, lambda kind, text: _say(text))


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
