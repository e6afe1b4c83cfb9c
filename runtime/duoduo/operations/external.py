"""The external view on the socket. A call names its connection by the digest of its token."""

from typing import Any

from duoduo.operations.registry import Context, operation

Json = dict[str, Any]


@operation("external context", hidden=True)
def get_context(context: Context, digest: str) -> Json:
    return context.core.assistants.visit(digest).context()


@operation("external memory", hidden=True)
def read_memory(context: Context, digest: str, path: str = "", offset: int = 0) -> Json:
    return context.core.assistants.visit(digest).read_memory(path, offset)


@operation("external recall", hidden=True)
async def recall(context: Context, digest: str, query: str, limit: int = 10) -> Json:
    return await context.core.assistants.visit(digest).recall(query, limit)


@operation("external events", hidden=True)
async def read_events(
    context: Context, digest: str, after: int | None = None, session: str = "", limit: int = 50
) -> Json:
    return await context.core.assistants.visit(digest).read_events(after, session, limit)


@operation("external addresses", hidden=True)
def addresses(context: Context, digest: str) -> Json:
    return context.core.assistants.visit(digest).addresses()


@operation("external send", hidden=True)
def send(context: Context, digest: str, to: str, text: str, id: str) -> Json:
    return context.core.assistants.visit(digest).send(to, text, id)


@operation("external mail", hidden=True)
def read_mail(context: Context, digest: str, acknowledge: list[str] | None = None) -> Json:
    return context.core.assistants.visit(digest).read_mail(acknowledge or [])


@operation("external record", hidden=True)
def record(context: Context, digest: str, text: str, id: str) -> Json:
    return context.core.assistants.visit(digest).record(text, id)


@operation("external wait", hidden=True)
async def wait(context: Context, after: int | None = None) -> Json:
    """With no cursor, this gives the present one at once."""
    return await context.core.assistants.mail.changes(after)


@operation("external holder", hidden=True)
def holder(context: Context, digest: str) -> Json:
    connection = context.core.assistants.connections.holding(digest)
    if context.supervisor and context.caller.role == "channel":
        context.supervisor.gateway(context.caller.name).report(True, {}, {})
    return {"name": connection.name, "scopes": connection.scopes}


@operation("external name", hidden=True)
def check_name(context: Context, name: str, client: str) -> Json:
    connections = context.core.assistants.connections
    free = connections.free_name(name, client)
    return {"name": free, "replaces": any(each.name == free for each in connections.all())}


@operation("external document", hidden=True)
async def document(context: Context, url: str) -> str:
    return await context.core.assistants.client_document(url)


@operation("external connect", hidden=True)
def connect(
    context: Context,
    digest: str,
    name: str,
    scopes: list[str],
    client: str,
    label: str,
    address: str,
) -> str:
    return context.core.assistants.connect(digest, name, scopes, client, label, address)


@operation("external address", hidden=True)
async def move(context: Context, address: str, chosen: bool = True) -> list[str]:
    return await context.core.assistants.move(address, chosen)


@operation("external connections", hidden=True)
def connections(context: Context) -> list[Json]:
    return context.core.assistants.listing()


@operation("external revoke", hidden=True)
def revoke(context: Context, name: str) -> str:
    assistants = context.core.assistants
    ended = assistants.connections.named(name)
    assistants.revoke(ended)
    return ended.name
