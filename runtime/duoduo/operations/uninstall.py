"""Delete everything that duoduo has stored."""

import sys
from typing import Annotated, Any

from duoduo.operations import daemon
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal


@operation("uninstall", "caller")
def uninstall(
    context: Context, *, yes: Annotated[bool, Option("Do not ask.")] = False
) -> dict[str, Any]:
    """List what will be deleted, ask, and delete it: memory, history, workspace files and keys."""
    from duoduo.gateways import windows
    from duoduo.installation import Installation
    from duoduo.lifecycle import login_items, removal
    from duoduo.lifecycle.service import Service
    from duoduo.remote import link

    service = Service(context.home)
    paths = [str(path) for path in removal.belongings(context.home)]
    items = login_items.all_items(context.home)
    for started_by in (service.path, *(item.path for item in items)):
        if started_by.exists():
            paths.append(str(started_by))
    context.progress("\n  ".join(["This deletes for good:", *paths]))
    for sentence in removal.what_stays(context.home):
        context.progress(sentence)
    if not yes and not _confirmed():
        advice = "Make a backup first, then confirm or pass --yes."
        raise Refusal("not_confirmed", f"Nothing was deleted. {advice}")
    service.remove()
    for item in items:
        windows.close_window(context.home, item.kind)
        item.path.unlink(missing_ok=True)
    link.switch(context.home, None)
    daemon.stop(context)
    removal.delete(context.home)
    program = Installation.running().program
    advice = "`make remove` in the checkout deletes one that `make daily` installed."
    text = f"Deleted {context.home.root}. The program stays, at {program}. {advice}"
    return {"deleted": paths, "text": text}


def _confirmed() -> bool:
    return sys.stdin.isatty() and input("Type `delete` to go on: ").strip().lower() == "delete"
