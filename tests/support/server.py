"""An HTTP/1.1 server on loopback that sends each `Reply` exactly as it is described."""

import socket
import socketserver
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .exchange import Request

POLL_SECONDS = 0.01


def start_serving(server):
    # Each poll takes a turn from the test's own thread.
    pause = 1 if sys.platform == "linux" else POLL_SECONDS
    threading.Thread(target=server.serve_forever, args=(pause,), daemon=True).start()


def stop_serving(server):
    # On Linux this wakes the server, which would otherwise sleep until it next polls.
    with suppress(OSError):
        server.socket.shutdown(socket.SHUT_RDWR)
    server.shutdown()
    server.server_close()


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.stopped = threading.Event()
        self._connections = set()
        start_serving(self)

    def stop(self):
        self.stopped.set()
        stop_serving(self)
        # A kept-alive connection would go on answering after the listener has closed.
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def server_bind(self):
        # HTTPServer's own looks up the host's name, which can stall without a network.
        socketserver.TCPServer.server_bind(self)

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._exchange
        raise AttributeError(name)

    def log_message(self, format, *args):
        pass

    def _exchange(self):
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        if headers.get("transfer-encoding") == "chunked":
            body = b"".join(self._read_chunks())
        else:
            body = self.rfile.read(int(headers.get("content-length", 0)))
        self._send(self.server.answer(Request(self.command, self.path, headers, body)))

    def _read_chunks(self):
        while size := int(self.rfile.readline().partition(b";")[0].strip() or b"0", 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _send(self, reply):
        if reply.drop:
            self.close_connection = True
            if not reply.body:
                return
        if self.command == "HEAD" or reply.status in (204, 304):
            self._send_head(reply, {})
        elif isinstance(reply.body, bytes) and not reply.drop:
            self._send_head(reply, {"content-length": len(reply.body)})
            self.wfile.write(reply.body)
        else:
            self._send_head(reply, {"transfer-encoding": "chunked"})
            for item in [reply.body] if isinstance(reply.body, bytes) else reply.body:
                self._play(item)
            if not reply.drop:
                self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, reply, framing):
        self.send_response_only(reply.status)
        if reply.content_type:
            self.send_header("content-type", reply.content_type)
        for name, value in {**framing, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _play(self, item):
        stopped = self.server.stopped
        if isinstance(item, threading.Event):
            while not item.wait(POLL_SECONDS) and not stopped.is_set():
                pass
        elif not isinstance(item, bytes):
            stopped.wait(item)
        elif item:  # An empty chunk would end the body.
            self.wfile.write(b"%x\r\n%b\r\n" % (len(item), item))
        if stopped.is_set():
            raise ConnectionAbortedError
