"""Finds the markers in a request that is about to leave, and puts values in their places."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from html import escape
from typing import NamedTuple
from urllib.parse import quote, unquote

from playhead.secrets.markers import MARKER_START, without_number_quotes
from playhead.secrets.outside import STAND_IN
from playhead.secrets.search import base64_forms

# It also finds what is left of a marker that the agent has changed, which then has no value.
HELD = re.compile(
    r"(?:\[|%(?:25)?5B)?playhead-secret(?=[:%&\\])(?:[\w.,:-]|%(?:25)?(?:3A|2C))*+(?:\]|%(?:25)?5D)?"
    rf"|{STAND_IN}(?:-\d+)?(?![\w-])",
    re.IGNORECASE | re.ASCII,
)
_IN_BASE64 = [form.encode() for form in base64_forms(MARKER_START)]
# A load balancer gives these to anyone, and does as well without them.
_BALANCER_COOKIE = re.compile(
    rb"\s*(__cf_bm|_cfuvid|__cflb|AWS[AE]LB\w*|ARRAffinity\w*|GCI?LB|INGRESSCOOKIE|BIGipServer[^=]*"
    rb'|ak_bmsc|bm_s[vz]|(incap_ses|visid_incap|nlbi)_\w+)="?(\[|%5B)?playhead-'
)
_SIGNED = re.compile(rb"signature=", re.IGNORECASE)
_FORM = re.compile(r"[\w.%+\[\]-]++=")
_LAST_QUOTE = re.compile(r'"(\\*)')

Spell = Callable[[str, re.Match[str]], str]


class Outgoing(NamedTuple):
    """A request as the agent made it. A message to a stdio server has only a body."""

    body: bytes
    url: str = ""
    headers: Sequence[tuple[bytes, bytes]] = ()

    @property
    def is_signed(self) -> bool:
        return any(
            name.endswith(b"authorization") and _SIGNED.search(v) for name, v in self.headers
        )


def markers_in(request: Outgoing) -> list[str]:
    """In the order of headers, URL and body. One in base64 is given as its start alone."""
    found: dict[str, None] = {}

    def note(held: str) -> None:
        found[held] = None

    filled(request, note)
    parts = [request.body, request.url.encode(), *(_plain(*line)[1] for line in request.headers)]
    if any(form in part for part in parts for form in _IN_BASE64):
        note(MARKER_START)
    return list(found)


def filled(request: Outgoing, value_of: Callable[[str], str | None]) -> Outgoing:
    """With each marker that has a value replaced, in the spelling that its place needs."""

    def fill(text: str, spell: Spell) -> str:
        def put(found: re.Match[str]) -> str:
            if (value := value_of(unquote(unquote(found[0])))) is None:
                return found[0]
            if "%25" in found[0]:
                return quote(quote(value, safe=""))
            return quote(value, safe="") if "%" in found[0] else spell(value, found)

        return HELD.sub(put, text)

    def fill_bytes(data: bytes, spell: Spell) -> bytes:
        if b"playhead-" not in data:
            return data
        text = without_number_quotes(data.decode(errors="surrogateescape"))
        return fill(text, spell).encode(errors="surrogateescape")

    headers = []
    for name, line in request.headers:
        is_basic, plain = _plain(name, line)
        if (new := fill_bytes(plain, _in_header)) != plain or name == b"cookie":
            line = b"Basic " + b64encode(new) if is_basic else new
        if line or name != b"cookie":
            headers.append((name, line))
    url = fill(request.url, lambda value, _: quote(value, safe=""))
    return Outgoing(fill_bytes(request.body, _in_body), url, headers)


def _plain(name: bytes, line: bytes) -> tuple[bool, bytes]:
    """Whether it is a login in base64, and its text."""
    if name == b"cookie":
        kept = (each for each in line.split(b";") if not _BALANCER_COOKIE.match(each))
        return False, b";".join(kept).strip()
    with suppress(ValueError):
        if line[:6].lower() == b"basic ":
            return True, b64decode(line[6:].strip(), validate=True)
    return False, line


def _in_header(value: str, _: re.Match[str]) -> str:
    return re.sub(r"[\r\n\0]", lambda sign: quote(sign[0]), value)


def _in_body(value: str, found: re.Match[str]) -> str:
    body = found.string
    if (start := body[:64].lstrip()[:1]) == "<":
        return escape(value)
    if start in '{["':
        # The quote before it tells how deep in strings of JSON it lies.
        opening = body.rfind('"', 0, found.start())
        backslashes = _LAST_QUOTE.match(body[max(opening - 16, 0) : opening + 1][::-1])
        for _ in range((len(backslashes[1]) + 1).bit_length() if backslashes else 0):
            value = json.dumps(value)[1:-1]
        return value
    return quote(value, safe="") if _FORM.match(body) else value
