"""What the playground may change, and the bounds of each."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
    "systemPrompts": "step numbers, each with a string of at most 50,000 characters",
    "temperature": "a number from 0 to 2",
    "maxTokens": "a whole number from 1 to 128,000",
    "messages": "a list of one or more {role, content}, both strings, with no other keys",
    "step": "a whole number, 0 or more",
    "allowHostedTools": "true or false",
}
_FIELD = re.compile(r"^(Step \d+: )?(\w+)(?=[:\[])|`(\w+)`")

_Prompt = Annotated[str, Meta(max_length=50_000)]
_Step = Annotated[int, Meta(ge=0)]


class OverrideMessage(Struct, frozen=True, forbid_unknown_fields=True):
    role: str
    content: str


class Known(Struct, frozen=True, rename="camel"):
    model: Annotated[str, Meta(min_length=1, max_length=200)] | UnsetType = UNSET
    system_prompt: _Prompt | UnsetType = UNSET
    temperature: Annotated[float, Meta(ge=0, le=2)] | UnsetType = UNSET
    max_tokens: Annotated[int, Meta(ge=1, le=128_000)] | UnsetType = UNSET
    messages: Annotated[list[OverrideMessage], Meta(min_length=1)] | UnsetType = UNSET
    step: _Step | UnsetType = UNSET
    allow_hosted_tools: bool = False
    system_prompts: dict[Annotated[str, Meta(pattern=r"^[0-9]{1,9}$")], _Prompt] = {}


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
    systems: dict[int, str] = {}
    """Each replaces the prompt of that step, wherever it is used. `system` replaces the rest."""

    def as_given(self) -> JsonObject:
        """What `read_overrides` reads this from."""
        given = {
            "model": self.model,
            "systemPrompt": self.system,
            "systemPrompts": {str(step): text for step, text in self.systems.items()} or None,
            "temperature": self.temperature,
            "maxTokens": self.max_tokens,
            "messages": msgspec.to_builtins(self.messages),
            "step": self.step,
            "allowHostedTools": self.allow_hosted_tools or None,
        }
        return {name: value for name, value in given.items() if value is not None} | self.extra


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
    extra = provider_parameters(given)
    if reserved := sorted(_RESERVED & extra.keys()):
        raise UsageError(f"{reserved[0]}: the playground sets this itself. Leave it out.")
    systems = {int(step): text for step, text in known.system_prompts.items()}
    for name in extra:
        if _SAME_AS.get(name) in given or (_SAME_AS.get(name) == "systemPrompt" and systems):
            raise UsageError(f"{name}: `{_SAME_AS[name]}` sets this too. Give only one of them.")
    model, system, temperature, max_tokens, messages, step, allow, _ = (
        None if value is UNSET else value for value in msgspec.structs.astuple(known)
    )
    return TryOverrides(
        model, system, temperature, max_tokens, messages, step, bool(allow), extra, systems=systems
    )


def provider_parameters(given: JsonObject) -> JsonObject:
    own = Known.__struct_encode_fields__
    return {name: value for name, value in given.items() if name not in own}


@contextmanager
def fields_called(names: Mapping[str, str]) -> Iterator[None]:
    """A refusal names overrides as the route does. This gives them the names that the user saw."""

    def renamed(found: re.Match[str]) -> str:
        name = names.get(found[2] or found[3])
        return found[0] if name is None else (found[1] or "") + name

    try:
        yield
    except UsageError as error:
        raise type(error)(_FIELD.sub(renamed, str(error))) from None


def _invalid(error: msgspec.ValidationError) -> UsageError:
    cause, _, place = str(error).replace("`key` in ", "").rpartition(" - at `$.")
    place = place.rstrip("`")
    field = re.split(r"[.\[]", place.removeprefix("overrides."))[0]
    if cause and field in _RULES:
        place = place.removesuffix("[...]")
        return UsageError(f"{place}: must be {_RULES[field]}.")
    return UsageError(f"{str(error)[:200]}. The body takes `traceId` and `overrides`.")
