"""Reads any file as text and pictures. Parsers run in a child process, under limits."""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path

import msgspec

from duoduo.documents import document, sound
from duoduo.documents.document import Answer, Document, Kind, Options, Page, Source
from duoduo.home import Home
from duoduo.refusal import Refusal

_DEFAULTS = Options()
_PARSED_SUFFIXES = ("eml", "mht", "mhtml", "ipynb", "pdf")
_NEVER_EMPTY = ("pdf", "docx", "xlsx", "pptx", "odt", "ods", "odp", "epub", "png", "jpg", "jpeg")
_PARSED_BEGINNINGS = (b"%PDF-", b"{\\rtf")
# Native parsers end the process in these ways when they are refused memory.
_OUT_OF_MEMORY = (-signal.SIGABRT, -signal.SIGTRAP, -signal.SIGILL, -signal.SIGKILL)


async def read(
    file: bytes | Path, name: str = "", options: Options = _DEFAULTS, home: Home | None = None
) -> Document:
    """The file's pages, or a Refusal whose one sentence names the cause.

    The bytes decide the format. The name is for messages, and tells mail and notebooks from text.
    A recording is transcribed only if `home`, which has the models, is given.
    """
    if isinstance(file, Path):
        name = name or file.name
        file = await asyncio.to_thread(_content_of, file)
    source = Source(name or "The file", file, options)
    if len(source.content) > document.MAX_BYTES:
        raise document.too_large(source.name, f"it is over {document.MAX_BYTES // 10**6} MB")
    if not source.content and source.suffix in _NEVER_EMPTY:
        raise document.damaged(source.name)
    if home and sound.is_sound(source.content, source.suffix):
        words = await sound.transcribe(source.content, source.name, home)
        return Document(Kind.SOUND, (Page(words),))
    return _as_utf8(source) or await _read_in_child(source)


def _content_of(path: Path) -> bytes:
    if not path.is_file():
        raise Refusal("no_such_file", f"{path} is not a file.")
    with path.open("rb") as file:
        return file.read(document.MAX_BYTES + 1)


def _as_utf8(source: Source) -> Document | None:
    """Most files are UTF-8 text, which needs no parser and so no process."""
    if source.suffix in _PARSED_SUFFIXES or source.content.startswith(_PARSED_BEGINNINGS):
        return None
    if source.options.web_page or b"\0" in source.content or b"\x1b$" in source.content:
        return None  # The last is ISO-2022, which passes for ASCII.
    try:
        text = source.content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return Document(Kind.TEXT, (Page(text),), encoding="utf-8")


async def _read_in_child(source: Source) -> Document:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-m", "duoduo.documents.process"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={"OPENBLAS_NUM_THREADS": "1"},  # Each thread would reserve memory under the cap.
    )
    try:
        async with asyncio.timeout(document.MAX_SECONDS):
            output, _ = await child.communicate(msgspec.msgpack.encode(source))
    except TimeoutError:
        cause = f"it takes over {document.MAX_SECONDS} seconds"
        raise document.too_large(source.name, cause) from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if child.returncode in _OUT_OF_MEMORY:
        raise document.out_of_memory(source.name)
    if child.returncode:
        raise document.damaged(source.name)
    return _unpacked(msgspec.msgpack.decode(output, type=Answer))


def _unpacked(answer: Answer) -> Document:
    if answer.unreadable:
        raise Refusal(answer.unreadable.code, answer.unreadable.message)
    assert answer.document
    return answer.document
