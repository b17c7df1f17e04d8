"""Puts a model span together as an HTTP exchange."""

import re
from functools import lru_cache, partial
from math import inf
from typing import NamedTuple

from playhead.model.hosted_tools import built_in
from playhead.model.records import Gap
from playhead.model.values import Json, JsonObject, encode
from playhead.traces.conventions import remedies
from playhead.traces.conventions.transcript import Side, Transcript
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Exchange

CUT = "because an attribute was cut or is not valid JSON", remedies.LENGTH
DROPPED = "because the span had too many attributes", remedies.COUNT
LEFT_OUT = "which the instrumentation left out", remedies.WHOLE_CALLS
NOT_CAPTURED = "because content capture was off"

# From the first word of a provider's name in a trace to its name in the price table.
_VENDORS = {
    "amazon": "aws",
    "az": "azure",
    "gcp": "google",
    "gemini": "google",
    "mistralai": "mistral",
    "vertex": "google",
    "vertexai": "google",
    "x": "x-ai",
    "xai": "x-ai",
}
_SDK_PARAMETERS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop": "stop",
    "stop_sequences": "stop",
    "seed": "seed",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
}
_ANTHROPIC_HOSTED = ("advisor", "code_execution", "tool_search_tool", "web_fetch", "web_search")
_FIRST_WORD = re.compile(r"[a-z]*")
_STATUS_IN_TEXT = re.compile(
    r"(?:[\w.]+(?:: |\(['\"]))?(?:Error code: |status_code: )?([45]\d\d)\b"
)
_STATUS_OF_ERROR = {
    "BadRequestError": 400,
    "AuthenticationError": 401,
    "PermissionDeniedError": 403,
    "NotFoundError": 404,
    "ConflictError": 409,
    "UnprocessableEntityError": 422,
    "RateLimitError": 429,
    "OverloadedError": 529,
}


class Tokens(NamedTuple):
    input: int | None
    """Cached tokens included."""
    output: int | None
    cache_read: int | None = None
    cache_write: int | None = None

    def as_chat_usage(self) -> JsonObject | None:
        if self.input is None and self.output is None:
            return None
        counts = self.input or 0, self.output or 0
        usage: JsonObject = {
            "prompt_tokens": counts[0],
            "completion_tokens": counts[1],
            "total_tokens": sum(counts),
        }
        if self.cache_read or self.cache_write:
            usage["prompt_tokens_details"] = {
                "cached_tokens": self.cache_read or 0,
                "cache_write_tokens": self.cache_write or 0,
            }
        return usage


class Facts(NamedTuple):
    """What a span says of a call, beside its messages and tools."""

    provider: str
    model: str
    """As requested. Empty if the span does not tell."""
    parameters: JsonObject
    answer_id: str
    answer_model: str
    tokens: Tokens
    tier: str = ""
    cost_usd: float | None = None
    """As the host stated it."""


def why_missing(span: RawSpan) -> tuple[str, str]:
    """The cause and the remedy, for content that the span has no attribute for."""
    return DROPPED if span.dropped_attributes else (NOT_CAPTURED, "")


