"""A home that has been in use for five years, written through the product's own writers."""

import asyncio
import itertools
import json
import random
import re
import sys
import time

from duoduo.core import Core
from duoduo.events import OWNER, Compacted, Event, Input, Message, ModelUsage, Reply, RunOutcome
from duoduo.events import PartitionRan as Ran
from duoduo.memory import gate
from duoduo.memory.gate import Citation, Proposal
from duoduo.memory.pages import BOARD
from duoduo.subconscious.staleness import Cursors
from duoduo.testing.clock import FakeClock

DAYS = 5 * 365
EVENTS = 1_000_000
SESSIONS = 5000
GRADIENTS = 20_000  # Each in a commit of its own.
LINES = 2000
NEVER_CLEARED = "stdio:main"
EXCHANGES_IN_A_WINDOW = 30  # The long conversation is compacted this often.
SYLLABLES = [a + b for a in "bdgklmnprtvz" for b in "aiou"]
WORDS = ["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)][:50_000]
ZIPF = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(WORDS))))


def sentence(chance, length=12):
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=length))


def prefeval(data):
    paths = sorted((data / "prefeval").glob("*.json"))
    return [item for path in paths for item in json.loads(path.read_text())]


def everyday_words(data):
    """As often as people use them to state a preference. Made-up words are near to no question."""
    text = " ".join(item["preference"] for item in prefeval(data))
    return re.findall(r"\b[a-z]{4,}\b", text)


class Years:
    def __init__(self, core, everyday):
        self.core = core
        self.everyday = everyday
        self.store = core.store
        self.chance = random.Random(7)
        self.gradients = 0
        self.lines = 0
        self.uncompacted = 0

    async def live(self, day):
        share = day / DAYS
        while self.gradients < share * GRADIENTS:
            await self.learn(makes_line=self.lines < share * LINES)
        # A fifth of each day's talk is in the one conversation, and the rest in new ones.
        first = int((day - 1) / DAYS * (SESSIONS - 1))
        others = [f"stdio:{number}" for number in range(first, int(share * (SESSIONS - 1)))]
        exchanges = max(len(others) * 2, (int(share * EVENTS) - self.store.spine.seq) // 4)
        self.talk(NEVER_CLEARED, exchanges // 5)
        for session in others:
            self.talk(session, (exchanges - exchanges // 5) // len(others))

    def talk(self, session, exchanges):
        door = self.store.door
        said = [Message(sentence(self.chance)) for _ in range(exchanges)]
        messages = door.record_all([Event(session, each, "owner", "stdio") for each in said])
        board = self.core.memory.memory_pages.lines(OWNER, BOARD)
        drafts = []
        for message in messages:
            recalls = tuple(line.id for line in self.chance.sample(board, min(1, len(board))))
            drafts.append(Input((message.id,), "builtin", recalls=recalls))
            drafts.append(ModelUsage(False, "scripted", input=2000, output=100, cost=0.001))
            drafts.append(Reply(sentence(self.chance), (message.id,), silent=True))
        door.record_all([Event(session, each) for each in drafts])
        if session == NEVER_CLEARED:
            self.uncompacted += exchanges
            if self.uncompacted >= EXCHANGES_IN_A_WINDOW:
                self.uncompacted = 0
                summary = sentence(self.chance, 100)
                door.record(session, Compacted(summary, self.store.spine.seq, (), "builtin"))

    async def learn(self, makes_line):
        memory_pages = self.core.memory.memory_pages
        text = f"My {' '.join(self.chance.choices(self.everyday, k=8))}."
        source = self.store.door.record("stdio:0", Message(text, passive=True), origin="owner")
        evidence = [Citation(source.id, text)]
        async with self.store.git.commits_awaited():
            with self.core.memory.run("gradient-distiller") as writer:
                if makes_line:
                    proposal = Proposal(OWNER, "new", text, evidence, basis="explicit")
                    writer.keep(gate.admit(memory_pages, proposal))
                    self.lines += 1
                else:
                    tested = self.chance.choice(memory_pages.lines(OWNER, BOARD))
                    proposal = Proposal(OWNER, "helped", text, evidence, line=tested.id)
                    gradient = gate.admit(memory_pages, proposal)
                    writer.note(gradient)
                    memory_pages.mark_seen("tracker", [gradient.id])
        self.store.door.record(
            "partition:gradient-distiller", Ran("gradient-distiller", RunOutcome.SUCCESS, (), 0, "")
        )
        self.gradients += 1


async def _build(home, data, days):
    clock = FakeClock()
    clock.jump(time.time() - clock.time() - (days + 1) * 86_400)
    core = Core(home, clock, {})
    years = Years(core, everyday_words(data))
    for day in range(1, days + 1):
        await years.live(day)
        await core.memory.gather_gradients()
        clock.jump(86_400)
        if day % 73 == 0:
            print(f"    day {day} of {days}: {core.store.spine.seq:,} events", file=sys.stderr)
    distilled = {"gradient-distiller": core.store.spine.seq}
    core.subconscious.staleness.cursors.save(Cursors(live=distilled))
    await core.memory.index_history()
    async with core.store.git.objects_held():
        await core.close()


def build(home, data, days=DAYS):
    asyncio.run(_build(home, data, days))
