"""What one module's source assigns to each variable, attribute and key.

A place is an owner and a name. The owner is the last name of a module, a class or a variable, so
`app.config.STATE["user"]` is `("STATE", "user")`.
"""

import ast
import sys
from collections import defaultdict
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from playhead.sdk.client_defaults import CLIENT_NAMES, DEFAULTS
from playhead.sdk.code_names import GROWERS
from playhead.sdk.plain_objects import is_from_library

UNKNOWN = ast.Name("<unknown>")
IMPORTED = ast.Name("<whether an import works>")
LOCAL = "@"
_COLLECTIONS = ("list", "set", "dict", "deque", "Counter", "OrderedDict", "defaultdict")
_RECORDS = ("dict", "SimpleNamespace", "Namespace", "ContextVar", "partial")
_WRAPPERS = ("MappingProxyType", "ChainMap", "UserDict", "CaseInsensitiveDict", "DataFrame")


class Scope(NamedTuple):
    module: str
    owner: str
    """Of the names that are assigned here."""
    in_class: str = ""
    function: str = ""
    locals: tuple[tuple[str, frozenset[str]], ...] = ()
    conditions: tuple[ast.expr, ...] = ()
    receiver: str = ""
    """The name of a method's object or class."""

    def owner_of(self, name: str) -> str:
        return next((owner for owner, names in self.locals if name in names), self.module)

    def holder(self, node: ast.AST) -> str:
        """The owner of the attributes and keys of `node`."""
        match node:
            case ast.Name(self.receiver):
                return self.in_class
            case ast.Name(name):
                return _holder(self.owner_of(name), name)
            case ast.Attribute(_, name):
                return name
            case ast.Subscript(inner, ast.Constant(key)):
                return owner_within(self.holder(inner), key)
            case ast.Call(inner) | ast.Await(inner):
                return self.holder(inner)
        return UNKNOWN.id

    def place(self, node: ast.AST) -> tuple[str, str] | None:
        match node:
            case ast.Name(name):
                return self.owner_of(name), name
            case ast.Attribute(of, name) | ast.Subscript(of, ast.Constant(str(name))):
                return self.holder(of), name
        return None


class Assigned(NamedTuple):
    value: ast.expr
    scope: Scope
    parameter: tuple[str, str, int] | None = None
    """The callable, name and position that give another value. `value` is then the default."""


Calls = dict[str, list[tuple[ast.Call, Scope]]]
"""By the name that is called."""


def owner_within(owner: str, key: object) -> str:
    """That of the fields of `owner[key]`. The rows of a table share the table's."""
    return key if isinstance(key, str) and key.isidentifier() else owner


def _is_empty(value: ast.expr, scope: Scope) -> bool:
    match value:
        case ast.Constant() | ast.List([]) | ast.Dict([]):
            return True
        case ast.Call(_, given) if (kind := scope.holder(value)) in _COLLECTIONS:
            return not given or kind == "defaultdict"
    return False


