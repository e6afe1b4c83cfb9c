"""Assistants connect and use the tools. These tests share one Tether process."""

# ruff: noqa: F811 - The fixtures are imported.
import asyncio
import json

import httpx2
import pytest
from tests.harness import MAIN
from tests.sharing import duo, for_each_test, for_the_module, in_one_loop, model, shared  # noqa: F401
from tests.tether.owner import REDIRECT, Passkey, Tether, error, use

from duoduo.client import Client
from duoduo.refusal import Refusal
from duoduo.tools.fetch import Fetcher

pytestmark = in_one_loop

NEEDS = {
    "GetContext": ({"context:read"}, {}),
    "ReadMemory": ({"memory:read"}, {}),
    "Recall": ({"memory:read"}, {"query": "tea"}),
    "ReadEvents": ({"events:read"}, {}),
    "ListAddresses": ({"sessions:read", "sessions:notify"}, {}),
    "SendMail": ({"sessions:read", "sessions:notify"}, {"to": MAIN, "text": "hi", "id": "1"}),
    "ReadMail": ({"sessions:read", "sessions:notify"}, {}),
    "RecordExperience": ({"experience:write"}, {"text": "did it", "id": "1"}),
}
SCOPES = set().union(*(scopes for scopes, _ in NEEDS.values()))


@for_the_module
async def enrolled(shared):
    running = Tether(shared)
    await running.start()
    async with running.http:
        await running.enrol_owner()
        yield running


@for_each_test
async def tether(enrolled, duo):
    yield enrolled
    duo.fetcher = None
    for connection in await duo.op("external connections"):
        await duo.op("external revoke", name=connection["name"])


def mcp_error(text):
    from mcp.shared.exceptions import MCPError

    return pytest.raises(MCPError, match=text)


