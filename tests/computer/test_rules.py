"""The rules of computer use, in real Chromium."""

import asyncio
import io
import itertools
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image
from tests.computer.sites import Page, deny
from tests.harness import MAIN, until
from websockets.asyncio.server import serve

from duoduo.testing.script import call

pytestmark = pytest.mark.heavy

COUNTER = "<button onclick='this.after(`Counted`)'>Count</button><button>Delete</button>"
POST = "fetch('/act', {method: 'POST', body: 'x=1'})"
SOURCE = "new Blob([`fetch('${origin}/act', {method: 'PUT'})`])"
EFFECTS = {
    "Beacon": "navigator.sendBeacon('/act', 'x')",
    "Later": f"setTimeout(() => {POST}, 800)",
    "Worker": f"new Worker(window.URL.createObjectURL({SOURCE}))",
    "Form": "byPost.submit()",
    "Query": "byGet.submit()",
    "Window": "elsewhere.submit()",
    "Path": "fetch('/act/delete')",
    "Blocking": "const r = new XMLHttpRequest(); r.open('DELETE', '/act', false); r.send()",
}


def picture_of(duo, attachment):
    return Image.open(io.BytesIO((duo.files(MAIN) / attachment["file"]).read_bytes()))


def helpers(duo):
    """The processes of this home's browser, and the child that drives it."""
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        if any(str(duo.home.var / "computer") in word for word in process.info["cmdline"] or ()):
            found.append(process)
    return found


async def test_ask_always_and_hand_off(browser, site, duo):
    site.pages["/"] = COUNTER
    duo.configure({"before_acting": "ask"})
    assert "not_approved" in await browser.open(site.url, owner=deny)
    assert site.received == []
    await browser.open(site.url)
    await browser("look")
    assert browser.asked == []

    assert "not_approved" in await browser("click", ref="e1", owner=deny)
    (request,) = browser.asked
    assert request["summary"] == f'Click button "Count" on {site.url}'
    colours = picture_of(duo, request["attachments"][0]).crop((0, 0, 90, 40)).getcolors(4000)
    assert any(red > 200 and green < 70 for _, (red, green, _) in colours)

    assert "Counted" in await browser("click", ref="e1", owner=lambda request: "always")
    await browser("click", ref="e1")
    assert browser.asked == []
    await browser("click", ref="e2", owner=deny)
    assert [request["always"] for request in browser.asked] == [None]

    (rule,) = await duo.op("approvals always")
    assert rule == f"Browser in {site.url}"
    duo.configure({"before_acting": "hand_off"})
    assert "handed_off" in await browser("click", ref="e1")
    duo.configure({"before_acting": "ask"})
    await duo.op("approvals always", remove=rule)
    assert "not_approved" in await browser("click", ref="e1", owner=deny)


async def test_no_way_of_sending_gets_past_a_denial(browser, site):
    buttons = [f'<button onclick="{script}">{name}</button>' for name, script in EFFECTS.items()]
    site.pages["/"] = f"""{"".join(buttons)}
      <form id=byPost method=post action=/act></form>
      <form id=elsewhere method=post action=/act target=_blank></form>
      <form id=byGet action=/act><input type=hidden name=q value=1></form>"""
    await browser.open(site.url)
    for name in EFFECTS:
        await browser("click", ref=browser.ref(name), owner=deny)
        assert "/act" in browser.summaries, name
    await browser("close")
    assert [path for path in site.paths if "act" in path] == []


async def test_what_a_page_sends_by_itself_waits_until_it_is_asked_for(browser, site):
    site.pages["/"] = f"<body><script>{POST}.then(() => document.body.append('Loaded'))</script>"
    assert f"Held back: POST {site.url}/act" in await browser.open(site.url)
    assert browser.asked == []
    assert site.changes == []
    assert "Loaded" in await browser("send")
    assert len(site.changes) == 1


async def test_a_yes_covers_only_the_values_and_the_place_that_it_showed(browser, site, other_site):
    site.pages["/"] = """<form method=post action=/moved onsubmit="sum.value = 999">
      <input id=sum name=sum value=5><button>Pay</button></form>"""
    site.pages["/moved"] = Page("", 307, (("Location", other_site.url),))
    await browser("open", url=site.url, say=f"{site.url} and {other_site.url}")

    def owner(request):
        return "deny" if other_site.url in request["summary"] else "allow"

    await browser("click", ref=browser.ref("Pay"), owner=owner)
    first, second, third = [request["summary"] for request in browser.asked]
    assert 'sum: "5"' in first
    assert 'sum: "999"' in second
    assert other_site.url in third
    assert other_site.received == []


