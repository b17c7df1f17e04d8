"""Where an agent's copy of the workspace is not at the recorded path, the root is renamed.

The tape and the model know only the recorded root, and the agent only its own.
"""

import json
import re
from collections.abc import Iterable

from playhead.compare.renaming import Name, Renaming
from playhead.compare.volatile import Volatile
from playhead.model.records import Envelope, Response
from playhead.providers.renamed_answers import renamed


def _whole(roots: Iterable[str]) -> str:
    """Neither the end of a longer path, nor the start of a longer name. An escape may precede it.

    Each root comes first and looks behind afterwards, so that a search can skip ahead to it.
    """
    each = (rf"{it}(?:(?<![\w.-]{it})|(?<=\\[nrt]{it}))" for it in map(re.escape, roots))
    return rf"(?:{'|'.join(each)})(?![\w-]|\.\w)"


class MovedRoot:
    def __init__(self, recorded: str, seen: str, others: Iterable[str] = ()) -> None:
        """`others` are the user's own folders, to which no answer may lead the agent either."""
        roots = sorted({recorded, *others} - {seen}, key=len, reverse=True)
        kind = _whole(roots)
        self._renaming = Renaming(Volatile([kind])).draft(Name(old, seen, kind) for old in roots)
        self._to_recorded, self._to_seen = _Swap([seen], recorded), _Swap(roots, seen)

    def as_recorded(self, data: bytes) -> bytes:
        return self._to_recorded(data)

    def as_seen(self, data: bytes) -> bytes:
        return self._to_seen(data)

    def stream(self) -> "RenamedStream":
        return RenamedStream(self._to_seen)

    def answer(self, response: Response, asked: Envelope) -> Response:
        return renamed(response, asked, self._renaming)


class _Swap:
    def __init__(self, roots: list[str], new: str) -> None:
        spellings = dict.fromkeys(each for root in roots for each in (root, json.dumps(root)[1:-1]))
        self.spellings = [each.encode() for each in spellings]
        self.pattern = re.compile(_whole(spellings).encode())
        self.new = json.dumps(new, ensure_ascii=False)[1:-1].encode()

    def __call__(self, data: bytes) -> bytes:
        return self.pattern.sub(lambda _: self.new, data)


class RenamedStream:
    """Holds back only what may be the start of a root."""

    def __init__(self, swap: _Swap) -> None:
        # Whether a root with a full stop after it is whole depends on the next character.
        self._swap, self._starts = swap, [each + b"." for each in swap.spellings]
        self._before = self._held = b""

    def add(self, piece: bytes, is_last: bool = False) -> bytes:
        data, at, ready = self._before + self._held + piece, len(self._before), bytearray()
        near = range(max(at, len(data) - max(map(len, self._starts))), len(data))
        unsure = (n for n in near if any(each.startswith(data[n:]) for each in self._starts))
        end = len(data) if is_last else next(unsure, len(data))
        for found in self._swap.pattern.finditer(data, at):
            if found.start() < end:
                ready += data[at : found.start()] + self._swap.new
                at = found.end()
        end = max(at, end)
        self._before, self._held = data[:end][-2:], data[end:]
        return bytes(ready + data[at:end])
