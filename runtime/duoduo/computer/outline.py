"""A page or a window as lines of text: a stretch of it, a search in it, and what changed in it."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from duoduo.refusal import Refusal
from duoduo.wording import plural

LOOK_CHARS = 5000
GLIMPSE_CHARS = 2000  # Of a long page that an action led to. It may only be on the way elsewhere.
MAX_LINE_CHARS = 1000
MAX_VALUE_CHARS = 1000
MAX_OPTIONS = 30
MAX_LISTED_GONE = 6
_REF = re.compile(r"\[ref=(\w+)\]")


class Row(Struct, rename="camel"):
    """A control, or with no role a line of text."""

    depth: int = 0
    role: str = ""
    name: str = ""
    hint: str = ""  # What the markup calls a control that has no name.
    ref: str = ""
    notes: list[str] = []
    value: str = ""
    options: list[str] = []
    in_view: bool = False


def quoted(text: str) -> str:
    """On one line, and unable to pass for a reference."""
    return json.dumps(_defused(text), ensure_ascii=False)


def label(role: str, name: str, hint: str = "") -> str:
    if name:
        return f"{role} {quoted(name)}"
    return f"{role} {quoted(f'({hint})')}" if hint else role


def clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return quoted(text)
    return f"{quoted(text[:limit])} and {len(text) - limit:,} more characters"


def lines_of(row: Row) -> list[str]:
    indent = " " * min(row.depth, 8)
    if row.ref:
        return [indent + _control(row)]
    mark = "# " if row.role == "heading" else ""
    return [f"{indent}{mark}{piece}" for piece in _pieces(_defused(row.name))]


def _rest_of(row: Row) -> list[str]:
    lines = []
    if len(row.value) > MAX_VALUE_CHARS:
        lines += _defused(row.value).splitlines()
    if len(row.options) > MAX_OPTIONS:
        lines += map(quoted, row.options)
    return [piece for line in lines for piece in _pieces(line)]


def _control(row: Row) -> str:
    words = [label(row.role, row.name, row.hint), f"[ref={row.ref}]", *row.notes]
    if row.value:
        words.append(f"= {clipped(row.value, MAX_VALUE_CHARS)}")
    if row.options:
        words.append("of " + ", ".join(map(quoted, row.options[:MAX_OPTIONS])))
    if len(row.options) > MAX_OPTIONS:
        words.append(f"and {len(row.options) - MAX_OPTIONS:,} more")
    return " ".join(words)


def _defused(text: str) -> str:
    return text.replace("[ref=", "(ref=")


def _pieces(text: str) -> list[str]:
    """A long text is cut at spaces, so that any line fits in a look."""
    return re.findall(rf".{{1,{MAX_LINE_CHARS}}}(?:\s|$)|.{{{MAX_LINE_CHARS}}}", text) or [""]


class Outline:
    def __init__(self, rows: Sequence[Row] = ()) -> None:
        self.rows = {row.ref: row for row in rows if row.ref}
        self.lines: list[str] = []
        self.in_view: list[int] = []
        for row in rows:
            for line in lines_of(row):
                if row.in_view:
                    self.in_view.append(len(self.lines))
                self.lines.append(line)

    def index_of(self, ref: str) -> int:
        return next(index for index, line in enumerate(self.lines) if f"[ref={ref}]" in line)

    def whole(self, ref: str) -> list[str]:
        """One control's line, and what that had no room for."""
        return [self.lines[self.index_of(ref)], *_rest_of(self.rows[ref])]

    def start_of_view(self) -> int:
        if _size(self.lines) <= LOOK_CHARS or not self.in_view:
            return 0
        return self.in_view[0]


def stretch(lines: Sequence[str], start: int, room: int = LOOK_CHARS) -> list[str]:
    """As many lines from an index as one look holds, and a word on the rest."""
    if not lines:
        return ["[There is nothing to read. A screenshot may show more.]"]
    if start >= len(lines):
        raise Refusal("bad_arguments", f"There are only {plural(len(lines), 'line')}.")
    shown = _fitting(lines[start:], room)
    end = start + len(shown)
    if len(shown) == len(lines):
        return shown
    more = f"line={end + 1}" if end < len(lines) else "line=1"
    where = f"Lines {start + 1}-{end} of {len(lines)}"
    return [*shown, f"[{where}. For more, look with {more}, or with text to search.]"]


