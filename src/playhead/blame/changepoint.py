"""Bayesian change-point detection: at which point of a run does the chance of success drop?

A run has `size` rewind points. A trial at point i keeps what came before i and does the rest again,
so point `size` is the whole replay. If point g is guilty, trials up to g succeed at one rate, and
later ones at a much lower rate. Three rival hypotheses have no guilty point: the rate is low from
the `start`, the whole replay passes as often as any trial (`luck`), or the rate falls slowly
(`decline`). The rates are unknown, so each hypothesis is summed over a grid of them.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from math import exp, log
from operator import add, mul
from typing import NamedTuple, TypeAlias

from playhead.views.blame import Rival

Tally: TypeAlias = Mapping[int, tuple[int, int]]
"""By point, the successes and the failures."""

# Priors. A grid maps each rate to its weight.
_GUILTY = 0.6
_RIVALS: dict[Rival, float] = {"start": 0.1, "luck": 0.05, "decline": 0.25}
_HIGH = {0.3: 1, 0.45: 1.5, 0.6: 2, 0.75: 2.5, 0.88: 2.5, 0.98: 2}
_LOW = {0.01: 5, 0.07: 3, 0.16: 2, 0.3: 0.8, 0.5: 0.3}
_SMALLEST_DROP = 0.25
_LOW_FROM_START = {0.01: 5, 0.07: 3, 0.16: 2}
_DECLINES_FROM = (0.5, 0.7, 0.9)
_DECLINES_TO = 0.03
_SHORTEST_DECLINE = 4
# Unless luck decides, the whole replay ends as it did before.
_REPLAY_PASSES = 0.002

_DROPS = [(high, low) for high in _HIGH for low in _LOW if high - low >= _SMALLEST_DROP]
_HIGHS, _LOWS = zip(*_DROPS, strict=True)


def _log_shares(weights: Iterable[float], total: float) -> list[float]:
    weights = list(weights)
    return [log(total * weight / sum(weights)) for weight in weights]


_DROP_PRIOR = _log_shares((_HIGH[high] * _LOW[low] for high, low in _DROPS), _GUILTY)


class _Slope(NamedTuple):
    """A rate that is `high` up to the point `begin`, and falls evenly to `low` at `end`."""

    rival: Rival
    high: float
    low: float
    begin: float = 0
    end: float = 1


class _Stretch(NamedTuple):
    """Neighbouring points that no trial has told apart."""

    first: int
    stop: int
    each: float
    """The chance that any one of them is guilty."""
    high: float
    low: float
    """The expected rates on either side, if one is."""


class Belief:
    def __init__(self, size: int, tally: Tally) -> None:
        self.size = size
        slopes, rival_logs = _rivals(size)
        for point, (successes, failures) in tally.items():
            seen = _rival_likelihoods(size, point, successes, failures)
            rival_logs = list(map(add, rival_logs, seen))
        edges = sorted({0, size, *tally})
        guilty_logs = _guilty_logs(size, edges, tally)
        top = max(*rival_logs, *map(max, guilty_logs))
        rival_weights = [exp(each - top) for each in rival_logs]
        stretches = []
        for (first, stop), logs in zip(pairwise(edges), guilty_logs, strict=True):
            weights = [exp(each - top) for each in logs]
            if mass := sum(weights):
                high, low = _dot(weights, _HIGHS) / mass, _dot(weights, _LOWS) / mass
                stretches.append(_Stretch(first, stop, mass, high, low))
        total = sum(rival_weights) + sum(s.each * (s.stop - s.first) for s in stretches)
        self._stretches = [s._replace(each=s.each / total) for s in stretches]
        self._slope_chances = [weight / total for weight in rival_weights]
        self.rivals = dict.fromkeys(_RIVALS, 0.0)
        for slope, chance in zip(slopes, self._slope_chances, strict=True):
            self.rivals[slope.rival] += chance
        self.chance_of_none = sum(self.rivals.values())
        """The chance that no single point is guilty."""

    def likeliest(self) -> tuple[int, float]:
        """The point, and the chance that it is guilty."""
        best = max(self._stretches, key=lambda s: s.each, default=_Stretch(0, 1, 0, 0, 0))
        return (best.first + best.stop - 1) // 2, best.each

    def quantiles(self, shares: Iterable[float]) -> list[int]:
        """The quantiles of the guilty point's position, given that there is one."""
        stretches = [s for s in self._stretches if s.each] or [_Stretch(0, self.size, 1, 0, 0)]
        sums = [0.0, *accumulate(s.each * (s.stop - s.first) for s in stretches)]
        points = []
        for share in shares:
            at = min(bisect_right(sums, share * sums[-1]), len(stretches)) - 1
            first, stop, each, _, _ = stretches[at]
            points.append(min(first + int((share * sums[-1] - sums[at]) / each), stop - 1))
        return points

    def predict(self, point: int) -> tuple[float, float]:
        """A trial's chance of success, and its expected information gain in nats."""
        success = _dot(self._slope_chances, _rival_rates(self.size, point))
        noise = (
            self.chance_of_none * _entropy(success / self.chance_of_none)
            if self.chance_of_none
            else 0.0
        )
        if point == self.size:
            guilty = 1 - self.chance_of_none
            success += guilty * _REPLAY_PASSES
            return success, _entropy(success) - noise - guilty * _entropy(_REPLAY_PASSES)
        for first, stop, each, high, low in self._stretches:
            if (kept := min(point, stop) - first) > 0:
                success += each * kept * low
                noise += each * kept * _entropy(low)
            if (redone := stop - max(point, first)) > 0:
                success += each * redone * high
                noise += each * redone * _entropy(high)
        return success, _entropy(success) - noise


