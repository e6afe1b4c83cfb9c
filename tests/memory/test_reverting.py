"""`memory revert`, once the lines of a commit have moved or changed."""

import pytest

from duoduo.refusal import Refusal

FACTS = ["Anna is my sister", "my cat is Miso", "I cycle to work", "my locker is blue"]


async def remember(duo, fact):
    await duo.say(f"/remember {fact}")
    return duo.git("rev-parse", "HEAD").strip()


def page(duo, name):
    path = duo.home.kernel / "memory" / name
    rows = path.read_text().splitlines() if path.exists() else []
    return sorted(fact for fact in FACTS if any(fact.lower() in row.lower() for row in rows))


@pytest.fixture
async def commits(duo):
    """On a board of one line, each fact has pushed the one before it to the shelf."""
    await duo.op("session config", words=["set", "board.lines=1"], global_=True)
    return [await remember(duo, fact) for fact in FACTS]


@pytest.mark.parametrize("number", [0, 1, 2])
async def test_a_line_is_taken_back_from_the_shelf_and_no_other_moves(duo, commits, number):
    said = await duo.op("memory revert", commit=commits[number])
    assert f"taken back: {FACTS[number]}".lower() in said["text"].lower()
    await duo.drain()
    assert page(duo, "CLAUDE.md") == [FACTS[3]]
    assert page(duo, "shelf.md") == sorted(set(FACTS[:3]) - {FACTS[number]})
    with pytest.raises(Refusal, match="nothing_to_revert"):
        await duo.op("memory revert", commit=commits[number])


async def test_the_line_that_made_room_returns_with_that_room(duo, commits):
    await duo.op("memory revert", commit=commits[3])
    assert page(duo, "CLAUDE.md") == [FACTS[2]]
    assert page(duo, "shelf.md") == FACTS[:2]


async def test_a_line_that_was_reworded_since_is_left_and_nothing_is_claimed(duo, commits):
    board = duo.home.kernel / "memory" / "CLAUDE.md"
    board.write_text(board.read_text().replace("blue", "green"))
    with pytest.raises(Refusal, match="memory forget"):
        await duo.op("memory revert", commit=commits[3])
    assert "green" in board.read_text()
    assert page(duo, "shelf.md") == sorted(FACTS[:3])


async def test_a_replaced_wording_returns_to_the_page_where_the_line_now_is(duo):
    await duo.op("session config", words=["set", "board.lines=1"], global_=True)
    await remember(duo, "my room is 12")
    replacing = await remember(duo, "my room is 14")
    await remember(duo, FACTS[0])
    await duo.op("memory revert", commit=replacing)
    shelf = (duo.home.kernel / "memory" / "shelf.md").read_text()
    assert "room is 12" in shelf
    assert "room is 14" not in shelf
    assert page(duo, "CLAUDE.md") == [FACTS[0]]
