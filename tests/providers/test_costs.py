"""What a call really cost, and the most that it can. Amounts are worked out from list prices."""

import re

import pytest

import playhead
from tests.support import traffic
from tests.support.exchange import json_reply
from tests.support.wire import CHAT, chat, command, record, steps

MESSAGES, GEMINI = "/v1/messages", "/v1beta/models/gemini-4-neon:generateContent"
USED = {"prompt_tokens": 1000, "completion_tokens": 100}
COUNTS = {"input_tokens": 1000, "output_tokens": 100}
OPUS, HAIKU = "claude-opus-4-8", "claude-haiku-4-5"


def completion(model="gpt-5", usage=(), **more):
    choice = {"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], "usage": USED | dict(usage), **more}


def message(model=OPUS, **usage):
    content = [{"type": "text", "text": "Hi."}]
    return {"model": model, "content": content, "stop_reason": "end_turn", "usage": COUNTS | usage}


def generated(**usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
    candidate = {"content": {"parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": counts | usage}


def worked(*kinds):
    return {"model": "gpt-5", "output": [{"type": kind} for kind in kinds], "usage": COUNTS}


def grounded(*queries):
    body = generated()
    body["candidates"][0]["groundingMetadata"] = {"webSearchQueries": queries}
    return body


FELL_BACK = [
    COUNTS | {"type": "message", "model": "claude-fable-5"},
    COUNTS | {"type": "fallback_message", "model": OPUS},
]
OWN_KEY = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}
FLASH = "/models/gemini-2.5-flash:generateContent"
COSTS = {
    "standard": (CHAT, completion(service_tier="default"), 0.00225),
    "priority": (CHAT, completion(service_tier="priority"), 0.0045),
    "flex": (CHAT, completion(service_tier="flex"), 0.001125),
    "tier-with-no-price": (CHAT, completion("gpt-4o-mini", service_tier="flex"), None),
    "responses": (
        "/responses",
        {"model": "gpt-5", "output": [], "usage": COUNTS, "service_tier": "priority"},
        0.0045,
    ),
    "searches": ("/responses", worked(*["web_search_call"] * 2, "file_search_call"), 0.02475),
    "fee-not-told": ("/responses", worked("image_generation_call"), None),
    "anthropic-searches": (MESSAGES, message(server_tool_use={"web_search_requests": 2}), 0.0275),
    "grounding": (GEMINI, grounded("a", "b"), 0.0045 + 0.028),
    "fast": (MESSAGES, message(speed="fast"), 0.015),
    "declined-first": (MESSAGES, message(iterations=FELL_BACK), 0.015 + 0.0075),
    "gemini": (GEMINI, generated(serviceTier="priority"), 0.0081),
    "vertex": (GEMINI, generated(trafficType="ON_DEMAND_FLEX"), 0.00225),
    "gemini-priority-by-factor": (FLASH, generated(serviceTier="priority"), 0.00099),
    "gemini-flex-as-batch": (FLASH, generated(serviceTier="flex"), 0.000275),
    "stated-in-parts": (CHAT, completion(usage={"cost": {"total_cost": 0.0161}}), 0.0161),
    "stated-in-ticks": (CHAT, completion(usage={"cost_in_usd_ticks": 161_000_000}), 0.0161),
    "stated": (CHAT, completion(usage={"cost": 0.0161}), 0.0161),
    "own-key": (CHAT, completion(usage=OWN_KEY), 0.021),
    "stated-nonsense": (CHAT, completion(usage={"cost": -1}), 0.00225),
    "thinking-in-total": (CHAT, completion(usage={"total_tokens": 1200}), 0.00325),
}


@pytest.mark.parametrize(("path", "answer", "usd"), COSTS.values(), ids=COSTS)
def test_cost_of_a_step(upstream, path, answer, usd):
    upstream.script(json_reply(answer))
    asked = {"contents": [{"parts": [{"text": "q"}]}]} if path == GEMINI else chat("q")
    record({"model": "gpt-5", "input": "q"} if path == "/responses" else asked, path=path)
    assert steps()[0]["cost_usd"] == (usd and pytest.approx(usd))


def test_a_real_advisor_is_priced_as_its_own_model(upstream):
    (call,) = traffic.calls_from("anthropic-messages", "/test_anthropic_advisor_tool.yaml")
    upstream.script(traffic.reply_to(call))
    with playhead.record("run") as block:
        traffic.ask(block, call)
    step = steps()[0]
    assert step["tokens"] == 2390 + 121 + 2518 + 22
    assert step["cost_usd"] == pytest.approx((2390 * 2 + 121 * 10 + 2518 * 5 + 22 * 25) / 1e6)


def test_a_fallback_is_not_priced_as_the_model_that_was_asked_for(upstream):
    upstream.script(*[json_reply(completion("acme/new"))] * 2)
    record(chat("a"), chat("b", models=["acme/new"]))
    assert [step["cost_usd"] is None for step in steps()] == [False, True]


def test_a_run_with_an_unknown_step_costs_at_least_the_rest(upstream):
    upstream.script(json_reply(completion()), json_reply(completion("mine")))
    record(chat("a"), chat("b") | {"model": "mine"})
    (run,) = command("runs", "--json").json["runs"]
    assert (run["cost_usd"], run["at_least"]) == (None, {"cost_usd": 0.00225, "unknown_steps": [1]})
    assert "at least $0.0022 (step 1 unknown)" in command("show", "run").out
    assert "≥$0.0022" in command("runs").out
    assert "at least $0.0022 (step 1 unknown) → at least" in command("diff", "run", "run").out


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": OPUS, "max_tokens": 10_000}
# The least is what 10,000 tokens of output cost, from each model that may be billed.
DEAR = {
    "priority": (CHAT, {"service_tier": "priority"}, completion(), 0.2, 0.21),
    "priority-by-default": (CHAT, {}, completion(service_tier="priority"), 0.2, 0.21),
    "priority-in-another-account": (CHAT, {}, completion(), 0.2, 0.21),
    "flex-may-be-standard": (CHAT, {"service_tier": "flex"}, completion("gpt-4"), 0.6, 0.65),
    "tier-with-no-price": (CHAT, {"service_tier": "ultrafast"}, completion(), 0.6, 0.62),
    "other-models": (CHAT, {"models": [OPUS]}, completion(), 0.475, 0.5),
    "fast": (MESSAGES, {"speed": "fast"}, message(), 0.55, 0.57),
    "us-only": (MESSAGES, {"inference_geo": "us"}, message(), 0.275, 0.29),
    "us-only-by-default": (MESSAGES, {}, message(), 0.275, 0.29),
    "fallbacks": (MESSAGES, {"fallbacks": [{"model": "claude-fable-5"}]}, message(), 0.825, 0.86),
    "advisor": (MESSAGES, {"tools": [ADVISOR | {"max_uses": 1}]}, message(HAIKU), 11.6, 15.1),
    # Each search has a fee, and the model then reads up to its whole window again.
    "searches": (MESSAGES, {"tools": [SEARCH | {"max_uses": 9}]}, message(HAIKU), 2.8, 3.8),
}


@pytest.mark.parametrize(("path", "fields", "answer", "least", "most"), DEAR.values(), ids=DEAR)
def test_a_cap_reserves_for_the_dearest_outcome(upstream, path, fields, answer, least, most):
    upstream.script(json_reply(answer))
    record(chat("q", max_tokens=10_000) | fields | {"model": answer["model"]}, path=path)

    refused = command("try", "run", f"--max-cost={least}")

    assert (refused.status, len(upstream.requests)) == (2, 1)
    assert least < float(re.search(r"needs a cap of \$([\d.]+\d)", refused.err)[1]) <= most


UNLIMITED = {
    "anthropic": (MESSAGES, chat("q", max_tokens=9, tools=[SEARCH]) | {"model": HAIKU}, message()),
    "gemini": (
        GEMINI,
        {"contents": [{"parts": [{"text": "q"}]}], "tools": [{"googleSearch": {}}]},
        generated(),
    ),
    "responses": (
        "/responses",
        {"model": "gpt-5", "input": "q", "tools": [{"type": "web_search"}]},
        worked(),
    ),
}


@pytest.mark.parametrize(("path", "asked", "answer"), UNLIMITED.values(), ids=UNLIMITED)
def test_a_hosted_tool_with_no_limit_is_sent_only_when_allowed(upstream, path, asked, answer):
    upstream.script(json_reply(answer), json_reply(answer))
    record(asked, path=path)

    refused = command("try", "run", "--max-cost=100")

    assert (refused.status, len(upstream.requests)) == (2, 1)
    assert "max_tool_calls" in refused.err
    assert command("try", "run", "--max-cost=100", "--allow-hosted-tools").status == 0
