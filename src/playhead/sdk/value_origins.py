"""Whether the source shows that a global may differ between two runs of the same question.

Whatever is in doubt is data, and so is compared.
"""

import ast
import os
import re
from collections.abc import Iterable
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from playhead.sdk.module_source import IMPORTED, Assigned, Calls, Scope
from playhead.sdk.own_source import Source
from playhead.secrets.rules import SHORTEST_PASSWORD, is_ordinary, is_password_name, is_secret_name


class Kind(IntEnum):
    """Of several that a value may be, the last counts."""

    SPELLED = 0
    SETTING = 1
    """It says where the program runs."""
    DRAWN = 2
    """From the clock or by chance."""
    DATA = 3


class Origin(NamedTuple):
    kind: Kind
    literals: tuple[str, ...] | None = ()
    """Those that it is made from. None if it is assigned in several places."""


_DATA = Origin(Kind.DATA)
_DRAWN = re.compile(
    r"(.*\.)?(uuid[1467]|ULID|ObjectId|urandom|token_(hex|bytes|urlsafe)|rand(om|int|range|bits)"
    r"|getrandbits|choices?|uniform|(utc)?now|today|(time|monotonic|perf_counter)(_ns)?|getp?pid"
    r"|get_ident)|(.*\.)?(random|secrets|shortuuid|nanoid)\.\w+|time\.(strf|c|asc|gm|local)time"
)
_ASKS_MACHINE = re.compile(
    r"(.*\.)?(getcwd|cwd|home|gettempdir|mk[ds]temp|\w*Temporary\w+|getuser|getlogin"
    r"|gethostname|getfqdn|getsockname|uname|cpu_count|which|find_spec|is_available|isatty)"
    r"|platform\.\w+"
)
_MACHINE_FACT = re.compile(r"(.*\.)?__file__|sys\.(platform|executable|prefix|version\w*)|os\.name")
_SETTING_NAME = re.compile(
    r"(.*_)?(ur[li]|dsn|host(name)?|server|endpoint|api_base|proxy|port|path|dir|folder|root"
    r"|(db|database)(_name|_file)?|env(ironment)?|log_(level|file)|debug|ci)"
    r"|home|stage|github_actions",
    re.IGNORECASE,
)
_READS_VARIABLE = re.compile(r"(.*[._])?(getenv|environ|env|config)([._]\w+)?")
# These only reshape what they are given. Any other call may fetch something with it.
_RESHAPES = re.compile(
    r"str|int|float|bool|round|abs|min|max|chr|list|tuple|(frozen)?set|sorted|range|timedelta|UUID"
    r"|Path|resolve|absolute|expanduser|(abs|real|norm)path|(dir|base)name|quote|url(join|parse)"
    r"|hex(digest)?|md5|sha\d+|b64encode|decode|SecretStr|get_secret_value|"
    r"URL|\w*Url|make_url|ip_(address|network)|ZoneInfo|compile|(as|byte)?array|"
    r"date_range|to_datetime|Timestamp|"
    + "|".join(name for kind in (str, datetime, PurePath) for name in dir(kind))
)
_LOCATES = ("expanduser", "resolve", "absolute", "abspath", "realpath")
_IN_MODULE = re.compile(
    r"(os|pathlib|datetime|date|dt|uuid|hashlib|base64|urllib|re|ipaddress|zoneinfo|httpx|yarl"
    r"|pydantic|np|numpy|pd)(\.\w+)+$"
)
_CACHE_NAME = re.compile(r"(?<![a-z])(cache|memo)(?![a-z])", re.IGNORECASE)
_LOGINS = ("USER", "USERNAME", "LOGNAME")
_MOST_STEPS = 2000


def may_vary(source: Source, owner: str, name: str, value: object) -> bool:
    is_spelled = type(value) is str and value in spelled_values(source, owner, name)
    kind = origin_of(source, owner, name)[0].kind
    return kind in (Kind.SETTING, Kind.DRAWN) and not is_spelled


def spelled_values(source: Source, owner: str, name: str) -> list[object]:
    """For what is drawn in one place, the texts that other places assign."""
    is_drawn = origin_of(source, owner, name)[0].kind is Kind.DRAWN
    return _literals_assigned(source, owner, name) if is_drawn else []


