"""Where a descriptor's frontmatter begins and ends."""

import re
from pathlib import Path
from typing import NamedTuple

from duoduo.refusal import Refusal

MAX_BYTES = 256_000
OPENING = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*\r?$\n?", re.MULTILINE)


class Bounds(NamedTuple):
    header_start: int
    header_end: int
    body_start: int


def bounds_of(text: str, path: Path) -> Bounds:
    if len(text) > MAX_BYTES:
        raise Refusal("bad_descriptor", f"{path} line 1: a descriptor may hold up to 256 KB.")
    opening = OPENING.match(text)
    if not opening:
        return Bounds(0, 0, 0)
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        cause = "the frontmatter has no closing `---` line"
        raise Refusal("bad_descriptor", f"{path} line 1: {cause}.")
    return Bounds(opening.end(), closing.start(), closing.end())
