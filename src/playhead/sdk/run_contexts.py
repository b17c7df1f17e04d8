"""What counts of the context that a framework gives a tool.

It mixes the application's data with ids and counters that differ on every run. So the application's
fields count, and any other that the tool's code names.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from playhead.sdk.library_data import is_random_id, is_record
from playhead.sdk.parameter_uses import Reads
from playhead.sdk.plain_objects import LEAVES, attribute_reader, is_from_library, per_class
from playhead.sdk.session_state import state_of

_CLASSES = ("RunContext", "RunContextWrapper", "ToolRuntime")
_INNER_CLASSES = (
    "google.InvocationContext",
    "google.Session",
    "langgraph.ExecutionInfo",
    "strands.Agent",
)
_GIVEN = ("deps", "context", "dependencies", "user_id")
_SHOWN = ("deps", "context", "config", "messages")
_OF_THE_RUN = re.compile(r"(__|checkpoint|langgraph_|ls_|event_loop_).*|(run|thread)_id")
_STAMP = re.compile(r"(\w*_)?id|created_at|metrics|usage|provider_\w+|_\w*")
_OF_THE_AGENT = ("agent", "model", "messages")
_ADDED_TO_BY_TOOLS = "usage"


class Private(NamedTuple):
    """Its texts are stored as digests, since an application keeps keys there under any name."""

    held: object


def is_run_context(value: object, parameter: inspect.Parameter | None = None) -> bool:
    # LangChain's is a plain dict, which only its annotation gives away.
    is_config = parameter is not None and "RunnableConfig" in str(parameter.annotation)
    kind = type(value)
    is_strands = _label(kind) == "strands.ToolContext"
    return is_config or is_strands or any(each.__name__ in _CLASSES for each in kind.__mro__)


def is_adk_context(value: object) -> bool:
    return hasattr(type(value), "request_confirmation") and _maker(type(value)) == "google"


def context_data(context: Any, reads: Reads) -> dict[str, object]:
    if isinstance(context, Mapping):
        return _config_data(context, reads)
    kind = type(context)
    held = attribute_reader(kind)(context)
    given = {*_GIVEN, *_own_fields(kind, held)}
    data = {name: held[name] for name in held if name in given or reads(name)}
    for name in _properties(kind):
        if name in given or reads(name):
            # One may hold only in some runs, as that of a realtime session does.
            with suppress(Exception):
                data[name] = getattr(context, name)
    data.pop(_ADDED_TO_BY_TOOLS, None)
    parts = {name: _part(kind, name, data[name], reads.within(name)) for name in data}
    shown = (*_SHOWN, "state") if kind.__name__ == "ToolRuntime" else _SHOWN
    return {
        name: it if name in shown or issubclass(type(it), LEAVES) else Private(it)
        for name, it in (parts | _state(context, data)).items()
    }


def config_data_for(getter: str, config: Mapping[str, Any], reads: Reads) -> object:
    """What that function gives of LangChain's configuration, where LangGraph keeps its own."""
    own = config["configurable"]
    runtime, pad = own.get("__pregel_runtime"), own.get("__pregel_scratchpad")
    if getter == "interrupt":
        return pad and [*pad.resume, pad.get_null_resume(False)]
    if getter in ("get_runtime", "get_store"):
        return runtime and context_data(runtime, reads)
    return _config_data(config, reads)


def _part(of: type, name: str, value: object, reads: Reads) -> object:
    if name == "config" and isinstance(value, Mapping) and "configurable" in value:
        return _config_data(value, reads)
    if name == "invocation_state" and type(value) is dict:  # That of Strands.
        return _given_in({key: value[key] for key in value if key not in _OF_THE_AGENT}, reads)
    if name == "messages" and type(value) is list and _maker(of):
        return _said(value, reads.is_named)
    is_inner = _label(type(value)) in _INNER_CLASSES
    return context_data(value, reads) if is_inner and name not in _GIVEN else value


def _said(value: Any, is_named: Callable[[str], bool]) -> object:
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


def _config_data(config: Mapping[str, Any], reads: Reads) -> dict[str, object]:
    kept = {name: config[name] for name in config if name == "configurable" or reads(name)}
    data: dict[str, object] = {}
    for name, it in kept.items():
        given = _given_in(it, reads.within(name), reads(name)) if isinstance(it, Mapping) else it
        data[name] = given if name == "configurable" else Private(given)
    return data


def _given_in(
    values: Mapping[str, object], reads: Reads, is_read: bool = False
) -> dict[str, object]:
    def counts(name: str) -> bool:
        if name == "thread_id" and is_read and reads.is_handed_on:
            return not is_random_id(values[name]) or reads(name)
        return not _OF_THE_RUN.fullmatch(str(name)) or reads(name)

    # LangGraph's users put two underscores before what must stay out of traces.
    return {
        name: Private(values[name]) if str(name).startswith("__") else values[name]
        for name in filter(counts, values)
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
