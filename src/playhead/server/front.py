"""What every request passes first: its id, its key, the limits, and at the end the log."""

import asyncio
import gc
import logging
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, cast

from playhead.model.errors import ApiError
from playhead.model.records import JSON_HEADERS, Response
from playhead.providers.pricing import warm_up
from playhead.providers.registry import PROVIDERS
from playhead.server import observing, otlp, playground
from playhead.server.access import offered_key
from playhead.server.bodies import check_body
from playhead.server.calls import Calls
from playhead.server.errors import as_api_error, response_for
from playhead.server.host import Host
from playhead.server.management import management_app, openapi_document
from playhead.server.memory import PATIENCE_S
from playhead.server.settings import ServerSettings
from playhead.server.upkeep import Upkeep
from playhead.transport.asgi import App, Receive, Scope, Send
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import ProviderClient
from playhead.transport.tuning import keep_large_buffers

_PROVIDER_NAMES = "|".join(re.escape(provider.name) for provider in PROVIDERS).encode()
_MODEL_CALL = re.compile(rb"/v1/replays/([\w-]+)(/(?:%b)(?:/.*)?)" % _PROVIDER_NAMES)
# What lies below a replay is called while an agent runs, and no rate limit may slow it down.
_REPLAY_PATH = re.compile(r"/v1/replays/([^/]+)(/.+)?")
_CONSOLE_PATH = re.compile(r"/|/dashboard(/.*)?", re.DOTALL)
_TAKES_TAPE = re.compile(r"/v1/runs(/[^/]+(/steps)?)?/?")
_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")
# An agent waits for this upload, and its recorder gives up on a reply after five seconds.
_STEPS_PATIENCE_S = 2
_THREADS = 16
_INLINE_BYTES = 64 * 1024

_log = logging.getLogger("playhead.server")


class Front:
    def __init__(self, console: Callable[[Host, ProviderClient], App] | None = None) -> None:
        self._new_console = console

    def _start(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        self._host = Host(ServerSettings.read(os.environ))
        self._limits = self._host.settings.limits
        self._management = management_app(self._host)
        self._calls = Calls(self._host)
        self._console = self._new_console and self._new_console(self._host, self._calls.client)
        warm_up()
        keep_large_buffers()
        gc.freeze()

    @cached_property
    def _openapi(self) -> Response:
        """Only on request, since it would take most of the time that a server needs to start."""
        return Response(200, JSON_HEADERS, openapi_document(self._management))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        began, status, state = time.perf_counter(), 0, scope["state"]
        request_id = _request_id(scope)

        async def reply(message: dict[str, Any]) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                self._host.memory.end_work(scope)
                # The provider's own id, which SDKs show in their errors, comes first.
                named = any(name == b"x-request-id" for name, _ in message["headers"])
                ours = b"x-playhead-request-id" if named else b"x-request-id"
                message["headers"] = [*message["headers"], (ours, request_id.encode())]
            await send(message)

        try:
            await self._route(scope, receive, reply)
            failure = state.get("failure")
        except Exception as error:
            failure = error
            if not status:
                await send_whole(_failure_response(error, scope, request_id), reply)
        finally:
            self._host.memory.end_request(scope)
        if failure and as_api_error(failure).status in (500, 503):
            _log.error({"event": "failure", "request_id": request_id}, exc_info=failure)
        template = scope.get("path_template")
        route = state.get("route") or (f"{scope['method']} {template}" if template else "other")
        observing.note_request(
            request_id, route, status or 499, time.perf_counter() - began, state.get("key")
        )
        # Both are in cycles that hold the body, and bodies are too few to start the collector.
        _let_go(failure)
        state.clear()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, state = scope["path"], scope["state"]
        if call := _MODEL_CALL.fullmatch(scope["raw_path"]):
            state["route"] = "model call"
            secret = offered_key(scope["headers"], from_sdk=True)
            await self._calls.handle(
                secret, call[1].decode(), call[2].decode("latin-1"), scope, receive, send
            )
        elif path == playground.PATH:
            state["route"] = f"POST {path}"
            await playground.handle(self._host, self._calls.client, scope, receive, send)
        elif path in otlp.PATHS:
            state["route"] = f"POST {path}"
            await otlp.handle(self._host, scope, receive, send)
        elif path in ("/healthz", "/openapi.json") and scope["method"] in ("GET", "HEAD"):
            state["route"] = f"GET {path}"
            await send_whole(
                await asyncio.to_thread(self._health) if path == "/healthz" else self._openapi, send
            )
        elif self._console and _CONSOLE_PATH.fullmatch(path):
            await self._console(scope, receive, send)
        else:
            await self._manage(scope, receive, send)

    async def _manage(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, limits = scope["path"], self._limits
        secret = offered_key(scope["headers"], from_sdk=path.startswith("/v1/replays/"))
        replay = _REPLAY_PATH.fullmatch(path)
        replay_id, below = replay.groups() if replay else ("", None)
        scope["state"]["secret"] = secret
        scope["state"]["key"] = await asyncio.to_thread(
            self._host.access.check, secret, not below, replay_id
        )
        # The router would take an escaped slash for a real one, and so name another run.
        escapes_slash = b"%2f" in scope["raw_path"].lower()
        if escapes_slash or not (path.startswith("/v1/") or path == "/metrics"):
            raise ApiError(
                404, "not_found", "There is no such route. GET /openapi.json lists them."
            )
        patience_s = _STEPS_PATIENCE_S if path.endswith("/steps") else PATIENCE_S
        received = await self._host.memory.read(scope, receive, patience_s)
        if received is None:
            return
        # A line of a tape file wraps a body, and its reader has the limit for that.
        body = received.body
        if body and not _TAKES_TAPE.fullmatch(path):
            if len(body) < _INLINE_BYTES:
                body = check_body(body, limits)
            else:
                body = await asyncio.to_thread(check_body, body, limits)
        # `curl -d` sends a form type, and a body that was compressed has another length now.
        scope["headers"] = [(b"content-type", b"application/json")]
        pending = [{"type": "http.request", "body": body or b"{}"}]

        async def body_again() -> dict[str, Any]:
            return pending.pop() if pending else await receive()

        await cast(Any, self._management)(scope, body_again, send)

    def _health(self) -> Response:
        with self._host.database.begin() as connection:
            connection.exec_driver_sql("SELECT 1 FROM versions")
        return Response(200, JSON_HEADERS, b'{"status":"ok"}')

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            self._start()
        except Exception as error:
            # Told this way, the supervisor stops instead of starting the worker again and again.
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        upkeep = asyncio.create_task(Upkeep(self._host).run())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        upkeep.cancel()
        await self._calls.close()
        await asyncio.to_thread(self._host.access.store_uses, at_once=True)
        self._host.replays.close()
        self._host.database.close()
        await send({"type": "lifespan.shutdown.complete"})


def _let_go(error: BaseException | None) -> None:
    while error and error.__traceback__:
        error.__traceback__, error = None, error.__context__


def _failure_response(error: Exception, scope: Scope, request_id: str) -> Response:
    if scope["path"] == playground.PATH:
        return playground.failure_response(error, request_id)
    if scope["path"] in otlp.PATHS:
        return otlp.failure_response(error, scope)
    return response_for(as_api_error(error))


def _request_id(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if (
            name == b"x-request-id"
            and _REQUEST_ID.fullmatch(value)
            and not value.startswith(b"ph_")
        ):
            return str(value.decode())
    return os.urandom(8).hex()
