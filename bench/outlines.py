"""The characters that a look and five actions return, beside Playwright MCP's for the same steps.

It needs the Debian packages in PAGES, Chromium, and the peer in the data folder:
`npm install --prefix DATA/playwright-mcp @playwright/mcp@0.0.88`.
"""

import asyncio
import functools
import json
import random
import re
import shutil
import tempfile
from contextlib import closing
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

from mcp import ClientSession, StdioServerParameters, stdio_client
from playwright.sync_api import sync_playwright

from bench import homes
from duoduo.testing.model import ScriptedModel
from duoduo.testing.script import call

PEER = "playwright-mcp/node_modules/@playwright/mcp/cli.js"
NEEDS = (PEER,)
ROOT = Path("/usr/share")
PAGES = {
    "doc/python3.11/html/index.html": "python3.11-doc",
    "doc/python3.11/html/library/json.html": "python3.11-doc",
    "doc/python-django-doc/html/intro/tutorial01.html": "python-django-doc",
    "doc/postgresql-doc-15/html/tutorial-join.html": "postgresql-doc-15",
    "doc/postgresql-doc-15/html/datatype-numeric.html": "postgresql-doc-15",
    "doc/git-doc/git-commit.html": "git-doc",
    "doc/sqlite3/wal.html": "sqlite3-doc",
    "doc/apache2-doc/manual/en/urlmapping.html": "apache2-doc",
    "doc/debian-policy/policy.html/ch-binary.html": "debian-policy",
    "debian-reference/ch03.en.html": "debian-reference-en",
}
# The words of each visible link to another page here, if no link elsewhere has them too.
LINKS = """() => {
  const all = [...document.links].filter((link) => link.checkVisibility());
  const words = (link) => link.innerText.replace(/\\s+/g, " ").trim();
  const namesakes = (link) => all.filter((each) => words(each) === words(link));
  const isUnique = (link) => namesakes(link).every((each) => each.href === link.href);
  const leadsOn = (link) => link.origin === origin && link.pathname !== location.pathname;
  const isPlain = (link) => /^[\\w .,()“”-]{4,60}$/.test(words(link)) && !link.children[0];
  const fit = all.filter((link) => leadsOn(link) && isPlain(link) && isUnique(link));
  return [...new Set(fit.map(words))];
}"""


class Route(NamedTuple):
    """After a look: a click on the first link, back, Page Down, the second link, and Page Down."""

    url: str
    first: str
    second: str


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def serving():
    return homes.served(functools.partial(Files, directory=str(ROOT)))


def only_loopback():
    return "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def routes(base):
    """Both tools follow the same two links, drawn by a seed from anywhere on the page."""
    chance = random.Random(1)
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=[only_loopback()])
        page = browser.new_page()
        found = []
        for path in PAGES:
            page.goto(f"{base}/{path}")
            found.append(Route(page.url, *chance.sample(page.evaluate(LINKS), 2)))
        return found


def ref_in(text, words):
    found = re.findall(rf'link "{re.escape(words)}"[^\n]*?\[ref=(\w+)\]', text)
    return found[-1] if found else None


class Ours:
    """Where a link is not in what was returned, the search for it is counted too."""

    def __init__(self, cli, model, session):
        self.cli = cli
        self.model = model
        self.session = session
        self.size = 0

    def step(self, say="go on", **arguments):
        self.model.will(call("Browser", **arguments))
        with closing(self.cli.client.events(session=self.session)) as stream:
            self.cli.client.send(self.session, say)
            for event in stream:
                if event["type"] == "approval.requested":
                    self.cli("approvals", "allow", event["id"])
                elif event["type"] == "agent.tool_result":
                    result = event["payload"]
                elif event["type"] == "agent.result":
                    break
        assert not result["error"], result["text"]
        self.size += len(result["text"])
        return result["text"]

    def click(self, seen, words):
        ref = ref_in(seen, words) or ref_in(self.step(action="look", text=f'link "{words}"'), words)
        self.step(action="click", ref=ref)

    def follow(self, route):
        self.click(self.step(route.url, action="open", url=route.url), route.first)
        seen = self.step(action="back") + self.step(action="press", text="PageDown")
        self.click(seen, route.second)
        self.step(action="press", text="PageDown")
        return self.size


class Peer:
    """After an action it names a file that holds the new snapshot. Those are counted apart."""

    def __init__(self, session, folder):
        self.session = session
        self.folder = folder
        self.returned = 0
        self.in_files = 0

    async def step(self, tool, **arguments):
        result = await self.session.call_tool(f"browser_{tool}", arguments)
        text = "\n".join(part.text for part in result.content)
        assert not result.is_error, text
        named = re.findall(r"\[Snapshot\]\((.*?)\)", text)
        snapshot = "".join((self.folder / name).read_text() for name in named)
        self.returned += len(text)
        self.in_files += len(snapshot)
        return text + snapshot

    async def follow(self, route):
        await self.step("navigate", url=route.url)
        self.returned = 0  # Its look is the snapshot, so its navigation is not held against it.
        self.in_files = 0
        await self.step("click", target=ref_in(await self.step("snapshot"), route.first))
        seen = await self.step("navigate_back") + await self.step("press_key", key="PageDown")
        ref = ref_in(seen, route.second) or ref_in(await self.step("snapshot"), route.second)
        assert ref, route
        await self.step("click", target=ref)
        await self.step("press_key", key="PageDown")
        return self.returned, self.returned + self.in_files


async def peer_sizes(data, all_routes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        launch = {"executablePath": shutil.which("chromium"), "args": [only_loopback()]}
        settings = {"browser": {"browserName": "chromium", "launchOptions": launch}}
        (folder / "peer.json").write_text(json.dumps(settings))
        program = [shutil.which("node"), str(data.resolve() / PEER), "--config", "peer.json"]
        options = ["--headless", "--isolated", "--no-sandbox"]
        words = ["-i", f"HOME={folder}", "PATH=/usr/bin:/bin", *program, *options]
        server = StdioServerParameters(command="env", args=words, cwd=folder)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return [await Peer(session, folder).follow(route) for route in all_routes]


def our_sizes(all_routes):
    with ScriptedModel() as model, homes.home(model.variables()) as cli:
        cli("session", "config", "--global", "set", "recall.embeddings=false", "before_acting=act")
        cli("computer", "on")
        cli("daemon", "start")
        tools = [Ours(cli, model, f"stdio:page-{number}") for number in range(len(all_routes))]
        sizes = [tool.follow(route) for tool, route in zip(tools, all_routes, strict=True)]
        offered = [each["function"] for each in model.requests[0].body["tools"]]
    return sizes, {each["name"]: len(json.dumps(each)) for each in offered}


def run(data):
    absent = sorted({package for path, package in PAGES.items() if not (ROOT / path).exists()})
    if absent:
        yield f"skipped: install {' '.join(absent)}"
        return
    with serving() as base:
        all_routes = routes(base)
        theirs = asyncio.run(peer_sizes(data, all_routes))
        ours, schemas = our_sizes(all_routes)
    for path, size, (returned, whole) in zip(PAGES, ours, theirs, strict=True):
        yield f"{path}: {size:,} against {returned:,} returned, {whole:,} with its files"
    returned, whole = map(sum, zip(*theirs, strict=True))
    yield f"in all: {sum(ours):,} against {returned:,} returned, {whole:,} with its files"
    yield f"ratio: {sum(ours) / returned:.2f} as returned, {sum(ours) / whole:.2f} with files"
    yield f"schemas: Browser {schemas['Browser']:,} bytes, Desktop {schemas['Desktop']:,} bytes"
