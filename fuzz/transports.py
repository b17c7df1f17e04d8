"""Targets for what carries a body: content encodings, MCP over stdio, and WebSocket messages."""

import asyncio
import gzip
import json
import zlib
from contextlib import suppress

import brotli
import cramjam
import zstandard
from msgspec import structs

from fuzz.properties import check_usable, is_json
from playhead.model.encodings import decompress
from playhead.model.limits import Limits
from playhead.model.runs import new_run
from playhead.model.tape import Tape
from playhead.providers.parse_cache import ParseCache
from playhead.providers.reader import RequestReader
from playhead.secrets.masker import Masker
from playhead.session.event_log import MemoryEventLog
from playhead.session.routing import LocalRouting
from playhead.session.session import LoadedRun, Session
from playhead.session.spec import RunSpec
from playhead.tape_files.codec import Decoder
from playhead.tape_files.writer import Nowhere, RunWriter
from playhead.transport import responses_events as events
from playhead.transport.app import SessionApp
from playhead.transport.decoding import StreamDecoder
from playhead.transport.mcp_stdio import serve_wrapper
from playhead.transport.protocol import TAKE_OVER

_PACKERS = {
    "gzip": lambda data: gzip.compress(data[:9], mtime=0) + gzip.compress(data[9:], mtime=0),
    "zlib": zlib.compress,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
    "snappy": cramjam.snappy.compress_raw,
    "x-snappy-framed": cramjam.snappy.compress,
    "lz4": cramjam.lz4.compress,
}
_LIMIT = 2**16
_HELLO = {"command": ["shop"], "variables": {}, "folder": "/", "name": "shop"}


def encodings(data):
    """A byte that picks the encoding, then a body: as it came, and as text that is packed."""
    name, body = list(_PACKERS)[sum(data[:1]) % len(_PACKERS)], data[1:]
    with suppress(ValueError):
        assert len(decompress(body, name, _LIMIT)) < 2**24
    with suppress(ValueError):
        _in_pieces(name, body)
    packed = bytes(_PACKERS[name](body))
    assert decompress(packed, name, _LIMIT) == body
    assert _in_pieces(name, packed) in (body, None)
    if body:
        assert len(decompress(packed, name, len(body) - 1)) >= len(body)


def _in_pieces(name, body):
    """None for an encoding that only a request may have."""
    if decoder := StreamDecoder.of(name.encode()):
        plain = b""
        for at in range(0, len(body), 7):
            if len(plain := plain + decoder.decode(body[at : at + 7], _LIMIT)) > _LIMIT:
                return plain
        decoder.check_end()
        return plain
    return None


def socket_messages(data):
    """A message of the Responses API's WebSocket, from either side."""
    head = events.head_of_message(data)
    assert events.head_of_message(events.error_event(500, data)).type == "error"
    if head.type:
        bare = events.without_lane(data, head)
        assert events.head_of_message(events.with_lane(bare, "a")).stream_id == "a"
        create = events.Create.of(data, head.stream_id)
        assert events.head_of_message(create.message_with(b" " + create.body)).type
        (again,) = events.EventSplitter().feed(events.as_event(data, head.type))
        assert not is_json(data) or json.loads(again) == json.loads(data)
    splitter = events.EventSplitter()
    pieces = [each for at in range(0, len(data), 7) for each in splitter.feed(data[at : at + 7])]
    assert pieces == events.EventSplitter().feed(data)


def mcp(data):
    replayed_mcp(data)


def replayed_mcp(data):
    """A message on each line, after `c` for the client or `s` for the server.

    They are recorded, and then the client's are replayed.
    """
    lines = [line for line in data.split(b"\n")[:40] if line[:1] in (b"c", b"s")]
    info, kept = structs.replace(new_run("fuzzed"), captures_outside=True), _Kept()
    spec = RunSpec(live_after=-1, writes=info)
    asyncio.run(_converse(spec, LoadedRun.empty(), lines, kept))
    decoder = Decoder(cache := ParseCache())
    records = sorted(map(decoder.record, kept.lines.values()), key=lambda each: each.order)
    check_usable(tape := Tape(spec.writes, records))
    asked = [line for line in lines if line[:1] == b"c"]
    written = asyncio.run(_converse(RunSpec(), LoadedRun(tape, cache), asked))
    assert not any(line.startswith(b"s") for line in written), "a replay reached the server"
    assert all(is_json(line[1:]) for line in written if line.startswith(b"c"))
    return written


