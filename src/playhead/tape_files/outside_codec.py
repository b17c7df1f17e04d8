"""An outside call's part of a record's line."""

from msgspec import Struct

from playhead.model.records import Fate, OutsideCall, OutsideRequest
from playhead.model.values import JsonObject
from playhead.secrets.masker import Masker
from playhead.tape_files.long_strings import LARGE_BODY
from playhead.tape_files.wire import CommonFields, WireResponse, encode_response


class WireOutside(Struct, forbid_unknown_fields=True):
    request: OutsideRequest
    fate: Fate = "answered"


def encode_outside(call: OutsideCall, masker: Masker) -> JsonObject:
    """The response stands where a model call's does, so that it is masked and laid out alike."""
    outside: JsonObject = {"request": call.request}
    if call.fate != "answered":
        outside["fate"] = call.fate
    response = encode_response(call.response, masker)
    if len(response.get("json", b"")) > LARGE_BODY:
        # As one string, a tape file holds it once, however often the agent fetched it.
        response["text"] = bytes(response.pop("json")).decode()
    return {"outside": outside, "response": response}


def decode_outside(
    line: CommonFields, outside: WireOutside, response: WireResponse | None
) -> OutsideCall:
    if response is None:
        raise ValueError("an outside call has no `response`")
    return OutsideCall(
        order=line.n,
        start_us=line.time_us[0],
        duration_us=line.time_us[1],
        request=outside.request,
        response=response.response(),
        fate=outside.fate,
        source=line.source,
        inside=line.inside,
    )
