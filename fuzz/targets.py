"""One function for each parser. It takes any bytes, and raises only if a property fails."""

import json
import os
import struct
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from fuzz.properties import check_usable, is_json
from fuzz.transports import encodings, mcp, socket_messages
from playhead.compare.renaming import Renaming
from playhead.compare.volatile import DURATION, KINDS, Volatile
from playhead.importers import har, vcr
from playhead.importers.captured_runs import CapturedRuns
from playhead.model.errors import PlayheadError, TooLarge, UsageError
from playhead.model.limits import Limits
from playhead.model.records import Call, Response
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.dialect import MISSHAPEN
from playhead.providers.framing.event_stream import EVENT_STREAM, read_frames
from playhead.providers.framing.ndjson import NDJSON, event_line, read_lines
from playhead.providers.framing.sse import read_events
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader, request_body
from playhead.providers.rendering import respond
from playhead.providers.routes import CONVERSATIONAL
from playhead.providers.translation import Target, translate
from playhead.replaying.events import Serve
from playhead.replaying.machine import Replay
from playhead.secrets.masker import MARKER_START, Masker
from playhead.server.bodies import check_depth
from playhead.tape_files.files import compact_lines, parse_tape, take_tape, tape_lines
from playhead.traces import otlp
from playhead.traces.assembly import assemble
from playhead.traces.downloads import is_download
from playhead.traces.stored_span import SpanEncoder, header_of, read_stored_spans
from tests.support.vertex import LOCATION, PROJECT
from tests.support.wire import CHAT, GEMINI, MESSAGES, RESPONSES, command

CONVERSE = "/model/amazon.nova-lite-v1%3A0/converse"
INVOKE = "/model/anthropic.claude-m/invoke"
VERTEX = (
    f"/v1/projects/{PROJECT}/locations/{LOCATION}/publishers/anthropic/models/claude-m:rawPredict"
)
OLLAMA = ("/api/chat", "/api/generate")
PATHS = (CHAT, RESPONSES, MESSAGES, GEMINI, "/embeddings", CONVERSE, INVOKE, VERTEX, *OLLAMA)
STREAMED = {
    GEMINI: GEMINI.replace(":generate", ":streamGenerate") + "?alt=sse",
    CONVERSE: f"{CONVERSE}-stream",
    INVOKE: f"{INVOKE}-with-response-stream",
    VERTEX: VERTEX.replace(":raw", ":streamRaw"),
}
INFO = RunInfo("fuzzed", "0" * 32, 0)
LIMITS = Limits()
SECRETS = ("sk-made-up-0123456789abcdef", '/n0+made"up\\secret/é=0123456789')
# A reader resumes only in a body of some size.
_PADDING = b" " * 8192
# Bedrock's Invoke is conversational only for Claude.
_MODEL = "anthropic.claude-m"


def _read(path, body, reader=None):
    return (reader or RequestReader(ParseCache(), limits=LIMITS)).read("openai", "POST", path, body)


def _tape(requests, response):
    calls = [
        Call(order=order, start_us=order, duration_us=0, request=request, response=response)
        for order, request in enumerate(requests)
    ]
    return Tape(INFO, calls)


def _asking(path, streamed):
    path = STREAMED.get(path, path) if streamed else path
    return _read(path, encode({"model": "m", "stream": streamed}))


def requests(data):
    """A byte that picks the API, then one body a line."""
    path, bodies = PATHS[sum(data[:1]) % len(PATHS)], data[1:].split(b"\n")[:8]
    reader, read = RequestReader(ParseCache(), limits=LIMITS), []
    for body in bodies:
        resumed, fresh = _read(path, _PADDING + body, reader), _read(path, _PADDING + body)
        assert resumed.key() == fresh.key()
        assert request_body(resumed) == request_body(fresh)
        assert _read(path, request_body(fresh)).key() == fresh.key()
        read.append(resumed)
    check_usable(_tape(read, Response(200)))
    for dialect in CONVERSATIONAL if fresh.envelope.api.conversational else ():
        try:
            translated = translate(fresh, Target(dialect, _MODEL))
        except (UsageError, *MISSHAPEN):
            continue
        assert _read(translated.path, encode(translated.body)).envelope.api is dialect


def _gist(answer):
    return answer.message.text, [call.name for call in answer.message.calls]


