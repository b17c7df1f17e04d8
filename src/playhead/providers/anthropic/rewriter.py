"""Applies a fork's changes to Anthropic Messages requests."""

from collections.abc import Callable, Iterator

from playhead.model.errors import UsageError
from playhead.model.history import Entry
from playhead.model.records import Envelope
from playhead.model.values import Json, JsonObject, as_text, encode, fingerprint, parse
from playhead.providers.anthropic.requests import normalise
from playhead.providers.dialect import Given, HeldState, Inlined, Origin, Signing

# A thinking block's signature covers these, and every message before the block.
_SIGNED_FIELDS = ("model", "system", "tools")


class Threads(HeldState):
    """A request of this API holds its whole history, unless it continues a thread."""

    _is_changed = False

    def add(self, given: Given) -> None:
        self._is_changed |= given.call.source == "edited" or given.call.stale

    def inline(self, envelope: Envelope, entries: list[Entry]) -> Inlined:
        thread = envelope.fields.get("thread") if self._is_changed else None
        if thread and (parse(thread) or {}).get("previous_message_id"):
            raise UsageError(
                "This call continues a thread that Anthropic holds, which lacks the fork's edits."
                " Fork with no edit before this step, or have the agent send its whole history."
            )
        return Inlined(entries)


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    """Any request of this API can take them."""


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    blocks: list[JsonObject] = [b for b in item["content"] if b.get("type") == "tool_result"]
    return blocks[ordinal]


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    block = find_result(item, ordinal)
    block["content"] = as_text(result)
    block.pop("is_error", None)
    if block.get("status") == "failed":
        del block["status"]


def set_model(body: JsonObject, path: str, model: str) -> str:
    body["model"] = model
    return path


def set_system(body: JsonObject, system: str) -> None:
    body["system"] = system
    if not system:
        del body["system"]


def signatures(given: Given) -> Iterator[tuple[str, Origin]]:
    return signed_blocks(given, _SIGNED_FIELDS, _signature)


def origin_of(body: JsonObject, path: str) -> Origin:
    return signed_for([normalise(name, body.get(name)) for name in _SIGNED_FIELDS])


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    return drop_invalid_thinking(items, signing, _signature)


def signed_for(fields: list[Json]) -> Origin:
    """`fields` are the signed ones, in the form that is compared, where 1.0 is 1."""
    return Origin(settings=fingerprint(parse(encode(fields))))


def signed_blocks(
    given: Given, names: tuple[str, ...], signature_of: Callable[[JsonObject], str | None]
) -> Iterator[tuple[str, Origin]]:
    """A live answer was signed over what the fork sends."""
    blocks = () if given.call.source == "live" else given.answer.get("content") or ()
    if found := [signature for block in blocks if (signature := signature_of(block)) is not None]:
        then = given.call.sent.envelope.compared
        fields = [then[name].value if name in then else None for name in names]
        origin = Origin(settings=b"stale") if given.call.stale else signed_for(fields)
        yield from ((signature, origin) for signature in found)


def drop_invalid_thinking(
    items: list[JsonObject], signing: Signing, signature_of: Callable[[JsonObject], str | None]
) -> list[str]:
    def origin(block: JsonObject) -> Origin | None:
        signature = signature_of(block)
        origins = () if signature is None else signing.origins(signature)
        return origins[-1] if origins else None

    # Dropping one block changes the prefix that every later one was signed over.
    dropping = signing.has_dropped
    for message in items:
        if isinstance(blocks := message.get("content"), list):
            dropping = dropping or any(origin(each) not in (None, signing.now) for each in blocks)
            if dropping:
                message["content"] = [each for each in blocks if origin(each) is None]
    items[:] = [each for each in items if each.get("content") != []]
    return ["thinking blocks signed for another model or history"] if dropping else []


def _signature(block: JsonObject) -> str | None:
    if block.get("type") in ("thinking", "redacted_thinking"):
        return block.get("signature") or block.get("data")
    return None
