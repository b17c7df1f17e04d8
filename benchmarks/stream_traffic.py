"""Streamed answers of 400 events, with the fields that each provider really repeats in them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from string import ascii_letters, digits
from typing import Literal

from benchmarks.loads import Load
from benchmarks.workloads import Json, Workload

Api = Literal["chat", "responses", "anthropic", "gemini"]
Arrival = Literal["in one piece", "event by event", "64 at once"]

DELTAS = 400


@dataclass(frozen=True)
class Streams(Load):
    """Unrelated questions, each with a streamed answer."""

    PROVIDER = "benchmarks.stream_provider"
    RAW_CLIENT = "benchmarks.stream_client"
    SDK_CLIENT = "benchmarks.stream_sdk_client"

    api: Api
    arrival: Arrival
    calls: int = 128

    def request(self, call: int) -> tuple[str, str, bytes]:
        """The variable that has the base URL, the path below it, and the body."""
        text = f"Question {call}: {Workload(0).tool_result(call)['content']}"
        messages, streamed = [{"role": "user", "content": text}], {"stream": True}
        variable, path, body = {
            "chat": ("OPENAI", "/chat/completions", {"model": "gpt-4o-mini", "messages": messages}),
            "responses": ("OPENAI", "/responses", {"model": "gpt-4o-mini", "input": messages}),
            "anthropic": (
                "ANTHROPIC",
                "/v1/messages",
                {"model": "claude-haiku-4-5", "max_tokens": 1024, "messages": messages},
            ),
            "gemini": (
                "GOOGLE_GEMINI",
                "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse",
                {"contents": [{"role": "user", "parts": [{"text": text}]}]},
            ),
        }[self.api]
        body |= {} if self.api == "gemini" else streamed
        return f"{variable}_BASE_URL", path, json.dumps(body).encode()

    def is_answer(self, call: int, body: bytes) -> bool:
        """Only the text counts, because aimock cuts it into events afresh."""
        pieces = re.findall(rb'"(?:content|delta|text)":"([^"]*)"', body)
        return "".join(self.words(call)).encode() in b"".join(pieces)

    def events(self, call: int) -> list[bytes]:
        events = {
            "chat": _chat,
            "responses": _responses,
            "anthropic": _anthropic,
            "gemini": _gemini,
        }[self.api](self.words(call), Random(call))
        return list(map(_frame, events))

    def words(self, call: int) -> list[str]:
        text = Workload(0, text_bytes=12 * DELTAS).tool_result(-call - 1)["content"]
        return [f" {word}" for word in text.split()[:DELTAS]]


def _frame(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def _letters(random: Random, count: int) -> str:
    return "".join(random.choices(ascii_letters + digits, k=count))


def _chat(words: list[str], random: Random) -> Iterator[Json | str]:
    head = {
        "id": f"chatcmpl-{_letters(random, 29)}",
        "object": "chat.completion.chunk",
        "created": 1_760_000_000,
        "model": "gpt-4o-mini-2024-07-18",
        "service_tier": "default",
        "system_fingerprint": "fp_51db84afab",
    }
    deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words), {}]
    for delta in deltas:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        choice |= {} if delta else {"finish_reason": "stop"}
        yield head | {"choices": [choice], "obfuscation": _letters(random, random.randrange(14))}
    yield "[DONE]"


def _responses(words: list[str], random: Random) -> Iterator[Json]:
    item_id, text = f"msg_{random.randbytes(25).hex()}", "".join(words)
    part = {"type": "output_text", "annotations": [], "text": text}
    item = {"id": item_id, "type": "message", "role": "assistant", "status": "completed"}
    response = {"id": f"resp_{random.randbytes(25).hex()}", "model": "gpt-4o-mini"}
    usage = {"input_tokens": 500, "output_tokens": DELTAS, "total_tokens": 500 + DELTAS}
    place = {"item_id": item_id, "output_index": 0, "content_index": 0}
    done = {"status": "completed", "output": [item | {"content": [part]}], "usage": usage}
    events = [
        ("created", {"response": response | {"status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": item | {"content": []}}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(
            (
                "output_text.delta",
                place | {"delta": word, "logprobs": [], "obfuscation": _letters(random, 12)},
            )
            for word in words
        ),
        ("output_text.done", place | {"text": text}),
        ("content_part.done", place | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": item | {"content": [part]}}),
        ("completed", {"response": response | done}),
    ]
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _anthropic(words: list[str], random: Random) -> Iterator[Json]:
    message = {
        "id": f"msg_{_letters(random, 24)}",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
        "content": [],
        "usage": {"input_tokens": 500, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in words:
        delta = {"type": "text_delta", "text": word}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    ending = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": DELTAS}}
    yield {"type": "message_delta", **ending}
    yield {"type": "message_stop"}


def _gemini(words: list[str], random: Random) -> Iterator[Json]:
    tail = {"modelVersion": "gemini-2.5-flash", "responseId": _letters(random, 23)}
    for count, word in enumerate(words, 1):
        candidate = {"content": {"parts": [{"text": word}], "role": "model"}, "index": 0}
        candidate |= {"finishReason": "STOP"} if count == len(words) else {}
        usage = {
            "promptTokenCount": 500,
            "candidatesTokenCount": count,
            "totalTokenCount": 500 + count,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 500}],
        }
        yield {"candidates": [candidate], "usageMetadata": usage, **tail}
