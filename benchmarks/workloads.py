"""Seeded OpenAI chat traffic. Every process derives the same bytes from the same `Workload`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random
from string import ascii_letters, digits
from typing import Any, Literal

from benchmarks.loads import Load

Json = dict[str, Any]
Shape = Literal["growing history", "sliding window", "moving cache marker", "single calls"]

MODEL = "gpt-4o-mini"
WINDOW_MESSAGES = 20


@dataclass(frozen=True)
class Workload(Load):
    """A tool loop that ends in a text answer, or as many unrelated single calls."""

    PROVIDER = "benchmarks.provider"
    RAW_CLIENT = "benchmarks.raw_client"
    SDK_CLIENT = "benchmarks.sdk_agent"

    calls: int
    shape: Shape = "growing history"
    text_bytes: int = 2048
    """The size of each tool result, or of each single call's question."""
    seed: int = 0
    rerun: bool = False
    """The same run made again: every id is new and one tool result, halfway, differs."""
    loop_calls: int = 0
    """If set, a text answer ends a loop after this many calls, and another begins."""

    @cached_property
    def opening(self) -> list[Json]:
        return [
            {"role": "system", "content": self._text("system", 4096)},
            {"role": "user", "content": self._text("task", 200)},
        ]

    @cached_property
    def tools(self) -> list[Json]:
        return [self._tool(number) for number in range(10)]

    def reply(self, call: int) -> Json:
        if self.shape == "single calls" or (call + 1) % (self.loop_calls or self.calls) == 0:
            return {"role": "assistant", "content": self._text(f"reply {call}", 200)}
        function = {
            "name": self.tools[call % len(self.tools)]["function"]["name"],
            "arguments": json.dumps({"query": self._text(f"query {call}", 48), "limit": 5}),
        }
        tool_call = {"id": self._id("call_", call), "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [tool_call]}

    def tool_result(self, call: int) -> Json:
        topic = "changed" if self.rerun and call == self.calls // 2 else f"result {call}"
        text = self._text(topic, self.text_bytes)
        return {"role": "tool", "tool_call_id": self._id("call_", call), "content": text}

    def answer(self, call: int) -> bytes:
        reply = self.reply(call)
        prompt_tokens = 1800 + call * (self.text_bytes // 4 + 40)
        choice = {
            "index": 0,
            "message": reply | {"refusal": None, "annotations": []},
            "logprobs": None,
            "finish_reason": "tool_calls" if "tool_calls" in reply else "stop",
        }
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": 32,
            "total_tokens": prompt_tokens + 32,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        }
        completion = {
            "id": self._id("chatcmpl-", call),
            "object": "chat.completion",
            "created": 1_760_000_000 + call,
            "model": MODEL,
            "choices": [choice],
            "usage": usage,
            "service_tier": "default",
            "system_fingerprint": "fp_51db84afab",
        }
        return _encode(completion)

    def requests(self) -> Iterator[bytes]:
        """Each body as the SDK lays it out. Lazy, because a long run sends over a gigabyte."""
        if self.shape == "single calls":
            for call in range(self.calls):
                yield _encode({"messages": [self._question(call)], "model": MODEL})
            return
        opening = [_encode(message) for message in self.opening]
        ending = _encode({"model": MODEL, "tools": self.tools})[1:]
        history: list[bytes] = []
        for call in range(self.calls):
            recent = history[-WINDOW_MESSAGES:] if self.shape == "sliding window" else history
            messages = opening + recent
            if self.shape == "moving cache marker":
                messages[-1] = _with_cache_marker(messages[-1])
            yield b'{"messages":[%b],%b' % (b",".join(messages), ending)
            history += _encode(self.reply(call)), _encode(self.tool_result(call))

    def new_content_bytes(self) -> int:
        """Each distinct message, tool list and system prompt once, plus every raw answer."""
        if self.shape == "single calls":
            sent = [self._question(call) for call in range(self.calls)]
        else:
            turns = range(self.calls - 1)
            sent = [*self.opening, self.tools]
            sent += *map(self.reply, turns), *map(self.tool_result, turns)
        return sum(map(len, [*map(_encode, sent), *map(self.answer, range(self.calls))]))

    def _question(self, call: int) -> Json:
        return {"role": "user", "content": self._text(f"question {call}", self.text_bytes)}

    def _tool(self, number: int) -> Json:
        query = {"type": "string", "description": self._text(f"parameter {number}", 50)}
        properties = {"query": query, "limit": {"type": "integer"}}
        function = {
            "name": self._text(f"name {number}", 14).strip().replace(" ", "_"),
            "description": self._text(f"tool {number}", 140),
            "parameters": {"type": "object", "properties": properties, "required": ["query"]},
        }
        return {"type": "function", "function": function}

    def _text(self, topic: str, size: int) -> str:
        words = Random(f"{self.seed} {topic}").choices(_vocabulary(), k=size // 3 + 1)
        return " ".join(words)[:size]

    def _id(self, prefix: str, call: int) -> str:
        random = Random(f"{self.seed} {self.rerun} {prefix} {call}")
        return prefix + "".join(random.choices(ascii_letters + digits, k=24))


@cache
def _vocabulary() -> list[str]:
    # Thousands of words, evenly drawn, so that compression gains no more than it would on prose.
    random = Random(0)
    letters = "eeeeetttaaaooiiinnsshhrrddllcumwfgypbvk"
    return ["".join(random.choices(letters, k=random.randint(2, 10))) for _ in range(5000)]


def _with_cache_marker(encoded_message: bytes) -> bytes:
    message = json.loads(encoded_message)
    part = {"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}
    return _encode(message | {"content": [part]})


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def gist(message: Json) -> object:
    """What an agent acts on. aimock renders answers afresh, so their bytes cannot be compared."""
    functions = [tool_call["function"] for tool_call in message.get("tool_calls") or []]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return message.get("content") or None, calls
