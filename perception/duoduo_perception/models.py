"""Where the model files live, and whether each is whole."""

import hashlib
import json
import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from duoduo_base import atomic
from duoduo_perception.fault import Fault

PACKAGES = ("av", "onnx", "onnxruntime", "opencc", "piper", "soxr", "websockets")
SIZES = ("tiny", "base", "small", "medium")
VOICES = {"en": "en_US-ljspeech-medium", "zh": "zh_CN-huayan-medium"}
VOICE_NAME = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(\w+)")
INSTALL = "Run `duoduo channel ambient install`."


class Models:
    def __init__(self, variables: Mapping[str, str]) -> None:
        home = Path(variables.get("ALADUO_HOME") or "~/.duoduo").expanduser()
        self.folder = home / "var" / "cache" / "perception"
        self.presence = self.folder / "silero.onnx"
        self.voiceprints = self.folder / "resemblyzer.npz"
        chosen = variables.get("ALADUO_WHISPER_MODEL") or "base"
        self.size = chosen if chosen in SIZES else None
        if self.size:
            self.whisper = self.folder / f"whisper-{chosen}.bin"
        else:  # The path of the owner's own ggml file.
            self.whisper = Path(chosen).expanduser()

    def voice(self, name: str) -> Path:
        if not VOICE_NAME.fullmatch(name):
            raise Fault(
                "unknown_voice",
                f"{name[:80]!r} is not the name of a Piper voice, such as {VOICES['en']}.",
            )
        return self.folder / f"{name}.onnx"


def require_packages() -> None:
    for name in PACKAGES:
        if not find_spec(name):
            text = f"{name} is not installed. Install duoduo with its `ambient` extra."
            raise Fault("extra_missing", text)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(finished: Path, target: Path) -> None:
    """The checksum is in place before the model, so a model of ours is never without one."""
    atomic.write(_seal_of(target), json.dumps({"v": 1, "sha256": checksum(finished)}))
    atomic.move(finished, target)


def verify(path: Path) -> Path:
    """The owner's own model has no checksum."""
    if not path.is_file():
        raise Fault("model_missing", f"{path} is missing. {INSTALL}")
    sealed = _seal_of(path)
    if sealed.exists() and checksum(path).encode() not in sealed.read_bytes():
        raise Fault("model_damaged", f"{path} is truncated or damaged. {INSTALL}")
    return path


def _seal_of(path: Path) -> Path:
    return path.with_name(path.name + ".seal")
