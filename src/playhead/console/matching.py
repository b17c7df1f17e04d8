"""How requests are matched. The console's forms and links hand it from a replay to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from playhead.compare.volatile import KINDS
from playhead.model.errors import UsageError
from playhead.session.spec import RunSpec


class Matching(NamedTuple):
    """Its fields have the names that they have in POST /v1/replays."""

    mode: str = "strict"
    volatile: Sequence[str] = ()
    ignore: Sequence[str] = ()
    results: str = "strict"

    @classmethod
    def of(cls, spec: RunSpec) -> Self:
        return cls(spec.mode, spec.volatile, spec.ignore, spec.results or "strict")

    @classmethod
    def read(cls, fields: Mapping[str, Sequence[str]]) -> Self:
        """From a form or a query."""
        mode, results = (next(iter(fields.get(name, ())), "strict") for name in ("mode", "results"))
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
        """What differs from the default, as a form or a query has it."""
        return [
            (name, each)
            for name, value in self._asdict().items()
            for each in ([value] if isinstance(value, str) else value)
            if value != self._field_defaults[name]
        ]

    @property
    def flags(self) -> list[str]:
        return ["--loose" if name == "mode" else f"--{name}={each}" for name, each in self.pairs]
