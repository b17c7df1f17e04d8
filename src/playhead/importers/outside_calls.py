"""Captured requests that are no model calls, as the proxy would have recorded them."""

import re
from urllib.parse import SplitResult, quote, urlsplit

from playhead.importers.captured import Captured
from playhead.model.records import OutsideRequest, Response
from playhead.providers.credentials import is_credential_header
from playhead.secrets.masker import Masker
from playhead.secrets.outside import COOKIE_SEPARATOR, hidden_request, hidden_response
from playhead.session.http_requests import outside_request
from playhead.session.upstreams import is_loopback
from playhead.transport.provider_client import HOP_BY_HOP
from playhead.transport.telemetry import is_telemetry

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_HEADER_NAME = re.compile(r"[a-z0-9-]+")
_PRINTABLE = bytes(range(32, 127))


def is_outside_call(captured: Captured) -> bool:
    """Not a call to this machine, telemetry, a WebSocket, or what a browser asks for by itself."""
    try:
        url = _split(captured.url)
    except (ValueError, KeyError):
        return False
    headers = captured.request.headers
    return (
        bool(url.hostname)
        and not is_loopback(url.hostname or "")
        and not is_telemetry(captured.method, url)
        and captured.method != "CONNECT"
        and captured.status != 101
        and headers.get("sec-fetch-dest", "empty") == "empty"
        and "access-control-request-method" not in headers
    )


def stored_request(captured: Captured, body: bytes, masker: Masker) -> OutsideRequest:
    url, content_type = _split(captured.url), captured.request.content_type
    return hidden_request(outside_request(captured.method, url, content_type, body, masker), masker)


def stored_response(captured: Captured, body: bytes, masker: Masker) -> Response:
    """`body` is unpacked."""
    if captured.status is None:
        return Response(None, cut=captured.broken_by or "provider")
    headers = {}
    for name, value in captured.response.headers.items():
        keeps_length = name == "content-length" and captured.method == "HEAD"
        if not _HEADER_NAME.fullmatch(name) or (name.encode() in HOP_BY_HOP and not keeps_length):
            continue
        lines = [quote(line.strip(), _PRINTABLE, errors="replace") for line in value.split("\n")]
        if name == "set-cookie":
            headers[name] = COOKIE_SEPARATOR.join(lines)
        else:
            headers[name] = "playhead-masked" if is_credential_header(name) else ", ".join(lines)
    status = captured.status if 200 <= captured.status < 600 else 502
    return hidden_response(Response(status, headers, body, cut=captured.broken_by), masker)


def _split(url: str) -> SplitResult:
    parts = urlsplit(url.encode(errors="replace").decode())
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS[parts.scheme])
    return parts._replace(netloc=host, fragment="")
