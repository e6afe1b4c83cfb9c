"""Move to a newer release, or back."""

from typing import Annotated, Any

from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal


@operation("upgrade", "caller")
def upgrade(
    context: Context,
    *,
    source: Annotated[str, Option("A wheel, folder or git+ address to use from now on.")] = "",
    rollback: Annotated[bool, Option("Go back to the build before the last upgrade.")] = False,
) -> dict[str, Any]:
    """Build a new environment, check it and each running channel, and switch to it.

    If anything fails, the build that was running stays.
    """
    from duoduo.lifecycle import builds
    from duoduo.lifecycle.upgrading import Upgrade
    from duoduo.store import locks

    if rollback and source:
        raise Refusal("bad_arguments", "Give either --source or --rollback.")
    address = "" if rollback else builds.own_source(source)
    with locks.held(context.home.run / "upgrade.lock", wait=False) as alone:
        if not alone:
            raise Refusal("upgrade_running", "Another upgrade is under way.")
        change = Upgrade(context.home, context.progress)
        build = change.back() if rollback else change.to_newest(address)
        version = change.version(build)
    if rollback:
        text = f"Went back to {version} ({build.name})."
    else:
        text = f"Upgraded to {version} ({build.name}). `duoduo kernel diff` shows newer defaults."
    return {"version": version, "build": str(build), "text": text}
