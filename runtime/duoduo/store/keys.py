"""Every setting that a descriptor may hold, with its type and default."""

import functools
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from duoduo import channel
from duoduo.decoding import Amount, Cap, Count, Spelling, decode_written, one_line
from duoduo.environment import looks_like_key
from duoduo.refusal import Refusal, unknown
from duoduo.store.secrets import MASK
from duoduo_base import addresses

T = TypeVar("T")
Runtime = Literal["builtin", "claude", "codex", "grok", "pi"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Api = Literal["chat", "responses", "anthropic"]
BeforeActing = Literal["ask", "act", "hand_off"]
SearchProvider = Literal["searxng", "brave", "tavily"]
RecallModel = Literal["english", "multilingual"]
RUNTIMES: tuple[Runtime, ...] = get_args(Runtime)
EFFORTS: tuple[Effort, ...] = get_args(Effort)


def endpoint(value: object) -> str:
    """An address that a key may be sent to."""
    try:
        return addresses.protected(one_line(value))
    except addresses.UnsafeAddress as error:
        raise Refusal("bad_endpoint", f"An endpoint {error}.") from None


def model_id(value: object) -> str:
    """A model's name. It is stored in Git, shown and sent, so it must not be a key."""
    if looks_like_key(str(value)) or MASK in str(value):
        advice = "Give a key with `duoduo model connect`."
        raise Refusal("bad_value", f"That looks like a key, not a model id. {advice}")
    return one_line(value)


Address = Annotated[str, Spelling(endpoint)]
ModelId = Annotated[str, Spelling(model_id)]


class Profile(Struct, frozen=True, omit_defaults=True):
    """What the owner says of one model."""

    window: Count | None = None
    endpoint: Address | None = None
    api: Api | None = None
    credential: str | None = None
    tiers: dict[Literal["haiku", "sonnet", "opus"], str] = {}
    max_effort: Effort | None = None


class McpServer(Struct, frozen=True, omit_defaults=True):
    command: list[str] = []
    args: list[str] = []  # Other programs' settings keep these apart from the command.
    env: dict[str, str] = {}
    cwd: str | None = None
    type: str | None = None  # Only `sse` matters: it is the older protocol over HTTP.
    disabled: bool = False
    url: Address | None = None
    headers: dict[str, str] = {}
    safe: list[str] = []  # Tools that may run without asking.


class Key(Struct, Generic[T], frozen=True):
    name: str
    type: Any  # T as the decoder reads it.
    default: T
    harmless: bool = False  # It widens no permission, so a session may propose a change to it.

    def read(self, written: object) -> T:
        value: T = decode_written(written, self.type)
        return value

    def normalised(self, written: object) -> Any:
        """A checked value as it is written to a descriptor."""
        return msgspec.to_builtins(self.read(written))


def model(runtime: str) -> Key[str | None]:
    return Key(f"{runtime}.model", ModelId, None, harmless=True)


def effort(runtime: str) -> Key[Effort | None]:
    return Key(f"{runtime}.effort", Effort, None, harmless=True)


def profile(model_name: str) -> Key[Profile]:
    return Key(f"profile.{model_name}", Profile, Profile())


def mcp_server(name: str) -> Key[McpServer]:
    return Key(f"mcp.{name}", McpServer, McpServer())


RUNTIME: Key[Runtime] = Key("runtime", Runtime, "builtin")
CAPABLE: Key[bool | None] = Key("builtin.capable", bool, None)
HOSTED: Key[bool | None] = Key("builtin.hosted", bool, None)
WINDOW: Key[int | None] = Key("builtin.window", Count, None, harmless=True)
LOCAL_MODEL: Key[str | None] = Key("builtin.local_model", ModelId, None)
FALLBACK: Key[list[str]] = Key("builtin.fallback", list[ModelId], [])
WORKING_TOKENS = Key("working_tokens", Count, 64_000)
UNLOAD_SECONDS = Key("builtin.unload_seconds", Count, 600, harmless=True)
FIRST_TOKEN_SECONDS = Key("builtin.first_token_seconds", Count, 600, harmless=True)
STALL_SECONDS = Key("builtin.stall_seconds", Count, 90, harmless=True)

WORKSPACE: Key[str | None] = Key("workspace", str, None)
BEFORE_ACTING: Key[BeforeActing] = Key("before_acting", BeforeActing, "ask")
FOLDERS: Key[list[str]] = Key("folders", list[str], [])
ALWAYS: Key[list[str]] = Key("always", list[str], [])
APPROVAL_MINUTES: Key[float] = Key("approval.minutes", Amount, 60)
TURN_STEPS = Key("turn.steps", Count, 40)
TURN_SECONDS = Key("turn.seconds", Count, 1800)
SHELL_SECONDS = Key("shell.seconds", Count, 120)
COMPUTER = Key("computer.enabled", bool, False)
COMPUTER_BROWSER: Key[str | None] = Key("computer.browser", str, None)

JOB_MAX_ACTIVE = Key("job.max_active", Count, 10)
JOB_MAX_TOTAL = Key("job.max_total", Count, 50)
JOB_GRACE_MINUTES = Key("job.grace_minutes", Count, 10)
JOB_MAX_FAILURES = Key("job.max_failures", Count, 3)
JOB_EXPIRY_DAYS = Key("job.expiry_days", Count, 7)
JOB_MAX_EXPIRY_DAYS = Key("job.max_expiry_days", Count, 30)
JOB_MAX_BACKGROUND = Key("job.max_background", Count, 5)

MEMORY: Key[Literal["own", "full"]] = Key("memory", Literal["own", "full"], "own")
BOARD_LINES = Key("board.lines", Count, 60, harmless=True)
BOARD_TOKENS = Key("board.tokens", Count, 1500, harmless=True)
RECALL_EMBEDDINGS = Key("recall.embeddings", bool, True, harmless=True)
RECALL_MODEL: Key[RecallModel] = Key("recall.model", RecallModel, "english", harmless=True)

CAP_BACKGROUND_USD: Key[Cap] = Key("caps.background.usd", Cap, 1)
CAP_BACKGROUND_TOKENS: Key[Cap] = Key("caps.background.tokens", Cap, 500_000)
CAP_TOTAL_USD: Key[Cap] = Key("caps.total.usd", Cap, "off")
CAP_TOTAL_TOKENS: Key[Cap] = Key("caps.total.tokens", Cap, "off")

SEARCH_PROVIDER: Key[SearchProvider | None] = Key("search.provider", SearchProvider, None)
SEARCH_URL: Key[str | None] = Key("search.url", Address, None)
GITHUB_URL = Key("github.url", Address, "https://api.github.com")
GITHUB_AUTH: Key[Literal["token", "gh"] | None] = Key("github.auth", Literal["token", "gh"], None)

_OWN: dict[str, Key[Any]] = {
    key.name: key
    for key in [*globals().values(), *map(model, RUNTIMES), *map(effort, RUNTIMES)]
    if isinstance(key, Key)
}
_CHANNEL_TYPES: dict[str, Any] = {
    "text": str,
    "texts": list[str],
    "flag": bool,
    "count": Count,
    "amount": Amount,
    "endpoint": Address,
}


def find(name: str) -> Key[Any]:
    """A key by the name that a person gave it."""
    group, dot, rest = name.partition(".")
    if dot and group == "profile":
        return profile(model_id(rest))
    if dot and group == "mcp":
        return mcp_server(rest)
    key = _OWN.get(name) or _declared().get(name)
    if key is None:
        raise unknown("unknown_key", "setting", name, names())
    return key


def names() -> list[str]:
    """Every key with a fixed name."""
    return [*_OWN, *_declared()]


@functools.cache
def _declared() -> dict[str, Key[Any]]:
    """The keys that channels declare. Finding channels takes time, so it waits until needed."""
    found = {}
    for kind, registered in channel.registered().items():
        for name, setting in registered.channel.settings.items():
            is_choice = isinstance(setting.type, tuple)
            value_type = Literal[setting.type] if is_choice else _CHANNEL_TYPES[str(setting.type)]
            found[f"{kind}.{name}"] = Key(f"{kind}.{name}", value_type, setting.default)
    return found
