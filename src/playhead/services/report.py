"""How a recording, replay or fork went."""

from collections import Counter
from dataclasses import dataclass

from playhead.core.calls import Summary
from playhead.core.figures import named_steps
from playhead.core.tape import ModelStep, Step, Tape, ToolStep
from playhead.gateway.refusals import Explanation
from playhead.gateway.session import Session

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
            f"{named_steps([step.index for step in owed])}."
        )
        advice = (
            self._no_calls if self.is_silent else "If it is meant to stop earlier, record it again."
        )
        return [Explanation(headline, None, advice)]

    @property
    def failures(self) -> list[str]:
        """What went wrong apart from a mismatch."""
        failures = list(self.session.problems)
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
            if isinstance(step, ModelStep) and replay.is_unasked(step)
        )

    @property
    def notices(self) -> list[str]:
        """Where a fork did less than was asked, without failing."""
        notices = [self.not_saved] if self.not_saved else []
        fork, plan = self.written, self.session.replay.plan
        if fork is None or fork.info.fork is None or plan is None:
            return notices
        for index in sorted({*plan.answers, *plan.results}):
            if reason := self._why_unapplied(self.session.replay.tape.steps[index], fork):
                notices.append(reason)
        dropped = dict.fromkeys(each for step in fork.model_steps for each in step.call.dropped)
        notices += [f"dropped from the live requests: {what}." for what in dropped]
        went_live = any(step.source == "live" for step in fork.model_steps)
        if plan.live_after is not None and not went_live and not self.mismatches:
            notices.append("the fork made no live call: the agent asked no model anything new.")
        return notices

    def _why_unapplied(self, edited: Step, fork: Tape) -> str | None:
        replay, live_half = self.session.replay, self.session.live_half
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
        if isinstance(edited, ModelStep) or live_half is None:
            return None
        # The fork numbers its steps anew, but a replayed step keeps its recorded time.
        copies = {s.call.order for s in fork.model_steps if s.call.start_us == answer.call.start_us}
        if copies & live_half.applied:
            return None
        return (
            f"no live request carried the result of step {edited.index}, so no model saw its edit."
        )

    @property
    def _no_calls(self) -> str:
        return _NO_CALLS + _UPSTREAM_OPTION[self.session.shell]
