"""Context variables that a thread inherits from the code that gave it its work, as a task does."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from inspect import iscoroutine
from typing import Any

from playhead import hooks

_inherited: list[ContextVar[Any]] = []


def inherited_variable(name: str) -> ContextVar[Any]:
    _inherited.append(variable := ContextVar[Any](name, default=None))
    return variable


@contextmanager
def holding(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def bound(function: Callable[..., Any]) -> Callable[..., Any]:
    """To run with the values that the variables have now."""
    return _with_values(function, {variable: variable.get() for variable in _inherited})


def _with_values(
    function: Callable[..., Any], values: dict[ContextVar[Any], Any]
) -> Callable[..., Any]:
    def run(*arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            for variable, value in values.items():
                stack.enter_context(holding(variable, value))
            return function(*arguments, **options)

    return run


def _any_is_set() -> bool:
    return any(variable.get() for variable in _inherited)


@cache
def follow_threads() -> None:
    start = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_thread(self: Any) -> None:
        if _any_is_set():
            self.run = bound(self.run)
        start(self)

    @wraps(submit)
    def submit_work(self: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if not _any_is_set():
            return submit(self, function, *arguments, **options)
        # A worker that starts now goes on to serve other callers.
        unbound = _with_values(submit, dict.fromkeys(_inherited))
        return unbound(self, bound(function), *arguments, **options)

    threading.Thread.start = start_thread  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_work  # type: ignore[method-assign]
    hooks.when_imported("asyncio.runners", _wrap_runner)


def _wrap_runner(module: Any) -> None:
    """A runner keeps the context of its first use, which may have been in an earlier block."""
    run = module.Runner.run

    async def with_values(work: Any, values: dict[ContextVar[Any], Any]) -> Any:
        for variable, value in values.items():
            variable.set(value)
        return await work

    @wraps(run)
    def run_work(self: Any, coro: Any, **options: Any) -> Any:
        if iscoroutine(coro) and options.get("context") is None:
            coro = with_values(coro, {variable: variable.get() for variable in _inherited})
        return run(self, coro, **options)

    module.Runner.run = run_work
