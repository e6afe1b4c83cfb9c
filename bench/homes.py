"""Temporary homes for benchmarks, driven through the installed program."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.harness import Cli

from duoduo import channel


@contextmanager
def home(variables: dict[str, str] | None = None) -> Iterator[Cli]:
    """A fresh home. It has the machine's way to the model hub, and none of its settings."""
    ours = ("ALADUO_", *channel.declared_variables().prefixes)
    passed = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with tempfile.TemporaryDirectory(prefix="duoduo-") as folder:
        cli = Cli(Path(folder), {})
        cli.variables = passed | {"ALADUO_PORT": "0"} | cli.home.variables() | (variables or {})
        try:
            yield cli
        finally:
            cli.close()
            shutil.rmtree(cli.home.sockets, ignore_errors=True)


def endpoint() -> dict[str, str]:
    """The endpoint that the caller exported, if any."""
    return {
        name: os.environ[name]
        for name in ("ALADUO_BASE_URL", "ALADUO_API_KEY", "ALADUO_MODEL")
        if name in os.environ
    }


def share_models(source: Cli, target: Cli) -> None:
    (target.home.var / "cache").mkdir(parents=True, exist_ok=True)
    (target.home.var / "cache" / "models").symlink_to(source.home.var / "cache" / "models")


@contextmanager
def served(handler: Callable[..., BaseHTTPRequestHandler]) -> Iterator[str]:
    """The address of a web server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
