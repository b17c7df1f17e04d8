"""Success rates, with 95% intervals that hold at none and at all of few trials."""

from collections.abc import Iterable
from math import hypot, sqrt
from statistics import NormalDist

from msgspec import Struct

_Z = NormalDist().inv_cdf(0.975)


class Rate(Struct, frozen=True):
    successes: int
    trials: int
    rate: float | None
    """None with no trials."""
    interval: tuple[float, float]
    """Wilson's."""

    @classmethod
    def of(cls, outcomes: Iterable[bool]) -> "Rate":
        outcomes = list(outcomes)
        successes, trials = sum(outcomes), len(outcomes)
        return cls(
            successes, trials, successes / trials if trials else None, _wilson(successes, trials)
        )


class RateChange(Struct, frozen=True):
    """One rate minus another."""

    estimate: float
    interval: tuple[float, float]

    @property
    def beyond_luck(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


def change(new: Rate, old: Rate) -> RateChange | None:
    """Newcombe's score interval. Uncorrected for continuity, it calls 2/2 against 0/2 a change."""
    if new.rate is None or old.rate is None:
        return None
    new_low, new_high = _wilson(new.successes, new.trials, slack=0.5)
    old_low, old_high = _wilson(old.successes, old.trials, slack=0.5)
    estimate = new.rate - old.rate
    below = hypot(new.rate - new_low, old_high - old.rate)
    above = hypot(new_high - new.rate, old.rate - old_low)
    return RateChange(estimate, (max(estimate - below, -1.0), min(estimate + above, 1.0)))


def _wilson(successes: int, trials: int, slack: float = 0) -> tuple[float, float]:
    def lowest(count: float) -> float:
        if count <= 0:
            return 0.0
        spread = _Z * sqrt(count * (trials - count) / trials + _Z**2 / 4)
        return (count + _Z**2 / 2 - spread) / (trials + _Z**2)

    return lowest(successes - slack), 1 - lowest(trials - successes - slack)
