"""Did a change help, or was it luck: an edited fork and a plain rewind, many times each."""

import secrets
from collections.abc import Callable

from msgspec import Struct

from playhead.blame.curves import point_of
from playhead.blame.trials import Stop, TrialOrder, TrialResult, TrialRunner
from playhead.model.errors import UsageError
from playhead.model.runs import Trial
from playhead.session.forks import ForkRequest
from playhead.views.blame import Point, TrialRun
from playhead.views.intervals import RateChange, change

# With no cap given, room for trials that take far longer than the recorded run, but not for a loop.
_TIMES_RECORDED, _SPARE_CALLS = 3, 10


class Samples(Struct, frozen=True):
    run: str
    step: int
    edited: Point
    unedited: Point
    difference: RateChange | None
    """The edited rate less the unedited; None until both have a trial."""
    beyond_luck: bool
    trials: int
    uncounted: list[str]
    live_calls: int
    cost_usd: float | None
    stopped: Stop | None


class Sampling:
    """Making one runs every check that needs no agent."""

    def __init__(
        self,
        runner: TrialRunner,
        asked: ForkRequest,
        samples: int,
        max_usd: float | None,
        max_calls: int | None,
    ) -> None:
        rewind = ForkRequest(asked.at)
        if not asked.live:
            raise UsageError("--samples compares live forks. Leave --no-live out.")
        if asked == rewind:
            raise UsageError(
                "--samples compares a change with none. Add --response, --tool-result, --model or"
                " --system."
            )
        runner.spec.forked_at(runner.tape, asked)
        if max_usd is None and max_calls is None:
            recorded = sum(step.index >= asked.at for step in runner.tape.model_steps)
            max_calls = 2 * samples * (_TIMES_RECORDED * recorded + _SPARE_CALLS)
        self.budget = runner.budget(max_usd, max_calls)
        self._runner, self._samples = runner, samples
        experiment = secrets.token_hex(8)
        self._orders = (
            TrialOrder(asked, Trial(experiment, "edited")),
            TrialOrder(rewind, Trial(experiment, "unedited")),
        )

    def run(self, on_result: Callable[[TrialResult], None]) -> Samples:
        step = self._orders[0].asked.at
        counted: dict[Trial, list[TrialRun]] = {order.trial: [] for order in self._orders}
        uncounted = []

        def choose(running: list[TrialOrder]) -> TrialOrder | None:
            def begun(order: TrialOrder) -> int:
                return len(counted[order.trial]) + running.count(order)

            # In turn, so that a provider's bad hour or an early stop meets both alike.
            order = min(self._orders, key=begun)
            return order if begun(order) < self._samples else None

        def take(result: TrialResult) -> None:
            if (passed := result.judgement.passed) is None:
                uncounted.append(result.run)
            else:
                counted[result.order.trial].append(TrialRun(result.run, step, passed))
            on_result(result)

        stop = self._runner.run(self.budget, choose, take)
        edited, unedited = (point_of(step, each) for each in counted.values())
        difference, spent = change(edited, unedited), self.budget.spent
        return Samples(
            self._runner.tape.info.run,
            step,
            edited,
            unedited,
            difference,
            difference is not None and difference.beyond_luck,
            edited.trials + unedited.trials,
            uncounted,
            spent.calls,
            spent.known_usd,
            stop,
        )
