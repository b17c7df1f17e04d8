"""What `record`, `replay` and `fork` say when the agent has ended."""

import shlex
from collections import Counter

from playhead.cli.terminal import count, emit_to_stderr, say, tokens
from playhead.cli.word_diff import difference_lines
from playhead.model.figures import named_steps
from playhead.model.tape import Tape, ToolStep
from playhead.model.values import printable
from playhead.runner.report import Report
from playhead.session.refusals import Explanation
from playhead.views.runs import fork_costs
from playhead.views.summary import cost_text, spend, stale_steps, summarise


def print_report(report: Report, interrupted: bool) -> None:
    if mismatches := report.mismatches:
        print_mismatch(mismatches[0])
        if len(mismatches) > 1:
            say(f"{count(len(mismatches) - 1, 'more request')} refused after that one.", "red")
    for problem in (*report.status.seen.outages, *report.failures):
        say(problem, "red")
    for notice in report.notices:
        say(notice, "yellow")
    if report.unfiltered:
        say(str(report.unfiltered), "yellow")
    ending = " Interrupted." if interrupted else ""
    if report.written and report.written.info.fork:
        _print_fork(report, report.written, ending)
    elif report.summary:
        summary = report.summary
        for failure in report.failed_calls:
            say(failure, "yellow")
        failed = f", {summary.errors} failed" if summary.errors else ""
        calls = summary.outside_calls
        outside = f", {count(calls, 'outside call')}" if calls else ""
        is_modelless = report.written is not None and not report.written.model_steps
        spent = "" if is_modelless else f", {tokens(summary.tokens)}, {cost_text(summary)}"
        say(
            f"recorded {summary.run}: {count(summary.steps, 'step')}{failed}{outside}"
            f"{spent}.{ending}",
            "green",
        )
    elif report.spec.writes is None and not report.is_silent:
        _print_replay(report, ending)


def print_mismatch(mismatch: Explanation) -> None:
    say(mismatch.headline, "red")
    lines = difference_lines(mismatch.difference, "recorded", "got") if mismatch.difference else []
    emit_to_stderr([*lines, f"  {printable(mismatch.advice)}"])


def _print_replay(report: Report, ending: str) -> None:
    status = report.status
    tape, served = status.tape, set(status.served)
    unasked = set(status.tools_unasked)
    done = len(served) + sum(
        step not in unasked and (step.issuer is None or step.issuer in served)
        for step in tape.steps
        if isinstance(step, ToolStep)
    )
    steps = count(len(tape.steps), "step")
    saved = summarise(tape) if len(served) == len(tape.model_steps) else spend(tape, served)
    spent = f"{tokens(saved.tokens)}, {cost_text(saved)} saved, " if tape.model_steps else ""
    notes = ""
    if unmatched := sum(not call.matched for call in status.asked):
        notes += f" {count(unmatched, 'request')} did not match."
    if report.spec.loose and status.refusals:
        notes += f" {count(len(status.refusals), 'request')} had no step to serve."
    say(
        f"replayed {tape.info.run}: {steps if done == len(tape.steps) else f'{done} of {steps}'}, "
        f"{spent}no model call."
        f"{notes}{_stale(tape)}{_renamed(report)}{_drifted(report)}{_tools(report)}{ending}",
        "yellow" if report.mismatches or notes else "green",
    )


def _stale(tape: Tape) -> str:
    stale = stale_steps(tape)
    return f" Answered before a change to the question: {count(stale, 'step')}." if stale else ""


def _print_fork(report: Report, fork: Tape, ending: str) -> None:
    origin = fork.info.fork
    assert origin is not None
    cost, saved = (cost_text(total, "unknown") for total in fork_costs(fork))
    calls = [step for step in fork.model_steps if step.source == "live"]
    failed = sum(step.failed for step in calls)
    live = count(len(calls), "live call") + (f" ({failed} failed)" if failed else "")
    both = shlex.join([report.reference or origin.parent, fork.info.run])
    compare = "" if report.not_saved else f" Compare: playhead diff {both}"
    say(
        f"forked {origin.parent} at step {origin.step} as {fork.info.run}: "
        f"{count(len(fork.steps), 'step')}, {live}, cost {cost}, saved {saved}."
        f"{_renamed(report)}{_drifted(report)}{_tools(report)}{ending}{compare}",
        "yellow" if report.mismatches or report.failures or report.failed_calls else "green",
    )


def _tools(report: Report) -> str:
    ran, may_have_run = report.real_tools
    answered = sorted({step.call.name for step in report.status.tools_served})
    seen = report.status.seen
    # A refund whose request never left did not happen for real.
    how = "whose own code ran" if seen.outside["served"] or seen.denied else "that ran for real"
    listed = {how: ran, "that may have run": may_have_run}
    listed["answered from the tape"] = answered
    tools = "".join(f" Tools {how}: {', '.join(names)}." for how, names in listed.items() if names)
    if (ran or may_have_run) and not report.status.tape.info.holds_writes:
        return f"{tools} Their HTTP and MCP calls were not held back: the run did not record any."
    return tools + _outside(report)


def _outside(report: Report) -> str:
    status, seen = report.status, report.status.seen
    counts = Counter({"from the tape": seen.outside["served"], "live": seen.outside["live"]})
    # The calls of a marked tool are served with it.
    answered = {
        tool
        for tool in (*status.tools_served, *status.inside_tools)
        if isinstance(tool, ToolStep) and tool.is_marked
    }
    counts["from the tape"] += sum(tool in answered for tool in status.tape.owners.values())
    for denied, times in seen.denied.items():
        counts[denied.fate] += times
    if not counts.total():
        return ""
    return f" Outside calls: {', '.join(f'{number:,} {what}' for what, number in counts.items())}."


def _drifted(report: Report) -> str:
    return f" Results drifted at {named_steps(report.drifted)}." if report.drifted else ""


def _renamed(report: Report) -> str:
    steps = report.status.renamed
    return f" Volatile values were renamed in the answers of {named_steps(steps)}." if steps else ""
