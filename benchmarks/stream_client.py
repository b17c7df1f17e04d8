"""The thinnest agent for streams: `python -m benchmarks.stream_client STREAMS REPORT PAUSE`.

It reports the time of all its calls divided by their number, since they may overlap.
"""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import httptools
import uvloop

from benchmarks.stream_traffic import Streams


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)
        self.data_received = self.parser.feed_data

    def on_message_complete(self) -> None:
        self.answered.set_result(self.parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self.answered.done():
            self.answered.set_result(0)


def request_of(streams: Streams, call: int) -> bytes:
    variable, path, body = streams.request(call)
    url = urlsplit(os.environ[variable])
    head = (
        f"POST {url.path.rstrip('/')}{path} HTTP/1.1\r\nhost: {url.netloc}\r\n"
        f"authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def time_calls(streams: Streams) -> float:
    loop, answers = asyncio.get_running_loop(), {}
    port = urlsplit(os.environ["OPENAI_BASE_URL"]).port

    async def send(requests: Iterator[tuple[int, bytes]]) -> None:
        transport, connection = await loop.create_connection(Connection, "127.0.0.1", port)
        for call, request in requests:
            connection.answered = loop.create_future()
            transport.write(request)
            answers[call] = await connection.answered, connection.pieces[:]
            connection.pieces.clear()
        transport.close()

    waiting = iter([(call, request_of(streams, call)) for call in range(streams.calls)])
    began = time.perf_counter()
    await asyncio.gather(*map(send, [waiting] * (64 if streams.arrival == "64 at once" else 1)))
    seconds = time.perf_counter() - began
    for call, (status, pieces) in answers.items():
        # A refusal or another call's answer is quick, and must never be timed as a success.
        if status != 200 or not streams.is_answer(call, b"".join(pieces)):
            sys.exit(f"Call {call} got status {status} and {b''.join(pieces)[-500:]!r}")
    return seconds / streams.calls


if __name__ == "__main__":
    Streams.run_client(lambda streams: [uvloop.run(time_calls(streams))])
