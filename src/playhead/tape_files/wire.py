"""What the lines of every kind of record share: common fields, bodies and responses."""

import re
from base64 import b64encode
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from playhead.model.records import (
    Response,
    Source,
    Traced,
)
from playhead.model.surrogates import mend_json
from playhead.model.values import JsonObject, parse
from playhead.providers.registry import change_text, is_stream
from playhead.secrets.masker import Masker

Count = Annotated[int, Meta(ge=0, le=2**53)]
_HeaderName = Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\Z")]
HeaderValue = Annotated[str, Meta(pattern=r"\A[\t -~]*\Z")]


_OUT_OF_TOKENS = re.compile(rb'eason": ?"(?:length|max_tokens|max_output_tokens|MAX_TOKENS)"')


class CommonFields(Struct, forbid_unknown_fields=True, kw_only=True):
    n: Count
    time_us: tuple[Count, Count]
    source: Source = "live"
    trace: Traced | None = None
    inside: Count | None = None


class WireBody(Struct, forbid_unknown_fields=True, kw_only=True):
    json: Raw = Raw()
    text: str = ""
    base64: bytes = b""

    @property
    def data(self) -> bytes:
        return bytes(self.json) or self.text.encode() or self.base64


class WireResponse(WireBody, kw_only=True):
    status: Annotated[int, Meta(ge=200, le=599)] | None
    headers: dict[_HeaderName, HeaderValue] = {}
    chunks: tuple[tuple[Count, Count], ...] = ()
    cut: Literal["agent", "provider"] | None = None

    def response(self) -> Response:
        return Response(self.status, self.headers, self.data, self.chunks, self.cut)


decode_response = msgspec.json.Decoder(WireResponse).decode
split_object = msgspec.json.Decoder(dict[str, Raw]).decode


def encode_response(response: Response, masker: Masker) -> JsonObject:
    wire: JsonObject = {"status": response.status}
    for name in ("headers", "cut", "chunks"):
        if value := getattr(response, name):
            wire[name] = value
    headers = response.headers

    def masked(text: bytes) -> bytes:
        is_unfinished = response.cut or _OUT_OF_TOKENS.search(text)
        if is_stream(headers) or text.startswith(b"["):
            if not (is_unfinished or masker.may_be_in_stream(text)):
                return text
            text = masker.mask_stream(text)
        if is_unfinished:
            text = masker.mask_unfinished(text)
        return masker.mask_bytes(text)

    return wire | _encode_masked(change_text(response.body, headers, masked))


def encode_body(data: bytes, masker: Masker, as_json: bool = True) -> JsonObject:
    return _encode_masked(masker.mask_bytes(data), as_json)


def _encode_masked(data: bytes, as_json: bool = True) -> JsonObject:
    if not data:
        return {}
    try:
        if as_json and data[:1] + data[-1:] == b"{}" and b"\n" not in data and b"\r" not in data:
            parse(data)
            if mend_json(data) == data:
                return {"json": Raw(data)}
    except ValueError:
        pass
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(data).decode()}
