"""What a function's source takes from one of its parameters."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from tokenize import TokenError
from types import CodeType
from typing import Any, NamedTuple

Paths = frozenset[tuple[str, ...]]
"""Attributes and spelled keys, each up to a value of which the code may read any part."""
_HANDED_ON: Paths = frozenset({()})


class Reads(NamedTuple):
    """Whether a field of some value is read. Once that is handed on, any code may name it."""

    is_named: Callable[[str], bool]
    paths: Paths = _HANDED_ON

    def __call__(self, name: str) -> bool:
        is_spelled = any(path[:1] == (name,) for path in self.paths)
        return is_spelled or (self.is_handed_on and self.is_named(name))

    @property
    def is_handed_on(self) -> bool:
        return () in self.paths

    def within(self, name: str) -> "Reads":
        paths = frozenset(path[1:] for path in self.paths if path[:1] in ((), (name,)))
        return Reads(self.is_named, paths)


def paths_from(function: Callable[..., Any], parameter: str) -> Paths:
    # A decorator may read more, and a lambda has no source of its own.
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return _HANDED_ON
    return _paths(function.__code__, parameter)


@cache
def _paths(code: CodeType, parameter: str) -> Paths:
    nodes = [] if code.co_name == "<lambda>" else _nodes(code)
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == parameter]
    return frozenset(_path(use, parents) for use in uses) or _HANDED_ON


def _path(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> tuple[str, ...]:
    parent = parents[node]
    if isinstance(call := parents.get(parent), ast.Call) and call.func is parent:
        match parent, call.args:
            case ast.Attribute(attr="get"), [ast.Constant(value=str(key)), *_]:
                return key, *_path(call, parents)
        return ()
    match parent:
        case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name, *_path(parent, parents)
    return ()


def attributes_named(method: Callable[..., Any]) -> set[str] | None:
    """Of its object. None if the method hands that on, or has no source."""
    code = getattr(method, "__code__", None)
    if not (code and code.co_varnames and (nodes := _nodes(code))):
        return None
    receiver = code.co_varnames[0]
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id in (receiver, "super")]
    named = [
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute)
        if isinstance(node.value, ast.Name) and node.value.id == receiver
    ]
    return set(named) if len(named) == len(uses) else None


def _nodes(code: CodeType) -> list[ast.AST]:
    with suppress(OSError, SyntaxError, TokenError):
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    return []
