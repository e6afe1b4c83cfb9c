async def test_it_is_off_until_it_is_turned_on(duo):
    assert (await duo.op("computer status"))["on"] is False
    assert (await duo.op("computer on"))["on"] is True
    await duo.restart()
    status = await duo.op("computer status")
    assert status["on"] is True
    assert status["latest"] is None
    assert (await duo.op("computer off"))["on"] is False


async def test_each_missing_thing_is_named(duo):
    duo.configure({"computer.browser": "/no/such/browser"})
    no_browser, no_display = (await duo.op("computer on"))["missing"]
    assert "No Chromium, Chrome or Edge" in no_browser
    assert "no display" in no_display
