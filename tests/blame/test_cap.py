"""Recorded answers are short, and live ones use all of their limit."""

import asyncio
import json
import re

import pytest

from playhead.model.hosted_tools import HostedTool
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.providers.token_bounds import TokenBounds, token_bounds
from playhead.session.budget import Budget
from tests.blame.conftest import answer
from tests.blame.test_blame_command import blame, samples
from tests.support.exchange import Reply

CALL_USD = 0.00960375
# At the priority rate, which an account may have as its default.
RESERVED_USD = 0.0163


@pytest.fixture
def wordy(player, monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "16000")
    usage = {"prompt_tokens": 25, "completion_tokens": 1}
    player.record(*(answer(t, usage=usage) for t in ("right", "wrong", "right")), max_tokens=16000)
    long = answer("right", usage=usage | {"completion_tokens": 16000})
    player.play = lambda turn: Reply([0.02, long.body])
    return player


@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize("cap", [0.012, 0.035])
def test_long_answers_stay_under_the_cap(wordy, cap, jobs):
    found = blame("bad", "--max-cost", cap, "--jobs", jobs, "--json").json
    assert len(wordy.requests) == found["live_calls"] == (cap - RESERVED_USD) // CALL_USD + 1
    assert found["cost_usd"] == pytest.approx(len(wordy.requests) * CALL_USD)
    assert found["stopped"]["cause"] == "cap"


def test_the_cap_that_is_named_lets_a_call_through(wordy):
    enough = re.search(r"at least \$(\d+\.\d+)", blame("bad", "--max-cost", 0.005).err)[1]
    assert wordy.requests == []
    blame("bad", "--max-cost", enough)
    assert 0 < len(wordy.requests) * CALL_USD <= float(enough)


def test_a_call_waits_for_the_room_that_others_hold(wordy):
    short = answer("right", usage={"prompt_tokens": 25, "completion_tokens": 1})
    wordy.play = lambda turn: Reply([0.02, short.body])
    options = "--system", "Be brief.", "--samples", 2, "--jobs", 4, "--max-cost", 0.02, "--json"
    found = samples(*options).json
    assert (found["trials"], found["uncounted"], found["stopped"]) == (4, [], None)


def test_a_cap_on_cost_alone_sends_no_hosted_tool_without_a_limit():
    bounds = TokenBounds(
        "gpt-4o", True, None, frozenset(), 9, 1, False, hosted=(HostedTool("mcp"),)
    )
    budget = Budget(100, needs_price=True)
    refusal = asyncio.run(budget.reserve(budget.quote(bounds), lambda: None))
    assert ("--max-calls" in refusal.message, budget.spent.calls) == (True, 0)


def test_a_batch_of_embeddings_is_reserved_past_one_context_window():
    body = json.dumps({"model": "text-embedding-3-large", "input": ["a " * 5000] * 20}).encode()
    asked = RequestReader(ParseCache()).read("openai", "POST", "/embeddings", body)
    quote = Budget(1).quote(token_bounds(asked.envelope, body), "openai")
    assert quote.usd >= 100_000 * 0.13 / 1e6


def test_trials_that_cost_less_than_the_recording_are_run(player):
    dear = {"prompt_tokens": 25, "completion_tokens": 2_000_000}
    player.record(*(answer(text, usage=dear) for text in ("right", "wrong", "right")))
    found = blame("bad", "--max-cost", 1, "--json").json
    assert (found["step"], found["stopped"]) == (1, None)
