"""Hosts that take no connection, and clients that connect in a way of their own."""

import asyncio
import re
import socket
import socketserver
import ssl
import sys
import threading
from urllib.error import URLError

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests
import trustme
import urllib3
import uvloop

import playhead
from tests.support.far_host import outside_address
from tests.support.needs import need
from tests.support.shop import Shop
from tests.support.wire import chat
from tests.world import clients
from tests.world.test_hooks import NODES, output, twice

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("aiohttp", aiohttp.ClientConnectorError),
        ("http_client", ConnectionRefusedError),
        ("httpx", httpx.ConnectError),
        ("httpx2", httpx2.ConnectError),
        ("requests", requests.ConnectionError),
        ("urllib", URLError),
        ("urllib3", urllib3.exceptions.MaxRetryError),
    ],
)
def test_a_refused_connection_is_the_clients_own_error(tmp_path, name, error):
    with Shop(tmp_path) as down:
        pass

    def agent():
        with pytest.raises(error) as raised:
            clients.refund(name, down.url, down.authority)
        return re.sub(r"0x\w+", "", str(raised.value))

    said = twice(agent)
    assert ("Connection refused" in said, "127.0.0.1" in said) == (True, False)


def test_a_model_call_to_a_dead_address(upstream, tmp_path):
    with Shop(tmp_path, tls=False, address="127.0.0.1") as down:
        pass

    def agent():
        with pytest.raises(openai.APIConnectionError):
            openai.OpenAI(base_url=down.url, max_retries=0).chat.completions.create(**chat("a"))

    twice(agent)


@pytest.mark.parametrize("name", ["httpx", "requests", "an older context"])
def test_a_client_with_a_certificate_goes_direct(shop, tmp_path, name):
    authority, own = trustme.CA(), str(tmp_path / "own.pem")
    authority.issue_cert("agent.test").private_key_and_cert_chain_pem.write_to_path(own)
    authority.configure_trust(shop.socket.context)
    shop.socket.context.verify_mode = ssl.CERT_REQUIRED

    def agent():
        if name == "requests":
            return requests.post(shop.url, b"1", cert=own, verify=shop.authority).status_code
        context = ssl.create_default_context(cafile=shop.authority)
        context.load_cert_chain(own)
        if name != "httpx":
            del context.playhead_has_certificate
        return httpx.post(shop.url, content=b"1", verify=context).status_code

    with Shop(tmp_path, tls=False) as other:
        with pytest.warns(UserWarning, match="client certificate"), playhead.record("run"):  # noqa: PT031
            requests.get(other.url)
            assert agent() == 200
        with playhead.replay("run"):
            requests.get(other.url)
            assert agent() == 403
    assert [visit.body for visit in shop.visits] == [b"1"]


def test_a_client_with_a_socks_proxy_goes_direct(shop):
    class Socks(socketserver.StreamRequestHandler):
        """It answers in the host's place."""

        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            asked.append(socket.inet_ntoa(self.rfile.read(10)[4:8]))
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    asked, url = [], f"http://{shop.host}/"
    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as socks:
        threading.Thread(target=socks.handle_request, daemon=True).start()
        proxy = f"socks5://127.0.0.1:{socks.server_address[1]}"

        def agent():
            requests.get(shop.url.replace(shop.host, other.host))
            return httpx.get(url, proxy=proxy).status_code

        with Shop(shop.authority.parent) as other, pytest.MonkeyPatch.context() as patch:
            patch.setenv("SSL_CERT_FILE", str(other.authority))
            with pytest.warns(UserWarning, match="SOCKS"), playhead.record("run"):
                assert agent() == 204
            with playhead.replay("run"):
                assert agent() == 403
    assert (asked, shop.visits) == ([outside_address()], [])


def test_a_process_that_uvloop_starts_is_captured(shop):
    async def start():
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", clients.__file__, shop.url, shop.authority, "urllib", stdout=-1
        )
        return (await process.communicate())[0]

    assert b"number" in twice(lambda: uvloop.run(start()), shop)


def test_a_bundled_undici_is_captured(shop, tmp_path):
    need(NODES, "Node is not installed")
    # Node's own copy is a bundle too.
    code = """
        const source = process.binding("natives")["internal/deps/undici/undici"];
        const copy = { exports: {} };
        const given = (name) => require(name.startsWith("node:") ? name : `node:${name}`);
        new Function("module", "require", source.replaceAll("Agent", "A"))(copy, given);
        copy.exports.fetch(process.argv[1], { method: "POST" })
            .then((response) => response.text()).then(console.log);
    """
    assert "number" in twice(
        lambda: output(NODES[0], "--no-deprecation", "-e", code, shop.url), shop
    )
