"""What a tool reads in a library's modules: by name, or through a getter such as `get_runtime()`.

The variables behind a getter are found by the names in its code, none of which is run.
"""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import lru_cache
from importlib.util import resolve_name
from threading import current_thread
from types import FunctionType, MethodType, ModuleType
from typing import Any

from playhead.sdk.code_names import names_in
from playhead.sdk.global_entries import Uses
from playhead.sdk.object_parts import PER_CALLER, WHOLE, is_local, is_plain_mapping
from playhead.sdk.parameter_uses import Reads
from playhead.sdk.plain_objects import attributes_of, is_from_library
from playhead.sdk.run_contexts import config_data_for, context_data, is_run_context
from playhead.sdk.snapshot import Snapshot

# Other functions, such as one that runs an agent, read the library's own bookkeeping.
_GETTER = re.compile(
    r"(?!.*(span|trac|run_tree|logger|writer|async))"
    r"((\w*_)?(a?get|current|active|authenticated)(_\w+)?|\w*gettext|local(time|date)"
    r"|ensure_config|interrupt|__getattr__)"
)
_MOST_CALLS = 5
"""From the tool to the function that reads the variable."""
_PROXY = "__getattr__"
_METHODS = (MethodType, classmethod, staticmethod)
_ACCOUNT = ("api_key", "organization", "project")
"""Where a module is the client, as `stripe` is, it reads these for itself."""
_CHAINLIT_COPIES = {"id", "env", "chat_settings", "user", "chat_profile", "client_type"}
"""The fields of a session that `user_session.get` copies to what is stored."""
_OF_A_REQUEST = re.compile(r"(request|trace|span|correlation|run)(_?id)?")
_TEST_RUNNERS = re.compile(r"playhead|_?pytest\w*")


def has_settings(module: str) -> bool:
    return module == "sys" or _is_third_party(module)


def settings_in(module: Mapping[str, object], named: Set[str]) -> set[str]:
    """Those that count as globals do, such as `flask.g`. The rest of `sys` is the machine's."""
    if module["__name__"] == "sys":
        return {"argv"} & set(named)
    acting_for = {name for name in _ACCOUNT if type(module.get(name)) is str}
    return acting_for | {name for name in module.keys() & named if not name.startswith("_")}


def _is_third_party(module: str) -> bool:
    package = module.partition(".")[0]
    is_spared = package in sys.stdlib_module_names or _TEST_RUNNERS.fullmatch(package)
    return not is_spared and is_from_library(module)


def getter_values(
    snapshot: Snapshot, followed: Collection[object], uses: Uses
) -> dict[str, list[object]]:
    """By the name of the function that reads them."""
    values: dict[str, list[object]] = {}
    fields = uses.named
    if "current_thread" in fields or any(each is current_thread for each in followed):
        values["current_thread"] = [_named_keys(snapshot, vars(current_thread()), fields)]
    for each in followed:
        for getter, owner in _getters(each, fields):
            variables = _variables(getter, owner, len(sys.modules))
            held = [_value(snapshot, variable) for variable in variables]
            if owner and getter.__name__ == _PROXY:
                name, held = owner.__name__, [_named_keys(snapshot, it, fields) for it in held]
            else:
                name = getter.__name__
                held = [_what_counts(snapshot, it, name, uses) for it in held]
            if "copy_context" in names_in(getter).fields | names_in(getter).globals:
                held.append(_prefixed(snapshot, f"{_package(getter)}_", fields))
            if held:
                values.setdefault(name, []).extend(held)
    return values


def _what_counts(snapshot: Snapshot, value: Any, getter: str, uses: Uses) -> object:
    """Of a library's variable, which a tool reads through the function `getter`."""
    kind, reads = type(value), Reads(lambda name: name in uses.named or getter == f"get_{name}")
    if kind is dict and "configurable" in value:
        return config_data_for(getter, value, reads)
    if kind.__module__.startswith("opentelemetry."):  # Beside its spans.
        return [value[key] for key in value if key.startswith("baggage")]
    if kind.__name__ == "ChainlitContext":
        return _chainlit_data(snapshot, value.session, uses)
    return context_data(value, reads) if is_run_context(value) else value


def _chainlit_data(snapshot: Snapshot, session: Any, uses: Uses) -> list[object]:
    """The session's own fields, and those that the application stores."""
    own = attributes_of(session) | {"env": session.user_env}
    sessions = sys.modules["chainlit.user_session"].user_sessions
    stored = snapshot.parts(snapshot.parts(sessions).get(session.id, {}))
    is_key_computed = bool(uses.attributes["user_session"] - {"set"})
    keys = (stored.keys() if is_key_computed else stored.keys() & uses.named) - _CHAINLIT_COPIES
    fields = (own.keys() & uses.named) | (_CHAINLIT_COPIES if is_key_computed else set())
    return [
        {name: own.get(name) for name in sorted(fields - {"id"})},
        {key: stored[key] for key in sorted(keys, key=str)},
    ]


