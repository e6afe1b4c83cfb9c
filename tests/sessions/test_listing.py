async def test_the_terminal_lists_its_latest_conversations_and_finds_an_older_one(duo):
    await duo.say("plan the trip", "stdio:a")
    await duo.say("add up the bill", "stdio:b")
    await duo.say("plan the party", "script")
    assert [row["key"] for row in await duo.op("session recent", count=1)] == ["stdio:b"]
    (found,) = await duo.op("session recent", count=5, query="PLAN")
    assert found["title"] == "plan the trip"
    assert found["folder"] == str(duo.home.workspace)
