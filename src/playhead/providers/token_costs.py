"""The cost of a call that used only text, as nearly every call does.

The price table's own sum checks all of a model's prices anew for each call, which is most of its
time. It still prices every other call, and a test holds the two to the same results.
"""

from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Any

# The name of a count, of its price, and of the count that includes it, which comes later.
_KINDS = (
    ("cache_text_read_tokens", "cache_text_read_mtok", "cache_read_tokens"),
    ("input_text_tokens", "input_text_mtok", "input_tokens"),
    ("output_text_tokens", "output_text_mtok", "output_tokens"),
    ("cache_write_5m_tokens", "cache_write_5m_mtok", "cache_write_tokens"),
    ("cache_write_1h_tokens", "cache_write_1h_mtok", "cache_write_tokens"),
    ("cache_write_tokens", "cache_write_mtok", "input_tokens"),
    ("cache_read_tokens", "cache_read_mtok", "input_tokens"),
    ("output_reasoning_tokens", "output_reasoning_mtok", "output_tokens"),
    ("input_tokens", "input_mtok", ""),
    ("output_tokens", "output_mtok", ""),
)
_KNOWN_COUNTS = {name for name, _, _ in _KINDS}
# Text overlaps the other kinds, so a price of its own takes the table's sum.
_OTHER_PRICES = ("requests_kcount", *(price for _, price, _ in _KINDS if "text" in price))
# An agent in this process may have changed the precision of the usual context.
_EXACT = Context(prec=50)


def text_usd(prices: Mapping[str, Any], counts: Mapping[str, Any]) -> float | None:
    """Both are by the table's names. None if more than text is billed, or the counts disagree."""
    if any(map(prices.get, _OTHER_PRICES)):
        return None
    for name, count in counts.items():
        if count and (type(count) is not int or name not in _KNOWN_COUNTS):
            return None
    total, inputs = Decimal(0), counts.get("input_tokens", 0)
    paid_for: dict[str, int] = {}
    for name, price_name, whole in _KINDS:
        if count := counts.get(name):
            paid = paid_for.get(name, 0)
            if paid > count or (whole and count > counts.get(whole, 0)):
                return None
            if (price := prices.get(price_name)) is not None:
                total, paid = _EXACT.fma(_rate(price, inputs), count - paid, total), count
            paid_for[whole] = paid_for.get(whole, 0) + paid
    return float(total.scaleb(-6, _EXACT))


def _rate(price: Any, inputs: int) -> Any:
    """A long request may have all of its tokens at another rate."""
    if isinstance(price, Decimal):
        return price
    return next((t.price for t in reversed(price.tiers) if inputs > t.start), price.base)
