"""The views other than the chat, in Chromium."""

import re
import threading

import pytest
from playwright.async_api import expect
from tests.computer.sites import Site
from tests.harness import MAIN
from tests.partitions import playing
from tests.web.browser import downloaded, go, look_over, press, say, sees, serious_faults
from tests.web.scene import WEB, lived_in, priced

from duoduo.testing.script import Say, call

pytestmark = pytest.mark.heavy


async def agree(page, label):
    await press(page.get_by_role("dialog", name="Are you sure?"), label)


async def test_memory(duo, page):
    await lived_in(duo)
    await go(page, "memory")
    await press(page, "In recipes, give weights in grams.")
    await expect(page.get_by_role("link", name="Open the conversation")).to_be_visible()
    assert await serious_faults(page) == []
    await page.get_by_role("link", name="Open the conversation").click()
    await expect(page.locator(".target")).to_contain_text("No, use grams, not cups.")
    await page.go_back()
    await press(page, "In recipes, give weights in grams.")
    await press(page, "Confirm")
    await sees(page, "inferred", 0)
    await press(page, "my locker code is 4417.")
    await press(page, "Forget")
    await agree(page, "Forget")
    await expect(page.locator(".board .line")).to_have_count(4)
    await expect(page.locator(".diff").first).to_contain_text("4417")
    await page.get_by_role("button", name="Revert").first.click()
    await agree(page, "Revert")
    await expect(page.locator(".board .line")).to_have_count(5)
    await page.get_by_role("link", name="entities/allotment").click()
    await expect(page.locator("main .line")).to_have_text("The allotment is plot 14, by the gate.")

    with (duo.memory_folder() / "CLAUDE.md").open("a") as board:
        board.write("- Water [the quince tree](entities/allotment.md) in August\n")
    await page.get_by_label("Search memory").fill("quinces")
    await page.keyboard.press("Enter")
    await expect(page.locator("main .line")).to_have_text("Water the quince tree in August")

    for number in range(14):
        await duo.say(f"/remember thing{number} is in place{number}")
    await go(page, "memory")
    await expect(page.locator(".timeline > li")).to_have_count(15)
    await press(page, "Show earlier changes")
    await expect(page.locator(".timeline > li").last).to_contain_text("aisle seat")
    await go(page, "usage")
    await sees(page, "background cap $1.00")
    assert await page.locator("main .scrolls").evaluate("box => box.scrollTop") == 0


async def test_usage_has_totals_and_says_what_is_unknown_and_what_has_stopped(duo, model, page):
    for number in range(12):
        await duo.say("hi", f"web:{number}")
    await go(page, "usage")
    await expect(page.locator(".totals .figure").first).to_have_text("unknown")
    await expect(page.locator(".totals .figure").last).to_have_text("12")
    await expect(page.locator(".caps .figure").last).to_have_text("unknown")
    await press(page, "Show more (2 left)")
    await sees(page, re.compile(r"^hi$"), 12)  # Each by its title.

    duo.configure({"caps.total.usd": 0.005})
    model.will(priced("Dear."))
    await duo.say("hi")
    await expect(page.locator(".totals .figure").first).to_have_text("$0.01+")
    await sees(page, re.compile("All model use has stopped until Tue,? 5 Jan"))
    await expect(page.locator(".caps .bad")).to_contain_text("reached")
    assert await serious_faults(page) == []
    assert (await duo.say("hi")).payload["code"] == "cap_reached"
    await go(page, "now")
    await expect(page.locator("li", has_text="Spending")).to_contain_text("Failed")
    duo.configure({"caps.total.usd": 5})
    await page.reload()
    await sees(page, "Its last turn went through")
    await expect(page.locator(".is-failed")).to_have_count(0)


async def test_a_tick_says_why_nothing_ran_and_failed_signals_can_be_retried(duo, model, page):
    model.script = playing()
    await go(page, "subconscious")
    await press(page, "Tick now")
    await sees(page, "nothing is stale")
    await duo.say("I like tea")
    await duo.drain()
    await duo.say("I like scones")
    runs = len(duo.events("partition.run"))
    await press(page, "Tick now")
    await sees(page, re.compile("Nothing ran: gradient-distiller rests until"))
    await press(page, "Run anyway")
    await sees(page, "gradient-distiller ran: success")
    assert len(duo.events("partition.run")) == runs + 1

    failed = duo.home.kernel / "subconscious/gradient-distiller/inbox/note.failed"
    failed.write_text("Look at this.")
    await page.reload()
    await sees(page, re.compile("^note.failed$"))
    await press(page, "Retry")
    await sees(page, "gradient-distiller ran")
    await sees(page, "note.failed", 0)
    assert "Look at this." in model.requests[-1].text


