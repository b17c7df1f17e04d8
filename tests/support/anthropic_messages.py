"""Anthropic messages, with thinking signatures bound to the model, the text and the prefix."""

import base64

from . import refusals
from .exchange import Refusal, compact, deltas, json_reply, named_events, text_of
from .model import THOUGHT, ToolResult, UserText, count_tokens, digest, fresh_id


def error(refusal):
    kind = "not_found_error" if refusal.status == 404 else "invalid_request_error"
    details = {"type": kind, "message": refusal.message}
    return json_reply({"type": "error", "error": details}, refusal.status)


def count(request):
    return json_reply({"input_tokens": count_tokens(request.json["messages"])})


def create(model, request):
    body = request.json
    refusals.claude(body)
    if not _drops_stale_thinking(request):
        _check_signatures(body)
    tools = [tool["name"] for tool in body.get("tools") or []]
    answer = model.answer(_turns(body["messages"]), tools)
    content = list(_content(answer, body))
    message = {
        "id": fresh_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": "tool_use" if answer.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": count_tokens(body["messages"]),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": count_tokens(content),
        },
    }
    return named_events(_events(message)) if body.get("stream") else json_reply(message)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _turns(messages):
    open_calls = set()
    for position, message in enumerate(messages):
        blocks = _blocks(message["content"])
        if message["role"] != "user":
            open_calls = {block["id"] for block in blocks if block["type"] == "tool_use"}
            continue
        for block in blocks:
            if block["type"] != "tool_result":
                continue
            if block["tool_use_id"] not in open_calls:
                raise Refusal(
                    f"messages.{position}: unexpected `tool_use_id` found in `tool_result` "
                    f"blocks: {block['tool_use_id']}. Each `tool_result` block must have a "
                    "corresponding `tool_use` block in the previous message."
                )
            yield ToolResult(text_of(block.get("content")))
        if text := text_of(blocks):
            yield UserText(text)


def _canonical(content):
    """Blocks, messages or tools, less the differences that leave a signature valid."""
    return [
        {
            key: _canonical(value) if key == "content" and isinstance(value, str | list) else value
            for key, value in block.items()
            if key != "cache_control" and value is not None
        }
        for block in _blocks(content)
    ]


def _signature(body, earlier_messages, thinking):
    prefix = map(_canonical, (body.get("system"), body.get("tools"), earlier_messages))
    return base64.b64encode(digest(body["model"], thinking, *prefix)).decode()


def _drops_stale_thinking(request):
    thinking = request.json.get("thinking") or {}
    return (
        thinking.get("type") == "adaptive"
        and thinking.get("block_binding") == {"prefix_mismatch_behavior": "drop_block"}
        and "thinking-binding-controls" in request.headers.get("anthropic-beta", "")
    )


def _check_signatures(body):
    messages = body["messages"]
    for position, message in enumerate(messages):
        for index, block in enumerate(_blocks(message["content"])):
            if block["type"] != "thinking":
                continue
            if block.get("signature") != _signature(body, messages[:position], block["thinking"]):
                raise Refusal(
                    f"messages.{position}.content.{index}: Invalid `signature` in `thinking` block"
                )


def _content(answer, body):
    if (body.get("thinking") or {}).get("type") not in (None, "disabled"):
        signature = _signature(body, body["messages"], THOUGHT)
        yield {"type": "thinking", "thinking": THOUGHT, "signature": signature}
    if answer.text:
        yield {"type": "text", "text": answer.text}
    for tool, arguments in answer.calls:
        yield {"type": "tool_use", "id": fresh_id("toolu_"), "name": tool, "input": arguments}


def _events(message):
    usage = message["usage"]
    started = {"content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": {**message, **started}}
    for index, block in enumerate(message["content"]):
        blank, filling = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        if index == 0:
            yield {"type": "ping"}
        for delta in filling:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": usage["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _split(block):
    """The fields that a streamed block starts without, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, _deltas("text_delta", "text", block["text"])
    if block["type"] == "tool_use":
        return {"input": {}}, _deltas("input_json_delta", "partial_json", compact(block["input"]))
    thinking = _deltas("thinking_delta", "thinking", block["thinking"])
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*thinking, signature]


def _deltas(kind, field, text):
    return [{"type": kind, field: piece} for piece in deltas(text)]
