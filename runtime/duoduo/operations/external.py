"""The external view: all that a connected assistant can read and write.

Scopes and the view are enforced here, so the process that faces the internet is never sent more. Each call names its
connection by the digest of its token.
"""

import json
import re
from typing import TYPE_CHECKING, Any

from duoduo.channel import MAIL_SCOPES
from duoduo.home import kind_of
from duoduo.operations.registry import Context, operation
from duoduo.refusal import Failure, Refusal, unknown

if TYPE_CHECKING:
    from duoduo.sessions.assistants import Assistants, Connection

Json = dict[str, Any]
MAX_WAITING = 20


@operation("external context", hidden=True)
def get_context(context: Context, digest: str) -> Json:
    from duoduo.store import descriptors

    me, core = _holder(context, digest, "context:read"), context.core
    paths = (context.home.kernel / "config" / "tether.md", core.store.config.instance_path(me.mailbox))
    board = [{"text": line.text, "standing": line.standing} for line in core.memory.book.board("owner")]
    guidance = "\n\n".join(filter(None, (descriptors.load(path).body.strip() for path in paths)))
    found = {"you": me.mailbox, "scopes": me.scopes, "now": core.store.clock.now().isoformat(timespec="seconds")}
    mail = {"unread_mail": len(_assistants(context).unread(me.mailbox))} if me.reads_mail else {}
    return found | {"guidance": guidance, "board": board} | mail


@operation("external memory", hidden=True)
def read_memory(context: Context, digest: str, path: str = "", offset: int = 0) -> Json:
    from duoduo.sessions import outside
    from duoduo.store import files
    from duoduo.tools import folders

    _holder(context, digest, "memory:read")
    pages = outside.pages(book := context.core.memory.book)
    if not path:
        return {"pages": pages}
    if (name := path.removesuffix(".md") + ".md") not in pages:
        raise unknown("unknown_page", "page of memory", path, pages)
    real = book.folder("owner").resolve() / name
    text = context.core.store.door.mask()(files.decode(folders.read_bytes(real, 20_000_000), real))
    end = max(0, offset) + outside.PAGE_CHARS
    return {"path": name, "text": text[max(0, offset) : end], "next_offset": end if end < len(text) else None}


@operation("external recall", hidden=True)
async def recall(context: Context, digest: str, query: str, limit: int = 10) -> Json:
    from duoduo.memory.memory import withheld
    from duoduo.sessions import outside

    with_events = "events:read" in _holder(context, digest, "memory:read").scopes
    memory, audiences = context.core.memory, ("owner", "*") if with_events else ("owner",)
    hits = await memory.recall.search(
        query, limit, audiences, lambda event: with_events and not withheld(event) and bool(outside.view(event))
    )
    pages = outside.pages(memory.book)
    ours = {line.id for line in memory.book.lines("owner") if line.page in pages}
    return {
        "results": [
            {"ts": hit.ts, "text": hit.text}
            | (
                {"page": hit.ref, "standing": hit.speaker}
                if hit.line
                else {"id": hit.event_id, "session": hit.session_key, "speaker": hit.speaker}
            )
            for hit in hits
            if not hit.line or hit.line in ours
        ]
    }


@operation("external events", hidden=True)
async def read_events(
    context: Context, digest: str, after: int | None = None, session: str = "", limit: int = 50
) -> Json:
    import asyncio

    from duoduo.sessions import outside

    _holder(context, digest, "events:read")
    store = context.core.store
    return await asyncio.to_thread(outside.page, store, store.boxes.retracted(), after, session, limit)


@operation("external addresses", hidden=True)
def addresses(context: Context, digest: str) -> Json:
    from duoduo.sessions import outside

    me = _holder(context, digest, *MAIL_SCOPES)
    sessions = [
        {"address": each.key, "alias": each.alias or None} for each in outside.conversations(context.core.store)
    ]
    others = [{"address": each.mailbox} for each in _assistants(context).all() if each != me and each.reads_mail]
    return {"you": me.mailbox, "sessions": sessions, "assistants": others}


@operation("external send", hidden=True)
def send(context: Context, digest: str, to: str, text: str, id: str) -> Json:
    from duoduo.sessions import outside
    from duoduo.sessions.assistants import KIND, checked
    from duoduo.store.door import Message
    from duoduo.store.mailboxes import dedup_key

    me, store = _holder(context, digest, *MAIL_SCOPES), context.core.store
    once, before = _once(me, id, text), store.spine.seq
    if kind_of(to) == KIND:
        sent = _assistants(context).post(to, text, me.mailbox, "assistant", once)
    else:
        known = {
            name: each.key
            for each in outside.conversations(context.core.store)
            for name in (each.alias, each.key)
            if name
        }
        if not (key := known.get(to)):
            raise unknown("unknown_address", "address", to, known)
        if store.boxes.count(key, "inbox") >= MAX_WAITING and not store.boxes.first_with(dedup_key(key, once)):
            raise Refusal("mailbox_full", f"{key} has {MAX_WAITING} messages waiting. Send this later.")
        sent = store.door.admit(Message(key, checked(text), "assistant", KIND, [once], me.name))
    return {"id": sent.id, "to": sent.session_key, "repeat": sent.seq <= before}


