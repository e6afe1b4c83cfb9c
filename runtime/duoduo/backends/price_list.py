"""A program that prints one model's entry in genai-prices, which would add 12 MB to the daemon."""

import signal
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from duoduo.backends.tariffs import Rate, Tariff
from duoduo.starting import imports_uncollected

with imports_uncollected():
    import genai_prices
    from genai_prices.types import ModelInfo, TieredPrices

_STEP = timedelta(minutes=30)  # Off-peak hours begin and end on these.
_MOST_STEPS = 48 * 30


def tariff(name: str, url: str, now: datetime) -> Tariff | None:
    model = _find(name, url)
    if model is None:
        return None
    prices = model.get_prices(now)
    sent = _rate(prices.input_mtok)
    return Tariff(
        window=model.context_window,
        until=_next_change(model, now),
        sent=sent,
        cached=_rate(prices.cache_read_mtok) or sent,
        cache_writes=_rate(prices.cache_write_mtok) or sent,
        received=_rate(prices.output_mtok),
        thousand_calls=_rate(prices.requests_kcount),
    )


def _find(name: str, url: str) -> ModelInfo | None:
    """Routers put the maker before the id, and Gemini's list puts `models/` there."""
    nothing = genai_prices.Usage()
    for model, provider_url in ((name, url or None), (name.rpartition("/")[2], None)):
        try:
            return genai_prices.calc_price(nothing, model, provider_api_url=provider_url).model
        except LookupError:
            continue
    return None


def _rate(price: Decimal | TieredPrices | None) -> Rate:
    if isinstance(price, TieredPrices):
        return {0: price.base, **{tier.start + 1: tier.price for tier in price.tiers}}
    return {} if price is None else {0: price}


def _next_change(model: ModelInfo, now: datetime) -> datetime:
    current = model.get_prices(now)
    moment = now.replace(minute=now.minute // 30 * 30, second=0, microsecond=0)
    for _ in range(_MOST_STEPS):
        moment += _STEP
        if model.get_prices(moment) is not current:
            break
    return moment


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The daemon may have gone.
    found = tariff(sys.argv[1], sys.argv[2], datetime.now(UTC))
    sys.stdout.buffer.write(msgspec.json.encode(found))