async def test_the_spine_is_filtered_and_goes_on(duo, page):
    oldest = await duo.send("a heron stood by the pond", "web:garden-notes", passive=True)
    for number in range(70):
        await duo.send(f"note {number}", MAIN, passive=True)
    await go(page, "spine")
    rows = page.locator(".events summary")
    await expect(rows).to_have_count(60)
    await press(page, "Show older events")
    await expect(rows).to_have_count(71)
    for field, typed in (("Words", oldest), ("Words", "POND heron"), ("Session key", "garden")):
        await go(page, "usage")
        await go(page, "spine")
        await page.get_by_label(field).fill(typed)
        await page.keyboard.press("Enter")
        await expect(rows).to_have_text([re.compile("a heron")])
    await duo.send("a live one", "web:garden-notes", passive=True)
    await expect(rows).to_have_text([re.compile("a live one"), re.compile("a heron")])


async def test_routines(duo, model, page):
    proposal = {"name": "tea", "schedule": "4pm", "timezone": "Asia/Tokyo", "mission": "Say tea."}
    model.will(call("Job", action="add", **proposal))
    await say(page, "go")
    await press(page, "Confirm")
    await go(page, "routines")
    await sees(page, re.compile(r"next .* 16:00 \(Asia/Tokyo\)"))
    switch = page.get_by_role("switch")
    await switch.click()
    await sees(page, "paused")
    await switch.press("Space")
    await expect(switch).to_be_checked()
    model.will("It is **tea** time.")
    await press(page, "Run now")
    await expect(page.locator(".last-run")).to_contain_text("It is tea time.")
    await expect(page.locator(".toast")).not_to_contain_text("**")
    await page.get_by_role("link", name="See the result").click()
    await expect(page.locator(".target strong")).to_have_text("tea")
    assert await page.evaluate("notified") == ["duoduo needs your approval", "duoduo: tea"]

    duo.clock.jump(40 * 86_400)
    await go(page, "routines")
    await expect(page.locator(".tag")).to_have_text("Expired")
    await expect(switch).not_to_be_checked()
    await switch.click()
    await expect(switch).to_be_checked()
    await press(page, "Delete")
    await agree(page, "Delete")
    await sees(page, "No routines yet")


async def test_now_shows_missions_every_file_and_changed_settings(duo, model, page):
    slow = Say("slow", hold=threading.Event())
    model.script = lambda request: slow if "Dig" in request.user else "ok"
    model.will(call("Job", action="background", mission="Dig deep."))
    await duo.say("go", WEB)
    many = duo.home.workspace / "many"
    many.mkdir()
    for number in range(350):
        (many / f"{number:03}.txt").touch()
    with (duo.home.workspace / "large #1 & é.bin").open("wb") as large:
        large.truncate(60_000_000)
    duo.configure({"before_acting": "act"})
    await go(page, "now")
    await expect(page.locator(".card:has(.seconds) p").first).to_have_text("Dig deep.")
    await press(page, "Cancel")
    await sees(page, "Resting")

    download = await downloaded(page, "large #1")
    assert download.suggested_filename == "large #1 & é.bin"
    assert (await download.path()).stat().st_size == 60_000_000
    await page.get_by_role("link", name="many").click()
    await press(page, "Show more (250 left)")
    await sees(page, re.compile(r"^\d+\.txt$"), 350)

    await page.get_by_text("Settings have changed").click()
    await sees(page, "+ before_acting: act")
    await press(page, "Revert")
    await sees(page, "Settings have changed", 0)
    assert await duo.setting("before_acting") == "ask"


async def test_computer_use_is_pictured_in_its_approval_and_in_now(duo, model, page):
    duo.configure({"computer.enabled": True})
    await duo.op("settings accept")
    with Site() as site:
        site.pages["/"] = "<h1>Your basket</h1><p>One packet of leek seeds</p><button>Buy</button>"
        model.will(
            call("Browser", action="open", url=site.url), call("Browser", action="click", ref="e1")
        )
        await say(page, f"Buy the seeds at {site.url}")
        await press(page, "Allow once")
        await expect(page.locator(".approval")).to_contain_text('Click button "Buy"')
        await expect(page.locator(".approval img")).not_to_have_js_property("naturalWidth", 0)
        await look_over(page, "approval")
        await go(page, "now")
        step = page.locator(".latest-step")
        await expect(step.locator("img")).not_to_have_js_property("naturalWidth", 0)
        await look_over(page, "now-working")
        await press(step, "Stop")
        await sees(page, "Resting")
        await press(step, "Turn off")
        await expect(step).to_have_count(0)
    assert [event.payload["code"] for event in duo.events("agent.error")] == ["cancelled"]
