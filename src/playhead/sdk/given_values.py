"""Whether the user gave a global its value, or the program came by it as it ran.

Only a given value is sure to be the same in the next run. So whatever is in doubt is not given.
"""

import os
import re
import sys
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

from playhead.sdk.object_state import is_from_library

Source = tuple[str, ...]
"""The text of each module that is loaded, and is no library's."""

_OF_THE_MACHINE = re.compile(
    r"(?<![a-z])(ur[li]|dsn|host(name)?|endpoint|port|pid|path|dir|folder|file|db|database|cache"
    r"|env(ironment)?|stage|level)(?![a-z])",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[^\W\d]+(?:[ .@-][^\W\d]+)*")
# What may stand between a name and the value that it is assigned, as in `user"] = ` or `USER.set(`.
_ASSIGNED = r"""(?:["'\]]* *(?:: *[\w |]+)?= *|["'][:,] *|\.set\()"""
# A module's own statement that asks where it runs, with the lines that depend on the answer.
_ASKS_THE_MACHINE = re.compile(
    r"\n(?:if|elif|except|\w.* if) .*(?:_KEY|_TOKEN|\b(?:CI|GITHUB_ACTIONS|platform|is_available"
    r"|isatty|which|find_spec|ImportError|ModuleNotFoundError))\b.*(?:\n+[ \t].*)*"
)


def is_given(source: Source, path: str, value: object) -> bool:
    """`path` is such as `STATE.user`."""
    name = path.rpartition(".")[2]
    if _OF_THE_MACHINE.search(path) or _is_drawn(source, name):
        return False
    if isinstance(value, Enum):
        return True
    if isinstance(value, int | float):
        # Any small number is somewhere in the source.
        return repr(value) in _numbers_assigned(source, name)
    if not (isinstance(value, str) and value):
        return False
    if _is_quoted(source, value):
        return True
    return bool(_WORDS.fullmatch(value)) and _is_passed_in(source, value)


@lru_cache(maxsize=1024)
def is_counter(source: Source, name: str) -> bool:
    """How far one has come depends on what ran before, such as other tests."""
    return bool(_after(source, name, rf"""["'\]]* *[-+]=|{_ASSIGNED}(?:next\(|len\(|.* \+ 1\b)"""))


@lru_cache(maxsize=1024)
def _is_drawn(source: Source, name: str) -> bool:
    """Chance, the clock or the machine may pick among values that the source spells out."""
    by_chance = _after(source, name, rf"{_ASSIGNED}.*\b(?:random|choice|now|today|platform)\b")
    return bool(
        by_chance or _after(tuple(map(_machine_branches, source)), name, _ASSIGNED + "(?!=)")
    )


@cache
def _machine_branches(module: str) -> str:
    return "".join(_ASKS_THE_MACHINE.findall(module))


@lru_cache(maxsize=1024)
def _numbers_assigned(source: Source, name: str) -> list[str]:
    return _after(source, name, rf"{_ASSIGNED}(-?[\d.]+|True|False)\b")


def _after(source: Source, name: str, pattern: str) -> list[str]:
    # With the name first, the search is one for plain text.
    name = re.escape(name)
    search = re.compile(rf"{name}(?<!\w{name})(?:{pattern})")
    return [found for module in source for found in search.findall(module)]


@lru_cache(maxsize=1024)
def _is_quoted(source: Source, text: str) -> bool:
    return any(f'"{text}"' in module or f"'{text}'" in module for module in source)


def _is_passed_in(source: Source, text: str) -> bool:
    variables = [name for name, held in os.environ.items() if held == text]
    return any(text == each.rpartition("=")[2] for each in sys.argv[1:]) or any(
        _is_quoted(source, name) and not _OF_THE_MACHINE.search(name) for name in variables
    )


def own_source() -> Source:
    loaded = [*sys.modules.values()]
    return _source_at(len(loaded), id(loaded[-1]))


@lru_cache(maxsize=1)
def _source_at(count: int, newest: int) -> Source:
    """Its arguments only tell when something has been imported."""
    loaded = sys.modules.copy().items()
    plain = [(name, module) for name, module in loaded if type(module) is ModuleType]
    return tuple(_text_of(module) for name, module in plain if not is_from_library(name))


@cache
def _text_of(module: ModuleType) -> str:
    with suppress(Exception):
        if (file := vars(module)["__file__"]).endswith(".py"):
            return Path(file).read_text("utf-8")
    return ""
