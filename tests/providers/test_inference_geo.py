"""Anthropic bills a tenth more for each token of inference that stays in the US."""

import pytest

from tests.providers.test_costs import MESSAGES, message
from tests.support.exchange import json_reply
from tests.support.wire import chat, record, steps


@pytest.mark.parametrize(("geo", "for_tokens"), [("us", 0.00825), ("global", 0.0075)])
def test_it_raises_the_price_of_tokens_and_not_of_searches(upstream, geo, for_tokens):
    searched = {"web_search_requests": 2}
    upstream.script(json_reply(message(inference_geo=geo, server_tool_use=searched)))
    record(chat("q"), path=MESSAGES)
    assert steps()[0]["cost_usd"] == pytest.approx(for_tokens + 0.02)
