"""How markers and `use_cassette` blocks look in a suite's source."""

import ast
from collections.abc import Iterator
from typing import TypeGuard

from playhead.migrating.observed import Place
from playhead.migrating.source import Definition, Function, SourceFile

_CASSETTE_FIXTURES = {"vcr", "vcr_cassette", "cassette"}


def name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def is_marker(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name and name_of(node.value) == "mark"


def with_call(source: SourceFile, node: ast.expr) -> ast.expr:
    parent = source.parents[node]
    return parent if isinstance(parent, ast.Call) and parent.func is node else node


def bypass_argument(source: SourceFile, call: ast.expr) -> str:
    """Of all the recorder's arguments, only the hosts that it let through mean something here."""
    for keyword in getattr(call, "keywords", ()):
        if keyword.arg == "ignore_hosts":
            return f"(bypass={source.text_of(keyword.value)})"
    return ""


def is_use_cassette(node: ast.AST) -> TypeGuard[ast.expr]:
    return isinstance(node, ast.Attribute | ast.Name) and name_of(node) == "use_cassette"


def is_read(source: SourceFile, item: ast.withitem) -> bool:
    """The code uses what the block gives it with `as`."""
    if (target := item.optional_vars) is None:
        return False
    scope = next((n for n in source.around(item) if isinstance(n, Definition)), source.tree)
    return not isinstance(target, ast.Name) or any(
        isinstance(n, ast.Name) and n.id == target.id and isinstance(n.ctx, ast.Load)
        for n in ast.walk(scope)
    )


def blocks_in(source: SourceFile) -> Iterator[tuple[ast.Call, ast.withitem]]:
    for item in (node for node in source.parents if isinstance(node, ast.withitem)):
        if isinstance(call := item.context_expr, ast.Call) and is_use_cassette(call.func):
            yield call, item


def blocks_by_line(source: SourceFile) -> Iterator[tuple[Place, ast.Call]]:
    """Python gives the line of the `with` or, in later versions, that of its item."""
    for call, item in blocks_in(source):
        for line in (getattr(source.parents[item], "lineno", 0), call.lineno):
            yield Place(source.file, line), call


def reads_cassette_fixture(source: SourceFile, function: Function) -> bool:
    names = _CASSETTE_FIXTURES & {each.arg for each in function.args.args}
    return any(
        isinstance(node, ast.Name)
        and node.id in names
        and not is_use_cassette(source.parents[node])
        for node in ast.walk(function)
    )
