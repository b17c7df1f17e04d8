"""What counts of a library's object that is more than data: a query, a model, a store, a client.

By default that is all that it holds, so an object that no rule knows is still compared.
"""

import gc
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO, StringIO
from tempfile import SpooledTemporaryFile
from types import CodeType
from typing import Any

from playhead.sdk.data_text import DataText
from playhead.sdk.library_data import can_pickle, is_random_id, is_url, pickled
from playhead.sdk.parameter_uses import Reads
from playhead.sdk.plain_objects import LEAVES, attributes_of, is_from_library, per_class
from playhead.sdk.run_contexts import context_data, is_adk_context
from playhead.sdk.tool_changes import Items
from playhead.secrets.fields import is_credential_field, is_password_field

# They report on a program, run it, test it or draw by chance, and hold no question.
_MACHINERY = re.compile(
    r"(loguru|structlog|tqdm|prometheus_client|opentelemetry|statsd|sentry_sdk|logfire\w*|langfuse"
    r"|_thread|concurrent|multiprocessing|selectors|_?socket|_?ssl|_?weakref\w*|typing\w*|fsspec"
    r"|unittest|mock|_?pytest\w*|playhead|_?random|numpy\.random|faker|tenacity"
    r"|workflows\.runtime)\..*"
    r"|logging\.Filterer|.*(Lock|Semaphore|Condition|Thread|Loop|Task|Limiter|Logger|LoggerAdapter"
    r"|Tracer|Pool|Popen|_Environ|Console|Progress|CallbackManager|CallbackHandler|RunManager"
    r"|Dispatcher|SchemaValidator|SchemaSerializer)"
)
_CONNECTION = re.compile(r"Client|Connection|Session|CheckpointSaver")
_MESSAGE = re.compile(r"Request|Response|Message|Dataset|Workbook")
_IDENTITY = re.compile(
    r"_*(default_)?(user|account|tenant|org(anization)?|team|project|workspace|customer|collection"
    r"|index|namespace|bucket|table|model|file|name)(_?(s?id|name))?"
)
ADDRESS_FIELD = re.compile(
    r"(.*_)?(base_url|api_base|endpoint|host|server|dsn|ur[li])", re.IGNORECASE
)
_KEPT_FOR_USER = ("state", "metadata", "data")
_OF_A_SCOPE = ("path", "query_string", "state", "user", "session")
_FILE_FIELDS = ("file", "stream", "fp")
_DEEPEST_CREDENTIAL = 3


def library_parts(value: Any) -> dict[str, Any]:
    kind = type(value)
    if is_machinery(kind):
        return {}
    if (content := _content(value)) is not None:
        return content
    held = _attributes(value)
    if is_connection(kind):
        return _identity(kind, held)
    if kind.__name__.endswith("Collection") and "_client" in held:  # That of a database.
        return {"name": getattr(value, "name", None)}
    return held or _native_state(value)


def is_lazy(kind: type) -> bool:
    """Such as Django's `settings` or `request.user`. Asking one for its class would wake it."""
    return kind.__name__ in ("SimpleLazyObject", "LazySettings")


def library_attributes(value: Any) -> dict[str, Any]:
    """Those that code can name."""
    if hasattr(type(value), "is_overridden"):  # Django's settings, which fall back on others.
        return {name: getattr(value, name) for name in dir(value) if name.isupper()}
    return {} if is_machinery(type(value)) else _attributes(value)


@per_class
def is_machinery(kind: Any) -> bool:
    names = (f"{each.__module__}.{each.__name__}" for each in kind.__mro__)
    return any(_MACHINERY.fullmatch(name) for name in names if not name.startswith("typing."))


@per_class
def parameters_of(kind: Any) -> dict[str, object]:
    """What its constructors take, each with its default."""
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {
            name: inspect.Parameter.empty if it.is_required() else it.default
            for name, it in fields.items()
        }
    taken: dict[str, object] = {}
    for each in kind.__mro__[::-1]:
        if inspect.isfunction(constructor := vars(each).get("__init__")):
            with suppress(Exception):
                given = inspect.signature(constructor).parameters
                taken |= {name: it.default for name, it in given.items()}
    return taken


def _attributes(value: object) -> dict[str, Any]:
    if is_lazy(type(value)):
        held = object.__getattribute__(value, "__dict__")
        return {name: held.get(name) for name in ("_wrapped", "_setupfunc")}
    held = attributes_of(value)
    # A model's private flags tell what it has found in its surroundings.
    private = (held.get("__pydantic_private__") or {}).items()
    held |= {name: it for name, it in private if type(it) is not bool}
    held |= held.get("__pydantic_extra__") or {}
    return {name: it for name, it in held.items() if not name.startswith("__")}


