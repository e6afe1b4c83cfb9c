import json
import random
import socket

import httpx2
import psutil
import pytest
from tests.harness import MAIN
from tests.tether.owner import Passkey, Tether, error

from duoduo.operations.registry import Caller
from duoduo.refusal import Refusal
from duoduo_channels.tether import clients
from duoduo_channels.tether.tickets import Tickets


async def test_enrolment_takes_the_owners_single_use_link(fresh, duo):
    assert "No passkey" in (await duo.op("channel tether status"))["problems"][0]
    async with duo.socket_for(Caller("session", MAIN, origins=())) as shell:
        refusal = await fresh.command("enroll", status=2, ALADUO_SOCKET=str(shell.path))
    assert "owner_only" in refusal
    assert error(await fresh.enrol("#guess")) == (400, "bad_link")

    link = await fresh.link()
    invitation = duo.home.var / "channels/tether/invitation-token.json"
    kept = invitation.read_text()
    invitation.write_text(
        json.dumps(json.loads(kept) | {"expires": json.loads(kept)["expires"] - 601})
    )
    assert error(await fresh.enrol(link)) == (400, "bad_link")
    invitation.write_text(kept)
    assert error(await fresh.enrol(link, verified=False)) == (400, "bad_passkey")
    assert link.partition("#")[2].encode() not in duo.stored_bytes()
    assert (await fresh.enrol(link)).status_code == 200
    assert error(await fresh.enrol(link)) == (400, "bad_link")
    assert (await duo.op("channel tether status"))["problems"] == []

    await fresh.command("passkey", "remove", (await fresh.command("passkey", "list")).split()[0])
    assert "No passkey" in (await duo.op("channel tether status"))["problems"][0]


async def test_bad_requests_are_refused_and_floods_are_bounded(tether, duo):
    token = await tether.connect("helper")
    http = tether.http
    assert error(await tether.ping(token, Host="elsewhere.example")) == (421, "foreign_host")
    assert error(await tether.ping(token, Origin="https://elsewhere.example")) == (
        403,
        "foreign_origin",
    )
    assert (await http.get("/enroll", headers={"Host": "elsewhere.example"})).status_code == 421
    assert (await http.post("/authorize/begin", headers={"Origin": "null"})).status_code == 403
    assert "oauth-protected-resource/mcp" in (await http.post("/mcp")).headers["www-authenticate"]
    assert [(await http.get(path)).status_code for path in ("/x", "/v1/status", "/authorize/")] == [
        404
    ] * 3

    async def endless():
        for _ in range(17):
            yield b" " * 65_536

    for path in ("/mcp", "/register", "/token", "/authorize/finish"):
        assert (await http.post(path, content=bytes(2**20 + 1))).status_code == 413
    assert (await http.post("/register", content=endless())).status_code == 413
    for path in (
        "/register",
        "/token",
        "/authorize/begin",
        "/authorize/finish",
        "/enroll/begin",
        "/enroll/finish",
    ):
        for body in (b"", b"[]", b"\xff", b"[" * 100_000, b'{"secret": 1, "redirect_uris": [1]}'):
            assert (await http.post(path, content=body)).status_code == 400

    client = (await tether.register('"><script>alert(1)</script>\u202e')).json()["client_id"]
    page = await http.get(f"/authorize?{tether.query(client)}")
    assert "&gt;&lt;script&gt;alert(1)" in page.text
    assert "<script>" not in page.text
    assert "\u202e" not in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]

    process = psutil.Process((await duo.op("channel tether status"))["pid"])
    before = process.memory_info().rss
    body = {"query": tether.query(client), "name": "x", "scopes": ["memory:read"]}
    assert {(await tether.register(f"n{n}")).status_code for n in range(130)} == {201, 429}
    assert {(await http.post("/authorize/begin", json=body)).status_code for _ in range(220)} == {
        200,
        429,
    }
    assert process.memory_info().rss - before < 10_000_000
    assert (await tether.ping(token)).status_code == 200

    store = duo.home.var / "channels/tether/tokens.json"
    kept = store.read_bytes()
    for damage in (kept[:40], b"", b'{"v": 1}'):
        store.write_bytes(damage)
        refused = await tether.ping(token)
        assert refused.status_code == 503
        assert str(duo.home.root) not in refused.text
    assert (await duo.say("still there?")).text == "ok"
    store.write_bytes(kept)
    assert (await tether.ping(token)).status_code == 200


