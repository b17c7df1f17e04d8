"""Applies a fork's changes to chat completions requests."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from playhead.model.messages import SYSTEM_ROLES
from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.dialect import Given, Origin, Signing

_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/]+")


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    """Any request of this API can take them."""


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    return item


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    item["content"] = as_text(result)


def set_model(body: JsonObject, path: str, model: str) -> str:
    body["model"] = model
    # Azure picks the model by the deployment in the path, whatever the body says.
    return _DEPLOYMENT.sub(lambda _: quote(model, safe=""), path)


def set_system(body: JsonObject, system: str) -> None:
    messages = body["messages"]
    count = next(
        (i for i, each in enumerate(messages) if each.get("role") not in SYSTEM_ROLES),
        len(messages),
    )
    role = messages[0]["role"] if count else "system"
    messages[:count] = [{"role": role, "content": system}] if system else []


def signatures(given: Given) -> Iterator[tuple[str, Origin]]:
    for choice in given.answer.get("choices") or ():
        for _, _, signature in _signatures(choice.get("message") or {}):
            yield signature, Origin(given.call.sent.envelope.model)


def origin_of(body: JsonObject, path: str) -> Origin:
    return Origin(body.get("model"))


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    dropped = False
    for message in items if signing.has_other_model else ():
        for holder, name, signature in _signatures(message):
            if signing.is_foreign(signature):
                holder.pop(name, None)
                dropped = True
    return ["signed reasoning of another model"] if dropped else []


def _signatures(message: JsonObject) -> list[tuple[JsonObject, str, str]]:
    """Each signature, after the object and the field that hold it."""
    found = [
        (message, "reasoning_details", detail.get("signature") or detail.get("data"))
        for detail in message.get("reasoning_details") or ()
    ]
    found += [
        (call, "extra_content", as_text(call["extra_content"]))
        for call in message.get("tool_calls") or ()
        if call.get("extra_content")
    ]
    return [each for each in found if each[2]]
