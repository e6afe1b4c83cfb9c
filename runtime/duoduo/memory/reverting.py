"""Taking back one commit line by line, wherever its lines have moved since."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from duoduo.memory import pages
from duoduo.memory.memory_pages import MemoryPages
from duoduo.memory.pages import Page
from duoduo.memory.writer import Writer
from duoduo.refusal import Refusal
from duoduo.store import files
from duoduo.store.git_log import FileChange
from duoduo_base import atomic

Changes = dict[Path, FileChange]  # What one commit did.


class Placed(NamedTuple):
    page: Path
    text: str


class Touched(NamedTuple):
    """A line before a commit, after it, and now. None where no page has it."""

    id: str
    before: Placed | None
    after: Placed | None
    now: Placed | None

    @property
    def was_only_moved(self) -> bool:
        return _text(self.before) == _text(self.after)


class Step(NamedTuple):
    line: Touched
    wanted: Placed | None
    sentence: str


def revert(writer: Writer, commit_id: str, changes: Changes) -> list[str]:
    """Undo a commit as the owner's own edit. Returns a sentence for each line that it touched."""
    memory_pages = writer.memory_pages
    memory_pages.store.git.require_ready()
    had_forgotten = _revert_forgets(memory_pages, changes)
    steps: list[Step] = []
    for audience in memory_pages.audiences():
        folder = memory_pages.folder(audience)
        paths = [folder / name for name in memory_pages.page_names(audience)]
        planned = list(_plan(_touched(paths, changes)))
        _carry_out(planned)
        steps += planned
        memory_pages.reconcile(audience)
    if not had_forgotten and all(step.wanted == step.line.now for step in steps):
        advice = "`duoduo memory forget` removes a line as it is now."
        raise Refusal("nothing_to_revert", f"No line is still as {commit_id[:8]} left it. {advice}")
    writer.changes.append(f"revert {commit_id[:8]}")
    return [step.sentence for step in steps] or ["What was forgotten can be recalled again."]


def _touched(paths: list[Path], changes: Changes) -> list[Touched]:
    changed = [path for path in paths if path in changes]
    if not changed:
        return []
    before = _placed({path: Page(files.decode(changes[path].before, path)) for path in changed})
    after = _placed({path: Page(files.decode(changes[path].after, path)) for path in changed})
    now = _placed({path: pages.read(path) for path in paths})
    return [
        Touched(name, before.get(name), after.get(name), now.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _placed(by_path: dict[Path, Page]) -> dict[str, Placed]:
    return {
        name: Placed(path, text)
        for path, page in by_path.items()
        for name, text in page.texts().items()
    }


def _plan(touched: list[Touched]) -> Iterator[Step]:
    reworded = [line for line in touched if not line.was_only_moved]
    for line in reworded:
        if _text(line.now) != _text(line.before):
            yield _step_back(line)
    # A line that made room for another returns only if that one gives the room back.
    if all(line.now == line.after for line in reworded):
        for line in touched:
            if line.was_only_moved and line.now == line.after:
                yield Step(line, line.before, f"Moved back: {_text(line.before)}")


def _step_back(line: Touched) -> Step:
    if _text(line.now) != _text(line.after):
        return Step(line, line.now, f"Changed since, so left: {_text(line.now or line.after)}")
    if line.before is None:
        return Step(line, None, f"Taken back: {_text(line.now)}")
    page = line.now.page if line.now and line.now != line.after else line.before.page
    return Step(line, Placed(page, line.before.text), f"Brought back: {line.before.text}")


def _carry_out(steps: list[Step]) -> None:
    """A line that moves is written before it is removed, so a crash cannot lose it."""
    added: dict[Path, dict[str, str]] = {}
    removed: dict[Path, set[str]] = {}
    for line, wanted, _ in steps:
        if wanted and wanted != line.now:
            added.setdefault(wanted.page, {})[line.id] = wanted.text
        if line.now and (wanted is None or wanted.page != line.now.page):
            removed.setdefault(line.now.page, set()).add(line.id)
    for path, texts in added.items():
        pages.edit(path, partial(Page.put, texts=texts))
    for path, ids in removed.items():
        pages.edit(path, partial(Page.drop, ids=ids))


def _text(placed: Placed | None) -> str:
    return placed.text if placed else ""


def _revert_forgets(memory_pages: MemoryPages, changes: Changes) -> bool:
    """Remove a forget's marker, and bring back the gradients that went with it."""
    markers = [memory_pages.marker(name) for name in memory_pages.forgotten().ids]
    added = [marker for marker in markers if marker in changes and not changes[marker].before]
    if not added:
        return False
    for audience in memory_pages.audiences():
        folder = memory_pages.folder(audience) / "gradients"
        for path, change in changes.items():
            if path.parent == folder:
                memory_pages.gradients(audience).put_back_rows(path, change.before, change.after)
            elif path.parent.parent == folder and change.before:
                memory_pages.gradients(audience).put_back(path, change.before)
    for marker in added:
        atomic.remove(marker)
    return True
