"""Writing, streaming and approving in Chromium."""

import base64
import re

import pytest
from playwright.async_api import expect
from tests.web.browser import attach, downloaded, go, listed, png, press, say, sees, serious_faults
from tests.web.scene import WEB

from duoduo.operations.web import VIEWS
from duoduo.testing.script import Say, call

pytestmark = pytest.mark.heavy
HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
HAND_OVER = """(box, [how, name, data]) => {
  const files = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), char => char.charCodeAt(0));
  files.items.add(new File([bytes], name, {type: name.endsWith('png') ? 'image/png' : ''}));
  const options = {bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files};
  box.dispatchEvent(new (how == 'paste' ? ClipboardEvent : DragEvent)(how, options));
}"""


def said(duo):
    return [(event.session_key, event.text) for event in duo.events("channel.message")]


def in_order(page):
    return page.locator(".bubble, .markdown")


async def test_files_come_by_button_paste_and_drop_and_a_draft_survives(duo, model, page):
    odd_name = "résumé #1 & co.csv"
    box = page.get_by_label("Message", exact=True)
    await attach(page, odd_name, b"INPUT")
    await attach(page, "mistake.txt")
    await box.evaluate(HAND_OVER, ["paste", "shot.png", base64.b64encode(png()).decode()])
    await box.evaluate(HAND_OVER, ["drop", "dropped.txt", "aGk="])
    await expect(page.locator(".composer .file")).to_have_count(4)
    await press(page, "Remove mistake.txt")
    await box.fill("half a thought")
    await go(page, "usage")
    await go(page, "chat")
    await page.reload()
    assert "token" not in page.url
    await expect(box).to_have_value("half a thought")
    await expect(page.locator(".composer .file img")).to_be_visible()

    (duo.home.workspace / "out.txt").write_text("RESULT")
    model.will(call("Attach", path="out.txt"), "Here.")
    await box.press("Enter")
    await sees(page, "Here.")
    (message,) = duo.events("channel.message")
    names = [each["name"] for each in message.payload["attachments"]]
    assert names == [odd_name, "shot.png", "dropped.txt"]
    assert "INPUT" in model.requests[0].user
    await expect(page.get_by_alt_text("shot.png")).to_have_js_property("naturalWidth", 64)
    assert (await downloaded(page, odd_name)).suggested_filename == odd_name
    assert (await (await downloaded(page, "out.txt")).path()).read_text() == "RESULT"
    await duo.until(lambda: not duo.mailbox(WEB, "outbox"))
    await page.reload()
    await sees(page, "Here.")
    await expect(box).to_have_value("")
    await expect(page.locator(".composer .file")).to_have_count(0)


async def test_a_reply_is_whole_with_its_code_tables_and_links(duo, model, page):
    code = "def twice(n):\n    return 2 * n\n"
    table = "| a | b |\n|---|--:|\n| x | 12 |"
    model.will(f"```python\n{code}```\n\n{table}\n\nhttps://example.org/a\n\n{'word ' * 8000}END")
    await say(page, "show me")
    await expect(page.locator(".reply:not(.streaming)")).to_contain_text("word END")
    await expect(page.locator(".hljs-keyword")).to_have_text(["def", "return"])
    await expect(page.get_by_role("cell", name="12")).to_have_css("text-align", "right")
    await expect(page.locator(".markdown a")).to_have_attribute("href", "https://example.org/a")
    await press(page, "Copy code")
    assert await page.evaluate("navigator.clipboard.readText()") == code

    meter = page.locator(".meter progress")
    model.will(Say("Short.", usage={"prompt_tokens": 14_000, "completion_tokens": 0}))
    await say(page, "again")
    await expect(meter).to_have_js_property("value", 14_000)
    await press(page, "Compact")
    await sees(page, "Compacted")
    assert await meter.evaluate("meter => meter.value") < 7000


async def test_editing_and_trying_again_replace_the_last_exchange(duo, model, page):
    model.will("Kept.", "First try.", "Second try.", "Third try.")
    await say(page, "earlier")
    await sees(page, "Kept.")
    await attach(page, "notes.txt", b"NOTES")
    await say(page, "a question")
    await sees(page, "First try.")
    await press(page, "Try again")
    await expect(in_order(page)).to_have_text(["earlier", "Kept.", "a question", "Second try."])
    await press(page, "Edit")
    await page.get_by_label("Edit your message").fill("a better one")
    await press(page, "Send again")
    await expect(in_order(page)).to_have_text(["earlier", "Kept.", "a better one", "Third try."])
    assert "NOTES" in model.requests[-1].user
    assert "a question" not in model.requests[-1].text


async def test_streams_keep_to_their_conversation_in_order_and_in_any_tab(duo, model, page):
    await duo.say("elsewhere", "web:other")
    reply = Say(chunks=["The **start** ", "and the end."], stall_after=2)
    model.will(reply, "Second answer.")
    await say(page, "first")
    await expect(page.locator(".streaming strong")).to_have_text("start")
    await listed(page, "elsewhere").click()
    await expect(in_order(page)).to_have_text(["elsewhere", "ok"])
    await listed(page, "first").click()
    await expect(in_order(page)).to_have_text(["first", "The start"])
    await page.reload()
    await expect(in_order(page)).to_have_text(["first", "The start"])
    await say(page, "follow-up")
    await duo.until(lambda: len(said(duo)) == 3)
    await expect(page.locator(".outgoing")).to_have_count(0)
    await expect(in_order(page)).to_have_text(["first", "The start", "follow-up"])

    tabs = [await page.context.new_page() for _ in range(6)]
    for tab in tabs:
        await tab.goto(page.url)
        await expect(in_order(tab)).to_have_text(["first", "The start", "follow-up"])
    await page.close()  # It was the one that followed the daemon.
    reply.resume.set()
    whole = ["first", "The start and the end.", "follow-up", "Second answer."]
    for tab in tabs:
        await expect(in_order(tab)).to_have_text(whole)
    await say(tabs[-1], "from the last tab")
    await expect(in_order(tabs[0])).to_have_text([*whole, "from the last tab", "ok"])