def _prefixed(snapshot: Snapshot, prefix: str, fields: Set[str]) -> list[object]:
    """The context variables that a library makes for each key, as structlog does."""
    variables = (each for each in copy_context() if each.name.startswith(prefix))
    held = {each.name.removeprefix(prefix): _value(snapshot, each) for each in variables}
    return [
        (name, it)
        for name, it in sorted(held.items())
        if it is not ... and (name in fields or not _OF_A_REQUEST.fullmatch(name))
    ]


def _named_keys(snapshot: Snapshot, held: object, fields: Set[str]) -> object:
    if not is_plain_mapping(held):
        return held
    parts = snapshot.parts(held)
    return {key: parts[key] for key in parts.keys() & fields if not key.startswith("_")}


def _getters(value: Any, fields: Set[str]) -> Iterator[tuple[FunctionType, type | None]]:
    """Each with its class. The methods of an object read that object, which is compared."""
    if not _package(value):
        return
    kind = type(value)
    found: list[tuple[Any, type | None]] = [(value, None)]
    if kind.__name__ == "LazyProxy":
        found = [(object.__getattribute__(value, "_func"), None)]
    elif issubclass(kind, type):
        members = _members(value, fields)
        found = [(each.__func__, value) for each in members if type(each) in _METHODS]
    elif kind is not FunctionType and kind.__dictoffset__ and not attributes_of(value):
        found = [(each, kind) for each in _members(kind, {*fields, _PROXY})]
    for each, owner in found:
        if type(each) is FunctionType and _package(each) and _GETTER.fullmatch(each.__name__):
            yield each, owner


def _value(snapshot: Snapshot, variable: object) -> object:
    if not issubclass(type(variable), PER_CALLER):
        return snapshot.behind(variable)
    parts = snapshot.parts(variable)
    return parts[WHOLE] if type(variable) is ContextVar else parts


@lru_cache(maxsize=1024)
def _variables(getter: FunctionType, owner: type | None, _modules: int) -> tuple[object, ...]:
    """Sought again after an import, since a library may load the variable's module late."""
    found: dict[int, object] = {}
    is_proxy = getter.__name__ == _PROXY
    calls: dict[FunctionType, tuple[object, Set[str]]] = {getter: (owner, frozenset())}
    for _ in range(_MOST_CALLS):
        callers, calls = calls, {}
        for caller, (receiver, passed) in callers.items():
            fields = names_in(caller).fields | passed
            for each, holder in _named_by(caller, receiver, fields):
                # A proxy such as `dspy.settings` falls back on a dict of its module.
                if _is_variable(each) or (is_proxy and caller is getter and is_plain_mapping(each)):
                    found[id(each)] = each
                elif type(each) is FunctionType and _package(each) == _package(getter):
                    calls[each] = holder, fields if each.__name__ == _PROXY else frozenset()
    if not found and "current" in getter.__name__:  # It may ask through a signal or a registry.
        return tuple(
            it for it in [*getter.__globals__.values()] if issubclass(type(it), PER_CALLER)
        )
    return tuple(found.values())


def _named_by(
    function: FunctionType, receiver: object, fields: Set[str]
) -> Iterator[tuple[Any, object]]:
    """Each with what it is an attribute of."""
    names, module = names_in(function), function.__globals__
    named: list[tuple[Any, object]] = [(receiver, None)]
    named += [(module[name], None) for name in sorted(names.globals & module.keys())]
    for name in sorted(names.imported):
        with suppress(ImportError, KeyError):
            named.append((sys.modules[resolve_name(name, module.get("__package__"))], None))
    seen = set()
    for value, holder in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield (value.__func__ if type(value) in _METHODS else value), holder
            if type(value).__name__ == "LazyProxy":
                named.append((object.__getattribute__(value, "_func"), None))
            if _package(value) == _package(function) and not _is_variable(value):
                named += [(each, value) for each in _members(value, fields)]


def _members(holder: Any, fields: Set[str]) -> list[Any]:
    kind = type(holder)
    if issubclass(kind, ModuleType):
        spaces = [vars(holder)]
    elif issubclass(kind, type):
        spaces = [vars(each) for each in holder.__mro__]
    else:
        fields = {*fields, _PROXY}
        spaces = [attributes_of(holder), *map(vars, kind.__mro__)]
    return [each[name] for each in spaces for name in sorted(each.keys() & fields)]


def _package(value: Any) -> str | None:
    """The third party's that it is from."""
    kind = type(value)
    if kind is FunctionType:
        module = value.__globals__.get("__name__")
    elif issubclass(kind, ModuleType):
        module = vars(value).get("__name__")
    else:
        module = (value if issubclass(kind, type) else kind).__module__
    return str(module).partition(".")[0] if _is_third_party(str(module)) else None


def _is_variable(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, PER_CALLER) or is_local(kind) or kind.__name__ == "LocalProxy"
