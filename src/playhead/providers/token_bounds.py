"""The most tokens that a request can be billed for, read from the body that is sent."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from playhead.model.hosted_tools import HostedTool, hosted_tools
from playhead.model.records import Envelope
from playhead.model.values import Json, parse
from playhead.providers.dialect import OutputFields
from playhead.providers.registry import PROVIDERS
from playhead.providers.rendering import dialect_of
from playhead.providers.routes import CONVERSATIONAL

# Providers add text of their own, such as instructions for the use of tools.
_ADDED_TOKENS = 1000
# The highest known count for one image is 48,169, by gpt-4o-mini.
_IMAGE_TOKENS = 50_000
# Keeps an absurd number from overflowing a price.
_LARGEST = 10**9
# Any dialect's, since a proxy or an opaque route may honour them.
_CHOICE_FIELDS = tuple({name for api in CONVERSATIONAL for name in api.output_fields.answers})
# The price table has context windows, but not the far lower limits on an answer.
_OUTPUT_LIMITS = [limit for each in PROVIDERS for limit in each.output_limits]
_UNBILLED = re.compile(r"token|conversations|files", re.IGNORECASE)
# A quotation mark inside a JSON string is escaped, so these match no message's text.
_IMAGE = re.compile(rb'"type":\s*"(?:image|image_url|input_image)"|"mime_?[tT]ype":\s*"image/')
_IMAGE_DATA = re.compile(rb'(?:"data:image/\w+;base64,|"data":\s*")[\w+/=-]{1000,}"')
_OPEN_ENDED = re.compile(
    rb'"type":\s*"(?:document|file|input_file|input_audio|video_url|compaction|mcp|web_search'
    rb"|web_fetch|file_search|code_interpreter|code_execution|image_generation|tool_search"
    rb'|advisor)(?:_\w+)?"'
    rb'|"mime_?[tT]ype":\s*"(?:audio|video|application)/'
    rb'|"(?:file_?[uU]ri|cached_?[cC]ontent|mcp_servers|web_search_options|google_?[sS]earch'
    rb"|document|video|s3Location|systemTool|promptVariables"
    rb'|url_?[cC]ontext|code_?[eE]xecution)":\s*["{\[]|"prompt":\s*\{\s*"(?:id|version|variables)"'
)
# These have no fee, and bring in nothing that the request does not hold.
_ADD_NO_ROUNDS = ("compaction", "tool_search")
_REASONING_ID = re.compile(rb'"id":\s*"(rs_\w+)"')
_ITEM_REFERENCE = re.compile(rb'"type":\s*"item_reference"')
_LONG_CACHE = re.compile(rb'"ttl":\s*"1h"')
_TIER = re.compile(
    rb'"(?:service_?[tT]ier|speed|inference_geo)":\s*(?:\{\s*"type":\s*)?"(\w{1,40})"'
)
# Where a request lists the models that may answer in its own model's place.
FALLBACK_FIELDS = ("models", "fallbacks")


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
    tiers: frozenset[str] = frozenset()
    """The service tiers, speeds and regions that it may be served at, beside the standard one."""
    other_models: tuple[tuple[str, int | None], ...] = ()
    """Fallbacks and advisors, which may be billed too, each with its output limit."""
    hosted: tuple[HostedTool, ...] = ()
    """The tools that the provider may run. Each use has a fee, and the model then reads again."""
    is_batch: bool = False
    """It may hold many inputs, each with a context window of its own, as for embeddings."""

    def inputs_within(self, window: int) -> int:
        return (self.input or window) if self.is_batch else min(self.input or window, window)

    @property
    def unbounded(self) -> str:
        """The hosted tools whose uses nothing limits."""
        return ", ".join(dict.fromkeys(kind for kind, uses in self.hosted if uses is None))


def token_bounds(envelope: Envelope, body: bytes) -> TokenBounds:
    """No token is shorter than a byte."""
    output_fields = dialect_of(envelope).output_fields
    settings = _settings(envelope, output_fields)
    images = len(_IMAGE.findall(body))
    size = len(_IMAGE_DATA.sub(b"", body, count=images)) if images else len(body)
    hosted = tuple(tool for tool in hosted_tools(envelope) if tool.kind not in _ADD_NO_ROUNDS)
    is_held = envelope.conversation or _ITEM_REFERENCE.search(body)
    open_ended = is_held or hosted or _OPEN_ENDED.search(body)
    answers = _largest(settings, _CHOICE_FIELDS) or 1
    if output_fields.batch and isinstance(prompts := settings.get(output_fields.batch), list):
        answers *= len(prompts)
    output = _largest(settings, output_fields.tokens)
    return TokenBounds(
        model=envelope.model,
        billed=is_billed(envelope),
        input=None if open_ended else size + images * _IMAGE_TOKENS + _ADDED_TOKENS,
        references=frozenset({envelope.previous_answer, *reasoning_ids(body)} - {""}),
        output=output,
        answers=answers,
        long_cache=bool(_LONG_CACHE.search(body)),
        tiers=frozenset(tier.decode().lower() for tier in _TIER.findall(body)),
        other_models=tuple(_other_models(envelope, output)),
        hosted=hosted,
        is_batch=not envelope.api.conversational,
    )


def _other_models(envelope: Envelope, output: int | None) -> Iterator[tuple[str, int | None]]:
    for name in FALLBACK_FIELDS:
        listed = parse(envelope.fields.get(name) or b"null") or []
        # Where the provider picks the fallback, it is taken to be as dear as the model itself.
        for each in listed if isinstance(listed, list) else [envelope.model]:
            match each:
                case str(model):
                    yield model, output
                case {"model": str(model)}:
                    yield model, _largest(each, ("max_tokens",)) or output
    if b"advisor" in (tools := envelope.fields.get("tools") or b""):
        for tool in offered if isinstance(offered := parse(tools), list) else ():
            match tool:
                case {"type": str(kind), "model": str(model)} if kind.startswith("advisor"):
                    yield model, _largest(tool, ("max_tokens",))


def is_billed(envelope: Envelope) -> bool:
    if dialect_of(envelope).is_free:
        return False
    return envelope.method == "POST" and not _UNBILLED.search(envelope.api.name)


def reasoning_ids(body: bytes) -> set[str]:
    return {found.decode() for found in _REASONING_ID.findall(body)}


def output_limit(model: str) -> int | None:
    """The longest answer that a model can give, if that is known."""
    name = model.lower().rpartition("/")[2]
    return next((limit for start, limit in _OUTPUT_LIMITS if re.match(start, name)), None)


def _settings(envelope: Envelope, output_fields: OutputFields) -> Mapping[str, Json]:
    fields = envelope.fields
    if output_fields.within:
        config = parse(next(filter(None, map(fields.get, output_fields.within)), b"{}"))
        return config if isinstance(config, dict) else {}
    names = (*output_fields.tokens, *_CHOICE_FIELDS, output_fields.batch)
    return {name: parse(fields[name]) for name in names if fields.get(name)}


def _largest(settings: Mapping[str, Json], names: tuple[str, ...]) -> int | None:
    given = [settings.get(name) for name in names]
    numbers = [int(min(v, _LARGEST)) for v in given if isinstance(v, int | float) and v >= 1]
    return max(numbers, default=None)