def answers(data):
    """A byte that picks the API, then a whole answer or a stream."""
    path, body = PATHS[sum(data[:1]) % len(PATHS)], data[1:]
    streamed = not body.lstrip().startswith((b"{", b"["))
    if streamed and b"\r" not in body:
        for ending in (b"\r\n", b"\r"):
            assert list(read_events(body.replace(b"\n", ending))) == list(read_events(body))
    _check_answer(path, body, "text/event-stream" if streamed else "application/json")


def _check_answer(path, body, kind):
    streamed = kind != "application/json"
    tape = _tape([_asking(path, streamed)], Response(200, {"content-type": kind}, body))
    check_usable(tape)
    step = tape.model_steps[0]
    for other in (
        (*PATHS[:4], CONVERSE, OLLAMA[0]) if step.request.envelope.api.conversational else ()
    ):
        for flag in (False, True):
            asked = _asking(other, flag)
            decision = Replay(tape, loose=True).decide(asked)
            assert isinstance(decision, Serve)
            served = respond(decision, asked.envelope)
            # Another API may hold the same arguments deeper, and so past the limit.
            if served.ok and other != path and b"[" * 190 not in body:
                assert _gist(asked.envelope.api.read_answer(served)) == _gist(step.answer)


def ndjson(data):
    """A byte that picks one of Ollama's APIs, then its stream."""
    events = list(read_lines(data[1:]))
    assert len(list(read_lines(b"".join(map(event_line, events))))) == len(events)
    _check_answer(OLLAMA[sum(data[:1]) % 2], data[1:], NDJSON.content_type)


