"""The most tokens that a request can be billed for, read from the body that is sent."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from playhead.model.records import Envelope
from playhead.model.values import Json, parse

# Providers add text of their own, such as instructions for the use of tools.
_ADDED_TOKENS = 1000
# The dearest known is gpt-4o-mini, which counts up to 48,169.
_IMAGE_TOKENS = 50_000
# Keeps an absurd number from overflowing a price.
_LARGEST = 10**9
_OUTPUT_FIELDS = {
    "openai-chat": ("max_completion_tokens", "max_tokens"),
    "openai-responses": ("max_output_tokens",),
    "anthropic-messages": ("max_tokens",),
    "gemini": ("maxOutputTokens", "max_output_tokens"),
    "completions": ("max_tokens",),
}
_CHOICE_FIELDS = ("n", "best_of", "candidateCount", "candidate_count")
# The price table has context windows, but not the far lower limits on an answer.
_OUTPUT_LIMITS = (
    (r"gpt-4o", 16_384),
    (r"gpt-[34]", 32_768),
    (r"gpt-5-pro", 272_000),
    (r"gpt-\d|o\d|claude-", 128_000),
    (r"gemini-", 65_536),
)
_UNBILLED = re.compile(r"token|conversations|files", re.IGNORECASE)
# A quotation mark inside a JSON string is escaped, so these match no message's text.
_IMAGE = re.compile(rb'"type":\s*"(?:image|image_url|input_image)"|"mime_?[tT]ype":\s*"image/')
_IMAGE_DATA = re.compile(rb'(?:"data:image/\w+;base64,|"data":\s*")[\w+/=-]{1000,}"')
_OPEN_ENDED = re.compile(
    rb'"type":\s*"(?:document|file|input_file|input_audio|video_url|compaction|mcp|web_search'
    rb'|web_fetch|file_search|code_interpreter|code_execution|image_generation)(?:_\w+)?"'
    rb'|"mime_?[tT]ype":\s*"(?:audio|video|application)/'
    rb'|"(?:file_?[uU]ri|cached_?[cC]ontent|mcp_servers|web_search_options|google_?[sS]earch'
    rb'|url_?[cC]ontext|code_?[eE]xecution)":\s*["{\[]|"prompt":\s*\{\s*"(?:id|version|variables)"'
)
_REASONING_ID = re.compile(rb'"id":\s*"(rs_\w+)"')
_ITEM_REFERENCE = re.compile(rb'"type":\s*"item_reference"')
_LONG_CACHE = re.compile(rb'"ttl":\s*"1h"')


class TokenBounds(NamedTuple):
    model: str
    billed: bool
    input: int | None
    """None if the provider adds what the body does not show, such as a file or search results."""
    references: frozenset[str]
    """The ids of answers and reasoning that the provider holds, and adds to the input."""
    output: int | None
    """The request's own limit on each answer."""
    answers: int
    long_cache: bool


def token_bounds(envelope: Envelope, body: bytes) -> TokenBounds:
    """No token is shorter than a byte."""
    settings = _settings(envelope)
    images = len(_IMAGE.findall(body))
    size = len(_IMAGE_DATA.sub(b"", body, count=images)) if images else len(body)
    open_ended = envelope.conversation or _OPEN_ENDED.search(body) or _ITEM_REFERENCE.search(body)
    answers = _largest(settings, _CHOICE_FIELDS) or 1
    if envelope.api.name == "completions" and isinstance(prompts := settings.get("prompt"), list):
        answers *= len(prompts)
    return TokenBounds(
        model=envelope.model,
        billed=is_billed(envelope),
        input=None if open_ended else size + images * _IMAGE_TOKENS + _ADDED_TOKENS,
        references=frozenset({envelope.previous_answer, *reasoning_ids(body)} - {""}),
        output=_largest(settings, _OUTPUT_FIELDS.get(envelope.api.name, ())),
        answers=answers,
        long_cache=bool(_LONG_CACHE.search(body)),
    )


def is_billed(envelope: Envelope) -> bool:
    return envelope.method == "POST" and not _UNBILLED.search(envelope.api.name)


def reasoning_ids(body: bytes) -> set[str]:
    return {found.decode() for found in _REASONING_ID.findall(body)}


def output_limit(model: str) -> int | None:
    """The longest answer that a model can give, if that is known."""
    name = model.lower().rpartition("/")[2]
    return next((limit for start, limit in _OUTPUT_LIMITS if re.match(start, name)), None)


def _settings(envelope: Envelope) -> Mapping[str, Json]:
    fields = envelope.fields
    if envelope.api.name == "gemini":
        config = parse(fields.get("generationConfig") or fields.get("generation_config") or b"{}")
        return config if isinstance(config, dict) else {}
    names = (*_OUTPUT_FIELDS.get(envelope.api.name, ()), *_CHOICE_FIELDS, "prompt")
    return {name: parse(fields[name]) for name in names if fields.get(name)}


def _largest(settings: Mapping[str, Json], names: tuple[str, ...]) -> int | None:
    given = [settings.get(name) for name in names]
    numbers = [int(min(v, _LARGEST)) for v in given if isinstance(v, int | float) and v >= 1]
    return max(numbers, default=None)
