"""Starting quickly."""

import atexit
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast


def collect_seldom() -> None:
    """By default, Python spends a fifth of a short process's time in looking for garbage."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)  # It would look through everything again as it ends.


@contextmanager
def imports_uncollected() -> Iterator[None]:
    """What imports make stays for good, so looking through it for garbage only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        collect_seldom()
        gc.enable()


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but at first use. The patterns for prose are slow to compile."""
    return cast("re.Pattern[str]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> object:
        member = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, member)
        return member
