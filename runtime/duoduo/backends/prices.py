"""Published prices and windows, from the offline data of genai-prices."""

import asyncio
import functools
import importlib
from dataclasses import replace
from typing import TYPE_CHECKING

from duoduo.backends.backend import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


async def load() -> None:
    """The data takes a quarter of a second to import, which other sessions must not wait for."""
    await asyncio.to_thread(importlib.import_module, "genai_prices")


def priced(usage: Usage, url: str = "") -> Usage:
    """A call with its cost at list prices. An unknown model has none."""
    if usage.cost is not None or not usage.model or not usage.input:
        return usage
    found = _look_up(usage, url)
    return replace(usage, cost=float(found.total_price)) if found else usage


def cost(model: str, url: str, sent: int, received: int, cached: int) -> float | None:
    return priced(Usage(model, sent, received, cached), url).cost


@functools.cache
def window(model: str, url: str = "") -> int | None:
    found = _look_up(Usage(model, input=1, output=1), url)
    return found.model.context_window if found else None


def _look_up(usage: Usage, url: str) -> "PriceCalculation | None":
    import genai_prices

    sent = usage.input or 0
    cached = min(usage.cached or 0, sent)
    counts = genai_prices.Usage(
        input_tokens=sent,
        output_tokens=usage.output or 0,
        cache_read_tokens=cached,
        cache_write_tokens=min(usage.cache_writes or 0, sent - cached),
    )
    # Routers put the maker before the id, and Gemini's list puts `models/` there.
    name = usage.model or ""
    for model, provider_url in ((name, url or None), (name.rpartition("/")[2], None)):
        try:
            return genai_prices.calc_price(counts, model, provider_api_url=provider_url)
        except LookupError:
            continue
    return None