@operation("external mail", hidden=True)
def read_mail(context: Context, digest: str, acknowledge: list[str] | None = None) -> Json:
    """Mail stays until it is acknowledged, so an answer that is lost on its way loses none."""
    from duoduo.sessions import outside
    from duoduo.sessions.assistants import sender_of
    from duoduo.store import events

    me, size, page = _holder(context, digest, *MAIL_SCOPES), 0, []
    unread = _assistants(context).unread(me.mailbox)
    if done := [mail.seq for mail in unread if mail.id in (acknowledge or ())]:
        context.core.store.door.record(me.mailbox, events.DELIVERED, {"events": done})
        context.core.notifier.mark_read(me.mailbox)
    for mail in (mail for mail in unread if mail.seq not in done):
        if size > outside.PAGE_CHARS:
            break
        size += len(mail.text)
        returned = {"returned": mail.payload["returned"]} if "returned" in mail.payload else {}
        page.append({"id": mail.id, "ts": mail.ts, "from": sender_of(mail), "text": mail.text} | returned)
    return {"mail": page, "more": len(page) + len(done) < len(unread)}


@operation("external record", hidden=True)
def record(context: Context, digest: str, text: str, id: str) -> Json:
    from duoduo.sessions.assistants import KIND, checked
    from duoduo.store import events
    from duoduo.store.door import Message

    me, store = _holder(context, digest, "experience:write"), context.core.store
    once, before = _once(me, id, text), store.spine.seq
    message = Message(me.mailbox, checked(text), "assistant", KIND, [f"record {once}"], me.name, type=events.EXPERIENCE)
    stored = store.door.admit(message)
    return {"id": stored.id, "repeat": stored.seq <= before}


@operation("external wait", hidden=True)
async def wait(context: Context, after: int | None = None) -> Json:
    """Wait until mailboxes get mail or close, and give their names. With no cursor, give the present one."""
    return await _assistants(context).changes(after)


@operation("external holder", hidden=True)
def holder(context: Context, digest: str) -> Json:
    me = _holder(context, digest)
    if context.supervisor and context.caller.role == "channel":
        context.supervisor.gateway(context.caller.name).report(True, {}, {})
    return {"name": me.name, "scopes": me.scopes}


@operation("external name", hidden=True)
def check_name(context: Context, name: str, client: str) -> str:
    """The name as it will be stored, if this client can have it."""
    name = "-".join(name.lower().split())
    if not re.fullmatch(r"[^\W_][\w.-]{0,39}", name) or name in ("owner", "duoduo"):
        raise Refusal("bad_name", "A name is up to 40 letters, digits, dots and dashes, and not owner or duoduo.")
    _assistants(context).check_free(name, client)
    return name


@operation("external document", hidden=True)
async def document(context: Context, url: str) -> str:
    """A client's metadata document: small, over HTTPS, from a public address, and with no redirect."""
    from duoduo.tools.fetch import Fetcher, parse

    if parse(url).scheme != "https":
        raise Refusal("invalid_client", "A client's document must be served over HTTPS.")
    try:
        fetched = await (context.core.web.fetcher or Fetcher()).get(url, max_bytes=65_536, redirects=0)
    except Failure as failure:
        raise Refusal(failure.code, f"The client's document was not read. {failure.message}") from None
    if fetched.status != 200:
        raise Refusal("invalid_client", f"The client's document was not read: its server answered {fetched.status}.")
    return fetched.text


@operation("external connect", hidden=True)
def connect(context: Context, digest: str, name: str, scopes: list[str], client: str, label: str, address: str) -> str:
    from duoduo.sessions.assistants import Connection

    name, now = check_name(context, name, client), context.core.store.clock.now().isoformat(timespec="seconds")
    _assistants(context).connect(Connection(name, digest, scopes, client, label, address, now))
    return name


@operation("external address", hidden=True)
def move(context: Context, address: str, chosen: bool = True) -> list[str]:
    """Tether now serves at this address. Returns the connections that end because they were approved at another."""
    ended = [each for each in _assistants(context).all() if each.address != address]
    if ended and not chosen:  # A variable that has gone missing must not cost the owner every connection.
        advice = f"Set the address again, or set ALADUO_TETHER_PUBLIC_URL to {address} to end those connections."
        raise Refusal("address_missing", f"Assistants are connected at {ended[0].address}, not {address}. {advice}")
    _assistants(context).revoke(*ended)
    return [each.name for each in ended]


@operation("external connections", hidden=True)
def connections(context: Context) -> list[Json]:
    return [
        {"name": each.name, "client": each.label, "scopes": each.scopes, "address": each.address, "since": each.since}
        | {"unread": len(_assistants(context).unread(each.mailbox))}
        for each in _assistants(context).all()
    ]


@operation("external revoke", hidden=True)
def revoke(context: Context, name: str) -> str:
    _assistants(context).revoke(ended := _assistants(context).named(name))
    return ended.name


def _assistants(context: Context) -> "Assistants":
    return context.core.notifier.assistants


def _holder(context: Context, digest: str, *scopes: str) -> "Connection":
    if not (me := next((each for each in _assistants(context).all() if each.digest == digest), None)):
        raise Refusal("invalid_token", "This token is unknown or revoked. Connect again.")
    if missing := [scope for scope in scopes if scope not in me.scopes]:
        raise Refusal("missing_scope", f"This needs {' and '.join(missing)}. The owner can connect you again with it.")
    return me


def _once(me: "Connection", name: str, text: str) -> str:
    """The text is part of the key: a model that uses an id twice must not lose its second message."""
    return json.dumps([me.name, name, text])
