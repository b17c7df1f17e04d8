"""What `blame` and `fork --samples` say before, during and after their trials."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playhead.blame.sampling import Samples
from playhead.blame.searching import Blame, BlameSearch, GuiltyDecision
from playhead.blame.trials import Stop, TrialResult, TrialRunner
from playhead.cli.confirming import confirm
from playhead.cli.file_listing import file_lines
from playhead.cli.terminal import emit, paragraphs, progress_bar, say, table
from playhead.cli.text import Text
from playhead.model.figures import count, dollars
from playhead.model.gaps import gaps_of
from playhead.model.values import printable
from playhead.runner.unfiltered import merged
from playhead.session.budget import Budget, spending
from playhead.views.intervals import Rate
from playhead.views.steps import output_noun, step_name

_DECISION_SHOWN = 600
_COLUMNS = ["SUCCEEDED", "RATE", "95% INTERVAL"]
_NO_STEP = {
    "start": (
        "it fails from the start",
        (
            "Even trials that do it all again seldom succeed. Look at the prompt, the tools, the"
            " task and the check."
        ),
    ),
    "luck": (
        "it was bad luck",
        (
            "The same recorded answers pass at one time and fail at another. Look at what the tape"
            " does not hold: the check, the tools that are not marked, the machine."
        ),
    ),
    "decline": (
        "its chance of success declines gradually",
        "No one decision accounts for the fall. The rates below show where it takes place.",
    ),
}
_HOW_TO_RESUME = {
    "cap": "Run it again with a higher cap to go on.",
    "interrupted": "Run it again to go on.",
    "mishaps": "Put that right, and run it again to go on.",
    "patience": "Run it again to go on.",
}


def announce(runner: TrialRunner, budget: Budget, yes: bool) -> None:
    for gap in gaps_of(runner.tape):
        say(str(gap), "yellow")
    always, after_cut = runner.real_tools()
    if always:
        say(f"tools that will run for real in every trial: {', '.join(always)}.", "yellow")
    if after_cut:
        say(f"tools that may run for real after the cut: {', '.join(after_cut)}.", "yellow")
    if not always and not after_cut:
        say("the run has no tools. The agent's own code runs for real in every trial.")
    caps = [dollars(budget.max_usd)] if budget.max_usd is not None else []
    caps += [count(budget.max_calls, "live call")] if budget.max_calls is not None else []
    say(f"trials of {runner.reference} may spend {' or '.join(caps)} in all.")
    if always or after_cut:
        confirm(yes)


def announce_resuming(search: BlameSearch) -> None:
    if stale := search.stale_trials:
        say(
            f"{count(stale, 'earlier trial')} ran with other variables, settings or packages, and"
            " cannot be used. The cost still counts towards the cap, unless you add --fresh.",
            "yellow",
        )
    if earlier := len(search.evidence.tried):
        spent = spending(search.evidence.spent if stale else search.budget.spent)
        say(
            f"resuming from {count(earlier, 'stored trial')}. Their {spent} count"
            " towards the cap. --fresh starts again."
        )
    elif search.code_has_changed:
        say("the code has changed since the last search, so this one starts afresh.", "yellow")


@contextmanager
def search_progress(search: BlameSearch) -> Iterator[Callable[[TrialResult], None]]:
    """A search does not know how many trials it needs, so its line shows the nearer cap."""
    budget = search.budget

    def percent() -> int:
        caps = (budget.spent.usd, budget.max_usd), (budget.spent.calls, budget.max_calls)
        return min(round(100 * max((spent / cap for spent, cap in caps if cap), default=0)), 100)

    def on_result(result: TrialResult) -> None:
        print_search_progress(search, result)
        update(percent(), 100)

    with progress_bar("running trials; percent of the cap spent") as update:
        update(percent(), 100)
        yield on_result


@contextmanager
def sampling_progress(budget: Budget, total: int) -> Iterator[Callable[[TrialResult], None]]:
    counted = 0

    def on_result(result: TrialResult) -> None:
        nonlocal counted
        counted += result.judgement.passed is not None
        print_progress(result, budget)
        update(counted, total)

    with progress_bar("running trials") as update:
        update(0, total)
        yield on_result


def print_progress(result: TrialResult, budget: Budget, more: str = "") -> None:
    passed, reason = result.judgement
    order = result.order
    what = f"at step {order.asked.at}" if order.trial.kind == "blame" else order.trial.kind
    what = what if order.asked.live else "the whole replay"
    ended = f"not counted: {reason}" if passed is None else "succeeded." if passed else "failed."
    say(
        f"{result.run}, {what}, {ended} So far {spending(budget.spent)}{more}.",
        "yellow" if passed is None else "",
    )


def print_search_progress(search: BlameSearch, result: TrialResult) -> None:
    evidence = search.evidence
    finding = evidence.search.finding()
    first, last = (evidence.steps[point] for point in finding.range)
    if finding.chance_of_none > 0.5:
        suspect = f"no single step ({_chance(finding.chance_of_none)})"
    elif finding.confidence > 0.5:
        suspect = f"step {evidence.steps[finding.point]} ({_chance(finding.confidence)})"
    else:
        suspect = _steps(first, last)
    print_progress(result, search.budget, f"; suspect: {suspect}")


def print_notices(runner: TrialRunner) -> None:
    for notice in runner.login_notices:
        say(f"trials {notice}", "yellow")
    for unfiltered in merged(runner.unfiltered):
        say(str(unfiltered), "yellow")


def print_stop(stop: Stop | None, can_resume: bool) -> None:
    if stop:
        advice = _HOW_TO_RESUME.get(stop.cause, "") if can_resume else ""
        say(f"{stop.message} {advice}".strip(), "yellow")


def print_blame(found: Blame, runner: TrialRunner) -> None:
    run, sure = printable(found.run), _chance(found.confidence)
    if found.step is not None:
        step = runner.tape.steps[found.step]
        what = output_noun(step)
        name = printable(step_name(step))
        _headline(f"Step {found.step}, the {what} of {name}, made {run} fail ({sure} sure).")
        _print_decision("Recorded", found.recorded)
        emit(file_lines(found.files, in_full=False))
        _print_decision("In a trial that succeeded", found.alternative)
        assert found.before is not None
        assert found.after is not None
        rows = [
            [f"Step {found.step} done again", *_cells(found.before)],
            [f"Step {found.step} kept", *_cells(found.after)],
        ]
        table(["TRIALS", *_COLUMNS], rows, _COLUMNS[:2])
        emit([""])
    elif found.range:
        _headline(f"The trials do not single out a step of {run} yet.")
        lines = [f"If one is guilty, it is {_steps(*found.range, 'one of ')}."]
        if found.trials:
            none = _chance(found.chance_of_none)
            lines.append(
                f"The chance is {sure} for step {found.likeliest_step}, the likeliest, and {none}"
                " for no single step."
            )
        emit([*lines, ""])
    else:
        cause, advice = _NO_STEP[found.finding]
        _headline(f"No single step made {run} fail ({sure} sure). Most likely {cause}.")
        emit([advice, ""])
    if found.points:
        end = len(runner.tape.steps)
        rows = [["end" if p.step == end else str(p.step), *_cells(p)] for p in found.points]
        table(["REWOUND TO", *_COLUMNS], rows, ["REWOUND TO", *_COLUMNS[:2]])
        emit([""])
    emit([_totals(found)])
    if found.alternative:
        both = shlex.join([runner.reference, found.alternative.run])
        emit([printable(f"Compare: playhead diff {both}")])


def print_samples(found: Samples) -> None:
    rows = [["Edited", *_cells(found.edited)], ["Unedited", *_cells(found.unedited)]]
    table([f"AT STEP {found.step}", *_COLUMNS], rows, _COLUMNS[:2])
    emit([""])
    if difference := found.difference:
        low, high = (f"{100 * each:+.0f}" for each in difference.interval)
        way = "helped" if difference.estimate > 0 else "hurt"
        _headline(
            f"The change {way}: luck is unlikely to explain the difference."
            if found.beyond_luck
            else "Luck can explain the result: these trials do not show that the change matters."
        )
        points = f"{100 * difference.estimate:+.0f} percentage points"
        emit([f"Difference: {points} (95% interval {low} to {high})."])
    emit([_totals(found)])


def _headline(text: str) -> None:
    emit([Text(text, "bold"), ""])


def _print_decision(label: str, decision: GuiltyDecision | None) -> None:
    if decision:
        text = decision.text[:_DECISION_SHOWN] + "…" * (len(decision.text) > _DECISION_SHOWN)
        place = printable(f"{label} ({decision.run}, step {decision.step}):")
        emit([Text(place, "dim"), paragraphs(text, "  "), ""])


def _cells(rate: Rate) -> list[str]:
    low, high = map(_percent, rate.interval)
    share = "-" if rate.rate is None else _percent(rate.rate)
    return [f"{rate.successes} of {rate.trials}", share, f"{low} to {high}"]


def _totals(found: Blame | Samples) -> str:
    uncounted = f" and {len(found.uncounted)} not counted" if found.uncounted else ""
    calls, cost = count(found.live_calls, "live call"), dollars(found.cost_usd, "unknown cost")
    return f"{count(found.trials, 'trial')}{uncounted}, {calls}, {cost}."


def _steps(first: int, last: int, lead: str = "") -> str:
    return f"step {first}" if first == last else f"{lead}steps {first} to {last}"


def _chance(chance: float) -> str:
    """At most 99%, so that rounding never claims certainty."""
    return _percent(min(chance, 0.99))


def _percent(share: float) -> str:
    return f"{share:.0%}"
