"""Connect mail, a calendar, web search, GitHub and MCP servers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from duoduo.operations import connect_accounts, layout
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure, Refusal, unknown
from duoduo.wording import plural

if TYPE_CHECKING:
    from duoduo.store.keys import McpServer

Secret = Annotated[
    str, Option("A file that holds it, or - to paste it. It is stored in .env.", reads=True)
]
Block = Annotated[
    str,
    Option(
        "A file with an mcpServers block, or - to paste one.", ("--from",), reads=True, lines=True
    ),
]
Folder = Annotated[Path | None, Option("What paths are relative to; by default here.", here=True)]
_SAVED = "Saved. It applies from the next message, and is first tried when it is used."


@operation("connect list", show=layout.table("name", "detail", empty="Nothing is connected."))
def list_connections(context: Context) -> list[dict[str, Any]]:
    """List the connections."""
    from duoduo.store import keys

    settings = context.core.store.config.host()
    found: dict[str, str | None] = {
        "search": settings[keys.SEARCH_PROVIDER],
        "github": settings[keys.GITHUB_AUTH],
        **context.core.accounts.listed(),
    }
    if found["github"] and keys.GITHUB_URL.name in settings.names():
        found["github"] = f"{found['github']}, at {settings[keys.GITHUB_URL]}"
    for name, server in settings.mcp_servers().items():
        found[f"mcp.{name}"] = server.url or " ".join([*server.command, *server.args])
    return [{"name": name, "detail": detail} for name, detail in found.items() if detail]


@operation("connect search")
def search(
    context: Context,
    provider: str,
    *,
    url: Annotated[str, Option("The service's address.")] = "",
    key: Secret = "",
) -> dict[str, Any]:
    """Search the web with searxng, brave or tavily."""
    from duoduo.store import keys
    from duoduo.tools.web import SEARCH_KEY

    provider = keys.SEARCH_PROVIDER.normalised(provider)
    if not (url if provider == "searxng" else key.strip()):
        raise Refusal("bad_arguments", "SearXNG needs --url; Brave and Tavily need --key.")
    settings = {"search.provider": provider, "search.url": url and keys.endpoint(url)}
    _store(context, settings, {SEARCH_KEY: key})
    context.core.web.troubles.pop("search", None)
    return {"text": _SAVED}


@operation("connect github")
def github(context: Context, *, token: Secret = "") -> dict[str, Any]:
    """Read GitHub with a token, or with the sign-in of the `gh` program if none is given."""
    from duoduo.tools.github import GITHUB_TOKEN

    _store(context, {"github.auth": "token" if token.strip() else "gh"}, {GITHUB_TOKEN: token})
    context.core.web.troubles.pop("github", None)
    return {"text": _SAVED}


@operation("connect mcp", failed=lambda result: bool(result["failed"]))
async def mcp(
    context: Context,
    name: str = "",
    *command: Annotated[str, Option("The server's command.", optional=True)],
    url: Annotated[str, Option("The address of an HTTP server, in place of a command.")] = "",
    token: Secret = "",
    token_variable: Annotated[str, Option("The variable in which a command expects it.")] = "",
    safe: Annotated[str, Option("Tools that may run without asking, separated by commas.")] = "",
    block: Block = "",
    folder: Folder = None,
) -> dict[str, Any]:
    """Add an MCP server: `NAME -- COMMAND...`, `NAME --url URL` or `--from FILE`."""
    from msgspec import structs

    from duoduo.store.keys import McpServer
    from duoduo.tools import mcp_setup

    if name.lstrip().startswith(("{", '"')):
        servers = mcp_setup.pasted(name)
    elif block:
        servers = _chosen(mcp_setup.pasted(block), name)
    else:
        server = McpServer(command=list(command), url=url or None)
        servers = {name: _with_token(name, server, token, token_variable)}
    safe_tools = [tool.strip() for tool in safe.split(",") if tool.strip()]
    for each, server in servers.items():
        server = mcp_setup.located(server, folder or Path.home())
        servers[each] = mcp_setup.checked(each, structs.replace(server, safe=safe_tools))
    return await _add_all(context, servers, token)


def _chosen(servers: dict[str, "McpServer"], name: str) -> dict[str, "McpServer"]:
    if not name:
        return servers
    if name not in servers:
        raise unknown("bad_arguments", "server in the block called", name, servers)
    return {name: servers[name]}


def _with_token(name: str, server: "McpServer", token: str, token_variable: str) -> "McpServer":
    from msgspec import structs

    from duoduo.tools import mcp_setup

    placeholder = f"${{{mcp_setup.variable_of(name, 'token')}}}"
    if not token:
        return server
    if server.url:
        return structs.replace(server, headers={"Authorization": f"Bearer {placeholder}"})
    if token_variable:
        return structs.replace(server, env={token_variable: placeholder})
    raise Refusal("bad_arguments", "Say with --token-variable how the command expects its token.")


async def _add_all(context: Context, servers: dict[str, "McpServer"], token: str) -> dict[str, Any]:
    """One server that fails does not keep the others out."""
    if not servers:
        raise Refusal("bad_arguments", "The block names no server.")
    earlier = context.core.store.config.host().mcp_servers()
    tools = {}
    failed = []
    for name, server in servers.items():
        try:
            tools[name] = await _add(context, name, server, token)
        except Failure as failure:
            failed.append(f"{failure.message} It was not added.")
    if not tools:
        raise Failure("connection_failed", "\n".join(failed))
    rows = [_connected(name, names) for name, names in tools.items()]
    rows += [f"It replaces the earlier {name}." for name in tools if name in earlier]
    return {"text": "\n".join([*rows, *failed]), "tools": tools, "failed": failed}


def _connected(server: str, tools: list[str]) -> str:
    return f"Connected to {server}, with {plural(len(tools), 'tool')}: {', '.join(tools)}."


async def _add(context: Context, name: str, server: "McpServer", token: str) -> list[str]:
    """Store a server once it has answered, and return the names of its tools."""
    import msgspec

    from duoduo.tools import mcp_setup

    server, secrets = mcp_setup.without_secrets(name, server)
    if token:
        secrets[mcp_setup.variable_of(name, "token")] = token
    stored = context.core.store.environment.stored()
    earlier = {variable: stored.get(variable, "") for variable in secrets}
    _store_secrets(context, secrets)
    try:
        listed = await context.core.mcp.try_out(name, server, context.progress)
        names = [tool.name for tool in listed]
        for tool in server.safe:
            if tool not in names:
                raise unknown("bad_arguments", f"tool of {name} called", tool, names)
    except BaseException:
        _store_secrets(context, earlier)
        raise
    replaced = context.core.store.config.host().mcp_servers().get(name, server)
    unused = set(mcp_setup.variables_in(replaced)) - set(mcp_setup.variables_in(server))
    _store(context, {f"mcp.{name}": msgspec.to_builtins(server)}, dict.fromkeys(unused, ""))
    return names


@operation("connect remove")
async def remove(context: Context, name: str) -> dict[str, Any]:
    """Remove a connection and its stored key."""
    from duoduo.tools.github import GITHUB_TOKEN
    from duoduo.tools.web import SEARCH_KEY

    names = [each["name"] for each in list_connections(context)]
    if name not in names:
        raise unknown("unknown_connection", "connection", name, names)
    if name == "search":
        _store(context, {"search.provider": None, "search.url": None}, {SEARCH_KEY: ""})
    elif name in ("mail", "calendar"):
        connect_accounts.disconnect(context, name)
    elif name == "github":
        _store(context, {"github.auth": None, "github.url": None}, {GITHUB_TOKEN: ""})
    else:
        await _remove_server(context, name.removeprefix("mcp."))
    return {"text": f"Removed {name}."}


async def _remove_server(context: Context, name: str) -> None:
    from duoduo.tools import mcp_setup

    server = context.core.store.config.host().mcp_servers()[name]
    _store(context, {f"mcp.{name}": None}, dict.fromkeys(mcp_setup.variables_in(server), ""))
    await context.core.mcp.remove(name, server)


def _store(context: Context, settings: dict[str, Any], secrets: dict[str, str]) -> None:
    _store_secrets(context, secrets)
    config = context.core.store.config
    config.change(config.global_path(), {name: value or None for name, value in settings.items()})


def _store_secrets(context: Context, secrets: dict[str, str]) -> None:
    for variable, value in secrets.items():
        context.core.store.environment.set(variable, value.strip() or None)
