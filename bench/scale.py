"""A spine of a million events against an empty home, and recall over a million against 100,000."""

import asyncio
import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil
from tests.harness import MAIN, Cli

from bench.homes import home, seconds
from bench.old_home import sentence
from duoduo.core import Core
from duoduo.events import Cleared, Event, Message, ModelUsage, Reply
from duoduo.testing.clock import FakeClock
from duoduo.testing.model import ScriptedModel


def run(data: Path) -> Iterator[str]:
    with (
        ScriptedModel() as model,
        home(model.variables()) as empty,
        home(model.variables()) as tenth,
        home(model.variables()) as full,
    ):
        for cli, count in ((empty, 0), (tenth, 100_000), (full, 1_000_000)):
            asyncio.run(fill(cli, count))
        samples = [[_life(cli) for cli in (empty, full)] for _ in range(5)]
        for index, label in enumerate(("start to ready", "warm turn", "idle memory")):
            small, large = (median(pair[side][index] for pair in samples) for side in (0, 1))
            yield f"{label}: {large / small:.2f} times an empty home"
        small, large = _query_time(tenth), _query_time(full)
        yield f"recall: {large / small:.2f} times as long as over 100,000 events"


async def fill(cli: Cli, count: int) -> None:
    """A year of exchanges in 200 sessions. The measured session is then cleared."""
    cli("session", "config", "--global", "set", "recall.embeddings=false")
    clock, chance = FakeClock(), random.Random(7)
    clock.jump(time.time() - clock.time() - 366 * 86_400)
    core = Core(cli.home, clock, {})
    store = core.store
    for _ in range(count // 2500):
        drafts = []
        for seq in range(store.spine.seq + 1, store.spine.seq + 2500, 3):
            session = MAIN if (number := chance.randrange(200)) == 0 else f"stdio:{number}"
            said = sentence(chance)
            reply = sentence(chance)
            drafts.append(Event(session, Message(said, passive=True), "owner", "stdio"))
            drafts.append(Event(session, Reply(reply, (f"e{seq}",), silent=True)))
            drafts.append(
                Event(session, ModelUsage(False, "scripted", input=2000, output=100, cost=0.001))
            )
        store.door.record_all(drafts)
        clock.jump(365 * 86_400 * 2500 / count)
    store.door.record(MAIN, Cleared())
    await core.close()


def _life(cli: Cli) -> tuple[float, float, int]:
    ready = seconds(lambda: cli("daemon", "start"))
    turn = median(seconds(lambda: cli.turn(MAIN, "hi")) for _ in range(30))
    memory = psutil.Process(cli.json("daemon", "status")["pid"]).memory_info().rss
    cli("daemon", "stop")
    return ready, turn, memory


def _query_time(cli: Cli) -> float:
    cli("daemon", "restart")
    cli("recall", "index everything first")
    chance = random.Random(8)
    queries = [sentence(chance, 5) for _ in range(50)]
    return seconds(
        lambda: [cli.client.operate("recall", {"query": query}, print) for query in queries]
    )
