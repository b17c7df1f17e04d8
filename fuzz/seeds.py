"""Inputs to start from, made by talking to the stand-in provider."""

import json
import os
import re
from unittest import mock
from uuid import uuid4

import yaml

import playhead
from fuzz import cloud_seeds, trace_seeds, transports
from fuzz.targets import PATHS, STREAMED
from tests.importers.files import entry, interaction
from tests.importers.otlp_forms import as_protobuf
from tests.store.fixtures import HERE
from tests.support import spans
from tests.support.provider import Provider
from tests.support.talk import Anthropic, Chat, Gemini, Responses
from tests.support.tapes import as_version_1, exported_1
from tests.support.wire import GEMINI, exported, send

_VOLATILE = (
    '{{"at":"{0}-01-02T10:{1}:00Z, Friday, March 3, {0}","file":"/tmp/run{1}/a/b.txt",'
    '"id":"{0}0000-0000-4000-8000-0000000000{1}"}}'
)


def seeds():
    made = {name: [] for name in ("requests", "answers", "tapes", "spans", "captures")}
    with Provider() as provider, mock.patch.dict(os.environ, provider.env):
        for number, talk in enumerate((Chat, Responses, Anthropic, Gemini)):
            provider.requests.clear()
            with playhead.record(name := uuid4().hex):
                talk().run()
                asked = [json.loads(request.body) for request in provider.requests]
                whole = [send(body, PATHS[number]).body for body in asked]
                streams = [_streamed(body, PATHS[number]) for body in asked]
            bodies = [json.dumps(body).encode() for body in asked]
            made["requests"].append(bytes([number]) + b"\n".join(bodies))
            made["answers"] += [bytes([number]) + body for body in whole + streams]
            made["tapes"] += [_unchecked(exported(name)), exported_1(name).encode()]
            made["captures"] += _captures(PATHS[number], bodies[1], whole[1], streams[1])
            made["spans"].append(_exact_span(number, bodies[1], whole[0]))
        for name, more in cloud_seeds.seeds(provider).items():
            made[name] = made.get(name, []) + more
    made["requests"].append(b'\4{"model":"m","input":[{"a":1}]}\n{"model":"m","input":["q"]}')
    made["answers"].append(b'\4data: {"choices":[{"text":"a"}],"usage":{"total_tokens":1}}\n\n')
    made["spans"] += _spans()
    texts = [seed for seed in made["spans"] if seed.startswith(b"{")]
    restock = (HERE / "format_3/restock.jsonl").read_text()
    return (
        made
        | trace_seeds.seeds()
        | transports.seeds()
        | {
            "snapshots": [_unchecked(restock), as_version_1(restock).encode()],
            "layouts": [
                b'"a"\n\\ <playhead:text>\n' * 40,
                b"QUJD" * 5000,
                b'{"a":"%b"}' % (b"b " * 300),
            ],
            "commands": made["tapes"] + made["captures"] + texts,
            "masking": [b'\3a "\0" \\\0\n%2F\0\0', b"\x20\\u00\0"],
            "renaming": [f"{_VOLATILE.format(2026, 11)}\0{_VOLATILE.format(2027, 22)}".encode()],
            "depths": [rb'[{"a\\":["]\"[",[[]]]},"\\\"{"]'],
        }
    )


def _unchecked(tape):
    """Without its check, a changed tape is still read to the end."""
    return re.sub(r'"check":"\w+"', '"check":null', tape).encode()


def _streamed(body, path):
    if path == GEMINI:
        return send(body, STREAMED[path]).body
    return send(body | {"stream": True}, path).body


def _captures(path, asked, whole, stream):
    hosts = {"/v1/": "api.anthropic.com", "/v1b": "generativelanguage.googleapis.com"}
    url = f"https://{hosts.get(path[:4], 'api.openai.com/v1')}{path}"
    sent = {"authorization": "Bearer made-up-key-0123456789", "cookie": "a=0123456789abcdef0"}
    got = {"content-type": "text/event-stream", "date": "Sun, 01 Mar 2026 10:00:00 GMT"}
    call = interaction(url=url, sent=sent, got=got, body=asked.decode())
    call["response"]["body"]["string"] = stream.decode()
    cassette = {"version": 1, "interactions": [call]}
    posted, content = {"postData": {"text": asked.decode()}}, {"text": whole.decode(), "size": 9}
    log = {"log": {"entries": [entry(url=url, sent=sent, request=posted, content=content)]}}
    return [text.encode() for text in (yaml.dump(cassette), json.dumps(cassette), json.dumps(log))]


def _exact_span(number, asked, answer):
    given = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt-4o",
        "input.value": asked.decode(),
        "output.value": answer.decode(),
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "q",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "f",
    }
    sdk = ("openai", "openai", "anthropic", "google_genai")[number]
    span = spans.span(spans.trace_id(), 0, given, scope=f"openinference.instrumentation.{sdk}")
    name = ("ChatCompletion", "Response", "messages.create", "GenerateContent")[number]
    return json.dumps(spans.traces(span | {"name": name})).encode()


def _spans():
    bare = spans.span(spans.trace_id(), 0, spans.chat_span(None, None))
    logs = spans.logs(
        spans.event(bare, 1, "gen_ai.user.message", content="q"),
        spans.event(bare, 2, "gen_ai.choice", index=0, message={"content": "a"}),
    )
    indexed = {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "q",
        "gen_ai.completion.0.tool_calls.0.name": "f",
        "gen_ai.completion.0.tool_calls.0.arguments": "{}",
        "playhead.fork.id": "f",
        "playhead.fork.parent": "p",
    }
    weather = spans.traces(*spans.weather_trace("s"))
    older = spans.traces(spans.span(spans.trace_id(), 0, indexed))
    texts = [json.dumps(weather), json.dumps(older)]
    texts.append(f"{json.dumps(spans.traces(bare))}\n{json.dumps(logs)}")
    return [*map(str.encode, texts), b"t" + as_protobuf(weather), b"l" + as_protobuf(logs)]