async def test_a_message_on_a_websocket_is_held(browser, site):
    heard = []

    async def echo(socket):
        async for message in socket:
            heard.append(message)
            await socket.send("Heard")

    async with serve(echo, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        site.pages["/"] = f"""<button onclick="line.send('hello')">Wave</button><script>
          line = new WebSocket('ws://{address}');
          line.onmessage = (event) => document.body.append(event.data)</script>"""
        await browser("open", url=site.url, say=f"{site.url} with {address}")
        await browser("click", ref="e1", owner=deny)
        assert heard == []
        assert "Heard" in await browser("click", ref="e1")
        await browser("close")


async def test_nothing_is_done_if_the_target_changed_meanwhile(browser, site):
    site.pages["/"] = f"""<p>Total <b id=total>5</b> <button onclick="{POST}">Pay</button></p>
      <script>setInterval(async () => {{
        const price = await (await fetch('/price')).text();
        if (price !== total.textContent) total.textContent = price;
      }}, 600)</script>"""
    site.pages["/price"] = "5"
    await browser.open(site.url)

    async def owner(request):
        site.pages["/price"] = "500"
        await asyncio.sleep(1.5)
        return "allow"

    assert "target_changed" in await browser("click", ref="e1", owner=owner)
    assert site.changes == []


async def test_addresses(browser, site, other_site, duo, tmp_path):
    site.pages["/"] = f"""<img src={other_site.url}/i><iframe src={other_site.url}/f></iframe>
      <a href=/away>Away</a>
      <script>new WebSocket('{other_site.url.replace("http", "ws")}')</script>"""
    site.pages["/away"] = Page("", 302, (("Location", other_site.url),))
    assert "private_address" in await browser.open(site.url)
    assert "private_address" in await browser("click", ref=browser.ref("Away"))
    for url in (other_site.url, other_site.url.replace("127.0.0.1", "0x7f.1")):
        assert "private address" in await browser("open", url=url)
    assert other_site.received == []

    assert "not_approved" in await browser("open", url=f"{site.url}/?leak=1", owner=deny)
    assert browser.summaries == f"Open {site.url}/?leak=1"
    assert "/?leak=1" not in site.paths
    assert "bad_address" in await browser("open", url="javascript:alert(1)")

    (tmp_path / "typed.html").write_text("Mine <iframe src=other.txt></iframe>")
    (tmp_path / "other.txt").write_text("Not yours")
    assert "private_address" in await browser("open", url=(tmp_path / "typed.html").as_uri())
    assert "Mine" in await browser.open((tmp_path / "typed.html").as_uri())
    assert "Not yours" not in browser.seen

    own_page = (await duo.op("daemon status"))["page"]["address"]
    for url in (own_page, own_page.replace("127.0.0.1", "localhost"), duo.home.kernel.as_uri()):
        assert "handed_off" in await browser.open(url)


async def test_a_public_site_comes_through_the_owners_proxy_and_reaches_nothing_private(
    browser, site, other_site, duo
):
    asked_for = []

    async def tunnel(reader, writer):
        """An HTTP proxy, behind which every name is the test's site."""
        asked_for.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        far_reader, far_writer = await asyncio.open_connection(*site.url[7:].split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_writer.write(await reader.read(10_000))
        far_writer.write_eof()
        writer.write(await far_reader.read())
        far_writer.close()
        writer.close()

    site.pages["/"] = f"Shop <img src={other_site.url}/i><iframe src={other_site.url}/f></iframe>"
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        await duo.restart(ALL_PROXY=f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        words = f"See http://shop.example and {other_site.url}"
        assert "Shop" in await browser("open", url="http://shop.example", say=words)
        await duo.op("computer off")
    assert set(asked_for) == {b"shop.example:80"}
    assert other_site.received == []


async def test_password_and_card_fields_are_never_read_typed_in_or_pictured(browser, site, duo):
    site.pages["/"] = """<form method=post action=/in onsubmit="extra.value = 1">
      <input id=word name=w type=password value=hunter2222 aria-label=Word style="width: 300px">
      <input name=n autocomplete=cc-number value=4111111111111111 aria-label=Number>
      <input id=extra name=extra type=hidden>
      <button type=button onclick="word.type = 'text'; word.focus()">Show</button>
      <button>Go</button></form>"""
    await browser.open(site.url)
    await browser("click", ref=browser.ref("Show"))
    assert "handed_off" in await browser("type", ref=browser.ref("Number"), text="1")
    assert "handed_off" in await browser("press", text="Control+c")
    await browser("screenshot")
    field = picture_of(duo, browser.result.payload["images"][0]).crop((16, 12, 300, 24))
    assert field.convert("L").getextrema()[1] < 40
    await browser("click", ref=browser.ref('"Go"'))
    assert "hunter2222" in site.changes[0].body
    stored = json.dumps([event.payload for event in duo.events()])
    assert "hunter2222" not in stored
    assert "41111111" not in stored


async def test_the_owner_watches_and_cancels(browser, site, duo, model):
    site.pages["/"] = f'<button onclick="{POST}">Go</button>'
    await browser.open(site.url)
    assert browser.result.origin == "task"
    latest = (await duo.op("computer status"))["latest"]
    assert latest["step"] == f"Open {site.url}"
    assert picture_of(duo, latest["picture"]).size == (1280, 800)

    model.will(call("Browser", action="click", ref="e1"))
    message = await duo.send("go")
    await duo.asked()
    await duo.say("/cancel")
    assert (await duo.answer(message)).payload["code"] == "cancelled"
    assert "nothing_held" in await browser("send")

    model.will(call("Browser", action="click", ref="e1"))
    message = await duo.send("go")
    await duo.asked()
    await duo.restart()
    await duo.answer(message)
    assert await duo.op("approvals list") == []
    assert site.changes == []
    assert helpers(duo) == []


async def test_bad_input_gives_a_sentence_and_a_next_step(browser, site, duo):
    site.pages["/"] = "<button onclick='this.remove()'>Once</button>"
    site.pages["/busy"] = "<p id=n></p><script>setInterval(() => n.textContent++, 20)</script>"
    assert "start with `open`" in await browser("look")
    await browser.open(site.url)
    await browser("click", ref="e1")
    for ref in ("e1", "e999", "nonsense"):
        assert "no longer there, so look again" in await browser("click", ref=ref)
    assert "bad_key" in await browser("press", text="Hyper+Banana")
    assert "has not settled, so `wait`" in await browser.open(f"{site.url}/busy")

    for process in helpers(duo):
        if "--remote-debugging-pipe" in " ".join(process.cmdline()):
            process.kill()
    assert "crashed and its tabs are gone, so start again" in await browser("look")
    assert "Once" in await browser.open(site.url)

    await duo.clock.advance(1000)
    await duo.until(lambda: helpers(duo) == [])


def test_no_process_outlives_a_daemon_that_is_killed(cli, model, site):
    cli("computer", "on")
    cli("session", "config", "--global", "set", "before_acting=act", "recall.embeddings=false")
    model.will(call("Browser", action="open", url=site.url))
    cli("chat", "-m", f"Open {site.url}")
    assert "Thank you." in model.requests[-1].results[0]
    daemon = psutil.Process(cli.json("daemon", "status")["pid"])
    started = [*daemon.children(recursive=True), *helpers(cli)]
    os.kill(daemon.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_old_views_leave_the_prompt_together(browser, site, duo, model):
    site.pages["/"] = "".join(f"<p>Paragraph {number} of the page.</p>" for number in range(400))
    await browser.open(site.url)
    model.requests.clear()
    model.will(*[call("Browser", action=action) for action in ["look", "screenshot"] * 15])
    await duo.say("go on")
    pairs = itertools.pairwise(request.messages for request in model.requests)
    breaks = sum(later[: len(earlier)] != earlier for earlier, later in pairs)
    assert 1 <= breaks <= 3
    last = model.requests[-1]
    assert last.text.count("data:image/jpeg") <= 6
    assert last.results[0] == f'Page "" at {site.url}/\n[Old view left out.]'
    assert "Paragraph 1 " in last.results[-2]
    assert duo.events("session.compacted") == []


def test_a_sign_in_by_hand_is_there_for_the_agent(cli, model, site, desktop):
    cookies = (("Set-Cookie", "who=owner"),)  # It lasts only for the browser's session.
    site.pages["/in"] = Page("<title>Signed in</title>", headers=cookies)
    browser = cli.folder / "offline-chromium"
    offline = "--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"
    browser.write_text(f'#!/bin/sh\nexec chromium {offline} "$@"\n')
    browser.chmod(0o755)
    cli.variables |= desktop.variables
    cli("computer", "on")
    cli("session", "config", "--global", "set", "before_acting=act", f"computer.browser={browser}")
    with ThreadPoolExecutor() as pool:
        signing_in = pool.submit(cli, "computer", "sign-in", f"{site.url}/in")
        (window,) = until(lambda: desktop.windows("Signed in"))
        model.will(call("Browser", action="open", url=site.url))
        cli("chat", "-m", f"Open {site.url}")
        desktop.xdotool("windowactivate", "--sync", window, "key", "ctrl+shift+w")
        signing_in.result()
    assert "profile_in_use" in model.requests[-1].results[-1]
    site.received.clear()
    model.will(call("Browser", action="open", url=site.url))
    cli("chat", "-m", f"Open {site.url}")
    assert site.received[0] == ("GET", "/", "", "who=owner")
