"""The search for a guilty point: which trial to run next, and when the answer is in."""

from collections.abc import Iterable, Sequence
from math import log2
from random import Random
from statistics import fmean
from typing import NamedTuple

from playhead.blame.changepoint import Belief, Tally
from playhead.views.blame import FindingKind

SURE = 0.97
# However sure the inference is, a result rests on trials at the very points that it speaks of.
_WITNESSES = 2
_HOPELESS_WITNESSES = 6
_SHARES = [(at + 0.5) / 10 for at in range(10)]


class Finding(NamedTuple):
    kind: FindingKind
    point: int
    """The likeliest to be guilty."""
    confidence: float
    """The chance that `point` is guilty; for a rival, that none is."""
    left: tuple[int, int]
    """The first and last of the points that hold 95% of the chance, if one is guilty."""
    nobody: float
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
        self._known: Belief | None = None

    def add(self, point: int, success: bool) -> None:
        self._tally[point] = _with(self._tally, point, success)
        self._known = None

    def finding(self) -> Finding:
        belief = self._belief
        point, chance = belief.likeliest()
        first, last = belief.quantiles((0.025, 0.975))
        kind = self._leader()
        if self._unwitnessed(kind) is not None:
            kind = "undecided"
        confidence = belief.nobody if kind in belief.rivals else chance
        return Finding(kind, point, confidence, (first, last), belief.nobody)

    def next_point(self, running: Iterable[int] = ()) -> int | None:
        """None once the answer is in. `running` are the points of trials that have not ended."""
        if (kind := self._leader()) != "undecided":
            return self._unwitnessed(kind)
        belief, tally, chance = self._belief, dict(self._tally), Random(len(self._tally))
        # Imagining how those end keeps parallel trials from all asking the same thing.
        for point in running:
            tally[point] = _with(tally, point, chance.random() < belief.foresee(point)[0])
            belief = Belief(self.size, tally)
        suspects = belief.quantiles(_SHARES)
        points = {0, self.size, *suspects, *(point + 1 for point in suspects)}
        # Each trial also runs the agent. Counting calls alone takes more trials, and saves no call.
        overhead = 1 + fmean(self._calls[point] for point in suspects) / 2
        return max(
            sorted(points), key=lambda at: belief.foresee(at)[1] / (self._calls[at] + overhead)
        )

    @property
    def _belief(self) -> Belief:
        self._known = self._known or Belief(self.size, self._tally)
        return self._known

    def _leader(self) -> FindingKind:
        belief = self._belief
        if belief.nobody >= SURE:
            return max(belief.rivals, key=belief.rivals.__getitem__)
        return "step" if belief.likeliest()[1] >= SURE else "undecided"

    def _unwitnessed(self, kind: FindingKind) -> int | None:
        def short(point: int, needed: int) -> bool:
            return sum(self._tally.get(point, ())) < needed

        if kind == "start":
            return 0 if short(0, _HOPELESS_WITNESSES) else None
        if kind != "step":
            return None
        guilty = self._belief.likeliest()[0]
        if short(guilty, _WITNESSES) or not self._tally[guilty][0]:
            return guilty
        return guilty + 1 if short(guilty + 1, _WITNESSES) else None


def _with(tally: Tally, point: int, success: bool) -> tuple[int, int]:
    successes, failures = tally.get(point, (0, 0))
    return successes + success, failures + (not success)
