"""The search for the step that made a run fail."""

import hashlib
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from playhead.blame.code import code_digest
from playhead.blame.curves import Evidence, searches
from playhead.blame.installed import installed_digest
from playhead.blame.judging import ending
from playhead.blame.trials import Stop, TrialOrder, TrialResult, TrialRunner
from playhead.compare.plain import system_parts
from playhead.model.errors import PlayheadError, RunNotFound, UsageError
from playhead.model.figures import count, some_of
from playhead.model.messages import Text
from playhead.model.records import Request
from playhead.model.runs import Trial
from playhead.model.tape import ModelStep, Step, Tape
from playhead.providers.parse_cache import ParseCache
from playhead.runner.workspace_run import users_folder
from playhead.session.fork_rewriter import Overrides, check_can_go_live
from playhead.session.forks import ForkRequest
from playhead.session.refusals import Explanation
from playhead.views.blame import Curve, TrialRun
from playhead.views.files import FileView, files_changed_by
from playhead.views.steps import gist


class NotReplayed(PlayheadError):
    """The agent does not do what it did in the recorded run."""

    def __init__(self, message: str, mismatch: Explanation) -> None:
        super().__init__(message)
        self.mismatch = mismatch


class GuiltyDecision(Struct, frozen=True):
    run: str
    step: int
    text: str


class Blame(Curve, frozen=True, kw_only=True):
    recorded: GuiltyDecision | None
    alternative: GuiltyDecision | None
    """The same step in a trial that succeeded."""
    stopped: Stop | None
    files: list[FileView]
    """What the guilty step changed in the workspace."""


class BlameSearch:
    """Making one runs every check that needs no agent, and reads the earlier trials."""

    def __init__(
        self, runner: TrialRunner, max_usd: float | None, max_calls: int | None, fresh: bool
    ) -> None:
        self._runner, tape = runner, runner.tape
        self._overrides = _overrides_of(tape)
        check_can_go_live(tape, -1, self._overrides)
        self._inexact: list[str] = []
        self.budget = runner.budget(max_usd, max_calls)
        setup = _setup(runner)
        code, installed = _digests(runner)
        with_code = f"{setup}-{code}"
        with runner.catalog.runs() as runs:
            stored = runs.trials_of(tape.info.trace_id)
            alike = [] if fresh else [each for each in searches(stored) if each.startswith(setup)]
            earlier = [each for each in alike if each.startswith(with_code)]
            self.code_has_changed = bool(alike) and not earlier
            # A variable may change unnoticed, which must not give the search its cap anew.
            capped = (
                "-".join(earlier[-1].split("-")[:3])
                if earlier
                else f"{with_code}-{secrets.token_hex(4)}"
            )
            experiment = f"{capped}-{installed}"
            self.evidence = Evidence(tape, experiment, stored)
            others = {each for each in earlier if each.startswith(capped)} - {experiment}
            stale = [Evidence(tape, each, stored) for each in sorted(others)]
            self.stale_trials = sum(len(each.tried) for each in stale)
            """Those that ran with other variables or packages. They count only towards the cap."""
            self.budget.spent = sum((each.spent for each in stale), self.evidence.spent)
            for fork in (each.fork for each in stored if each.fork):
                if fork.trial and fork.trial.experiment == experiment and fork.trial.verdict:
                    runner.learn_cost(fork.step, fork.trial.verdict)
            for name in (name for each in (self.evidence, *stale) for name in each.unfinished):
                steps = runs.load(name, ParseCache()).model_steps
                self.budget.add_unfinished(steps, tape.model_steps[-1].call)

    def confirm(self) -> str | None:
        """How a replay fails; None if it was interrupted. Raises if it does not fail."""
        runner = self._runner
        report, agent, (passed, reason) = runner.replay()
        mismatches, self._inexact = report.mismatches, report.files.inexact
        if runner.children.stopped:
            return None
        if report.escape:
            raise PlayheadError(report.escape)
        if mismatches:
            raise NotReplayed(
                f"{runner.reference} does not replay, so rewinding it would prove nothing, and"
                f" nothing was spent. In the replay, {ending('the agent', agent)} Give the command"
                " that was recorded.",
                mismatches[0],
            )
        if passed is None:
            raise UsageError(f"The check gave no verdict on the replay: {reason} Fix it first.")
        if passed:
            way_out = (
                "Name a run that fails this check, or make the check exit with 1 on this one."
                if runner.subject.check
                else "If the run is wrong all the same, give a --check that exits with 1 on it."
            )
            raise UsageError(f"{runner.reference} does not fail when replayed: {reason} {way_out}")
        return reason

    def search(self, on_result: Callable[[TrialResult], None]) -> Blame:
        evidence, search = self.evidence, self.evidence.search
        trial, limit = Trial(evidence.experiment, "blame"), len(evidence.tried) + search.patience

        def choose(running: list[TrialOrder]) -> TrialOrder | None:
            point = search.next_point(evidence.steps.index(each.asked.at) for each in running)
            if point is None or len(evidence.tried) + len(running) >= limit:
                return None
            asked = ForkRequest(evidence.steps[point], live=point < search.size)
            return TrialOrder(asked._replace(**self._overrides._asdict()), trial)

        def take(result: TrialResult) -> None:
            evidence.add(TrialRun(result.run, result.order.asked.at, result.judgement.passed))
            on_result(result)

        stop = self._runner.run(self.budget, choose, take)
        curve, spent = evidence.curve(), self.budget.spent
        if curve.finding == "start" and self._inexact:
            raise PlayheadError(
                "The trials fail even from the start, which proves nothing: their copy lacks a"
                f" masked secret or a large content in {some_of(self._inexact)}. Put those files"
                " back as they were recorded, and run this again with --fresh."
            )
        if curve.finding != "undecided":
            stop = None
        elif stop is None:
            stop = Stop("patience", f"{count(search.patience, 'more trial')} did not settle it.")
        recorded, alternative = self._decisions(curve)
        fields = structs.asdict(curve)
        fields.update(live_calls=spent.calls, cost_usd=spent.known_usd)
        tape = self._runner.tape
        files = [] if curve.step is None else files_changed_by(tape, tape.steps[curve.step])
        return Blame(
            **fields, recorded=recorded, alternative=alternative, stopped=stop, files=files
        )

    def _decisions(self, curve: Curve) -> tuple[GuiltyDecision | None, GuiltyDecision | None]:
        if curve.step is None:
            return None, None
        step = self._runner.tape.steps[curve.step]
        recorded, other = GuiltyDecision(curve.run, step.index, gist(step)), None
        with self._runner.catalog.runs() as runs:
            for tried in self.evidence.tried:
                if tried.step == step.index and tried.passed:
                    with suppress(RunNotFound):
                        if redone := _counterpart(step, runs.load(tried.run, ParseCache())):
                            other = GuiltyDecision(tried.run, redone.index, gist(redone))
                    # A trial may decide the same, and get away with it.
                    if other and other.text != recorded.text:
                        break
        return recorded, other


