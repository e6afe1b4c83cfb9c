import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from tests.documents import samples

from duoduo.refusal import Refusal
from duoduo.testing.script import call
from duoduo.tools.fetch import Fetcher

KEY = "dummy-connection-key"
FOUND = {"title": "Tides", "url": "https://tides.example/today"}
NAMES = {
    "tides.example": ["93.184.216.34"],
    "inner.example": ["10.0.0.5"],
    "both.example": ["93.184.216.34", "::1"],
}


class Services(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        if url.path.startswith("/dev"):
            return self.reply({"next": f"http://{self.headers['Host']}/dev/next"})
        if url.path == "/search" and query["format"] == ["json"] and query["q"]:
            return self.reply({"results": [FOUND | {"content": "High at noon"}]})
        if (
            url.path == "/res/v1/web/search"
            and self.headers["X-Subscription-Token"] == KEY
            and query["q"]
        ):
            return self.reply({"web": {"results": [FOUND | {"description": "High at noon"}]}})
        if url.path == "/repos/a/b" and self.headers["Authorization"] == f"Bearer {KEY}":
            return self.reply({"name": "b", "forks_url": "noise"})
        if self.headers["Authorization"] == f"Bearer {KEY}":
            return self.github(url.path)
        return self.reply({}, 401)

    def github(self, path):
        here = f"http://{self.headers['Host']}"
        if path == "/repos/a/old":
            return self.reply({}, 301, Location=f"{here}/repos/a/b")
        if path == "/repos/a/b/issues":
            return self.reply([], Link=f'<{here}/repositories/7/issues?page=2>; rel="next"')
        content = base64.encodebytes("# Café".encode()).decode()
        return self.reply({"path": "README.md", "encoding": "base64", "content": content})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        allowed = (
            self.path == "/search"
            and self.headers["Authorization"] == f"Bearer {KEY}"
            and body["query"]
        )
        self.reply({"results": [FOUND | {"content": "High at noon"}]}, 200 if allowed else 401)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def services():
    server = HTTPServer(("127.0.0.1", 0), Services)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def fetcher():
    """The resolver and the transport are both stand-ins, so no packet leaves this test."""

    async def resolver(host):
        return NAMES[host]

    def site(request):
        assert request.url.host == "93.184.216.34"
        assert request.headers["Host"] == "tides.example"
        if target := request.url.params.get("to"):
            return httpx2.Response(302, headers={"Location": target})
        return httpx2.Response(
            200, html="<script>x()</script><h1>Tides</h1><a href='/next'>more</a>"
        )

    return Fetcher(resolver, httpx2.MockTransport(site))


@pytest.mark.parametrize("provider", ["searxng", "brave", "tavily"])
async def test_returned_links_open_freely_and_a_made_up_one_asks(
    duo, model, services, fetcher, provider
):
    duo.fetcher = fetcher
    await duo.op("connect search", provider=provider, url=services, key=KEY)
    addresses = [
        FOUND["url"],
        "https://tides.example/next",
        "https://tides.example/today?leak=4417",
    ]
    model.will(call("WebSearch", query="tides"), *(call("WebFetch", url=url) for url in addresses))
    await duo.send("go")
    assert (await duo.asked()).text == f"Open {addresses[2]}"
    found, page, _ = model.requests[-1].results
    assert "High at noon" in found
    assert "Tides" in page
    assert "x()" not in page
    assert KEY.encode() not in duo.stored_bytes()


@pytest.mark.parametrize(
    "host",
    [
        "inner.example",
        "both.example",
        "127.0.0.1",
        "192.168.1.1",
        "[::ffff:10.0.0.5]",
        "[64:ff9b::a00:5]",
        "100.64.0.1",
    ],
)
async def test_private_addresses_are_refused_also_after_a_redirect(fetcher, host):
    for url in (
        f"http://{host}/",
        str(httpx2.URL("https://tides.example/", params={"to": f"http://{host}/"})),
    ):
        with pytest.raises(Refusal, match="private_address"):
            await fetcher.get(url)


@pytest.mark.parametrize("token", [KEY, ""])
async def test_github_by_token_or_by_the_gh_sign_in(duo, model, services, tmp_path, token):
    (tmp_path / "gh").write_text(f'#!/bin/sh\n[ "$1 $2" = "auth token" ] && echo {KEY}\n')
    (tmp_path / "gh").chmod(0o755)
    await duo.restart(PATH=str(tmp_path))
    await duo.op("connect github", token=token)
    duo.configure({"github.url": services})
    model.will(call("GitHub", path="/repos/a/b"), f"the token is {KEY}")
    assert (await duo.say("go")).text == "the token is [secret]"
    assert model.requests[-1].results == ['{"name": "b"}']
    await duo.op("connect remove", name="github")
    assert await duo.op("connect list") == []
    assert KEY not in duo.home.env_file.read_text()


async def test_a_connection_shows_as_failed_until_it_works_again(duo, model, services):
    async def health():
        return next(each for each in (await duo.op("now"))["health"] if each["part"] == "GitHub")

    duo.configure({"github.url": services})
    await duo.op("connect github", token="a-wrong-token")
    model.will(call("GitHub", path="/repos/a/b"))
    await duo.say("go")
    assert "HTTP 401" in (await health())["text"]
    await duo.op("connect github", token=KEY)
    assert (await health())["text"] == f"token, at {services}"
    await duo.op("connect remove", name="github")
    assert services not in (duo.home.kernel / "config/global.md").read_text()


async def test_github_follows_a_move_names_the_next_page_and_decodes_a_file(duo, model, services):
    await duo.op("connect github", token=KEY)
    duo.configure({"github.url": services})
    paths = ["/repos/a/old", "/repos/a/b/issues", "/repos/a/b/readme"]
    model.will(*(call("GitHub", path=path) for path in paths))
    await duo.say("go")
    assert model.requests[-1].results == [
        '{"name": "b"}',
        "[There are more pages. The next is /repositories/7/issues?page=2]\n[]",
        "[README.md]\n# Café",
    ]


@pytest.mark.parametrize("scheme", ["http://", ""])
async def test_a_local_address_opens_once_the_owner_has_typed_it(duo, model, services, scheme):
    model.will(call("WebFetch", url=f"{services}/dev"))
    message = await duo.send("look at my dev server")
    await duo.op("approvals allow", id=(await duo.asked()).id)
    await duo.answer(message)
    assert "private_address" in model.requests[-1].results[-1]
    model.will(*(call("WebFetch", url=f"{services}{path}") for path in ("/dev", "/dev/next")))
    await duo.say(f"it is at {scheme}{services.removeprefix('http://')}/dev.")
    assert ["next" in result for result in model.requests[-1].results[-2:]] == [True, True]


async def test_a_page_cannot_lead_to_the_owners_server(duo, model, services, fetcher):
    duo.fetcher = fetcher
    url = str(httpx2.URL("https://tides.example/", params={"to": f"{services}/dev"}))
    model.will(call("WebFetch", url=url))
    await duo.say(f"compare {services}/dev with {url}")
    assert "private_address" in model.requests[-1].results[-1]


async def test_a_fetched_pdf_is_read(duo, model, fetcher):
    content = samples.pdf("High water 06:12")
    fetcher.transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=content))
    duo.fetcher = fetcher
    model.will(call("WebFetch", url="https://tides.example/table"))
    await duo.say("read https://tides.example/table")
    assert model.requests[-1].results == ["High water 06:12"]
