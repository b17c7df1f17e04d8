"""Traffic in all four dialects for the wide benchmark, and a provider and an agent for it."""

import asyncio
import base64
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from urllib.parse import urlsplit

import httptools
import uvloop

from benchmarks.processes import MeasurementFailed
from benchmarks.workloads import Json, Workload
from playhead.model.messages import Answer, Message, Text, ToolCall, Usage
from playhead.providers.anthropic import ANTHROPIC
from playhead.providers.dialect import Dialect
from playhead.providers.gemini import GEMINI
from playhead.providers.openai import CHAT, RESPONSES
from playhead.providers.prompt import Attachment, Piece, Prompt, PromptResult, Speech, Tool

MODELS = {
    CHAT: ("gpt-4o-mini", "OPENAI_BASE_URL"),
    RESPONSES: ("gpt-4o-mini", "OPENAI_BASE_URL"),
    ANTHROPIC: ("claude-haiku-4-5", "ANTHROPIC_BASE_URL"),
    GEMINI: ("gemini-2.5-flash", "GOOGLE_GEMINI_BASE_URL"),
}
# A block sets no base URL in its own process, and this client has no hooks.
_BELOW_SESSION = {
    "OPENAI_BASE_URL": "/openai/v1",
    "ANTHROPIC_BASE_URL": "/anthropic",
    "GOOGLE_GEMINI_BASE_URL": "/gemini",
}
_TEXTS = Workload(0, text_bytes=400, seed=10)
_TOOLS = [Tool("look_up", "Looks it up.", {"type": "object", "properties": {}})]
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"


@dataclass(frozen=True)
class Traffic:
    """A tool loop, or with `parallel`, as many unrelated calls at once."""

    dialect: Dialect
    calls: int = 2
    streamed: bool = False
    parallel: bool = False
    image_bytes: int = 0
    events: int = 0
    """How many deltas each streamed answer has."""
    clock: bool = False
    """The system prompt is another on every call."""

    def requests(self) -> Iterator[tuple[str, bytes]]:
        field, history = self.dialect.history_fields[0], []
        for call in range(self.calls):
            if call == 0 or self.parallel:
                path, body = self._write(call, Speech("user", self._question(call)))
                history = list(map(_encode, body.pop(field)))
            if self.clock:
                fresh = self._write(call, Speech("user", self._question(0)))[1]
                history[0], body = _encode(fresh.pop(field)[0]), fresh
            yield path, b'{"%b":[%b],%b' % (field.encode(), b",".join(history), _encode(body)[1:])
            result = PromptResult(f"call_{call}", "look_up", _TEXTS.tool_result(call)["content"])
            turn = Speech("assistant", [self._call(call)]), Speech("user", [result])
            history += map(_encode, self._write(None, *turn)[1][field])

    def answer(self, call: int) -> bytes:
        parts = (Text("word "),) if self.events or self.parallel else (self._call(call),)
        answer = Answer(Message("assistant", parts), f"a{call}", self._model, Usage(call + 9, 9))
        body = self.dialect.answers.write(answer)
        if not self.streamed:
            return _HEAD % (b"application/json", len(data := _encode(body))) + data
        events = self.dialect.answers.unfold(body, True)
        if self.events:
            at = next(at for at, event in enumerate(events) if b"word " in event)
            delta = events[at].replace(b',"finishReason":"STOP"', b"")
            events[at:at] = [delta] * self.events
        return _HEAD % (b"text/event-stream", len(data := b"".join(events))) + data

    def run(self) -> None:
        """Be the agent, at the base URL that the environment has now."""
        variable = MODELS[self.dialect][1]
        session = os.environ.get("PLAYHEAD_REPLAY_URL")
        url = urlsplit(session + _BELOW_SESSION[variable] if session else os.environ[variable])
        uvloop.run(self._run(url.port, url.path))

    async def _run(self, port: int, base: str) -> None:
        loop, key = asyncio.get_running_loop(), os.environ["OPENAI_API_KEY"]

        async def send(requests: Iterator[tuple[int, tuple[str, bytes]]]) -> None:
            transport, client = await loop.create_connection(_Client, "127.0.0.1", port)
            for call, (path, body) in requests:
                client.done = loop.create_future()
                head = (
                    f"POST {base}{path} HTTP/1.1\r\nhost: here\r\nx-stainless-call:"
                    f" {call}\r\nauthorization: Bearer {key}\r\ncontent-type:"
                    f" application/json\r\ncontent-length: {len(body)}\r\n\r\n"
                )
                transport.writelines([head.encode(), body])
                if (status := await client.done) != 200:
                    raise MeasurementFailed(f"Call {call} got {status}: {client.start!r}")
            transport.close()

        numbered = enumerate(self.requests())
        await asyncio.gather(*map(send, [[n] for n in numbered] if self.parallel else [numbered]))

    @property
    def _model(self) -> str:
        return MODELS[self.dialect][0]

    def _question(self, call: int) -> list[Piece]:
        data = base64.b64encode(Random(0).randbytes(self.image_bytes)).decode()
        return [Text(f"Question {call}?"), *([Attachment("image/png", data)] if data else [])]

    def _call(self, call: int) -> ToolCall:
        return ToolCall(f"call_{call}", "look_up", {"query": f"topic {call}"})

    def _write(self, call: int | None, *speeches: Speech) -> tuple[str, Json]:
        system = "" if call is None else f"Be brief. {call if self.clock else ''}"
        path, body = self.dialect.prompts.write(Prompt(self._model, system, list(speeches), _TOOLS))
        if self.streamed and self.dialect is GEMINI:
            return path.replace(":generateContent", ":streamGenerateContent?alt=sse"), body
        return path, body | ({"stream": True} if self.streamed else {})


class _Client(asyncio.Protocol):
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.data_received = self.parser.feed_data
        self.start = b""

    def on_body(self, body: bytes) -> None:
        self.start = body[:500]

    def on_message_complete(self) -> None:
        self.done.set_result(self.parser.get_status_code())


class _Provider(asyncio.Protocol):
    def __init__(self, answer: Callable[[int], bytes]) -> None:
        self.answer, self.call = answer, 0
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"x-stainless-call":
            self.call = int(value)

    def on_message_complete(self) -> None:
        self.transport.write(self.answer(self.call))


@contextmanager
def providing(traffic: Traffic) -> Iterator[dict[str, str]]:
    """Gives the variables that lead to the provider."""
    answers = list(map(traffic.answer, range(traffic.calls)))
    loop = uvloop.new_event_loop()
    listening = loop.create_server(
        lambda: _Provider(answers.__getitem__), "127.0.0.1", 0, backlog=4096
    )
    server = loop.run_until_complete(listening)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "k" * 40)
    try:
        yield {variable: url for _, variable in MODELS.values()} | keys
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()


def _encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
