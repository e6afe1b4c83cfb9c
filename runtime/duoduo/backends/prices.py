"""Published prices and windows, from the offline data of genai-prices."""

import asyncio
import hashlib
import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from duoduo.backends.backend import Usage
from duoduo.backends.tariffs import Tariff
from duoduo_base import addresses, atomic

log = logging.getLogger(__name__)
MAX_NAME_CHARS = 500


class _Saved(Struct):
    installed_at: int  # Another build may have other prices.
    tariffs: dict[str, Tariff | None]


class _PriceBook:
    """What has been looked up, by address and model. None stands for a model with no price."""

    def __init__(self) -> None:
        self._tariffs: dict[str, Tariff | None] = {}
        self._file: Path | None = None
        self._looking_up = threading.Lock()  # Sessions that want one price share one process.

    def keep_in(self, file: Path) -> None:
        self._file = file
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(file.read_bytes(), type=_Saved)
            if saved.installed_at == _installed_at():
                self._tariffs.update(saved.tariffs)

    def knows(self, model: str, url: str) -> bool:
        key = _key(model, url)
        if key not in self._tariffs:
            return False
        tariff = self._tariffs[key]
        return tariff is None or datetime.now(UTC) < tariff.until

    def tariff(self, model: str, url: str) -> Tariff | None:
        if not model.isprintable() or len(model) > MAX_NAME_CHARS:
            return None
        if not self.knows(model, url):
            with self._looking_up:
                self._look_up(model, url)
        return self._tariffs.get(_key(model, url))

    def _look_up(self, model: str, url: str) -> None:
        if self.knows(model, url):
            return
        command = [sys.executable, "-P", "-m", "duoduo.backends.price_list", model, _provider(url)]
        try:
            printed = subprocess.check_output(command, stdin=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            log.exception("The price of %s could not be looked up", model)
            return
        self._tariffs[_key(model, url)] = msgspec.json.decode(printed, type=Tariff | None)
        if self._file:
            with suppress(OSError):
                saved = msgspec.json.encode(_Saved(_installed_at(), self._tariffs))
                atomic.write(self._file, saved, durable=False)


_book = _PriceBook()


def keep_in(file: Path) -> None:
    """From now on, what is looked up outlasts the process."""
    _book.keep_in(file)


async def load(model: str, url: str = "") -> None:
    """A model's first look-up takes half a second, which other sessions must not wait for."""
    if not _book.knows(model, url):
        await asyncio.to_thread(_book.tariff, model, url)


async def record_priced(usages: Sequence[Usage], url: str, record: Callable[[Usage], None]) -> None:
    """The calls count even if the turn is cancelled while their prices are looked up."""
    try:
        for usage in usages:
            if usage.model and usage.cost is None:
                await load(usage.model, url)
    finally:
        for usage in usages:
            record(priced(usage, url))


def priced(usage: Usage, url: str = "") -> Usage:
    """A call with its cost at list prices. An unknown model has none."""
    if usage.cost is not None or not usage.model or not usage.input:
        return usage
    tariff = _book.tariff(usage.model, url)
    if tariff is None:
        return usage
    received = usage.output or 0
    dollars = tariff.cost(usage.input, received, usage.cached or 0, usage.cache_writes or 0)
    return structs.replace(usage, cost=dollars)


def cost(model: str, url: str, sent: int, received: int, cached: int) -> float | None:
    return priced(Usage(model, sent, received, cached), url).cost


def window(model: str, url: str = "") -> int | None:
    tariff = _book.tariff(model, url)
    return tariff.window if tariff else None


def _provider(url: str) -> str:
    """An address on the owner's network names no provider."""
    return "" if not url or addresses.is_near(url) else url


def _key(model: str, url: str) -> str:
    """A digest, since an address may hold something private."""
    return hashlib.sha256(ascii((model, _provider(url))).encode()).hexdigest()[:16]


def _installed_at() -> int:
    return Path(__file__).stat().st_mtime_ns
