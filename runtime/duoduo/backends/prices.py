"""Published prices and windows, from the offline data of genai-prices. An unknown model has neither."""

import functools
from typing import Any


def cost(model: str, url: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> float | None:
    priced = _look_up(model, url, input_tokens, output_tokens, min(cached_tokens, input_tokens))
    return float(priced.total_price) if priced else None


@functools.cache
def window(model: str, url: str) -> int | None:
    priced = _look_up(model, url, 1, 1, 0)
    return priced.model.context_window if priced else None


def _look_up(model: str, url: str, input_tokens: int, output_tokens: int, cached_tokens: int) -> Any:
    import genai_prices

    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
    for provider_url in dict.fromkeys([url or None, None]):
        try:
            return genai_prices.calc_price(usage, model, provider_api_url=provider_url)
        except LookupError:
            continue
    return None
