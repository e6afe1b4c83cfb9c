"""The one provider type: what any API is asked, and what it gives back."""

import json
import math
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Protocol, TypeVar

import httpx2
import msgspec

from duoduo.backends.backend import Usage
from duoduo.backends.builtin.dialects import Dialect
from duoduo.backends.complaints import Complaint
from duoduo.events import Json, Opaque
from duoduo.model_message import Prompt
from duoduo.tool import Tool

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=10**10)]
NO_KEY = "none"  # An SDK that is given no key looks for one in the shell and on the disk.


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str = field(repr=False)
    key_setting: str = "ALADUO_API_KEY"  # Where the owner would change the key.
    keep_alive: bool = True

    @property
    def root(self) -> str:
        return self.url.removesuffix("/v1")

    @property
    def headers(self) -> dict[str, str]:
        headers = {}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        if not self.keep_alive:
            headers["Connection"] = "close"
        return headers


@dataclass(frozen=True)
class ModelRequest:
    model: str
    prompt: Prompt
    dialect: Dialect
    window: int
    max_output: int  # What the window and the dialect leave for the reply.
    tools: Sequence[Tool] = ()
    effort: str | None = None
    cache_key: str = ""  # Names the conversation. Empty for a request that is not worth caching.
    sampling: Json = field(default_factory=dict)  # The embedded model's own settings.


class Finish(StrEnum):
    DONE = "done"
    LENGTH = "length"
    FILTERED = "filtered"


@dataclass
class StreamedCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json | None = None


@dataclass
class Completion:
    """A reply as far as it has come."""

    text: str = ""
    reasoning: str = ""
    calls: list[StreamedCall] = field(default_factory=list)
    opaque: list[Opaque] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    finish: Finish | None = None
    begun: bool = False  # The model has produced something, visible or not.
    in_silence: bool = False  # It is at work on a part that the server sends only once it is whole.


class Refused(Exception):
    """The server answered with an error, at once or inside its stream."""

    def __init__(self, complaint: Complaint) -> None:
        super().__init__(complaint.status)
        self.complaint = complaint


class Provider(Protocol):
    """A module that speaks one API."""

    def stream(
        self,
        http: httpx2.AsyncClient,
        endpoint: Endpoint,
        request: ModelRequest,
        completion: Completion,
    ) -> AsyncGenerator[str, None]:
        """Fill in the completion, and yield the new visible text, if any, at each event.

        Raises `Refused`, an error of httpx2's, or ValueError for what is not this protocol.
        """


def refused(response: httpx2.Response) -> Refused:
    """For a response whose body has been read."""
    retry_after = response.headers.get("retry-after", "")
    return Refused(Complaint.of(response.status_code, response.text, retry_after))


def require_event_stream(response: httpx2.Response) -> None:
    if "text/event-stream" not in response.headers.get("content-type", ""):
        raise ValueError("not a stream of events")


def json_body(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # Half a surrogate pair, which only `json` will write.
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decoded(value: object, kind: type[T]) -> T:
    """Servers spell numbers as strings too."""
    return msgspec.convert(value, kind, strict=False)


def decoded_or(value: object, default: T) -> T:
    """For token counts and the like, whose faults must not cost the reply."""
    try:
        return decoded(value, type(default))
    except msgspec.ValidationError:
        return default


def stated_cost(stated: object) -> float | None:
    cost = decoded_or(stated, math.nan)
    return cost if math.isfinite(cost) and cost >= 0 else None
