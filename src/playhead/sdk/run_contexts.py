"""What counts of the context that a framework gives a tool.

It mixes the application's data with ids and counters that differ on every run. So the application's
fields count, and any other that the tool's code names.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from playhead.sdk.library_data import is_record
from playhead.sdk.plain_objects import attribute_reader, attributes_of, is_from_library, per_class
from playhead.sdk.session_state import state_of

IsNamed = Callable[[str], bool]

_CLASSES = ("RunContext", "RunContextWrapper", "ToolRuntime")
_INNER_CLASSES = (
    "google.InvocationContext",
    "google.Session",
    "langgraph.ExecutionInfo",
    "strands.Agent",
)
_GIVEN = ("deps", "context", "dependencies", "user_id")
_OF_THE_RUN = re.compile(r"(__|checkpoint|langgraph_|ls_|event_loop_).*|(run|thread)_id")
_STAMP = re.compile(r"(\w*_)?id|created_at|metrics|usage|provider_\w+|_\w*")
_OF_THE_AGENT = ("agent", "model", "messages")
_ADDED_TO_BY_TOOLS = "usage"


def is_run_context(value: object, parameter: inspect.Parameter | None = None) -> bool:
    # LangChain's is a plain dict, which only its annotation gives away.
    is_config = parameter is not None and "RunnableConfig" in str(parameter.annotation)
    kind = type(value)
    is_strands = _label(kind) == "strands.ToolContext"
    return is_config or is_strands or any(each.__name__ in _CLASSES for each in kind.__mro__)


def is_adk_context(value: object) -> bool:
    return hasattr(type(value), "request_confirmation") and _maker(type(value)) == "google"


def context_data(context: Any, is_named: IsNamed) -> dict[str, object]:
    if isinstance(context, Mapping):
        return _config_data(context, is_named)
    kind = type(context)
    held = attribute_reader(kind)(context)
    given = {*_GIVEN, *_own_fields(kind, held)}
    data = {name: held[name] for name in held if name in given or is_named(name)}
    for name in _properties(kind):
        if name in given or is_named(name):
            # One may hold only in some runs, as that of a realtime session does.
            with suppress(Exception):
                data[name] = getattr(context, name)
    data.pop(_ADDED_TO_BY_TOOLS, None)
    return {name: _part(kind, name, data[name], is_named) for name in data} | _state(context, data)


def ambient_data(value: Any, getter: str, fields: Set[str]) -> object:
    """What counts of a library's variable, which a tool reads through the function `getter`."""

    def is_named(name: str) -> bool:
        return name in fields or getter == f"get_{name}"

    kind = type(value)
    if kind is dict and "configurable" in value:  # LangChain's, where LangGraph keeps its own.
        data, own = _config_data(value, is_named), value["configurable"]
        if runtime := own.get("__pregel_runtime"):
            data["runtime"] = context_data(runtime, is_named)
        if getter == "interrupt" and (pad := own.get("__pregel_scratchpad")):
            data["resume"] = [*pad.resume, pad.get_null_resume(False)]
        return data
    if kind.__module__.startswith("opentelemetry."):  # Beside its spans.
        return [value[key] for key in value if key.startswith("baggage")]
    if kind.__name__ == "ChainlitContext":
        stored = sys.modules["chainlit.user_session"].user_sessions.get(value.session.id, {})
        held = stored | attributes_of(value.session)
        return {name: held[name] for name in held if is_named(name)}
    return context_data(value, is_named) if is_run_context(value) else value


def _part(of: type, name: str, value: object, is_named: IsNamed) -> object:
    if name == "config" and isinstance(value, Mapping) and "configurable" in value:
        return _config_data(value, is_named)
    if name == "invocation_state" and type(value) is dict:  # That of Strands.
        return _given_in({key: value[key] for key in value if key not in _OF_THE_AGENT}, is_named)
    if name == "messages" and type(value) is list and _maker(of):
        return _said(value, is_named)
    is_inner = _label(type(value)) in _INNER_CLASSES
    return context_data(value, is_named) if is_inner and name not in _GIVEN else value


def _said(value: Any, is_named: IsNamed) -> object:
    """A conversation, without what each run stamps on its messages."""
    kind = type(value)
    if kind is list:
        return [_said(each, is_named) for each in value]
    if kind is dict and "role" in value:
        return value["role"], value.get("content")
    if not (is_record(kind) and _maker(kind)):
        return value
    held = attribute_reader(kind)(value)
    stamps = {it for it in held if _STAMP.fullmatch(it) or type(held[it]) in (datetime, timedelta)}
    return {it: _said(held[it], is_named) for it in held if it not in stamps or is_named(it)}


def _state(context: Any, data: Mapping[str, Any]) -> dict[str, object]:
    """That of a session, which the framework copies for each turn."""
    kind = type(context)
    if is_adk_context(context):
        return _state(context.session, {"state": context.session.state})
    if _label(kind) == "google.Session" and "state" in data:
        return {"state": state_of(context.user_id, context.id, data["state"])}
    if _maker(kind) == "agno" and (state := data.get("session_state")) is not None:
        return {"session_state": state_of(context.user_id, context.session_id, state)}
    return {}


def _label(kind: type) -> str:
    return f"{_maker(kind)}.{kind.__name__}"


def _maker(kind: type) -> str | None:
    return kind.__module__.partition(".")[0] if is_from_library(kind.__module__) else None


def _config_data(config: Mapping[str, Any], is_named: IsNamed) -> dict[str, object]:
    kept = {name: config[name] for name in config if name == "configurable" or is_named(name)}
    return {
        name: _given_in(it, is_named) if isinstance(it, Mapping) else it
        for name, it in kept.items()
    }


def _given_in(values: Mapping[str, object], is_named: IsNamed) -> dict[str, object]:
    return {
        name: values[name]
        for name in values
        if not _OF_THE_RUN.fullmatch(str(name)) or is_named(name)
    }


def _own_fields(kind: type, held: Mapping[str, object]) -> set[str]:
    """Those of the user's own class, or that the user's subclass adds."""
    if _maker(kind):
        return set()
    bases = filter(_maker, kind.__mro__)
    inherited = {name for each in bases for name in inspect.get_annotations(each)}
    return {name for name in held.keys() - inherited if not _OF_THE_RUN.fullmatch(name)}


@per_class
def _properties(kind: Any) -> list[str]:
    members = [vars(each) for each in kind.__mro__]
    return [name for each in members for name, it in each.items() if type(it) is property]
