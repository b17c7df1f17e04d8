"""The session's answer to `hooks/unhooked.py` and `hooks/unhooked.cjs`."""

from urllib.parse import SplitResult, urlsplit

import msgspec

from playhead.hooks.unhooked import REFUSED
from playhead.model.errors import ApiError
from playhead.model.records import Response
from playhead.session.mcp_servers import http_server
from playhead.session.session import Session
from playhead.session.upstreams import is_loopback
from playhead.transport.addresses import fetches_credentials, gateway_path, is_provider_host
from playhead.transport.gateway import Gateway
from playhead.transport.telemetry import is_telemetry
from playhead.transport.unreadable import admit_older


class _Asked(msgspec.Struct):
    method: str
    """Empty where it cannot be read."""
    url: str
    headers: dict[str, str]
    peer: str
    """The address that the connection leads to."""
    hooked: str = "httpx, aiohttp, requests or urllib"
    """The clients to use instead."""


def admit_unhooked(app: Gateway, body: bytes, is_http: bool) -> Response:
    try:
        asked = msgspec.json.decode(body, type=_Asked)
        url = urlsplit(asked.url)
    except ValueError as error:
        raise ApiError(400, "invalid_request", str(error)) from None
    url = url._replace(netloc=url.netloc.rpartition("@")[2].lower(), query="")
    refusal = _refusal(app, asked, url, is_http)
    return Response(REFUSED if refusal else 200, {}, (refusal or "").encode())


def _refusal(app: Gateway, asked: _Asked, url: SplitResult, is_http: bool) -> str | None:
    session, outside, target = app.session, app.outside, url.netloc
    if outside.is_idle or outside.is_bypassed(target) or outside.is_bypassed(asked.peer):
        return None
    is_background = session.agent and session.agent.is_background(url, asked.headers)
    if is_background or is_telemetry(asked.method, url):
        return None if session.spec.is_live else "A replay sends no telemetry."
    is_model = _may_call_model(session, asked, url)
    if _is_mcp(asked) and not is_model:
        target = http_server(url, session.masker)[0]
    elif not (is_model or (is_http and _is_held(session, asked, url))):
        return None
    cause = f"no hook covers its client. Use {asked.hooked}"
    return admit_older(app, target, target, is_model, cause)


def _may_call_model(session: Session, asked: _Asked, url: SplitResult) -> bool:
    upstreams = dict(session.routing.upstreams)
    if asked.method:
        return gateway_path(upstreams, asked.method, url, asked.headers) is not None
    return is_provider_host(upstreams, url.netloc)


def _is_mcp(asked: _Asked) -> bool:
    accepted = asked.headers.get("accept", "")
    takes_either = "text/event-stream" in accepted and "application/json" in accepted
    has_header = "mcp-session-id" in asked.headers or "mcp-protocol-version" in asked.headers
    return has_header or (takes_either and asked.method == "POST")


def _is_held(session: Session, asked: _Asked, url: SplitResult) -> bool:
    """False for what a hooked client's request would be sent for, whatever the tape has."""
    replay = session.replay
    if is_loopback(url.hostname or ""):
        return False
    if session.spec.is_live and fetches_credentials(replay.tape, url):
        return False
    is_read = asked.method in ("GET", "HEAD", "OPTIONS") and "upgrade" not in asked.headers
    return replay.is_recording or replay.tape.info.captures_outside or not is_read
