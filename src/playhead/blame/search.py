"""The search for a guilty point: which trial to run next, and when the answer is in."""

from collections.abc import Iterable, Sequence
from math import log2
from random import Random
from statistics import fmean
from typing import NamedTuple

from playhead.blame.changepoint import Belief, Tally
from playhead.views.blame import FindingKind

SURE = 0.97
# However sure the inference is, a finding needs trials at the points that it names.
_MIN_TRIALS_EACH_SIDE = 2
_MIN_TRIALS_AT_START = 6
_SHARES = [(at + 0.5) / 10 for at in range(10)]


class Finding(NamedTuple):
    kind: FindingKind
    point: int
    """The likeliest to be guilty."""
    confidence: float
    """The chance that `point` is guilty; for a rival, that none is."""
    range: tuple[int, int]
    """The first and last of the points that hold 95% of the chance, if one is guilty."""
    chance_of_none: float
    """The chance that none is."""


class Search:
    def __init__(self, calls: Sequence[int]) -> None:
        """`calls` has, for each point, the live calls that a trial there is expected to make."""
        self._calls = [*calls, 0]
        self.size = len(calls)
        self.patience = round(50 + 10 * log2(self.size))
        """The trials after which a search that is still undecided is better given up."""
        # A search begins once the whole replay has failed.
        self._tally = {self.size: (0, 1)}
        self._cached_belief: Belief | None = None

    def add(self, point: int, success: bool) -> None:
        self._tally[point] = _counts_after(self._tally, point, success)
        self._cached_belief = None

    def finding(self) -> Finding:
        belief = self._belief
        point, chance = belief.likeliest()
        first, last = belief.quantiles((0.025, 0.975))
        kind = self._leader()
        if self._point_to_confirm(kind) is not None:
            kind = "undecided"
        confidence = belief.chance_of_none if kind in belief.rivals else chance
        return Finding(kind, point, confidence, (first, last), belief.chance_of_none)

    def next_point(self, running: Iterable[int] = ()) -> int | None:
        """None once the answer is in. `running` are the points of trials that have not ended."""
        if (kind := self._leader()) != "undecided":
            return self._point_to_confirm(kind)
        belief, tally, chance = self._belief, dict(self._tally), Random(len(self._tally))
        # Guess how the running trials end, so that parallel trials do not all pick one point.
        for point in running:
            tally[point] = _counts_after(tally, point, chance.random() < belief.predict(point)[0])
            belief = Belief(self.size, tally)
        suspects = belief.quantiles(_SHARES)
        points = {0, self.size, *suspects, *(point + 1 for point in suspects)}
        # Running the agent has a cost too. Without it the search takes more trials, for no
        # fewer calls.
        overhead = 1 + fmean(self._calls[point] for point in suspects) / 2
        return max(
            sorted(points), key=lambda at: belief.predict(at)[1] / (self._calls[at] + overhead)
        )

    @property
    def _belief(self) -> Belief:
        self._cached_belief = self._cached_belief or Belief(self.size, self._tally)
        return self._cached_belief

    def _leader(self) -> FindingKind:
        belief = self._belief
        if belief.chance_of_none >= SURE:
            return max(belief.rivals, key=belief.rivals.__getitem__)
        return "step" if belief.likeliest()[1] >= SURE else "undecided"

    def _point_to_confirm(self, kind: FindingKind) -> int | None:
        """The point that needs another trial before `kind` may be reported, if any."""

        def too_few(point: int, needed: int) -> bool:
            return sum(self._tally.get(point, ())) < needed

        if kind == "start":
            return 0 if too_few(0, _MIN_TRIALS_AT_START) else None
        if kind != "step":
            return None
        guilty = self._belief.likeliest()[0]
        if too_few(guilty, _MIN_TRIALS_EACH_SIDE) or not self._tally[guilty][0]:
            return guilty
        return guilty + 1 if too_few(guilty + 1, _MIN_TRIALS_EACH_SIDE) else None


def _counts_after(tally: Tally, point: int, success: bool) -> tuple[int, int]:
    successes, failures = tally.get(point, (0, 0))
    return successes + success, failures + (not success)
