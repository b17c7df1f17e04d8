import decimal
from datetime import UTC, datetime

import pytest
from genai_prices import Usage

from playhead.providers.pricing import price_table
from playhead.providers.token_costs import text_usd

PLAIN = {"input_tokens": 1009, "output_tokens": 211}
CACHED = PLAIN | {"cache_read_tokens": 503, "output_reasoning_tokens": 101, "input_audio_tokens": 0}
REPORTS = [
    PLAIN,
    CACHED,
    CACHED | {"input_tokens": 200_000},
    CACHED | {"input_tokens": 900_001},
    CACHED | {"cache_write_tokens": 307, "cache_write_5m_tokens": 7, "cache_write_1h_tokens": 53},
    CACHED | {"input_text_tokens": 1009, "cache_text_read_tokens": 503, "output_text_tokens": 110},
    CACHED | {"input_text_tokens": 1009},
    CACHED | {"cache_read_tokens": 1010},
    CACHED | {"output_reasoning_tokens": 212},
    PLAIN | {"cache_write_1h_tokens": 53},
    PLAIN | {"input_audio_tokens": 5},
    PLAIN | {"web_searches": 2},
    {"cache_read_tokens": 3},
    {"input_text_tokens": 3},
    {"output_reasoning_tokens": 3},
    {"input_tokens": 2.5},
]


def price_lists():
    """Of the lists with the same kinds of prices, one."""
    now = datetime.now(UTC)
    lists = (m.get_prices(now) for provider in price_table().providers for m in provider.models)
    return {tuple((n, type(p)) for n, p in vars(each).items()): each for each in lists}.values()


@pytest.mark.parametrize("counts", REPORTS, ids=str)
def test_a_cost_is_the_one_that_the_table_gives(counts):
    for prices in price_lists():
        with decimal.localcontext(prec=2):
            usd = text_usd(vars(prices), counts)
        if usd is not None:
            assert usd == float(prices.calc_price(Usage(**counts))["total_price"]), prices


@pytest.mark.parametrize("model", ["gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-pro"])
def test_the_usual_calls_need_no_sum_from_the_table(model):
    prices = price_table().find_provider_model(model, None, None, None)[1]
    for counts in REPORTS[:7]:
        assert text_usd(vars(prices.get_prices(datetime.now(UTC))), counts) > 0
