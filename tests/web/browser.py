"""The page in Chromium, as a person uses it."""

import io
import os
import sys
from pathlib import Path
from urllib.parse import urlencode

from PIL import Image
from playwright.async_api import expect
from tests.harness import require

AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")
LOOKS = {"light": ("light", 1180, 800), "dark": ("dark", 1180, 800), "phone": ("light", 375, 740)}
OVERFLOWING = """[document.body, ...document.querySelectorAll('.scrolls')]
  .filter(box => box.scrollWidth > box.clientWidth).length"""
expect.set_options(timeout=20_000)


async def say(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")


async def go(page, view, **query):
    await page.evaluate("place => location.hash = place", f"#{view}?{urlencode(query)}")
    await expect(page.locator(f"main[data-view={view}]")).to_be_visible()


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).last.click()


async def sees(page, text, count=1):
    """In the view, and not in the side bar."""
    await expect(page.locator("main").get_by_text(text).filter(visible=True)).to_have_count(count)


def listed(page, title):
    return page.get_by_role("navigation", name="Conversations").get_by_role("link", name=title)


async def attach(page, name, content=b"content", kind="text/plain"):
    await page.locator("[type=file]").set_input_files(
        {"name": name, "mimeType": kind, "buffer": content}
    )
    await expect(page.get_by_label(f"Remove {name}")).to_be_visible()


async def downloaded(page, name):
    async with page.expect_download() as download:
        await page.get_by_role("button", name=name).click()
    return await download.value


def png(size=(64, 48), colour="teal"):
    content = io.BytesIO()
    Image.new("RGB", size, colour).save(content, "PNG")
    return content.getvalue()


def axe_source():
    require(AXE.exists(), "axe-core, which .ci/setup/page.sh installs")
    return AXE.read_text()


async def serious_faults(page):
    """What axe-core finds."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(axe_source())
    found = await page.evaluate("axe.run({resultTypes: ['violations']}).then(r => r.violations)")
    return [
        (each["id"], [node["html"][:200] for node in each["nodes"]])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


async def photograph(page, name):
    folder = os.environ.get("DUODUO_SCREENSHOTS")
    if folder:
        await page.wait_for_timeout(300)
        await page.screenshot(path=f"{folder}/{name}.png")


async def look_over(page, name):
    """In each look, nothing is too wide, and on a desk axe-core finds no serious fault."""
    size = page.viewport_size
    for look, (scheme, width, height) in LOOKS.items():
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": height})
        await photograph(page, f"{name}-{look}")
        assert await page.evaluate(OVERFLOWING) == 0, (name, look)
        if look != "phone":
            assert await serious_faults(page) == [], (name, look)
    await page.set_viewport_size(size)
