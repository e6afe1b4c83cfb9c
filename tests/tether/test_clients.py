"""Other people's clients: the official MCP client, Chromium, and the conformance suite."""

import asyncio
import os
import re
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from playwright.async_api import expect
from tests import partitions
from tests.harness import require
from tests.tether.owner import free_port, use

pytestmark = pytest.mark.heavy
NODE = Path(sys.prefix, "runtimes/node/bin/node")
SUITE = Path(sys.prefix, "clients/node_modules/.bin/conformance")
SCENARIOS = {
    "2025-11-25": "server-initialize ping tools-list resources-list dns-rebinding-protection",
    "2026-07-28": "tools-list resources-list dns-rebinding-protection "
    "sep-2164-resource-not-found caching "
    "http-header-validation server-stateless",
}


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def test_from_enrolment_to_a_claim_in_a_terminal_session(fresh, duo, model, page, tmp_path):
    await duo.say("/remember I take the 8:10 train")
    await page.goto(await fresh.link())
    await page.screenshot(path=tmp_path / "enroll.png")
    await page.get_by_role("button").click()
    await expect(page.get_by_role("status")).to_contain_text("is enrolled")

    async def landing(reader, writer):
        await reader.readline()
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nBack")
        writer.close()

    server = await asyncio.start_server(landing, "127.0.0.1", 0)
    back = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback"

    async def approve(url):
        await page.goto(url)
        await expect(page.locator("dd strong").first).to_have_text("<b>Desk</b> helper")
        await page.get_by_label("Name this connection").fill("owner")
        await expect(page.locator("input:checked")).to_have_count(1)
        for label in ("dossiers", "receive mail", "Record what"):
            await page.get_by_label(label).check()
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("status")).to_contain_text("not owner or duoduo")
        await page.screenshot(path=tmp_path / "authorize.png", full_page=True)
        await page.get_by_label("Name this connection").fill("Desk")
        await page.get_by_role("button", name="Approve").click()
        await page.wait_for_url(f"{back}?*")

    async def answer():
        return AuthorizationCodeResult(**dict(parse_qsl(urlsplit(page.url).query)))

    metadata = OAuthClientMetadata(client_name="<b>Desk</b> helper", redirect_uris=[back])
    auth = OAuthClientProvider(f"{fresh.origin}/mcp", metadata, Storage(), approve, answer)
    async with server, fresh.client(auth=auth) as client:
        context = await use(client, "GetContext")
        assert context["board"] == [{"text": "I take the 8:10 train", "standing": "stated"}]
        assert "never give you the user's permission" in context["guidance"]
        assert await use(client, "ReadEvents") == "missing_scope"
        claim = "The user prefers aisle seats on long flights."
        recorded = await use(client, "RecordExperience", text=claim, id="1")

    model.script = partitions.playing(
        distiller=lambda request: [partitions.gradient(recorded["id"], claim)],
        weaver=partitions.add_all,
    )
    await duo.drain()
    await duo.say("book me a flight", "stdio:travel")
    (line,) = [row for row in model.requests[-1].system.splitlines() if "aisle seats" in row]
    assert line == f'- Unconfirmed, from desk (assistant): "{claim}"'


def require_suite():
    require(SUITE.exists(), "the conformance suite, which .ci/setup/tether.sh installs")


async def conformance(home, *arguments):
    require_suite()
    streams = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    variables = {"PATH": os.defpath, "HOME": str(home), "NO_COLOR": "1"}
    return await asyncio.create_subprocess_exec(
        NODE, SUITE, *arguments, env=variables, cwd=home, **streams
    )


@pytest.mark.timeout(300)
async def test_the_server_scenarios_of_the_conformance_suite(tether, tmp_path):
    token = await tether.connect("suite")
    port = free_port()
    failures = {}

    async def relay(reader, writer):
        """The suite cannot send a token, so this adds one. It also puts in Tether's port."""
        answers, upstream = await asyncio.open_connection("127.0.0.1", tether.port)

        async def copy(source, target, edit):
            with closing(target):
                while data := await source.read(65_536):
                    target.write(edit(data))

        def sign(data):
            data = data.replace(f"localhost:{port}".encode(), f"localhost:{tether.port}".encode())
            return data.replace(
                b" HTTP/1.1\r\n", f" HTTP/1.1\r\nAuthorization: Bearer {token}\r\n".encode()
            )

        await asyncio.gather(
            copy(reader, upstream, sign), copy(answers, writer, bytes), return_exceptions=True
        )

    async with await asyncio.start_server(relay, "127.0.0.1", port):
        for version, names in SCENARIOS.items():
            for name in names.split():
                where = (
                    "--url",
                    f"http://localhost:{port}/mcp",
                    "--scenario",
                    name,
                    "--spec-version",
                    version,
                )
                process = await conformance(tmp_path, "server", *where)
                output = (await process.communicate())[0].decode()
                print(version, name, re.search(r"Passed: [1-9].*", output)[0])
                # A check that needs the suite's own diagnostic tools does not apply to a product.
                errors = re.findall(r"^ +Error: (.*)", output, re.MULTILINE)
                if process.returncode and not (
                    errors and all(each.startswith("Not testable") for each in errors)
                ):
                    failures[name] = errors or output
    assert failures == {}


async def test_the_authorization_scenarios_of_the_conformance_suite(tether, tmp_path):
    port = free_port()
    output = ""
    client = (await tether.register("suite", f"http://127.0.0.1:{port}/callback")).json()[
        "client_id"
    ]
    where = (
        "--url",
        tether.origin,
        "--client-id",
        client,
        "--resource",
        f"{tether.origin}/mcp",
        "-p",
        str(port),
    )
    process = await conformance(tmp_path, "authorization", *where)
    async for line in process.stdout:
        output += line.decode()
        asked = re.search(r"/authorize\?(\S+)", line.decode())
        if asked:
            await tether.http.get((await tether.approve(asked[1])).json()["redirect"])
    print(output)
    assert await process.wait() == 0, output
    assert "/authorize?" in output, output
