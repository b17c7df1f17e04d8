"""A stand-in provider: `python -m benchmarks.provider WORKLOAD PORT FIRST_CALL [DELAY_SECONDS]`.

It gives the workload's answers in order and discards request bodies unread, so that it costs
little more than the socket does.
"""

import asyncio
import sys
from collections.abc import Iterator

import httptools
import uvloop

from benchmarks.workloads import Workload

RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
# Shared and reused, since page faults on fresh buffers would outweigh everything else here.
BUFFER = memoryview(bytearray(1 << 20))


class Connection(asyncio.BufferedProtocol):
    def __init__(self, responses: Iterator[bytes], delay: float) -> None:
        self.delay = delay
        self.responses = responses
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self.parser.feed_data(BUFFER[:nbytes])

    def on_message_complete(self) -> None:
        response = next(self.responses)
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.transport.write, response)
        else:
            self.transport.write(response)


async def serve(workload: Workload, port: int, first_call: int, delay: float = 0) -> None:
    answers = map(workload.answer, range(first_call, workload.calls))
    responses = iter([RESPONSE % (len(answer), answer) for answer in answers])
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(responses, delay), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    workload, port, first_call, *delay = sys.argv[1:]
    uvloop.run(
        serve(Workload.from_argument(workload), int(port), int(first_call), *map(float, delay))
    )
