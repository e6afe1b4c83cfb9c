"""Search what was said."""

from typing import Annotated, Any

from duoduo.operations.registry import Context, Option, operation


def _show(hits: list[dict[str, Any]]) -> str:
    return "\n".join(map(_row, hits)) or "Nothing found."


def _row(hit: dict[str, Any]) -> str:
    place = hit["ref"] or hit["event_id"]
    return " ".join(f"{hit['ts'][:10]} {place} {hit['speaker']}: {hit['text'][:300]}".split())


@operation("recall", show=_show, inside=True)
async def recall(
    context: Context, query: str, *, k: Annotated[int, Option("How many results.", ("-k",))] = 10
) -> list[dict[str, Any]]:
    """Search conversations and the pages of memory, best first."""
    search = context.core.memory.recall.search
    hits = await search(query, k, context.audiences(), progress=context.progress)
    return [vars(hit) for hit in hits]
