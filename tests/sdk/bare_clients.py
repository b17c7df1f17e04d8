"""Clients that speak HTTP on bare sockets, and the shape that lm15 gives to one."""

import asyncio
import json
import socket
from types import ModuleType, SimpleNamespace
from urllib.parse import urlsplit

import uvloop

from tests.support.wire import chat


def request(url, headers=()):
    body = json.dumps(chat("bare"))
    lines = [f"POST {url} HTTP/1.0", f"content-length: {len(body)}", *map(": ".join, headers)]
    return "\r\n".join([*lines, "", body]).encode()


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


def exchange(link, data):
    with link:
        link.sendall(data)
        return b"".join(iter(lambda: link.recv(9999), b""))


def by_socket(at, data):
    with socket.socket() as link:
        link.connect(at)
        return exchange(link, data)


def by_name(at, data):
    return exchange(socket.create_connection(("localhost", at[1])), data)


async def streams(at, data):
    reader, writer = await asyncio.open_connection(*at)
    writer.write(data)
    try:
        return await reader.read()
    finally:
        writer.close()


def by_asyncio(at, data):
    return asyncio.run(streams(at, data))


def by_uvloop(at, data):
    return uvloop.run(streams(at, data))


def lm15(name):
    """What the hook uses of the transports in DSPy 3.5.1."""

    def proxy_route_for(parsed, *, proxy, trust_env):
        return proxy and SimpleNamespace(host=proxy[0], port=proxy[1], basic_auth=None)

    def answer(data):
        return SimpleNamespace(status=int(data[9:12]), headers=[], body=data.split(b"\r\n\r\n")[1])

    class Transport:
        def __init__(self, proxy=None):
            self._proxy, self._trust_env = proxy, True

        def _way(self, asked):
            target = asked.url if self._proxy else urlsplit(asked.url).path
            return self._proxy or address(asked.url), request(target, asked.headers)

        def stream(self, asked):
            return answer(by_socket(*self._way(asked)))

        async def _do_stream(self, asked):
            return answer(await asyncio.create_task(streams(*self._way(asked))))

    module = ModuleType(name)
    module.StdlibTransport = module.StdlibAsyncTransport = Transport
    module._url = SimpleNamespace(parse_url=urlsplit)
    module._proxy = SimpleNamespace(proxy_route_for=proxy_route_for)
    return module
