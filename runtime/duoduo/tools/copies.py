"""Earlier contents of files, by their hash. A large one is kept in pieces, which versions share."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from duoduo_base import atomic

PIECE_BYTES = 1_000_000
MAX_TOTAL_BYTES = 400_000_000
KEEP_SECONDS = 14 * 86_400
_PIECES = ".pieces"  # A file with this suffix lists the hashes of a large content's pieces.


class Copies:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.has_grown = True  # Since the last trim.

    def keep(self, file: IO[bytes]) -> str:
        """Store a content, and return its hash."""
        atomic.make_folder(self.folder)
        whole = hashlib.sha256()
        pieces = []
        while piece := file.read(PIECE_BYTES):
            whole.update(piece)
            pieces.append(hashlib.sha256(piece).hexdigest())
            self._put(pieces[-1], piece)
        if len(pieces) != 1:
            self._put(whole.hexdigest() + _PIECES, "\n".join(pieces).encode())
        return whole.hexdigest()

    def renew(self, digest: str) -> bool:
        """Mark a content as just used. Returns whether all of it is still here."""
        try:
            for path in self._files(digest):
                os.utime(path)
        except FileNotFoundError:
            return False
        return True

    def read(self, digest: str) -> bytes | None:
        """None if the copy is gone, or a power cut has damaged it."""
        try:
            pieces = [path.read_bytes() for path in self._files(digest) if path.suffix != _PIECES]
        except FileNotFoundError:
            return None
        content = b"".join(pieces)
        return content if hashlib.sha256(content).hexdigest() == digest else None

    def digests(self) -> list[str]:
        return [path.stem for path in self.folder.glob("[!.]*")]

    def discard(self, digest: str) -> None:
        with suppress(FileNotFoundError):
            for path in list(self._files(digest)):
                path.unlink(missing_ok=True)

    def trim(self) -> None:
        """Delete what is old, and then the longest unused until the total is within its limit."""
        self.has_grown = False
        found = self._listed()
        last_use = max((status.st_mtime for status in found.values()), default=0)
        oldest_kept = min(time.time(), last_use) - KEEP_SECONDS
        total = 0
        for name in sorted(found, key=lambda name: -found[name].st_mtime):
            path = self.folder / name
            total += found[name].st_size
            is_old = found[name].st_mtime < oldest_kept
            if is_old or total > MAX_TOTAL_BYTES or atomic.is_draft(path):
                path.unlink()

    def _listed(self) -> dict[str, os.stat_result]:
        try:
            with os.scandir(self.folder) as entries:
                return {entry.name: entry.stat() for entry in entries}
        except FileNotFoundError:
            return {}

    def _files(self, digest: str) -> Iterator[Path]:
        listing = self.folder / (digest + _PIECES)
        if not listing.exists():
            yield self.folder / digest
            return
        yield listing
        for piece in listing.read_text().split():
            yield self.folder / piece

    def _put(self, name: str, content: bytes) -> None:
        path = self.folder / name
        if path.exists() and path.stat().st_size == len(content):
            os.utime(path)
        else:
            atomic.write(path, content, durable=False)
            self.has_grown = True
