"""Which file is a test's tape, and which files are no test's."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import pytest

from playhead.model.values import digest
from playhead.pytest_plugin.names import MARKER

Children = Mapping[pytest.Collector, list[pytest.Item | pytest.Collector] | None]
"""What each collector holds. None for one that failed or was skipped."""

_FOLDER = "tapes"
_UNSAFE = re.compile(r"[^\w.\[\]=+,@-]")
_LONGEST_NAME = 120
_FILTERS = ("keyword", "markexpr", "deselect", "lf", "stepwise")


class TapePaths:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._names: dict[object, Counter[str]] = {}
        self.path_of = cache(self._path_of)

    def _path_of(self, item: pytest.Item) -> str:
        folder = os.path.dirname(item.path)
        for marker in item.iter_markers(MARKER):
            path = marker.args[0] if marker.args else marker.kwargs.get("path")
            if isinstance(path, str | os.PathLike):
                return os.path.abspath(os.path.join(folder, path))
        return os.path.join(folder, _FOLDER, item.path.stem, f"{self._name_of(item)}.jsonl")

    def unused(self, session: pytest.Session) -> list[str]:
        """Nothing unless that is certain: a test that was left out could name any file."""
        config, items = session.config, set(session.items)
        held = [child for children in self._children.values() for child in children or ()]
        if (
            # Before version 8, pytest does not tell whether it collected a whole directory.
            pytest.version_tuple[:1] < (8,)
            or session.testsfailed
            or any(config.getoption(name, None) for name in _FILTERS)
            or any("::" in argument for argument in config.args)
            or any(isinstance(child, pytest.Item) and child not in items for child in held)
        ):
            return []
        used = {self.path_of(item) for item in items if item.get_closest_marker(MARKER)}
        files = (str(file) for folder in self._folders() for file in folder.glob("*.jsonl"))
        return sorted({file for file in files if file not in used})

    def _name_of(self, item: pytest.Item) -> str:
        nodes = [node for node in item.listchain() if isinstance(node, pytest.Class)] + [item]
        name = ".".join(node.name for node in nodes)
        safe = _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
        if safe == name and not any(self._differs_only_in_case(node) for node in nodes):
            return name
        return f"{safe}-{digest(name.encode(errors='replace')).hex()[:8]}"

    def _differs_only_in_case(self, node: pytest.Item | pytest.Collector) -> bool:
        """On macOS and Windows, names that differ only in case are one file."""
        parent = node.parent
        if node.name == node.name.casefold() or not isinstance(parent, pytest.Collector):
            return False
        if parent not in self._names:
            siblings = self._children.get(parent) or ()
            self._names[parent] = Counter(each.name.casefold() for each in siblings)
        return self._names[parent][node.name.casefold()] > 1

    def _folders(self) -> Iterator[Path]:
        """Of each directory that was collected in full: its modules', and those of removed ones."""
        read = {c.path: held for c, held in self._children.items() if isinstance(c, pytest.File)}
        for collector, children in self._children.items():
            modules = [child.path for child in children or () if isinstance(child, pytest.File)]
            if not isinstance(collector, pytest.Directory) or not read.keys() >= set(modules):
                continue
            patterns = collector.config.getini("python_files")
            for folder in (collector.path / _FOLDER).glob("*"):
                module = collector.path / f"{folder.name}.py"
                is_removed = not module.exists() and any(map(module.match, patterns))
                if is_removed or read.get(module) is not None:
                    yield folder
