"""Applies a fork's changes to Responses requests."""

from collections.abc import Iterator
from itertools import dropwhile

from playhead.model.messages import SYSTEM_ROLES
from playhead.model.values import Json, JsonObject, as_text, digest
from playhead.providers.dialect import Given, Origin, Signing
from playhead.providers.fields import rest

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_NEED_AN_ID = ("computer_call", "local_shell_call")


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    """Any request of this API can take them."""


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    return item


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    item["output"] = as_text(result) if item["type"] in _TEXT_OUTPUTS else result


def set_model(body: JsonObject, path: str, model: str) -> str:
    body["model"] = model
    return path


def set_system(body: JsonObject, system: str) -> None:
    body["instructions"] = system
    if not system:
        del body["instructions"]
    items = body.get("input")
    while isinstance(items, list) and items and _is_system_message(items[0]):
        del items[0]


def _is_system_message(item: JsonObject) -> bool:
    return item.get("role") in SYSTEM_ROLES and "content" in item


def signatures(given: Given) -> Iterator[tuple[str, Origin]]:
    """An item's id stands for its signature. The provider still holds those of a live answer."""
    output = () if given.call.source == "live" else given.answer.get("output") or ()
    items = tuple((item.get("id"), item.get("type")) for item in output)
    origin = Origin(given.call.sent.envelope.model, items=items)
    return ((item_id, origin) for item_id, _ in items if item_id)


def origin_of(body: JsonObject, path: str) -> Origin:
    return Origin(body.get("model"))


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    """Keep a replayed answer's ids only where its reasoning can go with them.

    The provider looks an id up, and may have forgotten it. Reasoning that carries its encrypted
    content needs no lookup, but must be followed by its items under their own ids.
    """
    here = {item["id"]: item for item in items if item.get("id")}

    def sent(item_id: str) -> JsonObject:
        # Some clients put a result between the items of one answer, which then spans turns.
        return here.get(item_id) or signing.item(item_id) or {}

    void: set[str] = set()
    dropped: set[str] = set()
    # The calls that followed dropped reasoning.
    orphans: set[str] = set()
    for answer in {origin for item_id in here for origin in signing.origins(item_id)}:
        output = [(name, kind) for name, kind in answer.items if not name or sent(name)]
        thoughts = [sent(name) for name, kind in output if name and kind == "reasoning"]
        if thoughts and answer.model != signing.now.model:
            dropped.add("reasoning of another model")
        elif not all(item.get("encrypted_content") for item in thoughts):
            dropped.add("reasoning that only the provider held")
        elif thoughts and output[-1][1] == "reasoning":
            dropped.add("reasoning that no item follows")
        elif thoughts:
            continue
        void.update(name for name, _ in output if name)
        after_thought = dropwhile(lambda each: each[1] != "reasoning", output)
        orphans.update(name for name, _ in after_thought if name)
    for at, item in enumerate(items):
        if item.get("id") in orphans and item.get("type", "").endswith("_call"):
            if item["type"] in _NEED_AN_ID:
                items[at] = item | {"id": _other_id(item["id"])}
            elif item.get("call_id") or item["type"] == "tool_search_call":
                items[at] = rest(item, "id")
            else:
                items[at] = _as_message(item)
                dropped.add("hosted tool calls that need that reasoning, replaced by text")
    items[:] = [
        _without_id(item) if item.get("id") in void else item
        for item in items
        if item.get("id") not in void or item.get("type") != "reasoning"
    ]
    return sorted(dropped)


def _other_id(item_id: str) -> str:
    """One that the provider ties to no reasoning. It is the same in each request, for the cache."""
    return f"{item_id.partition('_')[0]}_{digest(item_id.encode()).hex()[:32]}"


def _as_message(call: JsonObject) -> JsonObject:
    """A hosted call is refused without its id. Left out, it might be made again."""
    image = ("result",) if call["type"] == "image_generation_call" else ()
    return {
        "role": "assistant",
        "content": f"I made this call: {as_text(rest(call, 'id', *image))}",
    }


def _without_id(item: JsonObject) -> JsonObject:
    kind = item.get("type", "message")
    if kind == "message" and isinstance(item["content"], list):
        # Without an id, the API takes an assistant's message only in its plain form.
        text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
        return rest(item, "id", "status") | {"content": text}
    return rest(item, "id") if kind in ("message", "function_call", "custom_tool_call") else item
