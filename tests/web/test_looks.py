"""Every view, empty and full, in light, in dark and on a phone.

DUODUO_SCREENSHOTS names a folder for a picture of each.
"""

import pytest
from playwright.async_api import expect
from tests.web.browser import attach, go, look_over, photograph, png, serious_faults
from tests.web.scene import WEB, lived_in, more_conversations

from duoduo.operations.web import VIEWS

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]
SETTLED = {
    "chat": ".chip >> nth=-1",
    "now": "text=Workspace >> nth=-1",
    "memory": ".timeline",
    "subconscious": "text=Recent runs",
    "spine": ".events :is(summary, :text('No event'))",
    "routines": ".routine, .empty",
    "usage": ".tiles",
    "settings": "text=A browser and your apps",
}


async def look_over_each_view(page, state):
    for view in VIEWS:
        await go(page, view)
        await expect(page.locator("main").locator(SETTLED[view]).first).to_be_visible()
        await look_over(page, f"{view}-{state}")


async def test_an_empty_home(page):
    await look_over_each_view(page, "empty")


async def test_a_home_in_use(duo, page):
    await lived_in(duo)
    await more_conversations(duo)
    await page.clock.set_fixed_time(duo.clock.now())
    await page.reload()
    await look_over_each_view(page, "full")
    await go(page, "chat", session="web:scan")
    await attach(page, "plot.png", png(), "image/png")
    await attach(page, "seed list.csv")
    await expect(page.locator(".hljs-keyword").first).to_be_visible()
    await look_over(page, "code")
    await go(page, "chat", session=WEB)
    await page.set_viewport_size({"width": 375, "height": 740})
    await page.get_by_role("button", name="Menu").click()
    await expect(page.get_by_role("navigation", name="Views")).to_be_visible()
    assert await serious_faults(page) == []
    await photograph(page, "menu-phone")
