"""See, accept and share skills."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import structs

from duoduo.operations import layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal, unknown
from duoduo_base import atomic

_AGENTS = {"claude": "~/.claude/skills", "codex": "~/.codex/skills", "agents": "~/.agents/skills"}
Workspace = Annotated[Path | None, Option("The workspace; by default the agent's own.")]


@operation("skills list", show=layout.table("name", "state", "path", empty="There are no skills."))
def list_skills(context: Context, *, workspace: Workspace = None) -> list[dict[str, Any]]:
    """List the skills of the kernel and of a workspace."""
    found = context.core.skills.find((workspace or context.home.workspace).resolve(), private=True)
    return [structs.asdict(skill) | {"path": str(skill.path)} for skill in found]


@operation("skills accept")
def accept(context: Context, name: str, *, workspace: Workspace = None) -> dict[str, Any]:
    """Let a workspace skill load, exactly as it is now."""
    from duoduo.events import AcceptSkill

    waiting = {
        each["name"]: each
        for each in list_skills(context, workspace=workspace)
        if each["state"] == "waiting"
    }
    if name not in waiting:
        raise unknown("unknown_skill", "waiting skill", name, waiting)
    return {
        "text": context.core.skills.accept(
            AcceptSkill(waiting[name]["path"], waiting[name]["digest"])
        )
    }


@operation("skills install", "caller")
def install(
    context: Context,
    target: str,
    *,
    force: Annotated[bool, Option("Replace differing copies.")] = False,
) -> dict[str, Any]:
    """Copy duoduo's skills to another agent. TARGET is claude, codex, agents or a skills folder."""
    from duoduo.home import defaults

    folder = _skills_folder(target)
    shipped = defaults() / "skills"
    copies = {
        folder / path.relative_to(shipped): path.read_bytes() for path in shipped.rglob("*.md")
    }
    if not force:
        _refuse_to_overwrite(copies)
    for path, content in copies.items():
        atomic.write(path, content)
    count = len(list(shipped.glob("*/SKILL.md")))
    return {"folder": str(folder), "text": f"Copied {count} skills to {folder}."}


def _skills_folder(target: str) -> Path:
    if target not in _AGENTS and "/" not in target and not Path(target).is_dir():
        raise unknown("bad_value", "agent", target, _AGENTS)
    return Path(_AGENTS.get(target, target)).expanduser()


def _refuse_to_overwrite(copies: dict[Path, bytes]) -> None:
    differing = [
        str(path) for path in copies if path.exists() and path.read_bytes() != copies[path]
    ]
    if differing:
        cause = f"{', '.join(differing)} would be overwritten. Pass --force to do that."
        raise Refusal("skill_exists", cause)
