"""Defining an operation. Positional parameters are its arguments, keyword-only ones its options."""

import functools
import importlib
import inspect
import keyword
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from duoduo.home import Home
from duoduo.refusal import Refusal, unknown

if TYPE_CHECKING:
    from msgspec import Struct

    from duoduo.core import Core
    from duoduo.gateways.supervisor import Supervisor
    from duoduo.tool import Permissions

# caller: in the calling process.
# core: in the daemon, or in the calling process if none runs.
# daemon: in the daemon, which is started if need be.
Where = Literal["caller", "core", "daemon"]
Report = Callable[[str, Any], None]
Function = TypeVar("Function", bound=Callable[..., Any])
_NOT_GROUPS = (
    "__init__",
    "registry",
    "dispatch",
    "layout",
    "configuring",
    "channel_host",
    "channel_windows",
    "channel_model",
    "connect_accounts",
)

Form = Literal["argument", "arguments", "option"]
_FORMS: dict[object, Form] = {
    inspect.Parameter.VAR_POSITIONAL: "arguments",
    inspect.Parameter.KEYWORD_ONLY: "option",
}


class Option(NamedTuple):
    """Goes in `Annotated[...]` to describe a parameter."""

    help: str
    flags: tuple[str, ...] = ()
    reads: bool = False  # The caller sends the text of the named file, or of standard input for -.
    lines: bool = False  # What is pasted for - has several lines.
    here: bool = False  # The default is the caller's folder.
    optional: bool = False  # For variable arguments: there may be none.


class Caller(NamedTuple):
    """Who is asking. The socket that a request arrives on fixes this, never the request."""

    role: Literal["owner", "session", "channel"] = "owner"
    name: str = ""  # The session's key, or the channel's kind.
    permissions: "Permissions | None" = None
    origins: tuple[str, ...] = ("owner",)  # What it may stamp on a message.
    operations: tuple[str, ...] = ()  # What a channel may call.
    sees_all: bool = False  # A channel on the owner's own screen reads every conversation.


class Context(NamedTuple):
    home: Home
    caller: Caller
    report: Report
    opened: "Core | None" = None
    supervisor: "Supervisor | None" = None  # Only in the daemon.

    @property
    def core(self) -> "Core":
        assert self.opened
        return self.opened

    def progress(self, text: str) -> None:
        self.report("progress", text)

    def audiences(self) -> tuple[str, ...]:
        """Whose memory and events the caller may see."""
        return self.caller.permissions.audiences if self.caller.permissions else ("owner", "*")

    def sees_everything(self) -> bool:
        return "*" in self.audiences()


class Parameter(NamedTuple):
    name: str
    type: type
    form: Form
    default: Any
    option: Option

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty and self.form != "arguments"


class Operation(NamedTuple):
    name: str
    function: Callable[..., Any]  # May be async, and may return an iterator of items.
    where: Where
    show: Callable[[Any], str]  # The result, or one item, as text for a person.
    inside: bool  # A session's shell may call it.
    when_down: Callable[..., Any] | None  # Answers in place of a daemon that is not running.
    failed: Callable[[Any], bool]
    hidden: bool = False  # For programs on the socket; it is no command or task.

    @property
    def help(self) -> str:
        return inspect.getdoc(self.function) or ""

    def parameters(self) -> list[Parameter]:
        _, *declared = inspect.signature(self.function).parameters.values()
        return [_parameter(each) for each in declared]

    def is_open_to(self, caller: Caller) -> bool:
        match caller.role:
            case "owner":
                return True
            case "session":
                return self.inside
            case "channel":
                return self.name in caller.operations

    def call(self, context: Context, arguments: dict[str, Any]) -> Any:
        """Check who asks and what with, then call the function."""
        if not self.is_open_to(context.caller):
            raise owner_only(self)
        positional, named = self._bind(arguments)
        return self.function(context, *positional, **named)

    def _bind(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        parameters = {each.name: each for each in self.parameters()}
        for name in arguments:
            if name not in parameters:
                raise unknown("bad_arguments", "argument", name, parameters)
        positional = []
        named = {}
        for name, parameter in parameters.items():
            value = arguments.get(name)
            if value is None and parameter.required:
                raise Refusal("bad_arguments", f"`{self.name}` needs its {name}.")
            if parameter.form == "arguments":
                positional += [_typed(parameter, item) for item in _as_list(value)]
            elif parameter.form == "argument":
                positional.append(parameter.default if value is None else _typed(parameter, value))
            elif value is not None:
                named[name] = _typed(parameter, value)
        return positional, named


def owner_only(operation: Operation) -> Refusal:
    cause = f"Only the owner can run `{operation.name}`, from their own terminal."
    return Refusal("owner_only", cause)


_defined: dict[str, Operation] = {}
# Help for leading words that are no module, such as `channel feishu`.
summaries: dict[str, str] = {}


def operation(
    name: str,
    where: Where = "core",
    show: Callable[[Any], str] = lambda result: str(result["text"]),
    *,
    inside: bool = False,
    when_down: Callable[..., Any] | None = None,
    failed: Callable[[Any], bool] = lambda result: False,
    hidden: bool = False,
) -> Callable[[Function], Function]:
    def define(function: Function) -> Function:
        _defined[name] = Operation(name, function, where, show, inside, when_down, failed, hidden)
        return function

    return define


def as_json(struct: "Struct") -> dict[str, Any]:
    """A typed value as an operation's result."""
    import msgspec

    return dict(msgspec.to_builtins(struct))


@functools.cache
def groups() -> list[str]:
    modules = [path.stem for path in Path(__file__).parent.glob("*.py")]
    return sorted(name.rstrip("_") for name in modules if name not in _NOT_GROUPS)


def load(group: str, *, hidden: bool = False) -> dict[str, Operation]:
    """The operations whose first word is this."""
    if group in groups():
        _module(group)
    own = [each for each in _defined.values() if each.name.split()[0] == group]
    return {each.name: each for each in own if hidden or not each.hidden}


def summary(words: str) -> str | None:
    """The help for the leading words of some operations."""
    return summaries.get(words) if " " in words else _module(words).__doc__


def _module(group: str) -> types.ModuleType:
    name = f"{group}_" if keyword.iskeyword(group) else group
    return importlib.import_module(f"duoduo.operations.{name}")


def find(name: str) -> Operation:
    known = load(name.partition(" ")[0], hidden=True)
    if name not in known:
        raise unknown("unknown_operation", "operation", name, known or groups())
    return known[name]


def _parameter(declared: inspect.Parameter) -> Parameter:
    kind = declared.annotation
    option = Option("")
    if typing.get_origin(kind) is typing.Annotated:
        kind, described = typing.get_args(kind)
        option = Option(described) if isinstance(described, str) else described
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind = typing.get_args(kind)[0]
    form = _FORMS.get(declared.kind, "argument")
    return Parameter(declared.name, typing.get_origin(kind) or kind, form, declared.default, option)


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _typed(parameter: Parameter, value: Any) -> Any:
    expected = str if parameter.type is Path else parameter.type
    # What comes from the command line is right already, and need not wait for the decoder.
    if type(value) is not expected:
        from duoduo.decoding import decode

        value = decode(value, expected, "bad_arguments", f"{parameter.name} is of the wrong type")
    return Path(value) if parameter.type is Path else value
