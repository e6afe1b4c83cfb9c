"""Every text frame that the service and its client exchange. See docs/perception.md."""

import json
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct

from duoduo_perception.fault import Fault
from duoduo_perception.judge.scene import Remark

PATH = "/v1"
MAX_MESSAGE_BYTES = 16_000_000
# A room's voiceprints. Their shape is the service's own, and a client only stores them.
Voiceprints = dict[str, Any]


class Head(Struct):
    """What can be read of any frame, even one that is malformed otherwise."""

    type: object = None
    id: object = None


class Asked(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    id: object = None


class Listen(Asked, tag="listen"):
    rate: int
    channels: int = 1
    live: bool = True
    voices: Voiceprints | None = None


class Tune(Asked, tag="tune"):
    name: str
    language: str
    pause: float
    notes: str = ""


class Playing(Asked, tag="playing"):
    text: str


class Flush(Asked, tag="flush"):
    pass


class JudgeTalk(Asked, tag="judge"):
    name: str
    talk: Annotated[list[Remark], Meta(min_length=1)]
    notes: str = ""
    deadline: float = 4


class Speak(Asked, tag="speak"):
    text: str
    voice: str


class Watch(Asked, tag="watch"):
    voices: list[str]


Request = Listen | Tune | Playing | Flush | JudgeTalk | Speak | Watch


class Result(Struct, tag="result", omit_defaults=True):
    id: object = None
    addressed: bool | None = None  # These three answer `judge`.
    doubtful: bool = False
    problem: str | None = None
    wav: str | None = None  # In base64. It answers `speak`.


class Error(Struct, tag="error"):
    code: str
    message: str
    id: object = None

    @staticmethod
    def of(fault: Fault, id: object = None) -> "Error":
        return Error(fault.code, fault.message, id)


class VoiceBegan(Struct, tag="voice"):
    at: float


class VoicesChanged(Struct, tag="voices"):
    voices: Voiceprints


class Utterance(Struct, tag="utterance"):
    start: float
    end: float
    speaker: str
    text: str


class StretchRead(Struct, tag="read"):
    busy: bool
    echo: bool


class Gap(Struct, tag="gap"):
    start: float
    end: float
    code: str
    cause: str


class Degraded(Struct, tag="warning"):
    problem: str


class EngineHealth(Struct, omit_defaults=True):
    runs: str
    problem: str
    restarts: int | None = None  # For a process.
    untried: bool | None = None  # For an endpoint.


class Health(Struct, tag="health"):
    engines: dict[str, EngineHealth] = msgspec.field(name="legs")


Report = (
    Result | Error | VoiceBegan | VoicesChanged | Utterance | StretchRead | Gap | Degraded | Health
)
_REPORT_TYPES = [kind.__struct_config__.tag for kind in get_args(Report)]


def encode(frame: Request | Report) -> str:
    return json.dumps(msgspec.to_builtins(frame))


def read_request(text: str) -> Request | Error:
    head = Head()
    try:
        data = json.loads(text)
        head = msgspec.convert(data, Head)
        request: Request = msgspec.convert(data, Request, strict=False)
    except (ValueError, RecursionError) as error:
        return Error.of(bad_message(error), head.id)
    return request


def read_report(text: str | bytes) -> Report | None:
    """None for a type that this version does not know."""
    head = Head()
    try:
        data = json.loads(text)
        head = msgspec.convert(data, Head)
        if head.type not in _REPORT_TYPES:
            return None
        report: Report = msgspec.convert(data, Report, strict=False)
    except (ValueError, RecursionError) as error:
        return Error("bad_answer", f"The perception service broke the protocol: {error}", head.id)
    return report


def bad_message(error: Exception) -> Fault:
    return Fault("bad_message", f"The message does not follow the protocol: {error!s:.200}")
