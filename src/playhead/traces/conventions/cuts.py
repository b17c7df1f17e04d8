"""Whether a limit on the length of attributes has cut a span's strings. It leaves no mark."""

import re
from collections.abc import Iterator
from contextlib import suppress

from playhead.model.values import Json
from playhead.traces.conventions.attributes import is_cut_json, load
from playhead.traces.decoded import RawSpan

# What a user or a model wrote may be broken JSON without having been cut.
_FREE_TEXT = (".content", ".text")
_ANSWERS = (
    "ai.response.text",
    "gen_ai.choice.",
    "gen_ai.completion.",
    "gen_ai.output.messages.",
    "llm.output_messages.",
)
_SHORTEST_LIMIT = 100
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_REASONING_TOKENS = (
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.reasoning.output_tokens",
    "llm.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_MODELS = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
# Their count of output tokens may include reasoning that the span does not show.
_REASONS = re.compile(
    r"\bo\d|gpt-([5-9]|oss)|gemini-(2\.5|[3-9]|\w+-latest)|\br1\b|reason|think|qwen-?[3-9]|qwq"
    r"|grok|glm|magistral|claude-[a-z]+-[5-9]",
    re.IGNORECASE,
)
# Prose has about four bytes to a token, and code about three.
_FEWEST_BYTES_A_TOKEN = 2


def length_limit(span: RawSpan) -> int | None:
    """The length at which the span's strings were cut, if it gives that away.

    Only its longest strings can have been cut. The more usual their length is as a limit, the
    less other evidence it takes.
    """
    texts = {name: text for name, text in span.attributes.items() if type(text) is str}
    for name, value in span.attributes.items():
        if type(value) in (list, dict) and name.startswith("gen_ai."):
            texts.update(_strings(name, value))
    limit = max(map(len, texts.values()), default=0)
    longest = {name: text for name, text in texts.items() if len(text) == limit}
    for name, text in longest.items():
        if (not name.endswith(_FREE_TEXT) or text.startswith('[{"type": ')) and is_cut_json(text):
            return limit
    if limit < _SHORTEST_LIMIT:
        return None
    distinct = set(longest.values())
    is_round = limit % 50 == 0 or (limit + 1) % 128 <= 1
    stops_short = all(map(_stops_short, distinct))
    is_cut = (
        any(map(_has_usual_length, distinct))
        or is_round + stops_short + (len(distinct) > 1) > 1
        or (
            (is_round or stops_short)
            and any(name.startswith(_ANSWERS) for name in longest)
            and _lacks_tokens(span, texts)
        )
    )
    return limit if is_cut and not all(map(_is_whole_json, distinct)) else None


def _strings(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """In a structured attribute, each string is cut by itself."""
    if type(value) is str:
        yield name, value
    elif type(value) in (list, dict):
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            yield from _strings(f"{name}.{key}", inner)


def _has_usual_length(text: str) -> bool:
    # JavaScript and Java count in UTF-16.
    sizes = {len(text), len(text.encode("utf-16-le", "surrogatepass")) // 2}
    return any(
        size % 500 == 0 or size % 1024 == 0 or size.bit_count() == 1 or size in (255, 4095, 65535)
        for size in sizes
    )


def _stops_short(text: str) -> bool:
    return text[-1].isalnum() or text[-1] in " ,-("


def _is_whole_json(text: str) -> bool:
    with suppress(ValueError):
        return text.endswith(("}", "]")) and load(text) is not None
    return False


def _lacks_tokens(span: RawSpan, texts: dict[str, str]) -> bool:
    """Whether the model wrote more tokens than the answer's attributes could hold."""
    reasoning = span.count(*_REASONING_TOKENS)
    if not reasoning and _REASONS.search(span.text(*_MODELS)):
        return False
    written = (span.count(*_OUTPUT_TOKENS) or 0) - (reasoning or 0)
    held = sum(len(text.encode()) for name, text in texts.items() if name.startswith(_ANSWERS))
    return written * _FEWEST_BYTES_A_TOKEN > held
