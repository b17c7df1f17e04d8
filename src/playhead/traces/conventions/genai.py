"""OpenTelemetry's current GenAI conventions, which OpenLLMetry and Anthropic's SDK follow too."""

from itertools import chain, repeat

from msgspec import structs

from playhead.model.records import LOST
from playhead.model.values import Json, JsonObject
from playhead.traces.conventions import exchanges, remedies
from playhead.traces.conventions.attributes import load_list
from playhead.traces.conventions.exchanges import (
    CUT,
    DROPPED,
    LEFT_OUT,
    Facts,
    Tokens,
)
from playhead.traces.conventions.transcript import TOOL_REASONS, Transcript
from playhead.traces.conventions.work import work
from playhead.traces.decoded import RawSpan
from playhead.traces.spans import Content, Exchange, Work

INPUT = "gen_ai.input.messages"
OUTPUT = "gen_ai.output.messages"
_SYSTEM = "gen_ai.system_instructions"
_TOOLS = "gen_ai.tool.definitions"

CONVERSATIONS = ("chat", "generate_content", "text_completion")
_PARAMETERS = {
    "gen_ai.request.temperature": "temperature",
    "gen_ai.request.top_p": "top_p",
    "gen_ai.request.top_k": "top_k",
    "gen_ai.request.max_tokens": "max_tokens",
    "gen_ai.request.stop_sequences": "stop",
    "gen_ai.request.seed": "seed",
    "gen_ai.request.frequency_penalty": "frequency_penalty",
    "gen_ai.request.presence_penalty": "presence_penalty",
    "gen_ai.request.choice.count": "n",
}
# Others may leave out the tools, or all of each but its name, as the conventions allow.
_RECORD_ALL_TOOLS = (
    "opentelemetry.instrumentation.openai.v1",
    "opentelemetry.instrumentation.anthropic",
)
_TOO_LARGE = "because the content was larger than the SDK records", remedies.ANTHROPIC_SIZE


def read(span: RawSpan) -> Content | None:
    operation = span.text("gen_ai.operation.name")
    if operation in CONVERSATIONS or (not operation and INPUT in span.attributes):
        return read_chat(span)
    if operation == "embeddings":
        return _embeddings(span)
    if operation == "execute_tool":
        return _tool(span)
    if operation in ("invoke_agent", "invoke_workflow"):
        name = span.text("gen_ai.agent.name", "gen_ai.workflow.name")
        return work(span, "agent", name, None, span.attributes.get("final_result"))
    return None


