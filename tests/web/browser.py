"""The page in Chromium, as a person uses it."""

import io
import sys
from pathlib import Path
from urllib.parse import urlencode

from PIL import Image
from playwright.async_api import expect
from tests.harness import require

AXE = Path(sys.prefix, "axe/node_modules/axe-core/axe.min.js")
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