async def test_tokens_and_passkeys_last_until_the_address_changes(tether, duo):
    token = await tether.connect("helper")
    await duo.restart()
    await tether.start()
    assert (await tether.ping(token)).status_code == 200
    assert "FAIL" not in await tether.command("doctor")

    duo.environment.set("ALADUO_TETHER_PUBLIC_URL", "HTTPS://Duo.Example.org:443/mcp/")
    assert "address_changed" in await tether.command("enroll", status=2)
    started = await tether.start()
    assert "https://duo.example.org/mcp" in started["text"]
    assert "No passkey" in started["text"]
    assert (await tether.ping(token)).status_code == 401
    assert await duo.op("external connections") == []

    tether.origin = "https://duo.example.org"
    tether.passkey = Passkey(tether.origin)
    tether.http.headers.update({"Host": "duo.example.org", "Origin": tether.origin})
    await tether.enrol()
    assert (await tether.ping(await tether.connect("helper"))).status_code == 200
    assert (await duo.op("channel tether status"))["last_receive"]

    duo.environment.set("ALADUO_TETHER_PUBLIC_URL", None)
    with pytest.raises(Refusal, match="address_missing"):
        await tether.start()
    assert len(await duo.op("external connections")) == 1


async def test_a_bad_address_or_a_taken_port_is_named(duo):
    tether = Tether(duo)
    for url in (
        "http://duo.example.org",
        "https://192.0.2.1",
        "https://duo.example.org/tether",
        "duo.example.org",
    ):
        duo.environment.set("ALADUO_TETHER_PUBLIC_URL", url)
        assert "bad_environment" in await tether.command("enroll", status=2)
    duo.environment.set("ALADUO_TETHER_PUBLIC_URL", None)
    with (
        socket.create_server(("127.0.0.1", tether.port)),
        pytest.raises(Refusal, match="port_in_use"),
    ):
        await tether.start()


def test_tickets_are_single_use_short_lived_and_bounded():
    chance = random.Random(1)
    now = [0.0]
    held = {}
    tickets = Tickets(lambda: Refusal("stale", ""), lambda: now[0])
    for step in range(8000):
        now[0] += chance.random() * 0.4
        try:
            held[tickets.issue(step)] = (step, now[0])
        except Refusal as refusal:
            assert refusal.code == "rate_limited"
        assert len(tickets) <= 1000
        if chance.random() < 0.05:
            ticket = chance.choice(list(held))
            value, issued = held.pop(ticket)
            if now[0] - issued < 600:
                assert tickets.take(ticket) == value
            with pytest.raises(Refusal, match="stale"):
                tickets.take(ticket)


def test_a_redirect_goes_only_where_the_page_says():
    for good in (
        "https://claude.ai/api/mcp/auth_callback",
        "cursor://anysphere.cursor-mcp/oauth",
        "com.app:/back",
    ):
        assert clients.check_redirect(good) == good
    chance = random.Random(2)
    accepted = 0
    starts = [
        "https://good.example",
        "http://localhost",
        "http://127.0.0.1",
        "javascript:/",
        "data:/",
        "HTTP://x",
    ]
    parts = ["@", "\\", "#", "/", "?", ":80", ".bad.example", "\n", "\t", " ", "%2f", "x"]
    for _ in range(5000):
        uri = chance.choice(starts) + "".join(chance.choices(parts, k=chance.randrange(4)))
        try:
            clients.check_redirect(uri)
        except Refusal:
            continue
        url = httpx2.URL(uri)
        accepted = accepted + 1
        assert not url.userinfo
        assert not url.fragment
        assert "\\" not in uri
        local = url.scheme == "http" and url.host in ("localhost", "127.0.0.1")
        assert local or (url.scheme, url.netloc.decode()) == ("https", clients.destination(uri))
    assert accepted > 100
