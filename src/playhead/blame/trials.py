"""Runs the trials of an experiment as stored forks, under one budget."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from playhead.blame.judging import Judgement, TrialCommand, judge, masked, trial_error
from playhead.model.errors import PlayheadError, UsageError
from playhead.model.figures import count, dollars
from playhead.model.runs import Outcome, Spent, Trial, TrialVerdict, new_run
from playhead.providers.parse_cache import ParseCache
from playhead.runner.agent_run import AgentRun
from playhead.runner.catalog import RunCatalog, RunReference
from playhead.runner.children import Children, Finished
from playhead.runner.local_setup import LocalSetup
from playhead.runner.project_settings import read_settings
from playhead.runner.report import Report
from playhead.runner.unfiltered import Unfiltered
from playhead.session.budget import ASK_FOR_CALLS, Budget, Meter, known_cost, rounded_up, usage_of
from playhead.session.fork_rewriter import Overrides
from playhead.session.forks import ForkRequest
from playhead.session.session import LoadedRun
from playhead.session.spec import RunSpec

_ERRORS_IN_A_ROW = 3
_INTERRUPTED = Judgement(None, "it was interrupted.")


class TrialOrder(NamedTuple):
    """A trial to run. A fork at the step after the last is the whole replay."""

    asked: ForkRequest
    trial: Trial


class TrialResult(NamedTuple):
    order: TrialOrder
    run: str
    judgement: Judgement


class Stop(Struct, frozen=True):
    """Why an experiment ended before its answer was in."""

    cause: Literal["cap", "no_price", "interrupted", "mishaps", "patience"]
    message: str


class TrialTools(NamedTuple):
    always: list[str]
    """Not marked, so that they run before the cut too."""
    after_cut: list[str]


class TrialRunner:
    def __init__(
        self,
        catalog: RunCatalog,
        run: RunReference,
        subject: TrialCommand,
        spec: RunSpec,
        setup: LocalSetup,
        jobs: int,
    ) -> None:
        self.catalog, self.subject, self.spec, self.setup = catalog, subject, spec, setup
        self._jobs = jobs
        self._loaded = catalog.open(run)
        self.tape = self._loaded.tape
        self.reference = str(run or self.tape.info.run)
        self._paid: list[tuple[int, Spent]] = []
        """The cut and the spending of each live trial that has counted."""
        self.login_notices: dict[str, None] = {}
        self.unfiltered: list[Unfiltered | None] = []
        """Of the logins that trials sent again."""
        self.children = Children()
        """Stopping them interrupts the experiment."""
        if not self.tape.model_steps:
            raise UsageError(f"{self.reference} has no model call to try again. Name another run.")
        self._costs = {
            step: 0 if step.source == "edited" else known_cost(step, self.tape.info.start_ns)
            for step in self.tape.model_steps
        }

    def budget(self, max_usd: float | None, max_calls: int | None) -> Budget:
        """Raises if the recorded run shows that a cap on cost alone could not be kept."""
        budget = Budget(max_usd, max_calls, needs_price=max_calls is None)
        budget.learn(self.tape)
        priced = {step.call.sent.envelope.model for step, usd in self._costs.items() if usd}
        for step, cost in self._costs.items() if budget.needs_price else ():
            envelope, response = step.call.sent.envelope, step.call.response
            if cost is None and response.ok and not (response.cut and envelope.model in priced):
                lacks = "known price" if usage_of(step) and not response.cut else "token counts"
                raise UsageError(
                    f"Step {step.index} calls {step.model or envelope.api.name}, with no {lacks},"
                    f" {ASK_FOR_CALLS}"
                )
        return budget

    def learn_cost(self, at: int, verdict: TrialVerdict) -> None:
        if verdict.passed is not None and verdict.spent.calls:
            self._paid.append((at, verdict.spent))

    def real_tools(self) -> TrialTools:
        """A live answer may also call a tool that the recorded run was only offered."""
        called = self.tape.tool_steps
        always = self.tape.unmarked_tools
        envelopes = {step.request.envelope for step in self.tape.model_steps}
        offered = [tool for e in envelopes if e.api.conversational for tool in e.setup().tools]
        names = {str(t.get("name") or t.get("type") or "") for t in offered if isinstance(t, dict)}
        names |= {step.call.name for step in called}
        return TrialTools(sorted(always), sorted(names - always - {""}))

    def replay(self) -> tuple[Report, Finished, Judgement]:
        """A replay that treats results as the trials do, and is not stored."""
        results = self.spec.results or read_settings(self.setup.folder).results or "recorded"
        agent_run = self._agent_run(structs.replace(self.spec, results=results), None)
        agent, judgement = self._run_agent(agent_run), Judgement(None, "")

        def give_verdict(report: Report) -> TrialVerdict:
            nonlocal judgement
            if not report.mismatches:
                judgement = judge(self.subject, self.children, self.reference, agent, agent_run)
            return TrialVerdict(judgement.passed, Spent())

        return agent_run.finish("unknown", give_verdict), agent, judgement

    def run(
        self,
        budget: Budget,
        choose: Callable[[list[TrialOrder]], TrialOrder | None],
        take: Callable[[TrialResult], None],
    ) -> Stop | None:
        """`choose` is told what is running, and gives the next trial if one is needed."""
        running: dict[Future[TrialResult], TrialOrder] = {}
        stop, errors = None, 0
        with ThreadPoolExecutor(self._jobs) as workers, self.children:
            while True:
                while not stop and len(running) < self._jobs:
                    if (order := choose([*running.values()])) is None:
                        break
                    if blocked := self._reason_to_stop(budget, order, [*running.values()]):
                        # What is running may yet leave enough, or settle the question.
                        stop = None if running else blocked
                        break
                    running[workers.submit(self._try, order, Meter(budget))] = order
                if not running:
                    return stop
                for result in _ended(running):
                    take(result)
                    passed, reason = result.judgement
                    errors = errors + 1 if passed is None else 0
                    if errors >= _ERRORS_IN_A_ROW and not (budget.refusal or self.children.stopped):
                        stop = Stop(
                            "mishaps",
                            f"{errors} trials in a row said nothing about the agent. The last:"
                            f" {reason}",
                        )

    def _reason_to_stop(
        self, budget: Budget, order: TrialOrder, running: list[TrialOrder]
    ) -> Stop | None:
        if self.children.stopped:
            return Stop("interrupted", "Interrupted.")
        if budget.refusal:
            return Stop(*budget.refusal)
        # A trial that the cap cuts short is paid for, and tells nothing.
        own = self._expected(order) if running else self._least(order)
        if cap := budget.shortfall(sum(map(self._expected, running), own)):
            cost = f" and {dollars(own.usd)}" if own.usd else ""
            needs = f"at least {count(own.calls, 'live call')}{cost}"
            message = f"The next trial, of {needs}, would pass {cap}."
            if budget.max_usd is not None and budget.spent.usd + own.usd > budget.max_usd:
                most = budget.quote_again(self.tape.model_steps[-1].call).usd
                message += f" Allow at least {rounded_up(budget.spent.usd + own.usd + most)}."
            return Stop("cap", message)
        return None

    def _expected(self, order: TrialOrder) -> Spent:
        """What the recorded run spent from the cut on."""
        costs = [usd or 0 for step, usd in self._costs.items() if step.index >= order.asked.at]
        return Spent(len(costs), sum(costs))

    def _least(self, order: TrialOrder) -> Spent:
        """A run that went wrong is often the dearest, so only other trials can rule one out."""
        recorded = self._expected(order)
        paid = [spent for at, spent in self._paid if at <= order.asked.at]
        if not paid:
            return Spent(min(recorded.calls, 1))
        known = [recorded, *paid]
        return Spent(min(each.calls for each in known), min(each.usd for each in known))

    def _try(self, order: TrialOrder, meter: Meter) -> TrialResult:
        name = new_run(None, f"trial-{order.asked.at}").run
        try:
            agent_run = self._agent_run(self._trial_spec(order, name), meter)
        except UsageError:
            raise
        except PlayheadError as error:
            return TrialResult(order, name, Judgement(None, str(error)))
        agent = self._run_agent(agent_run)
        judgement: Judgement | None = None

        def give_verdict(report: Report) -> TrialVerdict:
            nonlocal judgement
            judgement = self._judge(report, name, agent, meter, agent_run)
            return TrialVerdict(judgement.passed, meter.spent)

        outcome: Outcome = "failure" if agent.status else "success"
        cut_short = self.children.stopped or meter.refused
        report = agent_run.finish("unknown" if cut_short else outcome, give_verdict)
        self.login_notices |= dict.fromkeys(report.status.seen.login_notices)
        self.unfiltered.append(report.unfiltered)
        if judgement is None or report.store_error:
            # The trial is empty or its verdict was not stored, so no later search could count it.
            judgement = Judgement(
                None, trial_error(report, agent) or "the agent made no model call."
            )
        self.learn_cost(order.asked.at, TrialVerdict(judgement.passed, meter.spent))
        return TrialResult(order, name, judgement)

    def _judge(
        self, report: Report, name: str, agent: Finished, meter: Meter, agent_run: AgentRun
    ) -> Judgement:
        if meter.refused:
            return Judgement(None, "the cap cut it short.")
        if agent.timed_out and meter.waited:
            return Judgement(None, "it ran out of time after waiting for room under the cap.")
        reason = trial_error(report, agent)
        judgement = (
            Judgement(None, reason)
            if reason
            else judge(self.subject, self.children, name, agent, agent_run)
        )
        return _INTERRUPTED if self.children.stopped else judgement

    def _trial_spec(self, order: TrialOrder, name: str) -> RunSpec:
        if order.asked.live:
            return self.spec.forked_at(self.tape, order.asked, name).as_trial(order.trial)
        return self.spec.forked(self.tape, (), None, Overrides(), name).as_trial(order.trial)

    def _agent_run(self, spec: RunSpec, meter: Meter | None) -> AgentRun:
        loaded = LoadedRun(self.tape, ParseCache(self._loaded.parse_cache), self.reference)
        return AgentRun(
            self.catalog,
            loaded,
            spec,
            replace(self.setup, meter=meter, command=self.subject.command),
        )

    def _run_agent(self, agent_run: AgentRun) -> Finished:
        agent_run.start()
        try:
            agent = self.children.run(
                *agent_run.launch(),
                self.subject.timeout,
                leaves_nothing=agent_run.is_contained,
                started=agent_run.watch,
                spawn=agent_run.restraint.spawn,
            )
        except UsageError:
            agent_run.finish("unknown")
            raise
        agent_run.note_exit(agent.status, agent.stderr)
        return masked(agent, agent_run.masker)


def _ended(running: dict[Future[TrialResult], TrialOrder]) -> Iterator[TrialResult]:
    for future in wait(running, return_when=FIRST_COMPLETED).done:
        del running[future]
        yield future.result()
