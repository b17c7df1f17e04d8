"""The data that a marked tool can read beside its plain arguments.

That is its object's attributes, the variables that it closes over, a framework's dependencies, the
state of the objects among its arguments, and the globals that it names.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property
from typing import Any

from playhead.compare.tool_context import GLOBALS, NOT_COMPARED, with_changed
from playhead.model.values import Json, JsonObject
from playhead.sdk.object_state import StateReader, is_plain_json
from playhead.sdk.parameter_uses import Reads, attributes_named, paths_from
from playhead.sdk.run_contexts import is_adk_context
from playhead.sdk.snapshot import Snapshot
from playhead.sdk.tool_globals import read_globals

_INJECTED_CLASSES = {("langgraph", "BaseStore"), ("langchain_core", "BaseRunManager")}
_MOST_READINGS = 5


def is_injected(value: object) -> bool:
    """LangChain adds these to the model's arguments. Their text would show ids and times."""
    names = ((str(it.__module__).partition(".")[0], it.__name__) for it in type(value).__mro__)
    # An empty store shows neither, and the tapes of version 0.1 have its text.
    return not _INJECTED_CLASSES.isdisjoint(names) and getattr(value, "_data", None) != {}


def read_context(
    function: Callable[..., Any],
    arguments: Mapping[str, object],
    unlisted: Mapping[str, object],
    ignore: Collection[str],
) -> tuple[JsonObject, Snapshot]:
    """`unlisted` are the arguments that are not stored as such: `self`, `cls` and run contexts."""
    if inspect.ismethod(function):
        unlisted = {"self": function.__self__, **unlisted}
    for _ in range(_MOST_READINGS):
        context = _read(snapshot := Snapshot(), function, arguments, unlisted, ignore)
        if not snapshot.is_overtaken():
            break
    if snapshot.has_met_changes:
        snapshot.begin_reading(undoes_changes=False)
        context = with_changed(context, _read(snapshot, function, arguments, unlisted, ignore))
    return context, snapshot


def _read(
    snapshot: Snapshot,
    function: Callable[..., Any],
    arguments: Mapping[str, object],
    unlisted: Mapping[str, object],
    ignore: Collection[str],
) -> JsonObject:
    context = _given_data(snapshot, function, arguments, unlisted)
    named = read_globals(snapshot, function, unlisted.values(), ignore)
    # Only the search for globals finds all the code, and it starts from what was read above.
    if not snapshot.drawn.left_out.isdisjoint(snapshot.drawn.named):
        context = _given_data(snapshot, function, arguments, unlisted)
    for path in ignore:
        if path.partition(".")[0] != GLOBALS:
            _leave_out(context, path.split("."))
    return context | {GLOBALS: named} if named else context


def _given_data(
    snapshot: Snapshot,
    function: Callable[..., Any],
    arguments: Mapping[str, object],
    unlisted: Mapping[str, object],
) -> JsonObject:
    plain = inspect.unwrap(unbound := getattr(function, "__func__", function))
    reader = StateReader(snapshot)

    def of_context(name: str, value: object) -> Json:
        return reader.of_context(value, Reads(snapshot.drawn.asks, paths_from(unbound, name)))

    context = reader.of_closure(plain)
    for name, value in unlisted.items():
        if name in ("self", "cls"):
            owner: Any = type(value)
            context[name] = reader.of_receiver(value, _attributes_read(owner, plain))
        else:
            context[name] = of_context(name, value)
    for name, value in arguments.items():
        state = of_context(name, value) if is_adk_context(value) else reader.of(value)
        if not is_plain_json(value):
            context[name] = state
    return context


def _leave_out(context: JsonObject, path: list[str]) -> None:
    if len(path) > 1 and isinstance(context.get(path[0]), dict):
        _leave_out(context[path[0]], path[1:])
    else:
        context[path[0]] = NOT_COMPARED


@cache
def _attributes_read(owner: Any, method: Callable[..., Any]) -> Collection[str] | None:
    """Those that a method or the methods that it calls name. None if it may read any."""
    names: set[str] = set()
    waiting = [method]
    while waiting:
        if (named := attributes_named(waiting.pop())) is None:
            return None
        for name in named - names:
            member = inspect.getattr_static(owner, name, None)
            if isinstance(member, property | cached_property):
                member = member.fget if isinstance(member, property) else member.func
            if inspect.isfunction(member):
                waiting.append(inspect.unwrap(member))
            elif name.startswith("__") or hasattr(member, "__set__") != inspect.ismemberdescriptor(
                member
            ):
                return None  # A private name is stored under another, and so may a descriptor's be.
        names |= named
    return None if hasattr(owner, "__getattr__") else names
