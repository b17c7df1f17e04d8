from math import comb
from random import Random

import pytest

from benchmarks import blame as simulated
from playhead.blame.changepoint import Belief
from playhead.blame.search import SURE, Search
from playhead.views.intervals import Rate, change


def rate(successes, trials):
    return Rate.of([True] * successes + [False] * (trials - successes))


def ending(rates):
    return simulated.simulate(simulated.Case(rates), Random(0)).findings[-1]


@pytest.mark.parametrize(
    ("successes", "trials", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1)), (0, 0, (0, 1))],
)
def test_wilson_interval(successes, trials, interval):
    assert rate(successes, trials).interval == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    ("new", "old", "interval"),
    [
        ((56, 70), (48, 80), (0.0428, 0.3422)),
        ((10, 10), (0, 10), (0.5128, 1)),
        ((0, 10), (0, 10), (-0.3445, 0.3445)),
    ],
)
def test_interval_of_a_difference(new, old, interval):
    assert change(rate(*new), rate(*old)).interval == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize("trials", [1, 2, 3, 5, 10, 20])
def test_luck_passes_for_a_change_at_most_one_time_in_twenty(trials):
    counts = range(trials + 1)
    alarms = [
        (a, b)
        for a in counts
        for b in counts
        if change(rate(a, trials), rate(b, trials)).beyond_luck
    ]
    assert bool(alarms) == (trials >= 3)
    for p in (0.05, 0.3, 0.5, 0.9):
        chances = [comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in counts]
        assert sum(chances[a] * chances[b] for a, b in alarms) <= 0.05


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 20])
def test_without_noise_every_step_is_found_and_none_is_made_up(steps):
    for guilty in range(steps):
        found = ending([step <= guilty for step in range(steps + 1)])
        assert (found.kind, found.point, found.range) == ("step", guilty, (guilty, guilty))
        assert found.confidence >= SURE
    assert ending([0] * (steps + 1)).kind == "start"
    assert ending([1] * (steps + 1)).kind == "luck"


def test_a_run_of_the_largest_size_takes_few_trials():
    steps, guilty = 100_000, 31_337
    done = simulated.simulate(simulated.Case([at <= guilty for at in range(steps + 1)]), Random(0))
    assert (done.findings[-1].kind, done.findings[-1].point) == ("step", guilty)
    assert len(done.findings) < 40


def test_noisy_searches_are_right_cheap_and_as_sure_as_they_say():
    done = simulated.searches("test", simulated.planted, 50, 60)
    assert sum(each.is_right for each in done) >= 54
    assert sum(each.calls for each in done) / 60 <= 50 * 51 / 2
    for name, family in simulated.NOBODY.items():
        done += simulated.searches(f"test {name}", family, 50, 12)
    assert sum(each.is_wrong for each in done) <= len(done) / 20
    stated, true = simulated.calibration(done, 0.5, 0.9)
    assert true == pytest.approx(stated, abs=0.15)


def test_a_gradual_decline_is_named():
    search = Search(range(40, 0, -1))
    for point in range(0, 40, 4):
        for trial in range(20):
            search.add(point, trial < 18 - point * 18 / 40)
    assert search.finding().kind == "decline"


def test_the_order_of_trials_does_not_matter():
    chance = Random(1)
    trials = [(point, chance.random() < 0.8 - 0.7 * (point > 11)) for point in range(30)] * 2
    findings = []
    for _ in range(2):
        search = Search(range(30, 0, -1))
        for trial in chance.sample(trials, len(trials)):
            search.add(*trial)
        findings.append(search.finding())
    assert findings[0][:2] == findings[1][:2]
    assert findings[0].confidence == pytest.approx(findings[1].confidence)


def test_overwhelming_evidence_does_not_overflow():
    assert Belief(9, {4: (5000, 0), 5: (0, 5000)}).likeliest() == (4, pytest.approx(1))
    hopeless = Belief(9, {9: (5000, 0)})
    assert (hopeless.chance_of_none, hopeless.quantiles([0, 1])) == (pytest.approx(1), [0, 8])


def test_parallel_trials_ask_different_questions():
    search, running = Search(range(100, 0, -1)), []
    for _ in range(4):
        running.append(search.next_point(running))
    assert len(set(running)) == 4
