"""OpenInference's spans of the OpenAI and Anthropic SDKs, which hold a call as it was made."""

from typing import Literal, TypeAlias

import msgspec
from msgspec import Raw, Struct

from playhead.model.records import LOST, Gap
from playhead.model.surrogates import mend_json
from playhead.model.values import JsonObject, encode
from playhead.traces.conventions import exchanges, remedies
from playhead.traces.conventions.attributes import REDACTED, is_cut_json, load, load_object
from playhead.traces.conventions.exchanges import Tokens
from playhead.traces.conventions.transcript import UNFINISHED
from playhead.traces.decoded import MALFORMED, STATUS_OK, RawSpan
from playhead.traces.spans import Exchange

Api: TypeAlias = Literal[
    "/chat/completions",
    "/responses",
    "/completions",
    "/embeddings",
    "/v1/messages",
    "/v1/messages/count_tokens",
]

_OPENAI_SCOPES = (
    "openinference.instrumentation.openai",
    "@arizeai/openinference-instrumentation-openai",
)
_ANTHROPIC_SCOPES = (
    "openinference.instrumentation.anthropic",
    "@arizeai/openinference-instrumentation-anthropic",
)
_OPENAI_SPANS: dict[str, Api] = {
    "ChatCompletion": "/chat/completions",
    "OpenAI Chat Completions": "/chat/completions",
    "Response": "/responses",
    "OpenAI Responses": "/responses",
    "Completion": "/completions",
    "OpenAI Completions": "/completions",
    "CreateEmbeddings": "/embeddings",
    "CreateEmbeddingResponse": "/embeddings",
    "OpenAI Embeddings": "/embeddings",
}
# Anthropic's spans hold the method's arguments, of which these do not go into the body.
_KEYWORDS = frozenset(
    {
        "betas",
        "extra_body",
        "extra_headers",
        "extra_query",
        "output_format",
        "timeout",
        "user_profile_id",
        "workspace_id",
    }
)
_REDACTED_JSON, _LOST_JSON = encode(REDACTED), encode(LOST)


class _Choice(Struct):
    finish_reason: str | None = None


class _Answer(Struct):
    """What tells whether an answer of any of the APIs is whole."""

    object: str | None = None
    choices: list[_Choice] | None = None
    output: Raw = Raw()
    stop_reason: str | None = None
    data: Raw = Raw()
    input_tokens: int | None = None


_split = msgspec.json.Decoder(dict[str, Raw]).decode
_skim_answer = msgspec.json.Decoder(_Answer).decode


def likely_scope(name: str, system: str | None) -> str:
    """For a span whose scope was not kept."""
    if system == "openai" and name in _OPENAI_SPANS:
        return _OPENAI_SCOPES[0]
    return _ANTHROPIC_SCOPES[0] if system == "anthropic" and "messages" in name.lower() else ""


def wraps_sdk(span: RawSpan) -> bool:
    return span.scope in _OPENAI_SCOPES or span.scope in _ANTHROPIC_SCOPES


def api_of(span: RawSpan) -> Api | None:
    if span.scope in _OPENAI_SCOPES:
        return _OPENAI_SPANS.get(span.name)
    if span.scope in _ANTHROPIC_SCOPES and "messages" in span.name.lower():
        return "/v1/messages/count_tokens" if "count_tokens" in span.name else "/v1/messages"
    return None


def read(span: RawSpan, api: Api) -> Exchange | None:
    """None if the span does not hold the whole request."""
    request = mend_json(span.text("input.value").encode())
    try:
        fields = _split(request)
    except (ValueError, RecursionError):
        return None
    if not fields:
        return None
    if span.scope in _ANTHROPIC_SCOPES and not _KEYWORDS.isdisjoint(fields):
        request = _anthropic_body(span, fields)
    gaps = []
    if _REDACTED_JSON in request:
        request = request.replace(_REDACTED_JSON, _LOST_JSON)
        gaps.append(Gap("request", "an image, which was redacted", remedies.IMAGES))
    response, gap = _response(span, api)
    if gap:
        gaps.append(gap)
    provider = span.text("llm.provider", "llm.system")
    return exchanges.exchange(span, provider, api, request, response, gaps, exact=True)


