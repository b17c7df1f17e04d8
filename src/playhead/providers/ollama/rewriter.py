"""Applies a fork's changes to Ollama chat requests."""

from collections.abc import Iterable
from itertools import dropwhile

from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.dialect import Given, Origin, Signing


def check_overrides(body: JsonObject, model: str | None, system: str | None) -> None:
    """Any request of this API can take them."""


def find_result(item: JsonObject, ordinal: int) -> JsonObject:
    return item


def set_result(item: JsonObject, ordinal: int, result: Json) -> None:
    item["content"] = as_text(result)
    item.pop("images", None)


def set_model(body: JsonObject, path: str, model: str) -> str:
    body["model"] = model
    return path


def set_system(body: JsonObject, system: str) -> None:
    others = dropwhile(lambda item: item.get("role") == "system", body.get("messages") or ())
    body["messages"] = [*([{"role": "system", "content": system}] if system else ()), *others]


def signatures(given: Given) -> Iterable[tuple[str, Origin]]:
    """Ollama signs nothing."""
    return ()


def origin_of(body: JsonObject, path: str) -> Origin:
    return Origin()


def drop_signed_reasoning(items: list[JsonObject], signing: Signing) -> list[str]:
    return []
