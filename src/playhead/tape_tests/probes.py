"""How `doctor` and `accept` have a pytest run replay its own tapes, and get the results back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from playhead.model.values import encode
from playhead.session.spec import Results, RunSpec
from playhead.tape_tests.cases import Mode
from playhead.tape_tests.results import CaseResult

PROBE_VARIABLE = "PLAYHEAD_PROBE"


class Probe(Struct, frozen=True):
    loose: bool
    volatile: tuple[str, ...]
    ignore: tuple[str, ...]
    reply_to: str
    lists_tools: bool = False
    """Run no test, and only tell which tools each would run for real."""
    results: Results | None = None
    bypass: tuple[str, ...] = ()
    mode: Mode = "probe"
    tests_in: str | None = None
    """A file that lists the only tests to run."""

    def applied_to(self, spec: RunSpec) -> RunSpec:
        return structs.replace(
            spec.adding(self.ignore, self.volatile),
            mode="loose" if self.loose else spec.mode,
            results=self.results or spec.results,
            bypass=(*spec.bypass, *self.bypass),
        )

    @classmethod
    def asked_in(cls, environment: Mapping[str, str]) -> "Probe | None":
        text = environment.get(PROBE_VARIABLE)
        return msgspec.json.decode(text, type=cls) if text else None

    def tests(self) -> set[str] | None:
        if self.tests_in is None:
            return None
        return msgspec.json.decode(Path(self.tests_in).read_bytes(), type=set[str])

    def reply(self, results: Sequence[CaseResult]) -> None:
        Path(self.reply_to).write_bytes(encode(results))

    def replied(self) -> list[CaseResult] | None:
        path = Path(self.reply_to)
        return (
            msgspec.json.decode(path.read_bytes(), type=list[CaseResult]) if path.exists() else None
        )
