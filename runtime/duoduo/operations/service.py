"""Start the daemon at login."""

from typing import Annotated, Any

from duoduo.operations import daemon
from duoduo.operations.registry import Context, Option, operation


@operation("service install", "caller")
def install(
    context: Context, *, dry_run: Annotated[bool, Option("Only print the definition.")] = False
) -> dict[str, Any]:
    """Run the daemon under systemd or launchd, as your own user."""
    from duoduo.lifecycle import login_items
    from duoduo.lifecycle.service import Service

    service = Service(context.home)
    if dry_run:
        return {"path": str(service.path), "text": service.definition().decode()}
    was_running = daemon.stop(context)["pid"]
    try:
        service.install()
    except BaseException:
        if was_running:
            daemon.start(context)
        raise
    login_items.bring_up_to_date(context.home)
    text = f"Installed and started {service.path}."
    if not service.launchd:
        text += " To keep it running after you log out, run `loginctl enable-linger`."
    return {"path": str(service.path), "text": text}


@operation("service uninstall", "caller")
def uninstall(context: Context) -> dict[str, Any]:
    """Stop the service and remove it. Nothing else is deleted."""
    from duoduo.lifecycle import login_items
    from duoduo.lifecycle.service import Service

    Service(context.home).remove()
    login_items.bring_up_to_date(context.home)
    return {"text": "duoduo no longer starts at login."}