def _guilty_logs(size: int, edges: list[int], tally: Tally) -> list[list[float]]:
    """For a point of each stretch, and each drop: the log of prior times likelihood."""
    counts = [tally.get(first, (0, 0)) for first in edges[:-1]]
    successes, failures = map(sum, zip(*counts, strict=True))
    base = _log_likelihood(_REPLAY_PASSES, *tally.get(size, (0, 0))) - log(size)
    logs, won, lost = [], 0, 0
    for more_won, more_lost in counts:
        won, lost = won + more_won, lost + more_lost
        before = {rate: _log_likelihood(rate, won, lost) + base for rate in _HIGH}
        after = {rate: _log_likelihood(rate, successes - won, failures - lost) for rate in _LOW}
        logs.append(
            [
                prior + before[high] + after[low]
                for prior, high, low in zip(_DROP_PRIOR, _HIGHS, _LOWS, strict=True)
            ]
        )
    return logs


@lru_cache(maxsize=8)
def _rivals(size: int) -> tuple[list[_Slope], list[float]]:
    """Each form that a rival may take, and the log of its prior."""
    forms: dict[Rival, dict[_Slope, float]] = {
        "start": {_Slope("start", rate, rate): weight for rate, weight in _LOW_FROM_START.items()},
        "luck": {_Slope("luck", rate, rate): weight for rate, weight in _HIGH.items()},
        "decline": {
            _Slope("decline", high, _DECLINES_TO, size * at / 8, size * (at + eighths) / 8): eighths
            for eighths in (2, 4, 6, 8)
            if size * eighths / 8 >= _SHORTEST_DECLINE
            for at in range(9 - eighths)
            for high in _DECLINES_FROM
        },
    }
    slopes = [slope for weights in forms.values() for slope in weights]
    priors = [_log_shares(weights.values(), _RIVALS[rival]) for rival, weights in forms.items()]
    return slopes, [prior for each in priors for prior in each]


@lru_cache(maxsize=1024)
def _rival_rates(size: int, point: int) -> list[float]:
    return [
        (
            _REPLAY_PASSES
            if point == size and rival != "luck"
            else high + (low - high) * min(max((point - begin) / (end - begin), 0), 1)
        )
        for rival, high, low, begin, end in _rivals(size)[0]
    ]


@lru_cache(maxsize=1024)
def _rival_likelihoods(size: int, point: int, successes: int, failures: int) -> list[float]:
    return [_log_likelihood(rate, successes, failures) for rate in _rival_rates(size, point)]


def _log_likelihood(rate: float, successes: int, failures: int) -> float:
    return successes * log(rate) + failures * log(1 - rate)


def _entropy(chance: float) -> float:
    return -chance * log(chance) - (1 - chance) * log(1 - chance) if 0 < chance < 1 else 0.0


def _dot(a: Iterable[float], b: Iterable[float]) -> float:
    total: float = sum(map(mul, a, b))
    return total
