"""A diff as a terminal shows it."""

from collections.abc import Callable, Iterator
from itertools import groupby

from playhead.cli.file_listing import file_difference_lines
from playhead.cli.terminal import count, dollars, duration, emit, one_line
from playhead.cli.text import Text
from playhead.cli.word_diff import difference_lines, side_by_side
from playhead.compare.run_diff import Aligned, Comparison
from playhead.model.runs import Summary
from playhead.model.values import fingerprint, printable
from playhead.model.wording import value_text
from playhead.views.diffs import Diff
from playhead.views.ending import shortfall
from playhead.views.steps import gist, step_name
from playhead.views.summary import cost_text

# After this many differing steps, two runs have too little in common for more to help.
_STEPS_DETAILED = 20
_MARKS = {"changed": ("~", "yellow"), "insert": ("+", "green"), "delete": ("-", "red")}


def print_diff(comparison: Comparison, diff: Diff) -> None:
    a, b = printable(diff.a.run), printable(diff.b.run)
    lines: list[Text | str] = []
    for tape in (comparison.a, comparison.b):
        if short := shortfall(tape):
            lines.append(Text(printable(f"{tape.info.run}: {short}"), "yellow"))
    if first := comparison.first_divergence:
        lines.append(Text(f"First divergence: {_place(first.a, first.b)}, {first.kind}", "bold"))
        lines.append(printable(first.explanation))
        if first.difference:
            lines += difference_lines(first.difference, diff.a.run, diff.b.run)
        lines += ["", *_steps(comparison)]
    elif diff.differs:
        lines.append(Text(f"{a} and {b} take the same {count(diff.a.steps, 'step')}.", "bold"))
    else:
        lines.append(Text(f"{a} and {b} do not differ: {count(diff.a.steps, 'step')}.", "bold"))
    if diff.outside:
        sides = "\n".join(diff.outside.a), "\n".join(diff.outside.b)
        lines += ["", Text("Outside calls that no tool step made", "bold"), *side_by_side(*sides)]
    if diff.files:
        lines += ["", *file_difference_lines(diff)]
    totals = [
        _total("steps", diff.a.steps, diff.b.steps, "{:,}".format),
        _total("tokens", diff.a.tokens, diff.b.tokens, "{:,}".format),
        _cost(diff.a, diff.b),
        _total("time", diff.a.duration_ns, diff.b.duration_ns, lambda ns: duration(int(ns))),
    ]
    emit([*lines, "", *totals])


def _steps(comparison: Comparison) -> Iterator[Text]:
    shown = 0
    seen: set[bytes] = set()
    for is_same, group in groupby(comparison.aligned, lambda each: each.op == "same"):
        stretch = list(group)
        if is_same and shown <= _STEPS_DETAILED:
            span = (
                f"step {stretch[0].a}"
                if len(stretch) == 1
                else f"steps {stretch[0].a} to {stretch[-1].a}"
            )
            yield Text(f"  {span}  same", "dim")
        for aligned in () if is_same else stretch:
            shown += 1
            if shown <= _STEPS_DETAILED:
                yield from _step(comparison, aligned, seen)
    if shown > _STEPS_DETAILED:
        yield Text(
            f"  … and {count(shown - _STEPS_DETAILED, 'more step')} that differ; --json lists"
            " them all",
            "dim",
        )


def _step(comparison: Comparison, aligned: Aligned, seen: set[bytes]) -> Iterator[Text]:
    tape, index = (comparison.b, aligned.b) if aligned.a is None else (comparison.a, aligned.a)
    assert index is not None
    step = tape.steps[index]
    mark, colour = _MARKS[aligned.op]
    why = aligned.why if aligned.op == "changed" else f"only in {printable(tape.info.run)}"
    note = ", the edit" if aligned.edited else ", a consequence" if aligned.consequence else ""
    yield Text.assemble(
        (f"{mark} {_place(aligned.a, aligned.b)}", f"bold {colour}"),
        f"  {printable(step_name(step))}  ",
        (f"{why}{note}", colour),
    )
    if aligned.op != "changed":
        yield Text(f"    {one_line(gist(step), 100)}")
        return
    for what, old, new in comparison.changes(aligned):
        # A changed system prompt or list of tools comes again with every call.
        if (key := fingerprint((what, old, new))) in seen:
            yield Text(f"    {printable(what)}: as above", "dim")
            continue
        seen.add(key)
        yield Text(f"    {printable(what)}", "dim")
        yield from side_by_side(value_text(old), value_text(new), indent="    ")


def _place(a: int | None, b: int | None) -> str:
    return f"step {a} / {b}" if None not in (a, b) and a != b else f"step {b if a is None else a}"


def _cost(a: Summary, b: Summary) -> str:
    if a.at_least or b.at_least:
        return f"cost   {cost_text(a, 'unknown')} → {cost_text(b, 'unknown')}"
    return _total("cost", a.cost_usd, b.cost_usd, dollars)


def _total(label: str, a: float | None, b: float | None, show: Callable[[float], str]) -> str:
    if a is None or b is None:
        return (
            f"{label:<7}{'unknown' if a is None else show(a)} →"
            f" {'unknown' if b is None else show(b)}"
        )
    size = show(abs(b - a))
    is_visible = show(a) != show(b) and size != show(0)
    change = f" ({'+' if b > a else '-'}{size})" if is_visible else ""
    return f"{label:<7}{show(a)} → {show(b)}{change}"
