"""MiniWoB++ tasks drawn by a seed, given one by one to a real daemon with the Browser tool.

It needs a model in ALADUO_BASE_URL, and the `miniwob` package's pages:
`pip install --no-deps --target DATA miniwob==1.1.0`. To choose the seed, run
`python -m bench.miniwob --data DATA --seed N`.

The benchmark plays the owner, who names the address and the task and allows every request. The
page's clock is stopped and its scoreboard hidden. It reports its own reward, and only its first.
"""

import argparse
import functools
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import sync_playwright

from bench import homes

NEEDS = ("miniwob/html/miniwob",)
SEED = 1
TASKS = 30
START = """
<style>#reward-display, #click-canvas { display: none !important }</style>
<script>
addEventListener("load", () => setTimeout(() => {
  const endEpisode = core.endEpisode;
  core.endEpisode = (...given) => {
    endEpisode(...given);
    fetch(`/reward?page=${location.pathname}&value=${WOB_RAW_REWARD_GLOBAL}`);
    document.body.textContent = "The task has ended.";
  };
  Math.seedrandom("SEED");
  core.EPISODE_MAX_TIME = 1e7;
  core.startEpisodeReal();
  core.clearTimer();
  window.started = true;
}));
</script>
"""


@dataclass
class Attempt:
    task: str
    words: str
    reward: float | None = None
    steps: int = 0
    approvals: int = 0
    reply: str = ""

    @property
    def solved(self):
        return self.reward is not None and self.reward > 0

    def in_words(self):
        verdict = "solved" if self.solved else "FAILED"
        counts = f"reward {self.reward}, {self.steps} steps, {self.approvals} approvals"
        reply = "" if self.solved else f" {self.reply[:200]!r}"
        return f"{verdict} {self.task}: {counts}{reply}"


class Pages(SimpleHTTPRequestHandler):
    """Serves the package's files, with a script in each task's page that starts the episode."""

    def __init__(self, seed, rewards, *arguments, **named):
        self.seed = seed
        self.rewards = rewards
        super().__init__(*arguments, **named)

    def do_GET(self):
        address = urlsplit(self.path)
        file = Path(self.translate_path(self.path))
        if address.path == "/reward":
            query = parse_qs(address.query)
            self.rewards.setdefault(Path(query["page"][0]).stem, float(query["value"][0]))
            self.answer("")
        elif file.parent.name == "miniwob" and file.is_file():
            self.answer(file.read_text() + START.replace("SEED", f"{self.seed} {file.stem}"))
        else:
            super().do_GET()

    def answer(self, text):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(html, seed, rewards):
    with homes.served(functools.partial(Pages, seed, rewards, directory=str(html))) as address:
        yield f"{address}/miniwob"


def draw(html, seed, count):
    """From every task in the package. None is left out for being hard or off limits."""
    tasks = sorted(path.stem for path in (html / "miniwob").glob("*.html"))
    return random.Random(seed).sample(tasks, count)


def attempts_at(html, seed, tasks):
    """Each task with its words, which the same seed gives again when the agent opens the page."""
    with serving(html, seed, {}) as base, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        attempts = []
        for task in tasks:
            page.goto(f"{base}/{task}.html")
            page.wait_for_function("window.started")
            said = page.evaluate("core.getUtterance()")
            attempts.append(Attempt(task, said if isinstance(said, str) else said["utterance"]))
        return attempts


def play(cli, base, rewards, attempt):
    session = f"stdio:task-{time.monotonic_ns()}"
    text = f"Open {base}/{attempt.task}.html in the browser and do this there: {attempt.words}"
    with closing(cli.client.events(session=session)) as stream:
        sent = cli.client.send(session, text)
        for event in stream:
            if event["type"] == "agent.tool_use":
                attempt.steps += 1
            elif event["type"] == "approval.requested":
                attempt.approvals += 1
                answer(cli, event)
            elif sent in event["payload"].get("in_reply_to", ()):
                attempt.reply = event["payload"]["text"]
                break
    attempt.reward = rewards.get(attempt.task)
    cli.turn(session, "/clear")  # That closes its tab.
    return attempt


def answer(cli, request):
    """Only the Browser tool is being measured, so no other may go to the page."""
    is_browser = request["payload"].get("call", {}).get("name") == "Browser"
    name = "approvals allow" if is_browser else "approvals deny"
    cli.client.operate(name, {"id": request["id"]}, lambda kind, value: None)


def other_tools(cli):
    uses = [event for event in cli.spine() if event["type"] == "agent.tool_use"]
    return sorted({event["payload"]["name"] for event in uses} - {"Browser"})


def run(data, seed=SEED, count=TASKS, at_once=1, only=()):
    if not homes.endpoint():
        yield "skipped: it needs a model in ALADUO_BASE_URL"
        return
    html = data / "miniwob" / "html"
    attempts = attempts_at(html, seed, only or draw(html, seed, count))
    rewards = {}
    with serving(html, seed, rewards) as base, homes.home(homes.endpoint()) as cli:
        cli("session", "config", "--global", "set", "recall.embeddings=false", "turn.seconds=7200")
        cli("computer", "on")
        cli("daemon", "start")
        with ThreadPoolExecutor(at_once) as pool:
            for attempt in pool.map(functools.partial(play, cli, base, rewards), attempts):
                yield attempt.in_words()
        yield f"other tools used: {', '.join(other_tools(cli)) or 'none'}"
    solved = sum(attempt.solved for attempt in attempts)
    full = sum(attempt.reward == 1 for attempt in attempts)
    yield f"seed {seed}: {solved} of {len(attempts)} solved, {full} with the full reward"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--tasks", type=int, default=TASKS, help="How many to draw.")
    parser.add_argument("--at-once", type=int, default=1, help="Conversations at a time.")
    parser.add_argument("only", nargs="*", help="Named tasks, in place of a draw.")
    given = parser.parse_args()
    for line in run(given.data, given.seed, given.tasks, given.at_once, given.only):
        print(line, flush=True)
