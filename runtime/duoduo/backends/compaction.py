"""Replacing older history with a summary. Nothing changes until the whole summary exists."""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from duoduo.backends import inputs, request
from duoduo.backends.backend import Outage, TurnInProgress
from duoduo.backends.request import Block, ModelLimits
from duoduo.events import Compacted, Event, Input, Step, ToolResult, Withheld, is_a, is_answer
from duoduo.memory import words
from duoduo.model_message import Prompt
from duoduo.refusal import Failure, Refusal
from duoduo.store import keys

MAX_REPLY_ROOM = 8000
MAX_SUMMARY_TOKENS = 3000
# Writes a summary of a text in at most so many words. A model that is not capable has none.
Summariser = Callable[[str, int], Awaitable[str]]


class _Room(NamedTuple):
    """Sizes that the prompt may have, in tokens, beside the tools."""

    working: int  # Above this, older history is summarised.
    roomy: int  # The most that leaves the model room to think and to reply.
    reply: int
    tools: int

    @classmethod
    def of(cls, turn: TurnInProgress, limits: ModelLimits, tools: int) -> "_Room":
        reply = min(limits.window // 8, MAX_REPLY_ROOM)
        roomy = limits.window - tools - 2 * reply
        working = turn.setup.settings[keys.WORKING_TOKENS] - tools
        return cls(min(working, roomy), roomy, reply, tools)


async def fit(
    turn: TurnInProgress, limits: ModelLimits, tools: int, summarise: Summariser | None
) -> Prompt:
    """The prompt to send. Compaction comes before the call: a full window leaves no way out."""
    _drop_old_views(turn, limits)
    await inputs.prepare(turn, turn.history.events)
    room = _Room.of(turn, limits, tools)
    whole = request.of_turn(turn, limits)
    size = request.size(whole)
    keep = _tokens_to_keep(turn, limits, room, size)
    if keep is None:
        return whole
    try:
        await _compact(turn, limits, keep, summarise)
    except (Refusal, Outage):
        raise
    except Failure as failure:
        _go_on_or_raise(turn, failure, still_fits=size <= room.roomy + room.reply * 3 // 2)
    return request.of_turn(turn, limits)


def _drop_old_views(turn: TurnInProgress, limits: ModelLimits) -> None:
    """Old outlines and pictures leave together, since each change costs the cached prefix."""
    views = turn.history.fleeting()
    allowed = min(limits.window, turn.setup.settings[keys.WORKING_TOKENS]) // 4
    if sum(map(_size_of_view, views)) <= allowed:
        return
    last_step = max((each.seq for each in turn.history.events if is_a(each, Step)), default=0)
    room = allowed // 4
    old = []
    for view in reversed(views):
        room -= _size_of_view(view)
        if room < 0 and view.seq < last_step and view is not views[-1]:
            old.append(view.seq)
    if old:
        turn.record(Withheld(outdated=tuple(old)))


def _size_of_view(view: Event[ToolResult]) -> int:
    return words.tokens(view.body.text) + request.IMAGE_TOKENS * len(view.body.images)


def _tokens_to_keep(
    turn: TurnInProgress, limits: ModelLimits, room: _Room, size: int
) -> int | None:
    """How much of the newest history a compaction would leave. None if none is due."""
    if size <= room.working:
        return None
    blocks = request.blocks(turn.history, turn.files, limits)
    least = _size_of_request(turn, blocks)
    if least > room.roomy + room.reply:
        raise _too_small(limits, least + room.tools)
    # A request that fills the working size by itself must not be compacted at every step.
    ceiling = min(room.roomy, max(room.working, least + room.working // 4))
    if size <= ceiling:
        return None
    return max(1, (ceiling - least) // 3, _unread(blocks, room.roomy - least))


def _go_on_or_raise(turn: TurnInProgress, failure: Failure, still_fits: bool) -> None:
    if failure.code == "context_overflow":  # The turn tries again with smaller pieces.
        raise failure
    if not still_fits:
        raise not_compacted(failure) from None
    turn.notice(not_compacted(failure).message, once=f"compact {turn.history.live()[0].id}")


async def on_request(
    turn: TurnInProgress, limits: ModelLimits, summarise: Summariser | None
) -> str:
    before = request.size(request.of_turn(turn, limits))
    try:
        if not await _compact(turn, limits, 0, summarise):
            return "There is nothing to compact yet."
    except (Refusal, Outage):
        raise
    except Failure as failure:
        raise not_compacted(failure) from None
    after = request.size(request.of_turn(turn, limits))
    return f"Compacted the history from about {before:,} to {after:,} tokens."


async def _compact(
    turn: TurnInProgress, limits: ModelLimits, keep: int, summarise: Summariser | None
) -> bool:
    """Summarise all but about `keep` tokens of the newest history, if there is anything else."""
    history = turn.history
    blocks = request.blocks(history, turn.files, limits)
    cut = _cut(blocks, turn, keep)
    pinned = [block.first.seq for block in blocks[:cut] if _is_request(block, turn)]
    if len(pinned) == cut:
        return False
    summary = await _summary(turn, limits, blocks[:cut], summarise)
    through = max(block.last_seq for block in blocks[:cut])
    later = [block.first.seq for block in blocks[cut:] if block.first.seq < through]
    runtime = turn.setup.settings[keys.RUNTIME]
    kept = (*pinned, *later)
    gone = [block for block in blocks[:cut] if block.first.seq not in pinned]
    freed = _freed(gone, request.summary_of(history), summary)
    turn.record(
        Compacted(summary, through, kept, runtime, history.began, history.local_only, freed)
    )
    return True


def _freed(gone: list[Block], old_summary: str, new_summary: str) -> int:
    before = words.tokens(old_summary) + sum(request.size_of(block.messages) for block in gone)
    return before - words.tokens(new_summary)


async def _summary(
    turn: TurnInProgress, limits: ModelLimits, blocks: list[Block], summarise: Summariser | None
) -> str:
    """With no summariser, the newest excerpts stand in."""
    summary = request.summary_of(turn.history, limits.left_out)
    working = min(limits.window, turn.setup.settings[keys.WORKING_TOKENS])
    limit = min(working // 10, MAX_SUMMARY_TOKENS)
    for chunk in _chunks(blocks, limits.window // 2):
        if summarise:
            record = f"Summary so far:\n{summary or '(none)'}\n\nWhat came next:\n{chunk}"
            summary = await summarise(record, limit // 2)
        else:
            summary = f"{summary}\n{chunk}"[-limit:]
        if not summary.strip():
            raise Failure("bad_model_output", "The model returned an empty summary.")
        summary = words.clip(summary.strip(), limit)
    return summary


def _is_request(block: Block, turn: TurnInProgress) -> bool:
    """Whether a block is part of what the running turn was asked, which is kept word for word."""
    live = turn.history.live()
    return is_a(block.first, Input) and bool(live) and block.first.seq >= live[0].seq


def _size_of_request(turn: TurnInProgress, blocks: list[Block]) -> int:
    asked = [block for block in blocks if _is_request(block, turn)]
    return request.size(request.assemble(turn.setup.system, turn.history, asked))


def _unread(blocks: list[Block], room: int) -> int:
    """The size of the tool results that the model is waiting for, if they fit comfortably."""
    if not blocks or not is_a(blocks[-1].first, Step):
        return 0
    size = request.size_of(blocks[-1].messages)
    return size if size <= room // 2 else 0


def _cut(blocks: list[Block], turn: TurnInProgress, keep: int) -> int:
    """How many blocks to summarise. The rest starts an exchange or belongs to the running turn."""
    is_request = [_is_request(block, turn) for block in blocks]
    first_live = is_request.index(True) if any(is_request) else len(blocks)
    cut = len(blocks)
    for index in reversed(range(len(blocks))):
        if not is_request[index]:
            keep -= request.size_of(blocks[index].messages)
        if keep < 0:
            break
        starts_exchange = index > 0 and is_answer(blocks[index - 1].first)
        if index >= first_live or starts_exchange:
            cut = index
    return cut


def _chunks(blocks: list[Block], limit: int) -> Iterator[str]:
    """The history in pieces that each fit the window, however large the whole is."""
    chunk: list[str] = []
    size = 0
    for block in blocks:
        text = words.clip(request.as_text(block), limit // 2)
        if size + words.tokens(text) > limit:
            yield "\n".join(chunk)
            chunk = []
            size = 0
        chunk.append(text)
        size += words.tokens(text) + 1
    yield "\n".join(chunk)


def _too_small(limits: ModelLimits, needed: int) -> Failure:
    name = limits.model or "the model"
    return Failure(
        "window_too_small",
        f"This request takes about {needed:,} tokens, which leaves no room for a reply in "
        f"{name}'s window of {limits.window:,}. Send less, attach it as a file, or set the real "
        "window in the model's profile.",
    )


def not_compacted(failure: Failure) -> Failure:
    cause = f"Compaction failed, so the history is unchanged. {failure.message}"
    return Failure("compaction_failed", cause)
