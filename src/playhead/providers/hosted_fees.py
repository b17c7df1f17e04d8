"""What providers charge for the tools that they run, beside tokens."""

from collections import Counter
from collections.abc import Iterable

from playhead.model.hosted_tools import HostedTool
from playhead.model.messages import Answer, Other
from playhead.model.tape import ModelStep

Uses = tuple[tuple[str, int], ...]
"""Counts, in the units of the price table."""

# Above any list price for one use. The others are searches, or cost only their tokens.
_DEAREST_USD = {"code_interpreter": 2.0, "shell": 2.0, "image_generation": 0.5}
_DEAREST_SEARCH_USD = 0.05
_UNITS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_UNPRICED = ("code_interpreter_call", "image_generation_call")
# For a tool with no limit, where the user has allowed the call all the same.
_ASSUMED_USES = 10


def most_fees_usd(tools: Iterable[HostedTool]) -> float:
    return sum(
        _DEAREST_USD.get(kind, _DEAREST_SEARCH_USD) * (uses or _ASSUMED_USES)
        for kind, uses in tools
    )


def billed_uses(step: ModelStep, answer: Answer) -> Uses | None:
    """Those that the usage report leaves out. None if the answer does not tell a fee."""
    uses: Counter[str] = Counter()
    for part in answer.message.parts:
        match part:
            case Other({"type": str(kind)}) if kind in _UNPRICED:
                return None
            case Other({"action": {"type": "open_page" | "find" | "find_in_page"}}):
                pass
            case Other({"type": str(kind)}) if kind in _UNITS:
                uses[_UNITS[kind]] += 1
    response = step.call.provider_response or step.call.response
    if "promptTokenCount" in answer.billing and b"webSearchQueries" in response.body:
        match step.call.sent.envelope.api.whole_body(response):
            case {"candidates": [{"groundingMetadata": {"webSearchQueries": [_, *more]}}, *_]}:
                # Before version 3, Gemini bills a prompt once however often it searches.
                is_once = (answer.model or step.model).startswith(("gemini-1", "gemini-2"))
                uses["web_searches"] += 1 if is_once else 1 + len(more)
    return tuple(uses.items())
