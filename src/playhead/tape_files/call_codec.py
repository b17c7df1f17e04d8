"""A model call's part of a record's line."""

from base64 import b64decode
from typing import Literal

from msgspec import Raw, Struct, field

from playhead.model.messages import Part
from playhead.model.records import (
    Call,
    RestoredResult,
)
from playhead.model.values import Json, JsonObject, encode, parse
from playhead.providers.headers import API_HEADERS
from playhead.secrets.masker import Masker
from playhead.tape_files.requests import RequestDecoder, RequestEncoder, WireRequest
from playhead.tape_files.wire import (
    CommonFields,
    Count,
    HeaderValue,
    WireResponse,
    decode_response,
    encode_body,
    encode_response,
    split_object,
)


class _WireRestored(Struct, omit_defaults=True):
    content: Json = None
    parts: tuple[Part, ...] | None = None
    failed: bool = False
    is_noise: bool = False

    @classmethod
    def of(cls, result: RestoredResult) -> "_WireRestored":
        content, *flags = result
        return cls(None, content, *flags) if type(content) is tuple else cls(content, None, *flags)

    def result(self) -> RestoredResult:
        content = self.content if self.parts is None else self.parts
        return RestoredResult(content, self.failed, self.is_noise)


class CallFields(CommonFields, kw_only=True):
    request: WireRequest | None = None
    response: WireResponse | None = None
    retry: bool = False
    vendor: str = ""
    api_headers: dict[Literal[API_HEADERS], HeaderValue] = field(default_factory=dict)  # type: ignore[valid-type]
    provider_request: WireRequest | None = None
    provider_response: WireResponse | None = None
    repeats: Count | None = None
    edited_results: dict[int, Json] = field(default_factory=dict)
    restored_results: dict[int, _WireRestored] = field(default_factory=dict)
    stale: bool = False
    dropped: tuple[str, ...] = ()
    provider: str = ""


class CallEncoder:
    def __init__(self) -> None:
        self._requests = RequestEncoder()
        # By order. A call that is encoded again must not take new request numbers.
        self._written: dict[int, JsonObject] = {}

    def encode(self, call: Call, masker: Masker) -> JsonObject:
        requests = self._written.get(call.order)
        if requests is None:
            requests = self._written[call.order] = {
                "request": self._requests.encode(call.request, masker)
            }
            if call.provider_request:
                requests["provider_request"] = self._requests.encode(call.provider_request, masker)
        else:
            for request in requests.values():
                if "body" in request:
                    request["body"] = _mask_blob_again(request["body"], masker)
        optional = {
            "provider_response": call.provider_response
            and encode_response(call.provider_response, masker),
            "retry": call.retry,
            "provider": call.provider,
            "vendor": call.vendor,
            "api_headers": call.api_headers,
            "edited_results": call.edited_results,
            "restored_results": {
                at: _WireRestored.of(each) for at, each in call.restored_results.items()
            },
            "stale": call.stale,
            "dropped": call.dropped,
        }
        given: JsonObject = {name: value for name, value in optional.items() if value}
        if call.repeats is not None:
            given["repeats"] = call.repeats
        return {**requests, "response": encode_response(call.response, masker), **given}


def mask_bodies_again(line: bytes, masker: Masker) -> bytes:
    """Masks streams and base64 bodies, where a search of the line itself would miss a secret."""
    wire = split_object(line)
    for side in wire.keys() & {"response", "provider_response"}:
        wire[side] = Raw(encode(encode_response(decode_response(wire[side]).response(), masker)))
    for side in wire.keys() & {"request", "provider_request"}:
        request = split_object(wire[side])
        if "body" in request:
            body = _mask_blob_again(parse(bytes(request["body"])), masker)
            wire[side] = Raw(encode(request | {"body": body}))
    return encode(wire)


def _mask_blob_again(body: JsonObject, masker: Masker) -> JsonObject:
    if "base64" not in body:
        return body
    rest = {name: value for name, value in body.items() if name != "base64"}
    return rest | encode_body(b64decode(body["base64"]), masker)


def decode_call(line: CallFields, requests: RequestDecoder) -> Call:
    start, duration = line.time_us
    if line.request is None or line.response is None:
        raise ValueError("it needs `request` and `response`, or `tool`, `outside` or `snapshot`")
    return Call(
        order=line.n,
        start_us=start,
        duration_us=duration,
        request=requests.request(line.request),
        response=line.response.response(),
        retry=line.retry,
        vendor=line.vendor,
        api_headers=dict(line.api_headers.items()),
        source=line.source,
        provider_request=requests.request(sent) if (sent := line.provider_request) else None,
        provider_response=answer.response() if (answer := line.provider_response) else None,
        repeats=line.repeats,
        edited_results=line.edited_results,
        restored_results={at: each.result() for at, each in line.restored_results.items()},
        stale=line.stale,
        dropped=line.dropped,
        provider=line.provider,
        inside=line.inside,
        trace=line.trace,
    )
