"""Run the subconscious now."""

from typing import Annotated, Any

from duoduo.operations.registry import Context, Option, operation
from duoduo.operations.subconscious import failed_signals, is_resting
from duoduo.wording import local_minute


def _line(run: dict[str, Any]) -> str:
    return f"{run['partition']}: {run['outcome']}, {len(run['done'])} done. {run['error']}".strip()


@operation(
    "tick",
    show=lambda runs: "\n".join(map(_line, runs)) or "Nothing is ready to run.",
    failed=lambda runs: any(run["outcome"] == "error" for run in runs),
)
async def tick(
    context: Context,
    *,
    drain: Annotated[bool, Option("Ignore cooldowns, and tick until nothing is stale.")] = False,
    force: Annotated[bool, Option("Ignore cooldowns for this one tick.")] = False,
    retry: Annotated[bool, Option("The same, after putting the failed signals back.")] = False,
) -> list[dict[str, Any]]:
    """Run one tick of the subconscious now."""
    context.core.store.git.require_ready()
    subconscious = context.core.subconscious
    if retry:
        _put_back_failed(context)
    if drain:
        return [run.to_json() for run in await subconscious.drain()]
    run = await subconscious.tick(forced=force or retry)
    if run is None:
        _tell_of_rests(context)
        return []
    return [run.to_json()]


def _put_back_failed(context: Context) -> None:
    for paths in failed_signals(context).values():
        for path in paths:
            path.rename(path.with_suffix(".pending"))


def _tell_of_rests(context: Context) -> None:
    for partition in context.core.subconscious.status()["partitions"]:
        if is_resting(context, partition):
            rest = f"{partition['name']} rests until {local_minute(partition['eligible_at'])}"
            context.progress(f"{rest}. `duoduo tick --force` runs it anyway.")
