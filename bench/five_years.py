"""A five-year home against an empty one, and what slow work costs another conversation."""

import json
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import psutil
from tests.harness import Cli, until

from bench import old_home
from bench.homes import home, seconds
from duoduo.core import Core
from duoduo.events import Event, Input, Message, ModelUsage, Reply
from duoduo.home import Home
from duoduo.testing.clock import FakeClock
from duoduo.testing.model import ScriptedModel
from duoduo.testing.script import call

KEPT = Path(sys.prefix) / "five-year-home"  # It takes a while to build. Delete it to build anew.
NEEDS = ("prefeval",)
ROUNDS = 40
YOUNG_LINES = 120
SECRET = "hunter2-7Kq9"
chance = random.Random(3)


def script(request):
    if request.user.endswith("remove them") and not request.after_tool:
        return call("Shell", command="rm -r many", write=True)
    if request.user.endswith("touch one") and not request.after_tool:
        return call("Shell", command="date > many/0/0.txt", write=True)
    return "Hello there."


def operate(cli: Cli, name: str, **arguments):
    return cli.client.operate(name, arguments, lambda kind, value: None)


def configure(cli: Cli, setting: str) -> None:
    operate(cli, "session config", words=["set", setting], global_=True)


def fact() -> str:
    return f"my {old_home.sentence(chance, 6)}"


@contextmanager
def started(model: ScriptedModel, copy_of: Path | None = None) -> Iterator[Cli]:
    with home(model.variables()) as cli:
        if copy_of:
            shutil.copytree(copy_of, cli.home.root, symlinks=True)
        cli("daemon", "start")
        operate(cli, "tick", drain=True)
        yield cli


def five_year_home(data: Path) -> Path:
    if not KEPT.exists():
        with tempfile.TemporaryDirectory() as folder:
            built = Home(Path(folder) / "home", Path(folder) / ".env")
            old_home.build(built, data)
            shutil.move(built.root, KEPT)
    return KEPT


def wait_until_idle(cli: Cli) -> None:
    """A daemon reads its memory in the background for a while after it starts."""
    process = psutil.Process(operate(cli, "daemon status")["pid"])
    until(lambda: process.cpu_percent(interval=1) < 3, seconds=120)


def compare(
    label: str, action: Callable[[Cli], object], new: Cli, old: Cli, name: str = "an empty home"
) -> str:
    """The two take turns, so that a busy moment of the machine falls on both."""
    rounds = [[seconds(lambda cli=cli: action(cli)) for cli in (new, old)] for _ in range(ROUNDS)]
    young, aged = (median(side) for side in zip(*rounds[3:], strict=True))
    return f"{label}: {aged / young:.2f} times {name} ({aged * 1000:.1f} ms)"


def remember(cli: Cli) -> None:
    assert "Saved" in cli.turn("stdio:notes", f"/remember {fact()}")["payload"]["text"]


def ageing(empty: Cli, old: Cli) -> Iterator[str]:
    for cli in (empty, old):
        operate(cli, "tick", drain=True)
        wait_until_idle(cli)
    yield compare("idle tick", lambda cli: operate(cli, "tick"), empty, old)
    yield compare("warm turn", lambda cli: cli.turn("stdio:new", "hi"), empty, old)
    long_one = old_home.NEVER_CLEARED
    yield compare("the same, never cleared", lambda cli: cli.turn(long_one, "hi"), empty, old)
    yield compare("remembering", remember, empty, old)
    lines = {cli: operate(cli, "memory report")["lines"][0]["id"] for cli in (empty, old)}

    def why(cli: Cli) -> None:
        operate(cli, "memory why", text_or_id=[lines[cli]])

    yield compare("memory why", why, empty, old)
    yield beside("memory why", old, lambda: [why(old) for _ in range(50)])
    yield beside("remembering", old, lambda: [remember(old) for _ in range(20)])
    operate(old, "tick", drain=True)
    yield beside("idle ticks", old, lambda: [operate(old, "tick") for _ in range(100)])


def questions(empty: Cli, young: Cli, old: Cli, data: Path) -> Iterator[str]:
    """Unlike a greeting, a question is compared by meaning with the shelf, once a home has one."""
    items = old_home.prefeval(data)
    chance.shuffle(items)
    for item in items[:YOUNG_LINES]:
        young.turn("stdio:notes", f"/remember {item['preference']}")
    waiting = [item["question"] for item in items]

    def ask(cli: Cli, session: str) -> None:
        cli.turn(session, waiting.pop())

    for cli in (young, old):
        # The first question waits for the model, and for each line's vector.
        until(lambda cli=cli: seconds(lambda: ask(cli, "stdio:first")) < 1, seconds=600)
        assert not operate(cli, "daemon status")["problems"]
    yield compare("a new question", lambda cli: ask(cli, "stdio:a"), empty, old)
    against = f"a home of {YOUNG_LINES} lines"
    yield compare("a new question", lambda cli: ask(cli, "stdio:b"), young, old, against)


