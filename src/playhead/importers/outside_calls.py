"""Captured requests that are no model calls, as the proxy would have recorded them."""

from urllib.parse import SplitResult

from playhead.importers.captured import Captured
from playhead.model.records import OutsideRequest, Response
from playhead.secrets.masker import Masker
from playhead.secrets.outside import hidden_request, hidden_response
from playhead.session.http_requests import outside_request
from playhead.session.upstreams import is_loopback
from playhead.transport.mcp_captured import CapturedMcp, is_mcp
from playhead.transport.outside_forms import plain_url, stored_headers, valid_status
from playhead.transport.provider_client import HOP_BY_HOP
from playhead.transport.telemetry import is_telemetry


def is_outside_call(captured: Captured) -> bool:
    """Not a call to this machine, telemetry or a browser's preflight."""
    try:
        url = _split(captured.url)
    except ValueError:
        return False
    headers = captured.request.headers
    return (
        (not is_loopback(url.hostname or "") or is_mcp(headers, captured.request.body))
        and not is_telemetry(captured.method, url)
        and captured.is_plain_call
        and "access-control-request-method" not in headers
    )


def stored_call(
    captured: Captured, sent: bytes, got: bytes, masker: Masker, mcp: CapturedMcp
) -> tuple[OutsideRequest, Response] | None:
    url, content_type = _split(captured.url), captured.request.content_type
    if is_mcp(captured.request.headers, sent):
        return mcp.stored(url, sent, _stored_response(captured, got, masker), masker)
    request = hidden_request(
        outside_request(captured.method, url, content_type, sent, masker), masker
    )
    return request, _stored_response(captured, got, masker)


def _stored_response(captured: Captured, body: bytes, masker: Masker) -> Response:
    """`body` is unpacked."""
    if captured.status is None:
        return captured.failure
    left_out = HOP_BY_HOP - ({b"content-length"} if captured.method == "HEAD" else set())
    lines = [
        (key, line.encode(errors="replace"))
        for name, value in captured.response.headers.items()
        if (key := name.encode(errors="replace")) not in left_out
        for line in value.split("\n")
    ]
    headers = stored_headers(lines, lambda name, value: "playhead-masked")
    response = Response(valid_status(captured.status), headers, body, cut=captured.broken_by)
    return hidden_response(response, masker, _split(captured.url).path)


def _split(url: str) -> SplitResult:
    return plain_url(url.encode(errors="replace").decode())
