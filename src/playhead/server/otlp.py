"""POST /v1/traces and /v1/logs, which answer as the OTLP/HTTP specification says."""

import asyncio
from typing import Literal

from playhead.model.records import Response
from playhead.model.values import JsonObject
from playhead.server.errors import as_api_error, response_for
from playhead.server.host import Host
from playhead.server.posts import read_post
from playhead.store.keys import Key
from playhead.traces import otlp
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import send_whole

Signal = Literal["traces", "logs"]

SIGNALS: dict[str, Signal] = {"/v1/traces": "traces", "/v1/logs": "logs"}
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"


async def handle(host: Host, scope: Scope, receive: Receive, send: Send) -> None:
    post = await read_post(host, scope, receive, "ingest")
    if post is not None:
        as_json = _speaks_json(scope)
        body = await asyncio.to_thread(_ingest, host, *post, SIGNALS[scope["path"]], as_json)
        await send_whole(Response(200, _content_type(as_json), body), send)


def _ingest(host: Host, key: Key, secret: str, body: bytes, signal: Signal, as_json: bool) -> bytes:
    batch = otlp.read_batch(body, signal, as_json, host.settings.limits)
    added = host.spans.add(key.project, batch.spans, host.masker(key, secret), key)
    why = " ".join(filter(None, (batch.why, added.why)))
    return otlp.reply(signal, batch.rejected + added.rejected.total(), why, as_json)


def failure_response(error: Exception, scope: Scope) -> Response:
    """A google.rpc.Status. Exporters send a batch again after 429 and 503, and after no other."""
    known, as_json = as_api_error(error), _speaks_json(scope)
    headers = response_for(known).headers | _content_type(as_json)
    headers |= {"allow": "POST"} if known.status == 405 else {}
    return Response(known.status, headers, otlp.failure(str(known), as_json))


def _speaks_json(scope: Scope) -> bool:
    """As on every route, a body is JSON unless it says otherwise: `curl -d` sends a form type."""
    return b"protobuf" not in dict(scope["headers"]).get(b"content-type", b"").lower()


def _content_type(as_json: bool) -> dict[str, str]:
    return {"content-type": _JSON if as_json else _PROTOBUF}


def describe(document: JsonObject) -> None:
    """Add the routes to an OpenAPI document."""
    content = {
        _JSON: {"schema": {"type": "object"}},
        _PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
    }
    for path, signal in SIGNALS.items():
        document["paths"][path] = {
            "post": {
                "operationId": f"export{signal.title()}",
                "description": f"OTLP/HTTP: add {signal} to the project's runs.",
                "requestBody": {"required": True, "content": content},
                "responses": {
                    "200": {"description": "Stored, but for `partialSuccess`.", "content": content},
                    "default": {"description": "A google.rpc.Status.", "content": content},
                },
            }
        }
