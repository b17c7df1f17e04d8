"""A made-up provider: NDJSON streams by default, its own variables, and signed requests."""

import hmac
import json
import re
from types import SimpleNamespace

from playhead.model.messages import Answer, Message, Text
from playhead.providers.dialect import HINTS, Dialect
from playhead.providers.framing import Framing, has_line_end
from playhead.providers.openai.chat import prompts, requests, rewriter
from playhead.providers.provider import Provider


def signature(key, body):
    return hmac.new(key.encode(), body, "sha256").hexdigest()


def _read_lines(body):
    return [json.loads(line) for line in body.split(b"\n")[:-1]]


def _unfold(body, with_usage):
    return [json.dumps(event).encode() + b"\n" for event in (body, {"done": True})]


_ANSWERS = SimpleNamespace(
    STREAM_END=re.compile(rb'"done": ?true'),
    PRICING=("", "", "usage"),
    fold=lambda events: {"say": "".join(event.get("say", "") for event in events)},
    unfold=_unfold,
    read=lambda body: Answer(Message("assistant", (Text(body["say"]),))),
    write=lambda answer: {"say": "".join(part.text for part in answer.message.parts)},
)
_TALK = Dialect(
    "acme-talk",
    requests,
    _ANSWERS,
    rewriter,
    prompts,
    framing=Framing("application/x-ndjson", _read_lines, has_line_end),
    streams_by_default=True,
    hints=HINTS | {"keep_warm"},
)
PROVIDER = Provider(
    name="acme",
    label="Acme",
    variables=("ACME_HOST",),
    public_url="https://acme.invalid",
    keys=("ACME_API_KEY",),
    key_headers=("x-acme-pass",),
    authenticate=lambda key, request: [(b"x-acme-pass", signature(key, request.body).encode())],
    routes={r"/talk$": _TALK},
    api_headers=("acme-edition",),
)
