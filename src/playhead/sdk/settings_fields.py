"""What the fields of a pydantic-settings class would be given.

The class is never built: that may run validators with effects, or fail for lack of a key.
"""

import gc
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple, get_args

from playhead.sdk.code_names import names_in

_READS_ALL = ("model_dump", "model_dump_json")
_CACHED_FUNCTION = type(cache(id))


class SettingsField(NamedTuple):
    path: str
    owner: str
    names: tuple[str, ...]
    """Its own, and that of its variable."""
    given: object
    """None if neither the environment nor a file sets it."""
    default: object
    is_required: bool


def is_settings_class(value: object) -> bool:
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)
    return base is not None and issubclass(type(value), type) and base in value.__mro__[1:]  # type: ignore[attr-defined]


def settings_fields(
    settings: Any, named: Collection[str], options: dict[str, Any]
) -> Iterator[SettingsField]:
    """Those that are `named`. `options` are such as `env_file`, where a call gives them."""
    is_dumped = any(each in named for each in _READS_ALL)

    def fields_of(model: Any, path: str, outer: dict[str, Any]) -> Iterator[SettingsField]:
        fields = {name: it for name, it in model.model_fields.items() if name in named}
        if not fields and is_dumped and (outer or model is settings):
            fields = model.model_fields
        sources = _sources(model, options) if fields and is_settings_class(model) else []
        for name, field in fields.items():
            variable, given = _look_up(sources, name, field)
            given = outer.get(name, outer.get(name.lower(), outer.get(field.alias, given)))
            kinds = (field.annotation, *get_args(field.annotation))
            if inner := next((each for each in kinds if hasattr(each, "model_fields")), None):
                if inner.__name__ not in passed:
                    passed.append(inner.__name__)
                    yield from fields_of(inner, f"{path}.{name}", given or {})
                    passed.pop()
                continue
            if any(hasattr(each, "get_secret_value") for each in kinds):
                continue  # A key, whatever its name.
            is_required = field.is_required()
            default = None if is_required or field.default_factory else field.default
            yield SettingsField(
                f"{path}.{name}",
                model.__name__,
                (name, variable),
                _as_typed(given, kinds),
                default,
                is_required,
            )

    passed = [settings.__name__]
    with suppress(Exception):
        yield from fields_of(settings, settings.__name__, {})


def cached_settings(function: object) -> list[Any]:
    """What an `lru_cache` holds, where a test may have changed it. Calling it could build one."""
    if type(function) is not _CACHED_FUNCTION or "pydantic_settings" not in sys.modules:
        return []
    if function.cache_info().currsize != 1:
        return []
    held = gc.get_referents(function)
    held += [inner for each in held if type(each) is dict for inner in each.values()]
    return [each for each in held if is_settings_class(type(each))]


def validators(settings: Any, named: Collection[str]) -> Iterator[object]:
    """The code that may give a `named` field its value: custom sources, and validators."""
    yield settings.settings_customise_sources.__func__
    decorators = settings.__pydantic_decorators__
    for each in decorators.field_validators.values():
        if any(name in named for name in each.info.fields):
            yield each.func
    for each in (
        settings.model_post_init,
        *(it.func for it in decorators.model_validators.values()),
    ):
        if type(each) is not FunctionType or any(n in named for n in names_in(each).assigned):
            yield each


def _sources(settings: Any, options: dict[str, Any]) -> list[Any]:
    """The library's own readers know the prefix, the aliases and the rule for case."""
    library = sys.modules["pydantic_settings"]
    shared = {name: it for name, it in options.items() if name in ("env_prefix", "case_sensitive")}
    file = {"env_file": options["env_file"]} if "env_file" in options else {}
    return [
        library.DotEnvSettingsSource(settings, **shared, **file),
        library.EnvSettingsSource(settings, **shared),
    ]


def _look_up(sources: list[Any], name: str, field: Any) -> tuple[str, Any]:
    """The variable's name, and its value. A later source wins."""
    variable, given = name, None
    for source in sources:
        value, key, is_complex = source.get_field_value(field, name)
        with suppress(ValueError):
            value = source.prepare_field_value(name, field, value, is_complex)
        if value is not None or given is None:
            variable = key if field.validation_alias else source.env_prefix + key
            given = given | value if type(given) is type(value) is dict else value
    return variable, given


def _as_typed(given: object, kinds: tuple[Any, ...]) -> object:
    """So that `true` in a variable equals a default of `True`."""
    from pydantic import TypeAdapter

    for kind in (bool, float):
        if kind in kinds and given is not None:
            with suppress(ValueError):
                return TypeAdapter(kind).validate_python(given)
    return given
