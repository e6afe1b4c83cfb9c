"""Read the kernel, and propose changes to it, from a session's shell."""

from typing import Annotated, Any

from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal


def _private(context: Context) -> None:
    if context.caller.reach and not context.caller.reach.connected:
        raise Refusal("owner_only", "The kernel cannot be read or changed from this conversation.")


@operation("kernel show", inside=True)
def show(context: Context, path: str) -> dict[str, Any]:
    """Print a file of the kernel, such as config/global.md."""
    from duoduo.store import files

    _private(context)
    if not (file := context.core.kernel_changes.locate(path)).is_file():
        raise Refusal("kernel_path", f"The kernel has no file {path}.")
    return {"text": files.read(file).removesuffix("\n")}


@operation("kernel propose", inside=True)
def propose(
    context: Context,
    path: str,
    *,
    content: Annotated[str, Option("The new content: a file, or - for standard input.", ("--from",), reads=True)],
) -> dict[str, Any]:
    """Offer the owner a diff for a file of the kernel. Nothing changes until they allow it."""
    _private(context)
    request = context.core.kernel_changes.propose(context.caller.name or "stdio:main", path, content)
    return {"approval": request.id, "text": f"This change waits for the owner's approval as {request.id}."}
