"""What a model is given of a stored file: its text and its pictures, kept beside the file."""

import asyncio
import base64
import os
from collections.abc import Iterable
from pathlib import Path

from duoduo.backends.backend import TurnInProgress
from duoduo.events import Attachment
from duoduo.model_message import Image, image_type
from duoduo.refusal import Refusal
from duoduo_base import atomic

MAX_INLINE_CHARS = 24_000
_AT_ONCE = 3
_FOLDER = ".read"  # No attachment's name starts with a dot.
_TEXT = "text"
_TRANSCRIPT = "[A transcript of the recording, which may have misheard words.]"


async def prepare(attachments: Iterable[Attachment], turn: TurnInProgress) -> None:
    """Read each file that has not been read yet."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def read(path: Path) -> None:
        async with turns:
            await _read(path, turn)

    paths = {turn.files / each.file for each in attachments}
    new = [path for path in paths if path.exists() and not _text_of(path).exists()]
    await asyncio.gather(*map(read, new))


def text(attachment: Attachment, files: Path) -> str:
    """Its beginning, or why it cannot be read. It is longer than the limit if the file goes on."""
    try:
        return _text_of(files / attachment.file).read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""


def pictures(attachment: Attachment, files: Path) -> list[Attachment]:
    folder = _text_of(files / attachment.file).parent
    return [
        Attachment(attachment.name, os.path.relpath(path, files), "image", path.stat().st_size)
        for path in sorted(folder.glob("picture-*"))
    ]


def load(picture: Attachment, files: Path) -> Image | None:
    """None if it has been erased."""
    try:
        content = (files / picture.file).read_bytes()
    except FileNotFoundError:
        return None
    media_type = image_type(content)
    return Image.of(media_type, content) if media_type else None


async def _read(path: Path, turn: TurnInProgress) -> None:
    from duoduo.documents import reader, sound
    from duoduo.documents.document import Kind

    try:
        document = await reader.read(path, home=turn.home)
    except Refusal as refusal:
        if refusal.code == "not_transcribed":
            turn.notice(refusal.message, once=f"heard {path}")
        atomic.write(_text_of(path), f"[{refusal.message}]")
        return
    for number, image in enumerate(document.images, 1):
        atomic.write(path.parent / _FOLDER / f"picture-{number}", base64.b64decode(image.data))
    text = turn.masked(document.text)
    if document.kind == Kind.SOUND:
        turn.notice(sound.heard(text, path.name), once=f"heard {path}")
        text = f"{_TRANSCRIPT}\n{text}"
    atomic.write(_text_of(path), text[: MAX_INLINE_CHARS + 1])


def _text_of(path: Path) -> Path:
    """It is written last, so it also marks a reading as whole."""
    return path.parent / _FOLDER / _TEXT
