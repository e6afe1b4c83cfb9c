"""Bring a saved home back."""

from pathlib import Path
from typing import Annotated, Any

from duoduo.home import Home
from duoduo.operations.registry import Context, Option, operation


@operation("restore", "caller")
def restore(
    context: Context,
    file: Path,
    *,
    to: Annotated[Path | None, Option("The new home, if not ALADUO_HOME.")] = None,
) -> dict[str, Any]:
    """Unpack a backup into an empty home, which may have another path than the saved one."""
    from duoduo.lifecycle import restoring

    home = Home(to or context.home.root, context.home.env_file)
    context.progress(f"Checking and unpacking {file}.")
    note = restoring.restore(file, home)
    return {"home": str(home.root), "text": f"Restored {home.root}. {note}"}
