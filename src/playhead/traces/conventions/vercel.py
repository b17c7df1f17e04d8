"""The Vercel AI SDK's own `ai.*` spans."""

from msgspec import structs

from playhead.model.values import Json, JsonObject, as_text
from playhead.traces.conventions import exchanges, genai
from playhead.traces.conventions.attributes import load, load_list, load_object
from playhead.traces.conventions.exchanges import CUT, Facts, Tokens
from playhead.traces.conventions.work import work
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Content, Exchange

OPERATION = "ai.operationId"


def read(span: RawSpan) -> Content | None:
    """The span around a whole `generateText` is no step: each model call has its own."""
    operation, attributes = span.text(OPERATION), span.attributes
    if operation.endswith((".doGenerate", ".doStream")):
        return _chat(span)
    if operation.endswith(".doEmbed"):
        texts, vectors = (_each_loaded(attributes.get(n)) for n in ("ai.values", "ai.embeddings"))
        request = exchanges.transcript(span, "request")
        return exchanges.embeddings(span, _facts(span), request, texts, vectors)
    if operation != "ai.toolCall":
        return None
    return work(
        span,
        "tool",
        span.text("ai.toolCall.name"),
        attributes.get("ai.toolCall.args"),
        attributes.get("ai.toolCall.result"),
        call_id=span.text("ai.toolCall.id"),
        is_json=True,
    )


def _facts(span: RawSpan) -> Facts:
    facts, details = genai.read_facts(span), "ai.usage.inputTokenDetails"
    return facts._replace(
        provider=span.text("ai.model.provider"),
        model=span.text("ai.model.id"),
        answer_id=span.text("ai.response.id"),
        answer_model=span.text("ai.response.model"),
        tokens=Tokens(
            span.count("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
            span.count("ai.usage.outputTokens", "ai.usage.completionTokens"),
            span.count(f"{details}.cacheReadTokens", "ai.usage.cachedInputTokens"),
            span.count(f"{details}.cacheWriteTokens"),
        ),
        tier=_tier(span),
    )


def _tier(span: RawSpan) -> str:
    match load_object(span.attributes.get("ai.response.providerMetadata")):
        case {"openai": {"serviceTier": str(tier)}} | {
            "anthropic": {"usage": {"speed": str(tier)}}
        }:
            return tier
    return ""


def _chat(span: RawSpan) -> Exchange:
    attributes = span.attributes
    request = exchanges.transcript(span, "request")
    answer = exchanges.transcript(span, "answer")
    missing = exchanges.why_missing(span)
    prompt = attributes.get("ai.prompt.messages")
    if prompt:
        request.add_all([message(item) for item in load_list(prompt)], *CUT)
    else:
        request.lose(*missing)
    text = attributes.get("ai.response.text", attributes.get("ai.response.object"))
    called = attributes.get("ai.response.toolCalls")
    calls, reason = load_list(called) if called else [], span.text("ai.response.finishReason")
    choices = []
    if span.dropped_attributes or (reason and text is None and not calls):
        answer.lose(*missing)
    elif any(type(call) is not dict for call in calls):
        answer.lose(*CUT)
    else:
        parts = [{"type": "text", "text": text or ""}, *map(_call, calls)]
        output = {"role": "assistant", "parts": parts, "finish_reason": reason.replace("-", "_")}
        choices = answer.choices([output], *CUT)
    tools = [_tool(tool) for tool in _each_loaded(attributes.get("ai.prompt.tools"))]
    hosted = {t.get("name") for t in tools if t and t.get("type", "function") != "function"}
    if "ai.response.files" in attributes or any(
        type(call) is dict and call.get("toolName") in hosted for call in calls
    ):
        answer.lacks_hosted_parts()
    functions: list[Json] = [tool for tool in tools if not tool or tool.get("name") not in hosted]
    exchange = exchanges.chat(span, _facts(span), request, functions, answer, choices)
    has_all = bool(prompt) and not (hosted or None in tools or span.dropped_attributes)
    return structs.replace(exchange, all_tools=has_all)


def message(item: Json) -> Json:
    """With its parts under the names that a transcript knows."""
    match item:
        case {"content": list(parts)} if parts and all(type(part) is dict for part in parts):
            if item.get("role") != "tool" or parts[0].get("type") == "tool-result":
                others = {name: value for name, value in item.items() if name != "content"}
                return others | {"parts": [_part(part) for part in parts]}
    return item


def _part(part: JsonObject) -> JsonObject:
    match part:
        case {"type": "tool-call", "providerExecuted": True}:
            return part
        case {"type": "tool-call"}:
            return _call(part)
        case {"type": "tool-result"}:
            return {"type": "tool_result", "id": part.get("toolCallId"), "result": _result(part)}
        case {"type": "file", "mediaType": str(kind), "data": str(data)}:
            source = "uri" if data.startswith(("http://", "https://")) else "content"
            return {"type": "blob", "mime_type": kind, source: data}
    return part


def _call(call: JsonObject) -> JsonObject:
    """Before version 5 the input was `args`."""
    return {
        "type": "tool_call",
        "id": call.get("toolCallId"),
        "name": call.get("toolName"),
        "arguments": call.get("input", call.get("args")),
    }


def _result(part: JsonObject) -> Json:
    match part.get("output"):
        case {"type": "json" | "error-json", "value": str(text)}:
            return as_text([text])[1:-1]
        case {"type": "json" | "error-json", "value": value}:
            return as_text(value)
        case {"value": value} | {"reason": value}:
            return value
    return part.get("result")


def _tool(tool: Json) -> JsonObject | None:
    if type(tool) is not dict:
        return None
    return tool | {"parameters": tool.get("inputSchema", tool.get("parameters"))}


def _each_loaded(texts: Json) -> list[Json]:
    """A None stands for one that was cut."""
    values: list[Json] = []
    for text in texts if type(texts) is list else ():
        try:
            values.append(load(text))
        except ValueError:
            values.append(None)
    return values
