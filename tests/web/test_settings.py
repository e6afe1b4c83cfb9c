"""Setting things up from the page, in Chromium."""

import pytest
from playwright.async_api import expect
from tests.tether.owner import free_port
from tests.web.browser import go, look_over, press, say, sees

from duoduo.testing.script import call

pytestmark = pytest.mark.heavy


async def unfolded(page, name):
    row = page.locator(".setting", has=page.get_by_text(name, exact=True))
    await row.locator("summary").first.click()
    return row


def answer_the_probe(request):
    return call("Echo", word=request.user) if request.tools == ["Echo"] else "ok"


async def test_with_no_model_the_page_leads_through_choosing_one(duo, model, page):
    served = {name: duo.variables.pop(name) for name in model.variables()}
    await duo.restart()
    await duo.op("settings accept")
    await page.reload()
    await sees(page, "Which model should duoduo think with?")
    model.script = answer_the_probe
    await page.get_by_label("Any other address").check()
    await page.get_by_role("textbox", name="Address").fill(served["ALADUO_BASE_URL"])
    await page.get_by_label("Key").fill("a-wrong-dummy-key")
    await look_over(page, "first-run")
    await press(page, "Continue")
    await press(page, "Use this model")
    await expect(page.get_by_role("alert")).to_contain_text("key")
    await press(page, "Change the address or key")
    await page.get_by_role("textbox", name="Address").fill(served["ALADUO_BASE_URL"])
    await page.get_by_label("Key").fill(model.key)
    await press(page, "Continue")
    await press(page, "Use this model")
    await sees(page, "What can I do")
    assert duo.environment.get("ALADUO_API_KEY") == model.key
    await say(page, "hello")
    await expect(page.locator(".reply")).to_contain_text("ok")
    await sees(page, "Settings have changed", 0)


async def test_connections_channels_folders_and_computer_use(duo, page, project):
    secret = "a-dummy-search-key"
    duo.configure({"before_acting": "act"})
    await go(page, "settings")
    search = await unfolded(page, "Web search")
    await search.get_by_label("Provider").select_option("brave")
    await search.get_by_label("Key").fill(secret)
    await press(search, "Connect")
    await expect(search.locator(".tag")).to_have_text("Connected")
    assert duo.environment.get("ALADUO_SEARCH_API_KEY") == secret

    telegram = await unfolded(page, "Telegram")
    await telegram.get_by_label("TELEGRAM_BOT_TOKEN").fill(f"1:{secret}")
    await press(telegram, "Save")
    await expect(telegram.get_by_placeholder("Saved")).to_have_value("")
    assert duo.environment.get("TELEGRAM_BOT_TOKEN") == f"1:{secret}"
    assert secret not in str(await duo.op("page channels"))
    assert secret not in await page.content()

    tether = await unfolded(page, "Tether")
    await tether.get_by_text("another variable").click()
    await tether.get_by_label("Variable").fill("ALADUO_TETHER_PORT")
    await tether.get_by_label("Value").fill(str(free_port()))
    await press(tether, "Set")
    await expect(tether).to_contain_text("is stored")
    await press(tether, "Start")
    await expect(tether).to_contain_text("as a connector")
    await press(tether, "Enroll")
    await expect(tether.get_by_role("link", name="/enroll#")).to_be_visible()
    await look_over(page, "settings-channel")
    await press(tether, "Stop")
    await expect(tether.locator(".tag")).to_have_text("Stopped")

    await page.get_by_label("Folder", exact=True).fill(str(project))
    await press(page, "Add folder")
    await sees(page, str(project))
    assert await duo.op("folder list") == [str(project)]
    computer = await unfolded(page, "A browser and your apps")
    await press(computer, "Turn on")
    await expect(computer.locator(".tag")).to_have_text("On")
    assert [each["key"] for each in await duo.op("settings changes")] == ["before_acting"]
