"""What a step cost, from the price table that ships with genai-prices. Nothing is fetched."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from playhead.model.messages import Answer, Usage
from playhead.model.tape import ModelStep
from playhead.model.values import encode, parse
from playhead.providers.hosted_fees import Uses, billed_uses
from playhead.providers.model_rules import maker_on_bedrock
from playhead.providers.rendering import dialect_of
from playhead.providers.token_bounds import FALLBACK_FIELDS, TokenBounds, output_limit

# Some prices change by the date or the time of day, none by the minute.
_PRICE_PERIOD_S = 1800
# The price of a million tokens in, and of a million out.
_UNKNOWN_MODEL_USD = (5, 25)
# For a model whose context window the table does not give.
_LONG_WINDOW = 1_048_576
# Tiers whose rates are not the standard ones, whether or not the table has them.
_DEAR_TIERS = frozenset({"priority", "fast", "ultrafast"})
_OWN_RATES = _DEAR_TIERS | {"flex"}
# For a tier that the table lacks: twice the largest factor that it has.
_DEAREST_TIER = 6
# Anthropic's, on every kind of token, for `inference_geo: us`. The table does not have it.
_US_ONLY = 1.1
# What an account may have as its default, which no request shows.
_ACCOUNT_DEFAULTS = {"anthropic": ("us",), "openai": ("priority",)}
# Gemini's tiers where the table lacks them: priority by this factor, and flex at the batch rates.
_GEMINI_PRIORITY = 1.8
_BATCH = {"processing": "batch"}


def price_table() -> Any:
    # Loading takes a tenth of a second, which most commands need not spend.
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def warm_up() -> None:
    """Load the table and its lookups ahead of need."""
    _price("gpt-4o", "", ("openai", "chat", "usage"), b"{}", (1, 1), 0)


@lru_cache(maxsize=64)
def vendor_at(url: str) -> str:
    """Whose prices apply at an address; empty if it is nobody's that the table knows."""
    with suppress(LookupError):
        return str(price_table().find_provider(None, None, url).id)
    return ""


@lru_cache(maxsize=256)
def maker_of(model: str) -> str:
    """Empty if the table does not know the name."""
    with suppress(LookupError):
        return str(price_table().find_provider(model.lower(), None, None).id)
    return ""


def vendor_of(model: str) -> str:
    """Whose prices apply where a trace names only the model."""
    return _host_of(model) or maker_of(model)


def _host_of(model: str) -> str | None:
    """The table finds Bedrock's ids only under their host, which a private endpoint hides."""
    return "aws" if maker_on_bedrock(model) else None