def long_reads(old: Cli) -> Iterator[str]:
    def often(name: str, **arguments) -> str:
        return beside(name, old, lambda: [operate(old, name, **arguments) for _ in range(5)])

    yield often("daemon status")
    yield often("session recent", count=40)
    configure(old, "recall.embeddings=false")  # Five years of passages would take hours to embed.
    operate(old, "recall", query="tea")  # The first builds the index.
    yield often("recall", query="coffee in the morning")


def beside(label: str, cli: Cli, work: Callable[[], object]) -> str:
    """Another conversation talks throughout. It starts afresh now and then, to stay as short."""
    session = f"stdio:beside-{chance.random()}"
    times: list[float] = []

    def talk() -> None:
        text = "/clear" if len(times) % 20 == 19 else "hi"
        times.append(seconds(lambda: cli.turn(session, text)))
        time.sleep(0.03)

    os.sync()  # What the benchmark itself has written is not the work's doing.
    for _ in range(40):
        talk()
    usual = median(times[3:])
    times.clear()
    took = []
    worker = threading.Thread(target=lambda: took.append(seconds(work)))
    worker.start()
    while worker.is_alive():
        talk()
    slowest = f"the slowest of {len(times)} other turns took {max(times) / usual:.1f} times"
    return f"{label}: {took[0]:.2f} s; {slowest} the usual"


def imported_entries(cli: Cli, count: int) -> Iterator[str]:
    configure(cli, "builtin.capable=false")
    path = cli.folder / "transcript.jsonl"
    said = {"conversation": "old", "ts": "2026-01-05T09:00:00Z", "speaker": "owner"}
    rows = [said | {"text": f"Remember that {fact()}.", "ref": str(n)} for n in range(count)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli("import", "transcript", path)
    yield beside(f"draining {count:,} imported entries", cli, lambda: drain(cli, count))


def pasted_lines(cli: Cli, count: int) -> Iterator[str]:
    def paste_and_drain() -> None:
        with (cli.home.kernel / "memory" / "CLAUDE.md").open("a") as board:
            board.write("".join(f"- {fact()}\n" for _ in range(count)))
        drain(cli, count)

    yield beside(f"draining {count:,} pasted lines", cli, paste_and_drain)


def drain(cli: Cli, lines: int) -> None:
    operate(cli, "tick", drain=True)
    pages = (cli.home.kernel / "memory").glob("*.md")
    assert sum(path.read_text().count("<!-- id:") for path in pages) >= lines


def many_files(cli: Cli, count: int) -> Iterator[str]:
    many = cli.home.workspace / "many"
    for number in range(count):
        path = many / str(number // 100) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(old_home.sentence(chance))
    for which in ("the first", "a later"):  # The first copies every file.
        label = f"{which} writing command among {count:,} files"
        yield beside(label, cli, lambda: cli.turn("stdio:files", "touch one"))
    with closing(cli.client.events(session="stdio:files")) as stream:
        cli.client.send("stdio:files", "remove them")
        for event in stream:
            if event["type"] == "approval.requested":
                operate(cli, "approvals allow", id=event["id"])
            elif event["type"] == "agent.result":
                break
    assert not many.exists()

    def undo() -> None:
        cli.turn("stdio:files", "/undo")
        cli.turn("stdio:files", "/allow")

    yield beside(f"/undo restoring {count:,} files", cli, undo)
    assert len(list(many.glob("*/*"))) == count


def long_history(cli: Cli, count: int) -> Iterator[str]:
    cli("daemon", "stop")
    clock = FakeClock()
    clock.jump(time.time() - clock.time())
    store = Core(cli.home, clock, {}).store
    for number in range(count):
        text = f"The password is {SECRET}." if number % 100 == 0 else old_home.sentence(chance)
        message = store.door.record("stdio:long", Message(text), origin="owner")
        reply = Reply(old_home.sentence(chance), (message.id,), silent=True)
        rest = [Input((message.id,), "builtin"), ModelUsage(False, "scripted"), reply]
        store.door.record_all([Event("stdio:long", body) for body in rest])
    store.close()
    cli("daemon", "start")
    label = f"spine redact over {count:,} turns"
    yield beside(label, cli, lambda: operate(cli, "spine redact", text=SECRET, yes=True))
    assert SECRET not in json.dumps(cli.spine())


BULK = {
    imported_entries: (100, 1000),
    pasted_lines: (100, 1000),
    many_files: (2000, 15_000),
    long_history: (1000, 10_000),
}


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def run(data: Path) -> Iterator[str]:
    kept = five_year_home(data)
    yield f"the kernel's .git: {megabytes(kept / 'kernel' / '.git'):.0f} MB"
    with ScriptedModel(script) as model:
        with started(model) as empty, started(model, copy_of=kept) as old:
            yield from ageing(empty, old)
            with started(model) as fresh, started(model) as young:
                yield from questions(fresh, young, old, data)
            yield from long_reads(old)
        for work, sizes in BULK.items():
            for size in sizes:
                model.requests.clear()
                with started(model) as cli:
                    yield from work(cli, size)
