"""A page of memory, such as the board: a Markdown list in which each line ends with its id."""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from duoduo.home import Home
from duoduo.memory import edited_files
from duoduo.refusal import Failure, Refusal
from duoduo.store import files

BOARD = "CLAUDE.md"
SHELF = "shelf.md"  # Takes the lines for which a full board has no room.
MAX_SAVE_ATTEMPTS = 20
_ID = re.compile(r"<!--\s*(?:id:\s*)?(b[0-9a-f]{6})\s*-->", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])(?:\s+|$)")
_HEADING_OR_RULE = re.compile(r"#+\s|[-*_=\s]*$")
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)
_LINK = re.compile(r"\[\[([^\[\]|#]+)[^\[\]]*\]\]|\[[^\[\]]*\]\((?!\w+:)([^()#\s]+\.md)\)")


class PageRow(NamedTuple):
    number: int
    id: str  # Empty for a line that the owner has just typed.
    text: str


class Page:
    """Edits touch one row, so headings, comments and line ends stay as the owner left them."""

    def __init__(self, text: str) -> None:
        self._rows = text.split("\n")

    @property
    def text(self) -> str:
        return "\n".join(self._rows)

    def rows(self, among: Collection[str] | None = None) -> Iterator[PageRow]:
        """With `among`, rows that cannot have one of these ids may be passed over unread."""
        in_comment = False
        for number, content in enumerate(self._rows):
            is_plain = not in_comment and content.startswith("- ") and content.count("<!--") == 1
            if among is not None and is_plain and _is_labelled_otherwise(content, among):
                continue
            line_id, rest, text = _parts_of(content)
            if in_comment or rest.startswith("<!--"):
                in_comment = "-->" not in rest
            elif text:
                yield PageRow(number, line_id, text)

    def texts(self) -> dict[str, str]:
        """By id."""
        return {row.id: row.text for row in self.rows() if row.id}

    def label(self, row: PageRow, line_id: str) -> None:
        unlabelled = _ID.sub("", self._rows[row.number]).rstrip()
        self._rows[row.number] = f"{unlabelled} <!-- id:{line_id} -->"

    def put(self, texts: Mapping[str, str]) -> None:
        """Reword the rows that have these ids, and add the others at the end."""
        waiting = dict(texts)
        for row in self._rows_among(texts):
            if waiting.pop(row.id, row.text) != row.text:
                self._rows[row.number] = _row(row.id, texts[row.id])
        if waiting and self._rows[-1]:
            self._rows.append("")
        self._rows[-1:-1] = [_row(line_id, text) for line_id, text in waiting.items()]

    def drop(self, ids: Collection[str]) -> None:
        for row in reversed(self._rows_among(ids)):
            del self._rows[row.number]

    def _rows_among(self, ids: Collection[str]) -> list[PageRow]:
        """A long page seldom has the one line that is looked for, and a search tells quickly."""
        if not ids or (len(ids) == 1 and not self._may_hold(*ids)):
            return []
        return [row for row in self.rows(among=ids) if row.id in ids]

    def _may_hold(self, line_id: str) -> bool:
        """Bytes change their case far more quickly than text does."""
        return line_id.encode() in self.text.encode(errors="replace").lower()


class Edit(NamedTuple):
    page: Page
    before: bytes
    after: bytes


def read(path: Path) -> Page:
    return _parsed(edited_files.read(path), path)


@functools.lru_cache(maxsize=8)
def rows_in(content: bytes, path: Path) -> list[PageRow]:
    return list(_parsed(content, path).rows())


def edit(path: Path, change: Callable[[Page], object]) -> Edit:
    """Change a page. If an editor saves it meanwhile, the change is made again on what it saved."""
    for _ in range(MAX_SAVE_ATTEMPTS):
        content = edited_files.read(path)
        page = _parsed(content, path)
        before = page.text
        change(page)
        after = page.text
        if after == before:
            return Edit(page, content, content)
        newline = "\r\n" if b"\r\n" in content else "\n"
        changed = after.replace("\n", newline).encode()
        if edited_files.replace(path, content, changed):
            return Edit(page, content, changed)
    raise Failure("page_busy", f"Another program keeps writing {path}. The change waits.")


def ids_in(text: str) -> list[str]:
    return [found.lower() for found in _ID.findall(text)]


def links(text: str) -> list[str]:
    """The pages that a line points to, as `[[entities/anna]]` or as a Markdown link."""
    if "[" not in text:
        return []
    targets = [wiki or path for wiki, path in _LINK.findall(text)]
    return [target.strip().removesuffix(".md") + ".md" for target in targets]


def without_links(text: str) -> str:
    return " ".join(_LINK.sub("", text).split())


def one_line(text: str) -> str:
    """Text that cannot break out of its row or forge an id."""
    return " ".join(text.replace("<!--", "<!‐‐").split())


@functools.lru_cache(maxsize=256)
def project_page(workspace: Path, home: Home) -> str:
    """A folder's own board. Those in the agent's workspace keep their page when the home moves."""
    place = workspace
    if workspace.is_relative_to(home.workspace):
        place = "workspace" / workspace.relative_to(home.workspace)
    name = re.sub(r"\W+", "-", workspace.name.lower()).strip("-")[:40]
    digest = hashlib.sha256(os.fsencode(place)).hexdigest()[:6]
    return f"projects/{name}-{digest}.md"


@functools.lru_cache(maxsize=256)
def boards_in(workspace: Path, home: Home) -> Sequence[str]:
    """The board, then the pages of the projects that a folder lies in, the nearest last."""
    around = [folder for folder in reversed(workspace.parents) if folder != home.workspace]
    return (BOARD, *(project_page(folder, home) for folder in [*around, workspace]))


def is_project(page: str) -> bool:
    return page.startswith("projects/")


def is_shelf(page: str) -> bool:
    return page == SHELF or (is_project(page) and page.endswith(f".{SHELF}"))


def is_board(page: str) -> bool:
    """Whether a page is loaded whole, and so has a budget."""
    return page == BOARD or (is_project(page) and not is_shelf(page))


def is_note(page: str) -> bool:
    """Whether a page is a dossier, a lesson or a groove."""
    return not is_board(page) and not is_shelf(page)


def shelf_of(board: str) -> str:
    return SHELF if board == BOARD else f"{board.removesuffix('md')}{SHELF}"


def _row(line_id: str, text: str) -> str:
    return f"- {text} <!-- id:{line_id} -->"


def _is_labelled_otherwise(content: str, ids: Collection[str]) -> bool:
    """For a row that ends as `_row` ends it, which is quick to tell."""
    _, marker, ending = content.rpartition("<!-- id:")
    return bool(marker) and ending[7:] == " -->" and ending[:7].lower() not in ids


@functools.lru_cache(maxsize=8192)
def _parts_of(content: str) -> tuple[str, str, str]:
    """A row's id, what is left without it, and its words unless it is a heading or a rule."""
    marker = _ID.search(content)
    rest = _ID.sub("", content).strip()
    text = "" if _HEADING_OR_RULE.match(rest) else " ".join(_BULLET.sub("", rest).split())
    return marker[1].lower() if marker else "", rest, text


def _parsed(content: bytes, path: Path) -> Page:
    text = files.decode(content, path)
    may_conflict = "<<<<<<<" in text or ">>>>>>>" in text
    if may_conflict and _CONFLICT.search(text):
        raise Refusal("unreadable_file", f"{path} holds the markers of a conflict. Resolve it.")
    return Page(text)
