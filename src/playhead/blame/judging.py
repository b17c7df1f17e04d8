"""Whether one run of the agent passed, failed, or says nothing about it."""

import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from playhead.model.errors import UsageError
from playhead.model.tape import ModelStep, Tape
from playhead.runner.agent_run import AgentRun
from playhead.runner.children import Children, Finished
from playhead.runner.report import Report
from playhead.secrets.masker import Masker

# 125 is "skip" to `git bisect run`. The other two are a shell's for a command that it cannot run.
_CANNOT_TELL = (125, 126, 127)
_KILLED = {128 + number for number in signal.Signals}
_OWN_FAULT = (400, 404, 413, 422)
_ABOUT_ACCOUNT = re.compile(r"api.?key|credit balance|billing|usage limit", re.IGNORECASE)
_LAST_WORDS = 200


class TrialCommand(NamedTuple):
    """How the agent is run and judged."""

    command: Sequence[str]
    check: Sequence[str] | None = None
    timeout: float | None = None
    """For the agent, and again for the check."""


class Judgement(NamedTuple):
    passed: bool | None
    """None if the run says nothing about the agent."""
    reason: str


def masked(finished: Finished, masker: Masker) -> Finished:
    """Only standard error is quoted in reports."""
    return finished._replace(stderr=masker.mask_text(finished.stderr))


def judge(
    subject: TrialCommand, children: Children, run: str, agent: Finished, agent_run: AgentRun
) -> Judgement:
    if agent.timed_out:
        return Judgement(False, f"the agent ran for more than {subject.timeout:g} s.")
    if subject.check is None:
        return Judgement(agent.status == 0, ending("the agent", agent))
    variables = {"PLAYHEAD_RUN": run, "PLAYHEAD_EXIT_STATUS": str(agent.status)}
    try:
        command, own = agent_run.surroundings.for_check(subject.check)
        given = agent.stdout.encode()
        check = children.run(
            command,
            {**own, **variables},
            subject.timeout,
            given,
            leaves_nothing=agent_run.is_contained,
        )
    except UsageError as error:
        return Judgement(None, str(error))
    if escape := agent_run.surroundings.escape():
        return Judgement(None, escape)
    if check.timed_out:
        return Judgement(None, f"the check ran for more than {subject.timeout:g} s.")
    tells = check.status not in _CANNOT_TELL and check.status not in _KILLED
    return Judgement(
        check.status == 0 if tells else None, ending("the check", masked(check, agent_run.masker))
    )


def ending(who: str, finished: Finished) -> str:
    lines = finished.stderr.strip().splitlines() if finished.status else []
    last = f" ({lines[-1].strip()[:_LAST_WORDS]})" if lines else ""
    return f"{who} exited with {finished.status}{last}."


def trial_error(report: Report, agent: Finished) -> str | None:
    """What kept a trial from showing what the agent would have done."""
    if report.escape:
        return report.escape
    if mismatches := report.mismatches:
        causes = " ".join([mismatches[0].headline, *report.status.seen.problems])
        return f"{causes} Then {ending('the agent', agent)}"
    if failures := report.failures:
        return f"{failures[0]} Then {ending('the agent', agent)}"
    if withheld := [each for each in report.status.seen.denied if each.fate == "withheld"]:
        return str(withheld[0])
    steps = report.written.model_steps if report.written else ()
    for number, step in enumerate(step for step in steps if step.source == "live"):
        if _is_outage(step, number == 0, report.status.tape, agent):
            status = step.call.response.status
            said = step.answer.error or next(iter(report.status.seen.outages), "no whole answer.")
            http = f"HTTP {status}, " if status and status >= 400 else ""
            return (
                f"the provider failed at step {step.index}: {http}{said[:_LAST_WORDS].rstrip('.')}."
            )
    return None


def _is_outage(step: ModelStep, is_first: bool, parent: Tape, agent: Finished) -> bool:
    response = step.call.response
    if response.cut == "agent":
        # An agent may drop a call that it no longer needs, or be killed in the middle of one.
        if agent.timed_out:
            return step.call.duration_us / 1e6 > agent.seconds / 2
        return response.status is None and bool(step.attempts)
    if response.status not in _OWN_FAULT:
        return step.failed
    # Some providers answer 400 to a bad key or an empty account, and 404 for a retired model.
    # The first live call cannot be the agent's fault, unless the recorded run met the same.
    recorded = {each.call.response.status for each in parent.model_steps}
    about_account = _ABOUT_ACCOUNT.search(step.answer.error or "")
    return bool(about_account) or (is_first and response.status not in recorded)
