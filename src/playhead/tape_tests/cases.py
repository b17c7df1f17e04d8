"""One test against one tape: what it runs against, its verdict, and the tape's repair."""

import math
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import structs

from playhead.compare.volatile import Volatile
from playhead.model.errors import PlayheadError, RunErased, RunNotFound
from playhead.model.gaps import gaps_of
from playhead.model.records import Request
from playhead.model.tape import ModelStep, Step, Tape
from playhead.providers.parse_cache import ParseCache
from playhead.replaying.events import Refuse, Serve
from playhead.runner.agent_run import AgentRun, rescue
from playhead.runner.catalog import RunCatalog, RunStore
from playhead.runner.local_setup import LocalSetup
from playhead.runner.report import Report
from playhead.session.refusals import context_advice, results_advice, volatile_setting
from playhead.session.session import LoadedRun
from playhead.session.spec import RunSpec
from playhead.session.status import Status
from playhead.tape_files.files import read_tape
from playhead.tape_files.stable import write_stable_tape
from playhead.tape_tests import findings
from playhead.tape_tests.results import CaseResult, CaseVerdict, Written
from playhead.tape_tests.revisions import Learner
from playhead.views.summary import spend, stale_steps

Mode: TypeAlias = Literal["replay", "new", "update", "all", "probe", "accept", "accept-edits"]
"""`probe` is a replay that notes whatever may vary.

`accept-edits` is one that gives an edited request its step's answer, and notes the request.
`accept` also lets steps go unasked. Neither writes: `accepting.save_revisions` does.
"""

# A request holds the history before it, so the last few show what those in between would.
_FIRST_PROBED, _LAST_PROBED = 12, 3


@dataclass(frozen=True)
class TapeLocation:
    """Where a tape is kept."""

    tape: str
    """A file's absolute path, or a stored run's id."""
    runs: RunStore | None = None

    @property
    def shown(self) -> str:
        return self.tape if self.runs else shown_path(self.tape)

    def load(self, parse_cache: ParseCache) -> Tape:
        return (
            self.runs.load(self.tape, parse_cache)
            if self.runs
            else read_tape(Path(self.tape), parse_cache)
        )


NO_TAPE = TapeLocation("")
"""For a command that may have tapes of its own."""


