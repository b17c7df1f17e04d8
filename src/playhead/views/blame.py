"""A blame search, in the shape that `--json` prints and the API returns."""

from typing import Literal, TypeAlias

from msgspec import Struct

from playhead.views.intervals import Rate

Rival: TypeAlias = Literal["start", "luck", "decline"]
FindingKind: TypeAlias = Literal["step", "undecided"] | Rival


class TrialRun(Struct, frozen=True):
    """One trial."""

    run: str
    step: int
    passed: bool | None
    """None if it says nothing about the agent."""


class Point(Rate, frozen=True):
    """The trials that count at one step. The step after the last is the whole replay."""

    step: int
    runs: list[TrialRun]


class Curve(Struct, frozen=True, kw_only=True):
    run: str
    experiment: str
    finding: FindingKind
    step: int | None
    """The step to blame, if the finding is `step`."""
    confidence: float
    """The chance that the finding is right. While undecided, that of `likeliest_step`."""
    chance_of_none: float
    likeliest_step: int | None
    range: tuple[int, int] | None
    """The first and last suspect. It and `likeliest_step` are None if no step is to blame."""
    before: Rate | None
    after: Rate | None
    """Of the trials that did `step` again, and of those that kept it."""
    trials: int
    """Those that count."""
    uncounted: list[str]
    live_calls: int
    cost_usd: float | None
    points: list[Point]