class _Kept(Nowhere):
    def __init__(self):
        self.lines = {}

    def write(self, lines, stored):
        self.lines |= lines


class _Pipe(asyncio.Transport):
    """Stands for the socket to a server's wrapper."""

    def __init__(self):
        self.written, self._closed = [], False

    def set_protocol(self, protocol):
        self._protocol = protocol

    def resume_reading(self):
        asyncio.get_running_loop().call_soon(self.close)

    def write(self, data):
        self.written.append(data)

    def is_closing(self):
        return self._closed

    def close(self):
        if not self._closed:
            self._closed = True
            self._protocol.connection_lost(None)


async def _converse(spec, loaded, lines, destination=None):
    masker, limits, pipe = Masker({}), Limits(), _Pipe()
    writer = destination and RunWriter(destination, masker)
    session = Session(
        spec,
        loaded,
        log=MemoryEventLog(),
        routing=LocalRouting({}, {}),
        reader=RequestReader(loaded.parse_cache),
        masker=masker,
        environment={},
        limits=limits,
        shell="cli",
        writer=writer,
    )
    app = SessionApp(session, "http://127.0.0.1", limits)
    sent = b"\n".join([b"h" + json.dumps(_HELLO).encode(), *lines, b""])
    taking = {TAKE_OVER: {"take": lambda: (pipe, sent)}}
    await serve_wrapper(
        app, {"extensions": taking, "raw_path": b"/", "headers": [(b"host", b"a:1")]}
    )
    if writer:
        writer.commit()
    return pipe.written


def seeds():
    def said(side, **message):
        return side + json.dumps({"jsonrpc": "2.0", **message}).encode()

    tools = [{"name": "order", "annotations": {"readOnlyHint": True}}]
    call = {"name": "order", "arguments": {"a": 1}, "_meta": {"progressToken": 1}}
    listening = {"_meta": {"io.modelcontextprotocol/subscriptionId": 4}}
    talks = [
        [
            said(b"c", id=1, method="initialize", params={"clientInfo": {"name": "a"}}),
            said(b"s", id=1, result={"capabilities": {}}),
            said(b"c", method="notifications/initialized"),
            said(b"c", id=2, method="tools/list"),
            said(b"s", id=2, result={"tools": tools}),
            said(b"s", method="notifications/tools/list_changed"),
        ],
        [
            said(b"c", id=3, method="tools/call", params=call),
            said(b"s", method="notifications/progress", params={"progressToken": 1}),
            said(b"s", id="playhead-1", method="sampling/createMessage", params={"messages": []}),
            said(b"c", id="playhead-1", result={"content": {"type": "text", "text": "a"}}),
            said(b"s", id=3, result={"content": [{"type": "text", "text": "a"}]}),
        ],
        [
            said(b"c", id=4, method="subscriptions/listen"),
            said(b"s", method="notifications/subscriptions/acknowledged", params=listening),
            b"c[%b]" % said(b"", id=5, method="resources/read", params={"uri": "a:b"}),
            said(b"c", method="notifications/cancelled", params={"requestId": 5}),
            said(b"c", id=6, method="ping"),
            said(b"s", id=6, error={"code": 1, "message": "a"}),
        ],
    ]
    text = b'{"resourceSpans":[]} ' * 9
    return {
        "mcp": [b"\n".join(talk) for talk in talks],
        "encodings": [bytes([n, *bytes(pack(text))]) for n, pack in enumerate(_PACKERS.values())],
        "socket_messages": [
            b'{"type":"response.create","stream_id":"a","model":"m","input":[]}',
            b'{"type":"error","status":400,"error":{"message":"a"}}',
            b"event: a\ndata: {}\ndata: 1\n\ndata: [DONE]\n\n",
        ],
    }
