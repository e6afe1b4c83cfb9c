"""Signing in and chatting in Firefox, which is driven over WebDriver BiDi."""

import asyncio
import itertools
import json
import os
import re
import shutil

import pytest
from tests.harness import require
from tests.web.scene import WEB
from websockets.asyncio.client import connect

from duoduo.testing.script import Say

pytestmark = pytest.mark.heavy
ENTER = "\ue007"
SHOWN = (
    "[...document.querySelectorAll('.bubble, .markdown')].map(e => e.innerText.trim()).join('|')"
)


class Tab:
    def __init__(self, socket):
        self._socket = socket
        self._numbers = itertools.count(1)
        self._context = None

    async def open(self):
        await self._ask("session.new", capabilities={})
        self._context = (await self._ask("browsingContext.create", type="tab"))["context"]

    async def go(self, url):
        await self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def reload(self):
        await self._ask("browsingContext.reload", context=self._context, wait="complete")

    async def evaluate(self, expression):
        target = {"context": self._context}
        done = await self._ask(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert done["type"] == "success", done
        return done["result"].get("value")

    async def until(self, expression, expected=True):
        for _ in range(300):
            if await self.evaluate(expression) == expected:
                return
            await asyncio.sleep(0.1)
        assert await self.evaluate(expression) == expected

    async def type(self, text):
        strokes = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        await self._ask("input.performActions", context=self._context, actions=[keyboard])

    async def _ask(self, method, **parameters):
        number = next(self._numbers)
        await self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        answer = json.loads(await self._socket.recv())
        assert answer["type"] == "success", answer
        return answer["result"]


async def announced_address(process):
    async for line in process.stderr:
        found = re.search(r"listening on (ws://\S+)", line.decode(errors="replace"))
        if found:
            return found[1]
    return pytest.fail("Firefox did not start")


@pytest.fixture
async def tab(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    require(program, "Firefox")
    profile = tmp_path / "firefox"
    profile.mkdir()
    process = await asyncio.create_subprocess_exec(
        *(program, "--headless", "--no-remote", "--profile", profile),
        *("--remote-debugging-port", "0"),
        env={"PATH": os.defpath, "HOME": str(profile)},
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        async with connect(f"{await announced_address(process)}/session", proxy=None) as socket:
            opened = Tab(socket)
            await opened.open()
            yield opened
    finally:
        process.terminate()
        await process.communicate()


async def test_signing_in_and_chatting(duo, model, address, tab, tmp_path):
    origin = address.partition("?")[0]
    await tab.go(origin)
    assert "duoduo web" in await tab.evaluate("document.body.innerText")

    opener = tmp_path / "open.html"  # As `duoduo web` does it.
    opener.write_text(f'<meta http-equiv="refresh" content="0;url={address}">')
    await tab.go(opener.as_uri())
    await asyncio.sleep(1)
    await tab.until("document.activeElement?.ariaLabel", "Message")
    assert await tab.evaluate("location.href") == origin

    reply = Say(chunks=["**Half** ", "done.\n```js\nlet a\n```"], stall_after=2)
    model.will(reply)
    await tab.type(f"hello{ENTER}")
    await tab.until(SHOWN, "hello|Half")
    await tab.type("a draft")
    await tab.reload()
    await tab.until(SHOWN, "hello|Half")
    assert await tab.evaluate("document.querySelector('textarea').value") == "a draft"
    reply.resume.set()
    await tab.until("document.querySelector('.hljs-keyword')?.innerText", "let")
    await tab.until("document.querySelector('.conversations .title')?.innerText", "hello")

    await duo.stop()
    await tab.type(ENTER)
    await tab.until("document.body.innerText.includes('Waiting to send')")
    await duo.start()
    await tab.until(f"{SHOWN}.endsWith('|a draft|ok')")
    assert [event.text for event in duo.events("channel.message", WEB)] == ["hello", "a draft"]