def known_usd(model: str, usage: Usage) -> float | None:
    counts = usage.input, usage.output
    return _price(model, "", ("", "", ""), b"{}", counts, int(time.time()) // _PRICE_PERIOD_S)


def estimate_usd(model: str, usage: Usage) -> float:
    """A model that has no known price is taken to be an expensive one."""
    known = known_usd(model, usage)
    return (
        (usage.input * _UNKNOWN_MODEL_USD[0] + usage.output * _UNKNOWN_MODEL_USD[1]) / 1e6
        if known is None
        else known
    )


def most_usd(model: str, vendor: str, bounds: TokenBounds) -> float | None:
    """Every token at the highest rate that can apply to it. None if the price is unknown."""
    try:
        host, info = price_table().find_provider_model(model, None, vendor or _host_of(model), None)
    except LookupError:
        return None
    now, window = datetime.now(UTC), info.context_window or _LONG_WINDOW
    tiers = bounds.tiers.union(_ACCOUNT_DEFAULTS.get(host.id, ()))
    # A provider that is short of room serves any tier at the standard one.
    amounts = [_most_at(vars(info.get_prices(now)), model, window, bounds)]
    for tier in tiers & _DEAR_TIERS:
        if prices := _variant(info, now, _context(tier)):
            amounts.append(_most_at(prices, model, window, bounds))
        elif tier in bounds.tiers:
            amounts.append(amounts[0] * _DEAREST_TIER)
    return max(amounts) * (_US_ONLY if "us" in tiers else 1)


def _context(tier: str) -> dict[str, str] | None:
    """One provider calls it a tier, and another a speed."""
    return {"service_tier": tier, "speed": tier} if tier in _OWN_RATES else None


def _variant(info: Any, when: datetime, context: dict[str, str] | None) -> dict[str, Any] | None:
    """The table gives the standard prices for a tier that it does not have."""
    prices = vars(info.get_prices(when, context))
    return None if prices == vars(info.get_prices(when)) else prices


def _most_at(prices: dict[str, Any], model: str, window: int, bounds: TokenBounds) -> float:
    # A price for longer requests shows that the window can be extended.
    if any(t.start >= window for price in prices.values() for t in getattr(price, "tiers", ())):
        window = max(window, _LONG_WINDOW)
    inputs = bounds.inputs_within(window)
    outputs = (bounds.output or output_limit(model) or window) * bounds.answers

    def highest(*starts: str) -> float:
        names = [name for name in prices if name.startswith(starts) and name.endswith("_mtok")]
        return max((_rate(prices[name], inputs) for name in names), default=0)

    reading = highest(
        "input_" if bounds.input is None else "input_mtok",
        "input_image",
        "cache_write" if bounds.long_cache else "cache_write_mtok",
    )
    per_request = _rate(prices.get("requests_kcount"), inputs) / 1000
    return (inputs * reading + outputs * highest("output_")) / 1e6 + per_request


def _rate(price: Any, inputs: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if inputs > tier.start]
    return float(max([getattr(price, "base", price) or 0, *reached]))


def cost_usd(step: ModelStep, answer: Answer, run_start_ns: int) -> float | None:
    """None if the usage or the model's price is unknown."""
    if answer.stated_usd is not None:
        return answer.stated_usd
    if answer.usage is None:
        return None
    if answer.usage.total == 0 or dialect_of(step.call.sent.envelope).is_free:
        return 0.0
    envelope = step.call.sent.envelope
    shape = dialect_of(envelope).answers.PRICING
    period = run_start_ns // 10**9 // _PRICE_PERIOD_S
    on_tokens = _US_ONLY if answer.billing.get("inference_geo") == "us" else 1

    def price(model: str, share: Answer) -> float | None:
        if (uses := billed_uses(step, answer) if share is answer else ()) is None:
            return None
        counts = (share.usage.input, share.usage.output) if share.usage else (0, 0)
        billing = encode(share.billing)
        tier, vendor = share.tier, step.call.vendor
        return _price(model, vendor, shape, billing, counts, period, tier, uses, on_tokens)

    cost = price(answer.model, answer)
    if cost is None and not _is_fallback(step, answer):
        cost = price(step.model, answer)
    for other in answer.other_models:
        more = price(other.model, other)
        cost = None if cost is None or more is None else cost + more
    return cost


def _is_fallback(step: ModelStep, answer: Answer) -> bool:
    """Otherwise, a name that the table lacks is a version of the model that was asked for."""
    fields = step.call.sent.envelope.fields
    has_others = any(fields.get(name, b"null") not in (b"null", b"[]") for name in FALLBACK_FIELDS)
    return has_others and answer.model != step.model


@lru_cache(maxsize=4096)
def _price(
    model: str,
    vendor: str,
    shape: tuple[str, str, str],
    billing: bytes,
    counts: tuple[int, int],
    period: int,
    tier: str = "",
    uses: Uses = (),
    on_tokens: float = 1,
) -> float | None:
    from genai_prices import Usage as Counts

    table = price_table()
    provider, flavour, field = shape
    when = datetime.fromtimestamp(period * _PRICE_PERIOD_S, UTC)
    try:
        reader = table.find_provider(None, provider, None)
        _, usage = reader.extract_usage({field: parse(billing), "model": model}, api_flavor=flavour)
    except (AttributeError, LookupError, TypeError, ValueError):
        usage = None
    with suppress(LookupError, TypeError, ValueError):
        usage = usage or Counts(input_tokens=counts[0], output_tokens=counts[1])
        usage += Counts(**dict(uses))
        host = vendor or _host_of(model)
        priced = table.calc(usage, model, host, None, when, _context(tier))
        if tier in _OWN_RATES and vars(priced.model_price) == vars(priced.model.get_prices(when)):
            is_gemini = priced.model.id.startswith("gemini-")
            if is_gemini and tier == "priority":
                on_tokens *= _GEMINI_PRIORITY
            elif is_gemini and tier == "flex" and _variant(priced.model, when, _BATCH):
                priced = table.calc(usage, model, host, None, when, _BATCH)
            else:
                return None
        if not all(vars(priced.model_price).get(f"{unit}_kcount") for unit, _ in uses):
            return None
        extra = float(priced.input_price + priced.output_price) * (on_tokens - 1)
        return float(priced.total_price) + extra
    return None
