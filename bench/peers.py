"""duoduo beside nanobot and Hermes on one scripted server, as a ratio to the better peer."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from bench.agents import Agent, Duoduo, Hermes, Nanobot
from bench.homes import seconds
from duoduo.testing.model import ScriptedModel

ROUNDS = 3
TARGETS = {
    "warm turn, median": 0.12,
    "one message from the command line": 0.07,
    "status, daemon up": 0.15,
    "status, daemon down": 0.15,
    "start to ready": 0.3,
    "idle memory, fresh": 0.42,
    "idle memory, after 33 turns": 0.37,
    'request size for "hi"': 0.27,
}


def run(data: Path) -> Iterator[str]:
    bubblewrap = shutil.which("bwrap")
    if not bubblewrap:
        yield "skipped: the peers call out by default, so they run only inside bubblewrap"
        return
    for agent in (Duoduo, Nanobot, Hermes):
        agent.install()
    results = _measure_offline(bubblewrap)
    for row, target in TARGETS.items():
        medians = {name: median(each[row] for each in results[name]) for name in results}
        print(f"    {medians}", file=sys.stderr)
        yield f"{row}: {_compared(medians, target)}"


def _measure_offline(bubblewrap: str) -> dict[str, list[dict[str, float]]]:
    isolated = [bubblewrap, "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    command = [*isolated, "--clearenv", sys.executable, "-m", "bench.peers"]
    return json.loads(subprocess.check_output(command))


def _compared(medians: dict[str, float], target: float) -> str:
    better = min(("Nanobot", "Hermes"), key=medians.get)
    ratio = medians["Duoduo"] / medians[better]
    verdict = "" if ratio <= target else ", MISSED"
    return f"{ratio:.2f} times {better} (target {target}{verdict})"


def _measure(agent: Agent, model: ScriptedModel) -> dict[str, float]:
    agent.set_up(model)
    agent.command("status")  # Each gets one unmeasured run, to fill its caches.
    figures = {"status, daemon down": _command_seconds(agent, "status")}
    start = time.perf_counter()
    with agent.daemon() as process:
        figures["start to ready"] = time.perf_counter() - start
        figures["idle memory, fresh"] = _idle_memory(process.pid)
        figures.update(_turn_figures(agent, model))
        figures["idle memory, after 33 turns"] = _idle_memory(process.pid)
        figures["status, daemon up"] = _command_seconds(agent, "status")
        figures["one message from the command line"] = _command_seconds(agent, "message")
    return figures


def _turn_figures(agent: Agent, model: ScriptedModel) -> dict[str, float]:
    model.requests.clear()
    turns = [seconds(agent.turn) for _ in range(33)]
    first = next(request for request in model.requests if request.tools)
    return {'request size for "hi"': len(first.raw), "warm turn, median": median(turns[3:])}


def _command_seconds(agent: Agent, name: str) -> float:
    return median(seconds(lambda: agent.command(name)) for _ in range(3))


def _idle_memory(pid: int) -> float:
    time.sleep(3)
    process = psutil.Process(pid)
    return (
        sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6
    )


def main() -> None:
    results: dict[str, list[dict[str, float]]] = {}
    with ScriptedModel(lambda request: "Hello there.") as model:
        for _ in range(ROUNDS):
            for kind in (Duoduo, Nanobot, Hermes):
                with tempfile.TemporaryDirectory() as home:
                    results.setdefault(kind.__name__, []).append(_measure(kind(Path(home)), model))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
