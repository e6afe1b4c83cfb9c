"""A tariff gives what genai-prices itself would."""

import random
from datetime import UTC, datetime, timedelta

import genai_prices
import pytest
from genai_prices.data import providers

from duoduo.backends.price_list import tariff

NOON = datetime(2025, 6, 1, 12, 10, tzinfo=UTC)


def test_every_model_of_the_main_services_costs_what_the_library_says():
    chance = random.Random(1)
    makers = ("anthropic", "openai", "google", "deepseek", "x-ai", "perplexity", "mistral")
    models = [model for each in providers if each.id in makers for model in each.models]
    found = {model.id: tariff(model.id, "", NOON) for model in models if "/" not in model.id}
    assert sum(each is not None for each in found.values()) > 100
    for name in filter(found.get, found):
        for sent in (chance.randrange(1, 9000), 200_000, 200_001, 900_000):
            cached = chance.randrange(sent)
            writes = chance.randrange(sent - cached)
            usage = genai_prices.Usage(
                input_tokens=sent,
                output_tokens=700,
                cache_read_tokens=cached,
                cache_write_tokens=writes,
            )
            expected = genai_prices.calc_price(usage, name, genai_request_timestamp=NOON)
            cost = found[name].cost(sent, 700, cached, writes)
            assert cost == pytest.approx(float(expected.total_price)), name


def test_a_tariff_ends_when_the_off_peak_hours_begin():
    peak = tariff("deepseek-chat", "", NOON)
    assert peak.until - NOON < timedelta(days=1)
    assert tariff("deepseek-chat", "", peak.until - timedelta(seconds=1)).sent == peak.sent
    assert tariff("deepseek-chat", "", peak.until).sent != peak.sent
