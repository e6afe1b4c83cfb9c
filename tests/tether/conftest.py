import shutil

import pytest
from tests.harness import require
from tests.tether.owner import Tether


@pytest.fixture
async def fresh(duo):
    """Tether's real process, with no passkey yet."""
    running = Tether(duo)
    await running.start()
    async with running.http:
        yield running


@pytest.fixture
async def tether(fresh):
    await fresh.enrol_owner()
    return fresh


@pytest.fixture
async def page():
    """Chromium, with a device that can hold a passkey."""
    from playwright.async_api import async_playwright

    require(shutil.which("chromium"), "Chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 420, "height": 860})
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("WebAuthn.enable")
        abilities = dict.fromkeys(("hasResidentKey", "hasUserVerification", "isUserVerified"), True)
        options = {"protocol": "ctap2", "transport": "internal", **abilities}
        await devtools.send("WebAuthn.addVirtualAuthenticator", {"options": options})
        yield page
        await browser.close()