def origin_of(source: Source, owner: str, name: str) -> tuple[Origin, frozenset[str]]:
    """With the environment variables that it depends on, apart from settings."""
    origin, variables = _traced(source, owner, name, frozenset())
    if with_data := frozenset(filter(_holds_data, variables)):
        return _traced(source, owner, name, with_data)
    return origin, variables


@lru_cache(maxsize=4096)
def _traced(
    source: Source, owner: str, name: str, with_data: frozenset[str]
) -> tuple[Origin, frozenset[str]]:
    trace = _Trace(source, with_data)
    try:
        return trace.place(owner, name) or _DATA, frozenset(trace.variables)
    except Exception:  # Source that cannot be followed excuses nothing.
        return _DATA, frozenset()


def is_setting(variable: str) -> bool:
    return bool(_SETTING_NAME.fullmatch(variable))


def is_question(variable: str, value: str) -> bool:
    """Whether an environment variable is neither a setting nor a key."""
    if is_setting(variable) or _is_login(variable, value):
        return False
    return not is_secret_name(variable) or holds_words(variable, value)


def holds_words(variable: str, value: str) -> bool:
    """Whether it is named as a key, but may be data."""
    is_amount = (
        value.isdigit() and len(value) < SHORTEST_PASSWORD and not is_password_name(variable)
    )
    return is_secret_name(variable) and (is_amount or is_ordinary(variable, value))


def _is_login(variable: str, value: str) -> bool:
    return variable.upper() in _LOGINS and value == Path.home().name


def _holds_data(variable: str) -> bool:
    value = os.environ.get(variable)
    return value is not None and not (_is_login(variable, value) or is_secret_name(variable))


@lru_cache(maxsize=4096)
def _literals_assigned(source: Source, owner: str, name: str) -> list[object]:
    values = (each.value for each in source.assigned(owner, name, {}))
    return [value.value for value in values if isinstance(value, ast.Constant) and value.value]


@lru_cache(maxsize=4096)
def is_cache(source: Source, module: str, name: str) -> bool:
    """What it holds depends on what ran before, and the tool would fetch the rest."""
    return bool(_CACHE_NAME.search(name)) and source.only_grows(module, name)


@lru_cache(maxsize=4096)
def may_be_unbuilt(source: Source, owner: str, name: str, is_set_by_tool: bool) -> bool:
    """Whether None only means that the tool has yet to build it, or that this machine does not."""
    assigned, trace = source.assigned(owner, name, {}), _Trace(source, frozenset())
    return (is_set_by_tool and len(assigned) <= 2) or any(map(trace.is_picked, assigned))


def _either(origins: Iterable[Origin]) -> Origin:
    kinds, literals = zip(Origin(Kind.SPELLED), *origins, strict=True)
    return Origin(max(kinds), None if None in literals else sum(literals, ()))


def _joined(origins: Iterable[Origin]) -> Origin:
    """No other run has the same value if one part of it is drawn."""
    parts = list(origins)
    whole = _either(parts)
    is_drawn = any(part.kind is Kind.DRAWN for part in parts)
    return whole._replace(kind=Kind.DRAWN) if is_drawn else whole


