"""HTTP Archive files, as browsers and proxies export them."""

import re
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct, field

from playhead.importers.captured import (
    Captured,
    CapturedMessage,
    Headers,
    OtherFormat,
    UnreadableFile,
    add_header,
)
from playhead.importers.documents import load_json

_START = re.compile(rb'\s*\{.*?"log"\s*:\s*\{', re.DOTALL)
_MEMBER = re.compile(rb'"(?:creator|entries|pages)"\s*:')
_EPOCH = datetime.fromtimestamp(0, UTC)
# Starts are written to the millisecond, so a call may seem to begin before the last one ended.
_ROUNDING_US = 2000
# Browsers read Latin-1 as Windows-1252, which has letters in place of control characters.
_AS_LATIN_1 = {
    ord(char): byte
    for byte in range(0x80, 0xA0)
    for char in bytes([byte]).decode("cp1252", "ignore")
}


class _Pair(Struct):
    name: str | None = None
    value: str | float | None = None


class _Content(Struct, rename="camel"):
    mime_type: str | None = None
    text: str | None = None
    encoding: str | None = None
    size: float | None = None
    compression: float | None = None
    params: list[_Pair] | None = None


class _Message(Struct, rename="camel", kw_only=True):
    headers: list[_Pair] | None = None
    cookies: list[_Pair] | None = None
    body_size: float | None = None


class _Request(_Message, kw_only=True):
    method: str
    url: str
    post_data: _Content | None = None


class _Response(_Message, kw_only=True):
    status: int = 0
    content: _Content | None = None
    error: Any = field(default=None, name="_error")


class _Entry(Struct, rename="camel"):
    started_date_time: str
    request: _Request
    response: _Response | None = None
    time: float | None = None
    timings: dict[str, Any] | None = None


def is_har(start: bytes) -> bool:
    return bool(_START.match(start) and _MEMBER.search(start))


def read_har(data: bytes) -> list[Captured]:
    """In the order in which the calls started."""
    match load_json(data):
        case {"log": {"entries": list(entries)} as log}:
            # mitmproxy counts in a call's time what it spent on connecting before the call's start.
            connects_early = "mitmproxy" in str(log.get("creator"))
        case _:
            raise OtherFormat("it is not a HAR file: it has no list of `log.entries`.")
    read = []
    for number, entry in enumerate(entries, 1):
        place = f"entry {number}"
        try:
            read.append(_entry(place, msgspec.convert(entry, _Entry, strict=False), connects_early))
        except (ValueError, OverflowError) as error:
            raise UnreadableFile(f"{place}: {error}. Export the HAR file again.") from error
    read.sort(key=lambda each: each.start_us)
    for earlier, later in pairwise(read):
        gap = later.start_us - earlier.start_us
        if 0 < gap < earlier.duration_us <= gap + _ROUNDING_US:
            earlier.duration_us = gap
    return read


def _entry(place: str, entry: _Entry, connects_early: bool) -> Captured:
    request, response = entry.request, entry.response or _Response()
    sent, got = request.post_data or _Content(), response.content or _Content()
    start = datetime.fromisoformat(entry.started_date_time)
    milliseconds = entry.time or 0
    if connects_early and entry.timings:
        phases = [entry.timings.get(name) for name in ("send", "wait", "receive")]
        milliseconds = sum(each for each in phases if isinstance(each, int | float))
    # Tools disagree on whether `size` is the length before or after decompression.
    size = int(got.size or 0)
    sizes = [size, size + int(got.compression or 0)]
    return Captured(
        place=place,
        method=request.method.upper(),
        url=request.url,
        request=_side(request, "cookie", sent, [int(request.body_size or 0)]),
        status=response.status if response.status > 0 else None,
        response=_side(response, "set-cookie", got, sizes),
        start_us=(start.replace(tzinfo=start.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1),
        duration_us=min(max(round(milliseconds * 1000), 0), 2**50),
        broken_by=(
            ("agent" if re.search("(?i)abort|cancel|client", str(response.error)) else "provider")
            if response.error
            else None
        ),
    )


def _side(
    message: _Message, cookie_header: str, content: _Content, sizes: list[int]
) -> CapturedMessage:
    headers: Headers = {}
    for header in message.headers or ():
        add_header(headers, header.name or "", str(header.value or ""))
    if cookie_header not in headers:
        for cookie in message.cookies or ():
            add_header(headers, cookie_header, f"{cookie.name}={cookie.value};")
    if content.mime_type:
        headers.setdefault("content-type", content.mime_type)
    text = content.text or ""
    if (content.encoding or "").lower() == "base64":
        try:
            body = b64decode("".join(text.split()), validate=True)
        except ValueError:
            return CapturedMessage(headers, is_partial=True)
    else:
        body = _as_sent(text, sizes, headers)
    return CapturedMessage(
        headers, body, len(body) < min(sizes) or bool(content.params and not body)
    )


def _as_sent(text: str, sizes: list[int], headers: Headers) -> bytes:
    """A body with no charset, as an event stream often is, may be saved as a character a byte."""
    # For such a stream, Chromium gives the size of the garbled text.
    lacks_charset = headers.get("content-type", "").lower() == "text/event-stream"
    if (lacks_charset or len(text) in sizes) and not text.isascii():
        with suppress(UnicodeError):
            data = text.translate(_AS_LATIN_1).encode("latin-1")
            # A text that was decoded rightly does not come out of that as UTF-8.
            if "\0" in text or data.decode():
                return data
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
