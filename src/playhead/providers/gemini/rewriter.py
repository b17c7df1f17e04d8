"""Applies a fork's changes to Gemini requests."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from playhead.model.errors import UsageError
from playhead.model.values import Json, JsonObject
from playhead.providers.dialect import Given, Origin, Signing
from playhead.providers.gemini.answers import UNSIGNED
from playhead.providers.gemini.requests import camel, camel_keys, standard_base64

MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:?]+(?=:)")


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    found: list[JsonObject] = [
        each for part in item["parts"] if (each := camel_keys(part).get("functionResponse"))
    ]
    return found[ordinal]


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    found = find_result(item, ordinal)
    found.pop("parts", None)
    found["response"] = result if isinstance(result, dict) else {"result": result}


def set_model(body: JsonObject, path: str, model: str) -> str:
    return MODEL_IN_PATH.sub(lambda _: quote(model.removeprefix("models/"), safe=""), path)


def set_system(body: JsonObject, system: str) -> None:
    _remove(body, "systemInstruction")
    if system:
        body["systemInstruction"] = {"parts": [{"text": system}]}


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    cache = camel_keys(body).get("cachedContent")
    if cache and (model is not None or system is not None):
        what = "model" if system is None else "system prompt"
        raise UsageError(
            f"The {what} cannot be changed: it is fixed by the cached content {cache!r}, which "
            "the provider holds. Fork without that override, or record without the cache."
        )


def signatures(given: Given) -> Iterator[tuple[str, Origin]]:
    for candidate in given.answer.get("candidates") or ():
        for part in (candidate.get("content") or {}).get("parts") or ():
            if (signature := _signature(part)) not in ("", UNSIGNED):
                yield signature, Origin(given.call.sent.envelope.model)


def origin_of(body: JsonObject, path: str) -> Origin:
    named = MODEL_IN_PATH.search(path)
    return Origin(unquote(named[0]) if named else None)


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    dropped = False
    # A model that signs nothing leaves calls that a model which demands signatures rejects.
    for content in items if signing.now.model and signing.has_other_model else ():
        parts = content.get("parts") or []
        for part in parts:
            if signing.is_foreign(_signature(part)):
                _remove(part, "thoughtSignature")
                dropped = True
        first_call = next((part for part in parts if "functionCall" in camel_keys(part)), None)
        if first_call is not None and not _signature(first_call):
            first_call["thoughtSignature"] = UNSIGNED
    return ["thought signatures of another model"] if dropped else []


def _signature(part: JsonObject) -> str:
    return standard_base64(camel_keys(part).get("thoughtSignature") or "")


def _remove(item: JsonObject, name: str) -> None:
    for spelling in [each for each in item if camel(each) == name]:
        del item[spelling]
