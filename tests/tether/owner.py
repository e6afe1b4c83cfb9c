"""The owner and an assistant as tests play them: a passkey in software, and OAuth and MCP."""

import asyncio
import hashlib
import json
import os
import socket
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import cbor2
import httpx2
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from tests.harness import PROGRAM
from webauthn.helpers import bytes_to_base64url as b64

from duoduo.channel import Host
from duoduo_channels.tether.passkeys import Passkeys

REDIRECT = "http://localhost:8787/callback"
VERIFIER = "v" * 43


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Passkey:
    """It keeps no counter, like a synced passkey, so only the server's own care stops a replay."""

    def __init__(self, origin):
        self.origin = origin
        self.id = os.urandom(16)
        self.key = ec.generate_private_key(ec.SECP256R1())

    def create(self, challenge, verified=True):
        point = self.key.public_key().public_numbers()
        key = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
        data = self._data(0x41, verified) + bytes(16) + len(self.id).to_bytes(2) + self.id + key
        made = cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})
        return self._wrap(
            clientDataJSON=self._client("create", challenge, self.origin), attestationObject=made
        )

    def get(self, challenge, verified=True, origin=None):
        client = self._client("get", challenge, origin or self.origin)
        data = self._data(0x01, verified)
        signature = self.key.sign(data + hashlib.sha256(client).digest(), ec.ECDSA(hashes.SHA256()))
        return self._wrap(clientDataJSON=client, authenticatorData=data, signature=signature)

    def _data(self, flags, verified):
        return hashlib.sha256(urlsplit(self.origin).hostname.encode()).digest() + bytes(
            [flags | 4 * verified, *[0] * 4]
        )

    def _client(self, kind, challenge, origin):
        return json.dumps(
            {"type": f"webauthn.{kind}", "challenge": challenge, "origin": origin}
        ).encode()

    def _wrap(self, **parts):
        response = {name: b64(part) for name, part in parts.items()}
        return {
            "id": b64(self.id),
            "rawId": b64(self.id),
            "type": "public-key",
            "response": response,
        }


class Tether:
    def __init__(self, duo):
        self.duo = duo
        self.port = free_port()
        self.origin = self.local = f"http://localhost:{self.port}"
        self.http = httpx2.AsyncClient(base_url=self.local, trust_env=False, timeout=30)
        self.passkey = Passkey(self.origin)

    async def start(self):
        self.duo.environment.set("ALADUO_TETHER_PORT", str(self.port))
        return await self.duo.op("channel tether restart")

    async def command(self, *words, status=0, **more):
        variables = {"PATH": os.environ["PATH"], **more} | self.duo.home.variables()
        done = await asyncio.to_thread(
            subprocess.run,
            [PROGRAM, "channel", "tether", *words],
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    async def link(self):
        return json.loads(await self.command("enroll", "--json"))["url"]

    async def enrol(self, link=None, **how):
        begun = await self.http.post(
            "/enroll/begin", json={"secret": (link or await self.link()).partition("#")[2]}
        )
        if begun.is_error:
            return begun
        challenge = begun.json()["challenge"]
        made = self.passkey.create(challenge, **how)
        return await self.http.post(
            "/enroll/finish", json={"challenge": challenge, "credential": made}
        )

    async def enrol_owner(self):
        host = Host(self.duo.home, "tether", self.duo.environment, operate=None)
        assert (await self.enrol(Passkeys(host).invite())).status_code == 200

    async def register(self, name="Helper", redirect=REDIRECT):
        return await self.http.post(
            "/register", json={"client_name": name, "redirect_uris": [redirect]}
        )

    def query(self, client, **changes):
        asked = {
            "client_id": client,
            "redirect_uri": REDIRECT,
            "response_type": "code",
            "state": "a b&c",
        }
        asked |= {
            "code_challenge": b64(hashlib.sha256(VERIFIER.encode()).digest()),
            "code_challenge_method": "S256",
        }
        return urlencode(asked | {"resource": f"{self.origin}/mcp"} | changes)

    async def begin(self, query, name, scopes=("context:read",)):
        choices = {"query": query, "name": name, "scopes": scopes}
        return await self.http.post("/authorize/begin", json=choices)

    async def assertion(self, query, name="helper", scopes=None, **how):
        scopes = (
            scopes
            or (await self.http.get("/.well-known/oauth-authorization-server")).json()[
                "scopes_supported"
            ]
        )
        challenge = (await self.begin(query, name, scopes)).json()["challenge"]
        return {"challenge": challenge, "credential": self.passkey.get(challenge, **how)}

    async def approve(self, query, *choices, **how):
        return await self.http.post(
            "/authorize/finish", json=await self.assertion(query, *choices, **how)
        )

    async def code(self, client, *choices):
        approved = await self.approve(self.query(client), *choices)
        answer = dict(parse_qsl(urlsplit(approved.json()["redirect"]).query))
        assert answer["state"] == "a b&c"
        assert answer["iss"] == self.origin
        return answer["code"]

    async def exchange(self, client, code, **changes):
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "client_id": client,
            "redirect_uri": REDIRECT,
        }
        return await self.http.post("/token", data=form | {"code_verifier": VERIFIER} | changes)

    async def connect(self, name, scopes=None):
        client = (await self.register(name)).json()["client_id"]
        return (await self.exchange(client, await self.code(client, name, scopes))).json()[
            "access_token"
        ]

    async def ping(self, token, **headers):
        headers |= {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
        }
        return await self.http.post(
            "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers
        )

    @asynccontextmanager
    async def client(self, token=None, auth=None, **options):
        from mcp import Client  # It takes a second, which only these tests should pay.
        from mcp.client.streamable_http import streamable_http_client

        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            httpx2.AsyncClient(headers=headers, auth=auth, trust_env=False, timeout=60) as http,
            Client(
                streamable_http_client(f"{self.local}/mcp", http_client=http), **options
            ) as client,
        ):
            yield client


async def use(client, tool, **arguments):
    """A tool's result, or the code of its refusal."""
    result = await client.call_tool(tool, arguments)
    return result.meta["duoduo/reason"] if result.is_error else result.structured_content


def error(response):
    return response.status_code, response.json().get("error")
