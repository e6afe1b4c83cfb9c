"""Turns what the owner typed or pasted into a server's settings, with its secrets set apart."""

import json
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct, field, structs

from duoduo.decoding import decode
from duoduo.refusal import Refusal
from duoduo.store import keys
from duoduo.store.keys import McpServer

NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,23}")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"\w+://[^/\s]*@.*|(?=.*\d)[\w=+-]{24,}")
_BEFORE_A_NAME = ("-m", "-y", "run", "npx", "uvx")  # What follows these is a module or a package.


class _Pasted(Struct):
    """One server, as other programs write it."""

    command: str | list[str] = []
    args: list[str | int] = []
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = field(name="serverUrl", default=None)
    headers: dict[str, str] = {}
    type: str | None = None
    disabled: bool = False

    def settings(self) -> McpServer:
        command = [self.command] if isinstance(self.command, str) else self.command
        return McpServer(
            command=[*command, *map(str, self.args)],
            env={name: str(value) for name, value in self.env.items() if value != ""},
            cwd=self.cwd,
            url=self.url or self.server_url,
            headers=self.headers,
            type="sse" if self.type == "sse" else None,
        )


class _Block(Struct):
    listed: dict[str, _Pasted] = field(name="mcpServers", default_factory=dict)
    servers: dict[str, _Pasted] = {}


def pasted(text: str) -> dict[str, McpServer]:
    """The servers of an `mcpServers` block, with or without its outer braces or a code fence."""
    text = re.sub(r"\A\s*```\w*|```\s*\Z", "", text).strip().removesuffix(",")
    if text.startswith('"'):
        text = f"{{{text}}}"
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal("bad_arguments", f"The block is not JSON: {error}.") from None
    block = decode(parsed, _Block, "bad_arguments", "The block")
    servers = block.listed or block.servers
    if not servers:
        servers = decode(parsed, dict[str, _Pasted], "bad_arguments", "The block")
    return {_short(name): each.settings() for name, each in servers.items() if not each.disabled}


def located(server: McpServer, folder: Path) -> McpServer:
    """The server with each path made absolute, as it is not started where the owner stood."""
    start = folder / os.path.expanduser(server.cwd or ".")
    words = []
    for index, word in enumerate(server.command):
        is_argument = index > 0 and server.command[index - 1] not in _BEFORE_A_NAME
        words.append(_absolute(word, start, may_be_bare=is_argument))
    return structs.replace(server, command=words, cwd=server.cwd and str(start))


def without_secrets(name: str, server: McpServer) -> tuple[McpServer, dict[str, str]]:
    """The settings with placeholders, and the variables that fill them."""
    secrets: dict[str, str] = {}

    def kept(label: str, value: str) -> str:
        if "${" in value or not _is_secret(label, value):
            return value
        variable = variable_of(name, label)
        secrets[variable] = value
        return f"${{{variable}}}"

    command = []
    for index, word in enumerate(server.command):
        label = _flag_of(server.command, index)
        command.append(kept(f"{label}_{index}", word))
    env = {label: kept(label, value) for label, value in server.env.items()}
    headers = {label: kept(label, value) for label, value in server.headers.items()}
    return structs.replace(server, command=command, env=env, headers=headers), secrets


def checked(name: str, server: McpServer) -> McpServer:
    if not NAME.fullmatch(name) or bool(server.url) == bool(server.command):
        raise Refusal("bad_arguments", "Give a short name, and either a command or --url.")
    return keys.mcp_server(name).read(msgspec.to_builtins(server))


def variable_of(server: str, label: str) -> str:
    return re.sub(r"\W+", "_", f"ALADUO_MCP_{server}_{label}", flags=re.ASCII).upper()


def variables_in(server: McpServer) -> list[str]:
    """Those of its placeholders that `connect mcp` made."""
    return re.findall(r"\$\{(ALADUO_MCP_\w+)\}", msgspec.json.encode(server).decode())


def _is_secret(label: str, value: str) -> bool:
    if value.startswith(("/", "~")) or value.lower() in ("true", "false"):
        return False
    return bool(_SECRET_NAME.search(label) or _SECRET_VALUE.fullmatch(value))


def _flag_of(words: list[str], index: int) -> str:
    """The option that a word gives the value of."""
    if words[index].startswith("--") and "=" in words[index]:
        return words[index].partition("=")[0].strip("-")
    previous = words[index - 1] if index else ""
    if previous.startswith("--") and "=" not in previous and not words[index].startswith("-"):
        return previous.strip("-")
    return "argument"


def _absolute(word: str, folder: Path, may_be_bare: bool) -> str:
    if word.startswith("-"):
        flag, equals, value = word.partition("=")
        return flag + equals + _absolute(value, folder, may_be_bare=False)
    path = os.path.abspath(folder / os.path.expanduser(word))
    if word.startswith(("~", "./", "../")):
        return path
    looks_like_path = "/" in word or "." in word or may_be_bare
    return path if word and looks_like_path and os.path.exists(path) else word


def _short(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name.rpartition("/")[2]).strip("-")[:24]
