"""See and accept skills."""

from pathlib import Path
from typing import Annotated, Any

from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import unknown

Workspace = Annotated[Path | None, Option("The workspace; by default the agent's own.")]


@operation("skills list", show=layout.table("name", "state", "path", empty="There are no skills."))
def list_skills(context: Context, *, workspace: Workspace = None) -> list[dict[str, Any]]:
    """List the skills of the kernel and of a workspace."""
    found = context.core.skills.find((workspace or context.home.workspace).resolve(), private=True)
    return [vars(skill) | {"path": str(skill.path)} for skill in found]


@operation("skills accept")
def accept(context: Context, name: str, *, workspace: Workspace = None) -> dict[str, Any]:
    """Let a workspace skill load, exactly as it is now."""
    waiting = {each["name"]: each for each in list_skills(context, workspace=workspace) if each["state"] == "waiting"}
    if name not in waiting:
        raise unknown("unknown_skill", "waiting skill", name, waiting)
    return {"text": context.core.skills.accept(waiting[name])}
