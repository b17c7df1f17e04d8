"""Where a workspace's copy is at another path, an editable install must import the copy."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class MovedImports:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = old + os.sep, new + os.sep

    def install(self) -> None:
        sys.path[:] = [self._moved(folder) for folder in sys.path]
        # Some installs name each package's folder in a finder of their own.
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        origin = self._moved(spec.origin)
        if origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec_from_file_location(name, origin)

    def _moved(self, path: str) -> str:
        whole = path + os.sep
        return self._new[:-1] + path[len(self._old) - 1 :] if whole.startswith(self._old) else path
