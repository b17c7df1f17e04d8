"""A search's finding and success rates, computed from the headers of its stored trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from playhead.blame.search import Search
from playhead.model.runs import RunInfo, Spent
from playhead.model.tape import ModelStep, Step, Tape
from playhead.runner.catalog import RunStore
from playhead.views.blame import Curve, Point, TrialRun
from playhead.views.intervals import Rate


class Evidence:
    """The trials of one search on one run."""

    def __init__(self, tape: Tape, experiment: str, stored: Iterable[RunInfo] = ()) -> None:
        self.tape, self.experiment = tape, experiment
        suspects = [step.index for step in tape.steps if _can_be_redone(step)]
        self.steps = [*suspects, len(tape.steps)]
        """By point of the search, the step to rewind to."""
        self._points = {step: point for point, step in enumerate(self.steps)}
        calls, calls_left = [], len(tape.model_steps)
        for index in suspects:
            calls.append(calls_left)
            calls_left -= isinstance(tape.steps[index], ModelStep)
        self.search = Search(calls)
        self.tried: list[TrialRun] = []
        self.spent = Spent()
        self.unfinished: list[str] = []
        """The trials that have not ended, whose cost is not in `spent`."""
        # An imported copy of a trial has its trace id, and is no new evidence.
        for info in {info.trace_id: info for info in stored}.values():
            if info.fork and (trial := info.fork.trial) and trial.experiment == experiment:
                verdict = trial.verdict
                self.add(TrialRun(info.run, info.fork.step, verdict.passed if verdict else None))
                if verdict:
                    self.spent += verdict.spent
                else:
                    self.unfinished.append(info.run)

    def add(self, tried: TrialRun) -> None:
        point = self._points.get(tried.step)
        if point is None or tried.passed is None:
            self.tried.append(TrialRun(tried.run, tried.step, None))
        else:
            self.tried.append(tried)
            self.search.add(point, tried.passed)

    def curve(self) -> Curve:
        kind, point, confidence, (first, last), chance_of_none = self.search.finding()
        step = self.steps[point] if kind == "step" else None
        has_suspect = kind in ("step", "undecided")
        counted = [each for each in self.tried if each.passed is not None]
        by_step = defaultdict(list)
        for each in counted:
            by_step[each.step].append(each)
        return Curve(
            run=self.tape.info.run,
            experiment=self.experiment,
            finding=kind,
            step=step,
            confidence=round(confidence, 4),
            chance_of_none=round(chance_of_none, 4),
            likeliest_step=self.steps[point] if has_suspect else None,
            range=(self.steps[first], self.steps[last]) if has_suspect else None,
            before=None if step is None else _rate(t for t in counted if t.step <= step),
            after=None if step is None else _rate(t for t in counted if t.step > step),
            trials=len(counted),
            uncounted=[each.run for each in self.tried if each.passed is None],
            live_calls=self.spent.calls,
            cost_usd=None if self.unfinished else self.spent.known_usd,
            points=[point_of(at, runs) for at, runs in sorted(by_step.items())],
        )


def curve(runs: RunStore, tape: Tape) -> Curve | None:
    """The run's latest search; None if it has had none."""
    stored = runs.trials_of(tape.info.trace_id)
    latest = searches(stored)
    return Evidence(tape, latest[-1], stored).curve() if latest and tape.model_steps else None


def searches(stored: Sequence[RunInfo]) -> list[str]:
    """The experiment of each trial that belongs to a search, oldest first."""
    return [info.trial.experiment for info in stored if info.trial and info.trial.kind == "blame"]


def _rate(trials: Iterable[TrialRun]) -> Rate:
    return Rate.of(each.passed for each in trials if each.passed is not None)


def point_of(step: int, runs: list[TrialRun]) -> Point:
    rate = _rate(runs)
    return Point(rate.successes, rate.trials, rate.rate, rate.interval, step, runs)


def _can_be_redone(step: Step) -> bool:
    """Whether a trial can either keep the step as recorded or do it again."""
    if isinstance(step, ModelStep) or step.edited or step.is_marked:
        return True
    # Calls whose results are one message are done again together, so the first stands for all.
    return step.has_whole_reply and not (step.is_observed and step.position)