def lacks_body(span: RawSpan, exchange: Exchange) -> bool:
    lacks_answer = any(gap.part == "answer" for gap in exchange.gaps)
    return lacks_answer and not load_object(span.text("output.value"))


def tokens(span: RawSpan) -> Tokens:
    return Tokens(
        span.count("llm.token_count.prompt"),
        span.count("llm.token_count.completion"),
        span.count("llm.token_count.prompt_details.cache_read"),
        span.count("llm.token_count.prompt_details.cache_write"),
    )


def _anthropic_body(span: RawSpan, fields: dict[str, Raw]) -> bytes:
    body: JsonObject = {name: value for name, value in fields.items() if name not in _KEYWORDS}
    if "output_format" in fields:
        # The SDK turns a class into a schema, and only this attribute is written after that.
        prepared = load_object(span.attributes.get("llm.invocation_parameters"))
        body["output_config"] = prepared.get("output_config")
    return encode(body | load_object(bytes(fields.get("extra_body", b"")).decode()))


def _response(span: RawSpan, api: Api) -> tuple[bytes, Gap | None]:
    text = span.text("output.value")
    body = text.encode()
    try:
        answer = _skim_answer(mend_json(body))
        if answer.object == "chat.completion.chunk":
            body = _unstreamed(load(text))
    except MALFORMED:
        return _without_answer(span, api), _why_lost(span, text)
    if answer.choices:
        whole = span.status == STATUS_OK or all(each.finish_reason for each in answer.choices)
    else:
        whole = bool(answer.output or answer.stop_reason or answer.data or answer.input_tokens)
    if not whole:
        return body, UNFINISHED
    if b'"image_generation_call"' in body:
        what = "the generated image, which OpenInference leaves out of the answer"
        return body, Gap("answer", what, "No setting keeps it. Use `playhead record`.")
    return body, None


def _unstreamed(body: JsonObject) -> bytes:
    """The instrumentation has joined the chunks, but left their marks on the whole."""
    for choice in body["choices"]:
        message = choice["message"] = {"role": "assistant", "content": None} | choice["message"]
        for call in message.get("tool_calls", ()):
            call.pop("index", None)
    body.pop("obfuscation", None)
    return encode(body | {"object": "chat.completion"})


def _why_lost(span: RawSpan, text: str) -> Gap:
    if text == REDACTED:
        return Gap("answer", "the answer, which was redacted", remedies.capture(span, "answer"))
    if is_cut_json(text):
        return Gap("answer", "the end of the answer, which was cut", remedies.LENGTH)
    if span.dropped_attributes:
        return Gap("answer", f"the answer, {exchanges.DROPPED[0]}", remedies.COUNT_OR_UNFLATTEN)
    return Gap("answer", "the answer, which was not read through the SDK", remedies.UNFINISHED)


def _without_answer(span: RawSpan, api: Api) -> bytes:
    """A body that still gives the model and the usage."""
    counts = tokens(span)
    usage, cached, written = counts.as_chat_usage(), counts.cache_read or 0, counts.cache_write or 0
    body: JsonObject = {"model": span.text("llm.model_name", "embedding.model_name")}
    if api == "/responses":
        body["output"] = []
        usage = usage and {
            "input_tokens": counts.input,
            "output_tokens": counts.output,
            "input_tokens_details": {"cached_tokens": cached},
        }
    elif api == "/v1/messages":
        body["content"] = []
        usage = usage and {
            "input_tokens": (counts.input or 0) - cached - written,
            "output_tokens": counts.output,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
        }
    else:
        body["choices"] = []
    return encode(body | {"usage": usage})
