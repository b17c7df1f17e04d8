"""The report of a suite as lines of text, for any terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from playhead.model.figures import count, dollars, named_steps
from playhead.model.values import printable
from playhead.runner.unfiltered import merged
from playhead.session.refusals import Explanation, Shell, volatile_setting
from playhead.tape_tests.causes import Cause, edits_of
from playhead.tape_tests.results import CaseResult, CaseVerdict
from playhead.tape_tests.varying import setting

_CAUSES_SHOWN, _EDITS_SHOWN, _NAMES_SHOWN, _TAPES_SHOWN, _DECISIONS_SHOWN = 10, 6, 3, 20, 3
_OUTPUT_SHOWN = 5


class Line(NamedTuple):
    text: str
    """Printable."""
    style: Literal["", "bold", "red", "green", "yellow"] = ""


def verdict_text(verdict: CaseVerdict | CaseResult) -> str:
    return Explanation(verdict.message, verdict.difference, verdict.advice).in_lines()


def report_lines(
    results: Sequence[CaseResult], causes: Sequence[Cause], shell: Shell
) -> Iterator[Line]:
    for cause in causes[:_CAUSES_SHOWN]:
        yield from cause_lines(cause)
        if advice := _advice(cause, shell):
            yield Line(f"    {printable(advice)}")
        yield Line("")
    if len(causes) > _CAUSES_SHOWN:
        yield Line(f"And {count(len(causes) - _CAUSES_SHOWN, 'more cause')}.", "bold")
    yield from _written(results)
    yield from _remarks(results)
    if stale := [result.stale_steps for result in _by_tape(results) if result.stale_steps]:
        yield Line(f"{_steps_in(stale)}: answered before a change to the question.", "yellow")


def _by_tape(results: Iterable[CaseResult]) -> list[CaseResult]:
    """One for each tape, which tests may share."""
    return [*{result.tape: result for result in results}.values()]


def _remarks(results: Sequence[CaseResult]) -> Iterator[Line]:
    noticed = [f"{result.name}: {notice}" for result in results for notice in result.notices]
    yield from (Line(printable(notice), "yellow") for notice in noticed[:_TAPES_SHOWN])
    if len(noticed) > _TAPES_SHOWN:
        yield Line(f"And {count(len(noticed) - _TAPES_SHOWN, 'more notice')}.", "yellow")
    for told in map(str, merged(result.unfiltered for result in results)):
        yield Line(printable(told[0].upper() + told[1:]), "yellow")
    renamed = [f"{r.name} ({named_steps(r.renamed_steps)})" for r in results if r.renamed_steps]
    if renamed:
        yield Line(printable(f"Volatile values were renamed in answers: {_some_of(renamed)}."))
    served = sum(result.outside_served for result in results)
    unsure = {(name, result.tape) for result in results for name in result.unsure_tools}
    ran = {(n, r.tape) for r in results for n in r.real_tools if n not in r.unsure_tools}
    how_ran = "whose own code ran" if served else "that ran for real"
    for how, found in (how_ran, ran), ("that may have run", unsure - ran):
        if tools := Counter(name for name, _ in found):
            listed = ", ".join(f"{name} ({count(tools[name], 'tape')})" for name in sorted(tools))
            yield Line(printable(f"Tools {how}: {listed}."))
    if served:
        yield Line(f"Answered from the tapes, and not sent: {count(served, 'outside call')}.")
    if old := [result.name for result in results if result.passes_outside and result.real_tools]:
        told = f"HTTP and MCP calls are sent until these are recorded again: {_some_of(old)}."
        yield Line(printable(told), "yellow")


def accepted_lines(results: Sequence[CaseResult]) -> Iterator[Line]:
    """All that was written into the tapes, which may be more than the failing run could show."""
    edits = edits_of(results)
    for cause in edits[:_CAUSES_SHOWN]:
        yield from (*cause_lines(cause), Line(""))
    if len(edits) > _CAUSES_SHOWN:
        yield Line(f"And {count(len(edits) - _CAUSES_SHOWN, 'more cause')}.", "bold")


def accepted_text(results: Sequence[CaseResult]) -> str:
    revisions = [result.revision for result in _by_tape(results) if result.revision]
    told = []
    if steps := [len(each.requests) for each in revisions if each.requests]:
        told.append(f"rewrote {_steps_in(steps)}, now marked as answered before the change")
    if steps := [len(each.dropped) for each in revisions if each.dropped]:
        told.append(f"dropped {_steps_in(steps)}")
    return f"{', and '.join(told)}. No model was called."


def _steps_in(tapes: Sequence[int]) -> str:
    return f"{count(sum(tapes), 'step')} in {count(len(tapes), 'tape')}"


def cause_lines(cause: Cause) -> Iterator[Line]:
    first, label = cause.results[0], f"[{cause.id}] " if cause.keys else ""
    yield Line(f"{label}{count(len(cause.tapes), 'tape')}: {printable(cause.title)}", "bold")
    edits = _edits(cause)
    if not cause.keys and first.difference:
        difference = first.difference
        edits = [difference.whole or (difference.recorded or "", difference.got or "")]
    for old, new in edits[:_EDITS_SHOWN]:
        yield from _sides(old, new)
    if len(edits) > _EDITS_SHOWN:
        yield Line(f"    and {count(len(edits) - _EDITS_SHOWN, 'more change')} there")
    for line in first.output.splitlines()[-_OUTPUT_SHOWN:] if first.status == "exit" else ():
        yield Line(f"    | {printable(line[:200])}")
    yield Line(f"    in {_some_of([printable(result.name) for result in cause.results])}")


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _edits(cause: Cause) -> list[tuple[str, str]]:
    quotes = [change.quote for change in cause.changes]
    # All values of a kind are one cause, but an edited deadline must not hide behind today's date.
    shown = {change.label for change in cause.changes}
    for change in (change for result in cause.results for change in result.changes):
        if change.key in cause.keys and change.varies and change.label not in shown:
            shown.add(change.label)
            quotes.append(change.quote)
    return [*dict.fromkeys(quotes)]


def _sides(old: str | None, new: str | None) -> Iterator[Line]:
    yield Line(f"    - {printable(old or '(nothing)')}", "red")
    yield Line(f"    + {printable(new or '(nothing)')}", "green")


def _advice(cause: Cause, shell: Shell) -> str:
    if not cause.keys:
        first = cause.results[0]
        drop = " `playhead accept --all` drops those steps." * first.can_drop_steps
        return first.advice + drop
    samples: dict[str, set[str]] = {}
    for change in (change for result in cause.results for change in result.changes):
        if change.key in cause.keys and change.varies and change.varies.evident:
            samples.setdefault(change.varies.lead, set()).update(change.varies.samples)
    if samples:
        kinds = [*cause.results[0].volatile, *(setting(*each) for each in samples.items())]
        doctor = "playhead doctor " + ("RUN -- CMD" if shell == "cli" else "-- pytest")
        return (
            f"If it changes on every run, add {volatile_setting(kinds, shell)}. `{doctor}` finds"
            " all such values."
        )
    update = "--update" if shell == "cli" else "--tape=update"
    return (
        f"If that is meant, `playhead accept {cause.id}` keeps the recorded answers, and `{update}`"
        " asks the model again."
    )


def _written(results: Sequence[CaseResult]) -> Iterator[Line]:
    written = [(result, result.written) for result in results if result.written]
    # Of the tests that share a tape, the first to change it stands for all.
    changed_first = sorted(written, key=lambda pair: (not pair[1].is_new, not pair[1].changed))
    tapes = {result.tape: each for result, each in reversed(changed_first)}.values()
    decided = [(result, each.decisions) for result, each in written if each.decisions]
    for result, decisions in decided[:_TAPES_SHOWN]:
        for step, old, new in [(d.step, d.old, d.new) for d in decisions[:_DECISIONS_SHOWN]]:
            what = "is new" if old is None else "is gone" if new is None else "has another answer"
            yield Line(f"{printable(result.name)}: step {step} {what}", "bold")
            yield from _sides(old, new)
        if len(decisions) > _DECISIONS_SHOWN:
            yield Line(f"    and {count(len(decisions) - _DECISIONS_SHOWN, 'more step')}")
    if len(decided) > _TAPES_SHOWN:
        yield Line(f"And {count(len(decided) - _TAPES_SHOWN, 'more tape')} with other answers.")
    if not written:
        return
    tallies = {
        "recorded": sum(each.is_new for each in tapes),
        "updated": sum(each.changed and not each.is_new for each in tapes),
        "came out the same": sum(not each.changed for each in tapes),
    }
    known = sum(each.cost_usd or each.at_least_usd for _, each in written)
    cost = dollars(known)
    if any(each.cost_usd is None for _, each in written):
        cost = f"at least {cost}" if known else "unknown cost"
    summary = ", ".join(f"{count(n, 'tape')} {what}" for what, n in tallies.items() if n)
    summary += f": {count(sum(each.live_calls for _, each in written), 'live call')}, {cost}."
    if any(each.changed and each.live_calls and not each.is_new for each in tapes):
        answered = {r.tape for r, each in decided if any(d.new is not None for d in each)}
        summary += f" The model's answers changed in {count(len(answered), 'tape')}."
    if gone := sum(decision.new is None for _, each in decided for decision in each):
        summary += f" Dropped, as no longer asked for: {count(gone, 'step')}."
    if silent := sum(not result.steps for result, _ in written):
        summary += f" {count(silent, 'test')} recorded no model call."
    yield Line(summary, "green")
    if errors := [printable(result.name) for result, each in written if each.holds_error]:
        yield Line(f"A provider's error was recorded in {_some_of(errors)}.", "yellow")