async def test_only_a_fresh_verified_assertion_and_the_right_exchange_give_a_token(tether, duo):
    client = (await tether.register()).json()["client_id"]
    query = tether.query(client)
    assert error(await tether.approve(query, verified=False)) == (400, "bad_passkey")
    assert error(await tether.approve(query, origin="http://localhost:1")) == (400, "bad_passkey")
    used = await tether.assertion(query)
    other = await tether.assertion(query)
    assert (await tether.http.post("/authorize/finish", json=used)).status_code == 200
    assert error(await tether.http.post("/authorize/finish", json=used)) == (400, "bad_challenge")
    moved = used | {"challenge": other["challenge"]}
    assert error(await tether.http.post("/authorize/finish", json=moved)) == (400, "bad_passkey")
    ours = tether.passkey
    tether.passkey = Passkey(tether.origin)
    assert error(await tether.approve(query)) == (400, "bad_passkey")
    tether.passkey.id = ours.id
    assert error(await tether.approve(query)) == (400, "bad_passkey")
    tether.passkey = ours

    for change, code in [
        ({"redirect_uri": "https://elsewhere.example/callback"}, "invalid_redirect_uri"),
        ({"redirect_uri": REDIRECT + "/more"}, "invalid_redirect_uri"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
        ({"client_id": "nobody"}, "invalid_client"),
    ]:
        page = await tether.http.get(f"/authorize?{tether.query(client, **change)}")
        assert page.status_code == 400
        assert code in page.text
        assert "location" not in page.headers
    another_port = tether.query(client, redirect_uri="http://localhost:5555/callback")
    assert (await tether.http.get(f"/authorize?{another_port}")).status_code == 200

    for change in (
        {"code_verifier": "w" * 43},
        {"redirect_uri": REDIRECT + "2"},
        {"client_id": "another"},
    ):
        code = await tether.code(client)
        assert error(await tether.exchange(client, code, **change)) == (400, "invalid_grant")
        assert error(await tether.exchange(client, code)) == (400, "invalid_grant")
    assert await duo.op("external connections") == []

    code = await tether.code(client, "My Helper")
    token = (await tether.exchange(client, code)).json()["access_token"]
    assert error(await tether.exchange(client, code)) == (400, "invalid_grant")
    assert (await tether.ping(token)).status_code == 200
    assert token.encode() not in duo.stored_bytes()

    stranger = tether.query((await tether.register("Other")).json()["client_id"])
    for name, code in [("my-helper", "name_taken"), ("Owner", "bad_name"), ("../x", "bad_name")]:
        assert error(await tether.begin(stranger, name)) == (400, code)
    again = (await tether.exchange(client, await tether.code(client, "my-helper"))).json()[
        "access_token"
    ]
    assert [(await tether.ping(each)).status_code for each in (token, again)] == [401, 200]


async def test_a_client_document_is_fetched_only_after_approval_and_from_a_public_address(
    tether, duo
):
    url = "https://assistant.example/client.json"
    asked = []
    document = {
        "client_id": url,
        "redirect_uris": [REDIRECT],
        "token_endpoint_auth_method": "private_key_jwt",
    }
    document["token_endpoint_auth_methods_supported"] = ["private_key_jwt", "none"]
    answers = {"address": "93.184.216.34", "response": {"status_code": 200, "json": document}}

    async def resolve(host):
        asked.append(host)
        return [answers["address"]]

    duo.fetcher = Fetcher(
        resolve, httpx2.MockTransport(lambda _: httpx2.Response(**answers["response"]))
    )
    assert "assistant.example" in (await tether.http.get(f"/authorize?{tether.query(url)}")).text
    assert error(await tether.approve(tether.query(url), verified=False)) == (400, "bad_passkey")
    assert asked == []
    assert (await tether.exchange(url, await tether.code(url))).status_code == 200

    elsewhere = tether.query(url, redirect_uri="https://elsewhere.example/back")
    assert error(await tether.approve(elsewhere)) == (400, "invalid_redirect_uri")
    for response, code in [
        ({"json": document | {"client_id": "https://other.example/c"}}, "invalid_client"),
        ({"json": document | {"token_endpoint_auth_methods_supported": []}}, "invalid_client"),
        ({"text": "[" * 60_000}, "invalid_client"),
        ({"text": " " * 70_000}, "page_too_large"),
        ({"status_code": 404, "json": document}, "invalid_client"),
        ({"status_code": 302, "headers": {"location": url}}, "fetch_failed"),
    ]:
        answers["response"] = {"status_code": 200} | response
        assert error(await tether.approve(tether.query(url))) == (400, code)
    answers["address"] = "127.0.0.1"
    assert error(await tether.approve(tether.query(url))) == (400, "private_address")


async def test_each_tool_needs_its_scopes(tether, duo):
    await duo.say("I like tea")
    for number, missing in enumerate(sorted(SCOPES)):
        token = await tether.connect(f"a{number}", sorted(SCOPES - {missing}))
        async with tether.client(token, mode="legacy" if number % 2 else "auto") as client:
            results = {
                tool: await use(client, tool, **arguments) for tool, (_, arguments) in NEEDS.items()
            }
            lost = {tool for tool, (scopes, _) in NEEDS.items() if missing in scopes}
            assert {
                tool: got for tool, got in results.items() if isinstance(got, str)
            } == dict.fromkeys(lost, "missing_scope")
            assert {tool.name for tool in (await client.list_tools()).tools} == NEEDS.keys() - lost
            assert ("I like tea" in json.dumps(results["Recall"])) == (
                missing not in ("events:read", "memory:read")
            )

    async with tether.client(await tether.connect("all")) as client:
        for arguments in ({"limit": 0}, {"after": "x"}, {"digest": "another's"}):
            assert await use(client, "ReadEvents", **arguments) == "bad_arguments"
        assert await use(client, "ReadEvents", session="\0/.." * 50) == await use(
            client, "ReadEvents", session="none"
        )
        assert (
            await use(client, "RecordExperience", text="x" * 100_001, id="1") == "message_too_large"
        )
        with mcp_error("no tool"):
            await use(client, "Shell", command="id")

    # What the process could do if it were taken over, without a token.
    socket = Client(duo.home.sockets / "c-tether.sock")
    for attempt in (
        lambda: socket.events(),
        lambda: socket.send("tether:all", "hi", origin="assistant"),
        lambda: socket.request("GET", "/v1/recall?q=tea"),
        lambda: socket.operate("spine cat", {}, print),
        lambda: socket.operate("external connections", {}, print),
        lambda: socket.operate(
            "channel history", {"kind": "tether", "session": "tether:all"}, print
        ),
    ):
        with pytest.raises(Refusal, match=r"out_of_scope|owner_only"):
            await asyncio.to_thread(attempt)


async def test_mail_is_pushed_to_its_reader_alone_and_revoking_ends_the_stream(tether, duo, model):
    tokens = [await tether.connect(name) for name in ("ann", "bob")]
    async with tether.client(tokens[0]) as ann, tether.client(tokens[1]) as bob:
        (mailbox,) = [resource.uri for resource in (await bob.list_resources()).resources]
        with mcp_error("no such resource"):
            await ann.read_resource(mailbox)
        with mcp_error("no such resource"):
            async with ann.listen(resource_subscriptions=[mailbox]):
                pass
        async with bob.listen(resource_subscriptions=[mailbox]) as notices:
            sent = await use(ann, "SendMail", to="tether:bob", text="lunch at noon?", id="1")
            assert (await anext(notices)).uri == mailbox
            assert "lunch at noon?" in (await bob.read_resource(mailbox)).contents[0].text
            assert (await use(ann, "ReadMail", acknowledge=[sent["id"]]))["mail"] == []
            assert (await use(ann, "ReadEvents", session="tether:bob"))["events"] == []
            assert "bob  since" in await tether.command("list")
            await tether.command("revoke", "Bob")
            assert [notice async for notice in notices] == []
        assert (await tether.ping(tokens[1])).status_code == 401
        (returned,) = (await use(ann, "ReadMail"))["mail"]
        assert returned["from"] == "duoduo"
        assert returned["returned"] == sent["id"]
    assert "unknown_assistant" in await tether.command("revoke", "bob", status=2)
    assert model.requests == []
