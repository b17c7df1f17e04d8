"""OpenLLMetry's own spans, and the indexed form of its model spans before it took up GenAI's."""

from contextlib import suppress

from playhead.model.values import Json, JsonObject
from playhead.traces.conventions import exchanges, genai, remedies
from playhead.traces.conventions.attributes import flattened, load, load_object, numbered
from playhead.traces.conventions.exchanges import DROPPED, LEFT_OUT, NOT_CAPTURED, Facts
from playhead.traces.conventions.transcript import Transcript, is_part
from playhead.traces.conventions.work import work
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Exchange, Work

_MARKS = ("gen_ai.prompt.0.content", "gen_ai.prompt.0.role", "gen_ai.completion.0.role")
_CALLS = ("chat", "completion", "embedding")
_RESPONSES = "openai.response"
_HOSTED_CALLS = ("computer_call", "file_search_call", "web_search_call")


def read_work(span: RawSpan) -> Work | None:
    kind, attributes = span.text("traceloop.span.kind"), span.attributes
    if kind not in ("tool", "agent", "workflow"):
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
    return span.name == _RESPONSES and "gen_ai.operation.name" not in attributes


def read_indexed(span: RawSpan) -> Exchange:
    facts = genai.read_facts(span)
    request = exchanges.transcript(span, "request")
    prompts = flattened(span, "gen_ai.prompt.")
    if span.text("llm.request.type") == "embedding":
        texts = [prompt and prompt.get("content") for prompt in prompts]
        return exchanges.embeddings(span, facts, request, texts, [])
    tools = [tool and _tool(tool) for tool in flattened(span, "llm.request.functions.")]
    for prompt in prompts:
        request.add_all([prompt and _message(prompt, in_request=True)], *DROPPED)
        if tools and span.name == _RESPONSES and prompt and prompt.get("role") != "system":
            request.lose("since tool calls and their results are left out", remedies.UPGRADE)
    answer = exchanges.transcript(span, "answer")
    choices = answer.choices(_outputs(span, facts, answer), *DROPPED)
    if not prompts:
        request.lose(*(LEFT_OUT if choices else (NOT_CAPTURED, "")))
    elif not choices and not answer.gaps:
        answer.lose(*LEFT_OUT)
    return exchanges.chat(span, facts, request, tools, answer, choices)


def _outputs(span: RawSpan, facts: Facts, answer: Transcript) -> list[Json]:
    outputs: list[Json] = []
    for item in flattened(span, "gen_ai.completion."):
        if item is None:
            return [None]
        output = _answer(span, item)
        if any(call.get("name") in _HOSTED_CALLS for call in output["tool_calls"]):
            answer.lacks_hosted_parts()
        # Anthropic's thinking is listed as if it were another choice.
        elif item.get("role") != "thinking" and (output["content"] or output["tool_calls"]):
            outputs.append(output)
    if "anthropic" in facts.provider.lower() and len(outputs) > 1:
        return [_joined(outputs)]
    return outputs


def _message(item: JsonObject, in_request: bool) -> JsonObject:
    content = item.get("content", item.get("user"))
    if in_request and type(content) is str and content.startswith('[{"'):
        # A list of parts is recorded as its JSON.
        with suppress(ValueError):
            parts = load(content)
            if any(map(is_part, parts)):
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
    if item.get("finish_reason") == "content_filter":
        # Its text has been replaced with the word FILTERED.
        message["content"] = None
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
