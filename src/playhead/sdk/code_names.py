"""The names in a function's bytecode."""

import dis
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

_LOADS_FIELD = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
GROWERS = ("append", "appendleft", "add", "extend", "insert")
_SETTERS = ("set", "update")
_READS_KEY = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_OP")


class Names(NamedTuple):
    globals: frozenset[str]
    fields: frozenset[str]
    """Attributes, and strings that may be keys."""
    assigned: frozenset[str]
    """The globals and fields that it gives a value."""
    imported: frozenset[str]
    uses: frozenset[str]
    """`NAME.attribute`, or `NAME.` where it is used whole or with a key that is not spelled."""


@cache
def names_in(code: CodeType) -> Names:
    """With those of the functions and comprehensions inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def named(*operations: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in operations)

    assigned = set(named("STORE_GLOBAL"))
    for first, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if second.opname == "STORE_ATTR" and not _is_being_built(first, code):
            assigned.add(second.argval)
        elif third.opname == "STORE_SUBSCR" and not _is_being_built(first, code):
            assigned.add(second.argval if second.opname == "LOAD_CONST" else first.argval)
        elif second.opname in _LOADS_FIELD and second.argval in _SETTERS:
            assigned.add(first.argval)
    own = Names(
        named("LOAD_GLOBAL", "STORE_GLOBAL"),
        named("STORE_ATTR", *_LOADS_FIELD) | {each for each in code.co_consts if type(each) is str},
        frozenset(assigned),
        named("IMPORT_NAME"),
        frozenset(_uses(steps)),
    )
    inner = [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return Names(*(frozenset().union(*kind) for kind in zip(own, *inner, strict=True)))


def _uses(steps: list[dis.Instruction]) -> Iterator[str]:
    def is_key(at: int) -> bool:
        return steps[at].opname == "LOAD_CONST" and type(steps[at].argval) is str

    # Code ends with a step that loads nothing, and these let each look ahead.
    steps = [*steps, steps[-1], steps[-1]]
    for at, step in enumerate(steps[:-3]):
        after = steps[at + 1]
        if is_key(at) and after.opname in _READS_KEY:
            at, after = at + 1, steps[at + 2]
        elif step.opname not in ("LOAD_GLOBAL", *_LOADS_FIELD):
            continue
        if after.opname in (*_LOADS_FIELD, "STORE_ATTR"):
            if not (after.argval == "get" and is_key(at + 2)):
                yield f"{step.argval}.{after.argval}"
        elif not (is_key(at + 1) and steps[at + 2].opname in _READS_KEY) and not any(
            test in after.opname for test in ("POP_JUMP", "TO_BOOL")
        ):
            yield f"{step.argval}."


def _is_being_built(holder: dis.Instruction, code: CodeType) -> bool:
    """A constructor's object, or a local such as a request's body."""
    is_local = "LOAD_FAST" in holder.opname and not holder.argrepr.endswith(("self", "cls"))
    return is_local or code.co_name in ("__init__", "__post_init__")