async def test_a_stopped_reply_stays_and_is_marked(duo, model, page):
    model.will(Say(chunks=["So far ", "never"], stall_after=2))
    await say(page, "go")
    await sees(page, "So far")
    await press(page, "Stop")
    await sees(page, "Stopped")
    await expect(page.locator(".entry")).to_have_count(2)
    await expect(in_order(page)).to_have_text(["go", "So far"])
    await sees(page, "cancelled", 0)


async def test_what_is_sent_while_the_daemon_is_away_arrives_where_it_was_typed(
    duo, model, page, address
):
    await duo.say("the other one", "web:other")
    model.will(Say("Cut off", stall_after=2), "Whole answer")
    await say(page, "first")
    await sees(page, "Cut off")
    await expect(listed(page, "first")).to_be_visible()
    await duo.stop()
    await sees(page, "The daemon is away")
    await sees(page, "Working", 0)
    await expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    await listed(page, "the other one").click()
    await attach(page, "kept.txt", b"KEPT")
    await say(page, "second")
    await say(page, "third")
    await sees(page, "Waiting to send", 2)
    await page.close()

    await duo.start()
    await duo.idle(WEB)
    tab = await page.context.new_page()
    await tab.goto(address)
    await duo.until(lambda: len(said(duo)) == 4)
    assert said(duo)[2:] == [("web:other", "second"), ("web:other", "third")]
    assert next(duo.files("web:other").glob("*/kept.txt")).read_text() == "KEPT"
    await listed(tab, "first").click()
    await expect(in_order(tab)).to_have_text(["first", "Whole answer"])

    await duo.stop()
    await say(tab, "fourth")
    await sees(tab, "Waiting to send")
    await duo.start()
    await expect(in_order(tab)).to_have_text(["first", "Whole answer", "fourth", "ok"])


async def test_a_refused_message_can_be_taken_back(duo, page):
    duo.environment.set("ALADUO_SEARCH_API_KEY", "a-dummy-search-key")
    await attach(page, "keys.txt", b"a-dummy-search-key")
    await say(page, "look at this")
    await sees(page, re.compile("Not sent.*holds a key"))
    await press(page, "Take back")
    await expect(page.get_by_label("Message", exact=True)).to_have_value("look at this")
    await expect(page.get_by_label("Remove keys.txt")).to_be_visible()


@pytest.mark.parametrize("pause_ms", [0, 250])
async def test_a_double_click_answers_one_approval(duo, model, page, pause_ms):
    for name in ("upper", "lower"):
        model.will(call("Shell", command=f"echo {name}", network=True))
        await duo.send("go", f"web:{name}")
        await expect(page.locator(".approval").last).to_contain_text(f"echo {name}")
    allow = page.get_by_role("button", name="Allow once").last
    await expect(allow).to_be_enabled()
    if pause_ms:  # Two clicks that are too far apart for the browser to call them a double one.
        await allow.click()
        await page.wait_for_timeout(pause_ms)
        await page.mouse.down()
        await page.mouse.up()
    else:
        await allow.dblclick(delay=80)
    await expect(page.locator(".approval")).to_have_count(1)
    await expect(allow).to_be_enabled()
    assert [event.session_key for event in duo.events("approval.decided")] == ["web:lower"]
    assert await serious_faults(page) == []
    assert await page.evaluate("notified") == ["duoduo needs your approval"] * 2
    await press(page, "Decline")
    await expect(page.locator(".approval")).to_have_count(0)


async def test_text_stays_text(duo, model, page):
    (duo.home.workspace / HOSTILE.replace("/", "")).write_text(HOSTILE)
    markup = f"{HOSTILE}\n\n![x](http://127.0.0.1:9/pixel.png) [y](javascript:window.ran=1)"
    markup += f' List<int>\n\n```"><img/src=x>\n{HOSTILE}\n```\n\n```html\n{HOSTILE}\n```'
    model.will(call("Shell", command="cat *"), markup, call("Shell", command=HOSTILE, network=True))
    await duo.say(f"/remember {HOSTILE}", WEB)
    await duo.say("look", WEB)
    await duo.op("session alias", target=WEB, name=HOSTILE)
    await duo.op("job add", name="x", schedule="daily", message=HOSTILE)
    await duo.send("again", WEB)
    await duo.asked()
    await sees(page, "List<int>")
    await expect(page.locator(".hljs-name").first).to_be_visible()
    for view in reversed(VIEWS):
        await go(page, view)
        await expect(page).to_have_title(re.compile("duoduo$"))
        if view in ("chat", "now", "memory", "spine", "routines"):
            await expect(page.locator("main .scrolls")).to_contain_text("onerror")
        made = page.locator("body :is(img:not([src$='icon.svg']), script, a[href^=javascript])")
        assert await made.count() == 0
    assert await page.evaluate("window.ran") is None
