"""Spans of the Langfuse SDK, the Vercel AI SDK and Strands, and traces as users download them."""

import json

from tests.importers.test_downloads import FILES
from tests.importers.test_strands import CHAT, EVENTS, SCOPE, events
from tests.support import spans
from tests.support.talk import SCHEMA, Chat
from tests.support.wire import assistant, user

_FUNCTION = {"name": "get_weather", "arguments": '{"city":"Oslo"}'}
_CALLS = {"role": "assistant", "tool_calls": [{"id": "c", "function": _FUNCTION}]}
_ITEMS = [
    {"type": "reasoning"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
    {"type": "function_call", "call_id": "c", **_FUNCTION},
]
_GENERATION = {
    "type": "generation",
    "level": "DEFAULT",
    "model.name": "gpt-4o",
    "model.parameters": {"temperature": 1, "max_tokens": 9, "service_tier": "flex"},
    "usage_details": {"input": 9, "output": 2, "prompt_tokens_details": {"cached_tokens": 1}},
    "cost_details": {"total": 0.5},
    "metadata.finish_reason": "stop",
}
_RESULT = {"role": "tool", "tool_call_id": "c", "content": "rain"}
_OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "rain"}
_CHAT = {"tools": [Chat.TOOL], "messages": [user("q"), _CALLS, _RESULT]}
_LANGFUSE = [
    _GENERATION | {"input": _CHAT, "output": _CALLS},
    _GENERATION | {"input": [user("q"), *_ITEMS, _OUTPUT], "output": _ITEMS},
    {"type": "tool", "input": {"args": ["Oslo"], "kwargs": {}}, "output": "rain"},
    {"type": "embedding", "model.name": "text-embedding-3-small", "input": ["q"]},
]

_CALL = {"type": "tool-call", "toolCallId": "c", "toolName": "get_weather", "input": {"a": 1}}
_RETURNED = {"type": "tool-result", "toolCallId": "c", "output": {"type": "json", "value": "a"}}
_VERCEL = [
    {
        "operationId": "ai.generateText.doGenerate",
        "model.provider": "openai.chat",
        "model.id": "gpt-4o",
        "prompt.messages": [
            user([{"type": "file", "mediaType": "image/png", "data": "AA=="}]),
            assistant([{"type": "text", "text": "a"}, _CALL]),
            {"role": "tool", "content": [_RETURNED]},
        ],
        "response.text": "a",
        "response.toolCalls": [_CALL],
        "response.finishReason": "tool-calls",
        "response.providerMetadata": {"openai": {"serviceTier": "flex"}},
        "usage.inputTokens": 9,
        "usage.outputTokens": 2,
    },
    {"operationId": "ai.toolCall", "toolCall.name": "f", "toolCall.id": "c", "toolCall.args": {}},
    {"operationId": "ai.embedMany.doEmbed", "model.id": "text-embedding-3-small"},
]
_VERCEL_LISTS = {
    "ai.prompt.tools": {"type": "function", "name": "get_weather", "inputSchema": SCHEMA},
    "ai.values": "q",
    "ai.embeddings": [0.5, 1],
}


def seeds():
    lists = [
        {"key": key, "value": {"arrayValue": {"values": [{"stringValue": json.dumps(item)}]}}}
        for key, item in _VERCEL_LISTS.items()
    ]
    return {
        "langfuse": [_trace("langfuse.observation.", each) for each in _LANGFUSE],
        "vercel": [_trace("ai.", each, lists) for each in _VERCEL],
        "strands": [_strands(each) for each in EVENTS.values()],
        "downloads": [json.dumps(each).encode() for each in FILES.values()],
    }


def _strands(held):
    span = spans.span(spans.trace_id(), 0, CHAT, scope=SCOPE) | {"events": events(*held)}
    return json.dumps(spans.traces(span)).encode()


def _trace(prefix, given, more=()):
    span = spans.span(spans.trace_id(), 0, {prefix + name: each for name, each in given.items()})
    span["attributes"] += more
    return json.dumps(spans.traces(span)).encode()
