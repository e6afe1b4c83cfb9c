"""Tether's pages in Chromium, when things do not go straight."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.async_api import expect
from tests.web.browser import photograph, serious_faults

pytestmark = pytest.mark.heavy
COUNT_PROMPTS = """window.prompts = 0;
const get = navigator.credentials.get.bind(navigator.credentials);
navigator.credentials.get = options => { prompts += 1; return get(options); };"""


@pytest.fixture
async def back():
    """The address of a client that waits for its answer."""

    async def landing(reader, writer):
        await reader.readline()
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nBack")
        writer.close()

    async with await asyncio.start_server(landing, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback"


async def look_over(page, name):
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        assert await serious_faults(page) == []
        await photograph(page, f"{name}-{scheme}")


async def answer_at(page, back):
    await page.wait_for_url(f"{back}?*")
    return dict(parse_qsl(urlsplit(page.url).query))


async def test_enrolment_says_what_is_wrong_and_where_to_go(fresh, duo, page):
    status = page.get_by_role("status")
    await page.goto(f"http://127.0.0.1:{fresh.port}/")
    await expect(page.get_by_text(f"{fresh.origin}/mcp")).to_be_visible()
    await look_over(page, "tether-root")
    link = await fresh.link()
    await page.goto(link.replace("localhost", "127.0.0.1"))
    await expect(page.get_by_role("button")).to_have_count(0)
    await page.get_by_role("link", name=f"Continue at {fresh.origin}").click()
    await page.get_by_role("button").click()
    await expect(status).to_contain_text("is enrolled")

    await page.reload()
    await expect(status).to_contain_text("This link is used or has expired. Run")
    await expect(page.get_by_role("button")).to_have_count(0)
    await look_over(page, "tether-used-link")
    await page.goto(await fresh.link())
    await page.get_by_role("button").click()
    await expect(status).to_contain_text("This device has a passkey here already. You can")
    await duo.op("channel tether stop")
    await page.get_by_role("button").click()
    await expect(status).to_contain_text("Tether did not answer. Check")


async def test_declining_names_replacing_and_mail_alone(tether, page, back):
    await tether.connect("taken")
    await page.add_init_script(COUNT_PROMPTS)
    await page.goto(await tether.link())
    await page.get_by_role("button").click()
    await expect(page.get_by_role("status")).to_contain_text("is enrolled")
    client = (await tether.register("Desk", back)).json()["client_id"]
    asking = f"{tether.origin}/authorize?{tether.query(client, redirect_uri=back)}"
    approve = page.get_by_role("button", name="Approve")

    await page.goto(asking)
    await page.get_by_role("button", name="Decline").click()
    refusal = {"error": "access_denied", "iss": tether.origin, "state": "a b&c"}
    assert await answer_at(page, back) == refusal

    await page.goto(asking)
    for name, cause in (("Taken", "Another connection is called taken"), ("a/b", "A name is")):
        await page.get_by_label("Name this connection").fill(name)
        await expect(page.locator("#about-name")).to_contain_text(cause)
        await approve.click()
        await expect(page.get_by_role("status")).to_contain_text(cause)
    assert await page.evaluate("prompts") == 0

    await page.get_by_label("Name this connection").fill("desk")
    await page.get_by_label("Read your board").uncheck()
    await page.get_by_label("receive mail").check()
    await approve.click()
    code = (await answer_at(page, back))["code"]
    token = (await tether.exchange(client, code, redirect_uri=back)).json()["access_token"]
    async with tether.client(token) as connected:
        tools = {tool.name for tool in (await connected.list_tools()).tools}
    assert tools == {"ListAddresses", "SendMail", "ReadMail"}

    await page.goto(asking)
    await expect(page.locator("#about-name")).to_contain_text("replaces the connection “desk”")
    await look_over(page, "tether-authorize")
