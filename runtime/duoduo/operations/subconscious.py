"""See the second loop."""

from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from duoduo.operations import layout
from duoduo.operations.registry import Context, operation

RECENT = 15


def _show(loop: dict[str, Any]) -> str:
    partitions = layout.table(
        "name", "pending", "failed", "last_run", "eligible_at", empty="No partition is enabled."
    )
    runs = layout.table(
        "ts", "partition", "outcome", "tokens", "error", empty="Nothing has run yet."
    )
    return f"{partitions(loop['partitions'])}\n\n{runs(loop['runs'])}"


@operation("subconscious", show=_show)
def subconscious(context: Context) -> dict[str, Any]:
    """Show the playlist, each partition's inbox, and the latest runs."""
    from duoduo.events import Event, PartitionRan
    from duoduo.session_kinds import PARTITION

    status = context.core.subconscious.status()
    failed = failed_signals(context)
    runs: list[Event] = []
    for partition in status["partitions"]:
        partition["failed"] = [path.stem for path in failed[partition["name"]]]
        partition["resting"] = is_resting(context, partition)
        session = PARTITION.key(partition["name"])
        runs += islice(context.core.store.mailboxes.backwards(session, PartitionRan), RECENT)
    runs.sort(key=lambda run: run.seq, reverse=True)
    return {**status, "runs": [{**run.body.to_json(), "ts": run.ts} for run in runs[:RECENT]]}


def failed_signals(context: Context) -> dict[str, list[Path]]:
    """By partition: the signals that were set aside."""
    from duoduo.subconscious.partitions import playlist
    from duoduo.subconscious.signals import Inbox

    partitions, _ = playlist(context.home)
    return {partition.name: Inbox(partition).failed() for partition in partitions}


def is_resting(context: Context, partition: dict[str, Any]) -> bool:
    """Whether a partition, as the status gives it, has work but must wait for its cooldown."""
    if not partition["pending"] or not partition["eligible_at"]:
        return False
    return datetime.fromisoformat(partition["eligible_at"]) > context.core.store.clock.now()
