"""Requests and answers of Bedrock, Vertex AI and Ollama, from the stand-in provider."""

import json
from collections import defaultdict

from fuzz.targets import CONVERSE, INVOKE, OLLAMA, PATHS, STREAMED, VERTEX
from playhead.providers.framing.event_stream import read_frames
from tests.support import bedrock, vertex
from tests.support.talk import QUESTION, SCHEMA, Anthropic, Chat
from tests.support.wire import send, user

_CLAUDE = {"max_tokens": 99, "tools": [Anthropic.TOOL], "messages": [user(QUESTION)]}
_CALL = {"toolUseId": "c", "name": "get_weather", "input": {"city": "Oslo"}}
_ASKED = {
    CONVERSE: {
        "system": [{"text": "Be brief."}],
        "inferenceConfig": {"maxTokens": 99},
        "additionalModelRequestFields": {"inferenceConfig": {"topK": 5}},
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "get_weather", "inputSchema": {"json": SCHEMA}}}]
        },
        "messages": [
            user([{"text": "Oslo?"}, {"image": {"format": "png", "source": {"bytes": "AA=="}}}]),
            {"role": "assistant", "content": [{"toolUse": _CALL}]},
            user([{"toolResult": {"toolUseId": "c", "content": [{"text": "rain"}]}}]),
            {"role": "assistant", "content": [{"text": "Rain."}]},
            user([{"text": QUESTION}]),
        ],
    },
    INVOKE: _CLAUDE | {"anthropic_version": "bedrock-2023-05-31"},
    VERTEX: _CLAUDE | {"anthropic_version": "vertex-2023-10-16"},
    OLLAMA[0]: {
        "model": "gemma3",
        "options": {"num_predict": 99},
        "tools": [Chat.TOOL],
        "messages": [user(QUESTION) | {"images": ["AA=="]}],
    },
    OLLAMA[1]: {"model": "gemma3", "system": "Be brief.", "prompt": QUESTION, "format": "json"},
}


def seeds(provider):
    made = defaultdict(list)

    def answer(path, body):
        key = vertex.TOKEN if "projects" in path else bedrock.API_KEY
        got = send(body, path, base=provider.url, headers={"authorization": f"Bearer {key}"})
        assert got.status == 200, got.body
        return got.body

    for path, body in _ASKED.items():
        number = bytes([PATHS.index(path)])
        made["requests"].append(number + json.dumps(body).encode())
        whole = body | {"stream": False} if path in OLLAMA else body
        made["answers"].append(number + answer(path, whole))
        if path in OLLAMA:
            made["ndjson"].append(bytes([OLLAMA.index(path)]) + answer(path, body))
        elif path != VERTEX:
            events = read_frames(answer(STREAMED[path], body))
            pairs = [("chunk", each) if path == INVOKE else each.popitem() for each in events]
            lines = "\n".join(f"{kind} {json.dumps(event)}" for kind, event in pairs)
            made["event_streams"].append(bytes([path == INVOKE]) + lines.encode())
    made["event_streams"].append(b'\2chunk {"generation":"a"}\nthrottlingException {"message":"a"}')
    return made
