"""Which names a module's source fills with something that differs by run or by machine."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from playhead.sdk.object_state import is_from_library
from playhead.secrets.rules import is_secret_name

GLOBAL, FIELD = "", "."
"""Scopes, beside those of functions. A field is an attribute or a key, of whatever object."""

_CLOCK = r"(time|monotonic|perf_counter|process_time)(_ns)?|(utc)?now|today|strftime|(gm|local)time"
_CHANCE = r"uuid[1467]|ULID|u?random|rand(int|range)|default_rng|token_(hex|bytes|urlsafe)|Faker"
_MACHINE = (
    r"__file__|tempfile|mk[ds]temp|\w*Temporary(File|Directory)|(get)?cwd|home|expanduser|which"
    r"|abspath|resolve|platform|executable|cpu_count|get(pid|login|user|hostname|sockname)"
    r"|server_address"
)
_SOURCE = re.compile(f"{_CLOCK}|{_CHANCE}|{_MACHINE}")
_BY_ITS_NAME = re.compile(r"(.*_)?(port|pid|cache)", re.IGNORECASE)
_ENVIRONMENT = frozenset({"environ", "getenv", "dotenv_values"})
_PLACE = re.compile(r"(.*_)?(url|uri|dsn|host|endpoint|path|dir|file|db)", re.IGNORECASE)
ADDING = frozenset({"append", "appendleft", "extend", "add"})


class _Name(NamedTuple):
    module: str
    scope: str
    name: str


def varies(module: str, scope: str, name: str, value: object) -> bool:
    """Of what the environment gives, only credentials and addresses do: CI has others."""
    if _BY_ITS_NAME.fullmatch(name):
        return True
    if (scope, name) not in _assignments(module):
        return False
    by_run, from_environment = _origin(_Name(module, scope, name))
    return by_run or (from_environment and isinstance(value, str | Path) and "/" in str(value))


@cache
def _origin(start: _Name) -> tuple[bool, bool]:
    """Whether it varies whatever its value, and whether it comes from the environment."""
    reached, waiting = {start}, [start]
    while waiting:
        module, scope, name = waiting.pop()
        new = _assignments(module).get((scope, name), set()) - reached
        reached |= new
        waiting += new
    # The program's own `now` or `home` is judged by what it is given.
    given = [each for each in reached if each[1:] not in _assignments(each.module)]
    outer = {each.name for each in given} | {it.module for it in given if is_from_library(it.module)}
    names = {each.name for each in reached}
    from_environment = not _ENVIRONMENT.isdisjoint(outer)
    is_setting = from_environment and any(is_secret_name(n) or _PLACE.fullmatch(n) for n in names)
    by_run = any(map(_SOURCE.fullmatch, outer)) or any(map(_BY_ITS_NAME.fullmatch, names))
    return by_run or is_setting, from_environment


@cache
def _assignments(module: str) -> dict[tuple[str, str], set[_Name]]:
    """By scope and name, the names that its values are made from."""
    reader = _Reader(module)
    if not is_from_library(module):
        with suppress(Exception):
            reader.read(ast.parse(Path(sys.modules[module].__file__ or "").read_bytes()), GLOBAL)
    return dict(reader.found)


class _Reader:
    def __init__(self, module: str) -> None:
        self._module = module
        self._locals: dict[str, set[str]] = {}
        self.found: defaultdict[tuple[str, str], set[_Name]] = defaultdict(set)

    def read(self, node: ast.AST, scope: str) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope = self._function(node, scope)
            case ast.ClassDef(bases=bases, body=body):
                scope = FIELD
                if any(ast.unparse(base).endswith("BaseSettings") for base in bases):
                    for field in (each for each in body if isinstance(each, ast.AnnAssign)):
                        self._assign(field.target, ast.Name("environ"), scope)
            case ast.ImportFrom(module, names, level):
                package = sys.modules[self._module].__package__
                with suppress(ImportError):
                    source = resolve_name("." * level + (module or ""), package)
                    for each in names:
                        self.found[GLOBAL, each.asname or each.name].add(
                            _Name(source, GLOBAL, each.name)
                        )
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value, scope)
            case (
                ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.AugAssign(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
            ):
                self._assign(target, value, scope)
            case ast.Expr(ast.Call(ast.Attribute(target, method), [value])):
                if method in ADDING or method in ("set", "update"):
                    self._assign(target, value, scope)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                self.read(child, scope)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, outer: str) -> str:
        """Its name stands for what it returns. Returns its scope."""
        scope, inner = f"{node.name}:{node.lineno}", list(ast.walk(node))
        stored = {n.id for n in inner if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        shared = {name for n in inner if isinstance(n, ast.Global) for name in n.names}
        given = {n.arg for n in inner if isinstance(n, ast.arg)}
        self._locals[scope] = (stored | given) - shared
        self.found.update({(scope, name): set() for name in given})
        returned = [n.value for n in inner if isinstance(n, ast.Return) and n.value]
        made_from = self.found[FIELD if outer == FIELD else GLOBAL, node.name]
        made_from.update(name for value in returned for name in self._names_in(value, scope))
        return scope

    def _assign(self, target: ast.expr, value: ast.expr, scope: str) -> None:
        match target:
            case ast.Name(name):
                owner = FIELD if scope == FIELD else self._scope_of(name, scope)
                self._give(owner, name, value, scope)
            case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
                self._give(FIELD, name, value, scope)
            case ast.Subscript(holder):
                self._assign(holder, value, scope)
            case ast.Tuple(targets):
                values = value.elts if isinstance(value, ast.Tuple) else [value] * len(targets)
                for pair in zip(targets, values, strict=False):
                    self._assign(*pair, scope)

    def _give(self, owner: str, name: str, value: ast.expr, scope: str) -> None:
        made_from = self.found[owner, name]
        if not isinstance(value, ast.Dict) or owner not in (GLOBAL, FIELD):
            made_from.update(self._names_in(value, scope))
            return
        # One key's timestamp says nothing of the other keys.
        for key, inner in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                self._give(FIELD, key.value, inner, scope)
            else:
                self._give(owner, name, ast.Tuple([key or inner, inner]), scope)

    def _scope_of(self, name: str, scope: str) -> str:
        return scope if name in self._locals.get(scope, ()) else GLOBAL

    def _names_in(self, value: ast.expr, scope: str) -> Iterator[_Name]:
        for node in ast.walk(value):
            match node:
                case ast.Name(name):
                    yield _Name(self._module, self._scope_of(name, scope), name)
                case ast.Attribute(holder, name):
                    held = vars(sys.modules[self._module]).get(getattr(holder, "id", ""))
                    if type(held) is ModuleType:
                        yield _Name(held.__name__, GLOBAL, name)
                    else:
                        yield _Name(self._module, FIELD, name)
                case ast.Subscript(slice=ast.Constant(str(name))):
                    yield _Name(self._module, FIELD, name)
                case ast.Call(args=[ast.Constant(str(name)), *_]) if name.isupper():
                    yield _Name(self._module, FIELD, name)  # Such as a variable of the environment.
