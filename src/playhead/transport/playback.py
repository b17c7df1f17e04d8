"""Sends a reply that needs no provider."""

import asyncio
from collections.abc import Iterator

from playhead.model.records import OutsideCall, Response
from playhead.providers.headers import UPLOAD_URL
from playhead.secrets.outside import COOKIE_SEPARATOR
from playhead.session.refusals import error_response
from playhead.session.session import Reply
from playhead.transport.asgi import HANG_UP, Receive, Send, chunk, start, wait_for_hang_up

# How long after its recorded moment an agent has to hang up again.
_HANG_UP_GRACE_S = 1.0


async def play(
    reply: Reply, receive: Receive, send: Send, paced: bool = False, base: str = ""
) -> None:
    response, recorded = reply
    duration = recorded.duration_us / 1e6 if recorded else 0.0
    is_outside = isinstance(recorded, OutsideCall)
    if response.status is None:
        if response.cut == "agent":
            await wait_for_hang_up(receive, duration + _HANG_UP_GRACE_S)
        elif paced:
            await asyncio.sleep(duration)
        if is_outside:
            await send(HANG_UP)
            return
        response, paced = _no_answer(response), False
    status = response.status or 502
    headers = response.headers
    if status >= 400 and not (paced or is_outside):
        headers = {n: v for n, v in headers.items() if n != "retry-after"} | {"retry-after-ms": "1"}
    if UPLOAD_URL in headers and not is_outside:
        headers = headers | {UPLOAD_URL: base + headers[UPLOAD_URL]}
    if not paced and not response.cut:
        await send_whole(Response(status, headers, response.body), send)
        return
    loop = asyncio.get_running_loop()
    began = loop.time()
    await send(start(status, _lines(headers)))
    last = 0.0
    for last, data in _timed_chunks(response, duration):
        if paced:
            await asyncio.sleep(began + last - loop.time())
        await send(chunk(data, more=True))
    # A cut answer must not end cleanly, or the agent would take it for a whole one.
    if response.cut == "agent":
        await wait_for_hang_up(receive, duration - last + _HANG_UP_GRACE_S)
    elif not response.cut:
        await send(chunk(b""))


async def send_whole(response: Response, send: Send) -> None:
    lines = _lines(response.headers)
    if response.status not in (204, 304) and "content-length" not in response.headers:
        lines.append((b"content-length", b"%d" % len(response.body)))
    await send(start(response.status or 502, lines))
    await send(chunk(response.body))


def _lines(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    lines = [(n.encode(), value.encode()) for n, value in headers.items() if n != "set-cookie"]
    if cookies := headers.get("set-cookie"):
        lines += [(b"set-cookie", each.encode()) for each in cookies.split(COOKIE_SEPARATOR)]
    return lines


def _timed_chunks(response: Response, duration: float) -> Iterator[tuple[float, bytes]]:
    at = 0
    for milliseconds, size in response.chunks[:-1]:
        yield milliseconds / 1000, response.body[at : at + size]
        at += size
    # Masking changes a body's length, so the last chunk takes whatever is left.
    yield response.chunks[-1][0] / 1000 if response.chunks else duration, response.body[at:]


def _no_answer(response: Response) -> Response:
    if response.cut == "agent":
        message = "The agent hung up on this call when it was recorded, so the tape has no answer."
        return error_response(502, "no_answer", message)
    message = "The provider could not be reached when this call was recorded."
    error = error_response(502, "provider_unreachable", message, retry=True)
    return Response(502, error.headers | response.headers, error.body)
