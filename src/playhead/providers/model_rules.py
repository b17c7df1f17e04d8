"""What each model takes. `python -m tests.providers.model_table` writes the table."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

TABLE = Path(__file__).with_name("model_rules.json")

# Some routers leave out what a model refuses, and others pass the refusal on. Under any other
# prefix, a name may be that of someone's own model.
_ROUTED = r"(?:[^/]+/)*(?:anthropic|azure|gemini|google|openai|vertex_ai)/"
_FAMILY = re.compile(
    rf"(?:{_ROUTED})?(?:ft:|models/|.*\banthropic\.)?((?:(gpt|claude|gemini)-|o(?=\d))[^/:@]*)"
)
# Longer numbers are dates and sizes.
_VERSION = re.compile(r"(?<!\d)(\d)(?:[.-](\d\d?)(?![\dkb]))?(?!\d)")
_LATEST = (99, 0)
_BEDROCK = "bedrock:"
# After any ARN and any geography.
_BEDROCK_ID = re.compile(r"(?:arn:.*/)?(?:[a-z-]+\.)?((ai21|[a-z]+)\.[a-z].*)")


class ModelRules(msgspec.Struct, frozen=True, omit_defaults=True):
    maker: Literal["openai", "anthropic", "google", "other"]
    reasons: Literal["never", "on_request", "by_default", "always"] = "never"
    efforts: tuple[str, ...] = ()
    """The levels of reasoning that can be asked for."""
    sampling: Literal["taken", "unless_reasoning", "refused", "ignored"] = "taken"
    max_tokens: int | None = None
    takes: frozenset[str] = frozenset()
    """What only some of its maker's models take."""
    refuses: frozenset[str] = frozenset()
    """What most of them take."""


class _Name(NamedTuple):
    family: str
    version: tuple[int, ...]
    words: frozenset[str]


@lru_cache(maxsize=256)
def rules_of(model: str) -> ModelRules | None:
    """A model that the table lacks is taken to be like its newest sibling that is no newer."""
    if (name := _read_name(model)) is None:
        return None
    older = [it for it in _table() if it.family == name.family and it.version <= name.version]
    alike = [it for it in older if it.words <= name.words]
    generation = max((it.version[:1] for it in older), default=())
    siblings = (
        [it for it in alike if it.version == name.version]
        or [it for it in alike if it.words and it.version[:1] == generation]
        or [it for it in older if it.version]
    )
    best = max(siblings, key=lambda it: (it.version, it in alike, len(it.words)), default=None)
    return _table()[best] if best else None


def maker_on_bedrock(model: str) -> str:
    """Empty where the id does not tell, as in the ARN of an application's profile."""
    return found[2] if (found := _BEDROCK_ID.fullmatch(model)) else ""


@lru_cache(maxsize=256)
def converse_rules(model: str) -> ModelRules | None:
    """What Converse takes for a model: the last row of its maker that begins most like it."""
    if not (found := _BEDROCK_ID.fullmatch(model)):
        return None
    siblings = [name for name in _rows() if name.startswith(f"{_BEDROCK}{found[2]}.")]
    start = _BEDROCK + found[1]
    while siblings and not (alike := [name for name in siblings if name.startswith(start)]):
        start = start[:-1]
    return _rows()[alike[-1]] if siblings else None


@cache
def _rows() -> dict[str, ModelRules]:
    return msgspec.json.decode(TABLE.read_bytes(), type=dict[str, ModelRules])


@cache
def _table() -> dict[_Name, ModelRules]:
    return {name: rules for model, rules in _rows().items() if (name := _read_name(model))}


def _read_name(model: str) -> _Name | None:
    if not (found := _FAMILY.match(model.lower())):
        return None
    family = found[2] or "o"
    tail = found[1].removeprefix(family)
    words = frozenset(re.findall(r"[a-z]+", tail))
    if number := _VERSION.search(tail):
        return _Name(family, (int(number[1]), int(number[2] or 0)), words)
    return _Name(family, _LATEST if "latest" in words else (), words)
