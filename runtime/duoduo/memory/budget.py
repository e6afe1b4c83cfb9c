"""How much a page may hold. The board and each project's page have a budget of their own."""

from collections.abc import Sequence
from typing import Literal

from duoduo.events import OWNER, Line
from duoduo.memory import pages, words
from duoduo.memory.memory_pages import MemoryPages
from duoduo.refusal import Refusal
from duoduo.store import keys
from duoduo.store.settings import Settings

MAX_NOTE_LINES = 200
CLAIM_SHARE = 4  # Others' claims get one part in this many of the owner's board.
Excess = Literal["claims", "lines", "tokens"]


def limits(memory_pages: MemoryPages, audience: str) -> Settings:
    """The settings that hold an audience's `board.lines` and `board.tokens`."""
    store = memory_pages.store
    return store.config.host() if audience == OWNER else store.settings(audience)


class Tally:
    """How full a board is, as lines leave it."""

    def __init__(self, memory_pages: MemoryPages, board: Sequence[Line]) -> None:
        self._audience = board[0].audience if board else OWNER
        settings = limits(memory_pages, self._audience)
        self._most_lines = settings[keys.BOARD_LINES]
        self._most_tokens = settings[keys.BOARD_TOKENS]
        self._lines = len(board)
        self._claims = sum(line.origin != "owner" for line in board)
        self._tokens = _size(board)

    def remove(self, line: Line) -> None:
        self._lines -= 1
        self._claims -= line.origin != "owner"
        self._tokens -= _size([line])

    def excess(self) -> Excess | None:
        """What the board has too many of."""
        if self._audience == OWNER and self._claims > max(1, self._most_lines // CLAIM_SHARE):
            return "claims"
        if self._lines > self._most_lines:
            return "lines"
        return "tokens" if self._tokens > self._most_tokens else None


def excess(memory_pages: MemoryPages, board: Sequence[Line]) -> Excess | None:
    return Tally(memory_pages, board).excess() if board else None


def check_room(memory_pages: MemoryPages, line: Line) -> None:
    before = memory_pages.lines(line.audience, line.page)
    after = [old for old in before if old.id != line.id] + [line]
    if not pages.is_board(line.page):
        if len(after) > MAX_NOTE_LINES:
            raise Refusal("over_budget", f"{line.page} is full. Start a narrower page.")
        return
    too_many = excess(memory_pages, after)
    if too_many and _size(after) > _size(before):
        cause = f"The board has no room for more {too_many}. Use a dossier, or retire a line."
        raise Refusal("over_budget", cause)


def _size(lines: Sequence[Line]) -> int:
    return sum(words.tokens(line.text) + 2 for line in lines)
