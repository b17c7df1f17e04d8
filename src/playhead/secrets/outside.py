"""Keeps the credentials of outside calls out of a run."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from msgspec import structs

from playhead.model.records import OutsideRequest, Response
from playhead.model.values import JsonObject, encode, parse
from playhead.secrets.markers import FOUND
from playhead.secrets.masker import Masker

COOKIE_SEPARATOR = "\t"
"""Between the values of several Set-Cookie headers, which a comma cannot join."""

_SIGNATURE = r"(?:x-amz-|x-goog-|oauth_)?(?:signature|security-token)|sig|x-(?:amz|goog)-credential"
_IS_SIGNATURE = re.compile(_SIGNATURE, re.IGNORECASE)
# These change with each signing.
_SIGNED_WITH = re.compile(
    r"x-(amz|goog)-(date|expires)|expires|awsaccesskeyid|s[et]|oauth_(nonce|timestamp)|timestamp",
    re.IGNORECASE,
)
_IN_URL = re.compile(
    rb"(?:[?&#]|&amp;|\\u0026)(%b|(?:access|refresh|id)_token)=([\w%%+/=.~-]+)"
    % _SIGNATURE.encode(),
    re.IGNORECASE,
)
_MAY_HOLD_FIELD = re.compile(rb"(?:token|secret|passw(?:or)?d|key|authorization|cookie)s?\\*[\"=]")
_COOKIE = re.compile(r"(?:^|(?<=\t))([^=;\t]*)=([^;\t]+)")
# A replay's client would drop a cookie whose date has passed since.
_EXPIRY = re.compile(r"(?i);\s*expires=[^;\t]*20[2-9]\d[^;\t]*")


def without_signature(query: JsonObject, masker: Masker) -> JsonObject:
    """A signature is no part of the question: the same request is signed anew in every run."""
    signatures = [name for name in query if _IS_SIGNATURE.fullmatch(name)]
    if not signatures:
        return query
    for name in signatures:
        masker.learn(FOUND + name, str(query[name]))
    return {
        name: value
        for name, value in query.items()
        if name not in signatures and not _SIGNED_WITH.fullmatch(name)
    }


def hidden_request(request: OutsideRequest, masker: Masker) -> OutsideRequest:
    query = masker.hide_credentials(request.query)
    if isinstance(key := query.get("key"), str) and len(key) >= 20:
        # In a URL, a long `key` is an API's. In a body it is as often a record's.
        masker.learn(FOUND + "key", key)
    return structs.replace(request, query=query, body=masker.hide_credentials(request.body))


def hidden_response(response: Response, masker: Masker) -> Response:
    headers, body = response.headers, response.body
    for text in (body, headers.get("location", "").encode()):
        for name, value in _IN_URL.findall(text) if b"=" in text else ():
            masker.learn(FOUND + name.decode(), unquote(value.decode()))
    if cookies := headers.get("set-cookie"):

        def hide(cookie: re.Match[str]) -> str:
            masker.learn("cookie", cookie[2].strip('"'))
            return f"{cookie[1]}=playhead-masked"

        headers = headers | {"set-cookie": _COOKIE.sub(hide, _EXPIRY.sub("", cookies))}
    if _MAY_HOLD_FIELD.search(body.lower()):
        body = _without_fields(body, headers.get("content-type", ""), masker)
    return structs.replace(response, headers=headers, body=body)


def _without_fields(body: bytes, content_type: str, masker: Masker) -> bytes:
    """Once learnt, a value is masked wherever it stands, and the body keeps its spelling."""
    with suppress(ValueError):
        if "x-www-form-urlencoded" in content_type:
            masker.hide_credentials(dict(parse_qsl(body.decode())))
            return body
        hidden = masker.hide_credentials(parse(body, exact=True))
        if parse(masker.mask_json(body), exact=True) != parse(
            masker.mask_json(encode(hidden)), exact=True
        ):
            # One of them is too short to be searched for.
            return encode(hidden)
    return body