def _setup(runner: TrialRunner) -> str:
    """Equal for searches whose trials can be pooled. A command may hold a secret."""
    spec = runner.spec
    rules = spec.ignore, spec.volatile, spec.bypass, spec.allow_writes, runner.setup.upstreams
    said = json.dumps([len(runner.tape.steps), runner.subject, spec.results, *map(sorted, rules)])
    return hashlib.sha256(said.encode()).hexdigest()[:16]


def _digests(runner: TrialRunner) -> tuple[str, str]:
    subject, workspace = runner.subject, runner.tape.info.workspace
    words = [*subject.command, *(subject.check or ())]
    folder = users_folder(workspace) if workspace else None
    return code_digest(words, Path.cwd(), folder), installed_digest(words, folder)


def _overrides_of(tape: Tape) -> Overrides:
    """A fork failed under its own model and system prompt, so its trials must have them too."""
    if tape.info.fork is None:
        return Overrides()
    live = (step.call for step in tape.model_steps if step.source == "live")
    for call in live:
        if call.provider_request and call.request.envelope.api.conversational:
            own, sent = _system(call.request), _system(call.provider_request)
            # Fitting a request to its model may move or add a system text, and says so.
            is_fitted = own in sent and any("system" in each for each in call.dropped)
            if own.split() != sent.split() and not is_fitted:
                return Overrides(tape.info.fork.model, sent)
    return Overrides(tape.info.fork.model)


def _system(request: Request) -> str:
    parts = request.envelope.setup().system + system_parts(request.history)
    return "\n".join([part.text for part in parts if isinstance(part, Text)])


def _counterpart(step: Step, trial: Tape) -> Step | None:
    """Concurrent calls may start in another order, so the number alone does not tell."""
    if isinstance(step, ModelStep):
        live = [each for each in trial.model_steps if each.source == "live"]
        same = [each for each in live if each.request.key() == step.request.key()]
        return next(iter(same or live), None)
    tools = [t for t in trial.tool_steps if t.source == "live" and t.call.name == step.call.name]
    return next(iter([each for each in tools if each.call.asks == step.call.asks] or tools), None)
