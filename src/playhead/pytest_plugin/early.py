"""Whether a suite or a test uses tapes, as far as that can be told before its code has run."""

import os
from inspect import unwrap
from pathlib import Path

import pytest

_DEPTH = 3
_MOST_FOLDERS = 300
_NO_TESTS = ("node_modules", "venv", "build", "dist", "site-packages", "__pycache__")


def runs_tests_here(config: pytest.Config) -> bool:
    """The controller of xdist only starts its workers."""
    options = config.known_args_namespace
    has_workers = getattr(options, "numprocesses", None) or getattr(options, "tx", None)
    is_controller = has_workers and "PYTEST_XDIST_WORKER" not in os.environ
    return not (is_controller or options.collectonly or options.help)


def uses_tapes(config: pytest.Config) -> bool:
    options = config.known_args_namespace
    if getattr(options, "tape", "replay") != "replay":
        return True
    given = [Path(word.partition("::")[0]) for word in options.file_or_dir]
    places = given or [config.rootpath / path for path in config.getini("testpaths")] or [Path()]
    folders = [*dict.fromkeys(place if os.path.isdir(place) else place.parent for place in places)]
    for _ in range(_DEPTH):
        if any(_has_tapes(folder) for folder in folders):
            return True
        folders = [inner for folder in folders for inner in _folders_in(folder)][:_MOST_FOLDERS]
    return False


def names_used_by(item: pytest.Item) -> set[str]:
    """The globals and attributes in the code of a test and of its fixtures."""
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    functions = [getattr(item, "function", None), *(each[-1].func for each in known.values())]
    codes = (getattr(unwrap(each), "__code__", None) for each in functions if each)
    return {name for code in codes if code for name in code.co_names}


def _has_tapes(folder: Path) -> bool:
    return os.path.isdir(tapes := folder / "tapes") and any(tapes.rglob("*.jsonl"))


def _folders_in(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
    return [folder / name for name in names if name[0] != "." and name not in _NO_TESTS]
