"""The list of conversations, and their history, in Chromium."""

import json
import re

import pytest
from playwright.async_api import expect
from tests.web.browser import go, listed, press, say, sees, serious_faults
from tests.web.scene import WEB

pytestmark = pytest.mark.heavy


def titles(page):
    return page.locator(".conversations .title")


async def test_new_rename_archive_and_search(duo, model, page):
    model.will("Plant them in March.")
    await say(page, "When do leeks go in?")
    await sees(page, "Plant them")
    await press(page, "New")
    await sees(page, "What can I do")
    await say(page, "Trains on Friday")
    await expect(titles(page)).to_have_text(["Trains on Friday", "When do leeks go in?"])
    await expect(listed(page, "leeks")).to_contain_text("Plant them in March.")
    await duo.say("from the terminal")
    await expect(listed(page, "from the terminal")).to_contain_text("1 unread")
    await listed(page, "from the terminal").click()
    await duo.until(lambda: not duo.mailbox("stdio:main", "outbox"))

    await listed(page, "leeks").click()
    await expect(page.get_by_label("Message", exact=True)).to_be_focused()
    await press(page, "Rename")
    await page.get_by_role("textbox", name="Name").fill("Garden")
    assert await serious_faults(page) == []
    await page.keyboard.press("Enter")
    await expect(page).to_have_title("Garden · duoduo")
    await press(page, "Archive")
    await expect(titles(page)).to_have_text(["from the terminal", "Trains on Friday"])
    await press(page, "Show archived")
    await listed(page, "Garden").click()
    await sees(page, "Plant them")
    await press(page, "Restore")
    await press(page, "Back to conversations")
    await expect(titles(page)).to_have_count(3)

    await page.get_by_label("Search conversations").fill("gard")
    await expect(titles(page)).to_have_text(["Garden"])
    await page.get_by_label("Search conversations").fill("march")
    await page.locator(".conversations mark").click()
    await expect(page.locator(".target")).to_contain_text("Plant them in March.")


async def test_arrows_move_through_the_list_and_the_focus_stays_there(duo, page):
    for name in ("three", "two", "one"):
        await duo.say(f"number {name}", f"web:{name}")
    await expect(titles(page)).to_have_count(3)
    await listed(page, "number one").focus()
    for key, name in (("ArrowDown", "two"), ("ArrowDown", "three"), ("ArrowUp", "two")):
        await page.keyboard.press(key)
        await expect(page.locator(".bubble")).to_have_text(f"number {name}")
        await expect(listed(page, f"number {name}")).to_be_focused()


async def test_a_conversation_has_its_own_folder_and_model(duo, model, page, project):
    await page.get_by_label("Project folder").click()
    await page.get_by_label("Another folder").fill(str(project / "missing"))
    await press(page, "Use this folder")
    await sees(page, "is not a folder")
    await page.get_by_label("Another folder").fill(str(project))
    await press(page, "Use this folder")
    await expect(page.get_by_label("Project folder: project")).to_be_visible()
    await page.get_by_label("Model: scripted").click()
    await expect(page.locator(".option")).to_have_text(["scripted"])
    await page.get_by_label("Find a model").fill("larger")
    await press(page, "Use “larger”")
    await expect(page.get_by_label("Model: larger")).to_be_visible()
    await say(page, "hello")
    await expect(page.locator(".reply")).to_contain_text("ok")
    assert model.requests[-1].body["model"] == "larger"
    assert (await duo.session(WEB))["workspace"] == str(project)


async def test_all_history_is_reached_by_scrolling_and_from_a_search(duo, page, tmp_path):
    duo.clock.jump(-3 * 86_400)
    await duo.say(f"{'Some filler. ' * 80}The heron stood still.", WEB)
    await duo.say("/clear", WEB)
    duo.clock.jump(3 * 86_400)
    for number in range(200):
        await duo.send(f"note {number}", WEB, passive=True)
    await page.reload()
    await expect(page.locator(".bubble").last).to_be_in_viewport()
    assert await page.locator(".bubble").count() < 100
    box = page.get_by_role("region", name="Messages")
    earlier = page.get_by_role("button", name="Earlier messages")
    while await earlier.count():
        first = await page.locator(".entry").first.get_attribute("id")
        await box.evaluate("box => box.scrollTop = 0")
        await expect(page.locator(".entry").first).not_to_have_id(first)
        await expect(page.locator(f"#{first}")).to_be_in_viewport()
    await expect(page.locator(".bubble")).to_have_count(201)
    await sees(page, "Started afresh")
    await expect(page.locator(".day")).to_have_count(2)

    await go(page, "memory", q="herons")
    await page.get_by_role("link", name=re.compile("The heron stood")).click()
    await expect(page.locator(".target")).to_be_in_viewport()
    await expect(page.locator(".target")).to_contain_text("heron")
    later = page.get_by_role("button", name="Later messages")
    await expect(later).to_have_count(1)
    await box.evaluate("box => box.scrollTop = box.scrollHeight")
    await expect(page.locator(".bubble")).to_have_count(201)

    row = {"conversation": "old", "ts": "2020-05-01T10:00Z", "speaker": "Ann", "text": "an otter"}
    (tmp_path / "old.jsonl").write_text(json.dumps(row))
    await duo.op("import transcript", file=str(tmp_path / "old.jsonl"))
    await go(page, "memory", q="otter")
    await page.locator("main mark").click()
    await expect(page.locator(".target")).to_contain_text("an otter")
    await sees(page, "read-only")
