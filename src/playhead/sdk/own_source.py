"""Searching all of the user's own source for what is assigned to a place, as in `module_source`.

A module is parsed only once it may matter.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from string import digits
from types import ModuleType
from typing import Any

from playhead.sdk.module_source import LOCAL, UNKNOWN, Assigned, Calls, ModuleSource, Scope
from playhead.sdk.plain_objects import is_from_library

CLIENT_DEFAULT = ":"
"""The owner of a client's headers is such as `http:headers`."""
_MOST_OWNERS = 20
"""A common name may lead through all of a large program."""


class Source:
    """The modules that are loaded, and are no library's."""

    def __init__(self, texts: list[tuple[str, str]]) -> None:
        self._texts = texts
        self._texts_naming = cache(self._search)
        self.fields_of = cache(self._fields_of)

    def assigned(
        self, owner: str, name: str, known: Calls, passed: set[str] | None = None
    ) -> list[Assigned]:
        """Empty if the source does not show where the value comes from.

        A parameter is what any call gives it, unless the call is `known`. Those that made `owner`
        are added to that.
        """
        if CLIENT_DEFAULT in owner:
            client, _, default = owner.partition(CLIENT_DEFAULT)
            # Where the client cannot be traced, it may be any of the program's.
            given_to = [self.assigned(each, f"<{default}>", known) for each in (client, default)]
            owners = [ast.unparse(each.value) for each in given_to[0] or given_to[1]]
            return [each for owner in owners for each in self.assigned(owner, name, known)]
        found = [
            given
            for module in self._naming(owner, name)
            for each in module.assigned.get((owner, name), ())
            for given in self._given(each, known)
        ]
        if any(owner == each.scope.module for each in found):
            return found
        others: set[str] = set()
        made_by: Calls = defaultdict(list)
        for module in self._naming(owner):
            others.update(module.same_as.get(owner, ()))
            for each in module.assigned.get(owner.rpartition(".")[::2], ()):
                if each.parameter:
                    given = self._given(each, known)
                    others.update(x.scope.holder(x.value) for x in given if not _is_none(x.value))
            for function, calls in module.made_by.get(owner, {}).items():
                made_by[function] += calls
        known |= made_by
        passed = passed or {owner}
        fresh = sorted(others - passed - {UNKNOWN.id})
        passed.update(fresh)
        if len(passed) > _MOST_OWNERS:
            return found
        more = [self.assigned(each, name, known, passed) for each in fresh]
        if UNKNOWN.id in others:
            more.append([])
        return [*found, *(each for some in more for each in some)] if found or all(more) else []

    def _fields_of(self, owner: str) -> set[str]:
        """The names for which `assigned` may find something."""
        self.assigned(owner, UNKNOWN.id, {}, owners := {owner})
        places = (it for each in owners for module in self._naming(each) for it in module.assigned)
        return {name for of, name in places if of in owners}

    def only_grows(self, module: str, name: str) -> bool:
        """It starts empty, and is added to. Another module's global of that name has no say."""
        modules = list(self._naming(name))
        if home := next((each.homes.get(name) for each in modules if each.name == module), None):
            modules = [m for m in modules if m.name == home or m.homes.get(name) != m.name]
        return any(name in each.grown for each in modules) and not any(
            name in each.filled for each in modules
        )

    def is_tally(self, name: str) -> bool:
        """Once it is set up, it is only added to, taken from or reset."""
        modules = list(self._naming(name))
        return any(name in each.summed for each in modules) and not any(
            name in each.overwritten for each in modules
        )

    def options_given(self, settings: str) -> dict[str, Any]:
        """Such as `env_file` for `Settings(_env_file="prod.env")`."""
        return {
            word.arg[1:]: word.value.value
            for call, _ in self._calls(settings, {})
            for word in call.keywords
            if word.arg and word.arg[0] == "_" and type(word.value) is ast.Constant
            if word.value.value is not None
        }

    def defines(self, module: str, function: str) -> bool:
        return any(
            function in _parsed(*each).functions for each in self._texts if each[0] == module
        )

    def _given(self, assigned: Assigned, known: Calls) -> Iterator[Assigned]:
        if assigned.parameter is None:
            yield assigned
            return
        function, name, at = assigned.parameter
        calls = self._calls(function, known)
        if not calls:
            # A framework may call a function with anything.
            is_field = assigned.scope.owner == function
            yield Assigned(assigned.value if is_field else UNKNOWN, assigned.scope)
        for call, scope in calls:
            words = {word.arg: word.value for word in call.keywords}
            if name in words:
                yield Assigned(words[name], scope)
            elif None in words or any(type(each) is ast.Starred for each in call.args):
                yield Assigned(UNKNOWN, scope)
            elif at < len(call.args):
                yield Assigned(call.args[at], scope)
            else:
                yield Assigned(assigned.value, assigned.scope)

    def _calls(
        self, function: str, known: Calls, passed: tuple[str, ...] = ()
    ) -> list[tuple[ast.Call, Scope]]:
        if function in known:
            return known[function]
        calls: list[tuple[ast.Call, Scope]] = []
        for module in self._naming(function):
            calls += module.calls.get(function, ())
            for heir in sorted({*module.heirs.get(function, ())} - {function, *passed}):
                calls += self._calls(heir, known, (*passed, function))
        return calls

    def _naming(self, owner: str, name: str = "") -> Iterator[ModuleSource]:
        word = name.strip("<>").lstrip(digits)  # A position is not spelled.
        return (_parsed(module, text) for module, text in self._texts_naming(owner) if word in text)

    def _search(self, owner: str) -> list[tuple[str, str]]:
        word, is_local, _ = owner.partition(LOCAL)
        # With the word first, the search is one for plain text.
        named = re.compile(rf"{re.escape(word)}\b(?<!\w{re.escape(word)})")
        return [it for it in self._texts if it[0] == word or (not is_local and named.search(it[1]))]


def _is_none(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and value.value is None


_parsed = cache(ModuleSource)


def own_source() -> Source:
    loaded = [*sys.modules.values()]
    return _source_at(len(loaded), id(loaded[-1]), len(_cells()))


@lru_cache(maxsize=1)
def _source_at(*_: int) -> Source:
    """Its arguments only tell when something has been imported or typed."""
    texts = [
        (name.rpartition(".")[2], _text_of(module))
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and not is_from_library(name)
    ]
    return Source([*dict.fromkeys(texts), *(("__main__", cell) for cell in _cells())])


def _cells() -> Any:
    """The source of a notebook, or of `python -c`."""
    if sys.argv[:1] == ["-c"]:
        return sys.orig_argv[-len(sys.argv) :][:1]
    return getattr(sys.modules.get("__main__"), "_ih", ())


@cache
def _text_of(module: ModuleType) -> str:
    with suppress(Exception):
        if (file := vars(module)["__file__"]).endswith(".py"):
            return Path(file).read_text("utf-8-sig")
    return ""
