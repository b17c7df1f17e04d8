"""Input past each limit. Each is a function, so that only one is in memory at a time."""

import json
import zlib
from base64 import b64encode

import brotli
import zstandard

MIB = 1024 * 1024
HEADER = {"playhead": 1, "run": "huge", "trace_id": "0" * 32, "start_ns": 0}
ANSWER = b'"response":{"status":200}'


def repeated(piece, mib):
    return piece * int(mib * MIB // len(piece))


def listing(name, item, mib):
    return b'{"%b":[%b%b]}' % (name.encode(), repeated(item + b",", mib), item)


def deep(name="messages"):
    return b'{"%b":[{"content":%b%b}]}' % (name.encode(), b"[" * 100_000, b"]" * 100_000)


def zeros(encoding, mib):
    """`mib` of zeros, compressed without ever being held."""
    if encoding == "br":
        packer = brotli.Compressor(quality=1)
        return b"".join(packer.process(bytes(MIB)) for _ in range(mib)) + packer.finish()
    if encoding == "zstd":
        return zstandard.compress(bytes(MIB)) * mib
    packer = zlib.compressobj(9, wbits=31)
    first, block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + block * (mib - 1)


def line(number, request, response=ANSWER):
    head = b'{"n":%d,"time_us":[0,0],"request":{"upstream":"openai",' % number
    return b'%b"path":"/chat/completions",%b},%b}' % (head, request, response)


def lines(*messages):
    return [line(number, b'"messages":[%b]' % each) for number, each in enumerate(messages)]


def tape(records):
    return b"\n".join([json.dumps(HEADER | {"records": len(records)}).encode(), *records])


def _users(count):
    return b",".join([b'{"role":"user"}'] * count)


def tape_records(mib):
    """Each with the words that its refusal has."""
    ten = b",".join([b"[0,0,1000]"] * 100)
    return {
        "tiny-lines": (lambda: [b"{}"] * int(mib * MIB // 3), "steps"),
        "blank-lines": (lambda: [repeated(b"\n", mib)], "PLAYHEAD_MAX_"),
        "tiny-messages": (lambda: lines(repeated(b"{},", mib) + b"{}"), "values"),
        "many-messages": (lambda: lines(_users(200_001)), "200,000 messages"),
        "tiny-events": (
            lambda: [
                line(
                    0,
                    b'"messages":[]',
                    b'"response":{"status":200,"base64":"%b"}'
                    % b64encode(repeated(b"data:{}\n\n", max(mib * 0.7, 15))),
                )
            ],
            "values",
        ),
        "doubling-ranges": (
            lambda: lines(b"{}", *(b"[%d,0,%d],[%d,0,%d]" % ((n, 2**n) * 2) for n in range(40))),
            "PLAYHEAD_MAX_MESSAGES",
        ),
        "repeated-ranges": (lambda: lines(_users(1000), *[ten] * 1000), "TAPE_REPEATS"),
        "reopened-turn": (
            lambda: lines(_users(1000), ten, *[b"[1,0,99999],{}"] * 1000),
            "TAPE_REPEATS",
        ),
        "repeated-image": (
            lambda: lines(b'{"content":"%b"}' % (b"a" * MIB), b",".join([b"[0,0,1]"] * 10_000)),
            "64 MiB",
        ),
        "deep": (lambda: lines(deep()), "nested"),
        "long-number": (lambda: lines(b'{"content":%b}' % repeated(b"7", mib)), "range"),
    }


def field(number, payload):
    size, head = len(payload), bytes([number << 3 | 2])
    while size > 127:
        head, size = head + bytes([size & 127 | 128]), size >> 7
    return head + bytes([size]) + payload


def _in_scope(items):
    return field(1, field(2, items))


def protobuf_batches(mib, attributes):
    """`attributes` is the number of that field in a span or in a log record."""
    empty = field(attributes, b"")

    def nested():
        value = b""
        for _ in range(5000):
            value = field(5, field(1, value))
        return _in_scope(field(2, field(attributes, field(2, value))))

    return {
        "tiny-resources": (lambda: repeated(field(1, b""), mib), 413),
        "tiny-items": (lambda: _in_scope(repeated(field(2, b""), mib)), 413),
        "tiny-attributes": (lambda: _in_scope(field(2, repeated(empty, mib))), 413),
        "spread-attributes": (lambda: _in_scope(repeated(field(2, empty * 500_000), mib)), 413),
        "tiny-events": (lambda: _in_scope(field(2, repeated(field(11, b""), mib + 2))), 413),
        "long-number": (lambda: repeated(b"\xff", mib), 400),
        # Only the one item is turned down.
        "deep": (nested, 200),
    }


def json_batches(mib, signal="traces"):
    names = {"traces": b"Spans Spans spans", "logs": b"Logs Logs logRecords"}[signal].split()
    shape = b'{"resource%b":[{"scope%b":[{"%b":[%%b]}]}]}' % tuple(names)
    return {
        "tiny-items": (lambda: shape % (b"{}," * 1_000_000 + b"{}"), "values"),
        "tiny-attributes": (lambda: shape % listing("attributes", b"{}", mib), "values"),
        "tiny-events": (lambda: shape % listing("events", b"{}", mib), "values"),
        "deep": (lambda: shape % deep("attributes"), "recursion"),
        "long-number": (lambda: shape % b'{"flags":%b}' % repeated(b"7", mib), "digits"),
    }


def _cassette(response, times=1):
    call = (
        b"- request: {method: POST, uri: 'https://api.openai.com/v1/embeddings', body: '{}'}\n"
        b"  response:\n    status: {code: 200}\n    %b\n" % response
    )
    return b"version: 1\ninteractions:\n" + call * times


def _packed(data):
    return b"headers: {content-encoding: [zstd]}\n    body: !!binary " + b64encode(data)


def _har(entries):
    return b'{"log":{"entries":[%b]}}' % entries


def _har_entry(packed):
    content = {"encoding": "base64", "text": b64encode(packed).decode()}
    headers = [{"name": "content-encoding", "value": "gzip"}]
    entry = {
        "startedDateTime": "2026-03-01T10:00:00Z",
        "request": {"method": "POST", "url": "https://api.openai.com/v1/embeddings"},
        "response": {"status": 200, "headers": headers, "content": content},
    }
    return json.dumps(entry).encode()


def files(mib):
    """By file name."""
    aliases = b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(60))
    cassette = b"interactions:\n%b"
    return {
        **{
            f"{name}.jsonl": (lambda make=make: tape(make()), cause)
            for name, (make, cause) in tape_records(mib).items()
        },
        **{f"otlp-{name}.json": case for name, case in json_batches(mib).items()},
        "otlp-tiny-lines.json": (
            lambda: b'{"resourceSpans":[]}\n' + repeated(b"x\n", mib),
            "values",
        ),
        "tiny-items.yaml": (lambda: cassette % repeated(b"- a\n", max(mib, 12)), "values"),
        "tiny-maps.yaml": (lambda: b"interactions: [%b]" % repeated(b"{},", mib), "values"),
        "tiny-calls.json": (lambda: listing("interactions", b"{}", mib), "values"),
        "deep.yaml": (lambda: cassette % (b"- " * 100_000), "200 levels"),
        "aliases.yaml": (lambda: b"interactions: []\na0: &a0 [x]\n" + aliases, "aliases"),
        "base-60.yaml": (lambda: cassette % (b"- !!int " + repeated(b"1:", 1) + b"1"), "valid int"),
        "bomb.yaml": (lambda: _cassette(_packed(zeros("zstd", 4096))), "64 MiB"),
        "many-bombs.yaml": (lambda: _cassette(_packed(zeros("zstd", 60)), 100), "unpack"),
        "packed-values.yaml": (
            lambda: _cassette(_packed(zstandard.compress(listing("data", b"{}", mib)))),
            "values",
        ),
        "tiny-entries.har": (lambda: _har(repeated(b"{},", mib) + b"{}"), "values"),
        "repeated-header.yaml": (
            lambda: _cassette(b"body: x\n    headers: {a: [%b]}" % (b"%b," % (b"x" * 99) * 3000)),
            "repeats of a header",
        ),
        "deep.har": (lambda: _har(deep()), "200 levels"),
        "long-number.har": (lambda: _har(repeated(b"7", mib)), "digits"),
        "bomb.har": (lambda: _har(_har_entry(zeros("gzip", 4096))), "64 MiB"),
    }
