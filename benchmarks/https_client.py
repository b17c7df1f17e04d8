"""Sends requests over one HTTPS connection, and prints the mean seconds that one took."""

import os
import sys
import time
from base64 import b64encode
from http.client import HTTPSConnection
from urllib.parse import urlsplit


def main(host: str, calls: str, pause_seconds: str = "1") -> None:
    # So that no server's start-up is timed as a request.
    time.sleep(float(pause_seconds))
    proxy = urlsplit(os.environ.get("HTTPS_PROXY", f"//{host}"))
    connection = HTTPSConnection(proxy.hostname or "", proxy.port)
    if proxy.scheme:
        login = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        connection.set_tunnel(host, headers={"proxy-authorization": f"Basic {login}"})
    began = time.perf_counter()
    for number in range(int(calls)):
        connection.request("GET", f"/order?id={number}")
        answer = connection.getresponse()
        if not answer.read() or answer.status != 200:
            sys.exit(f"Request {number} got {answer.status}.")
    print((time.perf_counter() - began) / int(calls))


if __name__ == "__main__":
    main(*sys.argv[1:])
