"""The console's ASGI app: sign-in, the origin check and security headers for every request."""

import asyncio
from functools import cached_property
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import parse_qs

import litestar
from litestar import Litestar
from litestar.datastructures import State
from litestar.exceptions import HTTPException, ValidationException

from playhead.console import sessions
from playhead.console.pages import (
    account,
    comparing,
    erasing,
    forks,
    keys,
    playground,
    replays,
    runs,
)
from playhead.console.pages.common import Request, page, redirect
from playhead.console.rendering import ROOT, assets, assets_url, url
from playhead.model.errors import ApiError
from playhead.model.limits import MIB
from playhead.model.records import Response
from playhead.server.errors import as_api_error
from playhead.server.front import Front
from playhead.server.host import Host
from playhead.server.routing import wait_for_room
from playhead.transport.asgi import Receive, Scope, Send, read_request
from playhead.transport.playback import send_whole
from playhead.transport.provider_client import ProviderClient

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    b"content-security-policy": _POLICY.encode(),
    b"x-content-type-options": b"nosniff",
    # With no-referrer, browsers would also blank the Origin of our own forms.
    b"referrer-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
# The playground's form has two for each message.
_MOST_FIELDS = 20_000
# Unescaping a form takes some eighty times its size.
_FORM_MIB = 4
_SIGN_IN_BYTES = 64 * 1024


def server() -> Front:
    """The API with the console beside it."""
    return Front(Console)


class Console:
    def __init__(self, host: Host, client: ProviderClient) -> None:
        self._host, self._client = host, client

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: dict[str, Any]) -> None:
            if "status" in message:
                given = {name for name, _ in message["headers"]}
                added = [each for each in _HEADERS.items() if each[0] not in given]
                message["headers"] = [*message["headers"], *added]
            await send(message)

        folder, _, name = scope["path"].rpartition("/")
        if scope["path"] == "/":
            await send_whole(Response(303, {"location": ROOT}), send_with_headers)
        elif folder.startswith(f"{ROOT}/static/") and name in assets():
            scope["state"]["route"] = "console asset"
            await send_whole(_asset(name, current=folder == assets_url()), send_with_headers)
        else:
            await cast(Any, self._pages)(scope, receive, send_with_headers)

    @cached_property
    def _pages(self) -> Litestar:
        """Built on the first visit, so that it does not slow the server's start."""
        modules = (account, runs, replays, forks, erasing, comparing, playground, keys)
        return Litestar(
            [litestar.Router(ROOT, route_handlers=[r for each in modules for r in each.ROUTES])],
            state=State({"host": self._host, "client": self._client}),
            guards=[_admit],
            exception_handlers={Exception: _on_error},
            logging_config=None,
            openapi_config=None,
        )


def _asset(name: str, current: bool) -> Response:
    headers = {"content-type": f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"}
    if current:
        headers["cache-control"] = "max-age=31536000, immutable"
    return Response(200, headers, assets()[name].encode())


async def _admit(connection: Any, handler: Any) -> None:
    request = cast(Request, connection)
    host: Host = request.app.state.host
    # The router would take an escaped slash for a real one, and so name another run.
    if b"%2f" in request.scope["raw_path"].lower():
        raise HTTPException(status_code=404)
    posts = request.scope["method"] == "POST"
    if posts:
        sessions.refuse_cross_site(request.headers)
    limit = _SIGN_IN_BYTES
    if not handler.opt.get("public"):
        key = request.state.key = await asyncio.to_thread(sessions.signed_in, host, request)
        if key is None:
            raise ApiError(401, "unauthorized", "Sign in first.")
        limit = min(host.settings.limits.max_body_mib, _FORM_MIB) * MIB
    if posts:
        request.state.form = await _read_form(request, limit)
    if not handler.opt.get("public"):
        sessions.refuse_other_project(request)
        await wait_for_room(connection)


async def _read_form(request: Request, limit: int) -> dict[str, list[str]]:
    try:
        received = await read_request(cast(Any, request.scope), cast(Any, request.receive), limit)
    except ApiError as error:
        if error.status != 413:
            raise
        message = f"This form takes at most {limit // 1024:,} KiB. The HTTP API takes more."
        raise ApiError(413, error.type, message) from error
    if received is None:
        raise ApiError(400, "invalid_request", "The form did not arrive whole. Send it again.")
    try:
        text = received.body.decode()
        fields = await asyncio.to_thread(parse_qs, text, True, max_num_fields=_MOST_FIELDS)
    except ValueError as error:
        raise ApiError(400, "invalid_request", f"The form cannot be read: {error}.") from error
    # A browser sends every line break as CRLF.
    return {name: [v.replace("\r\n", "\n") for v in values] for name, values in fields.items()}


def _on_error(request: Request, error: Exception) -> litestar.Response[Any]:
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        names = ", ".join(f"`{each['key']}`" for each in error.extra)
        known = ApiError(400, "", f"The address has a wrong value for {names}.")
    elif isinstance(error, HTTPException) and error.status_code < 500:
        known = ApiError(error.status_code, "", "The console has no page at this address.")
    else:
        request.state.failure = error
        known = as_api_error(error)
    if known.status == 401:
        back = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        wanted = back.decode("latin-1").rstrip("?") if request.method == "GET" else ROOT
        return redirect(url("sign-in", next=None if wanted == ROOT else wanted))
    title = HTTPStatus(known.status).phrase.capitalize()
    return page(request, "error.html", known, title=title)
