"""Find, name, reach and configure sessions."""

from typing import TYPE_CHECKING, Annotated, Any

from duoduo.operations import layout, registry
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure, Refusal

if TYPE_CHECKING:
    from duoduo.store.session_registry import Session


_COLUMNS = ("key", "alias", "working", "waiting", "unread", "last_read", "workspace")


@operation("session list", show=layout.table(*_COLUMNS, empty="No sessions yet."), inside=True)
async def list_sessions(
    context: Context, *, named: Annotated[bool, Option("Only those with an alias.")] = False
) -> list[dict[str, Any]]:
    """List the sessions."""
    import asyncio

    sessions = context.core.store.sessions.all()
    if named:
        sessions = [each for each in sessions if each.alias]
    if not context.sees_everything():
        sessions = [each for each in sessions if each.key == context.caller.name]
    return await asyncio.to_thread(lambda: [_row(context, each) for each in sessions])


def _row(context: Context, session: "Session") -> dict[str, Any]:
    core = context.core
    key = session.key
    return {
        "key": key,
        "session_key": key,
        "alias": session.alias or None,
        "shared": session.shared,
        "workspace": session.workspace or None,
        "working": key in core.conversations.working,
        "waiting": core.store.mailboxes.count(key, "inbox"),
        "unread": core.store.mailboxes.count(key, "outbox"),
        "last_read": session.last_read or None,
        "subscribers": core.notifier.subscribers(key),
    }


@operation("session recent", hidden=True)
async def recent(context: Context, count: int, query: str = "") -> list[dict[str, Any]]:
    """The terminal's latest conversations, or those with some words in their title."""
    directory = context.core.directory
    if query:
        found = await directory.titled(query, count, kind="stdio")
    else:
        found = await directory.newest(count, archived=False, kind="stdio")
    rows = [registry.as_json(each) for each in found]
    for row in rows:
        row["folder"] = row["folder"] or str(context.home.workspace)
    return rows


def _show_history(history: dict[str, Any]) -> str:
    return "\n\n".join(
        f"{each.get('name') or each['speaker']}: {each['text']}" for each in history["entries"]
    )


@operation("session history", show=_show_history)
def history(
    context: Context,
    target: str,
    *,
    count: Annotated[int, Option("How many events.", ("-n",))] = 120,
) -> dict[str, Any]:
    """Show what was said since a session was last cleared, and how full the window is."""
    from duoduo.sessions import transcript
    from duoduo.store.session_folder import SessionFolder

    core = context.core
    key = target if ":" in target else core.store.sessions.resolve(target).key
    forgotten = core.memory.memory_pages.forgotten()
    entries = transcript.entries(core.store, forgotten, key, max(0, count))
    folder = SessionFolder.of(core.store, key)
    use = transcript.context_use(folder, core.store.mailboxes.retracted())
    return {
        "entries": [registry.as_json(each) for each in entries],
        "working": key in core.conversations.working,
        "context": use.tokens,
        "window": use.window,
    }


@operation("session alias")
def alias(context: Context, target: str, name: str) -> dict[str, Any]:
    """Give a session a name. An empty name removes it."""
    sessions = context.core.store.sessions
    key = sessions.resolve(target).key
    name = " ".join(name.split())
    sessions.set_alias(key, name)
    return {"session_key": key, "alias": name, "text": f"{key} is now {name or 'unnamed'}."}


@operation("session notify", "daemon", inside=True)
def notify(
    context: Context,
    target: str,
    *,
    message: Annotated[str, Option("The text.", ("-m", "--message"))],
    force: Annotated[bool, Option("Send even if nobody reads that session.")] = False,
) -> dict[str, Any]:
    """Wake a session with a message. From a session's shell, it is sent as that session."""
    from duoduo.sessions.notify import notification_from

    core = context.core
    permissions = context.caller.permissions
    if permissions is None:
        event = core.notifier.send(target, message, None, force=force)
        key = event.session_key
        return {"event_id": event.id, "session_key": key, "text": f"Sent to {key}."}
    notification = notification_from(permissions, target, message, force)
    if not core.notifier.needs_approval(permissions, target):
        return {"text": core.notifier.deliver(notification)}
    summary = f"Notify {target} from {permissions.session}:\n{message}"
    request = core.approvals.propose(permissions.session, summary, notification)
    return {"approval": request.id, "text": f"This waits for the owner's approval as {request.id}."}


