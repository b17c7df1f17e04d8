"""How requests are matched. The console's forms and links hand it from a replay to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from playhead.compare.volatile import KINDS
from playhead.model.errors import UsageError
from playhead.model.runs import RunInfo
from playhead.session.spec import RunSpec

FORK_RESULTS = "recorded"
"""As `playhead fork` has it, so that the command and the lines of one form do the same."""


def replay_results(info: RunInfo) -> str:
    """As `playhead replay` has it."""
    return "recorded" if info.workspace else "strict"


class Matching(NamedTuple):
    """Its fields have the names that they have in POST /v1/replays."""

    mode: str = "strict"
    volatile: Sequence[str] = ()
    ignore: Sequence[str] = ()
    results: str = "strict"

    @classmethod
    def of(cls, spec: RunSpec) -> Self:
        results = "strict" if spec.compares_results else "recorded"
        return cls(spec.mode, spec.volatile, spec.ignore, results)

    @classmethod
    def read(cls, fields: Mapping[str, Sequence[str]], usual_results: str = "strict") -> Self:
        """From a form or a query."""
        mode = next(iter(fields.get("mode", ())), "strict")
        results = next(iter(fields.get("results", ())), usual_results)
        read = cls(mode, fields.get("volatile", ()), fields.get("ignore", ()), results)
        for name, is_right in {
            "mode": mode in ("strict", "loose"),
            "results": results in ("strict", "recorded"),
            "volatile": set(read.volatile) <= set(KINDS),
            "ignore": all(each.isprintable() for each in read.ignore),
        }.items():
            if not is_right:
                raise UsageError(f"That is no value for `{name}`. Open the form again.")
        return read

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """As a form or a query has it."""
        return [
            (name, each)
            for name, value in self._asdict().items()
            for each in ([value] if isinstance(value, str) else value)
        ]

    def flags(self, usual_results: str) -> list[str]:
        usual = ("mode", "strict"), ("results", usual_results)
        given = (pair for pair in self.pairs if pair not in usual)
        return ["--loose" if name == "mode" else f"--{name}={each}" for name, each in given]
