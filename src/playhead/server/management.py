"""The management API as one Litestar application, and its OpenAPI document."""

from importlib.metadata import version
from typing import Any

import litestar
from litestar import Litestar, get
from litestar.datastructures import State
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from msgspec import Struct

from playhead.model.errors import ApiError
from playhead.model.values import JsonObject, encode
from playhead.server import observing, otlp, playground, replay_routes, retention_routes, run_routes
from playhead.server.errors import as_api_error, response_for
from playhead.server.host import Host
from playhead.server.routing import Request, host_of, key_of, needs, passed_on
from playhead.store.keys import Key

_ERROR_SCHEMA = {
    "type": "object",
    "required": ["type", "error"],
    "properties": {
        "type": {"const": "error"},
        "error": {
            "type": "object",
            "required": ["type", "message"],
            "properties": {"type": {"type": "string"}, "message": {"type": "string"}},
        },
    },
}
_ERRORS = {
    400: "The request is wrong, and the message says how.",
    401: "No key, or an unknown or revoked one.",
    403: "The key's scope does not allow this, or another key began the run or replay.",
    404: "No such run or replay in the key's project.",
    408: "A large body stalled.",
    409: "A divergence, a call past the live point, a taken name or step, or an ended run.",
    410: "Nothing is left to serve, or it was erased.",
    413: "Past a stated limit.",
    429: "A rate limit, or no room for a replay or in memory. See Retry-After.",
    503: "The store is not available.",
}
_TAKE_TAPES = {"/v1/runs": "post", "/v1/runs/{run}": "put", "/v1/runs/{run}/steps": "post"}
_DESCRIPTION = (
    "Model calls go to a replay's `base_urls`, in each provider's own format, and are not "
    "described here."
)


@get("/metrics", guards=needs("read"), media_type="text/plain; version=0.0.4", sync_to_thread=True)
def get_metrics() -> str:
    """Prometheus metrics of the whole server."""
    return observing.metrics().decode()


class KeyList(Struct, frozen=True):
    keys: list[Key]


@get("/v1/keys", guards=needs("full"), sync_to_thread=True)
def list_keys(request: Request) -> KeyList:
    """The project's keys, oldest first, without their secrets."""
    return KeyList(host_of(request).access.keys_of(key_of(request).project))


def management_app(host: Host) -> Litestar:
    return Litestar(
        [
            *replay_routes.ROUTES,
            *run_routes.ROUTES,
            *retention_routes.ROUTES,
            list_keys,
            get_metrics,
        ],
        state=State({"host": host}),
        exception_handlers={Exception: _on_error},
        logging_config=None,
        request_max_body_size=None,
        openapi_config=OpenAPIConfig(
            "Playhead",
            version("playhead"),
            description=_DESCRIPTION,
            use_handler_docstrings=True,
        ),
    )


def openapi_document(app: Litestar) -> bytes:
    document: JsonObject = app.openapi_schema.to_schema()
    components = document["components"]
    components["schemas"]["Error"] = _ERROR_SCHEMA
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}]
    error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    errors = {
        str(status): {"description": text, "content": error} for status, text in _ERRORS.items()
    }
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"] |= errors
    for path, method in _TAKE_TAPES.items():
        # Any type is taken, and tools that do not know the first can send the second.
        tape = {
            kind: {"schema": {"type": "string"}} for kind in (run_routes.TAPE_TYPE, "text/plain")
        }
        document["paths"][path][method]["requestBody"] = {"required": True, "content": tape}
    health = {"200": {"description": "The server can use its store."}, "503": errors["503"]}
    document["paths"]["/healthz"] = {
        "get": {"operationId": "health", "security": [], "responses": health}
    }
    playground.describe(document)
    otlp.describe(document)
    return encode(document)


def _on_error(request: Request, error: Exception) -> litestar.Response[Any]:
    if not isinstance(error, HTTPException) or error.status_code >= 500:
        request.state.failure = error
        return passed_on(response_for(as_api_error(error)))
    if error.status_code == 400:
        message = f"{_causes(error)} GET /openapi.json describes each route."
        return passed_on(response_for(ApiError(400, "invalid_request", message)))
    kind = "not_found" if error.status_code == 404 else "method_not_allowed"
    message = f"There is no route for {request.method} here. GET /openapi.json lists the routes."
    response = response_for(ApiError(error.status_code, kind, message))
    response.headers.update({name.lower(): value for name, value in (error.headers or {}).items()})
    return passed_on(response)


def _causes(error: HTTPException) -> str:
    if not isinstance(error.extra, list):
        return f"{error.detail.partition(' for path')[0].rstrip('.')}."
    named = [
        (f"`{each['key']}`: " if each.get("key") not in (None, "data") else "") + each["message"]
        for each in error.extra
    ]
    return "; ".join(named)[:500] + "."
