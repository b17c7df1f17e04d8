"""The HTTP server and client themselves, on real sockets."""

import asyncio
import gzip
import re
import ssl
import zlib
from contextlib import asynccontextmanager

import brotli
import pytest
import trustme
import uvloop
import zstandard

from playhead.transport.asgi import chunk, read_request, start
from playhead.transport.http_client import HttpClient
from playhead.transport.protocol import TAKE_OVER, Service
from tests.support.provider import Reply
from tests.support.wire import DONE, chat, delta, record

POST = b"POST /a HTTP/1.1\r\n"
LAST = b"GET /last HTTP/1.1\r\nconnection: close\r\n\r\n"


async def echo(scope, receive, send):
    if request := await read_request(scope, receive, 2**24):
        if scope["path"] == "/slow":
            await asyncio.sleep(0.02)
        body = b"<%b %b>" % (scope["raw_path"], request.body)
        await send(start(200, [(b"content-length", b"%d" % len(body))]))
        await send(chunk(body))


@asynccontextmanager
async def serving(service, tls=None):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(service.protocol, "127.0.0.1", 0, ssl=tls)
    try:
        async with asyncio.timeout(20):
            yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        await service.stop(0)


async def body_of(answer):
    with answer:
        body = b""
        while piece := await answer.read():
            body += piece
        return body


@pytest.mark.parametrize("step", [7, 2**20], ids=["in-pieces", "at-once"])
@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (b"GET /slow HTTP/1.1\r\n\r\n" + LAST, "200 </slow > 200 </last >"),
        (b"HEAD /a HTTP/1.1\r\n\r\n" + LAST, "200 200 </last >"),
        (b"GET http://host/a?b HTTP/1.0\r\n\r\n", "200 </a >"),
        (
            POST
            + b"transfer-encoding: chunked\r\n\r\n1\r\nx\r\n0\r\ncontent-encoding: br\r\n\r\n"
            + LAST,
            "200 </a x> 200 </last >",
        ),
        (
            POST + b"connection: upgrade\r\nupgrade: h2c\r\ncontent-length: 1\r\n\r\nx" + LAST,
            "200 </a x> 200 </last >",
        ),
        (b"GET /slow HTTP/1.1\r\n\r\n\x00", "200 </slow > 400"),
        (POST + b"transfer-encoding: chunked\r\n\r\nz", "400"),
    ],
    ids=["pipelined", "head", "absolute", "trailer", "h2c", "garbage", "bad-chunk"],
)
def test_requests_are_answered_in_order(sent, expected, step):
    async def talk():
        async with serving(Service(echo)) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            for at in range(0, len(sent), step):
                writer.write(sent[at : at + step])
                await asyncio.sleep(0.001)
            got = await reader.read()
            writer.close()
            return got.decode()

    assert " ".join(re.findall(r"(?<=HTTP/1.1 )\d+|<.*?>", uvloop.run(talk()))) == expected


def test_a_client_that_asks_first_is_told_to_continue():
    async def talk():
        async with serving(Service(echo)) as port:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(POST + b"expect: 100-continue\r\ncontent-length: 1\r\n\r\n")
            assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
            writer.write(b"x")
            assert (await reader.readuntil(b">")).endswith(b"</a x>")
            writer.close()

    uvloop.run(talk())


@pytest.mark.parametrize("length", [None, 3_000_000])
def test_a_streamed_body_arrives_whole_and_the_connection_is_used_again(length):
    async def pieces():
        for _ in range(30):
            yield b"x" * 100_000

    async def talk():
        client, service = HttpClient(), Service(echo)
        async with serving(service) as port:
            for _ in range(2):
                url = f"http://127.0.0.1:{port}/a"
                answer = await client.send("POST", url, [], pieces(), length=length)
                assert await body_of(answer) == b"</a %b>" % (b"x" * 3_000_000)
            assert len(service.connections) == 1
            await client.close()

    uvloop.run(talk())


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize("name", ["localhost", "another.test"])
def test_a_tunnel_is_taken_over_and_its_certificate_checked(
    name, proxy_scheme, tmp_path, monkeypatch
):
    authority, seen = trustme.CA(), []
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def tls_for(host):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(context)
        return context

    class Early(asyncio.Protocol):
        received = b""

        def data_received(self, data):
            self.received += data

    async def proxy(scope, receive, send):
        seen.append(
            (scope["target"], scope["scheme"], dict(scope["headers"]).get(b"proxy-authorization"))
        )
        if scope["method"] != "CONNECT":
            return await echo(scope, receive, send)
        transport, _ = scope["extensions"][TAKE_OVER]["take"]()
        transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
        loop, early = asyncio.get_running_loop(), Early()
        secure = await loop.start_tls(transport, early, tls_for(name), server_side=True)
        return service.adopt(secure, early.received, {"scheme": "https"})

    async def talk():
        client = HttpClient()
        async with serving(
            service, tls_for("127.0.0.1") if proxy_scheme == "https" else None
        ) as port:
            via = f"{proxy_scheme}://me:p%40ss@127.0.0.1:{port}"
            body = await body_of(await client.send("POST", "https://localhost/a", [], b"x", via))
            await client.close()
            return body

    service = Service(proxy)
    if name != "localhost":
        with pytest.raises(ssl.SSLCertVerificationError):
            uvloop.run(talk())
        return
    assert uvloop.run(talk()) == b"</a x>"
    assert seen == [(b"localhost:443", "http", b"Basic bWU6cEBzcw=="), (b"/a", "https", None)]


def test_a_raw_answer_is_neither_followed_nor_decompressed(upstream):
    packed = gzip.compress(b"moved")
    upstream.script(Reply(packed, 307, headers={"Location": "/b", "Content-Encoding": "gzip"}))

    async def talk():
        client = HttpClient()
        answer = await client.send(
            "POST", upstream.env["OPENAI_BASE_URL"] + "/chat/completions", [], b"{}"
        )
        body = await body_of(answer)
        await client.close()
        return answer.status, (b"Location", b"/b") in answer.headers, body

    assert uvloop.run(talk()) == (307, True, packed)


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "short"])
@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
    ],
)
def test_a_compressed_answer_is_unpacked_and_a_short_one_is_cut(upstream, encoding, pack, whole):
    plain = delta("a" * 300_000) + DONE + b": the end\n\n"
    packed = pack(plain)[: None if whole else -5]
    upstream.script(
        Reply([packed[:11], 0.005, packed[11:]], headers={"content-encoding": encoding})
    )
    (got,) = record(chat("q"))
    assert (got.whole, plain.startswith(got.body)) == (whole, True)
    assert got.body == plain or not whole