def _content(value: Any) -> dict[str, Any] | None:
    """Where its attributes do not show it, or show much else."""
    kind = type(value)
    if hasattr(kind, "qsize") and (held := attributes_of(value)):
        return {"items": held.get("queue", held.get("_queue"))}
    for method in ("is_set", "hexdigest", "sql_query"):
        if inspect.isroutine(getattr(kind, method, None)):
            return {method: getattr(value, method)()}
    if hasattr(kind, "generate_async") and "root_render_func" in (held := attributes_of(value)):
        functions = (held["root_render_func"], *held["blocks"].values())
        texts = tuple(each for it in functions for each in _constants(it.__code__))
        return {"texts": texts, "globals": held["globals"], "environment": held["environment"]}
    if hasattr(kind, "select_related") and hasattr(kind, "__bool__"):
        try:
            return {"query": repr(value.query.clone().sql_with_params())}
        except Exception as error:  # Such as for one that can match nothing.
            return {"query": type(error).__name__}
    if hasattr(kind, "get_queryset"):
        return {name: attributes_of(value).get(name) for name in ("model", "name", "instance")}
    if hasattr(kind, "cycle_key"):  # Django's session, which is fetched on first use.
        loaded = attributes_of(value).get("_session_cache")
        return {"session_key": value.session_key} if loaded is None else {"data": loaded}
    if is_adk_context(value):
        return context_data(value, Reads(lambda _: False))
    if hasattr(kind, "find_object"):  # That of Click and Typer.
        return {name: getattr(value, name) for name in ("obj", "params", "parent")}
    if hasattr(kind, "collect_events") and hasattr(kind, "store"):  # That of LlamaIndex.
        return {"store": value.store}
    if kind.__module__.startswith(("sqlalchemy.", "sqlmodel.")):
        return _statement(value)
    return None


def _native_state(value: Any) -> dict[str, Any]:
    """Of an object with no attributes."""
    kind = type(value)
    if kind.__dictoffset__ or hasattr(kind, "__slots__"):
        return {}
    if kind.__module__ != "itertools" and can_pickle(kind):
        return {"state": DataText().of(pickled(value))}
    text = repr(value)
    return {"held": Items(gc.get_referents(value)), "text": "" if "0x" in text else text}


def _statement(value: Any) -> dict[str, Any]:
    """Of SQLAlchemy, whose other objects only describe a database or connect to it."""
    kind = type(value)
    statement = value.statement if hasattr(kind, "with_entities") else value
    if hasattr(kind, "to_metadata"):
        return {"table": value.fullname}
    if not hasattr(type(statement), "compile"):
        return {"info": vars(value).get("info")} if hasattr(kind, "expunge_all") else {}
    compiled = statement.compile()
    return {"query": str(compiled), "values": tuple((compiled.params or {}).values())}


def _constants(code: CodeType) -> Iterator[object]:
    """Those of a compiled template. Its bytecode would differ with Python's version."""
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _constants(each)
        elif type(each) is not bool and each:
            yield each


@per_class
def is_connection(kind: Any) -> bool:
    """What it gives is fetched, so only whom it acts for counts."""
    if _MESSAGE.search(kind.__name__):
        return False
    can_close = any(callable(getattr(kind, name, None)) for name in ("close", "aclose", "connect"))
    return can_close or any(_CONNECTION.search(each.__name__) for each in kind.__mro__)


def _identity(kind: type, held: dict[str, Any]) -> dict[str, Any]:
    if hasattr(kind, "cursor"):
        return {}  # A database's name and login say where the program runs.
    named = {name: it for name, it in held.items() if _IDENTITY.fullmatch(name)}
    parts = {name: it for name, it in named.items() if issubclass(type(it), LEAVES)}
    parts |= {name: it for name, it in held.items() if _is_address(name, it)}
    parts |= {name: _in_memory(held[name]) for name in _FILE_FIELDS if name in held.keys() - parts}
    if "session_id" in parameters_of(kind) and not is_random_id(held.get("session_id")):
        parts["session"] = held.get("session_id")
    parts |= {name: held[name] for name in _KEPT_FOR_USER if type(held.get(name)) is dict}
    if type(scope := held.get("scope")) is dict:  # That of a WebSocket.
        parts |= {name: scope.get(name) for name in _OF_A_SCOPE}
    # One that finds its own credentials, as a cloud's SDK does, has the machine's.
    if any(_is_key_field(name) or name == "options" for name in parameters_of(kind)):
        parts["api_key"] = _credential(held)
    return parts


def _in_memory(file: object) -> object:
    """The content of an upload or an archive that is not fetched from a disk."""
    if issubclass(type(file), BytesIO | StringIO):
        return None if file.closed else file.getvalue()  # type: ignore[attr-defined]
    return file if type(file) is SpooledTemporaryFile else None


def _is_address(name: str, value: object) -> bool:
    return bool(ADDRESS_FIELD.fullmatch(name)) and (type(value) is str or is_url(type(value)))


def _credential(held: dict[Any, Any]) -> object:
    level = [*held.items()]
    for _ in range(_DEEPEST_CREDENTIAL):
        for name, value in level:
            is_text = type(value) is str or hasattr(type(value), "get_secret_value")
            if is_text and type(name) is str and _is_key_field(name):
                return value
        level = [pair for _, value in level for pair in [*_inner(value).items()]]
    return None


def _inner(value: Any) -> dict[Any, Any]:
    kind = type(value)
    if kind is dict:
        return value  # type: ignore[no-any-return]
    is_open = is_from_library(kind.__module__) and not hasattr(kind, "refresh")
    return library_attributes(value) if is_open and not callable(value) else {}


def _is_key_field(name: str) -> bool:
    return is_credential_field(name) and not is_password_field(name)