def search(lines: Sequence[str], text: str, start: int) -> list[str]:
    """The lines that hold some words, numbered, each with its neighbours."""
    wanted = " ".join(text.casefold().split())
    hits = [index for index in range(start, len(lines)) if wanted in lines[index].casefold()]
    if not hits:
        return [f"No line has {quoted(text)}."]
    heading = f"{quoted(text)} is on {plural(len(hits), 'line')} of {len(lines)}:"
    return [heading, *_numbered(lines, _with_neighbours(hits, len(lines)))]


def _with_neighbours(indexes: list[int], count: int) -> list[int]:
    near = {index + step for index in indexes for step in (-1, 0, 1)}
    return sorted(near.intersection(range(count)))


def _numbered(lines: Sequence[str], indexes: list[int]) -> list[str]:
    shown = _fitting(f"{index + 1}: {lines[index]}" for index in indexes)
    if len(shown) < len(indexes):
        shown.append(f"[For more, search again with line={indexes[len(shown)] + 1}.]")
    return shown


class Viewer:
    """Remembers what the model was last told of one document, so that it need not be told twice."""

    def __init__(self) -> None:
        self.outline = Outline()
        self._seen: set[str] = set()

    def look(self, outline: Outline, line: int = 0, text: str = "") -> list[str]:
        self.outline = outline
        if text:
            return search(outline.lines, text, max(0, line - 1))
        start = line - 1 if line > 0 else outline.start_of_view()
        return self._note(stretch(outline.lines, start))

    def glimpse(self, outline: Outline) -> list[str]:
        """All of a page that fits in a look, and the beginning of a longer one."""
        if _size(outline.lines) <= LOOK_CHARS:
            return self.look(outline)
        self.outline = outline
        return self._note(stretch(outline.lines, outline.start_of_view(), GLIMPSE_CHARS))

    def update(self, outline: Outline) -> list[str]:
        """What changed, or else what has come into view. A look, if that is shorter."""
        before = self.outline
        changes = list(_changes(before.lines, outline.lines))
        if changes and _size(changes) >= min(LOOK_CHARS, _size(outline.lines)):
            return self._afresh(before, outline)
        self.outline = outline
        self._seen.update(line[2:] for line in changes if line.startswith("+ "))
        unseen = [index for index in outline.in_view if outline.lines[index] not in self._seen]
        if unseen and outline.in_view != before.in_view:
            changes += ["Now in view:", *self._note(_in_view(outline, unseen[0]))]
        return changes or ["Nothing changed."]

    def _afresh(self, before: Outline, outline: Outline) -> list[str]:
        """A look that shows the first new line, wherever on the page that is."""
        old = set(before.lines)
        first = next((index for index, line in enumerate(outline.lines) if line not in old), 0)
        if _size(outline.lines) <= LOOK_CHARS:
            first = 0
        return ["It now shows:", *self.look(outline, first + 1)]

    def _note(self, lines: list[str]) -> list[str]:
        self._seen.update(lines)
        return lines


def _in_view(outline: Outline, start: int) -> list[str]:
    shown = _fitting(outline.lines[start : outline.in_view[-1] + 1])
    return [*shown, f"[Lines {start + 1}-{start + len(shown)} of {len(outline.lines)}.]"]


def _changes(old: list[str], new: list[str]) -> Iterator[str]:
    """`+` marks a new or changed line and `-` one that is gone. A bare line says where."""
    refs = set(_REF.findall("\n".join(new)))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 2000)
    for kind, old_start, old_end, start, end in matcher.get_opcodes():
        if kind == "equal":
            continue
        if kind == "insert" and start:
            yield f"  {_shortened(new[start - 1])}"
        yield from _gone([line for line in old[old_start:old_end] if not _lives_on(line, refs)])
        yield from (f"+ {line}" for line in new[start:end])


def _lives_on(line: str, refs: set[str]) -> bool:
    return not refs.isdisjoint(_REF.findall(line))


def _gone(lines: list[str]) -> list[str]:
    short = [f"- {_shortened(_REF.sub(lambda found: found[1], line))}" for line in lines]
    if len(short) <= MAX_LISTED_GONE:
        return short
    return [short[0], f"- [{len(short) - 2} more lines]", short[-1]]


def _shortened(line: str) -> str:
    return line if len(line) <= 100 else f"{line[:60]}…{line[-30:]}"


def _fitting(lines: Iterable[str], room: int = LOOK_CHARS) -> list[str]:
    kept: list[str] = []
    for line in lines:
        room -= len(line) + 1
        if room < 0 and kept:
            break
        kept.append(line)
    return kept


def _size(lines: Iterable[str]) -> int:
    return sum(len(line) + 1 for line in lines)
