"""OpenLLMetry's own spans, and the indexed form of its model spans before it took up GenAI's."""

from contextlib import suppress

from playhead.core.spans import Exchange, Work
from playhead.core.values import Json, JsonObject
from playhead.importers.otlp import exchanges, genai
from playhead.importers.otlp.attributes import flattened, length_limit, load, load_object, numbered
from playhead.importers.otlp.decoded import RawSpan
from playhead.importers.otlp.exchanges import DROPPED, LEFT_OUT, NOT_CAPTURED
from playhead.importers.otlp.transcript import is_part
from playhead.importers.otlp.work import work

_MARKS = ("gen_ai.prompt.0.content", "gen_ai.prompt.0.role", "gen_ai.completion.0.role")
_CALLS = ("chat", "completion", "embedding")


def read_work(span: RawSpan) -> Work | None:
    kind, attributes = span.text("traceloop.span.kind"), span.attributes
    if kind not in ("tool", "agent", "workflow") or "gen_ai.tool.call.result" in attributes:
        return None
    return work(
        span,
        "tool" if kind == "tool" else "agent",
        span.text("traceloop.entity.name"),
        attributes.get("traceloop.entity.input"),
        attributes.get("traceloop.entity.output"),
        call_id=span.text("gen_ai.tool.call.id"),
        is_json=True,
    )


def is_indexed(span: RawSpan) -> bool:
    attributes = span.attributes
    if genai.INPUT in attributes:
        return False
    if attributes.get("llm.request.type") in _CALLS or not attributes.keys().isdisjoint(_MARKS):
        return True
    # The older instrumentation of the Responses API names no type of request.
    return span.name == "openai.response" and "gen_ai.operation.name" not in attributes


def read_indexed(span: RawSpan) -> Exchange:
    facts, limit = genai.read_facts(span), length_limit(span)
    request = exchanges.transcript(span, "request", limit)
    prompts = flattened(span, "gen_ai.prompt.")
    if span.text("llm.request.type") == "embedding":
        texts = [prompt and prompt.get("content") for prompt in prompts]
        return exchanges.embeddings(span, facts, request, texts, [])
    request.add_all([prompt and _message(prompt, in_request=True) for prompt in prompts], *DROPPED)
    answer = exchanges.transcript(span, "answer", limit)
    completions = flattened(span, "gen_ai.completion.")
    outputs = [
        completion and _answer(span, completion)
        for completion in completions
        # Anthropic's thinking is listed as if it were another choice.
        if completion is None or completion.get("role") != "thinking"
    ]
    if "anthropic" in facts.provider.lower() and len(outputs) > 1 and None not in outputs:
        outputs = [_joined(outputs)]
    has_answer = any(
        output is None or output["content"] or output["tool_calls"] for output in outputs
    )
    if not prompts:
        request.lose(*(LEFT_OUT if has_answer else (NOT_CAPTURED, "")))
    elif not outputs:
        answer.lose(*LEFT_OUT)
    choices = answer.choices(outputs, *DROPPED) if prompts or has_answer else []
    tools = [tool and _tool(tool) for tool in flattened(span, "llm.request.functions.")]
    return exchanges.chat(span, facts, request, tools, answer, choices)


def _message(item: JsonObject, in_request: bool) -> JsonObject:
    content = item.get("content", item.get("user"))
    if in_request and type(content) is str and content.startswith('[{"'):
        # A list of parts is recorded as its JSON.
        with suppress(ValueError):
            parts = load(content)
            if all(map(is_part, parts)):
                content = parts
    calls = list(numbered(item, "tool_calls.").values())
    if "function_call.name" in item:
        arguments = item.get("function_call.arguments")
        calls.append({"name": item["function_call.name"], "arguments": arguments})
    if content is None and item.get("role") == "tool":
        content = ""
    return {
        "role": item.get("role"),
        "content": None if content == "null" and calls else content,
        # An empty string is not recorded, so a call without arguments has no such attribute.
        "tool_calls": [{"arguments": "", **call} for call in calls],
        "tool_call_id": item.get("tool_call_id"),
    }


def _answer(span: RawSpan, item: JsonObject) -> JsonObject:
    message = _message(item, in_request=False) | {"role": "assistant"}
    if item.get("refusal"):
        message["content"] = [{"type": "refusal", "content": item["refusal"]}]
    streamed = span.attributes.get("llm.is_streaming")
    return message | {"finish_reason": item.get("finish_reason", "" if streamed else "stop")}


def _joined(blocks: list[Json]) -> JsonObject:
    """A streamed answer of Anthropic's is listed block by block."""
    return {
        "content": [{"type": "text", "text": b["content"]} for b in blocks if b["content"]],
        "tool_calls": [call for block in blocks for call in block["tool_calls"]],
        "finish_reason": blocks[-1]["finish_reason"],
    }


def _tool(item: JsonObject) -> JsonObject | None:
    """None if its schema was cut."""
    held = item.get("parameters") or item.get("input_schema") or item.get("arguments")
    schema = load_object(held)
    if held and not schema and held != "{}":
        return None
    return {"name": item.get("name"), "description": item.get("description"), "parameters": schema}
