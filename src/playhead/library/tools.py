"""`@playhead.tool`: a function that is recorded, and in a replay is answered without running."""

import asyncio
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial, wraps
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, ParamSpec, TypeVar, cast, overload
from urllib.parse import urlsplit

import msgspec

from playhead.core.errors import PlayheadError, UsageError
from playhead.core.values import JsonObject, as_text, encode
from playhead.library.plain_objects import is_handle, spelled_out

P = ParamSpec("P")
R = TypeVar("R")


class RecordedToolError(PlayheadError):
    """Stands in for a tool's recorded exception whose class cannot be found."""


@overload
def tool(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def tool(*, name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, *, name: str | None = None) -> Any:
    """Record a function's calls. `name` is what the model calls it, if not its own name."""
    if function is None:
        return lambda function: _wrap(function, name)
    return _wrap(function, name)


def _wrap(function: Callable[P, R], name: str | None) -> Callable[P, R]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{function.__name__} is a generator, so it has no result to record. Return a list."
        )
    marked = _Tool(function, name or function.__name__)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not (url := os.environ.get("PLAYHEAD_REPLAY_URL")):
            return function(*args, **kwargs)
        reply = _post(url, "call", marked.describe(args, kwargs))
        if "ticket" not in reply:
            return marked.recorded(reply)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            _post(url, "done", _failed(reply, error))
            raise
        _post(url, "done", marked.returned(reply, result))
        return result

    @wraps(function)
    async def call_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        run = cast(Any, function)
        if not (url := os.environ.get("PLAYHEAD_REPLAY_URL")):
            return await run(*args, **kwargs)
        reply = await asyncio.to_thread(_post, url, "call", marked.describe(args, kwargs))
        if "ticket" not in reply:
            return marked.recorded(reply)
        try:
            result = await run(*args, **kwargs)
        except Exception as error:
            await asyncio.to_thread(_post, url, "done", _failed(reply, error))
            raise
        await asyncio.to_thread(_post, url, "done", marked.returned(reply, result))
        return result

    return cast("Callable[P, R]", call_async if inspect.iscoroutinefunction(function) else call)


class _Tool:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self._name = name
        self._signature = inspect.signature(function)

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JsonObject:
        arguments: JsonObject = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            elif name not in ("self", "cls") and not _is_run_context(value, parameter):
                arguments[name] = value
        return {"tool": self._name, "arguments": {k: _to_json(v) for k, v in arguments.items()}}

    def returned(self, reply: JsonObject, result: object) -> JsonObject:
        return {"ticket": reply["ticket"], "result": _to_json(result)}

    def recorded(self, reply: JsonObject) -> Any:
        from pydantic import ValidationError

        if error := reply["error"]:
            raise _rebuild(error)
        result = reply["result"]
        validate = partial(self._result_type.validate_json, by_alias=True, by_name=True)
        try:
            return validate(encode(result))
        except ValidationError as invalid:
            # A result read from a request, or written as an edit, may be the value's text, or
            # a value where the function returns text.
            with suppress(ValidationError):
                return validate(result if isinstance(result, str) else encode(as_text(result)))
            raise UsageError(
                f"The result of step {reply['step']} does not fit what {self._name} returns. "
                f"Change the result or the annotation. {invalid}"
            ) from None

    @cached_property
    def _result_type(self) -> Any:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            hint = self._return_hint()
            # Models and dataclasses take no configuration but their own.
            with suppress(PydanticUserError):
                return TypeAdapter(hint, config={"val_json_bytes": "base64"})
            return TypeAdapter(hint)
        except (NameError, PydanticUserError) as error:
            raise UsageError(
                f"A recorded result cannot be turned into what {self._name} returns. Annotate it "
                f"with a JSON type, a dataclass or a pydantic model that its module names. {error}"
            ) from error

    def _return_hint(self) -> Any:
        annotation = self._signature.return_annotation
        if annotation is inspect.Signature.empty:
            return Any
        # Resolved alone, because a parameter's annotation may name what only a type checker sees.
        holder = type("Result", (), {"__annotations__": {"result": annotation}})
        function = inspect.unwrap(self._function)
        names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        return typing.get_type_hints(holder, names, include_extras=True)["result"]


def _is_run_context(value: object, parameter: inspect.Parameter) -> bool:
    """Frameworks pass tools a context whose ids and counters differ on every run."""
    # LangChain's is a plain dict, which only its annotation gives away.
    return "RunnableConfig" in str(parameter.annotation) or any(
        kind.__name__ in ("RunContext", "RunContextWrapper", "ToolRuntime")
        for kind in type(value).__mro__
    )


def _to_json(value: object) -> msgspec.Raw:
    """Never raises: recording must not break a tool that works."""
    from pydantic_core import to_json

    try:
        data = to_json(
            _ordered(value),
            by_alias=False,
            round_trip=True,
            bytes_mode="base64",
            inf_nan_mode="strings",
            fallback=_describe,
        )
    except (RecursionError, ValueError):
        data = encode(f"<{type(value).__qualname__}>")
    return msgspec.Raw(data)


def _describe(value: object) -> str:
    placeholder = f"<{type(value).__qualname__}>"
    if is_handle(value):
        return placeholder
    if state := spelled_out(value):
        return state
    # The default repr holds an address, which no replay could match.
    text = repr(value)
    return placeholder if " at 0x" in text else text


def _ordered(value: object) -> object:
    if isinstance(value, Iterator):
        # Reading it would leave nothing for the tool or its caller.
        return f"<{type(value).__qualname__}>"
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=lambda each: spelled_out(each) or repr(each))
    if type(value) is dict:
        return {key: _ordered(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return [_ordered(inner) for inner in cast("list[object]", value)]
    return value


def _failed(reply: JsonObject, error: Exception) -> JsonObject:
    kind = f"{type(error).__module__}:{type(error).__qualname__}"
    return {
        "ticket": reply["ticket"],
        "error": {"type": kind, "message": str(error), "args": _to_json(error.args)},
    }


def _rebuild(error: JsonObject) -> Exception:
    # Only what is imported already, and only exceptions: a tape must not choose code to run.
    module, _, path = error["type"].partition(":")
    kind: Any = sys.modules.get(module)
    for name in path.split("."):
        kind = vars(kind).get(name) if hasattr(kind, "__dict__") else None
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return RecordedToolError(error["message"])
    with suppress(Exception):
        if str(rebuilt := kind(*error["args"])) == error["message"]:
            return rebuilt
    # The constructor takes something else, but the agent may catch the class and send the text.
    twin = type(
        kind.__name__,
        (kind,),
        {"__init__": Exception.__init__, "__str__": Exception.__str__, "__module__": module},
    )
    return cast(Exception, twin(error["message"]))


def _post(url: str, route: str, body: JsonObject) -> JsonObject:
    base = urlsplit(url)
    # A server's replay asks for the project key. The embedded gateway's address is its secret.
    key = os.environ.get("PLAYHEAD_API_KEY") if "/v1/replays/" in base.path else None
    headers = {"authorization": f"Bearer {key}"} if key else {}
    connect = HTTPSConnection if base.scheme == "https" else HTTPConnection
    with closing(connect(base.netloc)) as connection:
        connection.request("POST", f"{base.path}/tools/{route}", encode(body), headers)
        response = connection.getresponse()
        reply: JsonObject = msgspec.json.decode(response.read())
    if response.status == 200:
        return reply
    from playhead.library.blocks import TapeMismatch

    error = reply["error"]
    if error["type"] in ("replay_divergence", "tool_unreadable"):
        raise TapeMismatch(error["message"], error.get("step"))
    raise PlayheadError(error["message"])
