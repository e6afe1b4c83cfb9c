"""Which commits changed which line. It is an index of Git's history, and is safe to delete."""

import sqlite3
import threading
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from duoduo.memory import pages
from duoduo_base import atomic

if TYPE_CHECKING:
    from duoduo.store.git_log import Commit, GitLog

_COMMITS_AT_ONCE = 500
_SCHEMA = """
CREATE TABLE IF NOT EXISTS changes (line, name);
CREATE INDEX IF NOT EXISTS by_line ON changes (line);
CREATE TABLE IF NOT EXISTS progress (name);
"""


class LineHistory:
    """Its methods are for threads, which take turns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = threading.Lock()

    def commits(self, log: "GitLog", line_id: str) -> list["Commit"]:
        """Newest first."""
        with self._turn, closing(self._open()) as db:
            _catch_up(db, log)
            found = db.execute("SELECT name FROM changes WHERE line = ? ORDER BY rowid", [line_id])
            names = dict.fromkeys(name for (name,) in found)
        return [log.commit(name) for name in reversed(names)]

    def update(self, log: "GitLog") -> None:
        with self._turn, closing(self._open()) as db:
            _catch_up(db, log)

    def _open(self) -> sqlite3.Connection:
        atomic.make_folder(self._path.parent)
        try:
            return _connect(self._path)
        except sqlite3.DatabaseError:  # It is damaged, or the disk has no room for it.
            self._path.unlink(missing_ok=True)
            return _connect(":memory:")


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    try:
        db.executescript(_SCHEMA)
    except sqlite3.DatabaseError:
        db.close()
        raise
    return db


def _catch_up(db: sqlite3.Connection, log: "GitLog") -> None:
    head = log.head()
    (done,) = db.execute("SELECT coalesce(max(name), '') FROM progress").fetchone()
    if done == head:
        return
    if done and not (head and log.leads_to(done, head)):
        done = ""
        with db:
            db.execute("DELETE FROM changes")
            db.execute("DELETE FROM progress")
    waiting = iter(log.between(done, head) if head else ())
    while names := list(islice(waiting, _COMMITS_AT_ONCE)):
        rows = [(line, name) for name in names for line in _lines_changed(log, name)]
        with db:
            db.executemany("INSERT INTO changes VALUES (?, ?)", rows)
            db.execute("DELETE FROM progress")
            db.execute("INSERT INTO progress VALUES (?)", names[-1:])


def _lines_changed(log: "GitLog", commit_id: str) -> set[str]:
    changed = set()
    for page in log.changed_pages(commit_id):
        rows = set(page.before.splitlines()) ^ set(page.after.splitlines())
        changed.update(pages.ids_in(b"\n".join(rows).decode(errors="replace")))
    return changed
