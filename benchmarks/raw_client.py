"""The thinnest agent: `python -m benchmarks.raw_client WORKLOAD REPORT_FILE PAUSE_SECONDS`.

It times each request on one kept-alive socket, from the first byte sent to the last received.
"""

import json
import os
import socket
import sys
import time
from urllib.parse import urlsplit

import httptools

from benchmarks.workloads import Workload, gist


class Response:
    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.body = b""
        self.complete = False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


def time_requests(workload: Workload, base_url: str) -> list[float]:
    url = urlsplit(base_url)
    head = (
        f"POST {url.path.rstrip('/')}/chat/completions HTTP/1.1\r\n"
        f"host: {url.netloc}\r\n"
        f"authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\n"
        "content-type: application/json\r\n"
    ).encode()
    expected = [gist(workload.reply(call)) for call in range(workload.calls)]
    seconds = []
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for call, body in enumerate(workload.requests()):
            request = b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)
            response = Response()
            began = time.perf_counter()
            connection.sendall(request)
            while not response.complete:
                if not (received := connection.recv(65536)):
                    sys.exit(f"The server hung up on call {call}.")
                response.parser.feed_data(received)
            seconds.append(time.perf_counter() - began)
            # A refusal or a stale answer is quick, and must never be timed as a success.
            if (status := response.parser.get_status_code()) != 200:
                sys.exit(f"Call {call} got status {status}: {response.body[:500]!r}")
            if gist(json.loads(response.body)["choices"][0]["message"]) != expected[call]:
                sys.exit(f"Call {call} got the wrong answer: {response.body[:500]!r}")
    return seconds


if __name__ == "__main__":
    Workload.run_client(lambda workload: time_requests(workload, os.environ["OPENAI_BASE_URL"]))
