"""One function for each parser. It takes any bytes, and raises only if a property fails."""

import json
import os
from contextlib import suppress
from pathlib import Path

from fuzz.properties import check_usable, is_json
from playhead.compare.renaming import Renaming
from playhead.compare.volatile import KINDS, Volatile
from playhead.importers import har, vcr
from playhead.importers.captured_runs import CapturedRuns
from playhead.model.errors import PlayheadError, TooLarge, UsageError
from playhead.model.limits import Limits
from playhead.model.records import Call, Response
from playhead.model.runs import RunInfo
from playhead.model.tape import Tape
from playhead.model.values import encode
from playhead.providers.dialect import MISSHAPEN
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
from playhead.tape_files.files import take_tape
from playhead.traces import otlp
from playhead.traces.assembly import assemble
from playhead.traces.stored_span import SpanEncoder, header_of, read_stored_spans
from tests.support.wire import CHAT, GEMINI, MESSAGES, RESPONSES, command

PATHS = (CHAT, RESPONSES, MESSAGES, GEMINI, "/embeddings")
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
    if path == GEMINI and streamed:
        path = path.replace(":generate", ":streamGenerate") + "?alt=sse"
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
    kind = "text/event-stream" if streamed else "application/json"
    tape = _tape([_asking(path, streamed)], Response(200, {"content-type": kind}, body))
    check_usable(tape)
    step = tape.model_steps[0]
    for other in PATHS[:4] if step.request.envelope.api.conversational else ():
        for flag in (False, True):
            asked = _asking(other, flag)
            decision = Replay(tape, loose=True).decide(asked)
            assert isinstance(decision, Serve)
            served = respond(decision, asked.envelope)
            # Another API may hold the same arguments deeper, and so past the limit.
            if served.ok and other != path and b"[" * 190 not in body:
                assert _gist(asked.envelope.api.read_answer(served)) == _gist(step.answer)


def tapes(data):
    try:
        tape = take_tape(data, "fuzzed", LIMITS, LIMITS.for_batch())
    except PlayheadError:
        return
    check_usable(tape)


def spans(data):
    """An export request in either encoding, or in JSON several."""
    try:
        if data.startswith(b"{"):
            read = otlp.read_file(data).spans
        else:
            read = otlp.read_batch(data[1:], "logs" if data[:1] == b"l" else "traces", False).spans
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
        assert names.apply(recorded) == got
        assert len({name.new for name in names.names}) == len(names.names)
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
    for each in (requests, answers, tapes, spans, captures, commands, masking, renaming, depths)
}
