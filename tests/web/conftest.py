import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from tests.harness import require, until

from duoduo.store import sign_in

WITH_A_MOUSE = (
    "primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4"
)
RECORD_NOTIFICATIONS = """window.notified = [];
window.Notification = class {
  static permission = 'granted'; constructor(title) { notified.push(title) }
}"""


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of the one browser that all these tests share."""
    program = shutil.which("chromium")
    require(program, "Chromium")
    profile = tmp_path_factory.mktemp("chromium")
    command = [program, "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
    command += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    command += [f"--blink-settings={WITH_A_MOUSE}", "--hide-scrollbars", "--no-startup-window"]
    command += ["--remote-debugging-port=0", f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        announced = profile / "DevToolsActivePort"
        port = until(lambda: announced.exists() and announced.read_text().partition("\n")[0])
        yield f"http://127.0.0.1:{port}"
        process.terminate()


@pytest.fixture
async def address(duo):
    """The address that signs in. It stays the same when the daemon restarts."""
    served = (await duo.op("daemon status"))["page"]["address"]
    duo.variables["ALADUO_PORT"] = str(urlsplit(served).port)
    return f"{served}/?token={sign_in.token(duo.home)}"


@pytest.fixture
async def page(chromium, address):
    """A signed-in tab. A script error, a breach of policy or a foreign request fails the test."""
    from playwright.async_api import async_playwright, expect

    faults = []
    origin = address.partition("/?")[0]

    def note_breach(message):
        if "Content Security" in message.text:
            faults.append(message.text)

    def note_foreign(request):
        if origin not in request.url:
            faults.append(request.url)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        context = await browser.new_context(
            viewport={"width": 1180, "height": 800},
            locale="en-GB",
            timezone_id="UTC",
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        context.on("console", note_breach)
        context.on("request", note_foreign)
        await context.add_init_script(RECORD_NOTIFICATIONS)
        tab = await context.new_page()
        await tab.goto(address)
        try:
            await expect(tab.locator(".welcome")).to_be_visible()
            yield tab
        finally:
            await context.close()
            assert faults == []
