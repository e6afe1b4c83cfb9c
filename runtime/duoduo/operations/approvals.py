"""Answer what duoduo is waiting to do."""

from typing import Annotated, Any

from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import unknown
from duoduo.wording import local_minute


def _show(requests: list[dict[str, Any]]) -> str:
    return "\n\n".join(map(_entry, requests)) or "Nothing is waiting."


def _entry(request: dict[str, Any]) -> str:
    until = local_minute(request["expires"])
    rows = [f"{request['id']} in {request['session_key']}, until {until}", request["summary"]]
    rows += [f"Picture: {path}" for path in request["paths"]]
    return "\n".join(rows)


@operation("approvals list", show=_show)
def list_approvals(context: Context) -> list[dict[str, Any]]:
    """Show each waiting step exactly as it would run."""
    from duoduo.tools.approvals import describe

    listed = []
    for request in context.core.approvals.pending():
        folder = context.core.store.door.files(request.session_key)
        paths = [str(folder / each.file) for each in request.body.attachments]
        listed.append({**describe(request), "paths": paths})
    return listed


@operation("approvals allow")
async def allow(
    context: Context,
    id: str,
    *,
    always: Annotated[
        bool, Option("Allow such steps in that folder, site or app for good.")
    ] = False,
) -> dict[str, Any]:
    """Allow a waiting step once."""
    return {
        "text": await context.core.approvals.decide(
            id, True, always=always, source=context.caller.name or "cli"
        )
    }


@operation("approvals deny")
async def deny(
    context: Context,
    id: str,
    *,
    reason: Annotated[str, Option("Why, or what to do instead. The model reads it.")] = "",
) -> dict[str, Any]:
    """Decline a waiting step."""
    source = context.caller.name or "cli"
    return {"text": await context.core.approvals.decide(id, False, source=source, reason=reason)}


@operation("approvals always", show=lambda rules: "\n".join(rules) or "Nothing is always allowed.")
def always(
    context: Context, *, remove: Annotated[str, Option("A rule to remove, as it is listed.")] = ""
) -> list[str]:
    """List what is always allowed, or remove one rule."""
    from duoduo.store import keys

    rules = context.core.store.config.host()[keys.ALWAYS]
    if remove:
        if remove not in rules:
            raise unknown("unknown_rule", "rule", remove, rules)
        rules = [rule for rule in rules if rule != remove]
        context.core.approvals.set_always(rules)
        context.progress("Removed. What remains:" if rules else "Removed.")
    return rules
