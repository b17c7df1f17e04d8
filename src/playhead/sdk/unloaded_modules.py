"""A stand-in for a module of the user's that only a tool imports, and so no replay does.

None of its code runs. The stand-in has the module's constants, and for each other name a function
that is never called, whose code shows what that name is made from.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from playhead.sdk.plain_objects import is_library_file


def module_named(name: str) -> ModuleType | None:
    if name in sys.modules or not name:
        return sys.modules.get(name)
    file = _file_of(name, tuple(sys.path))
    if file and file.endswith(".py") and not is_library_file(file):
        # Its import would fail too.
        with suppress(OSError, SyntaxError, ValueError):
            return _stand_in(name, file, Path(file).read_bytes())
    return None


@lru_cache(maxsize=1024)
def _file_of(name: str, folders: tuple[str, ...]) -> str | None:
    """`find_spec` would import the packages around it."""
    first, _, rest = name.partition(".")
    if (spec := PathFinder.find_spec(first, folders)) is None:
        return None
    return _file_of(rest, tuple(spec.submodule_search_locations or ())) if rest else spec.origin


@lru_cache(maxsize=256)
def _stand_in(name: str, file: str, source: bytes) -> ModuleType:
    tree, module = ast.parse(source), ModuleType(name)
    module.__package__ = name if file.endswith("__init__.py") else name.rpartition(".")[0]
    makers: defaultdict[str, list[ast.stmt]] = defaultdict(list)
    for statement in tree.body:
        for each, maker in _makers(statement):
            makers[each].append(maker)
    rebound = {each for node in ast.walk(tree) if type(node) is ast.Global for each in node.names}
    for each, statements in makers.items():
        match statements:
            case [
                ast.Assign([ast.Name()], ast.Constant(value))
                | ast.AnnAssign(ast.Name(), _, ast.Constant(value))
            ] if each not in rebound:
                setattr(module, each, value)
            case _:
                function = ast.parse(f"def {each}(): ...")
                function.body[0].body = statements  # type: ignore[attr-defined]
                with suppress(SyntaxError):  # Such as an `import *`.
                    exec(compile(function, file, "exec"), vars(module))
    return module


def _makers(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    """Each name that a statement gives a value, with the code that does so."""
    match statement:
        case ast.ClassDef(name, bases) if any(ast.unparse(b).endswith("Settings") for b in bases):
            yield from _settings_fields(statement)
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            yield name, statement
        case _:
            for node in ast.walk(statement):
                match node:
                    case ast.Name(name, ast.Store()):
                        yield name, statement
                    case ast.alias(name, other) if name != "*":
                        yield other or name.partition(".")[0], statement


def _settings_fields(settings: ast.ClassDef) -> Iterator[tuple[str, ast.stmt]]:
    prefix = ""
    for node in ast.walk(settings):
        match node:
            case ast.keyword("env_prefix", ast.Constant(str(given))) | ast.Assign(
                [ast.Name("env_prefix")], ast.Constant(str(given))
            ):
                prefix = given
    for field in settings.body:
        match field:
            case ast.AnnAssign(ast.Name(name), _, default):
                read = "getenv({!r})" if default else "environ[{!r}]"
                yield name, ast.parse(read.format((prefix + name).upper())).body[0]
