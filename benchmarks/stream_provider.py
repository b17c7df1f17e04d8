"""A stand-in provider that streams: `python -m benchmarks.stream_provider STREAMS PORT`."""

import asyncio
import re
import sys

import httptools
import uvloop

from benchmarks.stream_traffic import Streams

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


class Connection(asyncio.Protocol):
    def __init__(self, answers: list[list[bytes]]) -> None:
        self.answers, self.body = answers, b""
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def on_body(self, piece: bytes) -> None:
        self.body += piece

    def on_message_complete(self) -> None:
        call, self.body = int(re.search(rb"Question (\d+)", self.body)[1]), b""
        self.write(self.answers[call], 0)

    def write(self, pieces: list[bytes], at: int) -> None:
        """One piece in each turn of the loop, so that each is a packet and streams interleave."""
        self.transport.write(pieces[at])
        if at + 1 < len(pieces):
            asyncio.get_running_loop().call_soon(self.write, pieces, at + 1)


def pieces_of(streams: Streams, call: int) -> list[bytes]:
    events = streams.events(call)
    if streams.arrival == "in one piece":
        return [HEAD + _chunk(b"".join(events)) + LAST_CHUNK]
    return [HEAD, *map(_chunk, events), LAST_CHUNK]


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def serve(streams: Streams, port: int) -> None:
    answers = [pieces_of(streams, call) for call in range(streams.calls)]
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(answers), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(Streams.from_argument(sys.argv[1]), int(sys.argv[2])))
