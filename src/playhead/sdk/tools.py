"""`@playhead.tool`: a function that is recorded, and in a replay is answered without running."""

import asyncio
import inspect
import os
import sys
import time
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial, wraps
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, ParamSpec, TypeVar, cast, overload
from urllib.parse import urlsplit

import msgspec

from playhead.hooks import standby
from playhead.model.errors import PlayheadError, UsageError
from playhead.model.surrogates import mend, restore, restore_json
from playhead.model.values import Json, JsonObject, as_text, encode, parse
from playhead.sdk.current_tool import RunningTool, running, running_order
from playhead.sdk.plain_objects import is_handle, spelled_out
from playhead.sdk.result_types import (
    adapter_for,
    holds_any,
    imported_class,
    name_of,
    rebuilt,
    types_in,
)
from playhead.sdk.run_contexts import is_run_context
from playhead.sdk.snapshot import Snapshot
from playhead.sdk.tool_context import is_injected, read_context

P = ParamSpec("P")
R = TypeVar("R")

_CANCEL_GRACE_S = 1.0


class RecordedToolError(PlayheadError):
    """Stands in for a tool's recorded exception whose class cannot be found."""


class _SessionEnded(PlayheadError):
    """No recording or replay is at the address any more."""


@overload
def tool(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def tool(
    *, name: str | None = None, ignore: Iterable[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    ignore: Iterable[str] = (),
) -> Any:
    """Record a function's calls.

    `name` is what the model calls it, if not its own name. `ignore` names data around it that a
    replay should not compare, such as "self.started_at".
    """
    paths = [ignore] if isinstance(ignore, str) else list(ignore)
    if function is None:
        return lambda function: _wrap(function, name, paths)
    return _wrap(function, name, paths)


def _wrap(function: Callable[P, R], name: str | None, ignore: list[str]) -> Callable[P, R]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(
            f"{function.__name__} is a generator, so it has no result to record. Return a list."
        )
    marked = _Tool(function, name or function.__name__, ignore)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not (url := _session_url()):
            return function(*args, **kwargs)
        asked = _Call(url, marked, args, kwargs)
        if asked.must_run:
            with asked.recording():
                asked.result = function(*args, **kwargs)
            return asked.result
        if asked.wait_s:
            time.sleep(asked.wait_s)
        return asked.recorded()

    # The session is called without an await, so that no cancellation can come between a tool's
    # effects and its record.
    @wraps(function)
    async def call_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        run = cast(Any, function)
        if not (url := _session_url()):
            return await run(*args, **kwargs)
        asked = _Call(url, marked, args, kwargs)
        if asked.must_run:
            with asked.recording():
                asked.result = await run(*args, **kwargs)
            return asked.result
        if asked.wait_s or asked.was_overlapped:
            await asyncio.sleep(asked.wait_s)
        return asked.recorded()

    return cast("Callable[P, R]", call_async if inspect.iscoroutinefunction(function) else call)


def _session_url() -> str | None:
    """A thread or task that has outlived its replay asks there, and is refused."""
    outlived = getattr(sys.modules.get("playhead.sdk.redirect"), "outlived", None)
    ended = outlived and outlived()
    if ended:
        return str(ended.url)
    return os.environ.get("PLAYHEAD_REPLAY_URL") or standby.open_session()


class _Call:
    """One call of a marked function, which the session either answers or lets run."""

    def __init__(
        self, url: str, marked: "_Tool", args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._url, self._marked = url, marked
        asked, self._snapshot = marked.describe(args, kwargs)
        asked["inside"] = running_order(url)
        self._masking = None
        if _is_on_server(url):
            from playhead.sdk.server_masking import masking_for

            self._masking = masking_for(url)
            asked = self._masking.of_call(asked)
        self._reply = _post(url, "call", asked)
        self.must_run = "ticket" in self._reply
        cancelled_after = self._reply.get("cancelled_after_s")
        self.wait_s = 0 if cancelled_after is None else cancelled_after + _CANCEL_GRACE_S
        """How long the agent has to give up a call that it gave up in the recording."""
        self.was_overlapped = self._reply.get("overlapped")
        """The calls beside it must begin before its caller goes on, or they find other data."""
        self.result: Any = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        from playhead.sdk import redirect
        from playhead.sdk.processes import follow_processes

        redirect.install()
        follow_processes()
        try:
            with self._snapshot, running(RunningTool(self._url, self._reply["ticket"]["order"])):
                yield
        except (Exception, SystemExit) as error:
            self._done(_failure(error))
            raise
        except BaseException:
            self._done({"cancelled": True})
            raise
        result = _to_json(self.result)
        types = self._marked.types_in(self.result, result)
        self._done({"result": result} | ({"result_types": types} if types else {}))

    def _done(self, outcome: JsonObject) -> None:
        if self._masking:
            outcome = self._masking.of_outcome(outcome)
        # A session that has ended meanwhile has recorded the call as abandoned.
        with suppress(_SessionEnded):
            _post(self._url, "done", {"ticket": self._reply["ticket"], **outcome})

    def recorded(self) -> Any:
        if self.wait_s:
            _post(self._url, "waited", {"step": self._reply["step"], "tool": self._marked.name})
        return self._marked.recorded(self._reply)


class _Tool:
    def __init__(self, function: Callable[..., Any], name: str, ignore: list[str]) -> None:
        self._function = function
        self.name = name
        self._ignore = ignore
        self._signature = inspect.signature(function)
        self._is_unannotated = self._signature.return_annotation is inspect.Signature.empty

    def describe(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[JsonObject, Snapshot]:
        arguments: dict[str, Any] = {}
        unlisted = {}
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.kind is inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            elif name in ("self", "cls") or is_run_context(value, parameter):
                unlisted[name] = value
            else:
                arguments[name] = value
        stored = {
            name: f"<{type(value).__qualname__}>" if is_injected(value) else _to_json(value)
            for name, value in arguments.items()
        }
        context, snapshot = read_context(self._function, arguments, unlisted, self._ignore)
        return {"tool": self.name, "arguments": stored, "context": context}, snapshot

    def types_in(self, value: object, recorded: msgspec.Raw) -> Json:
        """Never raises. An annotation mostly says all that is needed."""
        if self._is_unannotated or holds_any(type(value)):
            with suppress(Exception):
                return types_in(value, parse(bytes(recorded), exact=True))
        return None

    def recorded(self, reply: JsonObject) -> Any:
        from pydantic import ValidationError

        if error := reply["error"]:
            raise _rebuild(error, reply.get("result_types"))
        result = reply["result"]
        types = reply.get("result_types")
        if types and (self._is_unannotated or self._is_annotated_with(types)):
            try:
                return rebuilt(result, types)
            except ValueError as cause:
                # An edit may be of another type on purpose.
                if self._is_unannotated and not reply["edited"]:
                    raise self._cannot_rebuild(cause) from None
        validate = partial(self._result_type.validate_json, by_alias=True, by_name=True)
        try:
            value = validate(data := encode(result))
            return value if restore_json(data) == data else restore(value)
        except ValidationError as invalid:
            # A result read from a request, or written as an edit, may be the value's text, or
            # a value where the function returns text.
            with suppress(ValidationError):
                text = result if isinstance(result, str) else encode(as_text(result))
                return restore(validate(text))
            raise UsageError(
                f"The result of step {reply['step']} does not fit what {self.name} returns. "
                f"Change the result or the annotation. {invalid}"
            ) from None

    def _is_annotated_with(self, types: Json) -> bool:
        name = types.get("class") if isinstance(types, dict) else None
        return bool(name) and str(name).rpartition(":")[2] in str(self._signature.return_annotation)

    @cached_property
    def _result_type(self) -> Any:
        from pydantic import PydanticUserError

        try:
            return adapter_for(self._return_hint())
        except (NameError, PydanticUserError) as error:
            raise self._cannot_rebuild(error) from error

    def _cannot_rebuild(self, cause: Exception) -> UsageError:
        return UsageError(
            f"A recorded result cannot be turned into what {self.name} returns. Annotate it "
            f"with a JSON type, a dataclass or a pydantic model that its module names. {cause}"
        )

    def _return_hint(self) -> Any:
        if self._is_unannotated:
            return Any
        annotation = self._signature.return_annotation
        # Resolved alone, because a parameter's annotation may name what only a type checker sees.
        holder = type("Result", (), {"__annotations__": {"result": annotation}})
        function = inspect.unwrap(self._function)
        names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        return typing.get_type_hints(holder, names, include_extras=True)["result"]


def _to_json(value: object) -> msgspec.Raw:
    """Never raises: recording must not break a tool that works."""
    from pydantic_core import to_json, to_jsonable_python

    options: JsonObject = {
        "by_alias": False,
        "round_trip": True,
        "bytes_mode": "base64",
        "inf_nan_mode": "strings",
        "fallback": _describe,
    }
    try:
        try:
            data = to_json(_ordered(value), **options)
        except ValueError:  # Half a surrogate pair is not UTF-8.
            data = to_json(mend(to_jsonable_python(mend(_ordered(value)), **options)), **options)
    except Exception:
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
    return placeholder if " at 0x" in text or f"{id(value):x}" in text else text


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


def _failure(error: BaseException) -> JsonObject:
    """`result_types` are those of its arguments, such as LangGraph's `Interrupt`."""
    args, types = _to_json(error.args), None
    with suppress(Exception):
        types = types_in([*error.args], parse(bytes(args), exact=True))
    failure = {"error": {"type": name_of(type(error)), "message": str(error), "args": args}}
    return failure | ({"result_types": types} if types else {})


def _rebuild(error: JsonObject, types: Json) -> BaseException:
    kind = imported_class(error["type"])
    if not (kind and issubclass(kind, Exception | SystemExit)):
        return RecordedToolError(error["message"])
    with suppress(Exception):
        if str(same := kind(*rebuilt(error["args"], types))) == error["message"]:
            return same
    # The constructor takes something else, but the agent may catch the class and send the text.
    plain = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    twin = type(kind.__name__, (kind,), plain | {"__module__": kind.__module__})
    return cast(Exception, twin(error["message"]))


def _is_on_server(url: str) -> bool:
    return "/v1/replays/" in urlsplit(url).path


def _post(url: str, route: str, body: JsonObject) -> JsonObject:
    base = urlsplit(url)
    # A server's replay asks for the project key. The embedded gateway's address is its secret.
    key = os.environ.get("PLAYHEAD_API_KEY") if _is_on_server(url) else None
    headers = {"authorization": f"Bearer {key}"} if key else {}
    connect = HTTPSConnection if base.scheme == "https" else HTTPConnection
    with closing(connect(base.netloc)) as connection:
        connection.request("POST", f"{base.path}/tools/{route}", encode(body), headers)
        response = connection.getresponse()
        reply: JsonObject = parse(response.read(), exact=True)
    if response.status == 200:
        return reply
    from playhead.sdk.blocks import TapeMismatch

    error = reply["error"]
    if error["type"] in ("replay_divergence", "tool_unreadable", "tool_cancelled"):
        raise TapeMismatch(error["message"], error.get("step"))
    raise (_SessionEnded if response.status == 404 else PlayheadError)(error["message"])
