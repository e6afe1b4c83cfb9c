"""Files that travel with a message or a reply. Each is stored before the event that names it."""

import base64
import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path

from duoduo.events import Attachment
from duoduo.model_message import Image
from duoduo.refusal import Refusal
from duoduo.store.secrets import Mask
from duoduo_base import atomic

MAX_BYTES = 50_000_000
MAX_COUNT = 20


def refuse_secrets(named: Sequence[tuple[str, bytes]], mask: Mask) -> None:
    for given_name, content in named:
        if mask.is_in(content):
            cause = f"{_safe_name(given_name)} holds a key or password from duoduo's .env."
            raise Refusal("holds_secret", f"{cause} Send a copy without it.")


def store(folder: Path, named: Sequence[tuple[str, bytes]]) -> tuple[Attachment, ...]:
    """Keep the files and describe them."""
    size = sum(len(content) for _, content in named)
    if len(named) > MAX_COUNT or size > MAX_BYTES:
        raise Refusal(
            "attachment_too_large", f"A message may carry {MAX_COUNT} files and 50 MB in all."
        )
    stored = []
    for given_name, content in named:
        name = _safe_name(given_name)
        file = f"{os.urandom(6).hex()}/{name}"
        atomic.write(folder / file, content)
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        stored.append(Attachment(_shown_name(given_name), file, media_type, len(content)))
    return tuple(stored)


def store_image(folder: Path, image: Image) -> Attachment:
    """Keep a picture that a tool returned, so that later requests can show it again."""
    name = f"image{mimetypes.guess_extension(image.media_type) or ''}"
    file = f"{os.urandom(6).hex()}/{name}"
    content = base64.b64decode(image.data)
    atomic.write(folder / file, content)
    return Attachment(name, file, image.media_type, len(content))


def _shown_name(given: str) -> str:
    """The name that people see, and that a download gets."""
    last_part = re.split(r"[/\\]", given)[-1]
    printable = "".join(char if char.isprintable() else "_" for char in last_part)
    return printable[-255:].strip(". ") or "file"


def _safe_name(given: str) -> str:
    """The name on the disk, which a model may put in a command."""
    harmless = re.sub(r"[^\w.,()+ -]", "_", _shown_name(given))
    return harmless[-60:].strip(". ") or "file"
