"""Opening a conversation of 10,000 messages in Chromium, against an empty one."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright
from tests.harness import Cli

from bench.homes import home
from duoduo.clock import Clock
from duoduo.core import Core
from duoduo.events import Event, Input, Message, Reply, TurnUsage
from duoduo.testing.model import ScriptedModel

MESSAGES = 10_000
ROUNDS = 15
LONG = "web:long"
ANSWER = """Here is **answer {number}**, with a [link](https://example.org/{number}) and a list:

- The first point runs to about a line, as the points of real answers tend to do.
- The second has `code` in it.

| Leaves | Fare |
|---|--:|
| 09:38 | {number} |
"""
# Goes to a place, if it is given one, and resolves to the milliseconds until that has been painted.
# With none, it counts from the start of navigation.
PAINTED = """([selector, place]) => new Promise(resolve => {
  const start = place ? performance.now() : 0;
  if (place) location.hash = place;
  const look = () => document.querySelector(selector)
    ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)))
    : setTimeout(look, 2);
  look();
})"""
SHOWN = {"web:empty": ".welcome", LONG: ".reply"}


def run(data: Path) -> Iterator[str]:
    chromium = shutil.which("chromium")
    if not chromium:
        yield "skipped, without Chromium"
        return
    with ScriptedModel() as model, home(model.variables()) as cli, sync_playwright() as playwright:
        fill(cli)
        address = cli("web", "--print-url").stdout.strip()
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        for label, timed in (("loading the page", _loading), ("in an open page", _switching)):
            rounds = [[timed(tab, address, key) for key in SHOWN] for _ in range(ROUNDS)]
            empty, long = (median(times) for times in zip(*rounds, strict=True))
            yield f"{label}: {long / empty:.2f} times as long, {long:.0f} ms against {empty:.0f}"


def fill(cli: Cli) -> None:
    """Questions and their answers, as turns store them."""
    cli("init")
    store = Core(cli.home, Clock(), {}).store
    questions = [f"Question {number}?" for number in range(MESSAGES // 2)]
    for number, question in enumerate(questions):
        asked = f"e{store.spine.seq + 1}"
        usage = TurnUsage(context=5000, window=100_000)
        reply = Reply(ANSWER.format(number=number), (asked,), usage=usage)
        message = Event(LONG, Message(question), "owner", "web")
        store.door.record_all(
            [message, Event(LONG, Input((asked,), "builtin")), Event(LONG, reply)]
        )
    store.close()
    cli("daemon", "start")
    cli.client.operate("conversation read", {"key": LONG, "through": store.spine.seq}, print)


def _switching(tab: Page, address: str, key: str) -> float:
    """The page has not seen the conversation before."""
    tab.goto("about:blank")
    tab.goto(f"{address}#routines")
    tab.wait_for_selector(".conversations a")
    time.sleep(0.5)
    return tab.evaluate(PAINTED, [SHOWN[key], f"#chat?session={key}"])


def _loading(tab: Page, address: str, key: str) -> float:
    tab.goto("about:blank")
    time.sleep(0.2)
    tab.goto(f"{address}#chat?session={key}", wait_until="commit")
    return tab.evaluate(PAINTED, [SHOWN[key], ""])
