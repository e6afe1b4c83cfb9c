"""An MCP server on the official SDK. `many` adds tools; `http PORT` and `oauth PORT` listen."""

import base64
import os
import secrets
import sys
import time
from pathlib import Path

from duoduo.starting import imports_uncollected

with imports_uncollected():
    import mcp_types as wire
    from mcp.server.auth import provider
    from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
    from mcp.server.mcpserver import MCPServer
    from mcp.shared.auth import OAuthToken

LONG = "fetch_the_quarterly_report_of_the_northern_sales_region_and_then_"


class SignIns:
    """Approves at once. The tool `expire` voids every access token."""

    def __init__(self):
        self.clients = {}
        self.codes = {}
        self.access = {}
        self.refresh = {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.codes[code] = provider.AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=[],
            client_id=client.client_id,
            expires_at=time.time() + 300,
        )
        url = str(params.redirect_uri)
        return provider.construct_redirect_uri(url, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *spent):
        token = secrets.token_hex(16)
        shared = {"client_id": client.client_id, "scopes": [], "resource": f"{address}/mcp"}
        self.access[token] = provider.AccessToken(token=token, **shared)
        self.refresh[f"r{token}"] = provider.RefreshToken(token=f"r{token}", **shared)
        return OAuthToken(access_token=token, refresh_token=f"r{token}", expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


mode = sys.argv[1] if sys.argv[1:] else ""
if mode == "oauth":
    address = f"http://127.0.0.1:{sys.argv[2]}"
    sign_ins = SignIns()
    auth = AuthSettings(
        issuer_url=address,
        resource_server_url=f"{address}/mcp",
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    server = MCPServer("notes", auth_server_provider=sign_ins, auth=auth)
    server.add_tool(lambda: sign_ins.access.clear() or "expired", name="expire")
else:
    server = MCPServer("notes")


@server.tool()
def look() -> str:
    return f"token: {'NOTES_TOKEN' in os.environ}, model key: {'ALADUO_API_KEY' in os.environ}"


@server.tool()
def erase(name: str) -> str:
    return f"erased {name}"


@server.tool(structured_output=False)
def bundle(picture: str):
    text = wire.TextResourceContents(uri="notes://1", text="Buy oats")
    data = base64.b64encode(Path(picture).read_bytes()).decode()
    return [
        wire.EmbeddedResource(type="resource", resource=text),
        wire.ResourceLink(type="resource_link", name="More", uri="https://notes.example/2"),
        wire.ImageContent(type="image", data=data, mime_type="image/gif"),
    ]


server.add_tool(lambda: "kept", name=f"{LONG}keep")
server.add_tool(lambda: "shredded", name=f"{LONG}shred")
if mode == "many":
    for number in range(40):
        server.add_tool(erase, name=f"tool{number}", description="Erases a note for good.")
if mode in ("http", "oauth"):
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