def transcript(span: RawSpan, side: Side) -> Transcript:
    provider = span.text("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    is_gemini = _upstream(span.scope, _vendor(provider)) == "gemini"
    return Transcript(side, span.span_id, partial(remedies.capture, span), is_gemini)


def chat(
    span: RawSpan,
    facts: Facts,
    request: Transcript,
    tools: list[Json],
    answer: Transcript,
    choices: list[JsonObject],
    called_tools: bool = False,
) -> Exchange:
    """A None among `tools` stands for some that are missing."""
    body: JsonObject = {"model": facts.model} if facts.model else {}
    body["messages"] = request.messages
    functions = [function for tool in tools if (function := _function(tool, request))]
    gaps = list(request.gaps.values())
    if None in tools:
        # Some of the tools would never equal the agent's, so none is compared.
        cause, remedy = DROPPED if span.dropped_attributes else CUT
        gaps.append(Gap("tools", f"the tools' definitions, {cause}", remedy))
    elif functions:
        body["tools"] = functions
    elif called_tools or request.uses_tools or answer.uses_tools:
        what = "the tools' definitions, which were not recorded"
        gaps.append(Gap("tools", what, remedies.capture(span, "tools")))
    if built_in(facts.model) or ("anthropic" in span.scope and any(map(_is_hosted, tools))):
        # OpenLLMetry leaves such a tool's work out of an answer, and no sign of having done so.
        answer.lacks_hosted_parts()
    if not choices and not answer.gaps:
        answer.lose(NOT_CAPTURED)
    usage = facts.tokens.as_chat_usage()
    if usage and facts.cost_usd is not None:
        usage["cost"] = facts.cost_usd
    response = {
        "id": facts.answer_id or f"chatcmpl-{span.span_id}",
        "object": "chat.completion",
        "created": span.start_ns // 10**9,
        "model": facts.answer_model or facts.model,
        "choices": choices,
        "usage": usage,
    }
    if facts.tier:
        response["service_tier"] = facts.tier
    gaps += list(answer.gaps.values())[:1]
    asked = encode(body | facts.parameters)
    return exchange(span, facts.provider, "/chat/completions", asked, encode(response), gaps)


def embeddings(
    span: RawSpan,
    facts: Facts,
    request: Transcript,
    texts: list[Json],
    vectors: list[Json],
    remedy: str = remedies.WHOLE_CALLS,
) -> Exchange:
    body: JsonObject = {"model": facts.model or facts.answer_model}
    if inputs := [request.text(text) for text in texts]:
        body["input"] = inputs if len(inputs) > 1 else inputs[0]
    else:
        request.lacks(f"the input, {NOT_CAPTURED}")
    gaps = list(request.gaps.values())
    if not vectors or any(type(vector) is not list for vector in vectors):
        gaps.append(Gap("answer", "the vectors, which were not recorded", remedy))
        vectors = []
    data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    model, usage = facts.answer_model or facts.model, facts.tokens.as_chat_usage()
    response = encode({"object": "list", "data": data, "model": model, "usage": usage})
    return exchange(span, facts.provider, "/embeddings", encode(body), response, gaps)


def exchange(
    span: RawSpan,
    provider: str,
    path: str,
    request: bytes,
    response: bytes,
    gaps: list[Gap],
    exact: bool = False,
) -> Exchange:
    status = 200
    if span.failed:
        kind, message = error_of(span)
        status = _status(span, kind, message)
        response = encode({"type": "error", "error": {"type": kind, "message": message}})
        gaps = [gap for gap in gaps if gap.part != "answer"]
    vendor = _vendor(provider)
    return Exchange(
        upstream=_upstream(span.scope, vendor),
        path=path,
        request=request,
        status=status,
        response=response,
        exact=exact,
        vendor=vendor,
        gaps=tuple(gaps),
    )


def error_of(span: RawSpan) -> tuple[str, str]:
    """A failed span's type of error, and its message."""
    raised = next((e.attributes for e in reversed(span.events) if e.name == "exception"), {})
    kind = str(raised.get("exception.type") or span.text("error.type") or "Error")
    message = raised.get("exception.message") or span.status_message
    return kind, str(message or f"The traced call failed with {kind}.")


def _status(span: RawSpan, kind: str, message: str) -> int:
    status = span.count("http.response.status_code", "http.status_code", "error.type")
    if status and 400 <= status < 600:
        return status
    if told := _STATUS_IN_TEXT.match(message):
        return int(told[1])
    return _STATUS_OF_ERROR.get(kind.rpartition(".")[2], 500)


@lru_cache(maxsize=64)
def _vendor(provider: str) -> str:
    word: str = _FIRST_WORD.findall(provider.lower())[0]
    return _VENDORS.get(word, word)


def _upstream(scope: str, vendor: str) -> str:
    """An instrumentation of an SDK tells the API, whichever provider served it."""
    if "openai" in scope:
        return "openai"
    if "anthropic" in scope or vendor == "anthropic":
        return "anthropic"
    return "gemini" if vendor == "google" else "openai"


def _is_hosted(tool: Json) -> bool:
    if type(tool) is not dict or "input_schema" in tool or tool.get("parameters"):
        return False
    return str(tool.get("name")).startswith(_ANTHROPIC_HOSTED)


def _function(tool: Json, request: Transcript) -> JsonObject | None:
    """None for a tool that has no name, as OpenAI's hosted ones do not."""
    if type(tool) is not dict:
        return None
    inner = tool["function"] if type(tool.get("function")) is dict else tool
    if type(inner.get("name")) is not str:
        return None
    function = {"name": inner["name"]}
    if said := inner.get("description"):
        function["description"] = request.text(said) if type(said) is str else said
    if schema := inner.get("parameters") or inner.get("input_schema"):
        function["parameters"] = schema
    return {"type": "function", "function": function}


def parameters(given: JsonObject, names: dict[str, str] = _SDK_PARAMETERS) -> JsonObject:
    """`names` leads from those in `given` to those of a chat completion."""
    return {
        name: value
        for key, name in names.items()
        if key in given and (value := parameter(name, given[key])) is not None
    }


def parameter(name: str, value: Json) -> Json:
    """None unless the value is one that could have been sent, and not an SDK's placeholder."""
    if name == "stop":
        return value if value and type(value) in (str, list) else None
    return value if type(value) in (int, float) and abs(value) < inf else None
