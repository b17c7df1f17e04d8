"""How a recording, replay or fork went."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from playhead.model.figures import named_steps
from playhead.model.runs import Summary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.providers.references import held_references
from playhead.session.refusals import Explanation
from playhead.session.session import Session

_NO_CALLS = (
    "The agent made no call through Playhead. Most likely its base URL is hard-coded, or it "
    "stopped before its first call. Let its client read OPENAI_BASE_URL, ANTHROPIC_BASE_URL or "
    "GOOGLE_GEMINI_BASE_URL, or name the variable that it does read with "
)
_UPSTREAM_OPTION = {
    "cli": "`--upstream VAR=URL`.",
    "python": "`upstreams={VAR: URL}`.",
    "http": ".",
}


_FAILURES_TOLD = 3


class RealTools(NamedTuple):
    ran: list[str]
    may_have_run: list[str]
    """The agent was given a call of each, and the tape shows no result."""


@dataclass
class Report:
    session: Session
    tools_run: Counter[str]
    written: Tape | None = None
    """The new run, unless this was a plain replay or nothing was called."""
    summary: Summary | None = None
    store_error: str | None = None
    not_saved: str | None = None
    """Why a fork that ran well was not kept."""

    @property
    def is_silent(self) -> bool:
        """The agent never reached the gateway."""
        session = self.session
        reached = session.calls_seen or self.tools_run or session.replay.tools.served
        return not (reached or session.replay.refusals or session.problems)

    @property
    def mismatches(self) -> list[Explanation]:
        """Why a strict replay failed; empty if it did not."""
        replay = self.session.replay
        if replay.loose:
            return []
        if replay.refusals:
            return [self.session.explain(refusal) for refusal in replay.refusals]
        if not (owed := replay.owed):
            return []
        headline = (
            f"the replay of {replay.tape.info.run} is unfinished: the agent never asked for "
            f"{named_steps([step.index for step in owed])}{_tools_among(owed)}."
        )
        advice = (
            self._no_calls if self.is_silent else "If it is meant to stop earlier, record it again."
        )
        return [Explanation(headline, None, advice)]

    @property
    def failures(self) -> list[str]:
        """What went wrong apart from a mismatch."""
        failures = list(self.session.problems)
        if self._went_live and not failures:
            failures += map(_unseen, self._unseen_edits)
        if self.store_error:
            failures.append(f"The recording is incomplete. {self.store_error}")
        if self.is_silent and not self.mismatches:
            saved = " Nothing was saved." if self.session.journal else ""
            failures.append(self._no_calls + saved)
        return failures

    @property
    def presumed(self) -> list[int]:
        """The model steps that count as served only because a served tool was running then."""
        replay = self.session.replay
        return sorted(
            step.index
            for step in replay.tools.inside
            if isinstance(step, ModelStep) and step.call.inside is None and replay.is_unasked(step)
        )

    @property
    def markers_served(self) -> str | None:
        if not (sources := self.session.masker.unrestored):
            return None
        return (
            "the agent was given a marker in place of a secret that the tape does not hold: "
            f"{', '.join(sources)}. Where that is a variable, its recorded value brings it back."
        )

    @property
    def real_tools(self) -> RealTools:
        """A tool that the tape did not answer was left to the agent."""
        replay = self.session.replay
        if self.written:
            # A harness that asks `tools/next` leaves no record in the new run.
            answered = {step.call.name for step in replay.tools.served if not step.is_marked}
            steps = [s for s in self.written.tool_steps if s.call.name not in answered]
            left = [s for s in steps if s.issuer and not s.run and not _was_skipped(s.issuer)]
        else:
            given = (
                s for s in replay.tape.tool_steps if s.issuer and not replay.is_unasked(s.issuer)
            )
            # A marked tool that is asked for is answered or refused, and never runs.
            refused = {refusal.asked for refusal in replay.refusals}
            steps = [s for s in given if s not in replay.tools.served]
            left = [s for s in steps if s.call.name not in refused]
        ran = {s.call.name for s in left if s.carrier and not s.is_marked} | self.tools_run.keys()
        return RealTools(sorted(ran), sorted({step.call.name for step in left} - ran))

    @property
    def failed_calls(self) -> list[str]:
        """Why each live call that got no answer failed."""
        steps = self.written.model_steps if self.written else []
        failed = [s for s in steps if s.source == "live" and s.failed and s.call.response.status]
        told = [_failure_text(step) for step in failed[:_FAILURES_TOLD]]
        if rest := [step.index for step in failed[_FAILURES_TOLD:]]:
            told.append(f"the live calls at {named_steps(rest)} failed too.")
        return told

    @property
    def notices(self) -> list[str]:
        """What the user should know of a run that did not fail for it."""
        notices = [self.not_saved] if self.not_saved else []
        if presumed := self.presumed:
            notices.append(
                f"the agent never asked for {named_steps(presumed)}. The tape does not say who made"
                " those calls, so they count as made by the tools that were running then. Record"
                " it again to have that checked."
            )
        notices += filter(None, [self.markers_served])
        fork, plan = self.written, self.session.replay.plan
        if fork is None or fork.info.fork is None or plan is None:
            return notices
        for index in sorted({*plan.answers, *plan.results}):
            if reason := self._why_unapplied(self.session.replay.tape.steps[index]):
                notices.append(reason)
        notices += self.failed_calls
        dropped = dict.fromkeys(each for step in fork.model_steps for each in step.call.dropped)
        notices += [f"dropped from the live requests: {what}." for what in dropped]
        if self.session.replay.can_go_live and not (
            self._went_live or self.mismatches or self.failures
        ):
            notices.append("the fork made no live call: the agent asked no model anything new.")
        return notices

    @property
    def _went_live(self) -> bool:
        return bool(self.written and any(s.source == "live" for s in self.written.model_steps))

    @property
    def _unseen_edits(self) -> list[ToolStep]:
        fork_rewriter = self.session.fork_rewriter
        return self.session.replay.unseen_edits(fork_rewriter.applied) if fork_rewriter else []

    def _why_unapplied(self, edited: Step) -> str | None:
        replay = self.session.replay
        if edited in replay.tools.served:
            return None
        answer = edited.issuer if isinstance(edited, ToolStep) else edited
        if answer is None or replay.is_unasked(answer):
            if tool := replay.tools.inside.get(answer or edited):
                return (
                    f"step {edited.index} took place inside the tool {tool.call.name}, which the "
                    f"tape answered. To run that tool, fork at step {tool.index}."
                )
            return f"the agent never asked for step {edited.index}, so its edit was not applied."
        is_told = self._went_live or self.session.problems or self.mismatches
        return _unseen(edited) if edited in self._unseen_edits and not is_told else None

    @property
    def _no_calls(self) -> str:
        return _NO_CALLS + _UPSTREAM_OPTION[self.session.shell]


def _tools_among(steps: list[Step]) -> str:
    names = dict.fromkeys(step.call.name for step in steps if isinstance(step, ToolStep))
    return f" (marked tools: {', '.join(names)})" if names else ""


def _was_skipped(step: ModelStep) -> bool:
    """It is the copy of a call that a served tool had made."""
    return step.call.inside is not None and step.source != "live"


def _unseen(step: Step) -> str:
    return f"no live request carried the result of step {step.index}, so no model saw its edit."


def _failure_text(step: ModelStep) -> str:
    response = step.call.response
    status = "" if response.ok else f" with HTTP {response.status}"
    cause = (step.answer.error or "the provider broke off its answer").rstrip(". ")
    text = f"the live call at step {step.index} failed{status}: {cause}."
    if held := held_references(step.call.sent):
        text += (
            f" It refers to what the provider holds: {', '.join(held)}. That may have expired, or"
            " belong to another account."
        )
    return text
