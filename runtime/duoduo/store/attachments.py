"""Files that travel with a message, in either direction. Each is stored before the event that names it."""

import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from duoduo.refusal import Refusal
from duoduo.store import files
from duoduo.store.secrets import Mask

MAX_BYTES = 50_000_000
MAX_COUNT = 20


def store(folder: Path, named: Sequence[tuple[str, bytes]], mask: Mask) -> list[dict[str, Any]]:
    """Keep the files and describe them. `file` is relative to the folder, so a home can be moved."""
    if len(named) > MAX_COUNT or sum(len(content) for _, content in named) > MAX_BYTES:
        raise Refusal("attachment_too_large", f"A message may carry {MAX_COUNT} files and 50 MB in all.")
    described = []
    for name, content in named:
        base = re.sub(r"[^\w.,()+ -]", "_", re.split(r"[/\\]", name)[-1])[-60:].strip(". ") or "file"
        file = f"{os.urandom(6).hex()}/{base}"
        files.write(folder / file, mask.bytes(content))
        kind = mimetypes.guess_type(base)[0] or "application/octet-stream"
        described.append({"name": base, "file": file, "type": kind, "size": len(content)})
    return described
