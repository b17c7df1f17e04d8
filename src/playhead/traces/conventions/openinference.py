"""OpenInference, as far as its flattened attributes go."""

import re

from playhead.compare.plain import DOCUMENTS, unwrapped
from playhead.model.values import Json, JsonObject, as_text
from playhead.traces.conventions import exchanges, openinference_exact, remedies
from playhead.traces.conventions.attributes import (
    REDACTED,
    flattened,
    is_cut_json,
    load_list,
    load_object,
    numbered,
)
from playhead.traces.conventions.exchanges import CUT, DROPPED, Facts
from playhead.traces.conventions.transcript import is_content, is_part
from playhead.traces.conventions.work import work
from playhead.traces.decoded import STATUS_OK, RawSpan
from playhead.traces.spans import Content, Exchange

_HOSTED_ITEM = re.compile(r'"type": ?"((?!function_call"|tool_call")\w+_call|server_tool_use)"')
_HOSTED_IDS = ("ci_", "fs_", "ig_", "mcp_", "ws_")
_OPENAI_ID = re.compile(r'"id": ?"((?:chatcmpl-|resp_)[\w-]+)"')
_ANTHROPIC_ID = re.compile(r'"id": ?"(msg_\w+)"')
_HIDDEN = "because of a setting that hides content"
_UNHIDE_VECTORS = "Unset OPENINFERENCE_HIDE_OUTPUTS and OPENINFERENCE_HIDE_EMBEDDINGS_VECTORS."


def read(span: RawSpan) -> Content | None:
    kind, attributes = span.text("openinference.span.kind").upper(), span.attributes
    if kind in ("LLM", "EMBEDDING"):
        return _model_call(span, kind)
    if kind not in ("TOOL", "AGENT"):
        return None
    return work(
        span,
        "tool" if kind == "TOOL" else "agent",
        span.text(f"{kind.lower()}.name"),
        attributes.get("input.value"),
        attributes.get("output.value"),
        call_id=span.text("tool.id", "tool_call.id"),
    )


def _model_call(span: RawSpan, kind: str) -> Exchange | None:
    api = openinference_exact.api_of(span)
    # The instrumentation of OpenAI's SDK marks any request as LLM, even a listing of files.
    named = "llm.model_name", "embedding.model_name", "llm.invocation_parameters"
    if api is None and openinference_exact.wraps_sdk(span) and not span.text(*named):
        return None
    exact = api and openinference_exact.read(span, api)
    # An answer that was cut, or streamed in JavaScript, may still be whole in its flattened form.
    if exact and (exact.status != 200 or not openinference_exact.lacks_body(span, exact)):
        return exact
    written = _embeddings(span) if kind == "EMBEDDING" else _chat(span)
    return exact if exact and any(gap.part == "answer" for gap in written.gaps) else written


def _facts(span: RawSpan, settings: JsonObject) -> Facts:
    answer_model = span.text("llm.response.model_name", "llm.model_name", "embedding.model_name")
    # The Agents SDK's spans give the answer's fields, with the provider's defaults filled in and
    # the model's dated name. Those are not what was asked, nor is llm.model_name.
    if "created_at" in settings or is_cut_json(span.text("llm.invocation_parameters")):
        model, settings = span.text("llm.request.model_name"), {}
    else:
        named = settings.get("model") or settings.get("model_name")
        model = span.text("llm.request.model_name") or str(named or answer_model)
    parameters = exchanges.parameters(settings)
    provider, tokens = span.text("llm.provider", "llm.system"), openinference_exact.tokens(span)
    return Facts(provider, model, parameters, _answer_id(span), answer_model, tokens)


def _answer_id(span: RawSpan) -> str:
    """It has no attribute, but shows when another instrumentation traced the same call."""
    output = span.text("output.value")
    found = _OPENAI_ID.search(output) or _ANTHROPIC_ID.search(output)
    return found[1] if found else ""


def _chat(span: RawSpan) -> Exchange:
    settings = load_object(span.attributes.get("llm.invocation_parameters"))
    request = exchanges.transcript(span, "request")
    inputs = [item and _message(span, item) for item in flattened(span, "llm.input_messages.")]
    request.add_all(inputs, *DROPPED)
    if not settings and is_cut_json(span.text("llm.invocation_parameters")):
        request.lacks("the parameters, which were cut", remedies.LENGTH)
    if settings.get("previous_response_id") or settings.get("conversation"):
        request.lacks("earlier messages, which the provider held", remedies.WHOLE_CALLS)
    if not inputs:
        request.lose(_HIDDEN)
    answer = exchanges.transcript(span, "answer")
    outputs = _provider_outputs(span) or _flattened_outputs(span, settings)
    choices = answer.choices(outputs, *DROPPED)
    if not outputs:
        answer.lose(_HIDDEN)
    elif _HOSTED_ITEM.search(span.text("output.value")) or (
        openinference_exact.wraps_sdk(span) and any(map(_has_hosted_call, choices))
    ):
        answer.lacks_hosted_parts()
    elif any(map(_is_blank, choices)) and is_cut_json(span.text("output.value")):
        # A refusal is in output.value alone.
        answer.lose(*CUT)
    tools = [
        item and (load_object(item.get("tool.json_schema")) or None)
        for item in flattened(span, "llm.tools.")
    ]
    return exchanges.chat(span, _facts(span, settings), request, tools, answer, choices)


