"""POST /api/v1/playground/replay, which has an envelope and error codes of its own."""

import asyncio
from typing import Literal

import msgspec
from msgspec import Struct, structs

from playhead.model.errors import ApiError, RunNotFound
from playhead.model.records import JSON_HEADERS, Response
from playhead.model.tape import Tape
from playhead.model.values import JsonObject, encode, parse
from playhead.playground.overrides import TryOverrides, TryRequest, is_rfc_uuid
from playhead.playground.overrides import read_request as read_try
from playhead.playground.trying import Means, Try
from playhead.server.bodies import check_body
from playhead.server.errors import as_api_error, response_for
from playhead.server.host import Host
from playhead.server.posts import Post, read_post
from playhead.store.keys import Key
from playhead.store.removal import trace_key
from playhead.transport.asgi import Receive, Scope, Send
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import ProviderClient
from playhead.views.tries import TryResult

PATH = "/api/v1/playground/replay"

_CODES = {
    400: "VALIDATION_ERROR",
    401: "AUTH_REQUIRED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    405: "METHOD_NOT_ALLOWED",
    429: "RATE_LIMITED",
    500: "INTERNAL_ERROR",
    502: "REPLAY_GATEWAY_FAILED",
}
_SAME_AS = {408: 400, 409: 400, 410: 404, 413: 400, 503: 500}


class TrySuccess(Struct):
    success: Literal[True]
    data: TryResult


class TryError(Struct, rename="camel"):
    code: str
    message: str
    request_id: str


class TryFailure(Struct):
    success: Literal[False]
    error: TryError


async def handle(
    host: Host, client: ProviderClient, scope: Scope, receive: Receive, send: Send
) -> None:
    post = await read_post(host, scope, receive, "full")
    if post is None:
        return
    name, trace_id, overrides = await asyncio.to_thread(_asked, host, post)
    await host.make_room(scope, post.key, [name], keep=True)
    job = await asyncio.to_thread(_prepare, host, post, name, trace_id, overrides)
    host.memory.end_work(scope)
    if result := await run_while_awaited(job, client, receive):
        body = encode(TrySuccess(True, result))
        await send_whole(Response(200, JSON_HEADERS, body), send)


async def run_while_awaited(
    job: Try, client: ProviderClient, receive: Receive, name: str | None = None
) -> TryResult | None:
    """None if the caller hung up first."""
    work = asyncio.ensure_future(job.run(client, name=name))
    hang_up = asyncio.ensure_future(receive())
    try:
        await asyncio.wait((work, hang_up), return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        # Nobody is waiting for the rest, so it is not paid for.
        work.cancel()
        await asyncio.wait([work])
    return None if work.cancelled() else work.result()


def _asked(host: Host, post: Post) -> tuple[str, str, TryOverrides]:
    """The run's name, the trace id that it was found by, and the overrides."""
    check_body(post.body, host.settings.limits)
    try:
        trace_id, overrides = read_try(parse(post.body))
    except ValueError as error:
        raise ApiError(400, "invalid_request", f"The body is not JSON: {error}.") from error
    name = host.runs(post.key).name_of(trace_id)
    if name is None and not is_rfc_uuid(trace_id):
        message = "traceId: expected a UUID of version 1 to 8, such as the `trace_id` of a run."
        raise ApiError(400, "invalid_request", message)
    if name is None:
        raise RunNotFound("No run of this project has that traceId. GET /v1/runs lists them.")
    return name, trace_id, overrides


def _prepare(host: Host, post: Post, name: str, trace_id: str, overrides: TryOverrides) -> Try:
    tape = host.tapes.named(host.runs(post.key), name)
    if trace_id != trace_key(tape.info.trace_id):
        overrides = structs.replace(overrides, otel_trace_id=trace_id.replace("-", ""))
    return new_try(host, post.key, post.secret, tape, overrides)


def new_try(host: Host, key: Key, secret: str, tape: Tape, overrides: TryOverrides) -> Try:
    settings = host.settings
    means = Means(
        store=host.runs(key),
        accounts=settings.accounts.get(key.project, {}),
        secrets=settings.provider_keys(key.project) | {"PLAYHEAD_API_KEY": secret},
        max_usd=settings.caps_usd.get(key.project, settings.default_cap_usd),
        seconds=settings.limits.playground_seconds,
        raise_cap="ask the server's operator to raise PLAYHEAD_PLAYGROUND_MAX_USD",
        add_provider="The server's operator can add it.",
    )
    return Try(tape, overrides, means)


def failure_response(error: Exception, request_id: str) -> Response:
    known = as_api_error(error)
    status = _SAME_AS.get(known.status, known.status)
    headers = response_for(known).headers | ({"allow": "POST"} if status == 405 else {})
    return Response(
        status, headers, encode(TryFailure(False, TryError(_CODES[status], str(known), request_id)))
    )


def describe(document: JsonObject) -> None:
    """Add the route to an OpenAPI document."""
    template = "#/components/schemas/Playground{name}"
    shapes, components = msgspec.json.schema_components(
        (TryRequest, TrySuccess, TryFailure), ref_template=template
    )
    request, success, failure = ({"application/json": {"schema": shape}} for shape in shapes)
    document["components"]["schemas"] |= {
        f"Playground{name}": each for name, each in components.items()
    }
    responses = {
        str(status): {"description": code, "content": failure} for status, code in _CODES.items()
    }
    document["paths"][PATH] = {
        "post": {
            "operationId": "playgroundReplay",
            "description": "Send a trace's model steps again with overrides, and compare.",
            "requestBody": {"required": True, "content": request},
            "responses": {
                "200": {"description": "Both runs and their diff.", "content": success},
                **responses,
            },
        }
    }
