"""What one model costs for the time being."""

from datetime import datetime
from decimal import Decimal

from msgspec import Struct

# Dollars, by the smallest request in tokens that pays them. The price then holds for every token.
Rate = dict[int, Decimal]


class Tariff(Struct, frozen=True):
    """Tokens are priced by the million."""

    window: int | None
    until: datetime
    sent: Rate
    cached: Rate
    cache_writes: Rate
    received: Rate
    thousand_calls: Rate

    def cost(self, sent: int, received: int, cached: int, cache_writes: int) -> float:
        """`sent` includes what was read from the cache and what was written to it."""
        cached = min(cached, sent)
        cache_writes = min(cache_writes, sent - cached)
        parts = [
            (self.sent, sent - cached - cache_writes),
            (self.cached, cached),
            (self.cache_writes, cache_writes),
            (self.received, received),
        ]
        for_tokens = sum(_price(rate, sent) * tokens for rate, tokens in parts) / Decimal(1_000_000)
        return float(for_tokens + _price(self.thousand_calls, sent) / 1000)


def _price(rate: Rate, sent: int) -> Decimal:
    reached = [size for size in rate if size <= sent]
    return rate[max(reached)] if reached else Decimal(0)
