"""The Langfuse SDK's observations. Their input and output are whatever an integration put there."""

import re

from msgspec import structs

from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.pricing import vendor_of
from playhead.traces.conventions import exchanges, remedies, vercel
from playhead.traces.conventions.attributes import is_cut_json, load, load_object
from playhead.traces.conventions.exchanges import CUT, NOT_CAPTURED, Facts, Tokens
from playhead.traces.conventions.transcript import Transcript
from playhead.traces.conventions.work import work
from playhead.traces.decoded import STATUS_ERROR, RawSpan, whole_number
from playhead.traces.spans import Content, Exchange

PREFIX = "langfuse.observation."
TYPE, _INPUT, _OUTPUT = f"{PREFIX}type", f"{PREFIX}input", f"{PREFIX}output"

# The wrapper of OpenAI's SDK records these where the call left them out.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_UPLOADED = re.compile(r'@@@langfuseMedia:[^@"]{0,500}@@@')
_CACHE_READ = ("input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
_CACHE_WRITE = ("input_cache_write_tokens", "input_cache_creation", "cache_creation_input_tokens")
_OTHER_SHAPE = "which the observation holds in a shape of its own", remedies.LANGFUSE_MESSAGES


def read(span: RawSpan) -> Content | None:
    kind, attributes = span.text(TYPE).lower(), span.attributes
    if kind and span.text(f"{PREFIX}level") == "ERROR":
        message = span.text(f"{PREFIX}status_message") or span.status_message
        span = structs.replace(span, status=STATUS_ERROR, status_message=message)
    if kind == "generation":
        return _chat(span)
    if kind == "embedding":
        held = _loaded(attributes.get(_INPUT))
        texts = held if type(held) is list else [attributes[_INPUT]] if held else []
        request = exchanges.transcript(span, "request")
        return exchanges.embeddings(span, _facts(span), request, texts, [])
    if kind not in ("tool", "agent"):
        return None
    return work(
        span,
        "tool" if kind == "tool" else "agent",
        span.name,
        attributes.get(_INPUT),
        attributes.get(_OUTPUT),
    )


def _facts(span: RawSpan) -> Facts:
    """The integrations overwrite the model that was asked for with the one that answered."""
    model, settings = span.text(f"{PREFIX}model.name"), _object(span, "model.parameters")
    filled_in = _FILLED_IN if _FILLED_IN.keys() <= settings.keys() else {}
    given = {name: value for name, value in settings.items() if value != filled_in.get(name)}
    cost = _object(span, "cost_details").get("total")
    return Facts(
        provider=vendor_of(model),
        model=model if span.failed else "",
        parameters=exchanges.parameters(given),
        answer_id="",
        answer_model=model,
        tokens=_tokens(_object(span, "usage_details")),
        tier=as_text(settings.get("service_tier") or ""),
        cost_usd=exchanges.parameter("cost", cost),
    )


def _tokens(usage: JsonObject) -> Tokens:
    """OpenAI's report as it came, or Langfuse's own, in which no count includes another."""
    counts = {name: n for name, value in usage.items() if (n := whole_number(value)) is not None}

    def total(own: str, openai: str) -> int | None:
        shares = [count for name, count in counts.items() if own in name]
        return counts.get(openai, sum(shares) if shares else None)

    details = load_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    return Tokens(
        total("input", "prompt_tokens"),
        total("output", "completion_tokens"),
        whole_number(details.get("cached_tokens")) or sum(counts.get(n, 0) for n in _CACHE_READ),
        whole_number(details.get("cache_write_tokens"))
        or sum(counts.get(name, 0) for name in _CACHE_WRITE),
    )


def _chat(span: RawSpan) -> Exchange:
    facts = _facts(span)
    request = exchanges.transcript(span, "request")
    answer = exchanges.transcript(span, "answer")
    asked, said = _side(span, _INPUT, request), _side(span, _OUTPUT, answer)
    tools = [] if asked is None else _read_request(asked, request)
    choices = []
    if said is not None:
        is_call = type(asked) is dict and asked.keys() == {"args", "kwargs"}
        reason = {"finish_reason": _finish_reason(span, facts)}
        outputs = _outputs(said, span.text(_OUTPUT), is_call)
        choices = answer.choices([out and reason | out for out in outputs], *_OTHER_SHAPE)
    return exchanges.chat(span, facts, request, tools, answer, choices)


def _side(span: RawSpan, name: str, side: Transcript) -> Json:
    """None if it is lost."""
    text, uploads = _UPLOADED.subn("", span.text(name))
    if uploads:
        side.lacks("an image or a file, which the SDK took out", remedies.LANGFUSE_MEDIA)
    if not text:
        side.lose(NOT_CAPTURED)
    elif is_cut_json(text):
        side.lose(*CUT)
    else:
        return _loaded(text)
    return None


def _read_request(asked: Json, request: Transcript) -> list[Json]:
    """Returns the tools."""
    fields = asked if type(asked) is dict else {"input": asked}
    items = fields.get("messages", fields.get("input", [asked] if "role" in fields else None))
    if type(items) is str:
        items = [{"role": "user", "content": items}]
    if type(items) is not list:
        request.lose(*_OTHER_SHAPE)
        return []
    tools = fields.get("tools") or fields.get("functions")
    tools = list(tools) if type(tools) is list else []
    if system := fields.get("system") or fields.get("instructions"):
        request.add({"role": "system", "content": system})
    messages: list[Json] = []
    for item in items:
        match item:
            # LangChain's handler lists each tool as a message.
            case {"role": "tool", "content": dict(tool)} if "tool_call_id" not in item:
                tools.append(tool)
            case _:
                _append(messages, item)
    request.add_history(messages, *_OTHER_SHAPE)
    return tools


def _outputs(said: Json, text: str, is_call: bool) -> list[Json]:
    """`is_call`: it is what a decorated function returned, which need not be what a model said."""
    items = said if type(said) is list else [said]
    if not items or not all(map(_is_output, items)):
        return [None if is_call else {"role": "assistant", "content": text}]
    if all("type" not in item for item in items):
        return [_message(item) for item in items]
    messages: list[Json] = []
    for item in items:
        _append(messages, item)
    return messages if len(messages) == 1 else [None]


def _is_output(item: Json) -> bool:
    """Any other JSON is the text of a streamed answer."""
    match item:
        case {"role": "assistant"} | {"tool_calls": list()} | {"toolCallId": _}:
            return True
        case {"type": str(kind)}:
            return kind.endswith("_call") or kind in ("reasoning", "text", "tool_use", "thinking")
    return False


def _append(messages: list[Json], item: Json) -> None:
    """The Responses API has an item for each part of a turn."""
    match item:
        case {"type": "function_call_output"}:
            result = {"tool_call_id": item.get("call_id"), "content": item.get("output")}
            messages.append({"role": "tool", **result})
        case {"type": "reasoning"}:
            pass
        case {"type": "function_call"}:
            _add_parts(messages, [item | {"type": "tool_call", "id": item.get("call_id")}])
        case {"type": "message", "role": "assistant", "content": list(parts)}:
            _add_parts(messages, parts)
        case {"role": _}:
            messages.append(_message(item))
        case {"type": str(kind)} if kind != "item_reference":
            _add_parts(messages, [item])
        case _:
            messages.append(None)


def _add_parts(messages: list[Json], parts: list[Json]) -> None:
    match messages[-1:]:
        case [{"role": "assistant", "parts": list(earlier)}]:
            earlier += parts
        case _:
            messages.append({"role": "assistant", "parts": list(parts)})


def _message(item: JsonObject) -> Json:
    if "toolCallId" in item:
        return None
    message = vercel.message(item)
    calls = message.get("tool_calls") or [message.get("function_call")]
    if message.get("audio") or message.get("invalid_tool_calls") or type(calls) is not list:
        return None
    # LangChain has Anthropic's calls in the content as well, and their arguments under `args`.
    if any(part.get("type") == "tool_use" for part in message.get("parts") or ()):
        calls = []
    named = [
        {"arguments": call.get("args"), **call} if "args" in call else call
        for call in calls
        if call
    ]
    return message | {"tool_calls": named}


def _finish_reason(span: RawSpan, facts: Facts) -> str:
    """Only a stream's is recorded. Empty for one that the agent left before its end."""
    if reason := _loaded(span.attributes.get(f"{PREFIX}metadata.finish_reason")):
        return as_text(reason).strip('"')
    if facts.tokens.output is None:
        is_wrapped = _FILLED_IN.keys() <= _object(span, "model.parameters").keys()
        return "" if is_wrapped and f"{PREFIX}completion_start_time" in span.attributes else "stop"
    return "length" if facts.tokens.output == facts.parameters.get("max_tokens") else "stop"


def _object(span: RawSpan, name: str) -> JsonObject:
    return load_object(span.attributes.get(PREFIX + name))


def _loaded(value: Json) -> Json:
    """A string is recorded as it is, and anything else as JSON."""
    try:
        return load(value) if type(value) is str and value.startswith(("{", "[")) else value
    except ValueError:
        return value
