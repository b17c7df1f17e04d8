"""What a summary says if programs with no hooks ran with neither a filter nor a seal."""

from collections.abc import Iterable
from typing import NamedTuple

from playhead.model.figures import some_of


class Unfiltered(NamedTuple):
    cause: str
    programs: list[str]

    def __str__(self) -> str:
        return (
            f"direct calls by {some_of(sorted(self.programs))} were only watched for, and not held"
            f" back: {self.cause}."
        )


def merged(runs: Iterable[Unfiltered | None]) -> list[Unfiltered]:
    """One for each cause."""
    programs: dict[str, set[str]] = {}
    for cause, names in filter(None, runs):
        programs.setdefault(cause, set()).update(names)
    return [Unfiltered(cause, [*names]) for cause, names in programs.items()]
