"""What the playground may change, and the bounds of each."""

import re
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from playhead.model.errors import UsageError
from playhead.model.values import Json, JsonObject

TRACE_ID = r"^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$"
_RFC_9562 = re.compile(r"(?i).{14}[1-8].{4}[89ab].*|[0-]+|[f-]+")
# These would change what is compared, how the answer arrives, or the recorded run's own state.
_RESERVED = frozenset(
    {
        "background",
        "contents",
        "conversation",
        "input",
        "previous_response_id",
        "stream",
        "stream_options",
    }
)
# The providers' own names for an override. Given both, one would be lost.
_SAME_AS = {
    "instructions": "systemPrompt",
    "system": "systemPrompt",
    "systemInstruction": "systemPrompt",
    "max_completion_tokens": "maxTokens",
    "max_output_tokens": "maxTokens",
    "max_tokens": "maxTokens",
    "maxOutputTokens": "maxTokens",
}
_RULES = {
    "traceId": "a UUID, such as the `trace_id` of a run",
    "overrides": "an object",
    "model": "a name of 1 to 200 characters",
    "systemPrompt": "a string of at most 50,000 characters",
    "temperature": "a number from 0 to 2",
    "maxTokens": "a whole number from 1 to 128,000",
    "messages": "a list of one or more {role, content}, both strings, with no other keys",
    "step": "a whole number, 0 or more",
    "allowHostedTools": "true or false",
}


class OverrideMessage(Struct, frozen=True, forbid_unknown_fields=True):
    role: str
    content: str


class Known(Struct, frozen=True, rename="camel"):
    model: Annotated[str, Meta(min_length=1, max_length=200)] | UnsetType = UNSET
    system_prompt: Annotated[str, Meta(max_length=50_000)] | UnsetType = UNSET
    temperature: Annotated[float, Meta(ge=0, le=2)] | UnsetType = UNSET
    max_tokens: Annotated[int, Meta(ge=1, le=128_000)] | UnsetType = UNSET
    messages: Annotated[list[OverrideMessage], Meta(min_length=1)] | UnsetType = UNSET
    step: Annotated[int, Meta(ge=0)] | UnsetType = UNSET
    allow_hosted_tools: bool = False


class TryRequest(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    trace_id: Annotated[str, Meta(pattern=TRACE_ID, max_length=36)]
    overrides: Known = Known()


class TryOverrides(Struct, frozen=True):
    model: str | None = None
    system: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    messages: list[OverrideMessage] | None = None
    step: int | None = None
    allow_hosted_tools: bool = False
    extra: JsonObject = {}
    otel_trace_id: str | None = None
    """Picks the steps of one of the run's traces."""


def is_rfc_uuid(trace_id: str) -> bool:
    return _RFC_9562.fullmatch(trace_id) is not None


def read_request(body: Json) -> tuple[str, TryOverrides]:
    """Raises UsageError, naming the field."""
    try:
        asked = msgspec.convert(body, TryRequest)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    return asked.trace_id.lower(), read_overrides(body.get("overrides", {}))


def read_overrides(given: JsonObject) -> TryOverrides:
    try:
        known = msgspec.convert(given, Known)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    extra = {
        name: value for name, value in given.items() if name not in Known.__struct_encode_fields__
    }
    if reserved := sorted(_RESERVED & extra.keys()):
        raise UsageError(f"{reserved[0]}: the playground sets this itself. Leave it out.")
    for name in extra:
        if _SAME_AS.get(name) in given:
            raise UsageError(f"{name}: {_SAME_AS[name]} sets this too. Give only one of them.")
    model, system, temperature, max_tokens, messages, step, allow = (
        None if value is UNSET else value for value in msgspec.structs.astuple(known)
    )
    return TryOverrides(model, system, temperature, max_tokens, messages, step, bool(allow), extra)


def _invalid(error: msgspec.ValidationError) -> UsageError:
    cause, _, place = str(error).rpartition(" - at `$.")
    place = place.rstrip("`")
    field = re.split(r"[.\[]", place.removeprefix("overrides."))[0]
    if cause and field in _RULES:
        return UsageError(f"{place}: must be {_RULES[field]}.")
    return UsageError(f"{str(error)[:200]}. The body takes `traceId` and `overrides`.")
