"""Proxies and certificates reach every connection, and no error holds a key."""

import base64
import json
from urllib.parse import quote

import httpx2
import pytest
from tests.backends.proxies import proxy

from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call
from duoduo.tools.fetch import Fetcher
from duoduo_base import network

HOSTS = ["models.example", "pages.example", "search.example", "hub.example"]


@pytest.fixture
def company(tmp_path, model):
    with proxy(tmp_path, model.url, HOSTS) as running:
        yield running


def write_env(cli, **values):
    cli.home.env_file.parent.mkdir(exist_ok=True)
    cli.home.env_file.write_text("".join(f"{name}={value}\n" for name, value in values.items()))


@pytest.mark.parametrize(
    ("name", "scheme", "bundle"),
    [("https_proxy", "http://", "SSL_CERT_FILE"), ("ALL_PROXY", "socks://", "REQUESTS_CA_BUNDLE")],
)
@pytest.mark.usefixtures("initialised")
def test_the_env_files_proxy_carries_every_connection(cli, model, company, name, scheme, bundle):
    write_env(cli, **{name: scheme + company.address, bundle: company.certificate})
    cli.variables["ALADUO_BASE_URL"] = "https://models.example/v1"
    cli.variables["HF_ENDPOINT"] = "https://hub.example"
    cli.variables["HF_HUB_OFFLINE"] = "0"
    cli("connect", "search", "searxng", "--url", "https://search.example")
    page = "https://pages.example/v1/models"
    model.will(call("WebFetch", url=page), call("WebSearch", query="x"), "read")
    assert cli("chat", "-m", f"Read {page}").stdout == "read\n"
    assert model.name in model.requests[1].results[0]
    assert "HTTP 50" in cli("model", "pull", "qwen3-4b", status=1).stderr
    assert set(company.hosts) == set(HOSTS)


@pytest.mark.usefixtures("initialised")
def test_a_proxy_that_is_added_later_applies_from_the_next_message(cli, model, company):
    cli("chat", "-m", "hello")
    write_env(cli, HTTPS_PROXY=company.address, SSL_CERT_FILE=company.certificate)
    page = "https://pages.example/v1/models"
    model.will(call("WebFetch", url=page))
    cli("chat", "-m", f"Read {page}")
    assert company.hosts == ["pages.example"]


def test_the_service_gets_the_shells_proxy_but_not_its_password(cli):
    cli.variables["ALL_PROXY"] = "socks5://127.0.0.1:1080"
    cli.variables["https_proxy"] = "http://me:proxy-password@proxy.example:8080"
    definition = cli("service", "install", "--dry-run").stdout
    assert "socks5://127.0.0.1:1080" in definition
    assert "proxy-password" not in definition


@pytest.mark.parametrize(
    ("url", "direct"),
    [
        ("http://localhost:11434/v1", True),
        ("https://a.corp.example/v1", True),
        ("http://10.1.2.3/v1", True),
        ("https://notcorp.example/v1", False),
    ],
)
def test_exceptions_to_the_proxy(url, direct):
    given = {"ALL_PROXY": "proxy.example:3128", "NO_PROXY": ".corp.example, 10.0.0.0/8"}
    assert network.proxy_for(url, given) == (None if direct else "http://proxy.example:3128")


async def test_fake_addresses_are_public_only_where_every_name_gets_one():
    table = {"pages.example": "198.18.0.7", "example.com": "198.18.0.8", "nas.lan": "198.18.0.9"}

    async def resolve(host):
        return [table[host]]

    fetcher = Fetcher(resolve, httpx2.MockTransport(lambda _: httpx2.Response(200, text="page")))
    assert (await fetcher.get("https://pages.example/")).text == "page"
    for address in ("http://198.18.0.7/", "http://nas.lan/"):
        with pytest.raises(Refusal, match="private_address"):
            await fetcher.get(address)
    table["example.com"] = "93.184.216.34"
    with pytest.raises(Refusal, match="private_address"):
        await fetcher.get("https://pages.example/")


@pytest.mark.parametrize("pasted", ["\u200b{}", "{}\u00a0", "\ufeff{}\u200e"])
async def test_a_key_with_an_invisible_character_works(duo, model, pasted):
    await duo.restart(ALADUO_API_KEY=pasted.format(model.key))
    assert (await duo.say("hello")).text == "ok"


async def test_no_spelling_of_a_secret_is_stored(duo, model):
    secret = 'tok/en+"Zq81xw\u00e9-and-the-rest-of-it'
    await duo.restart(ALADUO_OTHER_TOKEN=secret)
    encoded = secret.encode()
    spellings = [json.dumps(secret), repr(encoded), quote(secret), base64.b64encode(encoded)]
    model.script = lambda request: Say(f"Bad header: {' '.join(map(str, spellings))}", status=400)
    answer = await duo.say("hello")
    assert answer.text.count("[secret]") == len(spellings)
    assert b"Zq81xw" not in duo.stored_bytes()
