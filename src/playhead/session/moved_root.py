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

# Neither the end of a longer path, nor the start of a longer name. An escape may come before it.
_WHOLE = r"(?:(?<![\w.-])|(?<=\\[nrt]))(?:%s)(?![\w-]|\.\w)"


class MovedRoot:
    def __init__(self, recorded: str, seen: str, others: Iterable[str] = ()) -> None:
        """`others` are the user's own folders, to which no answer may lead the agent either."""
        roots = sorted({recorded, *others} - {seen}, key=len, reverse=True)
        kind = _WHOLE % "|".join(map(re.escape, roots))
        self._renaming = Renaming(Volatile([kind])).draft(Name(old, seen, kind) for old in roots)
        self._to_recorded, self._to_seen = _Swap([seen], recorded), _Swap(roots, seen)

    def as_recorded(self, data: bytes) -> bytes:
        return self._to_recorded(data)

    def as_seen(self, data: bytes) -> bytes:
        return self._to_seen(data)

    def answer(self, response: Response, asked: Envelope) -> Response:
        return renamed(response, asked, self._renaming)


class _Swap:
    def __init__(self, roots: list[str], new: str) -> None:
        spellings = dict.fromkeys(each for root in roots for each in (root, json.dumps(root)[1:-1]))
        self._pattern = re.compile((_WHOLE % "|".join(map(re.escape, spellings))).encode())
        self._new = json.dumps(new, ensure_ascii=False)[1:-1].encode()

    def __call__(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda _: self._new, data)
