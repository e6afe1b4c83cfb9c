"""Save the home."""

from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

from duoduo.operations import dispatch
from duoduo.operations.registry import Context, Option, operation


def _with_no_daemon(context: Context, file: Path, *, secrets: bool = False) -> dict[str, Any]:
    """Opening the core would write to the home, which may be full or read-only."""
    import asyncio

    from duoduo.store import locks

    if not context.home.kernel.exists():
        dispatch.call(context, "init")
    with ExitStack() as stack:
        with suppress(OSError):  # Where the lock cannot be taken, nobody else can write either.
            stack.enter_context(locks.held(context.home.run / "writer.lock", wait=False))
        return asyncio.run(backup(context, file, secrets=secrets))


@operation("backup", when_down=_with_no_daemon)
async def backup(
    context: Context,
    file: Path,
    *,
    secrets: Annotated[bool, Option("Include .env and sign-in tokens.")] = False,
) -> dict[str, Any]:
    """Write the kernel, the state and the workspace to a .tar.gz file, and check it."""
    from duoduo.lifecycle import backups

    git = context.opened.store.git if context.opened else None
    async with git.objects_held() if git else nullcontext():
        at_rest = git.settled if git else None
        saved = await backups.back_up(context.home, file, secrets=secrets, at_rest=at_rest)
    count = sum(name.startswith("home/") for name in saved.digests)
    text = f"Saved {count:,} files in {file}, {'with' if secrets else 'without'} secrets."
    if saved.outside:
        text += f" These are saved as links, without what they lead to: {', '.join(saved.outside)}."
    return {"path": str(file), "files": count, "text": text}
