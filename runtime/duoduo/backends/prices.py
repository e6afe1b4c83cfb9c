"""Published prices and windows, from the offline data of genai-prices."""

import asyncio
import logging
import subprocess
import sys
import threading
from datetime import UTC, datetime

import msgspec
from msgspec import structs

from duoduo.backends.backend import Usage
from duoduo.backends.tariffs import Tariff
from duoduo_base import addresses

log = logging.getLogger(__name__)
MAX_NAME_CHARS = 500
_known: dict[tuple[str, str], Tariff | None] = {}
_looking_up = threading.Lock()  # Sessions that want the same price share one process.


async def load(model: str, url: str = "") -> None:
    """A model's first look-up takes a third of a second, which other sessions must not wait for."""
    if not _is_known(_key(model, url)):
        await asyncio.to_thread(_tariff, model, url)


def priced(usage: Usage, url: str = "") -> Usage:
    """A call with its cost at list prices. An unknown model has none."""
    if usage.cost is not None or not usage.model or not usage.input:
        return usage
    tariff = _tariff(usage.model, url)
    if tariff is None:
        return usage
    dollars = tariff.cost(
        usage.input, usage.output or 0, usage.cached or 0, usage.cache_writes or 0
    )
    return structs.replace(usage, cost=dollars)


def cost(model: str, url: str, sent: int, received: int, cached: int) -> float | None:
    return priced(Usage(model, sent, received, cached), url).cost


def window(model: str, url: str = "") -> int | None:
    tariff = _tariff(model, url)
    return tariff.window if tariff else None


def _key(model: str, url: str) -> tuple[str, str]:
    """An address on this machine names no provider."""
    return model, "" if not url or addresses.is_near(url) else url


def _is_known(key: tuple[str, str]) -> bool:
    if key not in _known:
        return False
    tariff = _known[key]
    return tariff is None or datetime.now(UTC) < tariff.until


def _tariff(model: str, url: str) -> Tariff | None:
    if not model.isprintable() or len(model) > MAX_NAME_CHARS:
        return None
    key = _key(model, url)
    if not _is_known(key):
        with _looking_up:
            _look_up(key)
    return _known.get(key)


def _look_up(key: tuple[str, str]) -> None:
    if _is_known(key):
        return
    command = [sys.executable, "-P", "-m", "duoduo.backends.price_list", *key]
    try:
        printed = subprocess.check_output(command, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        log.exception("The price of %s could not be looked up", key[0])
    else:
        _known[key] = msgspec.json.decode(printed, type=Tariff | None)
