"""Our tools as an MCP server, for programs that carry MCP over their own pipe. No socket is opened."""

from collections.abc import Callable, Sequence

from duoduo import __version__
from duoduo.backends.vendors.agent import Wanted, text_block
from duoduo.backends.vendors.child import Line

SERVER = "duoduo"
PROTOCOL = "2025-06-18"


def serve(request: Line, tools: Sequence[Line], send: Callable[[Line], None]) -> list[Wanted]:
    def reply(**fields: object) -> None:
        send({"jsonrpc": "2.0", "id": request.get("id"), **fields})

    match request["method"]:
        case "tools/call":
            return [
                Wanted(
                    request["params"]["name"],
                    request["params"].get("arguments", {}),
                    lambda outcome: reply(result={"content": [text_block(outcome.text)], "isError": outcome.error}),
                )
            ]
        case "tools/list":
            reply(result={"tools": tools})
        case "initialize":
            about = {"name": SERVER, "version": __version__}
            reply(result={"protocolVersion": PROTOCOL, "capabilities": {"tools": {}}, "serverInfo": about})
        case method if method == "ping" or "id" not in request:
            reply(result={})
        case _:
            reply(error={"code": -32601, "message": "Method not found"})
    return []
