"""Start, stop and inspect the daemon."""

import os
import time
from collections.abc import Iterator
from typing import Annotated, Any

from duoduo import __version__
from duoduo.client import Client
from duoduo.operations import dispatch, layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure, Refusal

START_SECONDS = 30
SHOWN_SESSIONS = 30

_SESSIONS = layout.table(
    "key", "working", "waiting", "unread", "last_read", "subscribers", empty="No sessions yet."
)
_PARTITIONS = layout.table(
    *("name", "enabled", "cooldown_seconds", "budget.seconds", "budget.tokens", "runtime", "model"),
    empty="No partitions.",
)


@operation("daemon start", "caller")
def start(context: Context) -> dict[str, Any]:
    """Start the daemon in the background, and return when it is ready."""
    from duoduo.lifecycle.service import Service

    service = Service(context.home)
    # Where there is a service, the daemon stays under it, so that it comes back after a crash.
    if service.path.exists() and not _holder(context):
        service.start()
        _wait_until_up(context, service.name)
        pid = _holder(context)
    else:
        pid = dispatch.start_daemon(context.home)
    return {"pid": pid, "text": f"The daemon is running as process {pid}."}


def _wait_until_up(context: Context, service: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not Client.for_home(context.home).is_up():
        if time.monotonic() > deadline:
            cause = f"The service {service} did not come up. See `duoduo daemon logs`."
            raise Failure("daemon_failed", cause)
        time.sleep(0.05)


@operation("daemon run", "caller")
def run(context: Context) -> None:
    """Run the daemon in the foreground."""
    import runpy

    os.environ.update(context.home.variables())
    runpy.run_module("duoduo.daemon", run_name="__main__")


@operation("daemon stop", "caller")
def stop(context: Context) -> dict[str, Any]:
    """Stop the daemon. A turn that it cuts is taken up again at the next start."""
    from duoduo.store import locks

    pid = locks.end_holder(context.home.run / "daemon.lock")
    if pid is None:
        return {"pid": None, "text": "The daemon was not running."}
    return {"pid": pid, "text": "The daemon has stopped."}


@operation("daemon restart", "caller")
def restart(context: Context) -> dict[str, Any]:
    """Stop the daemon if it runs, and start it."""
    stop(context)
    return start(context)


@operation("daemon logs", "caller", show=str)
def logs(
    context: Context, *, lines: Annotated[int, Option("How many lines.", ("-n", "--lines"))] = 100
) -> Iterator[str]:
    """Print the end of the daemon's log."""
    for path in (context.home.var / "daemon.err", context.home.log):
        yield from layout.last_lines(path, lines)


def _show_status(status: dict[str, Any]) -> str:
    if not status["running"]:
        return "The daemon is not running. `duoduo daemon start` starts it."
    process = f"process {status['pid']}, version {status['version']}, {status['events']:,} events"
    rows = [
        ("daemon", process),
        ("socket", status["socket"]),
        *_subconscious_rows(status["cadence"], status["subconscious"]),
        ("runtime", _runtime_text(status["runtime"])),
        ("approvals", status["approvals"]),
        ("page", status["page"]["address"]),
        ("channels", [f"{each['kind']} {each['state']}" for each in status["channels"]]),
    ]
    if status.get("recall"):
        rows.append(("recall", status["recall"]))
    if status["settings_changed"]:
        areas = ", ".join(status["settings_changed"]).lower()
        rows.append(("settings", f"have changed: {areas}. See `duoduo settings changes`."))
    sections = [layout.pairs(rows), _show_sessions(status["sessions"])]
    return layout.with_problems(sections, status["problems"])


def _show_sessions(sessions: list[dict[str, Any]]) -> str:
    if len(sessions) <= SHOWN_SESSIONS:
        return _SESSIONS(sessions)
    shown = sorted(sessions, key=_liveliness, reverse=True)[:SHOWN_SESSIONS]
    rest = len(sessions) - SHOWN_SESSIONS
    return f"{_SESSIONS(shown)}\nAnd {rest:,} more, which `duoduo session list` shows."


def _liveliness(row: dict[str, Any]) -> tuple[object, ...]:
    is_unread = row["unread"] > 0
    return row["working"], row["waiting"], row["subscribers"], is_unread, row["last_read"] or ""


def _subconscious_rows(cadence: dict[str, Any], loop: dict[str, Any]) -> list[tuple[str, Any]]:
    seconds = cadence["interval_ms"] / 1000
    partitions = loop["partitions"]
    position = f"{loop['position']} of {len(partitions)}"
    pending = [f"{each['name']} {len(each['pending'])}" for each in partitions if each["pending"]]
    return [
        ("cadence", f"every {seconds:g} s; last tick {cadence['last_tick'] or 'not yet'}"),
        ("round", f"{loop['round']}, {position}; {loop['running'] or 'resting'}"),
        ("pending", pending),
    ]


def _runtime(context: Context) -> dict[str, Any]:
    """The default runtime, and whether a vendor's is using a sign-in or a key."""
    from duoduo.store import keys

    try:
        settings = context.core.store.config.host()
        account = context.core.runner.runtimes.account(settings)
        return {"name": settings[keys.RUNTIME], "account": account}
    except Refusal:  # The problems, or the next turn, name the cause.
        return {"name": None, "account": None}


def _runtime_text(runtime: dict[str, Any]) -> str:
    name = runtime["name"] or "unknown"
    return f"{name}, using a {runtime['account']}" if runtime["account"] else name


def _down(context: Context) -> dict[str, Any]:
    return {
        "running": False,
        "pid": None,
        "socket": str(context.home.socket),
        "version": __version__,
    }


@operation("daemon status", show=_show_status, when_down=_down)
async def status(context: Context) -> dict[str, Any]:
    """Show the heartbeat, the round, each session's readers, and anything that is wrong."""
    from duoduo.operations.session import list_sessions

    core = context.core
    problems = await core.problems()
    loop = core.subconscious.status()
    return _down(context) | {
        "running": True,
        "pid": os.getpid(),
        "events": core.store.spine.seq,
        "cadence": loop.pop("cadence"),
        "subconscious": loop,
        "runtime": _runtime(context),
        "sessions": await list_sessions(context),
        "approvals": len(core.approvals.pending()),
        "recall": core.memory.recall_backlog(),
        "settings_changed": core.drift.changed_areas(),
        **(core.daemon.status() if core.daemon else {}),
        "problems": problems,
    }


def _show_config(config: dict[str, Any]) -> str:
    places = [pair for pair in config.items() if pair[0] not in ("partitions", "problems")]
    sections = [layout.pairs(places), _PARTITIONS(config["partitions"])]
    return layout.with_problems(sections, config["problems"])


@operation("daemon config", show=_show_config)
async def config(context: Context) -> dict[str, Any]:
    """Show where things live, and each partition's effective schedule and runtime."""
    home = context.home
    core = context.core
    problems = await core.problems()
    return {
        "kernel_dir": str(home.kernel),
        "runtime_dir": str(home.root),
        "workspace_dir": str(home.workspace),
        "env_file": str(home.env_file),
        "socket": str(home.socket),
        "kind_descriptors": str(core.store.config.kind_path("<kind>")),
        "instance_descriptors": str(home.kernel / "channels" / "<kind>" / "<id>" / "descriptor.md"),
        "cadence_interval_ms": int(core.subconscious.interval() * 1000),
        "partitions": core.subconscious.config(),
        "problems": problems,
    }


def _holder(context: Context) -> int | None:
    from duoduo.store import locks

    return locks.holder(context.home.run / "daemon.lock")
