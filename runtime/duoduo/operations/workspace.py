"""See the files in duoduo's own workspace."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from duoduo.home import Home
from duoduo.operations import layout
from duoduo.operations.registry import Context, operation
from duoduo.refusal import Refusal


@operation("workspace list", show=layout.table("path", "size", "changed", empty="It is empty."))
async def list_files(context: Context, folder: str = "") -> list[dict[str, Any]]:
    """List the workspace, or a folder in it."""
    import asyncio

    rows = _rows(locate(context.home, folder), context.home.workspace)
    try:
        return await asyncio.to_thread(lambda: sorted(rows, key=_folders_first))
    except OSError as error:
        raise Refusal("no_such_folder", f"{folder}: {error.strerror}.") from None


def locate(home: Home, name: str) -> Path:
    """The real path of something in the workspace."""
    from duoduo.tool import Permissions
    from duoduo.tools import folders

    real, _ = folders.locate(name or ".", Permissions("", (), True, home.workspace, True), home)
    return real


def _rows(folder: Path, root: Path) -> Iterator[dict[str, Any]]:
    with os.scandir(folder) as found:
        for entry in found:
            if not entry.name.startswith(".") and not entry.is_symlink():
                with suppress(FileNotFoundError):  # A running command has just removed it.
                    yield _row(entry, root)


def _row(entry: os.DirEntry[str], root: Path) -> dict[str, Any]:
    status = entry.stat()
    return {
        "path": os.fsencode(os.path.relpath(entry, root)).decode(errors="replace"),
        "size": None if entry.is_dir() else status.st_size,
        "changed": datetime.fromtimestamp(status.st_mtime, UTC).isoformat(timespec="seconds"),
    }


def _folders_first(row: dict[str, Any]) -> tuple[bool, str]:
    return row["size"] is not None, row["path"]