def _has_hosted_call(choice: JsonObject) -> bool:
    """OpenAI's are listed as if the agent were to run them."""
    calls = choice["message"].get("tool_calls", ())
    return any(call["id"].startswith(_HOSTED_IDS) for call in calls)


def _is_blank(choice: JsonObject) -> bool:
    return not any(map(choice["message"].get, ("content", "tool_calls", "refusal")))


def _provider_outputs(span: RawSpan) -> list[Json]:
    """A short answer stays whole in output.value when a long request does not."""
    if not openinference_exact.wraps_sdk(span):
        return []
    match load_object(span.attributes.get("output.value")):
        case {"choices": [{"message": dict(message), "finish_reason": str(reason)}]}:
            if message.get("refusal"):
                message["content"] = [{"type": "refusal", "refusal": message["refusal"]}]
            if load_object(message.get("function_call")).get("name"):
                message["tool_calls"] = [message["function_call"]]
            return [message | {"finish_reason": reason}]
        case {"content": list(blocks), "stop_reason": str(reason)}:
            return [{"content": blocks, "finish_reason": reason}]
    return []


def _flattened_outputs(span: RawSpan, settings: JsonObject) -> list[Json]:
    outputs = [item and _message(span, item) for item in flattened(span, "llm.output_messages.")]
    if len(outputs) > 1 and None not in outputs and settings.get("n", 1) in (1, None):
        outputs = [_joined(outputs)]
    streamed = settings.get("stream") and span.status != STATUS_OK
    reason = span.text("llm.finish_reason") or ("" if streamed else "stop")
    return [output and output | {"finish_reason": reason} for output in outputs]


def _message(span: RawSpan, item: JsonObject) -> JsonObject:
    parts = [_part(part) for part in numbered(item, "message.contents.").values()]
    text = item.get("message.content")
    if type(text) is list and text and all(map(is_part, text)):
        # Mistral answers in parts.
        parts = text + parts
    elif text is not None and all(part["type"] != "text" for part in parts):
        parts.insert(0, {"type": "text", "text": text})
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in numbered(item, "message.tool_calls.").values()
    ]
    if name := item.get("message.function_call_name"):
        calls.append({"name": name, "arguments": item.get("message.function_call_arguments_json")})
    # Calls are listed among the contents too, for their order.
    parts = [part for part in parts if not (calls and part["type"] == "tool_use")]
    call_id = item.get("message.tool_call_id")
    role = "tool" if call_id else item.get("message.role")
    if role == "tool" and not call_id:
        # Gemini takes only an object for a result, so its SDK wraps the tool's own.
        if (result := unwrapped(wrapped := load_object(text))) is not wrapped:
            parts = [{"type": "text", "text": as_text(result)}]
    elif call_id and "anthropic" in span.scope and str(text).startswith('[{"'):
        # A result's blocks are recorded as their JSON.
        blocks = load_list(text)
        parts = blocks if all(map(is_content, blocks)) else parts
    content = parts or ("" if role == "tool" else None)
    return {"role": role, "content": content, "tool_calls": calls, "tool_call_id": call_id}


def _part(part: JsonObject) -> JsonObject:
    kind = part.get("message_content.type") or "text"
    if kind in DOCUMENTS and (block := load_object(part.get("message_content.text"))):
        return block
    if kind in ("image", "audio", *DOCUMENTS):
        url = part.get(f"message_content.{kind}.{kind}.url")
        # A hidden image loses its attribute.
        return {"type": kind, "url": url or (REDACTED if kind == "image" else None)}
    return {"type": kind, "text": part.get("message_content.text", "")}


def _joined(items: list[Json]) -> JsonObject:
    """One answer of the Responses API is listed item by item."""
    return {
        "content": [part for item in items for part in item["content"] or ()],
        "tool_calls": [call for item in items for call in item["tool_calls"]],
    }


def _embeddings(span: RawSpan) -> Exchange:
    items = flattened(span, "embedding.embeddings.")
    texts = [item and item.get("embedding.text") for item in items]
    vectors = [item and item.get("embedding.vector") for item in items]
    facts = _facts(span, load_object(span.attributes.get("embedding.invocation_parameters")))
    request = exchanges.transcript(span, "request")
    remedy = remedies.COUNT if None in items else _UNHIDE_VECTORS
    return exchanges.embeddings(span, facts, request, texts, vectors, remedy)
