"""Keeps the credentials of outside calls out of a run."""

import gzip
import re
from contextlib import suppress
from html import unescape
from urllib.parse import parse_qsl, unquote

from msgspec import structs

from playhead.model.encodings import decompress
from playhead.model.records import OutsideRequest, Response
from playhead.model.values import JsonObject, encode, parse
from playhead.secrets.markers import FOUND, MARKER
from playhead.secrets.masker import Masker

COOKIE_SEPARATOR = "\t"
"""Between the values of several Set-Cookie headers, which a comma cannot join."""
STAND_IN = "playhead-masked"
"""For a cookie or a header that is too short to get a marker."""

# The relay has already held the unpacked size to the user's limit.
_MOST_UNPACKED = 1 << 30
_SIGNATURE = r"(?:x-amz-|x-goog-|oauth_)?(?:signature|security-token)|sig|x-(?:amz|goog)-credential"
_IS_SIGNATURE = re.compile(_SIGNATURE, re.IGNORECASE)
# These change with each signing.
_SIGNED_WITH = re.compile(
    r"x-(amz|goog)-(date|expires)|expires|awsaccesskeyid|s[et]|oauth_(nonce|timestamp)|timestamp",
    re.IGNORECASE,
)
_IN_URL = re.compile(
    rb"(?:^|[?&#]|&amp;|\\u0026)(%b|(?:access|refresh|id)_token|client_secret|password|api_?key)"
    rb"=([\w%%+/=.~!*-]+)" % _SIGNATURE.encode(),
    re.IGNORECASE,
)
_LOGIN = re.compile(rb"(://)[^/?#@:\s\"]*:([^/?#@\s\"\\\[]+)(?=@)")
# Forms are not always sent with their content type.
_FORM = re.compile(rb"[\w.%+-]++=[^&\s]*+(?:&[\w.%+-]++=[^&\s]*+)*+\s*")
_JSON_LINE = re.compile(rb"^(data: ?)?(\{[^\r\n]*\})(?=\r?$)", re.MULTILINE)
_MAY_HOLD_FIELD = re.compile(
    rb"(?:token|secret(?:string)?|passw(?:or)?d|key(?:data)?|authorization|cookie)s?\\*[\"=]"
    rb"|pwd=|sharedaccesssignature="
)
_XML_FIELD = re.compile(
    rb"<(?:[\w.-]++:)?([\w.-]++)(?:(?<=token)|(?<=secret)|(?<=password)|(?<=key))(?:\s[^<>]*+)?>"
    rb"\s*+([^<\s]++(?:\s++[^<\s]++)*+)(?=\s*</)",
    re.IGNORECASE,
)
# A cloud's metadata service gives these as bare text.
_GIVES_TOKEN = ("/token", "/identity")
_BARE_TOKEN = re.compile(rb"[\w+/=.~-]{16,}\s*")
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
    body = masker.hide_credentials(request.body)
    if isinstance(body, str) and body.isascii() and _FORM.fullmatch(body.encode()):
        body = _without_parameters(body.encode(), masker).decode()
    elif body and _LOGIN.search(text := encode(body)):
        body = parse(_without_logins(text, masker), exact=True)
    return structs.replace(request, query=query, body=body)


def stand_in(credential: str, masker: Masker) -> str:
    """For a learnt one. An agent that sends a marker back, as a CSRF token, still matches."""
    masked = masker.mask_text(credential)
    return masked if re.fullmatch(MARKER, masked) else STAND_IN


