"""Applies a fork's changes to Responses requests.

A fork cannot count on the provider to hold what was replayed, and must not add to it.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile

from playhead.model.messages import SYSTEM_ROLES
from playhead.model.records import Request
from playhead.model.values import Json, JsonObject, as_text, digest, parse
from playhead.providers.dialect import Given
from playhead.providers.fields import rest

CREATES_CONVERSATION = re.compile(r"/conversations/?(\?|$)")
CONVERSATION_IN_PATH = re.compile(r"/conversations/([^/?]+)(/items)?(?:/([^/?]+))?")

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "local_shell_call_output")
_NEED_AN_ID = ("computer_call", "local_shell_call")


def inline_state(body: JsonObject, given: Sequence[Given]) -> None:
    answers = {each.answer.get("id"): each for each in given if "output" in each.answer}
    items = _as_items(body.get("input"))
    conversation = body.get("conversation")
    conversation = conversation.get("id") if isinstance(conversation, dict) else conversation
    if conversation and (earlier := _conversation_items(conversation, given)) is not None:
        del body["conversation"]
        items = earlier + items
    while _must_inline(previous := answers.get(body.get("previous_response_id") or "")):
        assert previous is not None
        # Popped, so that answers which name each other cannot loop.
        del answers[body.pop("previous_response_id")]
        envelope = previous.call.request.envelope
        items = _sent_items(previous.call.request) + previous.answer["output"] + items
        if envelope.previous_answer:
            body["previous_response_id"] = envelope.previous_answer
        elif envelope.conversation:
            items = (_conversation_items(envelope.conversation, given, previous) or []) + items
    held = {
        item["id"]: item
        for each in given
        if each.call.source != "live"
        for item in each.answer.get("output") or ()
        if item.get("id")
    }
    items = [held.get(item.get("id"), item) if _is_reference(item) else item for item in items]
    if items != _as_items(body.get("input")):
        body["input"] = items


def _must_inline(previous: Given | None) -> bool:
    return previous is not None and previous.call.source != "live"


def _conversation_items(
    conversation: str, given: Sequence[Given], until: Given | None = None
) -> list[JsonObject] | None:
    """None unless the conversation's creation was replayed: otherwise it is not the tape's."""
    items: list[JsonObject] | None = None
    for each in given:
        envelope = each.call.request.envelope
        if each is until:
            break
        if CREATES_CONVERSATION.search(envelope.path) and each.answer.get("id") == conversation:
            if each.call.source != "live":
                items = _as_items(parse(envelope.fields.get("items", b"null")))
        elif items is None:
            continue
        elif envelope.conversation == conversation:
            items += _sent_items(each.call.request) + (each.answer.get("output") or [])
        elif (named := CONVERSATION_IN_PATH.search(envelope.path)) and named[1] == conversation:
            if envelope.method == "POST" and named[2]:
                items += _as_items(parse(envelope.fields.get("items", b"null")))
            elif envelope.method == "DELETE" and named[3]:
                items = [item for item in items if item.get("id") != named[3]]
    return items


def _as_items(value: Json) -> list[JsonObject]:
    return [{"role": "user", "content": value}] if isinstance(value, str) else list(value or ())


def _sent_items(request: Request) -> list[JsonObject]:
    return [parse(entry.raw) for entry in request.history.entries()]


def _is_reference(item: JsonObject) -> bool:
    return (item.get("type") or item.get("role") or "item_reference") == "item_reference"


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


def drop_signed_reasoning(body: JsonObject, path: str, given: Sequence[Given]) -> list[str]:
    """Keep a replayed answer's ids only where its reasoning can go with them.

    The provider looks an id up, and may have forgotten it. Reasoning that carries its encrypted
    content needs no lookup, but must be followed by its items under their own ids.
    """
    if not isinstance(body.get("input"), list):
        return []
    sent = {item.get("id"): item for item in body["input"]}
    void: set[str] = set()
    dropped: set[str] = set()
    # The calls that followed dropped reasoning.
    orphans: set[str] = set()
    for each in given:
        if each.call.source == "live":
            continue
        output = [item for item in each.answer.get("output") or () if item.get("id") in sent]
        thoughts = [sent[item["id"]] for item in output if item.get("type") == "reasoning"]
        if thoughts and each.call.sent.envelope.model != body.get("model"):
            dropped.add("reasoning of another model")
        elif not all(item.get("encrypted_content") for item in thoughts):
            dropped.add("reasoning that only the provider held")
        elif thoughts and output[-1].get("type") == "reasoning":
            dropped.add("reasoning that no item follows")
        elif thoughts:
            continue
        void.update(item["id"] for item in output if item.get("id"))
        after_thought = dropwhile(lambda item: item.get("type") != "reasoning", output)
        orphans.update(item["id"] for item in after_thought if item.get("id"))
    for at, item in enumerate(body["input"]):
        if item.get("id") in orphans and item.get("type", "").endswith("_call"):
            if item["type"] in _NEED_AN_ID:
                body["input"][at] = item | {"id": _other_id(item["id"])}
            elif item.get("call_id") or item["type"] == "tool_search_call":
                body["input"][at] = rest(item, "id")
            else:
                body["input"][at] = _as_message(item)
                dropped.add("hosted tool calls that need that reasoning, replaced by text")
    body["input"] = [
        _without_id(item) if item.get("id") in void else item
        for item in body["input"]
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
