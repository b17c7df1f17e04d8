"""Changes a function itself, so that the change reaches all who hold it: a module that imported it
by name, or a mock that calls it and later puts it back."""

from __future__ import annotations

import gc
import sys
from inspect import iscoroutinefunction
from types import FunctionType
from typing import Any


def own_method(kind: type, name: str) -> Any:
    """The function that the class was defined with, even if a mock is in its place now."""
    names, method = vars(sys.modules[kind.__init__.__globals__["__name__"]]), vars(kind)[name]  # type: ignore[misc]
    if type(method) is FunctionType and method.__globals__ is names:
        return method
    # A mock has no common way to give it back.
    holders = (each for each in gc.get_referrers(names) if type(each) is FunctionType)
    return next((f for f in holders if f.__qualname__ == f"{kind.__name__}.{name}"), method)


def copy_of(function: Any) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def divert(function: Any, to: Any) -> None:
    """`function` must have no closure."""

    def jump(*arguments: Any, playhead_to: Any, **options: Any) -> Any:
        return playhead_to(*arguments, **options)

    async def jump_async(*arguments: Any, playhead_to: Any, **options: Any) -> Any:
        return await playhead_to(*arguments, **options)

    function.__wrapped__ = copy_of(function)
    function.__code__ = (jump_async if iscoroutinefunction(function) else jump).__code__
    function.__kwdefaults__ = {"playhead_to": to}
