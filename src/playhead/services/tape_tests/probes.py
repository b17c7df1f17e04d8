"""How `playhead doctor` has a pytest run replay its own tapes, and gets the results back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from playhead.core.values import encode
from playhead.services.tape_tests.results import Result

PROBE_VARIABLE = "PLAYHEAD_PROBE"


class Probe(Struct, frozen=True):
    loose: bool
    volatile: tuple[str, ...]
    ignore: tuple[str, ...]
    reply_to: str
    lists_tools: bool = False
    """Run no test, and only tell which tools each would run for real."""

    @classmethod
    def asked_in(cls, environment: Mapping[str, str]) -> "Probe | None":
        text = environment.get(PROBE_VARIABLE)
        return msgspec.json.decode(text, type=cls) if text else None

    def reply(self, results: Sequence[Result]) -> None:
        Path(self.reply_to).write_bytes(encode(results))

    def replied(self) -> list[Result] | None:
        path = Path(self.reply_to)
        return msgspec.json.decode(path.read_bytes(), type=list[Result]) if path.exists() else None
