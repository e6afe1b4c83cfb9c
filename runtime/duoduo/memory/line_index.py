"""Finding live lines by their page or their words, without going through them all."""

from collections import defaultdict
from collections.abc import Iterable

from duoduo.events import Line
from duoduo.memory import statements, words


class LineIndex:
    def __init__(self, lines: Iterable[Line]) -> None:
        self._by_page: dict[tuple[str, str], dict[str, Line]] = defaultdict(dict)
        self._by_wording: dict[tuple[str, str], dict[str, Line]] = defaultdict(dict)
        self._by_term: dict[str, set[str]] = defaultdict(set)
        self.ending: dict[str, Line] = {}  # Those that hold only until some time.
        for line in lines:
            self.add(line)

    def on_page(self, audience: str, page: str) -> list[Line]:
        return list(self._by_page.get((audience, page), {}).values())

    def places(self) -> list[tuple[str, str]]:
        """Each audience and page that has a line."""
        return [place for place, lines in self._by_page.items() if lines]

    def worded_like(self, line: Line) -> list[Line]:
        """Those of its audience that say the same, or would but for their numbers."""
        return list(self._by_wording.get(_wording(line), {}).values())

    def ids_with(self, terms: Iterable[str]) -> set[str]:
        return set().union(*(self._by_term.get(term, ()) for term in terms))

    def replace(self, old: Line | None, new: Line | None) -> None:
        """A line that stays on its page keeps its place there."""
        if old:
            if new is None or new.page != old.page:
                del self._by_page[old.audience, old.page][old.id]
            del self._by_wording[_wording(old)][old.id]
            self.ending.pop(old.id, None)
            for term in words.term_set(old.text):
                self._by_term[term].discard(old.id)
        if new:
            self.add(new)

    def add(self, line: Line) -> None:
        self._by_page[line.audience, line.page][line.id] = line
        self._by_wording[_wording(line)][line.id] = line
        if line.until:
            self.ending[line.id] = line
        for term in words.term_set(line.text):
            self._by_term[term].add(line.id)


def _wording(line: Line) -> tuple[str, str]:
    return line.audience, statements.without_numbers(line.text)
