"""The stand-in provider's Responses API over a WebSocket. Any other path echoes."""

import json
import logging
import ssl
import threading
from contextlib import suppress

import trustme
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from .exchange import Refusal, Request
from .far_host import listening_socket
from .model import Model
from .openai_responses import Responses

_QUIET = logging.Logger("stand-in", logging.CRITICAL)


class SocketProvider:
    """As with `store=false`, a response is held only by the connection that made it."""

    def __init__(self, folder, address="127.0.0.1", tls=False):
        self.handshakes, self.messages = [], []
        self.status = None
        """If set, the answer to every handshake."""
        self.events_before_cut = None
        self.env, context = {}, None
        if tls:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(address).configure_cert(context)
            # The threads of the synchronous client can hang on a ticket that comes as it writes.
            context.num_tickets = 0
            authority.cert_pem.write_to_path(path := folder / "socket-authority.pem")
            self.env["SSL_CERT_FILE"] = str(path)
        self._server = serve(
            self._talk,
            sock=listening_socket(address),
            ssl=context,
            process_request=self._greet,
            logger=_QUIET,
        )
        self.host = f"{address}:{self._server.socket.getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.host}/v1"
        self.echo_url = f"{'wss' if tls else 'ws'}://{self.host}/echo"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()

    def _greet(self, connection, request):
        self.handshakes.append(request)
        return connection.respond(self.status, "Use HTTP.") if self.status else None

    def _talk(self, connection):
        responses = Responses(Model(sampling=True))
        with suppress(ConnectionClosed):
            for message in connection:
                self.messages.append(message)
                is_responses = connection.request.path.endswith("/responses")
                if not is_responses or json.loads(message)["type"] != "response.create":
                    connection.send(message)
                    continue
                body = json.loads(message)
                lane = {"stream_id": body["stream_id"]} if "stream_id" in body else {}
                for event in _events(responses, body)[: self.events_before_cut]:
                    connection.send(json.dumps(event | lane, indent=1))
                if self.events_before_cut is not None:
                    connection.close(1011)


def _events(responses, body):
    request = Request("POST", "/v1/responses", {}, json.dumps(body | {"stream": True}).encode())
    try:
        return [json.loads(each.partition(b"data:")[2]) for each in responses.create(request).body]
    except Refusal as refusal:
        error = {"type": "invalid_request_error", "message": refusal.message}
        return [{"type": "error", "status": refusal.status, "error": error}]
