"""A user's proxy that speaks TLS, and a temporary folder that takes no file."""

import asyncio
import os
import socketserver
import ssl
import subprocess
import sys
import threading

import pytest
import trustme

from playhead.transport.http_client import HttpClient, Origin


def test_a_tunnel_speaks_tls_to_an_https_proxy(tmp_path):
    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())

    async def talk(port):
        client = HttpClient({"SSL_CERT_FILE": str(tmp_path / "authority.pem")})
        origin = Origin("http", "shop.invalid", 80)
        streams = await client.open_streams(origin, f"https://me:pw@127.0.0.1:{port}")
        streams.write(b"hello\n")
        answer = await streams.reader.read()
        streams.close()
        return answer

    heads, authority, context = [], trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with socketserver.TCPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, True)
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        assert asyncio.run(talk(proxy.server_address[1])) == b"HELLO\n"
    assert b"Basic bWU6cHc=" in heads[0]


@pytest.mark.whole
def test_a_temporary_folder_that_is_full_is_named(tmp_path):
    code = (
        "import playhead, resource, subprocess\n"
        "with playhead.record():\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (64, -1))\n"
        "    subprocess.run(['/bin/true'], env={'SSL_CERT_FILE': 'another.pem'})"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    ran = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert f"Cannot write to the temporary folder {tmp_path}".encode() in ran.stderr