def read_facts(span: RawSpan) -> Facts:
    """The older names are here too, since the legacy and indexed forms use them."""
    return Facts(
        provider=span.text("gen_ai.provider.name", "gen_ai.system"),
        model=span.text("gen_ai.request.model"),
        parameters=exchanges.parameters(span.attributes, _PARAMETERS),
        answer_id=span.text("gen_ai.response.id"),
        answer_model=span.text("gen_ai.response.model"),
        tokens=Tokens(
            span.count("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            span.count("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
            span.count(
                "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"
            ),
            span.count(
                "gen_ai.usage.cache_write.input_tokens",
                "gen_ai.usage.cache_creation.input_tokens",
                "gen_ai.usage.cache_creation_input_tokens",
            ),
        ),
        tier=span.text("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    )


def read_chat(span: RawSpan) -> Exchange:
    attributes = span.attributes
    request = exchanges.transcript(span, "request")
    answer = exchanges.transcript(span, "answer")
    missing = exchanges.why_missing(span)
    outputs = load_list(attributes[OUTPUT]) if attributes.get(OUTPUT) else []
    if attributes.get("anthropic.content.truncated"):
        _read_newest(attributes, request, answer)
    elif attributes.get(INPUT):
        if span.dropped_attributes and not attributes.get(_SYSTEM):
            request.lose(*DROPPED)
        _read_request(attributes, request)
    else:
        request.lose(*(LEFT_OUT if outputs and not span.dropped_attributes else missing))
    reasons = _finish_reasons(span)
    # Some providers give no reason. Only in a stream does that mean that the end is missing.
    streamed = attributes.get("gen_ai.is_streaming") or attributes.get("gen_ai.request.stream")
    for output, reason in zip(outputs, chain(reasons, repeat(None)), strict=False):
        if type(output) is dict and not output.get("finish_reason"):
            output["finish_reason"] = reason or ("" if streamed else "stop")
    choices = answer.choices(outputs, *CUT)
    if not outputs and attributes.get(INPUT) and not span.dropped_attributes:
        _note_no_answer(span, answer, finished=bool(reasons))
    elif not outputs:
        answer.lose(*missing)
    tools = load_list(attributes[_TOOLS]) if attributes.get(_TOOLS) else []
    called = any(reason in TOOL_REASONS for reason in reasons)
    exchange = exchanges.chat(span, read_facts(span), request, tools, answer, choices, called)
    if _has_all_tools(span) and all(gap.part != "tools" for gap in exchange.gaps):
        return structs.replace(exchange, all_tools=True)
    return exchange


def _has_all_tools(span: RawSpan) -> bool:
    """Some versions of OpenLLMetry have GenAI's messages, but list the tools as before."""
    attributes = span.attributes
    is_current = INPUT in attributes and "llm.request.functions.0.name" not in attributes
    return is_current and span.scope in _RECORD_ALL_TOOLS and not span.dropped_attributes


def _read_request(attributes: JsonObject, request: Transcript) -> None:
    if system := attributes.get(_SYSTEM):
        _read_system(system, request)
    request.add_history(load_list(attributes[INPUT]), *CUT)


def _finish_reasons(span: RawSpan) -> list[Json]:
    attributes = span.attributes
    reasons = attributes.get("anthropic.message.stop_reason") or attributes.get(
        "gen_ai.response.finish_reasons"
    )
    return reasons if type(reasons) is list else [reasons] if reasons else []


def _note_no_answer(span: RawSpan, answer: Transcript, finished: bool) -> None:
    if not finished:
        answer.unfinished()
    elif span.scope.startswith("com.anthropic.sdk"):
        answer.lose("which the SDK does not record for a raw stream", remedies.STREAM_HELPER)
    else:
        answer.lose(*LEFT_OUT)


def _read_system(system: Json, request: Transcript) -> None:
    if type(system) is str and not system.lstrip().startswith(("[{", "[ ", "[\n", "[]")):
        parts = [{"type": "text", "content": system}]
    else:
        parts = [part or {"type": "text", "content": LOST} for part in load_list(system)]
    if parts:
        request.add({"role": "system", "parts": parts})


def _read_newest(attributes: JsonObject, request: Transcript, answer: Transcript) -> None:
    """Anthropic's SDK keeps the last parts that fit, so the first message held may lack some."""
    messages = load_list(attributes.get(INPUT))
    held = (
        i for i, message in enumerate(messages) if type(message) is dict and message.get("parts")
    )
    first = next(held, None)
    request.lose(*_TOO_LARGE)
    if first is None:
        answer.lose(*_TOO_LARGE)
    else:
        request.add_all(messages[first + 1 :], *CUT)


def _embeddings(span: RawSpan) -> Exchange:
    texts = []
    if span.attributes.get(INPUT):
        for message in load_list(span.attributes[INPUT]):
            match message:
                case {"parts": [{"content": text}]}:
                    texts.append(text)
                case _:
                    texts.append(LOST)
    request = exchanges.transcript(span, "request")
    return exchanges.embeddings(span, read_facts(span), request, texts, [])


def _tool(span: RawSpan) -> Work:
    attributes = span.attributes
    result = attributes.get("gen_ai.tool.call.result", attributes.get("tool_response"))
    if blocks := attributes.get("anthropic.tool_result.content"):
        match load_list(blocks):
            case [{"type": "text", "text": text}]:
                result = text
            case _:
                result = blocks
    arguments = attributes.get("gen_ai.tool.call.arguments", attributes.get("tool_arguments"))
    name, call_id = span.text("gen_ai.tool.name"), span.text("gen_ai.tool.call.id")
    return work(span, "tool", name, arguments, result, call_id=call_id)
