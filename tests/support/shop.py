"""A web service for an agent's tools, with real TLS, on a test host that is not loopback."""

import gzip
import json
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import trustme

from .far_host import listening_socket, outside_address
from .server import start_serving, stop_serving

TOKEN = "made-up-access-token-7Hq2LmX9"
COOKIE = "made-up-cookie-4Zr8TkW1"
SIGNATURE = "9f86d081884c7d659a2feaa0c55ad015"


class Visit(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Shop(ThreadingHTTPServer):
    """Every answer has a new number, so a replay that reached it could not match."""

    daemon_threads = True

    def __init__(self, folder, tls=True, address=None):
        address = address or outside_address()
        super().__init__((address, 0), _Handler)
        self.visits = []
        self.numbers = count(1)
        self.routes = {}
        """By path: a function of the handler, which sends its own answer."""
        self.host = f"{address}:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.env = {"SHOP_URL": self.url}
        self.authority = folder / f"authority-{self.server_address[1]}.pem"
        if tls:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(address).configure_cert(context)
            authority.cert_pem.write_to_path(self.authority)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
            self.env["SSL_CERT_FILE"] = str(self.authority)

    def __enter__(self):
        start_serving(self)
        return self

    def __exit__(self, *exception):
        stop_serving(self)

    def server_bind(self):
        self.socket.close()
        self.socket = listening_socket(self.server_address[0])
        self.server_address = self.socket.getsockname()

    def handle_error(self, request, client_address):
        """Clients that reject the certificate are part of the tests."""

    @property
    def writes(self):
        return [visit for visit in self.visits if visit.method not in ("GET", "HEAD")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        shop, url = self.server, urlsplit(self.path)
        shop.visits.append(Visit(self.command, self.path, dict(self.headers), body))
        number, query = next(shop.numbers), dict(parse_qsl(url.query))
        if url.path in shop.routes:
            shop.routes[url.path](self)
        elif url.path == "/login":
            link = f"{shop.url}/file?X-Amz-Signature={SIGNATURE}&X-Amz-Date={number}"
            cookies = [("set-cookie", f"session={COOKIE}; Path=/"), ("set-cookie", "theme=dark")]
            self.reply({"access_token": TOKEN, "link": link}, headers=cookies)
        elif url.path == "/download":
            self.reply(b"\xff" * int(query["size"]))
        else:
            self.reply({"path": url.path, "number": number})

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def reply(self, content, status=200, headers=()):
        headers = list(headers)
        if not isinstance(content, bytes):
            content = json.dumps(content).encode()
            headers.append(("content-type", "application/json"))
            if "gzip" in self.headers.get("accept-encoding", ""):
                content = gzip.compress(content)
                headers.append(("content-encoding", "gzip"))
        self.send_response(status)
        for name, value in [*headers, ("content-length", len(content))]:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
