"""The report of a suite as lines of text, for any terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from playhead.model.figures import count, dollars, named_steps
from playhead.model.values import printable
from playhead.session.refusals import Explanation, Shell, volatile_setting
from playhead.tape_tests.causes import Cause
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
    if stale := [result.stale_steps for result in results if result.stale_steps]:
        yield Line(
            f"{count(sum(stale), 'step')} in {count(len(stale), 'tape')}: answered before a change"
            " to the question.",
            "yellow",
        )


def _remarks(results: Sequence[CaseResult]) -> Iterator[Line]:
    noticed = [f"{result.name}: {notice}" for result in results for notice in result.notices]
    yield from (Line(printable(notice), "yellow") for notice in noticed[:_TAPES_SHOWN])
    if len(noticed) > _TAPES_SHOWN:
        yield Line(f"And {count(len(noticed) - _TAPES_SHOWN, 'more notice')}.", "yellow")
    renamed = [f"{r.name} ({named_steps(r.renamed_steps)})" for r in results if r.renamed_steps]
    if renamed:
        yield Line(printable(f"Volatile values were renamed in answers: {_some_of(renamed)}."))
    served = sum(result.outside_served for result in results)
    if tools := Counter(name for result in results for name in result.real_tools):
        listed = ", ".join(f"{name} ({count(tools[name], 'tape')})" for name in sorted(tools))
        yield Line(
            printable(f"Tools {'whose own code ran' if served else 'that ran for real'}: {listed}.")
        )
    if served:
        yield Line(f"Answered from the tapes, and not sent: {count(served, 'outside call')}.")
    if old := [result.name for result in results if result.passes_outside and result.real_tools]:
        told = f"HTTP and MCP calls are sent until these are recorded again: {_some_of(old)}."
        yield Line(printable(told), "yellow")


def cause_lines(cause: Cause) -> Iterator[Line]:
    first, label = cause.results[0], f"[{cause.id}] " if cause.keys else ""
    yield Line(f"{label}{count(len(cause.results), 'tape')}: {printable(cause.title)}", "bold")
    edits = _edits(cause)
    if not cause.keys and first.difference:
        edits = [(first.difference.recorded or "", first.difference.got or "")]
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
    """Both sides of each, in their context. Those that stand close together share it."""
    edits: list[tuple[str, str, str]] = []
    follows = False
    for change in cause.results[0].changes:
        if change.key in cause.keys:
            old = new = change.before
            if follows and change.gap is not None:
                old, new = (side + change.gap for side in edits.pop()[:2])
            edits.append((old + change.old, new + change.new, change.after))
        follows = change.key in cause.keys
    # All values of a kind are one cause, but an edited deadline must not hide behind today's date.
    shown = {change.label for change in cause.changes}
    for change in (change for result in cause.results for change in result.changes):
        if change.key in cause.keys and change.varies and change.label not in shown:
            shown.add(change.label)
            edits.append((change.before + change.old, change.before + change.new, change.after))
    return [*dict.fromkeys((old + after, new + after) for old, new, after in edits)]


def _sides(old: str | None, new: str | None) -> Iterator[Line]:
    yield Line(f"    - {printable(old or '(nothing)')}", "red")
    yield Line(f"    + {printable(new or '(nothing)')}", "green")


def _advice(cause: Cause, shell: Shell) -> str:
    if not cause.keys:
        return cause.results[0].advice
    samples: dict[str, set[str]] = {}
    for change in (change for result in cause.results for change in result.changes):
        if change.key in cause.keys and change.varies and change.varies.evident:
            samples.setdefault(change.varies.lead, set()).update(change.varies.samples)
    if samples and (refused := cause.results[0].refused):
        kinds = [*refused.volatile, *(setting(*each) for each in samples.items())]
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
        "recorded": sum(each.is_new for _, each in written),
        "updated": sum(each.changed and not each.is_new for _, each in written),
        "came out the same": sum(not each.changed for _, each in written),
    }
    costs = [each.cost_usd for _, each in written]
    cost = dollars(None if None in costs else sum(filter(None, costs)), "unknown cost")
    summary = ", ".join(f"{count(n, 'tape')} {what}" for what, n in tallies.items() if n)
    summary += f": {count(sum(each.live_calls for _, each in written), 'live call')}, {cost}."
    if tallies["updated"]:
        summary += f" The model's answers changed in {count(len(decided), 'tape')}."
    if silent := sum(not result.steps for result, _ in written):
        summary += f" {count(silent, 'test')} made no model call."
    yield Line(summary, "green")
    if errors := [printable(result.name) for result, each in written if each.holds_error]:
        yield Line(f"A provider's error was recorded in {_some_of(errors)}.", "yellow")