class _Trace:
    """Follows one value back through the source."""

    def __init__(self, source: Source, with_data: frozenset[str]) -> None:
        self._source, self._with_data = source, with_data
        self.variables: set[str] = set()
        self._names: list[str] = []
        self._open: set[tuple[str, str]] = set()
        self._calls: Calls = {}
        self._steps_left = _MOST_STEPS

    def place(self, owner: str, name: str, called: Calls | None = None) -> Origin | None:
        if (owner, name) in self._open:
            return Origin(Kind.SPELLED)
        outer, known = self._calls, self._calls | (called or {})
        if not (assigned := self._source.assigned(owner, name, known)):
            return None
        self._calls = known
        self._open.add((owner, name))
        self._names.append(name)
        origins = [self._of(each.value, each.scope) for each in assigned]
        if len(assigned) > 1:
            origins += [Origin(Kind.SPELLED, None), *map(self._picked, assigned)]
        self._calls = outer
        self._names.pop()
        self._open.remove((owner, name))
        return _either(origins)

    def is_picked(self, assigned: Assigned) -> bool:
        value, scope, _ = assigned
        if type(value) is ast.IfExp:
            scope = scope._replace(conditions=(*scope.conditions, value.test))
        return self._picked(Assigned(value, scope)).kind is Kind.SETTING

    def _picked(self, assigned: Assigned) -> Origin:
        kinds = {self._of(test, assigned.scope).kind for test in assigned.scope.conditions}
        return Origin(Kind.SETTING if kinds & {Kind.SETTING, Kind.DRAWN} else Kind.SPELLED)

    def _of(self, node: ast.AST, scope: Scope) -> Origin:
        def each(nodes: Iterable[ast.AST]) -> list[Origin]:
            return [self._of(inner, scope) for inner in nodes]

        self._steps_left -= 1
        match node:
            case _ if self._steps_left < 0:
                return _DATA
            case _ if node is IMPORTED:
                return Origin(Kind.SETTING)
            case ast.Constant(value):
                return Origin(Kind.SPELLED, (repr(value),))
            case (
                ast.Call(reader, [ast.Constant(str(variable)), *_])
                | ast.Subscript(reader, ast.Constant(str(variable)))
                | ast.Compare(ast.Constant(str(variable)), _, [reader])
            ) if variable.isupper() and _READS_VARIABLE.fullmatch(ast.unparse(reader)):
                given = each(node.args[1:]) if isinstance(node, ast.Call) else []
                return _either([self._variable(variable), *given])
            case ast.Call():
                return self._result(node, scope)
            case ast.Name() | ast.Attribute() if _MACHINE_FACT.fullmatch(ast.unparse(node)):
                return Origin(Kind.SETTING)
            case ast.Attribute(ast.Name("sys")):
                return _DATA  # Such as `sys.argv`. Nearly every module would have to be read.
            case _ if (place := scope.place(node)) and (found := self.place(*place)):
                return found
            case ast.Attribute(inner) | ast.Subscript(inner, ast.Constant() | ast.Slice()):
                return self._of(inner, scope)
            case ast.IfExp(test, body, orelse):
                picked = self._picked(Assigned(node, scope._replace(conditions=(test,))))
                return _either([picked, *each([body, orelse])])
            case ast.BoolOp(_, items) | ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return _either(each(items))
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return _joined(each([item, loop.iter]))
            case (
                ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.JoinedStr() | ast.FormattedValue()
            ):
                inner_nodes = ast.iter_child_nodes(node)
                return _joined(each(n for n in inner_nodes if isinstance(n, ast.expr)))
            case ast.Await(inner):
                return self._of(inner, scope)
        return _DATA

    def _variable(self, variable: str) -> Origin:
        if any(map(is_setting, (variable, *self._names[-1:]))):
            return Origin(Kind.SETTING)
        self.variables.add(variable)
        if variable in self._with_data:
            return _DATA
        return Origin(
            Kind.SETTING if is_secret_name(variable) or variable in _LOGINS else Kind.SPELLED
        )

    def _result(self, call: ast.Call, scope: Scope) -> Origin:
        function, called = call.func, ast.unparse(call.func)
        words = {word.arg: word.value for word in call.keywords}
        given = [*call.args, *words.values()]
        if factory := words.get("default_factory"):
            made = factory.body if type(factory) is ast.Lambda else ast.Call(factory, [], [])
            return self._of(made, scope)
        if (name := called.rpartition(".")[2]) in ("field", "Field"):
            return _either(self._of(n, scope) for n in (*call.args, words.get("default")) if n)
        if not self._source.defines(scope.module, called):
            # `time(9, 30)` is a time of day.
            if _DRAWN.fullmatch(called) and not (name == "time" and given):
                return Origin(Kind.DRAWN)
            if _ASKS_MACHINE.fullmatch(called):
                return Origin(Kind.SETTING)
        match call:
            case ast.Call(ast.Attribute(holder, "get"), [] | [ast.Constant(), *_] as keys):
                key = next((each.value for each in keys if isinstance(each, ast.Constant)), "")
                return self.place(scope.holder(holder), str(key)) or _DATA
        if _RESHAPES.fullmatch(name):
            # The owner of a function such as `os.path.join` is a module, and no part of the result.
            if type(function) is ast.Attribute and not _IN_MODULE.match(called):
                given.append(function.value)
            parts = [self._of(each, scope) for each in given]
            return _joined([*parts, Origin(Kind.SETTING if name in _LOCATES else Kind.SPELLED)])
        place = scope.place(function)
        return (place and self.place(*place, {name: [(call, scope)]})) or _DATA