def shown_path(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _failures(tape: Tape) -> list[ModelStep]:
    """The steps that got an error, and no answer when they were asked again."""
    answered = {step.request.key() for step in tape.model_steps if not step.failed}
    ended = (step for step in tape.model_steps if step.call.response.cut != "agent")
    return [step for step in ended if step.request.key() not in answered]


def _asked_in_teardown(tape: Tape) -> set[Step]:
    calls, tools = tape.info.in_teardown
    marked = [step for step in tape.tool_steps if step.is_marked]
    # A tape that does not say may have any of its tools there.
    late_tools = marked if tools is None else marked[len(marked) - tools :]
    return {*tape.model_steps[len(tape.model_steps) - calls :], *late_tools}


def _writes(tape: Tape) -> int:
    return sum(call.request.writes for call in tape.outside)


def _new_failure(old: Tape, new: Tape) -> CaseVerdict | None:
    """An agent may get by on a wrong key or a spent quota, but its tape must keep its answers."""
    expected = {step.call.response.status for step in _failures(old)}
    for step in _failures(new):
        if (status := step.call.response.status) not in expected:
            said = step.answer.error or "no whole answer."
            message = f"the provider failed (HTTP {status}), so the tape was kept: {said}"
            return CaseVerdict(
                "error", message, None, "To record the error, remove the tape first."
            )
    return None


class Case:
    """A case whose tape cannot be had runs against an empty one, so that nothing goes live."""

    def __init__(
        self,
        name: str,
        location: TapeLocation,
        mode: Mode,
        spec: RunSpec,
        setup: LocalSetup,
        parse_cache: ParseCache,
    ) -> None:
        self.name, self.location, self._mode = name, location, mode
        self._spec, self._setup = spec, replace(setup, stored=False)
        self._accepts = mode in ("accept", "accept-edits") and not spec.loose
        self._learner = Learner()
        if self._accepts:
            self._setup = replace(self._setup, stand_in=self._stand_in)
        self._began = time.monotonic()
        self._teardown_from: int | None = None
        self.tape: Tape | None = None
        self.obstacle: CaseVerdict | None = None
        self._parse_cache = parse_cache
        if location is NO_TAPE:
            return
        if location.runs or os.path.lexists(location.tape):
            try:
                self.tape = location.load(self._parse_cache)
            except PlayheadError as error:
                self.obstacle = None if mode == "all" else CaseVerdict("error", str(error))
        elif mode not in ("new", "update", "all") or setup.shell == "cli":
            advice = "Record it with `pytest --tape=new`."
            self.obstacle = CaseVerdict(
                "missing", f"there is no tape at {location.shown}.", None, advice
            )

    @property
    def passes_outside(self) -> bool:
        return self.tape is not None and not self.tape.info.holds_writes

    def prepare(self, catalog: RunCatalog) -> AgentRun:
        try:
            # A bad pattern is named before a missing tape, which could not be recorded with it.
            Volatile(self._spec.volatile)
            self.agent_run = AgentRun(catalog, *self._what_to_run(), self._setup)
        except PlayheadError as error:
            self.obstacle = CaseVerdict("error", str(error))
            self.agent_run = AgentRun(catalog, *self._what_to_run(), LocalSetup(shell="cli"))
        return self.agent_run

    def begin_teardown(self) -> None:
        journal = self.agent_run.session.journal
        self._teardown_from = journal.next_order() if journal else None

    def refusal(self) -> CaseVerdict | None:
        """For the first request that was turned away."""
        status = self.agent_run.report.status
        if self.obstacle:
            return self.obstacle if status.refusals else None
        if prevented := self.agent_run.restraint.prevented:
            return CaseVerdict("error", prevented)
        if status.refusals and not self._spec.loose:
            refusal, (headline, difference, advice) = status.refusals[0]
            if refusal.kind in ("replay_exhausted", "not_recorded"):
                return CaseVerdict("overrun", headline, None, self._if_meant)
            if refusal.kind == "outside_differs":
                how = f"differs at {difference.place}" if difference else "is not in the tape"
                if not (difference and difference.secret_advice):
                    advice = f"It was not sent. {self._about_values(refusal)}{self._if_sent}"
                title = f"an outside call {how}: {refusal.asked}"
                return CaseVerdict("divergence", headline, difference, advice, title)
            if refusal.kind == "replay_divergence" and not refusal.ambiguous:
                results = f"{results_advice(self._setup.shell)} " if refusal.in_result else ""
                advice = self._about_values(refusal) + results + self._if_meant
            return CaseVerdict("divergence", headline, difference, advice)
        # A tape of an outage must not take the place of one that has answers.
        outages = [
            message
            for message, was_refused in status.seen.outages.items()
            if not (was_refused and self._may_expect_refusal)
        ]
        problems = [*status.seen.problems, *outages]
        return CaseVerdict("error", " ".join(problems)) if problems else None

    def shortfall(self, report: Report, *, torn_down: bool = True) -> CaseVerdict | None:
        """For an agent that ended well by its own account."""
        tape = self.tape
        if self.obstacle or tape is None:
            return self.obstacle
        if self.agent_run.spec.is_live:
            if torn_down and report.is_silent and tape.records:
                advice = "If it is meant to make none, remove the tape first."
                return CaseVerdict("incomplete", "the agent made no model call.", None, advice)
            return _new_failure(tape, report.written) if report.written else None
        late = set() if torn_down else _asked_in_teardown(tape)
        if self._spec.loose:
            return None
        may_drop = self._mode == "accept" and not (torn_down and report.is_silent)
        if may_drop or late.issuperset(report.status.owed):
            return self._unasked_write(report, torn_down)
        headline, _, advice = report.mismatches[0]
        return CaseVerdict(
            "incomplete", headline, None, advice if report.is_silent else self._if_meant
        )

    def _unasked_write(self, report: Report, torn_down: bool) -> CaseVerdict | None:
        if not (self.agent_run.spec.compares_results and report.status.unasked_writes):
            return None
        tool, call = report.status.unasked_writes[0]
        # Until its result is sent, a tool may still make the write, in the tear-down.
        if not torn_down and tool.carrier not in report.status.served:
            return None
        title = f"{tool.call.name} never made its recorded write: {call.request.name}"
        message = f"at step {tool.index}, {title}."
        return CaseVerdict("divergence", message, None, self._if_meant, title)

    def conclude(self, report: Report, verdict: CaseVerdict) -> CaseResult:
        """A case that passed and may go live gets its tape written."""
        result = CaseResult(name=self.name, tape=self.location.tape, **structs.asdict(verdict))
        if self.tape:
            result.steps, result.stale_steps = len(self.tape.steps), stale_steps(self.tape)
        result.renamed_steps, result.unfiltered = report.status.renamed, report.unfiltered
        if self.agent_run.spec.is_live:
            result.notices = report.outside_notices
        else:
            result.notices = [*map(str, gaps_of(self.agent_run.tape)), *report.notices]
            if self._spec.loose and self._mode != "probe":
                result.notices += findings.loose_mismatches(report.status)
            result.passes_outside = self.passes_outside
            result.outside_served = report.status.seen.outside["served"]
            ran, result.unsure_tools = report.real_tools
            result.real_tools = sorted([*ran, *result.unsure_tools])
        if verdict.status != "error":
            # A call that was turned away may be why the agent diverged.
            result.notices += report.status.seen.problems
        if self._mode == "probe" and not self.agent_run.restraint.prevented:
            self._probe(report.status, result)
        elif verdict.status == "divergence":
            self._explain(report.status, result)
        elif verdict.status == "incomplete":
            result.can_drop_steps = not report.is_silent
        elif verdict.status == "passed" and self._accepts:
            result.changes = self._learner.changes
            result.revision = self._learner.revision(self.agent_run, report.status)
            result.stale_steps = self._learner.stale_steps(report.status)
        elif verdict.status == "passed" and self.agent_run.spec.is_live:
            self._write(report, result)
        result.seconds = round(time.monotonic() - self._began, 6)
        return result

    def _what_to_run(self) -> tuple[LoadedRun, RunSpec]:
        tape, spec, shown = self.tape, self._spec, self.location.shown
        if self.obstacle or self.location is NO_TAPE:
            return LoadedRun.empty(shown), RunSpec(mode=spec.mode)
        if tape is None or self._mode == "all":
            name = Path(self.location.tape).stem.lstrip("-@. ").strip() or None
            return LoadedRun.empty(), spec.recording(tape.info.run if tape else name)
        loaded = LoadedRun(tape, self._parse_cache, shown)
        return loaded, spec.repairing(tape) if self._mode == "update" else spec

    @property
    def _may_expect_refusal(self) -> bool:
        """Of a connection. A new tape takes it as it takes a provider's error, with a warning."""
        return self.tape is None or any(not s.call.response.status for s in _failures(self.tape))

    @property
    def _if_meant(self) -> str:
        flag = "--update" if self._setup.shell == "cli" else "--tape=update"
        return f"If the change is meant, run again with `{flag}`."

    @property
    def _if_sent(self) -> str:
        return f"{self._if_meant} That sends a write only where `allow-writes` names."

    @property
    def _users_kinds(self) -> tuple[str, ...]:
        """A profile's do not belong in a setting that is offered."""
        return self.agent_run.volatile.users_kinds

    def _about_values(self, refusal: Refuse) -> str:
        if refusal.clash:
            return f"Volatile values are renamed one to one, and {refusal.clash}. "
        if not refusal.volatile:
            difference = refusal.difference
            in_context = difference and difference.field.startswith("context.")
            return f"{context_advice(difference)} " if difference and in_context else ""
        kinds = [*self._users_kinds, *refusal.volatile]
        setting = volatile_setting(kinds, self._setup.shell)
        return f"If that value changes on every run, add {setting}. "

    def _stand_in(self, request: Request, refusal: Refuse) -> Serve | Refuse:
        return self._learner.stand_in(self.agent_run, request, refusal)

    def _explain(self, status: Status, result: CaseResult) -> None:
        for miss in status.seen.misses[:1]:
            is_first = status.refusals and miss.decision is status.refusals[0].event
            if is_first and (edit := findings.acceptable_edit(self.agent_run, miss)):
                result.changes, result.volatile = edit.changes, self._users_kinds
                result.variables = findings.variables_in(miss.request, self.agent_run.masker)

    def _probe(self, status: Status, result: CaseResult) -> None:
        agent_run, misses = self.agent_run, status.seen.misses
        misses = misses[:_FIRST_PROBED] + misses[_FIRST_PROBED:][-_LAST_PROBED:]
        if not self._spec.loose:
            # After a refused outside call, a tool's result differs only because of that.
            misses = [] if result.title else misses[:1]
        for miss in misses:
            if edit := findings.edit_in(agent_run, miss):
                result.changes += edit.changes
        result.suspected = findings.values_about_to_change(agent_run.tape, agent_run.volatile)
        for refusal, _ in status.refusals:
            if refusal.difference and (refusal.kind == "outside_differs" or not result.changes):
                where = f"in {refusal.difference.place}"
                result.suspected |= dict.fromkeys(refusal.volatile, where)

    def _write(self, report: Report, result: CaseResult) -> None:
        old, agent_run = self.tape, self.agent_run
        assert agent_run.spec.writes is not None
        new = report.written or Tape(agent_run.spec.writes)
        begun = math.inf if self._teardown_from is None else self._teardown_from
        late = sum(step.call.order > begun for step in new.model_steps)
        runs = [step.run.order > begun for step in new.tool_steps if step.run]
        new.info = structs.replace(
            new.info, outcome="success", teardown=late, teardown_tools=sum(runs) if runs else None
        )
        live = [step for step in new.model_steps if step.source == "live"]
        is_all_served = not (
            report.status.remaining or report.status.tools_unasked or report.presumed
        ) and (old is None or _writes(old) == _writes(new))
        went_live = any(record.source == "live" for record in new.records)
        if old and is_all_served and not went_live and old.info.teardown == late:
            return
        changed = True
        try:
            if self.location.runs:
                self.location.runs.replace(new)
            else:
                changed = write_stable_tape(new, old, Path(self.location.tape))
        except PlayheadError as error:
            # The live calls are paid for. A run that someone removed is not to live on, though.
            saved = "" if isinstance(error, RunErased | RunNotFound) else rescue(new)
            result.status, result.message = "error", f"{error}{saved}"
            return
        decisions = [*findings.changed_decisions(old, new, agent_run.volatile)] if old else []
        _, cost, at_least = spend(new, live)
        known = at_least.cost_usd if at_least else 0
        result.written = Written(
            old is None, changed, len(live), cost, decisions, bool(_failures(new)), known
        )
        result.steps, result.stale_steps = len(new.steps), stale_steps(new)
