"""Applies a fork's changes to Ollama chat requests."""

from collections.abc import Sequence
from itertools import dropwhile

from playhead.model.values import Json, JsonObject, as_text
from playhead.providers.dialect import Given


def inline_state(body: JsonObject, given: Sequence[Given]) -> None:
    """A request of this API holds its whole history."""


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


def drop_signed_reasoning(body: JsonObject, path: str, given: Sequence[Given]) -> list[str]:
    """Ollama signs nothing."""
    return []
