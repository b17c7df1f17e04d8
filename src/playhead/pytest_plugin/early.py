"""Whether a suite or a test uses tapes, as far as that can be told before its code has run."""

import os
from collections.abc import Iterator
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
    is_recording = getattr(config.known_args_namespace, "tape", "replay") != "replay"
    return is_recording or any(tapes_nearby(config))


def tapes_nearby(config: pytest.Config) -> Iterator[Path]:
    given = [Path(word.partition("::")[0]) for word in config.known_args_namespace.file_or_dir]
    places = given or [config.rootpath / path for path in config.getini("testpaths")] or [Path()]
    folders = [*dict.fromkeys(place if os.path.isdir(place) else place.parent for place in places)]
    for _ in range(_DEPTH):
        for tapes in filter(os.path.isdir, (folder / "tapes" for folder in folders)):
            yield from tapes.rglob("*.jsonl")
        folders = [inner for folder in folders for inner in _folders_in(folder)][:_MOST_FOLDERS]


def names_used_by(item: pytest.Item) -> set[str]:
    """The globals and attributes in the code of a test and of its fixtures."""
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    functions = [getattr(item, "function", None), *(each[-1].func for each in known.values())]
    codes = (getattr(unwrap(each), "__code__", None) for each in functions if each)
    return {name for code in codes if code for name in code.co_names}


def _folders_in(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []
    return [folder / name for name in names if name[0] != "." and name not in _NO_TESTS]
