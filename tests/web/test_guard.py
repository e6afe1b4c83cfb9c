import socket

import httpx2
import pytest

from duoduo.refusal import Refusal
from duoduo.store import sign_in
from duoduo.testing.script import call

DATA = ["/v1/status", "/v1/events", "/live", "/download?path=x"]


@pytest.fixture
async def http(duo):
    async with httpx2.AsyncClient(
        base_url=(await duo.op("daemon status"))["page"]["address"], trust_env=False
    ) as client:
        yield client


def signed(duo):
    return {"Authorization": f"Bearer {sign_in.token(duo.home)}"}


async def test_every_route_needs_the_token_and_the_cookie_opens_only_the_frame(duo, http):
    for path in ["/", "/?token=wrong", "/?token=%ff", "/static/page.js", "/nowhere", *DATA]:
        assert (await http.get(path)).status_code == 401, path
    assert (
        "default-src 'none'"
        in (await http.get("/", params={"token": sign_in.token(duo.home)})).headers[
            "content-security-policy"
        ]
    )
    assert [(await http.get(path)).status_code for path in ("/", "/static/page.js")] == [200, 200]
    for path in [*DATA, "/static/%2e%2e/routes.py"]:
        assert (await http.get(path)).status_code in (401, 404), path
    assert (await http.post("/v1/messages", json={"session": "a", "text": "x"})).status_code == 401
    old = signed(duo)
    sign_in.token(duo.home, new=True)
    assert (await http.get("/", headers=old)).status_code == 401


@pytest.mark.parametrize("path", ["/v1/events", "/live"])
async def test_an_open_page_gets_nothing_more_after_a_new_token(duo, http, path):
    async with http.stream("GET", path, headers=signed(duo)) as stream:
        sign_in.token(duo.home, new=True)
        await duo.say("PRIVATE")
        assert b"PRIVATE" not in await stream.aread()


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example:1", "Origin": "http://localhost.evil.example:1"},
        {"Host": "localhost:1", "Origin": "http://localhost:2"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
async def test_a_foreign_host_or_origin_is_refused_even_with_the_token(duo, http, header):
    response = await http.post(
        "/v1/messages", json={"session": "a", "text": "x"}, headers=signed(duo) | header
    )
    assert response.status_code == 403
    assert not duo.events()


@pytest.mark.parametrize("host", ["localhost:1", "127.0.0.1:40000", "[::1]:8"])
async def test_a_forward_from_another_loopback_port_is_let_in(duo, http, host):
    forwarded = {"Host": host, "Origin": f"http://{host}"}
    response = await http.get("/", params={"token": sign_in.token(duo.home)}, headers=forwarded)
    assert response.status_code == 200
    assert response.headers["set-cookie"].startswith(f"duoduo-{host.rpartition(':')[2]}=")


@pytest.mark.usefixtures("served")
def test_the_address_can_name_a_conversation_or_a_view(cli):
    assert cli("web", "--print-url", "--view", "Settings").stdout.endswith("#settings\n")
    address = cli("web", "--print-url", "--session", "desktop:a&b").stdout
    assert address.endswith("#chat?session=desktop%3Aa%26b\n")
    assert "bad_value" in cli("web", "--print-url", "--view", "nowhere", status=2).stderr


async def test_a_session_cannot_get_the_token(duo, model):
    token = sign_in.token(duo.home)
    model.will(
        call("Shell", command=f"duoduo web --print-url; cat {duo.home.var}/page-token.json"),
        call("Read", path="../var/page-token.json"),
    )
    await duo.say("go")
    assert "owner_only" in model.requests[-1].results[0]
    assert token not in model.requests[-1].text


async def test_workspace_files_are_downloads_and_links_out_are_not_followed(duo, http):
    (duo.home.workspace / 'a "b".html').write_text("<script>")
    (duo.home.workspace / "out").symlink_to(duo.home.kernel / "CLAUDE.md")
    file = await http.get("/download", params={"path": 'a "b".html'}, headers=signed(duo))
    assert file.text == "<script>"
    assert file.headers["content-type"] == "application/octet-stream"
    assert file.headers["content-disposition"].startswith("attachment")
    for path in ("out", "../kernel/CLAUDE.md", "/etc/passwd", "."):
        assert (
            await http.get("/download", params={"path": path}, headers=signed(duo))
        ).status_code == 404


@pytest.mark.usefixtures("initialised")
def test_a_taken_port_does_not_stop_the_daemon(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cli.variables["ALADUO_PORT"] = str(taken.getsockname()[1])
        assert "port_taken" in cli("web", "--print-url", status=1).stderr
        assert "is taken" in cli("daemon", "status").stdout
        assert cli("chat", "-m", "hi").stdout == "ok\n"
    cli("daemon", "restart")
    assert httpx2.get(cli("web", "--print-url").stdout.strip(), trust_env=False).status_code == 200


async def test_changed_settings_are_shown_accepted_and_reverted(duo):
    environment = duo.environment
    environment.set("ALADUO_SEARCH_API_KEY", "first-dummy-key")
    environment.set("TELEGRAM_OWNER", "1")
    await duo.op("settings accept")
    duo.configure({"before_acting": "act", "board.lines": 9, "builtin.model": "other"})
    environment.set("TELEGRAM_OWNER", "2")
    environment.set("ALADUO_SEARCH_API_KEY", "second-dummy-key")
    assert len((await duo.op("daemon status"))["settings_changed"]) == 4
    assert b"dummy-key" not in duo.stored_bytes()
    assert (await duo.op("settings revert"))["left"] == ["ALADUO_SEARCH_API_KEY"]
    assert await duo.setting("before_acting") == "ask"
    assert await duo.setting("board.lines") == 9
    assert environment.get("TELEGRAM_OWNER") == "1"
    await duo.op("settings accept")
    assert await duo.op("settings changes") == []


async def test_a_commit_is_reverted_line_by_line(duo):
    for text in ("my code is 1.", "my code is 2.", "my cat is Miso."):
        await duo.say(f"Remember that {text}")
    _, rewrite, first = await duo.op("memory log", lines=True)
    with pytest.raises(Refusal, match="nothing_to_revert"):
        await duo.op("memory revert", commit=first["id"])
    await duo.op("memory revert", commit=rewrite["id"][:8])
    assert duo.board() == ["my code is 1.", "my cat is Miso."]
    assert duo.git("status", "--porcelain") == ""