def hidden_response(response: Response, masker: Masker, address: str = "") -> Response:
    if encoding := response.headers.get("content-encoding"):
        return _hidden_in_packed(response, encoding, masker, address)
    masker.begin_body()
    headers, body = response.headers, response.body
    if location := headers.get("location"):
        hidden = _without_logins(_without_parameters(location.encode(), masker), masker)
        headers = headers | {"location": hidden.decode()}
    if body[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        body = _XML_FIELD.sub(lambda found: _hidden_element(found, masker), body)
    if (
        address.endswith(_GIVES_TOKEN)
        and _BARE_TOKEN.fullmatch(body)
        and b"=" not in body.rstrip(b"=\r\n")
    ):
        body = masker.hide_in_body({"token": body.decode().strip()})["token"].encode()
    elif _FORM.fullmatch(body):
        masker.hide_in_body(dict(parse_qsl(body.decode(errors="replace"))))
        body = _without_parameters(body, masker)
    else:
        for name, value in _IN_URL.findall(body) if b"=" in body else ():
            masker.learn(FOUND + name.decode(), unquote(value.decode()))
        for _, value in _LOGIN.findall(body) if b"@" in body else ():
            masker.learn(FOUND + "password", unquote(value.decode(errors="replace")))
    if cookies := headers.get("set-cookie"):

        def hide(cookie: re.Match[str]) -> str:
            masker.learn("cookie", value := cookie[2].strip('"'))
            return f"{cookie[1]}={stand_in(value, masker)}"

        headers = headers | {"set-cookie": _COOKIE.sub(hide, _EXPIRY.sub("", cookies))}
    if _MAY_HOLD_FIELD.search(body.lower()):
        body = _without_fields(body, masker)
    return structs.replace(response, headers=headers, body=body)


def _hidden_in_packed(response: Response, encoding: str, masker: Masker, address: str) -> Response:
    """The agent takes this body packed, so it keeps its bytes unless they hold a credential."""
    headers = {name: v for name, v in response.headers.items() if name != "content-encoding"}
    plain = b""
    with suppress(ValueError):
        plain = decompress(response.body, encoding, _MOST_UNPACKED)
    hidden = hidden_response(
        structs.replace(response, headers=headers, body=plain), masker, address
    )
    body = response.body
    if (masked := masker.mask_bytes(hidden.body)) != plain:
        body, encoding = gzip.compress(masked, 1, mtime=0), "gzip"
    return structs.replace(
        hidden, headers=hidden.headers | {"content-encoding": encoding}, body=body
    )


def _without_parameters(text: bytes, masker: Masker) -> bytes:
    return _IN_URL.sub(lambda found: _hidden_end(found, found[1].decode(), masker), text)


def _without_logins(text: bytes, masker: Masker) -> bytes:
    return _LOGIN.sub(lambda found: _hidden_end(found, "password", masker), text)


def _hidden_end(found: re.Match[bytes], name: str, masker: Masker) -> bytes:
    """The match, with a marker for its second group."""
    # The masker goes by a field's name, and does not know a signature's.
    field = f"{name}.secret" if _IS_SIGNATURE.fullmatch(name) else name
    held: str = masker.hide_in_body({field: unquote(found[2].decode(errors="replace"))})[field]
    if not re.fullmatch(MARKER, held):
        return found[0]
    return found[0].removesuffix(found[2]) + held.encode()


def _hidden_element(found: re.Match[bytes], masker: Masker) -> bytes:
    name, value = found[1].decode(), unescape(found[2].decode(errors="replace"))
    held: str = masker.hide_in_body({name: value})[name]
    return found[0] if held == value else found[0].removesuffix(found[2]) + held.encode()


def _without_fields(body: bytes, masker: Masker) -> bytes:
    """For JSON, or a stream with JSON on its lines."""

    def in_line(line: re.Match[bytes]) -> bytes:
        with suppress(ValueError):
            if _MAY_HOLD_FIELD.search(line[2].lower()):
                return (line[1] or b"") + _hidden_json(line[2], masker)
        return line[0]

    with suppress(ValueError):
        return _hidden_json(body, masker)
    return _JSON_LINE.sub(in_line, body)


def _hidden_json(text: bytes, masker: Masker) -> bytes:
    """Once learnt, a value is masked wherever it stands, and the text keeps its spelling."""
    hidden = encode(masker.hide_in_body(parse(text, exact=True)))
    if parse(masker.mask_json(text), exact=True) != parse(masker.mask_json(hidden), exact=True):
        # One of them is too short to be searched for.
        return hidden
    return text
