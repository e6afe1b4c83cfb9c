"""A long page is committed without compression, and Git must not be able to tell."""


async def test_a_long_shelf_is_an_ordinary_part_of_the_history(duo):
    shelf = duo.memory_folder() / "shelf.md"
    rows = [f"- Crate {number} holds {'apples and ' * 20}pears.\n" for number in range(150)]
    shelf.write_text("".join(rows) + "- The gate code is WALRUS-4471.\n")
    await duo.drain()
    assert shelf.stat().st_size > 32_000
    assert duo.git("show", "HEAD:memory/shelf.md") == shelf.read_text()
    assert duo.git("status", "--porcelain") == ""
    assert duo.git("fsck", "--strict", "--no-dangling") == ""

    await duo.op("spine redact", text="WALRUS-4471", yes=True)
    assert b"WALRUS-4471" not in duo.stored_bytes()
    assert duo.git("fsck", "--strict", "--no-dangling") == ""
