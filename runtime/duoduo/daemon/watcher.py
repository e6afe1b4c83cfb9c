"""File events. They are only hints, which the slow rescan backs."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from duoduo_base import atomic

log = logging.getLogger(__name__)

# Reading a file raises events too, so listening to all of them would loop.
_CHANGES = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class Watched(Struct, frozen=True):
    folder: Path
    changed: Callable[[Path], None]  # Called on the event loop.
    recursive: bool = False


class _Handler(events.FileSystemEventHandler):
    def __init__(self, changed: Callable[[Path], None]) -> None:
        self._changed = changed
        self._loop = asyncio.get_running_loop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        # Whatever duoduo writes itself, it also follows up itself.
        if not atomic.is_draft(Path(os.fsdecode(event.src_path))):
            path = Path(os.fsdecode(event.dest_path or event.src_path))
            self._loop.call_soon_threadsafe(self._changed, path)


class Watcher:
    """Reports the files in some folders that others make, change, move or delete."""

    def __init__(self, *watched: Watched) -> None:
        self._watched = watched
        self._observer = Observer()
        self._watches: dict[Path, ObservedWatch] = {}

    def __enter__(self) -> Self:
        self._observer.start()
        for each in self._watched:
            self._watch(each)
        return self

    def __exit__(self, *error: object) -> None:
        self._observer.stop()
        self._observer.join()

    def renew(self, folder: Path) -> None:
        """Watch a folder again that has been replaced, as Git does with one that was empty."""
        for each in self._watched:
            if each.folder == folder and self._observer.is_alive():
                if folder in self._watches:
                    with suppress(KeyError):
                        self._observer.unschedule(self._watches.pop(folder))
                self._watch(each)
                each.changed(folder)

    def _watch(self, watched: Watched) -> None:
        try:
            self._watches[watched.folder] = self._observer.schedule(
                _Handler(watched.changed),
                str(watched.folder),
                recursive=watched.recursive,
                event_filter=_CHANGES,
            )
        except OSError as error:
            log.warning("Cannot watch %s (%s); its files are found later", watched.folder, error)
