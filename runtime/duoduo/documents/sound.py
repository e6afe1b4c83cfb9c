"""A recording's words, from the room's transcriber in a process that ends with the job."""

import asyncio
import contextlib
import os
import re
import sys
from asyncio.subprocess import PIPE

from duoduo.home import Home
from duoduo.refusal import Refusal

MAX_MINUTES = 60
MAX_SECONDS = 3600
MAX_SHOWN_CHARS = 3000
_COMMAND = (sys.executable, "-P", "-m", "duoduo_perception", "transcribe", "-")
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "ALADUO_WHISPER_MODEL")
_BEGINNINGS = re.compile(
    rb"RIFF....WAVE|OggS\0|fLaC|ID3[\2-\4]|#!AMR|FORM....AIF|caff\0", re.DOTALL
)
# Video has the same containers, and bare MPEG frames have no signature.
_SUFFIXES = ("m4a", "m4b", "aac", "mp3", "mpga", "weba", "webm", "mka", "wma", "3ga")


def is_sound(content: bytes, suffix: str) -> bool:
    return b"\0" in content[:65536] and bool(suffix in _SUFFIXES or _BEGINNINGS.match(content))


async def transcribe(content: bytes, name: str, home: Home) -> str:
    """The sound never leaves this machine, whichever transcriber a room uses."""
    try:
        words = await _run(content, home)
    except TimeoutError:
        raise _not_transcribed(name, "It took too long.") from None
    except ChildProcessError as error:
        raise _not_transcribed(name, str(error)) from None
    if not words:
        raise _not_transcribed(name, "I heard no words.")
    return words


def heard(words: str, name: str = "") -> str:
    """What the sender is shown."""
    label = f"Heard in {name}" if name else "Heard"
    if len(words) > MAX_SHOWN_CHARS:
        return f"{label}, in part: “{words[:MAX_SHOWN_CHARS]}…”"
    return f"{label}: “{words}”"


async def _run(content: bytes, home: Home) -> str:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    child = await asyncio.create_subprocess_exec(
        *(*_COMMAND, "--local", "--max-minutes", str(MAX_MINUTES)),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env={**inherited, **home.variables(), "OPENBLAS_NUM_THREADS": "1", "PYTHONUTF8": "1"},
    )
    try:
        async with asyncio.timeout(MAX_SECONDS):
            words, errors = await child.communicate(content)
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode:
        raise ChildProcessError(_cause(errors))
    return words.decode(errors="replace").strip()


def _cause(errors: bytes) -> str:
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    if last_line.startswith(("extra_missing", "model_missing")):
        return "The transcriber is not installed. Run `duoduo channel ambient install` once."
    if last_line.startswith("unreadable_audio"):
        return "It is damaged, or holds no sound that I can read. Send it again, or type the words."
    return last_line.partition(": ")[2] or "The transcriber crashed."


def _not_transcribed(name: str, cause: str) -> Refusal:
    return Refusal("not_transcribed", f"I could not transcribe {name}. {cause}")
