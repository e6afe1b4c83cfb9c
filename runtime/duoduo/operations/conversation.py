"""Conversations as the page shows them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from duoduo.operations.registry import Context, as_json, operation
from duoduo.refusal import Failure, Refusal

if TYPE_CHECKING:
    from duoduo.core import Core
    from duoduo.memory.recall import Hit
    from duoduo.sessions.directory import Describer
    from duoduo.store.settings import Settings

Json = dict[str, Any]
_LATEST = 40


@operation("conversation list", hidden=True)
async def list_conversations(
    context: Context, *, count: int = _LATEST, query: str = "", archived: bool = False
) -> Json:
    """The latest conversations, or those with some words in their title."""
    core = context.core
    count = max(0, count)
    if query.strip():
        found = await core.directory.titled(query, count + 1)
    else:
        found = await core.directory.newest(count + 1, archived=archived)
    rows = [as_json(each) for each in found[:count]]
    for row in rows:
        row["working"] = row["key"] in core.conversations.working
    return {"conversations": rows, "more": len(found) > count}


@operation("conversation stretch", hidden=True)
async def stretch(
    context: Context, key: str, *, before: int = 0, after: int | None = None, count: int = 60
) -> Json:
    """The newest part of a conversation, or the part before or after the event of some number."""
    import asyncio

    from duoduo.sessions import transcript
    from duoduo.sessions.scrollback import Scrollback
    from duoduo.store.session_folder import SessionFolder

    core = context.core
    newest = core.store.spine.seq
    folder = SessionFolder.of(core.store, key)
    scrollback = Scrollback(folder, core.memory.memory_pages.forgotten(), newest)
    retracted = core.store.mailboxes.retracted()
    unread = core.store.mailboxes.count(key, "outbox")
    state = {"working": key in core.conversations.working, "unread": unread}

    def read() -> Json:
        if after is None:
            found = scrollback.ending_at(before - 1 if before else newest, count)
        else:
            found = scrollback.following(after, count)
        use = transcript.context_use(folder, retracted)
        return {**as_json(found), **state, **use._asdict(), "spoke": scrollback.last_spoke()}

    return await asyncio.to_thread(read)


@operation("conversation about", hidden=True)
async def about(context: Context, key: str) -> Json:
    """A conversation's title, folder and model. This neither creates it nor brings it back."""
    from duoduo.store import keys
    from duoduo.store.session_folder import SessionFolder
    from duoduo.store.session_registry import Session

    core = context.core
    folder = SessionFolder.of(core.store, key)
    state = folder.state() or Session(key)
    kind = core.store.kinds.of(key)
    settings = core.store.config.session(key, state.overrides)
    return {
        "title": core.directory.describer().title(folder),
        "archived": folder.is_archived,
        "writable": kind.has_reader and not kind.is_mailbox,
        "shared": state.shared,
        "folder": state.workspace,
        "model": await model_name(core, settings),
        "own_model": keys.model(settings[keys.RUNTIME]).name in state.overrides,
    }


async def model_name(core: "Core", settings: "Settings") -> str:
    from duoduo.store import keys

    runtime = settings[keys.RUNTIME]
    try:
        return (await core.runner.runtimes[runtime].describe(settings)).name or runtime
    except Failure:  # A turn says what is wrong with it.
        return settings[keys.model(runtime)] or runtime


@operation("conversation folders", hidden=True)
async def likely_folders(context: Context) -> list[str]:
    """The folders of the latest conversations, the added ones, and those in the workspace."""
    from duoduo.operations.folder import list_folders
    from duoduo.operations.workspace import list_files

    latest = await context.core.directory.newest(_LATEST, archived=False)
    found = [each.folder for each in latest if each.folder]
    found += list_folders(context)
    for row in await list_files(context):
        if row["size"] is None:
            found.append(str(context.home.workspace / row["path"]))
    return list(dict.fromkeys(found))


@operation("conversation models", hidden=True)
async def models(context: Context, key: str) -> list[str]:
    """The models that a conversation could switch to."""
    from duoduo.backends import services
    from duoduo.store import keys

    settings = context.core.store.settings(key)
    served = await context.core.runner.runtimes[settings[keys.RUNTIME]].choices(settings)
    return list(dict.fromkeys([*settings.names_under("profile"), *services.for_chat(served)]))


@operation("conversation open", hidden=True)
def open_conversation(context: Context, key: str) -> Json:
    """Create a conversation, or take it out of the archive."""
    return {"key": context.core.store.sessions.open(key).key}


@operation("conversation folder", hidden=True)
def choose_folder(context: Context, key: str, path: str = "") -> Json:
    """Choose the folder that a conversation works in. With no path, it is duoduo's own."""
    from msgspec import structs

    from duoduo.tools import folders

    sessions = context.core.store.sessions
    folder = ""
    if path.strip():
        typed = context.home.workspace / Path(path.strip()).expanduser()
        folder = str(folders.check(typed, context.home))
    sessions.update(structs.replace(sessions.open(key), workspace=folder))
    return {"folder": folder}


@operation("conversation read", hidden=True)
def mark_read(context: Context, key: str, through: int) -> Json:
    """Acknowledge what a conversation has said up to the event of this number."""
    from duoduo.events import ApprovalRequested, Delivered

    store = context.core.store
    seen = [event for event in store.mailboxes.outbox(key) if event.seq <= through]
    # A request for approval stays in the outbox until it is decided.
    seqs = tuple(event.seq for event in seen if not isinstance(event.body, ApprovalRequested))
    if seqs:
        store.door.record(key, Delivered(seqs))
        store.mark_read(key)
    return {"acknowledged": len(seqs)}


@operation("conversation stop", "daemon", hidden=True)
async def stop(context: Context, key: str) -> Json:
    """Stop the running turn, as /cancel does."""
    return {"stopped": await context.core.conversations.cancel(key)}


@operation("conversation again", "daemon", hidden=True)
def again(context: Context, message: str, text: str | None = None) -> Json:
    """Undo the last exchange and send its message again, with its files, in new words if given."""
    from duoduo.sessions.retrying import last_exchange_again
    from duoduo.store.door import MAX_MESSAGE_BYTES

    core = context.core
    if text and len(text.encode(errors="replace")) > MAX_MESSAGE_BYTES:
        raise Refusal("message_too_large", "A message may hold up to 1 MB of text.")
    sending = last_exchange_again(core.store, core.store.spine.require(message), text)
    return {"events": [core.submit(incoming).id for incoming in sending]}


@operation("conversation search", hidden=True)
async def search(context: Context, query: str, *, count: int = 20) -> list[Json]:
    """As `recall`, with the words that were found and the title of the conversation."""
    core = context.core
    hits = await core.memory.recall.search(query, count, context.audiences())
    describer = core.directory.describer()
    return [_hit_row(core, describer, hit, query) for hit in hits]


def _hit_row(core: "Core", describer: "Describer", hit: "Hit", query: str) -> Json:
    from duoduo.sessions.excerpts import excerpt
    from duoduo.store.session_folder import SessionFolder

    row = {**vars(hit), **as_json(excerpt(hit.text, query))}
    del row["text"]
    source = core.store.spine.find(hit.event_id)
    row["said_in"] = source.session_key if source else ""
    if hit.line:
        row["audience"] = core.memory.memory_pages.ledger.versions[hit.line][-1].audience
    else:
        row["title"] = describer.title(SessionFolder.of(core.store, hit.session_key))
    return row
