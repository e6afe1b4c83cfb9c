"""What a tool is. Each feature defines its own with these types, and the turn calls them."""

import functools
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from duoduo.events import Facts
from duoduo.model_message import Image, Text
from duoduo.refusal import Refusal

Arguments = dict[str, Any]
MAX_ARGUMENT_CHARS = 2_000_000

NO_FACTS = Facts()


@dataclass(frozen=True)
class Permissions:
    """What one turn may touch, by who started it and who can read the conversation."""

    session: str
    audiences: tuple[str, ...]  # Whose boards and events the turn sees.
    trusted: bool  # False when a guest or mail started the turn.
    workspace: Path
    own_workspace: bool  # The agent's own folder, where writing is free.
    before_acting: str = "ask"
    folders: tuple[Path, ...] = ()  # Added by the owner.
    readable: tuple[Path, ...] = ()  # Memory, skills, attachments and clipped output.
    granted: tuple[str, ...] = ()  # Hosts and tools that the owner allowed a routine in advance.
    connected: bool = False  # May use the owner's connections.
    hosted: bool = field(default=False, compare=False)  # Its model is off the owner's network.


@dataclass(frozen=True)
class Ask:
    """A step that needs the owner's approval."""

    summary: str  # The exact command, address or diff.
    rule: str = ""  # What "always allow" would grant. Empty for a step that always asks.
    needs: tuple[str, ...] = ()  # The hosts or tools that an advance grant must name to cover it.
    picture: Image | None = field(default=None, compare=False)  # It marks what the step acts on.


def all_of(summary: str, reasons: Sequence[Ask | None]) -> Ask | None:
    """One question for a step that has several reasons to ask. None if it has none."""
    asks = [ask for ask in reasons if ask]
    if not asks:
        return None
    rule = asks[0].rule if len(asks) == 1 else ""
    if not all(ask.needs for ask in asks):  # Nothing granted in advance covers that one.
        return Ask(summary, rule)
    return Ask(summary, rule, tuple(need for ask in asks for need in ask.needs))


class Outcome(Struct, frozen=True):
    text: str
    error: bool = False
    # Memory that is handed back to the model is internal, so it teaches nothing.
    origin: Literal["task", "internal"] = "task"
    ends_turn: bool = False
    facts: Facts = NO_FACTS
    images: tuple[Image, ...] = ()

    @property
    def content(self) -> list[Text | Image]:
        return [Text(self.text), *self.images]


async def _nobody_to_ask(ask: Ask) -> None:
    raise Refusal("not_approved", "There is nobody to ask here.")


class Call(Struct, frozen=True):
    arguments: Arguments
    approved: bool = False  # The owner saw this very call and allowed it.
    # For a question that only comes up while the call runs. Anything but a yes is a Refusal.
    confirm: Callable[[Ask], Awaitable[None]] = _nobody_to_ask

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.arguments.get(name, default)


async def _never(call: Call) -> Ask | None:
    return None


class Tool(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Call], Awaitable[Outcome]]
    asks: Callable[[Call], Awaitable[Ask | None]] = _never  # May also raise a Refusal.
    foreign: bool = False  # Another program wrote the schema and checks it. We never resolve it.

    def check(self, arguments: str) -> Arguments:
        """Parse a model's arguments, or refuse them in words that it can act on."""
        try:
            return self._parse(arguments)
        except (ValueError, RecursionError) as error:
            cause = re.sub(r"^data\.?", "", str(error)).strip()
            text = f"The arguments of {self.name} are not valid: {cause}."
            raise Refusal("bad_arguments", text) from None

    def _parse(self, arguments: str) -> Arguments:
        if len(arguments) > MAX_ARGUMENT_CHARS:
            raise ValueError(f"they exceed {MAX_ARGUMENT_CHARS} characters")
        parsed = json.loads(arguments or "{}")
        if not isinstance(parsed, dict):
            raise ValueError("they must be a JSON object")
        if self.foreign:
            return parsed
        given = {name: value for name, value in parsed.items() if value is not None}
        validate = _validator(json.dumps(self.parameters))
        validate(given)
        return given


def schema(required: dict[str, Any], optional: dict[str, Any] | None = None) -> dict[str, Any]:
    """An object schema from `name: type` pairs; a value may also be a whole schema."""
    pairs = (required | (optional or {})).items()
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in pairs}
    return {"type": "object", "properties": properties, "required": list(required)}


@functools.cache
def _validator(parameters: str) -> Callable[[Arguments], object]:
    import fastjsonschema

    validate: Callable[[Arguments], object] = fastjsonschema.compile(json.loads(parameters))
    return validate
