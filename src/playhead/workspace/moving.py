"""Where a copy cannot be mounted, a path in one of its files would lead to the user's folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


class Move:
    def __init__(self, old: Iterable[str | Path], new: str | Path) -> None:
        roots = sorted({re.escape(os.fsencode(each)) for each in old}, key=len, reverse=True)
        self._pattern = re.compile(rb"(?<![\w.-])(?:%b)(?![\w-]|\.\w)" % b"|".join(roots))
        self._names = {os.fsencode(each) for each in old}
        self._new = os.fsencode(new)

    def __call__(self, data: bytes) -> bytes:
        """A binary file stays as it is, since a path of another length would break it."""
        if b"\0" in data or not any(name in data for name in self._names):
            return data
        return self._pattern.sub(lambda _: self._new, data)

    def text(self, text: str) -> str:
        return os.fsdecode(self(os.fsencode(text)))
