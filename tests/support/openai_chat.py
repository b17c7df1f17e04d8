"""OpenAI chat completions, and the error shape of all OpenAI routes."""

import time

from . import refusals
from .exchange import Refusal, compact, deltas, event_stream, json_reply, text_of
from .model import THOUGHT, ToolResult, UserText, count_tokens, fresh_id


def error(refusal):
    details = {"message": refusal.message, "type": "invalid_request_error"}
    return json_reply({"error": {**details, "param": None, "code": None}}, refusal.status)


def complete(model, request):
    body = request.json
    refusals.openai_chat(body)
    tools = [tool["function"]["name"] for tool in body.get("tools") or [] if "function" in tool]
    answer = model.answer(_turns(body["messages"]), tools)
    message = {"role": "assistant", "content": answer.text or None, "refusal": None}
    if answer.calls:
        message["tool_calls"] = [_tool_call(call) for call in answer.calls]
        _as_its_host_would(message, body.get("model") or "")
    finish_reason = "tool_calls" if answer.calls else "stop"
    head = {
        "id": fresh_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body.get("model") or _azure_deployment(request.route),
    }
    used = usage(body["messages"], answer.text or answer.calls)
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
        return json_reply({**head, "choices": [choice], "usage": used})
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in _deltas(message)]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    return stream(body, {**head, "object": "chat.completion.chunk"}, choices, used)


def usage(prompt, completion):
    read, written = count_tokens(prompt), count_tokens(completion)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def stream(body, head, choices, used):
    chunks = [{**head, "choices": [choice]} for choice in choices]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({**head, "choices": [], "usage": used})
    return event_stream(f"data: {data}\n\n" for data in [*map(compact, chunks), "[DONE]"])


def _azure_deployment(route):
    if "/deployments/" not in route:
        raise Refusal("You must provide a model parameter.")
    return route.partition("/deployments/")[2].partition("/")[0]


def _turns(messages):
    open_calls = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in open_calls:
                raise Refusal(
                    "Messages with role 'tool' must be a response to a preceding message with "
                    f"'tool_calls': {message['tool_call_id']!r} is not."
                )
            yield ToolResult(text_of(message["content"]))
            continue
        open_calls = {call["id"] for call in message.get("tool_calls") or []}
        if message["role"] == "user":
            yield UserText(text_of(message["content"]))


def _tool_call(call):
    function = {"name": call.tool, "arguments": compact(call.arguments)}
    return {"id": fresh_id("call_"), "type": "function", "function": function}


def _as_its_host_would(message, name):
    calls = message["tool_calls"]
    if name == "deepseek-reasoner":
        message["reasoning_content"] = THOUGHT
    if name.startswith("gemini-3"):
        calls[0]["extra_content"] = {"google": {"thought_signature": f"signed by {name}"}}
    for call in calls if name.startswith("mistral") else ():
        call["id"] = call["id"][-9:]


def _deltas(message):
    yield {"role": "assistant", "content": "" if message["content"] else None, "refusal": None}
    for piece in deltas(message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", [])):
        function = call["function"]
        yield {"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]}
        for piece in deltas(function["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
