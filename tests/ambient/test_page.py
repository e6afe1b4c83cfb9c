"""The room page in Chromium, with its fake microphone."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from tests.ambient.rooms import opened, start
from tests.ambient.written_sound import WrittenSound
from tests.harness import require

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]
FAKE_MICROPHONE = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
# It keeps each track, and can send the page's connections to a path that does not exist.
WATCHER = """
window.tracks = [];
const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => {
  const stream = await ask(wanted);
  tracks.push(...stream.getTracks());
  return stream;
};
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(window.broken ? url.replace("?", "/gone?") : url);
    window.lastSocket = this;
  }
};
"""


@pytest.fixture
def service():
    with WrittenSound() as service:
        yield service


@pytest.fixture
def room(cli, service):
    room = start(cli, **service.variables())
    cli("session", "config", "--global", "set", "ambient.ask_model=false")
    return room


@pytest.fixture
def page(room):
    chromium = shutil.which("chromium")
    require(chromium, "chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FAKE_MICROPHONE)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(WATCHER)
        page.goto(room["url"])
        listen(page)
        yield page
        assert errors == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def listen(page):
    button(page, "Use this microphone").click()
    expect(page.get_by_role("status")).to_have_text("Listening")


def open_devices(page):
    return page.evaluate("tracks.filter((track) => track.readyState === 'live').length")


def test_a_page_lets_go_of_its_device_once_it_is_taken_or_the_address_is_withdrawn(cli, room, page):
    status = page.get_by_role("status")
    page.evaluate("window.broken = true; lastSocket.close()")
    expect(status).to_have_text("Reconnecting…")
    with opened(room["url"]) as tablet:
        tablet.send("take", rate=16_000, force=True, device="tablet")
        tablet.next("state", holder="you")
        page.evaluate("window.broken = false")
        expect(button(page, "Take the microphone")).to_be_visible()
        assert open_devices(page) == 0
    expect(status).to_have_text("Not listening")

    listen(page)
    (cli.home.var / "channels/ambient/secret").unlink()
    expect(status).to_contain_text("withdrawn")
    assert open_devices(page) == 0


def test_on_a_phone_the_controls_stay_put_and_the_text_has_the_width(service, page):
    stop = button(page, "Stop listening").bounding_box()
    page.evaluate("document.querySelector('h1').append('x'.repeat(40))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.evaluate("document.querySelector('h1').lastChild.remove()")

    service.hear("V1", "Do it or why is the sea salty?")
    button(page, "V1").click()
    page.get_by_label("Who is V1?").fill("Ada")
    button(page, "Save").click()
    expect(button(page, "Ada")).to_be_visible()
    button(page, "That was for you").click()
    expect(button(page, "Stop speaking")).to_be_visible()
    assert button(page, "Stop listening").bounding_box() == stop
    assert page.locator(".line span").first.bounding_box()["width"] > 300

    page.get_by_label("Message").fill("/help")
    button(page, "Send").click()
    expect(page.locator(".assistant code").first).to_be_visible()
    assert "`" not in page.get_by_role("log").inner_text()
    button(page, "Teach name").click()
    expect(page.get_by_text("3 to go")).to_be_visible()


def test_with_a_long_name_the_page_opens_at_its_newest_line(service, room, page):
    name = "Great-Grandmother Wilhelmina"
    Path(room["folder"], "notes.md").write_text(f"V1 is {name}.")
    for number in range(12):
        service.hear("V1", f"The train leaves at {number}.")
        expect(page.locator(".line")).to_have_count(number + 1)
    page.set_viewport_size({"width": 1280, "height": 600})
    page.reload()
    last = page.locator(".line").last
    expect(last.get_by_role("button")).to_have_text(name)
    expect(last).to_be_in_viewport(ratio=0.99)
    beside = last.locator("span").bounding_box()["y"] - last.locator("b").bounding_box()["y"]
    assert abs(beside) < 5