def event_streams(data):
    """A byte that picks the API, then a frame on each line: its type, a space and its payload.

    A changed frame would only fail its checksum, so the frames are made here. The input also
    stands for a body that is damaged.
    """
    path, frames = (CONVERSE, INVOKE, "/model/meta.m/invoke")[sum(data[:1]) % 3], []
    for line in data[1:].split(b"\n"):
        kind, _, payload = line.partition(b" ")
        if kind == b"chunk":
            payload = b'{"bytes":"%b"}' % b64encode(payload)
        frames.append(_frame(kind, payload))
    whole = b"".join(frames)
    for body in (whole, whole[: len(whole) // 2], whole + data):
        events = list(read_frames(body))
        assert list(read_frames(EVENT_STREAM.change_text(body, bytes))) == events
        longer = EVENT_STREAM.change_text(body, lambda text: text.replace(b'":', b'": '))
        assert len(list(read_frames(longer))) == len(events)
        _check_answer(path, body, EVENT_STREAM.content_type)


def _frame(kind, payload):
    name = b":exception-type" if kind.endswith(b"Exception") else b":event-type"
    headers = bytes([len(name), *name, 7]) + len(kind).to_bytes(2) + kind
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += crc32(frame).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)


def tapes(data):
    try:
        tape = take_tape(data, "fuzzed", LIMITS, LIMITS.for_batch())
    except PlayheadError:
        return
    check_usable(tape)


def snapshots(data):
    """A tape with outside calls and a workspace."""
    tapes(data)


def layouts(data):
    """Text, which a tape file spreads over lines, and must give back as it was."""
    text = data.decode(errors="replace")
    asked = encode({"model": "m", "tools": [text, {text: text}], "messages": [{"content": text}]})
    for body in (data, encode({text[:9]: text})):
        tape = _tape([_read(CHAT, asked), _read(CHAT, body)], Response(200, body=body))
        again = parse_tape(b"".join(tape_lines(tape)), "fuzzed", ParseCache())
        assert list(compact_lines(again)) == list(compact_lines(tape))


def downloads(data):
    """A trace as Phoenix or Langfuse hands it out."""
    is_download(data)
    _check_spans(lambda: otlp.read_file(data))


def langfuse(data):
    """The spans of the Langfuse SDK."""
    spans(data)


def vercel(data):
    """The spans of the Vercel AI SDK."""
    spans(data)


def strands(data):
    """The spans of Strands Agents."""
    spans(data)


def spans(data):
    """An export request in either encoding, or in JSON several."""
    if data.startswith(b"{"):
        _check_spans(lambda: otlp.read_file(data))
    else:
        signal = "logs" if data[:1] == b"l" else "traces"
        _check_spans(lambda: otlp.read_batch(data[1:], signal, False))


def _check_spans(batch):
    try:
        read = batch().spans
    except UsageError:
        return
    first, second = _assembled(read), _assembled([*reversed(read), *read[:1]])
    check_usable(first)
    assert [step.kind for step in first.steps] == [step.kind for step in second.steps]


def _assembled(read):
    transcript, lines = SpanEncoder(ParseCache(), Masker({}), LIMITS), []
    for span in read:
        header = header_of(span)
        with suppress(ValueError, RecursionError, TooLarge):
            lines.append(transcript.line(header, span.content))
    return assemble(INFO, read_stored_spans(lines, ParseCache()))


def captures(data):
    """A HAR file or a cassette."""
    try:
        is_har = har.is_har(data)
        traffic = har.read_har(data) if is_har else vcr.read_cassette(data, LIMITS.for_batch())
        tape, masker, _ = CapturedRuns({}, {}, {}).read(traffic, len(data))
    except PlayheadError:
        return
    check_usable(tape, masker)


def commands(data):
    """Any file, through the command line and a real store."""
    path = Path(os.environ["PLAYHEAD_STORE"], "fuzzed.jsonl")
    path.write_bytes(data)
    imported = command("import", path, "--name", "fuzzed")
    if imported.status == 0:
        shown = [command("show", "fuzzed"), command("diff", "fuzzed", "fuzzed"), command("runs")]
        steps = json.loads(command("show", "fuzzed", "--json").out, parse_int=str)["steps"]
        shown += [command("show", "fuzzed", "--step", at) for at in range(min(len(steps), 3))]
        shown += [command("export", "fuzzed", "-o", name) for name in (path, f"{path}.html")]
        for each in shown:
            assert each.status == 0, each.err
            assert "\x1b" not in each.out
    command("rm", "fuzzed")


def masking(data):
    """Text, in which each NUL stands for a secret. Its first byte says where deltas are cut."""
    step = 1 + sum(data[:1]) % 40
    for secret in SECRETS:
        masker, text = Masker({"KEY": secret}), data.decode("latin-1").replace("\0", secret)
        assert secret not in masker.mask_text(text)
        for ascii_only in (False, True):
            once = json.dumps(text, ensure_ascii=ascii_only)
            masked = json.loads(masker.mask_json(once.encode()))
            assert secret not in masked
            assert MARKER_START in masked or masked == text
            twice = json.loads(masker.mask_json(json.dumps(once).encode()))
            assert secret not in json.loads(twice)
        pieces = [text[at : at + step] for at in range(0, len(text), step)]
        stream = b"".join(b"data: %b\n\n" % encode({"index": 0, "text": each}) for each in pieces)
        events = list(read_events(masker.mask_bytes(masker.mask_stream(stream))))
        assert len(events) == len(pieces)
        assert secret not in "".join(event["text"] for event in events)


def renaming(data):
    """A recorded text and the one that came, with a NUL between them."""
    recorded, _, got = data.decode(errors="replace").partition("\0")
    volatile = Volatile(KINDS)
    same = Renaming(volatile)
    assert same.align(recorded, recorded) == recorded
    assert not same.changes_any
    names = Renaming(volatile)
    if names.align(recorded, got) == got:
        # A duration is ignored, not renamed, so two may be alike and none is put back.
        renamed = [name for name in names.names if name.kind != DURATION]
        assert len({name.new for name in renamed}) == len(renamed)
        if all(name.old == name.new for name in names.names if name.kind == DURATION):
            assert names.apply(recorded) == got
    if is_json(recorded):
        assert is_json(names.apply_inside(recorded))


def depths(data):
    """The check that builds no value agrees with the value."""

    def depth(value):
        return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0

    if is_json(data):
        found = depth(json.loads(data, object_pairs_hook=lambda pairs: [v for _, v in pairs]))
        check_depth(data, found)
        with suppress(TooLarge):
            check_depth(data, found - 1)
            assert found == 0


TARGETS = {
    each.__name__: each
    for each in (
        *(requests, answers, ndjson, event_streams, tapes, layouts, snapshots),
        *(spans, langfuse, vercel, strands, downloads, captures, commands),
        *(masking, renaming, depths),
        *(encodings, mcp, socket_messages),
    )
}
