"""The names in a function's bytecode."""

import dis
import re
from collections.abc import Iterator, Set
from functools import cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import NamedTuple

from playhead.sdk.plain_objects import is_from_library

_LOADS_FIELD = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
GROWERS = ("append", "appendleft", "add", "extend", "insert")
TESTED = "?"
"""As an attribute in `Names.uses`: it is a condition."""
_ADDERS = {*GROWERS, "put", "put_nowait", "write", "flush"}
_SETTERS = ("set", "update")
_READS_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_OP")
_GETTERS = ("get", "getint", "getfloat", "getboolean")
_READS_VARIABLE = re.compile(r"(\w*_)?(getenv|environ|env)(_\w+)?")


class Names(NamedTuple):
    globals: frozenset[str]
    fields: frozenset[str]
    """Attributes, and strings that may be keys."""
    assigned: frozenset[str]
    """The globals and fields that it gives a value."""
    imported: frozenset[str]
    """What may be modules, with a dot before each for each level of a relative import."""
    uses: frozenset[str]
    """`NAME.attribute`, or `NAME.` where it is used whole or with a key that is not spelled."""
    variables: frozenset[str]
    """Of the environment: `NAME` as in `environ["NAME"]`, or `NAME?` where it may be unset."""


def names_in(function: FunctionType) -> Names:
    """With those of the functions and comprehensions inside it."""
    return _names(function.__code__, _receiver(function))


def is_only_added_to(value: object, attributes: Set[str]) -> bool:
    """As a log is, if the code uses these. What it holds cannot change the result."""
    return bool(attributes) and attributes <= _ADDERS and is_from_library(type(value).__module__)


def _receiver(function: FunctionType) -> str | None:
    """The name of a method's object or class."""
    code = function.__code__
    first = code.co_varnames[0] if code.co_argcount else None
    *outer, name = code.co_qualname.split(".")
    members = function.__globals__
    for each in outer:
        # A class that a function defines cannot be looked up.
        if not issubclass(type(owner := members.get(each)), type):
            return first if first in ("self", "cls") else None
        members = vars(owner)
    return first if outer and type(members.get(name)) is not staticmethod else None


@cache
def _names(code: CodeType, receiver: str | None) -> Names:
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "PUSH_NULL")]

    def named(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    assigned = set(named("STORE_GLOBAL"))
    for first, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if second.opname == "STORE_ATTR" and not _is_being_built(first, code, receiver):
            assigned.add(second.argval)
        elif third.opname == "STORE_SUBSCR" and not _is_being_built(first, code, receiver):
            assigned.add(second.argval if second.opname == "LOAD_CONST" else first.argval)
        elif second.opname in _LOADS_FIELD and second.argval in _SETTERS:
            assigned.add(first.argval)
    own = Names(
        named("LOAD_GLOBAL", "STORE_GLOBAL"),
        named("STORE_ATTR", *_LOADS_FIELD) | {each for each in code.co_consts if type(each) is str},
        frozenset(assigned),
        frozenset(_imports(steps)),
        frozenset(_uses(steps)),
        frozenset(_variables(steps)),
    )
    inner = [_names(each, receiver) for each in code.co_consts if isinstance(each, CodeType)]
    return Names(*(frozenset().union(*kind) for kind in zip(own, *inner, strict=True)))


def _imports(steps: list[dis.Instruction]) -> Iterator[str]:
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield (module := "." * level.argval + step.argval)
            for member in members.argval or ():
                yield f"{module}.{member}" if step.argval else module + member


def _uses(steps: list[dis.Instruction]) -> Iterator[str]:
    def is_key(at: int) -> bool:
        return steps[at].opname == "LOAD_CONST" and type(steps[at].argval) is str

    # Code ends with a step that loads nothing, and these let each look ahead.
    steps = [*steps, steps[-1], steps[-1]]
    for at, step in enumerate(steps[:-3]):
        after = steps[at + 1]
        if is_key(at) and after.opname in _READS_KEY:
            at, after = at + 1, steps[at + 2]
        elif step.opname not in ("LOAD_GLOBAL", "LOAD_DEREF", *_LOADS_FIELD):
            continue
        if after.opname in (*_LOADS_FIELD, "STORE_ATTR"):
            if not (after.argval in _GETTERS and is_key(at + 2)):
                yield f"{step.argval}.{after.argval}"
        elif any(test in after.opname for test in ("POP_JUMP", "TO_BOOL")):
            yield f"{step.argval}.{TESTED}"
        elif not (is_key(at + 1) and steps[at + 2].opname in _READS_KEY):
            yield f"{step.argval}."


def _variables(steps: list[dis.Instruction]) -> Iterator[str]:
    for at, step in enumerate(steps):
        if step.opname == "LOAD_CONST" and type(step.argval) is str and step.argval.isupper():
            before = [
                str(each.argval) for each in steps[max(at - 2, 0) : at] if each.argval != "get"
            ]
            after = steps[at + 1 : at + 4]
            if before and _READS_VARIABLE.fullmatch(before[-1]):
                yield step.argval + ("" if after[0].opname in _READS_KEY else "?")
            elif any(
                a.argval == "environ" and b.opname == "CONTAINS_OP" for a, b in pairwise(after)
            ):
                yield f"{step.argval}?"


def _is_being_built(holder: dis.Instruction, code: CodeType, receiver: str | None) -> bool:
    """A constructor's object, or a local such as a request's body."""
    is_local = "LOAD_FAST" in holder.opname and holder.argrepr.split(", ")[-1] != receiver
    return is_local or code.co_name in ("__init__", "__post_init__")
