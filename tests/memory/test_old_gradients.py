"""Old months of gradients are gathered in one file each, and work as before."""

import json

import pytest

FACTS = ("my bike code is 73915", "my cat is Miso")


@pytest.fixture
async def month(duo):
    """The file of a month with two gradients, which 300 newer ones have made old."""
    await duo.say("/remember " + "\n".join(FACTS))
    stored = duo.gradients()[0]
    newer = stored | {"ts": "2999-01-01T00:00:00+00:00", "direction": "helped", "text": "Later"}
    newer["evidence"] = [stored["evidence"][0] | {"quote": "Later"}]
    rows = [json.dumps(newer | {"id": f"g{number:08}"}) for number in range(300)]
    folder = duo.memory_folder() / "gradients"
    (folder / "2999-01.jsonl").write_text("\r\n".join(rows))
    duo.commit()
    await duo.drain()
    return folder / f"{stored['ts'][:7]}.jsonl"


async def quotes(duo, words):
    trace = await duo.op("memory why", text_or_id=[words])
    return [each["evidence"][0]["quote"] for each in trace["gradients"]]


@pytest.mark.parametrize("how", ["git", "command"])
async def test_a_gathered_gradient_is_forgotten_and_brought_back(duo, month, how):
    assert duo.gradients() == []
    assert duo.git("status", "--porcelain") == ""
    await duo.say("/forget bike code")
    assert [json.loads(row)["text"] for row in month.read_text().splitlines()] == [FACTS[1]]
    if how == "git":
        duo.git("revert", "--no-edit", "HEAD")
    else:
        await duo.op("memory revert", commit=duo.git("rev-parse", "HEAD").strip())
    assert await quotes(duo, "bike") == [FACTS[0]]


async def test_a_cut_gathering_is_finished_and_a_damaged_line_is_named(duo, month):
    duo.git("restore", "--source", "HEAD~1", "--overlay", "memory/gradients")
    assert len(duo.gradients()) == 2
    month.write_text(month.read_text().replace("cat is", 'cat" is'))
    await duo.restart()
    await duo.drain()
    assert [each["text"] for each in duo.gradients()] == [FACTS[1]]
    assert await quotes(duo, "bike") == [FACTS[0]]
    assert await quotes(duo, "Miso") == [FACTS[1]]
    assert any(str(month) in problem for problem in await duo.problems())
