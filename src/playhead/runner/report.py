"""How a recording, replay or fork went."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from playhead.model.figures import named_steps, some_of
from playhead.model.files import FileFindings
from playhead.model.records import OutsideCall
from playhead.model.runs import Summary
from playhead.model.tape import ModelStep, Step, Tape, ToolStep
from playhead.providers.references import held_references
from playhead.replaying.outside import is_named
from playhead.runner.unfiltered import Unfiltered
from playhead.session.refusals import Explanation, Shell
from playhead.session.spec import RunSpec
from playhead.session.status import Status

_NO_CALLS = (
    "The agent made no call through Playhead. It may have stopped before its first call, or have "
    "a cache of answers. If its client ignores both the base-URL variables and HTTPS_PROXY, name a "
    "variable that it does read with "
)
_OWN_CACHE = (
    "It asked no model at all. Unless it stopped early, its framework may have answered from a "
    "cache. Turn that off, as with `dspy.LM(..., cache=False)`."
)
_UPSTREAM_OPTION = {
    "cli": "`--upstream VAR=URL`.",
    "python": "`upstreams={VAR: URL}`.",
    "http": ".",
}


_FAILURES_TOLD = 3
_HOSTS_TOLD_APART = 3
_DENIED_TOLD = 10


class RealTools(NamedTuple):
    ran: list[str]
    may_have_run: list[str]
    """The agent was given a call of each, and the tape shows no result."""


@dataclass
class Report:
    spec: RunSpec
    status: Status
    shell: Shell
    reference: str
    """How the user named the tape, if not by its id."""
    written: Tape | None = None
    """The new run, unless this was a plain replay or nothing was called."""
    summary: Summary | None = None
    store_error: str | None = None
    not_saved: str | None = None
    """Why a fork that ran well was not kept."""
    files: FileFindings = field(default_factory=FileFindings)
    setup_notices: Sequence[str] = ()
    escape: str | None = None
    """That the user's own files have changed."""
    unfiltered: Unfiltered | None = None

    @property
    def is_silent(self) -> bool:
        """The agent never reached the gateway."""
        status, seen = self.status, self.status.seen
        reached = seen.calls or seen.tools_run or status.tools_served or seen.outside
        return not (reached or status.refusals or seen.problems)

    @property
    def mismatches(self) -> list[Explanation]:
        """Why a strict replay failed; empty if it did not."""
        status = self.status
        if self.spec.loose:
            return []
        if status.refusals:
            return [refusal.explanation for refusal in status.refusals]
        if not (owed := status.owed):
            unasked = status.unasked_writes if self.spec.compares_results else []
            return [_never_written(status.tape, *each) for each in unasked] or self._other_files
        headline = (
            f"the replay of {status.tape.info.run} is unfinished: the agent never asked for "
            f"{named_steps([step.index for step in owed])}{_tools_among(owed)}."
        )
        advice = "If it is meant to stop earlier, record it again."
        if self.is_silent:
            advice = self._no_calls
        elif status.tape.model_steps and not (status.seen.calls or status.tools_served):
            advice = _OWN_CACHE
        return [Explanation(headline, None, advice)]

    @property
    def failures(self) -> list[str]:
        """What went wrong apart from a mismatch."""
        failures = list(self.status.seen.problems)
        if self._went_live and not failures:
            failures += map(_unseen, self.status.unseen_edits)
        if self.escape:
            failures.insert(0, self.escape)
        if self.store_error:
            failures.append(f"The recording is incomplete. {self.store_error}")
        if self.is_silent and not self.mismatches:
            saved = " Nothing was saved." if self.spec.writes else ""
            failures.append(self._no_calls + saved)
        return failures

    @property
    def presumed(self) -> list[int]:
        """The model steps that count as served only because a served tool was running then."""
        inside = (step for step in self.status.inside_tools if isinstance(step, ModelStep))
        return sorted(s.index for s in inside if s.call.inside is None and not self._was_asked(s))

    @property
    def markers_served(self) -> str | None:
        if not (sources := self.status.markers_served):
            return None
        return (
            "the agent was given a marker in place of a secret that the tape does not hold: "
            f"{', '.join(sources)}. Where that is a variable, its recorded value brings it back."
        )

    @property
    def real_tools(self) -> RealTools:
        """A tool that the tape did not answer was left to the agent."""
        status = self.status
        if self.written:
            # A harness that asks `tools/next` leaves no record in the new run.
            answered = {step.call.name for step in status.tools_served if not step.is_marked}
            steps = [s for s in self.written.tool_steps if s.call.name not in answered]
            left = [s for s in steps if s.issuer and not s.run and not _was_skipped(s.issuer)]
        else:
            given = (s for s in status.tape.tool_steps if s.issuer and self._was_asked(s.issuer))
            # A marked tool that is asked for is answered or refused, and never runs.
            refused = {refusal.event.asked for refusal in status.refusals}
            left = [s for s in given if s not in status.tools_served and s.call.name not in refused]
        left = [step for step in left if not self._is_held_mcp(step)]
        ran = {step.call.name for step in left if step.carrier and not step.is_marked}
        ran |= status.seen.tools_run.keys()
        return RealTools(sorted(ran), sorted({step.call.name for step in left} - ran))

    def _is_held_mcp(self, step: ToolStep) -> bool:
        """Its code is its server's, which was not called."""
        calls = [call for call in step.outside if call.request.is_mcp_tool]
        is_sent = self.written and any(call.source == "live" and call.was_sent for call in calls)
        is_bypassed = any(is_named(call.request.target, self.spec.bypass) for call in calls)
        return bool(calls) and not (is_sent or is_bypassed)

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
    def drifted(self) -> list[int]:
        return self.status.drifted

    @property
    def _other_files(self) -> list[Explanation]:
        if not (files := self.files).at_end:
            return []
        headline = (
            f"the files at the end differ from those of {self.status.tape.info.run}:"
            f" {some_of(files.at_end)}. They first differed after step {files.first_step}."
        )
        return [Explanation(headline, None, "If these are by-products, let git ignore them.")]

    @property
    def _file_notices(self) -> list[str]:
        files, notices = self.files, []
        if files.first_paths and (self.spec.loose or not files.at_end):
            notices.append(
                f"after step {files.first_step} the files differed from the recording's:"
                f" {some_of(files.first_paths)}."
            )
        if files.inexact:
            notices.append(
                f"the copy lacks a masked secret or a large content: {some_of(files.inexact)}."
            )
        if files.left_out:
            notices.append(
                f"too large for a snapshot, so noted without content: {some_of(files.left_out)}."
            )
        return notices

    @property
    def withheld(self) -> list[str]:
        return [denied.name for denied in self.status.seen.denied if denied.fate == "withheld"]

    @property
    def outside_notices(self) -> list[str]:
        seen = self.status.seen
        told = {refusal.event.asked for refusal in self.status.refusals if refusal.event.difference}
        denied = [each for each in seen.denied if self.spec.loose or each.name not in told]
        notices = [*map(str, denied[:_DENIED_TOLD])]
        if rest := len(denied[_DENIED_TOLD:]):
            notices.append(f"{rest} other outside calls were not sent either.")
        notices += seen.login_notices
        # A replay does not run a marked tool.
        where = " outside a marked tool" if seen.tools_run else ""
        for cause in dict.fromkeys(seen.tunnelled.values()):
            hosts = [host for host, each in seen.tunnelled.items() if each == cause]
            # One page in a browser may call dozens.
            for named in hosts if len(hosts) <= _HOSTS_TOLD_APART else [", ".join(hosts)]:
                notices.append(
                    f"the calls to {named} were not recorded, and a replay will refuse them"
                    f"{where}: {cause}."
                )
        return notices

    @property
    def notices(self) -> list[str]:
        """What the user should know of a run that did not fail for it."""
        notices = [self.not_saved] if self.not_saved else []
        if self.status.seen.ended:
            notices.append("the agent only repeated a refused request, so it was ended.")
        if presumed := self.presumed:
            notices.append(
                f"the agent never asked for {named_steps(presumed)}. The tape does not say who made"
                " those calls, so they count as made by the tools that were running then. Record"
                " it again to have that checked."
            )
        notices += filter(None, [self.markers_served])
        notices += [*self.outside_notices, *self._file_notices, *self.setup_notices]
        fork, spec = self.written, self.spec
        if fork is None or spec.fork is None:
            return notices
        edited = [edit.step for edit in spec.answer_edits] + [e.step for e in spec.result_edits]
        for index in sorted(edited):
            if reason := self._why_unapplied(self.status.tape.steps[index]):
                notices.append(reason)
            notices += _shared_message(self.status.tape.steps[index])
        notices += self.failed_calls
        dropped = dict.fromkeys(each for step in fork.model_steps for each in step.call.dropped)
        notices += [f"dropped from the live requests: {what}." for what in dropped]
        if self.spec.is_live and not (self._went_live or self.mismatches or self.failures):
            notices.append("the fork made no live call: the agent asked no model anything new.")
        return notices

    @property
    def _went_live(self) -> bool:
        return bool(self.written and any(s.source == "live" for s in self.written.model_steps))

    @cached_property
    def _asked(self) -> set[int]:
        return {call.step for call in self.status.asked}

    def _was_asked(self, step: ModelStep) -> bool:
        return step.index in self._asked

    def _why_unapplied(self, edited: Step) -> str | None:
        if edited in self.status.tools_served:
            return None
        answer = edited.issuer if isinstance(edited, ToolStep) else edited
        if answer is None or not self._was_asked(answer):
            if tool := self.status.inside_tools.get(answer or edited):
                return (
                    f"step {edited.index} took place inside the tool {tool.call.name}, which the "
                    f"tape answered. To run that tool, fork at step {tool.index}."
                )
            return f"the agent never asked for step {edited.index}, so its edit was not applied."
        is_told = self._went_live or self.status.seen.problems or self.mismatches
        return _unseen(edited) if edited in self.status.unseen_edits and not is_told else None

    @property
    def _no_calls(self) -> str:
        if self.status.seen.tunnelled:
            return "The agent made no call that Playhead could read."
        return _NO_CALLS + _UPSTREAM_OPTION[self.shell]


def _never_written(tape: Tape, tool: ToolStep, call: OutsideCall) -> Explanation:
    headline = (
        f"step {tool.index} of {tape.info.run}, a call of {tool.call.name}, never made its recorded"
        f" write: {call.request.name}."
    )
    return Explanation(headline, None, "If the tool is meant to leave it out, record it again.")


def _shared_message(edited: Step) -> list[str]:
    issuer = edited.issuer if isinstance(edited, ToolStep) and edited.is_observed else None
    if issuer is None or len(tools := issuer.tools) == 1:
        return []
    steps = named_steps([tool.index for tool in tools])
    return [f"the results of {steps} are one message, and the edit replaces all of it."]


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
