"""Clients that no hook covers. Each posts a refund to the URL that it is given."""

import asyncio
import socket
import ssl
import sys
from contextlib import suppress
from urllib.parse import urlsplit

REFUND = b"POST /refund HTTP/1.1\r\nhost: localhost\r\n\r\n"


def connect(url):
    parts = urlsplit(url)
    link = socket.create_connection((parts.hostname, parts.port))
    if parts.scheme == "http":
        return link
    return ssl.create_default_context().wrap_socket(link, server_hostname=parts.hostname)


def ask(link, request=REFUND):
    link.sendall(request)
    answer = b""
    while (more := link.recv(999)) and not (answer := answer + more).endswith(b"}"):
        pass
    return more


def by_socket(url, request=REFUND):
    with connect(url) as link, suppress(ConnectionError):
        ask(link, request)


def by_httpcore(url):
    import httpcore

    with (
        httpcore.ConnectionPool(ssl.create_default_context()) as pool,
        suppress(httpcore.RemoteProtocolError, httpcore.NetworkError),
    ):
        pool.request("POST", f"{url}/refund")


async def by_protocol(url):
    class Client(asyncio.Protocol):
        def connection_made(self, transport):
            transport.writelines([REFUND[:2], REFUND[2:]])

        def data_received(self, data):
            done.set()

        connection_lost = data_received

    parts, done = urlsplit(url), asyncio.Event()
    tls = ssl.create_default_context() if parts.scheme == "https" else None
    with suppress(ConnectionError):
        opening = asyncio.get_running_loop().create_connection
        transport, _ = await opening(Client, parts.hostname, parts.port, ssl=tls)
        await done.wait()
        transport.abort()


def by_asyncio(url):
    asyncio.run(by_protocol(url))


def by_uvloop(url):
    import uvloop

    uvloop.run(by_protocol(url))


if __name__ == "__main__":
    by_socket(sys.argv[1])
