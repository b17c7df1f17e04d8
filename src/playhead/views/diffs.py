"""How two runs differ, and how a fork differs from its parent."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct, structs

from playhead.compare.outside_diff import OutsideChange
from playhead.compare.run_diff import Aligned, Comparison, Divergence
from playhead.model.runs import AtLeast, Outcome, Summary
from playhead.model.tape import Tape
from playhead.profiles.diffing import compare_runs
from playhead.views.files import FileDifference, file_differences
from playhead.views.runs import fork_costs
from playhead.views.summary import summarise

_Figure = TypeVar("_Figure", int, float)


class Delta(Struct, frozen=True):
    """The second run's totals minus the first's; None where either is unknown."""

    steps: int
    tokens: int | None
    cost_usd: float | None
    duration_ns: int
    errors: int


class Diff(Struct, frozen=True):
    a: Summary
    b: Summary
    aligned: list[Aligned]
    first_divergence: Divergence | None
    delta: Delta
    files: list[FileDifference]
    outside: OutsideChange | None
    """Among the outside calls that no tool step made."""

    @property
    def differs(self) -> bool:
        return bool(self.first_divergence or self.files or self.outside)


class ForkView(Struct, frozen=True):
    run: str
    fork_id: str
    fork_step: int
    outcome: Outcome
    cost_usd: float | None
    """Of the live calls."""
    saved_usd: float | None
    """What the replayed calls had cost."""
    first_divergence: Divergence | None
    delta: Delta
    diverged_before_cut: bool
    passed: bool | None = None
    """Whether it passed, if it is a trial that counts."""
    at_least: AtLeast | None = None
    saved_at_least: AtLeast | None = None
    """Where `cost_usd` or `saved_usd` is unknown, but some steps' cost is known."""


class Forks(Struct, frozen=True):
    parent: str
    forks: list[ForkView]


def increase(a: _Figure | None, b: _Figure | None) -> _Figure | None:
    return None if a is None or b is None else round(b - a, 10)


def diff_view(comparison: Comparison) -> Diff:
    a, b = summarise(comparison.a), summarise(comparison.b)
    delta = Delta(
        b.steps - a.steps,
        increase(a.tokens, b.tokens),
        increase(a.cost_usd, b.cost_usd),
        b.duration_ns - a.duration_ns,
        b.errors - a.errors,
    )
    files = file_differences(comparison.a, comparison.b)
    first = comparison.first_divergence
    if first and first.difference:
        first = structs.replace(first, difference=first.difference.brief())
    return Diff(a, b, comparison.aligned, first, delta, files, comparison.outside_of_runs())


def divergence_step(divergence: Divergence) -> int:
    """Its index in the first run, or in the second if only that has the step."""
    index = divergence.b if divergence.a is None else divergence.a
    assert index is not None
    return index


def fork_view(
    parent: Tape, fork: Tape, ignore: Iterable[str] = (), volatile: Iterable[str] = ()
) -> ForkView:
    origin = fork.info.fork
    assert origin is not None
    diff = diff_view(compare_runs(parent, fork, ignore, volatile))
    first = diff.first_divergence
    spent, saved = fork_costs(fork)
    return ForkView(
        fork.info.run,
        origin.id,
        origin.step,
        fork.info.outcome,
        spent.cost_usd,
        saved.cost_usd,
        first,
        diff.delta,
        first is not None and divergence_step(first) < origin.step,
        origin.trial.verdict.passed if origin.trial and origin.trial.verdict else None,
        spent.at_least,
        saved.at_least,
    )