@operation("session model")
async def model(context: Context, target: str, value: str = "") -> dict[str, Any]:
    """Show a session's model and its layer, set it, or `reset` it."""
    return await _override(context, target, "model", value)


@operation("session effort")
async def effort(context: Context, target: str, value: str = "") -> dict[str, Any]:
    """Show a session's effort and its layer, set it, or `reset` it."""
    return await _override(context, target, "effort", value)


@operation("session compact", "daemon", failed=lambda result: "code" in result)
async def compact(context: Context, target: str) -> dict[str, Any]:
    """Have a session run /compact, and wait for the result."""
    from duoduo.events import Message
    from duoduo.store.door import Incoming

    core = context.core
    key = core.store.sessions.resolve(target).key
    message = core.submit(Incoming(key, Message("/compact"), "owner", "cli"))
    await core.conversations.idle(key)
    answer = core.store.mailboxes.answer_to(message)
    if answer is None:
        raise Failure("not_answered", f"{key} has not run /compact yet. It will when it can.")
    return answer.body.to_json()


@operation("session archive")
async def archive(context: Context, target: str) -> dict[str, Any]:
    """Put a session away once its work has finished. A new message brings it back."""
    core = context.core
    key = core.store.sessions.resolve(target).key
    await core.conversations.idle(key)
    await core.benches.end(key)
    if core.store.mailboxes.count(key, "inbox"):
        raise Refusal(
            "session_busy",
            f"{key} has unanswered messages. Start the daemon so that it answers them.",
        )
    core.store.projections.checkpoint()
    core.conversations.histories.drop(key)
    folder = core.store.sessions.archive(key)
    return {"session_key": key, "folder": str(folder), "text": f"Archived {key} in {folder}."}


@operation("session config", inside=True)
def config(
    context: Context,
    *words: str,
    global_: Annotated[bool, Option("The defaults for everything.", ("--global",))] = False,
    kind: Annotated[str, Option("The defaults for one kind of channel.")] = "",
    endpoint: Annotated[str, Option("For `profile set`: the model's own address.")] = "",
    credential: Annotated[
        str, Option("For `profile set`: a file with its key, or - for standard input.", reads=True)
    ] = "",
    api: Annotated[str, Option("For `profile set`: chat, responses or anthropic.")] = "",
    tiers: Annotated[
        str, Option("For `profile set`: aliases, as haiku=ID,sonnet=ID,opus=ID.")
    ] = "",
) -> dict[str, Any]:
    """Read or change settings.

    [TARGET] get [KEY] | set KEY=VALUE... | unset KEY... | profile set MODEL WINDOW |
    profile get|unset MODEL
    """
    from duoduo.operations.configuring import ProfileOptions, open_layer

    layer, rest = open_layer(context, list(words), global_, kind.lower())
    return layer.run(rest, ProfileOptions(endpoint, credential.strip(), tiers, api))


async def _override(context: Context, target: str, what: str, value: str) -> dict[str, Any]:
    from duoduo.sessions import overrides

    store = context.core.store
    # Such a session need not exist for its refusal to say where its model is chosen.
    key = target if store.kinds.of(target).model_from_file else store.sessions.resolve(target).key
    change = overrides.model if what == "model" else overrides.effort
    chosen = await change(context.core.runner, key, value)
    return {
        "session_key": key,
        "runtime": chosen.runtime,
        what: chosen.value,
        "layer": chosen.layer,
        "text": chosen.text,
    }
