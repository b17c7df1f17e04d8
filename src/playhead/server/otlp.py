"""The routes that exporters call, which answer as the OTLP/HTTP specification says."""

import asyncio
from typing import Literal

from playhead.model.errors import ApiError
from playhead.model.records import Response
from playhead.model.values import JsonObject, encode
from playhead.server.access import basic_password, offered_key, require
from playhead.server.errors import as_api_error, response_for
from playhead.server.host import Host
from playhead.server.posts import read_post
from playhead.store.keys import Key
from playhead.store.listing import recent_traces
from playhead.traces import otlp
from playhead.traces.spans import NO_STEPS
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import send_whole

Signal = Literal["traces", "logs"]

SIGNALS: dict[str, Signal] = {"/v1/traces": "traces", "/v1/logs": "logs"}
# An exporter that is given one endpoint sends its metrics there too.
_METRICS = "/v1/metrics"
_NO_METRICS = "Playhead keeps no metrics. Set OTEL_METRICS_EXPORTER=none, or send them elsewhere."
# The Langfuse SDK exports below the first, and its `auth_check()` asks the second.
_LANGFUSE, _PROJECTS = "/api/public/otel", "/api/public/projects"
PATHS = frozenset({*SIGNALS, _METRICS, f"{_LANGFUSE}/v1/traces", _PROJECTS})
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"


async def handle(host: Host, scope: Scope, receive: Receive, send: Send) -> None:
    path, as_json = scope["path"].removeprefix(_LANGFUSE), _speaks_json(scope)
    secret = offered_key(scope["headers"], from_sdk=False) or basic_password(scope["headers"])
    if path == _PROJECTS and scope["method"] == "GET":
        key = scope["state"]["key"] = await asyncio.to_thread(host.access.check, secret, True)
        require(key, "ingest")
        named = {"id": key.project, "name": key.project}
        body = encode({"data": [{**named, "organization": named, "metadata": {}}]})
    elif (post := await read_post(host, scope, receive, "ingest", secret)) is None:
        return
    elif path in SIGNALS:
        body = await asyncio.to_thread(_ingest, host, *post, SIGNALS[path], as_json)
    elif path == _METRICS:
        body = otlp.warning(_NO_METRICS, as_json)
    else:
        raise ApiError(404, "not_found", "There is no such route. GET /openapi.json lists them.")
    await send_whole(Response(200, _content_type(as_json), body), send)


def _ingest(host: Host, key: Key, secret: str, body: bytes, signal: Signal, as_json: bool) -> bytes:
    batch = otlp.read_batch(body, signal, as_json, host.settings.limits)
    added = host.spans.add(key.project, batch.spans, host.masker(key, secret), key)
    why = " ".join(filter(None, (batch.why, added.why)))
    if not why and batch.has_no_step and not _has_steps(host, key.project):
        return otlp.warning(NO_STEPS, as_json)
    return otlp.reply(signal, batch.rejected + added.rejected.total(), why, as_json)


def _has_steps(host: Host, project: str) -> bool:
    """Beside an agent's traces, those of the rest of an application need no warning."""
    with host.database.begin() as connection:
        return recent_traces(connection, project)[1] > 0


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