def _is_library_class(module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return issubclass(type(kind), type) and is_from_library(module)


def _holder(owner: str, name: str) -> str:
    return f"{owner}.{name}" if LOCAL in owner else name


class ModuleSource:
    def __init__(self, name: str, text: str) -> None:
        self.assigned: defaultdict[tuple[str, str], list[Assigned]] = defaultdict(list)
        self.same_as: defaultdict[str, list[str]] = defaultdict(list)
        """Where else the fields of an owner are: in its class, or in what it was assigned."""
        self.calls: Calls = defaultdict(list)
        self.made_by: defaultdict[str, Calls] = defaultdict(lambda: defaultdict(list))
        self.heirs: defaultdict[str, list[str]] = defaultdict(list)
        self.grown: set[str] = set()
        self.filled: set[str] = set()
        self.summed: set[str] = set()
        self.overwritten: set[str] = set()
        """The names that are given a computed value after they are set up."""
        self.functions: set[str] = set()
        self._library_classes: set[str] = set()
        self.name = name
        self.homes: dict[str, str] = {}
        """For each global, the module that it is from."""
        with suppress(SyntaxError, ValueError, RecursionError):
            self._visit(ast.parse(text), Scope(name, name))

    def _visit(self, node: ast.AST, scope: Scope) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope = self._enter_function(node, scope)
            case ast.ClassDef():
                self._visit_class(node, scope)
                return
            case ast.If(test):
                scope = scope._replace(conditions=(*scope.conditions, test))
            case ast.Try(handlers=[ast.ExceptHandler(ast.expr() as caught), *_]):
                if ast.unparse(caught) in ("ImportError", "ModuleNotFoundError"):
                    scope = scope._replace(conditions=(*scope.conditions, IMPORTED))
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value, scope)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign(target, value, scope)
            case ast.withitem(value, ast.expr() as target):
                self._assign(target, value, scope)
            case ast.AugAssign(target, operator):
                if place := scope.place(target):
                    self._put(*place, UNKNOWN, scope)
                    is_sum = isinstance(operator, ast.Add | ast.Sub)
                    (self.summed if is_sum else self.overwritten).add(place[1])
                self.grown.add(scope.holder(target))
            case ast.For(target) | ast.AsyncFor(target):
                self._assign(target, UNKNOWN, scope)
            case ast.Return(ast.expr() as value):
                # A function stands for what it returns.
                self._put(*scope.function.rpartition(" ")[::2], value, scope)
            case ast.ImportFrom(module, names):
                source = (module or "").rpartition(".")[2]
                for each in names:
                    if (name := each.asname or each.name) == "*":
                        self.same_as[scope.module].append(source)
                    else:
                        value = ast.Attribute(ast.Name(source), each.name)
                        self._put(scope.owner_of(name), name, value, Scope("", ""))
                        self.homes[name] = source
                        if _is_library_class(module or "", each.name):
                            self._library_classes.add(name)
            case ast.alias(name, str(other)):
                self.same_as[other].append(name.rpartition(".")[2])
            case ast.Call():
                self._visit_call(node, scope)
        for child in ast.iter_child_nodes(node):
            self._visit(child, scope)

    def _enter_function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, outer: Scope) -> Scope:
        if outer.owner == outer.module:
            self.functions.add(node.name)
        inside = list(ast.walk(node))
        names = {n.id for n in inside if type(n) is ast.Name and type(n.ctx) is ast.Store}
        names |= {n.arg for n in inside if type(n) is ast.arg}
        names -= {x for n in inside if isinstance(n, ast.Global | ast.Nonlocal) for x in n.names}
        owner = f"{outer.module}{LOCAL}{node.lineno}"
        given = node.args
        listed = [*given.posonlyargs, *given.args]
        receiver = "" if outer.receiver in names else outer.receiver
        is_static = any(outer.holder(each) == "staticmethod" for each in node.decorator_list)
        if listed and outer.owner == outer.in_class and not is_static:
            receiver = listed.pop(0).arg
        scope = outer._replace(
            receiver=receiver,
            owner=owner,
            function=f"{outer.owner} {node.name}",
            locals=((owner, frozenset(names)), *outer.locals),
        )
        defaults = [*[None] * len(listed), *given.defaults][len(given.defaults) :]
        called = outer.in_class if node.name == "__init__" else node.name
        pairs = zip([*listed, *given.kwonlyargs], [*defaults, *given.kw_defaults], strict=True)
        for at, (each, default) in enumerate(pairs):
            parameter = called, each.arg, at
            self.assigned[owner, each.arg].append(Assigned(default or UNKNOWN, outer, parameter))
        return scope

    def _visit_class(self, node: ast.ClassDef, outer: Scope) -> None:
        scope = outer._replace(owner=node.name, in_class=node.name)
        bases = [outer.holder(base) for base in node.bases]
        self.same_as[node.name] += bases
        for base in bases:
            self.heirs[base].append(node.name)
        fields = 0
        for statement in node.body:
            match statement:
                case ast.AnnAssign(ast.Name(name), annotation, default):
                    value = default or UNKNOWN
                    self.same_as[name].append(outer.holder(annotation))
                    self._spread(name, value, scope)
                    if any(base.endswith("Settings") for base in bases):
                        given = [ast.Constant(name.upper()), *filter(None, [default])]
                        value = ast.Call(ast.Name("getenv"), given, [])
                    # As in a dataclass. What nothing calls keeps its default.
                    parameter = node.name, name, fields
                    self.assigned[node.name, name].append(Assigned(value, scope, parameter))
                    fields += 1
                case ast.Assign([ast.Name(name)], value):
                    self._put(node.name, name, value, scope)
                case _:
                    self._visit(statement, scope)

    def _visit_call(self, call: ast.Call, scope: Scope) -> None:
        self.calls[scope.holder(call.func)].append((call, scope))
        match call:
            case ast.Call(function, _, words) if scope.holder(function) in CLIENT_NAMES:
                for word in words:
                    self._give_client("", word.arg, word.value, scope)
            case ast.Call(ast.Attribute(of, "set"), [value]):
                self._put(scope.holder(of), "", value, scope)
            case ast.Call(ast.Attribute(of, "setdefault"), [key, value]):
                self._assign(ast.Subscript(of, key), value, scope)
            case ast.Call(ast.Attribute(of, "update" | "read_dict"), values, keywords):
                for value in (*values, ast.Call(ast.Name("dict"), [], keywords)):
                    self._spread(scope.holder(of), value, scope)
                    if type(of) is ast.Attribute:
                        self._give_client(scope.holder(of.value), of.attr, value, scope)
            case ast.Call(ast.Attribute(of, method), [*_, value]) if method in GROWERS:
                if place := scope.place(of):
                    self._put(*place, ast.List([value]), scope)
                self.grown.add(scope.holder(of))
            case ast.Call(function, [of, ast.Constant(str(name)), value]):
                if scope.holder(function) in ("setattr", "object"):
                    self._put(scope.holder(of), name, value, scope)

    def _assign(self, target: ast.expr, value: ast.expr, scope: Scope) -> None:
        match target:
            case ast.Attribute(of, name):
                self._give_client(scope.holder(of), name, value, scope)
            case ast.Subscript(ast.Attribute(of, name), key):
                self._give_client(scope.holder(of), name, ast.Dict([key], [value]), scope)
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
                for pair in zip(targets, values, strict=True):
                    self._assign(*pair, scope)
            case ast.Tuple(targets), _:
                for each in targets:
                    self._assign(each, value, scope)
            case _ if place := scope.place(target):
                if place[0] == self.name:
                    self.homes.setdefault(place[1], self.name)
                self._put(*place, value, scope)
                if not _is_empty(value, scope):
                    self.filled.add(scope.holder(target))
                    is_local = type(target) is ast.Name and LOCAL in place[0]
                    if not (is_local or scope.function.endswith(" __init__")):
                        self.overwritten.add(place[1])
            case ast.Subscript(of), _:
                self.grown.add(scope.holder(of))
                if type(value) is ast.Dict:
                    self._spread(scope.holder(of), value, scope)

    def _put(self, owner: str, name: str, value: ast.expr, scope: Scope) -> None:
        self.assigned[owner, name].append(Assigned(value, scope))
        self._spread(_holder(owner, name) if name.isidentifier() else owner, value, scope)

    def _builds_library_object(self, call: ast.Call) -> bool:
        match call.func:
            case ast.Attribute(ast.Name(module), name) if _is_library_class(module, name):
                return True
            case ast.Name(name) | ast.Attribute(ast.Name(name)):
                return name in self._library_classes
        return False

    def _give_client(self, client: str, default: str | None, value: ast.expr, scope: Scope) -> None:
        """Notes `value` under an owner of its own, if it is such as a client's headers."""
        if default not in DEFAULTS:
            return
        owner = f"{self.name}{LOCAL}{default}{len(self.assigned)}"
        # A closure knows a local by its bare name.
        for each in {client, client.rpartition(".")[2], default} - {""}:
            self.assigned[each, f"<{default}>"].append(Assigned(ast.Name(owner), scope))
        match default, value:
            case "base_url", _:
                self._number(owner, [value], scope)
            case "auth", ast.Tuple(login) | ast.Call(_, login):
                self._number(owner, login, scope)
            case _:
                self._spread(owner, value, scope)
        self.assigned.setdefault((owner, ""), [])

    def _number(self, owner: str, values: list[ast.expr], scope: Scope) -> None:
        """Gives `owner` fields that go by position."""
        for at, each in enumerate(takewhile(lambda it: type(it) is not ast.Starred, values)):
            self._put(owner, str(at), each, scope)

    def _spread(self, owner: str, value: ast.expr, scope: Scope) -> None:
        """Gives `owner` the fields of `value`."""
        match value:
            case ast.Dict(keys, values):
                for key, each in zip(keys, values, strict=True):
                    if key is None:
                        self._spread(owner, each, scope)
                    elif isinstance(key, ast.Constant):
                        self._put(owner, str(key.value), each, scope)
            case ast.Call(function, given) if scope.holder(function) in _WRAPPERS:
                self._spread(owner, ast.Tuple(given), scope)
            case ast.Call(function, given, keywords) if (
                kind := scope.holder(function)
            ) in _RECORDS:
                self._number(owner, given[1:] if kind == "partial" else [], scope)
                for word in keywords:
                    name = "" if kind == "ContextVar" else word.arg or UNKNOWN.id
                    self._put(owner, name, word.value, scope)
            case ast.BoolOp(_, values) | ast.List(values) | ast.Tuple(values):
                for each in values:
                    self._spread(owner, each, scope)
            case ast.ListComp(item, [loop]) | ast.DictComp(_, item, [loop]):
                self._spread(owner, loop.iter if type(item) is ast.Name else item, scope)
            case _ if not isinstance(value, ast.Constant) and scope.holder(value) != owner:
                self.same_as[owner].append(scope.holder(value))
                if isinstance(value, ast.Call):
                    self.made_by[owner][scope.holder(value)].append((value, scope))
                    # No source shows where a library's object keeps what it is given.
                    for word in value.keywords if self._builds_library_object(value) else ():
                        self._put(owner, word.arg or UNKNOWN.id, word.value, scope)
                for made in (value.body, value.orelse) if type(value) is ast.IfExp else [value]:
                    if type(made) is ast.Call and scope.holder(made) in CLIENT_NAMES:
                        for word in made.keywords:
                            self._give_client(owner, word.arg, word.value, scope)
